//! A chart repository and a registry, as a few routes on loopback. Both serve the same archives.

use std::{collections::HashMap, sync::Arc};

use axum::http::{HeaderMap, StatusCode, Uri, header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{objects::*, world::*};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

#[derive(Default)]
struct State {
    files: HashMap<String, Vec<u8>>,
    /// The entries of `index.yaml`, by chart and version.
    entries: HashMap<String, HashMap<String, Value>>,
    requests: usize,
    /// The header that each request must have, if any.
    authorization: Option<&'static str>,
}

/// The repository is `http://ADDRESS`, and the registry `oci://ADDRESS/charts`.
pub(crate) struct Repository {
    pub(crate) address: String,
    state: Arc<Mutex<State>>,
}

impl Repository {
    pub(crate) async fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        let answer = async move |uri: Uri, sent: HeaderMap| {
            let mut state = shared.lock();
            state.requests += 1;
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="charts""#)];
            if state.authorization.is_some_and(|wanted| {
                sent.get(header::AUTHORIZATION).is_none_or(|own| own != wanted)
            }) {
                return Err((StatusCode::UNAUTHORIZED, challenge));
            }
            let content =
                state.files.get(uri.path()).cloned().ok_or((StatusCode::NOT_FOUND, challenge))?;
            let kind = if uri.path().contains("/manifests/") {
                MANIFEST
            } else {
                "application/octet-stream"
            };
            let headers = [
                (header::CONTENT_TYPE.as_str(), kind.to_owned()),
                ("docker-content-digest", digest(&content)),
            ];
            Ok((headers, content))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { address, state }
    }

    /// Packages the chart `name` in `folder` as this version, and serves it in place of any that had the version.
    pub(crate) async fn publish(&self, w: &World, folder: &str, name: &str, version: &str) {
        w.helm(&format!("package {folder} --version {version}")).await.ok();
        let file = format!("{name}-{version}.tgz");
        let archive = std::fs::read(w.folder.join(&file)).unwrap();
        let metadata = json!({"apiVersion": "v2", "name": name, "version": version});
        let config = metadata.to_string().into_bytes();
        let describe = |kind: &str, content: &[u8]| json!({"mediaType": format!("application/vnd.cncf.helm.{kind}"), "digest": digest(content), "size": content.len()});
        let layers = [describe("chart.content.v1.tar+gzip", &archive)];
        let manifest = json!({"schemaVersion": 2, "config": describe("config.v1+json", &config), "layers": layers});
        let manifest = manifest.to_string().into_bytes();

        let State { files, entries, .. } = &mut *self.state.lock();
        let entry = metadata.with("urls", json!([file]));
        entries.entry(name.to_owned()).or_default().insert(version.to_owned(), entry);
        let listed = HashMap::<_, _>::from_iter(
            entries.iter().map(|(name, all)| (name, Vec::from_iter(all.values()))),
        );
        let (base, tags) = (format!("/v2/charts/{name}"), Vec::from_iter(entries[name].keys()));
        files.extend([
            (
                "/index.yaml".to_owned(),
                json!({"apiVersion": "v1", "entries": listed}).to_string().into_bytes(),
            ),
            (format!("/{file}"), archive.clone()),
            (format!("{base}/tags/list"), json!({"tags": tags}).to_string().into_bytes()),
            (format!("{base}/manifests/{version}"), manifest.clone()),
            (format!("{base}/manifests/{}", digest(&manifest)), manifest),
            (format!("{base}/blobs/{}", digest(&config)), config),
            (format!("{base}/blobs/{}", digest(&archive)), archive),
        ]);
    }

    /// From now on, only the user `reader` with the password `chart-password` is served.
    pub(crate) fn demand_login(&self) {
        self.state.lock().authorization = Some("Basic cmVhZGVyOmNoYXJ0LXBhc3N3b3Jk");
    }

    /// How many requests there have been since the last call.
    pub(crate) fn take_requests(&self) -> usize {
        std::mem::take(&mut self.state.lock().requests)
    }
}
