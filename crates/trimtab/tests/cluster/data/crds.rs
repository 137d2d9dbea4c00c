//! CRDs hold other people's data.

use std::slice::from_ref;

use serde_json::json;
use trimtab_testenv::{Fate, Proxy, Verb};

use crate::{objects::*, world::*};

#[tokio::test]
async fn a_hooks_clean_up_deletes_nothing_that_holds_data() {
    let w = World::new().await;
    let release = |value| {
        let hooks =
            [crd_of(&["a"]), idle_claim("data"), namespace("$N-b"), config("scratch", value)];
        let hooks = hooks.map(|hook| {
            hook.hook("pre-install,pre-upgrade")
                .annotated("helm.sh/hook-delete-policy", "before-hook-creation,hook-succeeded")
        });
        [&hooks[..], &[config("a", value)]].concat()
    };
    w.apply(&release("1")).await.says("a hook's clean-up loses no data");
    let before = [w.put(&widget("theirs", json!({"a": "1"}))).await, w.get(CLAIM).await];
    w.apply(&release("2")).await;
    assert_eq!(
        [w.get("Widget/theirs").await.uid(), w.get(CLAIM).await.uid()],
        before.each_ref().map(|it| it.uid())
    );
    assert!(w.is_intact("Namespace/$N-b").await && !w.has("ConfigMap/scratch").await);

    let narrower = crd_of(&[]).hook("pre-upgrade");
    w.try_apply(&[narrower], "").await.fails("Widget $N/theirs would lose spec.a");
}

#[tokio::test]
async fn a_kind_that_is_newer_than_the_catalog_still_stops_a_teardown() {
    let w = World::alone().await;
    let _controller = w.controller().await;
    w.apply(&[crd_of(&[])]).await;
    w.put(&widget("theirs", json!({}))).await;
    w.kubectl("delete cod $N").await.ok();
    let hash = w.held_loss("ClusterObjectSet/$N-1", "Widget $N/theirs").await;
    assert!(w.is_intact(CRD).await);
    w.trimtab("status $N").await.ok().says("Widget $N/theirs").says(&hash);

    // Another release's Namespace holds a resource of that kind, which is marked to be kept.
    let other = World::on(w.plane.clone()).await;
    other.apply(&[namespace("$N-b")]).await;
    other.put(&crd_of(&[])).await;
    let kept = widget("kept", json!({})).with("metadata.namespace", "$N-b");
    other.put(&kept.control("deletion-policy", "orphan")).await;
    other.kubectl("delete cod $N").await.ok();
    other.gone("ClusterObjectSet/$N-1").await;
    assert!(other.is_intact("Namespace/$N-b").await);

    w.trimtab(&format!("approve $N {hash}")).await.ok().says("$N is deleted");
    assert!(!w.has(CRD).await);
}

#[tokio::test]
async fn a_resource_that_someone_elses_object_owns_is_theirs() {
    let w = World::new().await;
    w.apply(&[crd_of(&[]), config("ours", "1")]).await;
    for owner in [w.put(&config("theirs", "1")).await, w.get("ConfigMap/ours").await] {
        let name = owner.text("metadata.name");
        let owners =
            json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": owner.uid()}]);
        w.put(&widget(&format!("of-{name}"), json!({})).with("metadata.ownerReferences", owners))
            .await;
    }
    w.trimtab("delete $N").await.fails("Widget $N/of-theirs").omits("of-ours");
}

