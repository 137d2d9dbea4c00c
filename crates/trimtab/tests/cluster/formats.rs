//! What an earlier release stored opens unchanged. Never edit the files in `stored`: add new ones.

use serde_json::{Value, json};
use trimtab_kit::api::Collection;

use crate::{objects::*, world::*};

const MANIFESTS: &str = include_str!("stored/1-manifests.yaml");
const CLUSTER: &str = include_str!("stored/1-cluster.json");

#[tokio::test]
async fn the_same_input_gives_the_same_hashes_and_bundles() {
    let w = World::new().await;
    let stored = serde_json::from_str::<Value>(CLUSTER).unwrap();
    w.file("shop.yaml", MANIFESTS);
    let rendered = w.trimtab("render shop -n shop -f shop.yaml -o json").await.json();
    let deployment =
        stored.items("objects").iter().find(|it| it["kind"] == "ClusterObjectDeployment").unwrap();
    // The template names each bundle by its content.
    assert_eq!(
        rendered.items("items").last().unwrap().at("spec.template"),
        deployment.at("spec.template")
    );
    assert_eq!(
        w.trimtab("plan shop -n shop -f shop.yaml -o json").await.json()["planHash"],
        stored["planHash"]
    );
}

#[tokio::test]
async fn a_stored_release_makes_no_revision_and_no_write() {
    let w = World::alone().await;
    let stored = serde_json::from_str::<Value>(CLUSTER).unwrap();
    let _node = trimtab_testenv::SimulatedNode::start(kube::Api::all(w.client.clone()), by_image);
    w.put(&namespace("trimtab-system")).await;
    // This is the same cluster later, not a restore, so each record of a uid follows the new one.
    let mut text = stored["objects"].to_string();
    for index in 0..stored.items("objects").len() {
        let mut object = serde_json::from_str::<Value>(&text).unwrap()[index].take();
        let old_uid = object.uid().to_owned();
        let status = object["status"].take();
        object["metadata"].as_object_mut().unwrap().retain(|key, _| {
            !["uid", "resourceVersion", "creationTimestamp"].contains(&key.as_str())
        });
        let kind = kube::core::GroupVersionKind::try_from(
            serde_json::from_value::<kube::core::TypeMeta>(object.clone()).unwrap(),
        )
        .unwrap();
        let collection = Collection::new(
            &kube::core::ApiResource::from_gvk(&kind),
            object.at("metadata.namespace").as_str(),
        );
        let created: Value =
            collection.create(&object).send(&w.client).await.unwrap().json().unwrap();
        text = text.replace(&old_uid, created.uid());
        let name = object.text("metadata.name");
        let fields =
            json!({}).with("metadata.managedFields", object.at("metadata.managedFields").clone());
        collection.merge(name, &fields).send(&w.client).await.unwrap();
        if kind.group == "trimtab.dev" {
            let reference = format!("{}/{name}", kind.kind);
            w.patch(&reference, json!({"status": status})).await;
            w.patch(
                &reference,
                json!({"metadata": {"annotations": {"trimtab.dev/uid": created.uid()}}}),
            )
            .await;
        }
    }
    let mut audit = w.audit().await;
    let _controller = w.controller().await;
    w.until("Deployment/shop/web", |it| *it.at("status.availableReplicas") == 1).await;
    w.assert_repairs("ConfigMap/shop/canary").await;
    w.file("shop.yaml", MANIFESTS);
    w.trimtab("apply shop -n shop -f shop.yaml").await.ok().says("shop-1 is up to date");
    assert_eq!(managed_writes(&mut audit).await, ["Patch configmaps/canary"]);
    w.trimtab("get shop --show-secrets").await.ok().says("aHVudGVyMg==");
}
