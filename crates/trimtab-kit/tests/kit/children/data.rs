//! What a deleted resource leaves behind, whatever else is failing.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Secret},
};
use kube::Resource;

use super::{chain::*, *};
use crate::things::Gadget;

/// Whether an object is there for good. Nothing can delete one that has no owner, once its resource has gone.
async fn stays<K: Resource<DynamicType = ()>>(site: &Site, name: &str) -> bool {
    let is_settled = |it: &Value| {
        it.is_null() || is_released(it) || it["metadata"]["deletionTimestamp"].is_string()
    };
    let settled = site.object::<K>(name, is_settled).await;
    settled.is_object() && settled["metadata"]["deletionTimestamp"].is_null()
}

async fn delete_in_foreground(site: &Site) {
    site.send(site.resources.delete("t", &json!({"propagationPolicy": "Foreground"}))).await;
    site.gone("t").await;
}

#[tokio::test]
async fn claims_and_their_password_outlive_the_resource_and_other_children_do_not() {
    let (site, _, _running) = start().await;
    let _node = site.node(by_image);
    let mut children = vec![
        password("login"),
        password("unused"),
        database("db", 1),
        claim("files"),
        claim("dropped"),
    ];
    site.put("t", json!({}), items(&children)).await;
    site.converged("t").await;
    children.pop();
    site.put("t", json!({}), items(&children)).await;
    site.reaches("t", "Applied", "Pending").await;
    let login = site.get::<Secret>("login").await["data"].take();

    delete_in_foreground(&site).await;
    for claim in ["files", "dropped", "data-db-0"] {
        assert!(stays::<PersistentVolumeClaim>(&site, claim).await, "{claim}");
    }
    assert!(!stays::<StatefulSet>(&site, "db").await && !stays::<Secret>(&site, "unused").await);

    // A resource of that name which has no use for the password yet does not prune it.
    site.put("t", json!({}), items(&[claim("files"), claim("dropped")])).await;
    site.converged("t").await;
    children.push(claim("dropped"));
    site.put("t", json!({}), items(&children)).await;
    site.converged("t").await;
    assert_eq!(site.get::<Secret>("login").await["data"], login);
}

#[tokio::test]
async fn data_goes_with_its_resource_if_the_author_or_the_user_says_so() {
    for (annotations, kit) in [(json!({}), "disposable"), (json!({"trimtab.dev/guard": "off"}), "")]
    {
        let (site, _, _running) = start().await;
        let children = [
            password("login"),
            with(database("db", 0), "kit", kit),
            with(claim("files"), "kit", kit),
        ];
        site.put("t", annotations, items(&children)).await;
        site.converged("t").await;
        delete_in_foreground(&site).await;
        assert!(
            !stays::<PersistentVolumeClaim>(&site, "files").await
                && !stays::<Secret>(&site, "login").await
        );
    }
}

#[tokio::test]
async fn a_mark_on_a_child_and_a_pause_hold_while_planning_fails_or_hangs() {
    for failing in ["children", "hang"] {
        let (site, chain, _running) = start().await;
        let children = ["marked", "other"].map(|name| with(claim(name), "kit", "disposable"));
        site.put("t", json!({}), items(&children)).await;
        assert!(site.converged("t").await["metadata"]["finalizers"].is_null());
        chain.fail(failing);
        site.annotate("t", "trimtab.dev/reconcile", Some("now")).await;
        match failing {
            "hang" => drop(chain.0.subscribe().wait_for(|it| it.is_hanging).await),
            _ => drop(site.reaches("t", "PlanFailed", "PlanFailed").await),
        }

        let mark = json!({"metadata": {"annotations": {"trimtab.dev/deletion-policy": "orphan"}}});
        site.send(site.all::<PersistentVolumeClaim>().merge("marked", &mark)).await;
        site.object::<PersistentVolumeClaim>("marked", is_released).await;
        site.annotate("t", "trimtab.dev/paused", Some("true")).await;
        site.until("t", |it| it["metadata"]["finalizers"] == json!(["trimtab.dev/revoke"])).await;
        site.delete("t").await;
        chain.fail("");
        site.annotate("t", "trimtab.dev/paused", None).await;
        site.gone("t").await;
        assert!(
            stays::<PersistentVolumeClaim>(&site, "marked").await
                && !stays::<PersistentVolumeClaim>(&site, "other").await
        );
    }
}

