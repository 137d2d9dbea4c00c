//! A permission covers the losses that were shown, for one operation.

use std::slice::from_ref;

use serde_json::{Value, json};
use trimtab_testenv::{Fate, PodState, Proxy};

use crate::{objects::*, world::*};

const FIRST: &str = "ClusterObjectSet/$N-1";

#[tokio::test]
async fn guard_data_holds_each_loss_until_its_hash_is_given() {
    let w = World::controlled().await;
    let (a, guard) = (config("a", "1"), "guardData: true");
    let data = [idle_claim("data"), idle_claim("logs"), namespace("$N-b")];
    w.sync(&[&data[..], &[a.clone(), config("old", "1")]].concat(), guard).await;
    w.rolled_out().await;
    w.sync(from_ref(&a), guard).await;
    let hash = w.held_loss(COD, "PersistentVolumeClaim $N/data").await;
    w.gone("ConfigMap/old").await;

    // The plan, the refusal and the status have the same marks.
    let held = w.get(COD).await.at("status.heldLosses").clone();
    assert_eq!((held.text("hash"), held.items("steps").len()), (&*hash, 2));
    assert_eq!(w.plan(from_ref(&a), "-o json").await.json()["destroys"], held["steps"]);
    let mut runs = [
        w.try_apply(from_ref(&a), "").await.fails("--allow-destroy"),
        w.trimtab("status $N").await.ok(),
    ];
    for step in held.items("steps") {
        runs = runs.map(|run| run.says(step.as_str().unwrap()));
    }

    w.trimtab("approve $N 0123").await.fails("is not the hash");
    let allow = |value: &str| w.patch(COD, json!({}).control("allow-destroy", value));
    allow("true").await;
    w.until(COD, |it| {
        it.at("status.heldLosses.observedPermissions") != &held["observedPermissions"]
    })
    .await;
    assert!(w.is_intact(CLAIM).await);
    allow(&hash).await;
    w.reaches(FIRST, "Ready", "Archived").await;
    assert!(!w.has(CLAIM).await && !w.has("Namespace/$N-b").await);

    // The annotation stays in git, and allows nothing else.
    w.sync(&[a.clone(), idle_claim("data")], guard).await;
    w.reaches("ClusterObjectSet/$N-3", "Ready", "AllObjectsReady").await;
    w.sync(from_ref(&a), guard).await;
    let hash = w.held_loss(COD, "PersistentVolumeClaim $N/data").await;
    w.trimtab("list").await.ok().says("data loss held");
    w.trimtab(&format!("approve $N {hash}")).await.ok().omits("not allowed");
    assert!(!w.has(CLAIM).await);
}

#[tokio::test]
async fn a_gitops_prune_and_a_teardown_are_guarded_unless_guard_data_is_false() {
    let w = World::controlled().await;
    let both = [config("a", "1"), idle_claim("data")];
    w.file("rules.yaml", "guardData: false");
    w.try_apply(&both, "--rules rules.yaml").await.ok();
    w.trimtab("status $N").await.ok().says("guardData is false");
    w.try_apply(&both[..1], "").await.fails("--allow-destroy");
    w.sync(&both[..1], "guardData: false").await;
    w.gone(CLAIM).await;
    w.apply(&both).await;
    w.trimtab("delete $N").await.ok();
    assert!(!w.has(CLAIM).await);

    w.apply(&both).await;
    w.trimtab("delete $N").await.fails("PersistentVolumeClaim $N/data").says("nothing was changed");
    w.kubectl("delete cod $N").await.ok();
    w.held_loss(FIRST, "PersistentVolumeClaim $N/data").await;
    assert!(w.is_intact(CLAIM).await);
    w.trimtab("delete $N --allow-destroy").await.ok();
    assert!(!w.has(CLAIM).await);
}

#[tokio::test]
async fn a_permission_outlasts_its_command_and_covers_no_loss_that_appears_later() {
    let w = World::controlled().await;
    w.apply(&[crd_of(&[]), idle_claim("data"), deployment("web", "v1")]).await;
    w.put(&widget("shown", json!({}))).await;
    let upgrade = [deployment("web", "unready")];
    w.try_apply(&upgrade, "--allow-destroy --no-wait").await.ok().says("Widget $N/shown");
    w.try_apply(&upgrade, "--no-wait").await.fails("--allow-destroy");
    w.put(&widget("later", json!({}))).await;
    w.node.set(PodState::healthy);
    w.held_loss(COD, "Widget $N/later").await;
    assert!(w.is_intact(CRD).await);
    w.delete("Widget/later").await;
    w.reaches(FIRST, "Ready", "Archived").await;
    assert!(!w.has(CRD).await && !w.has(CLAIM).await);
}

