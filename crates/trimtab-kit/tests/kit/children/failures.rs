//! An error in one part of a plan holds only what needs it.

use k8s_openapi::api::apps::v1::StatefulSet;
use trimtab_kit::{Child, Operator};

use super::{chain::*, *};
use crate::things::{Thing, Things};

fn service(port: u16) -> Value {
    object("Service", "web", json!({"spec": {"clusterIP": "None", "ports": [{"port": port}]}}))
}

#[tokio::test]
async fn a_child_behind_a_failed_migration_is_kept_as_it_last_was_even_after_a_restart() {
    let (site, chain, running) = start().await;
    let _node = site.node(by_image);
    site.put("t", json!({}), items(&[migration("works", "1"), database("db:1", 1)])).await;
    site.converged("t").await;
    drop(running);
    site.put("t", json!({}), items(&[migration("fails", "2"), database("db:2", 1)])).await;
    let _running = site.start(chain.operator(), "1").await;
    site.reaches("t", "ChildFailed", "Pending").await;

    let is_as_it_was = |it: &Value| {
        it["spec"]["replicas"] == 1
            && it["spec"]["template"]["spec"]["containers"][0]["image"] == "db:1"
    };
    let sets = site.all::<StatefulSet>();
    site.send(sets.merge("db", &json!({"spec": {"replicas": 0}})).subresource("scale")).await;
    site.object::<StatefulSet>("db", is_as_it_was).await;
    let repair = format!("update StatefulSet {}/db, as it last was", site.user.name());
    site.until("t", |it| it["status"]["applied"] == json!([repair])).await;
    site.send(sets.delete("db", &json!({}))).await;
    site.object::<StatefulSet>("db", is_as_it_was).await;

    site.put("t", json!({}), items(&[migration("mended", "2"), database("db:2", 1)])).await;
    site.converged("t").await;
    assert!(!is_as_it_was(&site.get::<StatefulSet>("db").await));
}

#[tokio::test]
async fn a_deleted_child_is_made_again_and_none_is_pruned_whichever_call_fails() {
    for (call, reason, port) in [
        ("connect", "ConnectionFailed", 80),
        ("children", "PlanFailed", 80),
        ("plan", "PlanFailed", 81),
        ("account", "ApplyFailed", 81),
    ] {
        let (site, chain, _running) = start().await;
        site.put("t", json!({}), items(&[service(80), object("ConfigMap", "old", json!({}))]))
            .await;
        site.converged("t").await;
        chain.fail(call);
        site.put(
            "t",
            json!({}),
            items(&[
                json!("account"),
                object("ConfigMap", "new", json!({})),
                json!("-"),
                service(81),
            ]),
        )
        .await;
        site.reaches("t", reason, reason).await;

        site.send(site.all::<Service>().delete("web", &json!({}))).await;
        assert_eq!(
            site.object::<Service>("web", Value::is_object).await["spec"]["ports"][0]["port"],
            port,
            "{call}"
        );
        site.get::<ConfigMap>("old").await;
        assert!(
            site.all::<ConfigMap>().get("new").send_opt(&site.client).await.unwrap().is_none(),
            "{call}"
        );
        assert_eq!(chain.0.borrow().done.len(), usize::from(call == "children"), "{call}");
    }
}

#[tokio::test]
async fn children_that_need_no_connection_are_made_while_the_target_is_down() {
    let (site, things) = (Site::new::<Thing>().await, Things::default());
    things.fail(&["connect"]);
    let operator =
        things.operator().owns::<Service>().children(|_, _| Ok(vec![Child::new(service(80))?]));
    let _running = site.start(operator, "1").await;
    site.put("t", json!({}), json!({})).await;
    let failed = site.reaches("t", "ConnectionFailed", "ConnectionFailed").await;
    assert_eq!(
        failed["status"]["applied"],
        json!([format!("create Service {}/web", site.user.name())])
    );
}

#[tokio::test]
async fn a_child_whose_kind_is_not_served_holds_no_other() {
    let site = Site::new::<Thing>().await;
    let kind = kube::core::GroupVersionKind::gvk("example.org", "v1", "Absent");
    let absent =
        json!({"apiVersion": "example.org/v1", "kind": "Absent", "metadata": {"name": "a"}});
    let children = trimtab_kit::Children::new(move |_: &Thing| {
        Ok(vec![Child::new(&absent)?, Child::new(service(80))?])
    });
    let watched =
        trimtab_kit::manager::Watched::Namespaced(kube::core::ApiResource::from_gvk(&kind));
    let _running = site
        .start(Operator::new("things", children).owns::<Service>().owns_dynamic(watched), "1")
        .await;
    site.put("t", json!({}), json!({})).await;
    assert!(
        ready_message(&site.reaches("t", "PlanFailed", "PlanFailed").await)
            .ends_with("Is its CRD installed?")
    );
    site.get::<Service>("web").await;
}
