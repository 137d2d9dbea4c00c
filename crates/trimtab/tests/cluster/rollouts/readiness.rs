//! The order in which objects are written, and what counts as ready.

use serde_json::{Value, json};
use trimtab_testenv::PodState;

use crate::{objects::*, webhook, world::*};

fn crd_with_status() -> Value {
    crd(json!({"suspend": {"type": "boolean"}}))
        .with("spec.versions.0.subresources.status", json!({}))
}

fn ready(status: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": status}]}})
}

fn reports(text: &'static str) -> impl Fn(&Value) -> bool {
    move |set| set.condition("Ready").text("message").contains(text)
}

fn conditions(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(type_, status)| json!({"type": type_, "status": status})).collect()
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
        w.apply_times_out(&fixed, "", &["gate.$N.example.org", "--skip-gates"]).await;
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

    let finalize = async |reference| {
        w.until(reference, |it| it.at("metadata.deletionTimestamp").is_string()).await;
        assert!(w.is_intact("Deployment/operator").await);
        w.patch(reference, json!({"metadata": {"finalizers": null}})).await;
    };
    // The operator is slow with their resource, and the CRD is being deleted all that time.
    let waiting = w.times_out("delete $N --allow-destroy", &["customresourcecleanup"]);
    tokio::join!(waiting, finalize("Widget/ours"));
    finalize("Widget/theirs").await;
    w.trimtab("delete $N --allow-destroy").await.ok();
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
    let w = World::alone().await;
    let controller = w.controller().await;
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
    // The second Widget never gets a status. Once no other has one, it passes when its time is up.
    w.patch("Widget/w", json!({"status": null})).await;
    controller.terminate().await.unwrap();
    w.shorten(&[Delay::FirstStatus]);
    let _controller = w.controller().await;
    w.rolled_out().await;
}

#[tokio::test]
async fn an_unwell_custom_resource_holds_the_prune_until_a_probe_overrides_it() {
    let w = World::controlled().await;
    let crd = crd(json!({"parentRefs": {"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}))
        .with("spec.versions.0.subresources.status", json!({}));
    let route = |version: &str| {
        widget("w", json!({"parentRefs": [{"name": "edge"}]})).annotated("version", version)
    };
    w.apply(&[crd.clone(), config("old", "1")]).await;
    w.put(&route("1")).await;
    w.patch("Widget/w", json!({"status": {"phase": "Pending"}})).await;
    w.try_apply(&[crd.clone(), route("1")], "--no-wait --adopt").await.ok();
    let parent =
        json!({"parentRef": {"name": "edge"}, "conditions": conditions(&[("Accepted", "False")])});
    for (status, rule) in [
        (json!({"phase": "Failed"}), "status.phase is Failed"),
        (
            json!({"phase": null, "conditions": conditions(&[("Available", "True"), ("Degraded", "True")])}),
            "Degraded is True",
        ),
        (json!({"conditions": conditions(&[("Available", "False")])}), "Available is False"),
        (
            json!({"conditions": null, "parents": [parent]}),
            "for Gateway edge, the condition Accepted is False",
        ),
    ] {
        w.patch("Widget/w", json!({"status": status})).await;
        w.until("ClusterObjectSet/$N-2", reports(rule)).await;
    }
    assert!(w.has("ConfigMap/old").await);

    let selector =
        json!({"type": "GroupKind", "groupKind": {"group": "$N.example.org", "kind": "Widget"}});
    let assertion =
        json!({"type": "FieldValue", "fieldValue": {"fieldPath": "metadata.name", "value": "w"}});
    w.file(
        "rules.yaml",
        &json!({"progressionProbes": [{"selector": selector, "assertions": [assertion]}]})
            .to_string(),
    );
    w.try_apply(&[crd, route("2")], "--rules rules.yaml").await.ok();
    assert!(!w.has("ConfigMap/old").await);
}

#[tokio::test]
async fn a_completed_release_is_neither_rolled_out_nor_back_for_a_stricter_rule() {
    let w = World::new().await;
    w.apply(&[crd_with_status()]).await;
    w.put(&widget("w", json!({}))).await;
    w.patch("Widget/w", json!({"status": {"phase": "Humming"}})).await;
    let objects = [crd_with_status(), widget("w", json!({}))];
    w.try_apply(&objects, "--adopt").await.ok();
    w.trimtab("status $N").await.says("taken as ready: status.phase is Humming");

    w.patch("Widget/w", json!({"status": {"phase": "Failed"}})).await;
    let mut audit = w.audit().await;
    let flags = "--rollback-on-failure --fail-fast";
    w.apply_times_out(&objects, flags, &["status.phase is Failed"]).await.omits("rolled back");
    assert_eq!(managed_writes(&mut audit).await, [""; 0]);
    let history = w.trimtab("history $N -o json").await.json();
    assert_eq!(history.items("").len(), 2);
    assert_eq!((history.at("1.isServing"), history.at("1.failure")), (&json!(true), &Value::Null));
}

#[tokio::test]
async fn a_stateful_set_waits_for_its_pods_to_be_available() {
    let w = World::controlled().await;
    let set =
        |seconds: u32| workload("StatefulSet", "db", "v1").with("spec.minReadySeconds", seconds);
    w.try_apply(&[set(3600)], "--no-wait").await.ok();
    w.until("ClusterObjectSet/$N-1", reports("0 of 1 Pods are available")).await;
    w.apply(&[set(1)]).await;
}
