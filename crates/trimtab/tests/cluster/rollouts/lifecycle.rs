//! Installing, upgrading, repairing and deleting with the command line.

use serde_json::json;
use trimtab_testenv::{ControlPlane, PodState};

use crate::{objects::*, scopes::*, world::*};

#[tokio::test]
async fn a_bare_cluster_is_planned_installed_and_left_clean() {
    let w = World::on(Plane::of(ControlPlane::start().await.unwrap())).await;
    let mut audit = w.audit().await;
    let objects = [
        deployment("web", "v1"),
        crd(json!({})),
        widget("w", json!({})),
        namespace("new"),
        config("a", "1").with("metadata.namespace", "new"),
    ];
    assert_eq!(w.plan(&objects, "-o json").await.json().items("changes").len(), 5);
    assert_eq!(w.trimtab("list -o json").await.json(), json!([]));
    assert!(all_writes(&mut audit).await.is_empty());

    w.apply(&objects).await.says("$N-1 has rolled out").says("$N-1 workloads: 2/2 ready");
    w.trimtab("list").await.ok().says("$N");
    w.trimtab("status $N").await.ok().says("definitions");
    audit.take().await.unwrap();
    w.apply(&objects).await;
    assert!(all_writes(&mut audit).await.is_empty());

    w.trimtab("delete $N").await.ok();
    for reference in ["Deployment/web", CRD, "Namespace/new", COD, "ClusterObjectSet/$N-1"] {
        assert!(!w.has(reference).await, "{reference}");
    }
    w.kubectl("get secrets,configmaps -n trimtab-system -o name")
        .await
        .ok()
        .omits("$N")
        .omits("witness");
    w.trimtab("status $N").await.fails("there is no release");
}

async fn a_stalled_upgrade_deletes_nothing_and_a_completed_one_prunes_the_last_phase_first(
    scope: ApiScope,
) {
    let w = World::controlled().await.served_in(scope).await;
    let held = deployment("old", "v1").with("metadata.finalizers", json!(["example.org/hold"]));
    w.apply(&[config("old", "1"), held, deployment("web", "v1")]).await;
    let upgrade = [deployment("web", "unready")];
    w.apply_times_out(&upgrade, "", &["Deployment $N/web"]).await;
    w.reaches("ClusterObjectSet/$N-1", "Ready", "Superseded").await;
    w.assert_repairs("ConfigMap/old").await;
    assert!(w.get("Deployment/old").await.at("metadata.deletionTimestamp").is_null());

    w.node.set(PodState::healthy);
    w.until("ClusterObjectSet/$N-1", |it| {
        it.condition("Ready").text("message").contains("example.org/hold")
    })
    .await;
    assert!(w.has("ConfigMap/old").await);
    w.patch("Deployment/old", json!({"metadata": {"finalizers": null}})).await;
    w.apply(&upgrade).await;
    assert!(!w.has("ConfigMap/old").await);
}
in_both_scopes!(a_stalled_upgrade_deletes_nothing_and_a_completed_one_prunes_the_last_phase_first);

async fn drift_is_repaired_and_what_others_add_is_left(scope: ApiScope) {
    let w = World::controlled().await.served_in(scope).await;
    w.apply(&[config("a", "1"), secret("s", json!({"key": "one"}))]).await;
    let label = w.expand(w.by_scope("$N", "$N_namespaced"));
    let is_whole = |it: &serde_json::Value| it.text("data.value") == "1" && it.group() == label;

    w.patch("ConfigMap/a", json!({"data": {"value": "edited", "theirs": "kept"}})).await;
    assert_eq!(w.until("ConfigMap/a", is_whole).await.text("data.theirs"), "kept");
    w.event("DriftRepaired", "data.value was changed by someone").await;
    w.patch("ConfigMap/a", json!({"data": {"value": null}})).await;
    w.until("ConfigMap/a", is_whole).await;
    w.kubectl("label configmap a trimtab.dev/group-").await.ok();
    w.until("ConfigMap/a", is_whole).await;
    w.kubectl(&format!("replace -f {}", w.manifests(&[config("a", "replaced")]))).await.ok();
    w.until("ConfigMap/a", is_whole).await;
    w.assert_repairs("ConfigMap/a").await;
    w.patch("Secret/s", json!({"stringData": {"key": "two"}})).await;
    w.until("Secret/s", |it| it.text("data.key") == "b25l").await;
    w.event("RolloutStarted", "-1").await;
    w.event("RolloutCompleted", "-1").await;
}
in_both_scopes!(drift_is_repaired_and_what_others_add_is_left);

async fn a_strangers_object_is_never_overwritten_unasked(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let theirs = w.put(&config("a", "theirs")).await;
    w.try_apply(&[config("a", "ours")], "").await.fails("ObjectCollision").says("--adopt");
    w.trimtab("delete $R").await.ok();
    assert_eq!(w.get("ConfigMap/a").await, theirs);
}
in_both_scopes!(a_strangers_object_is_never_overwritten_unasked);

async fn waves_wait_for_each_other_and_gates_can_be_skipped(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let objects = [deployment("db", "unready").control("wave", "-1"), config("late", "1")];
    w.begin_apply(&objects).await;
    assert!(w.has("Deployment/db").await && !w.has("ConfigMap/late").await);
    w.try_apply(&objects, "--no-wait --skip-gates").await.ok();
    assert!(w.has("ConfigMap/late").await);
    assert!(!w.has("ClusterObjectSet/$N-2").await);
}
in_both_scopes!(waves_wait_for_each_other_and_gates_can_be_skipped);

#[tokio::test]
async fn an_orphaned_release_keeps_running_and_a_rendered_one_rolls_out_the_same() {
    let w = World::controlled().await;
    let objects = [secret("s", json!({"key": "yes"})), deployment("web", "v1")];
    let rendered = w.trimtab(&format!("render $N -n $N -f {}", w.manifests(&objects))).await.ok();
    let rendered =
        rendered.says("Prune=false").says("fluxcd.io/prune").says("hold the data of Secrets");
    w.file("rendered.yaml", &rendered.stdout);
    w.kubectl("apply --server-side -f rendered.yaml -n trimtab-system").await.ok();
    w.rolled_out().await;
    w.apply(&objects).await.says("$N-1 is up to date");

    w.trimtab("delete $N --orphan").await.ok();
    let kept = w.get("Deployment/web").await;
    assert_eq!((kept.is_object(), kept.group()), (true, ""));
}

#[tokio::test]
async fn the_demo_runs() {
    let run = World::new().await.trimtab("demo").await;
    run.ok()
        .says("The controller has put it back")
        .says("bookstore-3 has failed")
        .omits("timed out")
        .says("4 rolled out.")
        .says("4 unchanged.")
        .says("What each step cost");
}
