//! A command, its CRDs and the controller may be of different versions. `.ci/long mixed` runs the
//! released program itself. Here what it leaves in a cluster stands in for it.

use serde_json::{Value, json};
use trimtab_testenv::{Fate, Proxy};

use crate::{objects::*, world::*};

const DEPLOYMENTS: &str = "CustomResourceDefinition/clusterobjectdeployments.trimtab.dev";
const SCHEMA: &str = "spec.versions.0.schema.openAPIV3Schema.properties";

/// Gives the cluster the CRDs as they were before `guardData`.
async fn downgrade(w: &World) {
    for crd in trimtab_rollout::api::crds() {
        let mut crd = json!(crd);
        let parts = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        parts["status"]["properties"].as_object_mut().unwrap().remove("heldLosses").unwrap();
        if parts["spec"]["properties"].as_object_mut().unwrap().remove("guardData").is_some() {
            parts["spec"]["x-kubernetes-validations"] = json!([]);
        }
        w.put(&crd).await;
    }
    let guarded =
        w.manifests(&[cod(&[]).with("metadata.name", "probe").with("spec.guardData", true)]);
    eventually(async || {
        w.kubectl(&format!("create --dry-run=server -f {guarded}")).await.code != Some(0)
    })
    .await;
}

fn knows(crd: &Value, field: &str) -> bool {
    crd.at(SCHEMA).at("spec.properties")[field].is_object()
}

#[tokio::test]
async fn c112_older_crds_are_upgraded_or_the_guard_is_refused() {
    let w = World::alone().await;
    w.apply(&[config("a", "1"), idle_claim("data")]).await;
    downgrade(&w).await;
    w.file("rules.yaml", "guardData: true");
    let rule = |method: &str, uri: &str| match method == "PATCH"
        && uri.contains("customresourcedefinitions")
    {
        true => Fate::Refuse(403),
        false => Fate::Pass,
    };
    let team = Proxy::start(&w.user, rule).await.unwrap();
    let upgrade =
        format!("apply $N -n $N -f {}", w.manifests(&[config("a", "2"), idle_claim("data")]));
    w.trimtab_as(team.user(), &format!("{upgrade} --rules rules.yaml"))
        .await
        .fails("would drop guardData")
        .says("trimtab crds | kubectl apply");
    assert_eq!(w.get("ConfigMap/a").await.text("data.value"), "1");
    w.trimtab_as(team.user(), &upgrade).await.ok().says("older than this command");

    // A controller goes on holding a loss though the status cannot list it, and does not keep trying.
    let _controller = w.controller().await;
    w.trimtab_as(team.user(), "rollback $N").await.ok();
    w.sync(
        &[
            config("a", "3"),
            idle_claim("data")
                .with("spec.accessModes.0", "ReadWriteMany")
                .control("replace", "true"),
        ],
        "{}",
    )
    .await;
    w.reaches(COD, "Stalled", "Stuck").await;
    w.reaches("ClusterObjectSet/$N-4", "Ready", "DataLossHeld").await;
    let mut audit = w.audit().await;
    w.assert_repairs("ConfigMap/a").await;
    w.event("DriftRepaired", "ConfigMap").await;
    assert!(all_writes(&mut audit).await.len() <= 6);

    w.trimtab(&format!("{upgrade} --rules rules.yaml")).await.ok().says("are upgraded");
    assert_eq!(*w.get(COD).await.at("spec.guardData"), true);
}

#[tokio::test]
async fn c112_newer_crds_and_their_fields_are_left() {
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
async fn c112_a_guard_is_not_dropped_by_omission_nor_reported_under_an_older_controller() {
    let w = World::alone().await;
    w.file("rules.yaml", "guardData: true");
    w.try_apply(&[config("a", "1")], "--rules rules.yaml").await.ok();
    w.apply(&[config("a", "2"), idle_claim("data")]).await;
    assert_eq!(w.trimtab("status $N -o json").await.json()["dataGuard"], "On");
    w.kubectl(r#"patch cod $N --type=merge -p {"spec":{"guardData":null}}"#)
        .await
        .fails("Set it to false");

    // An older controller takes the Lease over, and leaves the annotation of this one on it.
    w.controller().await.terminate().await.unwrap();
    let renewed = k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime(jiff::Timestamp::now());
    let older = json!({"spec": {"holderIdentity": "older", "leaseDurationSeconds": 3600, "renewTime": renewed}});
    w.patch("Lease/trimtab-system/trimtab-rollouts", older).await;
    assert_eq!(w.trimtab("status $N -o json").await.json()["dataGuard"], "Ignored");
    w.trimtab("status $N").await.ok().says("guardData has no effect").omits("data guarded");
    let mut audit = w.audit().await;
    let again = [config("a", "3"), idle_claim("data")];
    w.plan(&again, "--rules rules.yaml").await.fails("would ignore guardData");
    w.try_apply(&again, "--rules rules.yaml --skip-gates")
        .await
        .fails("would ignore guardData")
        .says("trimtab install");
    w.trimtab("rollback $N").await.fails("would not leave alone: PersistentVolumeClaim $N/data");
    assert!(all_writes(&mut audit).await.is_empty());
}
