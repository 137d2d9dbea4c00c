//! Order and readiness.

use serde_json::{Value, json};
use trimtab_testenv::PodState;

use crate::{objects::*, webhook, world::*};

pub(super) fn crd_with_status() -> Value {
    crd(json!({"suspend": {"type": "boolean"}}))
        .with("spec.versions.0.subresources.status", json!({}))
}

fn ready(status: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": status}]}})
}

#[tokio::test]
async fn the_fix_for_the_releases_own_webhook_lands_with_skip_gates() {
    for kind in ["Validating", "Mutating"] {
        let w = World::new().await;
        let down = webhook::configuration(
            kind,
            "configmaps",
            json!({"service": {"namespace": "$N", "name": "absent"}}),
        );
        w.apply(&[config("a", "1"), down]).await;
        eventually(async || {
            w.kubectl("create configmap probe --dry-run=server").await.code != Some(0)
        })
        .await;
        let fixed = [
            config("a", "2"),
            webhook::configuration(kind, "configmaps", webhook::serve(|_| json!([]))),
        ];
        let fixed = fixed.map(|it| {
            if it["kind"] == "ConfigMap" || kind == "Mutating" {
                it
            } else {
                it.with("webhooks.0.failurePolicy", "Ignore")
            }
        });
        w.try_apply(&fixed, "--timeout 5s")
            .await
            .fails("timed out")
            .says("gate.$N.example.org")
            .says("--skip-gates");
        w.try_apply(&fixed, "--skip-gates").await.ok();
        assert_eq!(w.get("ConfigMap/a").await.text("data.value"), "2");
    }
}

#[tokio::test]
async fn an_app_that_needs_what_its_operator_makes_installs() {
    let w = World::new().await;
    // A stand-in for the operator: the app starts only once the resource has given it a Secret.
    let operator = async {
        w.until(CRD, Value::is_object).await;
        w.until("Widget/w", Value::is_object).await;
        w.put(&secret("made", json!({}))).await;
        w.patch("Widget/w", ready("True")).await;
        w.node.set(PodState::healthy);
    };
    let objects = [
        crd_with_status(),
        widget("w", json!({})),
        deployment("operator", "v1"),
        deployment("app", "pending"),
        job("seed", "pending"),
    ];
    tokio::join!(w.apply(&objects), operator);
    assert_eq!(*w.get("Deployment/app").await.at("status.availableReplicas"), 1);
}

#[tokio::test]
async fn resources_go_before_their_operator_and_other_peoples_stop_the_teardown() {
    let w = World::new().await;
    let held =
        |name| widget(name, json!({})).with("metadata.finalizers", json!(["example.org/operator"]));
    w.apply(&[crd(json!({})), held("ours"), deployment("operator", "v1")]).await;
    w.put(&held("theirs")).await;
    let mut audit = w.audit().await;
    w.trimtab("delete $N").await.fails("$N/theirs").says("--allow-destroy");
    assert!(all_writes(&mut audit).await.is_empty());

    let operator = async {
        for reference in ["Widget/ours", "Widget/theirs"] {
            w.until(reference, |it| it.at("metadata.deletionTimestamp").is_string()).await;
            assert!(w.has("Deployment/operator").await);
            w.patch(reference, json!({"metadata": {"finalizers": null}})).await;
        }
    };
    tokio::join!(w.trimtab("delete $N --allow-destroy"), operator).0.ok();
    assert!(!w.has(CRD).await && !w.has("Deployment/operator").await);
}

#[tokio::test]
async fn what_is_not_meant_to_start_yet_passes_with_a_note() {
    let w = World::new().await;
    let class =
        json!({"provisioner": "example.org/none", "volumeBindingMode": "WaitForFirstConsumer"});
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    w.apply(&[
        object("storage.k8s.io/v1", "StorageClass", "$N", class),
        claim("data").with("spec.storageClassName", "$N"),
        cron_job("backup", "v1").with("spec.jobTemplate.spec.template.spec.volumes", volumes),
        deployment("web", "v1").with("spec.paused", true),
        job("later", "v1").with("spec.suspend", true),
    ])
    .await;
    w.trimtab("status $N")
        .await
        .ok()
        .says("PersistentVolumeClaim $N/data")
        .says("it is paused")
        .says("it is suspended");
}

#[tokio::test]
async fn a_first_status_is_awaited_and_pods_must_be_ready() {
    let w = World::controlled().await;
    w.apply(&[crd_with_status(), config("old", "1")]).await;
    w.try_apply(&[crd_with_status(), widget("w", json!({}))], "--no-wait").await.ok();
    let says = |text: &'static str| {
        move |set: &Value| set.condition("Ready").text("message").contains(text)
    };
    w.until("ClusterObjectSet/$N-2", says("no status yet")).await;
    w.patch("Widget/w", ready("False")).await;
    w.until("ClusterObjectSet/$N-2", says("Ready is False")).await;
    assert!(w.has("ConfigMap/old").await);

    let set = workload("StatefulSet", "db", "unready").with("spec.updateStrategy.type", "OnDelete");
    w.try_apply(&[crd_with_status(), widget("silent", json!({})), set], "--no-wait").await.ok();
    w.until("ClusterObjectSet/$N-3", says("0 of 1 Pods are ready")).await;
    w.node.set(PodState::healthy);
    w.rolled_out().await;
}

#[tokio::test]
async fn a_pod_that_holds_up_a_rollback_is_named() {
    let w = World::controlled().await;
    w.apply(&[workload("StatefulSet", "db", "v1")]).await;
    w.try_apply(&[workload("StatefulSet", "db", "unready")], "--no-wait").await.ok();
    w.until("Pod/db-0", |it| it.text("status.message").starts_with("NotReady")).await;
    w.trimtab("rollback $N --no-wait").await.ok();
    let advice = w.expand("kubectl delete pod -n $N db-0");
    w.until("ClusterObjectSet/$N-3", |it| it.condition("Ready").text("message").contains(&advice))
        .await;
    w.delete("Pod/db-0").await;
    w.rolled_out().await;
}