#[tokio::test]
async fn a_permission_outlasts_a_wait_for_approval_and_ends_when_it_is_superseded() {
    let w = World::controlled().await;
    let a = |value| config("a", value);
    w.apply(&[a("1"), idle_claim("data"), idle_claim("logs")]).await;
    w.file("rules.yaml", "{mode: Approve, guardData: true}");
    let approve = async || {
        let waiting = w.reaches(COD, "Progressing", "AwaitingApproval").await;
        w.trimtab(&format!("approve $N {}", waiting.text("status.planHash"))).await
    };
    w.try_apply(&[a("2"), idle_claim("data")], "--rules rules.yaml --allow-destroy").await.ok();
    approve().await.ok();
    assert!(!w.has("PersistentVolumeClaim/logs").await);

    w.try_apply(&[a("3")], "--allow-destroy").await.ok();
    w.sync(&[a("4")], "{mode: Approve, guardData: true}").await;
    approve().await.fails("not allowed to delete PersistentVolumeClaim $N/data");
    assert!(w.is_intact(CLAIM).await);
}

/// Lets a dry run of deleting the deployment through, and no real one, as if the command died there.
async fn cut_off(w: &World, dry_runs: usize) -> Proxy {
    let count = std::sync::atomic::AtomicUsize::new(0);
    let rule = move |method: &str, _: &str| {
        let is_cut = method == "DELETE"
            && count.fetch_add(1, std::sync::atomic::Ordering::SeqCst) >= dry_runs;
        if is_cut { Fate::Refuse(503) } else { Fate::Pass }
    };
    Proxy::start(&w.user, rule).await.unwrap()
}

#[tokio::test]
async fn an_interrupted_allow_destroy_is_not_inherited() {
    let w = World::controlled().await;
    w.apply(&[crd_of(&[]), config("a", "1")]).await;
    w.put(&widget("theirs", json!({}))).await;
    let before = w.get(FIRST).await["metadata"]["annotations"].clone();
    w.trimtab_as(cut_off(&w, 0).await.user(), "delete $N --allow-destroy").await.fails("503");
    assert_eq!(w.get(FIRST).await["metadata"]["annotations"], before);

    // This is what an interrupted command of format 1 leaves.
    w.patch(FIRST, json!({}).control("allow-destroy", "true")).await;
    w.trimtab("delete $N").await.fails("Widget $N/theirs");
    w.sync(&[config("a", "1")], "{}").await;
    w.held_loss(COD, "Widget $N/theirs").await;

    // A teardown that has begun is judged again by each command that comes to finish it.
    let w = World::new().await;
    w.apply(&[crd_of(&[]), config("a", "1")]).await;
    w.put(&widget("theirs", json!({}))).await;
    let rule = |method: &str, uri: &str| match method == "DELETE"
        && uri.contains("customresourcedefinitions")
    {
        true => Fate::Refuse(503),
        false => Fate::Pass,
    };
    let proxy = Proxy::start(&w.user, rule).await.unwrap();
    drop(w.detained(proxy.user(), "delete $N --allow-destroy").await);
    w.trimtab("delete $N").await.fails("Widget $N/theirs");
    assert!(w.is_intact("Widget/theirs").await);
}

#[tokio::test]
async fn an_orphaning_counts_only_once_it_has_begun() {
    let objects = [config("a", "1"), config("b", "1")];
    for (dry_runs, later) in [(0, "kubectl"), (1, "upgrade"), (1, "delete")] {
        let w = World::controlled().await;
        w.apply(&objects).await;
        w.trimtab_as(cut_off(&w, dry_runs).await.user(), "delete $N --orphan").await.fails("503");
        match later {
            "upgrade" => drop(w.apply(&objects[..1]).await),
            "delete" => drop(w.trimtab("delete $N").await.ok()),
            _ => drop(w.kubectl("delete cod $N").await.ok()),
        }
        w.gone("ConfigMap/b").await;
    }

    let w = World::new().await;
    w.apply(&objects).await;
    let proxy = cut_off(&w, 2).await;
    let orphaning = w.spawn(proxy.user(), "delete $N --orphan");
    w.gone(COD).await;
    drop(orphaning);
    w.trimtab("delete $N").await.ok();
    assert!(
        w.list("ConfigMap").await.iter().filter(|it: &&Value| it.group().is_empty()).count() == 3
    );
}
