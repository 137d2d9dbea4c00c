//! A rollback works when it is needed, and loses nothing.

use std::slice::from_ref;

use serde_json::json;

use crate::{
    data::claims::{SIZE, expandable},
    objects::*,
    world::*,
};

#[tokio::test]
async fn a_rollback_leaves_crds_as_they_are() {
    for flags in ["", "--allow-destroy"] {
        let w = World::controlled().await;
        let older = |value| [crd_of(&["a"]), config("a", value)];
        w.apply(&older("1")).await;
        let newer = [crd_of(&["a", "b"]), config("a", "2"), widget("ours", json!({"b": "1"}))];
        w.apply(&newer).await;
        w.put(&widget("theirs", json!({"b": "1"}))).await;
        let crd = w.get(CRD).await;
        w.trimtab(&format!("rollback $N {flags}"))
            .await
            .ok()
            .says("a rollback leaves CRDs as they are");
        w.assert_repairs("ConfigMap/a").await;
        w.assert_quiet(&older("1")).await;
        assert_eq!(w.get(CRD).await, crd);

        // An upgrade from there would write the older schema.
        w.try_apply(&older("3"), "").await.fails("Widget $N/theirs would lose spec.b");
        w.apply(&newer).await;
        assert_eq!(w.get("Widget/theirs").await.text("spec.b"), "1");
    }
}

#[tokio::test]
async fn a_resource_that_does_not_fit_the_crd_which_stays_is_left_too() {
    let w = World::new().await;
    w.apply(&[crd_of(&["a"]), widget("ours", json!({"a": "1"})), config("a", "1")]).await;
    w.apply(&[crd_of(&["b"]), widget("ours", json!({"b": "1"})), config("a", "2")]).await;
    w.trimtab("rollback $N").await.ok().says("Widget $N/ours: it is left as it is");
    assert_eq!(w.get("ConfigMap/a").await.text("data.value"), "1");
}

#[tokio::test]
async fn a_rollback_keeps_what_it_would_have_destroyed() {
    for flags in ["", "--allow-destroy"] {
        let w = World::new().await;
        w.apply(&[job("app", "v1")]).await;
        let added = [crd_of(&[]), idle_claim("data"), namespace("$N-b"), config("new", "1")];
        let release = |image| [&added[..], &[job("app", image)]].concat();
        w.try_apply(&release("fails"), &format!("--rollback-on-failure {flags}"))
            .await
            .fails("It was rolled back")
            .says("keep PersistentVolumeClaim $N/data: a rollback loses no data");
        assert!(!w.has("ConfigMap/new").await);
        let kept = w.get(CLAIM).await;
        assert!(w.is_intact(CRD).await && w.is_intact("Namespace/$N-b").await);

        w.apply(&release("v2")).await;
        let taken_back = w.get(CLAIM).await;
        assert_eq!((taken_back.uid(), taken_back.group()), (kept.uid(), &*w.name));
        w.trimtab("rollback $N --allow-destroy").await.ok();
        assert!(!w.has(CLAIM).await && !w.has(CRD).await && !w.has("Namespace/$N-b").await);
    }
}

#[tokio::test]
async fn a_rollback_leaves_a_claim_that_has_grown_or_was_replaced() {
    let w = World::new().await;
    let claim = expandable(&w).await;
    let logs = idle_claim("logs").control("replace", "true");
    w.apply(&[claim.clone(), logs.clone()]).await;
    let newer = [claim.with(SIZE, "2Gi"), logs.with("spec.accessModes.0", "ReadWriteMany")];
    w.try_apply(&newer, "--allow-destroy").await.ok();
    let before = w.get("PersistentVolumeClaim/logs").await;
    w.trimtab("rollback $N")
        .await
        .ok()
        .says("stays at 2Gi")
        .says("does not replace PersistentVolumeClaim $N/logs");
    assert_eq!(w.get(CLAIM).await.text(SIZE), "2Gi");
    assert_eq!(w.get("PersistentVolumeClaim/logs").await.uid(), before.uid());
}

#[tokio::test]
async fn a_rollback_replaces_what_it_cannot_update() {
    let w = World::new().await;
    let frozen = |name, value| config(name, value).with("immutable", true);
    w.apply(&[frozen("a", "1"), config("b", "1")]).await;
    w.apply(&[frozen("a", "2").control("replace", "true"), frozen("b", "2")]).await;
    w.trimtab("rollback $N").await.ok().omits("trimtab.dev/replace");
    for name in ["ConfigMap/a", "ConfigMap/b"] {
        assert_eq!(w.get(name).await.text("data.value"), "1");
    }

    // Its operator may keep data for a custom resource, and nobody has allowed replacing it.
    let w = World::new().await;
    let grows =
        json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]});
    let release = |size| [crd(json!({"size": grows})), widget("db", json!({"size": size}))];
    w.apply(&release(1)).await;
    w.apply(&release(2)).await;
    let db = w.get("Widget/db").await;
    w.trimtab("rollback $N").await.ok().says("Widget $N/db: it is left as it is");
    assert_eq!(w.get("Widget/db").await, db);
}

#[tokio::test]
async fn a_deadline_that_has_passed_does_not_fail_the_rollback() {
    let w = World::controlled().await;
    let web = |image| deployment("web", image).with("spec.progressDeadlineSeconds", 2);
    w.apply(&[web("v1")]).await;
    for _ in 0..2 {
        w.try_apply(&[web("unready")], "--rollback-on-failure")
            .await
            .fails("timed out")
            .says("ProgressDeadlineExceeded")
            .says("It was rolled back");
    }
}

#[tokio::test]
async fn a_rollback_from_a_template_that_waits_goes_to_the_revision_that_runs() {
    for mode in ["Approve", "Observe"] {
        let w = World::new().await;
        w.apply(&[config("a", "1")]).await;
        let running = config("a", "2");
        w.apply(from_ref(&running)).await;
        let template = w.get(COD).await.at("spec.template").clone();
        w.file("rules.yaml", &format!("mode: {mode}"));
        w.try_apply(&[config("a", "3")], "--rules rules.yaml").await.ok();
        w.trimtab("rollback $N").await.ok().says("$N-2");
        assert_eq!(*w.get(COD).await.at("spec.template"), template);
    }
}

#[tokio::test]
async fn a_failed_rollout_is_rolled_back_when_asked() {
    let w = World::new().await;
    w.apply(&[config("a", "1")]).await;
    let bad = [config("a", "2"), job("migrate", "fails")];
    w.try_apply(&bad, "--rollback-on-failure").await.fails("It was rolled back");
    assert_eq!(w.get("ConfigMap/a").await.text("data.value"), "1");
    assert!(!w.has("Job/migrate").await);
    w.event("RolloutStalled", "migrate").await;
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
