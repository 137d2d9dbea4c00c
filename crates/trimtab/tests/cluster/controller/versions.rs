//! A command, its CRDs and the controller may be of different versions. `formats` has older CRDs.

use serde_json::{Value, json};

use crate::{objects::*, world::*};

const DEPLOYMENTS: &str = "CustomResourceDefinition/clusterobjectdeployments.trimtab.dev";
const SCHEMA: &str = "spec.versions.0.schema.openAPIV3Schema.properties";

fn knows(crd: &Value, field: &str) -> bool {
    crd.at(SCHEMA).at("spec.properties")[field].is_object()
}

#[tokio::test]
async fn newer_crds_and_their_fields_are_left() {
    let w = World::alone().await;
    let field = format!("{SCHEMA}.spec.properties.future");
    w.put(&json!(trimtab_rollout::api::crds()[0]).with(&field, json!({"type": "string"}))).await;
    w.apply(&[config("a", "1")]).await;
    eventually(async || {
        w.patch(COD, json!({"spec": {"future": "on"}})).await["spec"]["future"] == "on"
    })
    .await;
    w.apply(&[config("a", "2")]).await;
    w.trimtab("install --image example.org/trimtab:1")
        .await
        .ok()
        .says("is newer than this trimtab");
    assert!(knows(&w.get(DEPLOYMENTS).await, "future"));
    assert_eq!(w.get(COD).await.text("spec.future"), "on");
}

#[tokio::test]
async fn nothing_is_written_while_an_older_controller_leads() {
    let w = World::alone().await;
    w.apply(&[config("a", "1")]).await;
    w.apply(&[config("a", "2")]).await;
    let release =
        json!({"name": "$N-other", "namespace": "$N", "files": [w.manifests(&[config("b", "1")])]});
    w.file("trimtab.yaml", &json!({"name": "$N", "releases": [release]}).to_string());
    w.trimtab("stack apply").await.ok();

    // A controller of format 2 has noted its level.
    let renewed = k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime(jiff::Timestamp::now());
    let spec =
        json!({"holderIdentity": "older", "leaseDurationSeconds": 3600, "renewTime": renewed});
    let lease =
        object("coordination.k8s.io/v1", "Lease", "trimtab-rollouts", json!({"spec": spec}));
    w.put(&lease.with("metadata.namespace", "trimtab-system").control("holder-level", "older=2"))
        .await;

    let mut audit = w.audit().await;
    let apply = format!("apply {} --skip-gates", w.input(&[config("a", "3")]));
    let others =
        ["rollback $N", "delete $N", "pause $N", "resume $N", "approve $N 0", "test $N", "move $N"];
    for command in others.into_iter().chain([&*apply, "stack apply", "stack delete"]) {
        w.trimtab(command).await.fails("Upgrade it first: trimtab install --image IMAGE");
    }
    assert!(all_writes(&mut audit).await.is_empty());
    assert_eq!(w.trimtab("status $N -o json").await.json()["dataGuard"], "Ignored");
    w.plan(&[config("a", "3")], "").await.ok().says("older than this command");
}
