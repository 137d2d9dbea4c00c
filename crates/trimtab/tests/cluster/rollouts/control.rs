//! Modes, pauses, policies and rules.

use serde_json::{Value, json};

use crate::{objects::*, world::*};

#[tokio::test]
async fn each_policy_allows_only_its_actions_on_missing_outdated_and_dropped_objects() {
    for (policy, [creates, updates, deletes]) in [
        ("default", [true, true, true]),
        ("observe-create-update", [true, true, false]),
        ("observe-delete", [false, false, true]),
        ("observe", [false, false, false]),
    ] {
        let w = World::new().await;
        let under = |name, value| config(name, value).control("management-policy", policy);
        w.apply(&[config("outdated", "1"), config("dropped", "1")]).await;
        w.apply(&[under("missing", "2"), under("outdated", "2"), under("dropped", "1")]).await;
        assert_eq!(w.has("ConfigMap/missing").await, creates, "{policy}");
        assert_eq!(
            w.get("ConfigMap/outdated").await.text("data.value") == "2",
            updates,
            "{policy}"
        );
        assert_eq!(w.get(COD).await.reason("Converged") == "Converged", creates, "{policy}");
        w.apply(&[under("outdated", "2")]).await;
        let dropped = w.get("ConfigMap/dropped").await;
        assert_eq!((dropped.is_null(), dropped.group()), (deletes, ""), "{policy}");
    }
    let unknown = [config("a", "1").control("management-policy", "observ")];
    World::new().await.try_apply(&unknown, "").await.fails("unknown policy");
}

#[tokio::test]
async fn observe_reports_drift_and_changes_and_writes_nothing() {
    let w = World::controlled().await;
    w.apply(&[config("a", "1")]).await;
    w.patch(COD, json!({"spec": {"mode": "Observe"}})).await;
    w.reaches(COD, "Converged", "Converged").await;
    let edited = w.patch("ConfigMap/a", json!({"data": {"value": "edited"}})).await;
    let status = w.reaches(COD, "Converged", "Pending").await;
    assert_eq!(*status.at("status.pending"), json!([w.expand("update ConfigMap $N/a")]));
    w.apply(&[config("a", "1"), config("b", "1")]).await.says("Observe");
    assert_eq!(*w.reaches(COD, "Progressing", "Observing").await.at("status.pendingCount"), 3);
    assert!(!w.has("ClusterObjectSet/$N-2").await && !w.has("ConfigMap/b").await);
    w.delete(COD).await;
    w.gone("ClusterObjectSet/$N-1").await;
    assert_eq!(w.get("ConfigMap/a").await["data"], edited["data"]);
}

#[tokio::test]
async fn a_stale_approval_runs_nothing_even_when_its_template_returns() {
    let w = World::controlled().await;
    w.file("rules.yaml", "mode: Approve");
    let propose = async |value| {
        let status = w.try_apply(&[config("a", value)], "--rules rules.yaml -o json").await.json();
        assert_eq!(status["outcome"], "AwaitingApproval");
        status.text("planHash").to_owned()
    };
    let planned = w.plan(&[config("a", "1")], "--rules rules.yaml -o json").await.json();
    let first = propose("1").await;
    assert_eq!(planned["planHash"], first);
    assert!(!w.has("ConfigMap/a").await);
    w.trimtab(&format!("approve $N {first}")).await.ok();
    let second = propose("2").await;
    w.assert_repairs("ConfigMap/a").await;
    assert_eq!(w.get("ConfigMap/a").await.text("data.value"), "1");
    w.trimtab(&format!("approve $N {second}")).await.ok();

    assert_ne!(propose("1").await, first);
    w.trimtab(&format!("approve $N {first}")).await.fails("is not the plan that waits");
    w.patch(COD, json!({"spec": {"approvedPlan": first}})).await;
    w.reaches(COD, "Progressing", "AwaitingApproval").await;
    assert_eq!(w.get("ConfigMap/a").await.text("data.value"), "2");
}

#[tokio::test]
async fn an_undo_by_hand_stays_while_its_object_is_paused() {
    let w = World::controlled().await;
    let image = |it: &Value| it.at(CONTAINER).text("image").to_owned();
    w.apply(&[config("a", "1"), deployment("web", "v1")]).await;
    w.apply(&[config("a", "1"), deployment("web", "v2")]).await;
    w.trimtab("pause $N deployment/web").await.ok();
    w.kubectl("rollout undo deployment/web").await.ok();
    w.until(COD, |it| *it.at("status.pending") == json!([w.expand("update Deployment $N/web")]))
        .await;
    w.assert_repairs("ConfigMap/a").await;
    w.apply(&[config("a", "2"), deployment("web", "v2")]).await;
    assert_eq!(image(&w.get("Deployment/web").await), "v1");
    w.trimtab("status $N").await.ok().says("paused");
    w.trimtab("list").await.ok().says("paused");
    w.trimtab("resume $N deploy/web").await.ok();
    w.until("Deployment/web", |it| image(it) == "v2").await;
}