#[tokio::test]
async fn orphaned_children_outlive_a_foreground_deletion_while_the_target_is_down_or_a_job_has_failed()
 {
    for (failing, policy, ready) in [
        ("connect", "orphan", "ConnectionFailed"),
        ("", "orphan", "ChildFailed"),
        ("", "Orphan", "InvalidPolicy"),
    ] {
        let (site, chain, _running) = start().await;
        let _node = site.node(by_image);
        let spec = |image, key| {
            items(&[
                migration(image, key),
                object("ConfigMap", "settings", json!({"data": {"key": key}})),
            ])
        };
        site.put("t", json!({}), spec("works", "1")).await;
        site.converged("t").await;
        chain.fail(failing);
        site.put("t", json!({}), spec("fails", "2")).await;
        site.annotate("t", "trimtab.dev/deletion-policy", Some(policy)).await;
        site.until("t", |it| condition(it, "Ready")["reason"] == ready).await;
        site.object::<ConfigMap>("settings", is_released).await;

        site.annotate("t", "trimtab.dev/deletion-policy", Some("orphan")).await;
        delete_in_foreground(&site).await;
        assert!(stays::<ConfigMap>(&site, "settings").await, "{ready}");
    }
}

#[tokio::test]
async fn a_custom_resource_stays_if_it_owns_a_claim_and_its_secret_if_there_is_any() {
    for (has_claim, owns_it) in [(true, true), (true, false), (false, false)] {
        let (site, _, _running) = start().await;
        let gadget =
            annotated(object("Gadget", "db", json!({"spec": {"login": "login"}})), "wait", "false");
        site.put("t", json!({}), items(&[password("login"), gadget])).await;
        site.converged("t").await;
        let (mut data, owner) = (claim("data"), uid(&site.get::<Gadget>("db").await));
        let owners =
            json!([{"apiVersion": "example.org/v1", "kind": "Gadget", "name": "db", "uid": owner}]);
        data["metadata"]["ownerReferences"] = json!(owns_it.then_some(owners));
        if has_claim {
            site.send(site.all::<PersistentVolumeClaim>().create(&data)).await;
        }
        delete_in_foreground(&site).await;
        assert_eq!(
            [stays::<Gadget>(&site, "db").await, stays::<Secret>(&site, "login").await],
            [owns_it, has_claim]
        );
    }
}

#[tokio::test]
async fn children_that_need_the_finalizer_go_while_the_target_is_down_if_nothing_is_to_be_revoked()
{
    let (site, chain, _running) = start().await;
    site.put(
        "t",
        json!({}),
        items(&[annotated(object("Gadget", "db", json!({"spec": {}})), "wait", "false")]),
    )
    .await;
    site.converged("t").await;
    chain.fail("connect");
    delete_in_foreground(&site).await;
    assert!(!stays::<Gadget>(&site, "db").await);
}

#[tokio::test]
async fn an_earlier_operators_children_outlive_a_deletion_in_observe_mode() {
    let (site, chain) = (Site::new::<crate::things::Thing>().await, Chain::default());
    let children = [claim("data"), object("ConfigMap", "settings", json!({}))];
    site.put("t", json!({}), with(items(&children), "mode", "Observe")).await;
    let owner = uid(&site.until("t", Value::is_object).await);
    for mut child in children {
        child["metadata"]["namespace"] = site.user.name().into();
        child["metadata"]["ownerReferences"] = json!([{"apiVersion": "example.org/v1", "kind": "Thing", "name": "t", "uid": owner, "controller": true}]);
        site.send(collection_of(&child).create(&child)).await;
    }
    let running = site.start(chain.operator(), "1").await;
    site.reaches("t", "ChildNotReady", "Pending").await;
    site.object::<PersistentVolumeClaim>("data", is_released).await;
    drop(running);

    site.delete("t").await;
    let _running = site.start(chain.operator(), "1").await;
    site.gone("t").await;
    assert!(
        stays::<PersistentVolumeClaim>(&site, "data").await
            && stays::<ConfigMap>(&site, "settings").await
    );
}

#[tokio::test]
async fn a_stateful_set_that_deletes_its_claims_is_neither_shrunk_nor_deleted_unasked() {
    let (site, _, _running) = start().await;
    let _node = site.node(by_image);
    let spec = |replicas| {
        let mut set = database("db", replicas);
        set["spec"]["persistentVolumeClaimRetentionPolicy"] =
            json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
        items(&[set])
    };
    site.put("t", json!({}), spec(2)).await;
    site.converged("t").await;
    site.put("t", json!({}), spec(1)).await;
    let held = site.reaches("t", "ChildNotReady", "Pending").await;
    assert!(held["status"]["pending"][0].as_str().unwrap().ends_with("/data-db-1"), "{held}");
    assert!(converged_message(&held).contains("it would lose data"));
    delete_in_foreground(&site).await;
    assert!(stays::<StatefulSet>(&site, "db").await);
    assert_eq!(site.get::<StatefulSet>("db").await["spec"]["replicas"], 2);
}