#[tokio::test]
async fn a_field_that_is_dropped_is_a_loss_only_if_a_resource_uses_it() {
    let w = World::new().await;
    w.apply(&[crd_of(&["a", "b", "c"])]).await;
    w.put(&widget("plain", json!({"a": "1"}))).await;
    w.put(&widget("theirs", json!({"a": "1", "b": "2"}))).await;

    let mut audit = w.audit().await;
    let mut lists = async || {
        let requests = audit.take().await.unwrap().into_iter();
        Vec::from_iter(
            requests
                .filter(|request| request.verb == Verb::List && request.resource == "widgets")
                .map(|list| list.uri),
        )
    };
    w.apply(&[crd_of(&["a", "b", "c", "d"])]).await;
    assert_eq!(lists().await, [""; 0], "a CRD that only gains needs no resource");
    w.apply(&[crd_of(&["a", "b"])]).await;
    let lists = lists().await;
    assert!(!lists.is_empty() && lists.iter().all(|uri| uri.contains("limit=")), "{lists:?}");

    let loss = "Widget $N/theirs would lose spec.b";
    let retyped = crd(json!({"a": {"type": "string"}, "b": {"type": "object"}}));
    for crd in [crd_of(&["a"]), retyped] {
        w.plan(from_ref(&crd), "")
            .await
            .ok()
            .says("Needs --allow-destroy")
            .says(loss)
            .omits("plain");
        w.try_apply(&[crd], "--skip-gates").await.fails(loss).says("nothing was changed");
    }
    w.try_apply(&[crd_of(&["a"])], "--allow-destroy").await.ok().says(loss);
}

#[tokio::test]
async fn a_version_that_is_dropped_is_a_loss_only_if_a_resource_uses_it() {
    let w = World::new().await;
    let with = |names: &[&str]| {
        let versions =
            names.iter().map(|name| crd_version(name, json!({})).with("storage", *name == "v3"));
        [crd_of(&[]).with("spec.versions", Vec::from_iter(versions))]
    };
    w.apply(&with(&["v1", "v2", "v3"])).await;
    let theirs = widget("theirs", json!({})).with("metadata.labels.team", "a");
    w.kubectl(&format!("apply -f {}", w.manifests(&[theirs]))).await.ok();
    w.apply(&with(&["v1", "v3"])).await;
    w.try_apply(&with(&["v3"]), "").await.fails("Widget $N/theirs is written in v1");
}

#[tokio::test]
async fn the_releases_own_resource_counts_unless_the_upgrade_rewrites_it() {
    let w = World::new().await;
    let ours = widget("ours", json!({"a": "1"}));
    w.apply(&[crd_of(&["a"]), ours.clone()]).await;
    w.try_apply(&[crd_of(&["b"]), ours], "").await.fails("Widget $N/ours would lose spec.a");
    w.apply(&[crd_of(&["b"]), widget("ours", json!({"b": "1"}))]).await;
}

#[tokio::test]
async fn resources_that_cannot_be_listed_count_as_lost() {
    let w = World::new().await;
    w.apply(&[crd_of(&["a"]), config("a", "1")]).await;
    let rule = |_: &str, uri: &str| {
        if uri.contains("/v1/widgets") { Fate::Refuse(500) } else { Fate::Pass }
    };
    let proxy = Proxy::start(&w.user, rule).await.unwrap();
    let narrow = format!("apply $N -n $N -f {}", w.manifests(&[crd_of(&[])]));
    for command in [&narrow, "delete $N"] {
        w.trimtab_as(proxy.user(), command).await.fails("what it holds is not known");
    }
}

#[tokio::test]
async fn neither_a_repair_nor_a_gitops_tool_narrows_a_crd_that_is_in_use() {
    let w = World::controlled().await;
    w.sync(&[crd_of(&["a"])], "{}").await;
    w.rolled_out().await;
    w.put(&widget("theirs", json!({"a": "1"}))).await;
    w.sync(&[crd_of(&[])], "{}").await;
    w.held_loss(COD, "Widget $N/theirs would lose spec.a").await;
    w.reaches("ClusterObjectSet/$N-2", "Ready", "DataLossHeld").await;
    w.delete("Widget/theirs").await;
    w.rolled_out().await;

    w.trimtab("pause $N").await.ok();
    w.put(&crd_of(&["b"])).await;
    let theirs = format!("apply -f {}", w.manifests(&[widget("theirs", json!({"b": "1"}))]));
    eventually(async || w.kubectl(&theirs).await.code == Some(0)).await;
    w.trimtab("resume $N").await.ok();
    w.until("ClusterObjectSet/$N-2", |it| {
        it["status"].to_string().contains("a repair loses no data")
    })
    .await;
    assert_eq!(w.get("Widget/theirs").await.text("spec.b"), "1");
}