#[tokio::test]
async fn a_rollback_waits_for_a_paused_object_only_if_the_failed_upgrade_has_written_it() {
    for w in [World::new().await, World::controlled().await] {
        w.node.set(crashes_if_unready);
        w.apply(&[deployment("web", "v1")]).await;
        w.try_apply(&[deployment("web", "unready")], "--fail-fast-after 1s")
            .await
            .fails("exited with code 1");
        w.trimtab("pause $N deployment/web").await.ok();
        w.trimtab("rollback $N 1").await.fails("Deployment $N/web: it is paused");
        w.trimtab("resume $N deployment/web").await.ok();
        assert_eq!(w.get("Deployment/web").await.at(CONTAINER).text("image"), "v1");

        w.trimtab("pause $N deployment/web").await.ok();
        w.kubectl("set image deployment/web *=hotfix").await.ok();
        w.try_apply(&[deployment("web", "v2")], "").await.fails("it is paused");
        w.trimtab("rollback $N 3").await.ok();
        assert_eq!(w.get("Deployment/web").await.at(CONTAINER).text("image"), "hotfix");
    }
}

#[tokio::test]
async fn a_paused_release_is_not_written_until_it_is_resumed_or_its_time_is_up() {
    let w = World::controlled().await;
    w.apply(&[config("a", "1")]).await;
    w.trimtab("pause $N").await.ok();
    w.try_apply(&[config("a", "2")], "").await.fails("is paused");
    w.until(COD, |it| it.condition("Progressing").text("message").contains("paused")).await;
    assert_eq!(w.get("ConfigMap/a").await.text("data.value"), "1");
    w.trimtab("resume $N").await.ok().says("$N-2 has rolled out");
    w.trimtab("pause $N --for 2s").await.ok();
    w.assert_repairs("ConfigMap/a").await;
}

#[tokio::test]
async fn rules_set_controls_and_assertions_by_selector() {
    let w = World::controlled().await;
    w.file(
        "rules.yaml",
        "revisionHistoryLimit: 1
rules:
- {select: {kind: Deployment}, wait: false}
- {select: {name: a}, deletionPolicy: orphan}
- select: {name: theirs}
  managementPolicy: observe
  assertions:
  - {type: CEL, cel: {expression: int(self.data.value) + 1 > 2, message: needs two}}
",
    );
    let objects = [config("a", "1"), config("theirs", "0"), deployment("web", "unready")];
    w.put(&config("theirs", "1")).await;
    w.apply_times_out(&objects, "--rules rules.yaml", &["needs two"]).await;
    w.put(&config("theirs", "2")).await;
    assert_eq!(*w.rolled_out().await.at("spec.revisionHistoryLimit"), 1);
    w.trimtab("delete $N").await.ok();
    assert!(
        w.has("ConfigMap/a").await
            && w.has("ConfigMap/theirs").await
            && !w.has("Deployment/web").await
    );
    w.file("rules.yaml", "rules: [{select: {}, wiat: false}]");
    w.try_apply(&objects, "--rules rules.yaml").await.fails("rules.yaml:1: rules[0].wiat");
}

#[tokio::test]
async fn a_paused_object_is_not_pruned_or_torn_down_until_it_is_resumed() {
    for w in [World::new().await, World::controlled().await] {
        let [a, b, c] = ["a", "b", "c"].map(|name| [config(name, "1")]);
        w.apply(&[a.clone(), b.clone(), c.clone()].concat()).await;
        w.trimtab("pause $N configmap/b").await.ok();
        w.try_apply(&[a.clone(), c].concat(), "").await.fails("ConfigMap $N/b: it is paused");
        assert!(w.is_intact("ConfigMap/b").await);
        w.trimtab("resume $N configmap/b").await.ok();
        assert!(!w.has("ConfigMap/b").await);

        w.patch("ConfigMap/c", json!({}).control("paused", "true")).await;
        let upgrade = w.spawn(&w.user, &format!("apply {}", w.input(&a)));
        upgrade.printed("removing its annotation trimtab.dev/paused lets it go").await.unwrap();
        assert!(w.is_intact("ConfigMap/c").await);
        w.patch("ConfigMap/c", json!({}).control("paused", "false")).await;
        upgrade.printed("has rolled out").await.unwrap();
        assert!(!w.has("ConfigMap/c").await);

        // A manifest's own annotation does not keep an upgrade from taking it off again.
        w.apply(&[config("a", "2").control("paused", "true")]).await;
        w.apply(&a).await;

        w.trimtab("pause $N configmap/a").await.ok();
        w.trimtab("delete $N --dry-run").await.ok().says("1 held");
        for _ in 0..2 {
            w.trimtab("delete $N").await.fails("ConfigMap $N/a: it is paused");
        }
        assert!(w.is_intact("ConfigMap/a").await);
        w.trimtab("resume $N configmap/a").await.ok().says("$N is deleted");
        assert!(!w.has("ConfigMap/a").await);
    }
}
