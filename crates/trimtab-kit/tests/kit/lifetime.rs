//! The `cache` example, from its first version to its second. Pods are on a simulated node.

use std::{fs, path::Path};

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{PersistentVolumeClaim, Secret, Service},
};
use kube::CustomResourceExt;
use serde_json::{Value, json};
use trimtab_kit::{Child, Children, Operator, manager::Manager, testing};
use trimtab_testenv::PodState;

use crate::{
    cache::{Cache, children, manager, up, v1},
    site::*,
    webhooks::{presented, until_accepted},
};

/// It has one API version, no webhooks and no registry, and migrates with an older image.
fn first_version() -> Manager {
    let older = |child: Child, version: &str| match child.object()["kind"] == "Job" {
        true => {
            let job: Value =
                serde_json::from_str(&child.object().to_string().replace("8-alpine", "7-alpine"))
                    .unwrap();
            Child::new(job).unwrap().once_for(version)
        }
        false => child,
    };
    let operator = Operator::new("caches", Children::new(|_: &v1::Cache| Ok(Vec::new())))
        .children(move |old, cx| {
            let cache =
                Cache { metadata: old.metadata.clone(), spec: up(old.spec.clone())?, status: None };
            Ok(children(&cache, cx)?
                .into_iter()
                .map(|child| older(child, &old.spec.version))
                .collect())
        })
        .owns::<Secret>()
        .owns::<Service>()
        .owns::<StatefulSet>()
        .owns::<Job>();
    Manager::new("cache", "0.0.1").crd(v1::Cache::crd()).controller(operator)
}

fn entries(registry: &Path) -> Vec<String> {
    fs::read_dir(registry)
        .unwrap()
        .map(|it| fs::read_to_string(it.unwrap().path()).unwrap())
        .collect()
}

fn cache(version: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("example.org/{version}"), "kind": "Cache", "metadata": {"name": "shop"}, "spec": spec})
}

#[tokio::test]
async fn a_cache_keeps_its_data_and_its_password_from_the_first_version_to_a_new_install() {
    let (site, registry) = (Site::alone::<v1::Cache>().await, tempfile::tempdir().unwrap());
    let _node = site.node(PodState::healthy);
    let running = testing::deploy(first_version(), site.client.clone()).await.unwrap();
    site.put("shop", json!({}), json!({"version": "7", "size": "1Gi"})).await;
    assert_eq!(condition(&site.converged("shop").await, "Serving")["status"], "True");
    let data = async || {
        let claim = site.get::<PersistentVolumeClaim>("data-shop-0").await;
        assert!(claim["metadata"]["deletionTimestamp"].is_null());
        (uid(&claim), site.get::<Secret>("shop").await["data"].take())
    };
    let (first_data, first_job) = (data().await, site.get::<Job>("shop-migrate").await);
    let revision = site.get::<StatefulSet>("shop").await["status"]["updateRevision"].take();

    // The operator is upgraded. Nothing restarts, and the migration does not run again.
    drop(running);
    let _running =
        testing::deploy(manager(registry.path().into()), site.client.clone()).await.unwrap();
    site.until("shop", |it| it["status"]["applied"].to_string().contains("create registry entry"))
        .await;
    site.converged("shop").await;
    assert_eq!(site.get::<Job>("shop-migrate").await, first_job);
    assert_eq!(site.get::<StatefulSet>("shop").await["status"]["updateRevision"], revision);
    assert_eq!(site.get::<Cache>("shop").await["spec"]["storage"], "1Gi");

    // Its author moves to v2 with server-side apply, and asks for a version that needs a migration.
    let apply = |storage: &str| {
        site.all::<Cache>().apply(
            "shop",
            "someone",
            &cache("v2", json!({"version": "8", "storage": storage})),
        )
    };
    let moved = site.send(apply("1Gi")).await;
    // Nothing of the operator's stands in the way of dropping v1.
    assert!(!moved["metadata"]["managedFields"].to_string().contains("example.org/v1"), "{moved}");
    assert_eq!(
        site.converged("shop").await["spec"],
        json!({"mode": "Enforce", "version": "8", "size": "1Gi"})
    );
    assert_ne!(uid(&site.get::<Job>("shop-migrate").await), uid(&first_job));
    assert_eq!(entries(registry.path()), ["shop.default.svc:6379 8"]);
    let resize = site.resources.merge("shop", &json!({"spec": {"size": "2Gi"}}));
    assert!(
        resize
            .send(&site.client)
            .await
            .err()
            .unwrap()
            .to_string()
            .ends_with("the size of the volume cannot change")
    );

    // The certificate's time comes.
    let old = site.get::<Secret>("cache-webhooks").await["data"].take();
    let due =
        json!({"metadata": {"annotations": {"trimtab.dev/renew-at": "2020-01-01T00:00:00Z"}}});
    site.send(site.all::<Secret>().merge("cache-webhooks", &due)).await;
    let new =
        site.object::<Secret>("cache-webhooks", |it| it["data"]["tls.crt"] != old["tls.crt"]).await;
    presented(&site, "cache", &new).await;
    site.send(apply("1Gi").dry_run()).await;

    site.delete("shop").await;
    site.gone("shop").await;
    site.object::<StatefulSet>("shop", Value::is_null).await;
    assert_eq!((entries(registry.path()).len(), data().await), (0, first_data.clone()));

    until_accepted(&site, || apply("1Gi")).await;
    site.converged("shop").await;
    assert_eq!((entries(registry.path()).len(), data().await), (1, first_data));
}
