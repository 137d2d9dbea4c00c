//! Charts that Helm fetches. The repository and the registry are a few routes on loopback.

use std::collections::HashMap;

use axum::http::{StatusCode, Uri, header};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::*;
use crate::objects::*;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

/// Serves the archive of version 1.0.0 of `shop` in both ways, and returns the address.
async fn serve(archive: Vec<u8>) -> String {
    let metadata = json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0"});
    let index = json!({"apiVersion": "v1", "entries": {"shop": [metadata.clone().with("urls", json!(["shop.tgz"]))]}});
    let config = metadata.to_string().into_bytes();
    let describe = |kind: &str, content: &[u8]| json!({"mediaType": format!("application/vnd.cncf.helm.{kind}"), "digest": digest(content), "size": content.len()});
    let manifest = json!({"schemaVersion": 2, "config": describe("config.v1+json", &config), "layers": [describe("chart.content.v1.tar+gzip", &archive)]});
    let manifest = manifest.to_string().into_bytes();
    let files = HashMap::from([
        ("/index.yaml".to_owned(), index.to_string().into_bytes()),
        ("/shop.tgz".to_owned(), archive.clone()),
        (
            "/v2/charts/shop/tags/list".to_owned(),
            json!({"tags": ["1.0.0"]}).to_string().into_bytes(),
        ),
        ("/v2/charts/shop/manifests/1.0.0".to_owned(), manifest.clone()),
        (format!("/v2/charts/shop/manifests/{}", digest(&manifest)), manifest),
        (format!("/v2/charts/shop/blobs/{}", digest(&config)), config),
        (format!("/v2/charts/shop/blobs/{}", digest(&archive)), archive),
    ]);
    let answer = async move |uri: Uri| {
        let content = files.get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND)?;
        let kind =
            if uri.path().contains("/manifests/") { MANIFEST } else { "application/octet-stream" };
        let headers = [
            (header::CONTENT_TYPE.as_str(), kind.to_owned()),
            ("docker-content-digest", digest(&content)),
        ];
        Ok::<_, StatusCode>((headers, content))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    address
}

#[tokio::test]
async fn a_chart_is_the_same_from_a_folder_an_archive_a_repository_and_a_registry() {
    for w in World::with_each_helm().await {
        chart(&w, &[config("a", "1")]);
        w.file("sub/Chart.yaml", "{apiVersion: v2, name: sub, version: 1.0.0}");
        w.file("sub/crds/widgets.yaml", &crd(json!({})).to_string());
        w.file("sub/templates/b.yaml", &config("b", "{{ randInt 1 2 }}").to_string());
        w.helm("package sub --destination chart/charts").await.ok();
        w.helm("package chart").await.ok();
        let address =
            serve(std::fs::read(w.file("x", "").with_file_name("shop-1.0.0.tgz")).unwrap()).await;
        w.helm(&format!("repo add ours http://{address}")).await.ok();

        w.trimtab("plan $N -n $N --helm ./chart --skip-crds")
            .await
            .ok()
            .omits("CustomResourceDefinition");
        w.trimtab(APPLY).await.ok();
        assert!(w.has(CRD).await && w.has("ConfigMap/b").await);
        for source in [
            "shop-1.0.0.tgz".to_owned(),
            "ours/shop".to_owned(),
            format!("shop --repo http://{address} --chart-version 1.0.0"),
            format!("oci://{address}/charts/shop --plain-http"),
        ] {
            w.trimtab(&format!("apply $N -n $N --helm {source}"))
                .await
                .ok()
                .says("$N-1 is up to date");
        }
        w.trimtab("apply $N -n $N --helm ours/shop --chart-version 2.0.0").await.fails("2.0.0");
    }
}
