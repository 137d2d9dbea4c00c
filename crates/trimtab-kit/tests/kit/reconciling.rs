//! When resources are reconciled, and what their status then says.

use std::time::Duration;

use futures::StreamExt;
use prometheus_client::{encoding::text::encode, registry::Registry};
use serde_json::{Value, json};
use trimtab_kit::{
    Name,
    manager::Controller,
    provenance::{CREATED_BY, MODIFIED_BY},
};

use crate::{site::*, things::*};

#[tokio::test]
async fn an_idle_resource_is_planned_once_and_only_what_matters_wakes_it() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let (trigger, mut triggers) = tokio::sync::mpsc::unbounded_channel();
    *things.triggers.lock() =
        Some(futures::stream::poll_fn(move |cx| triggers.poll_recv(cx)).boxed());
    things.state.send_modify(|it| it.plan_time = Duration::from_millis(200));
    let _running = site.start(things.operator().concurrency(1.try_into().unwrap()), "1").await;
    site.put("idle", json!({}), json!({})).await;
    site.converged("idle").await;
    site.patch("idle", json!({"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}}))
        .await;
    // The queue is in order, so these show that the operator has seen the edit. They take 2 s.
    for n in 0..10 {
        site.put(&format!("clock-{n}"), json!({}), json!({})).await;
        site.converged(&format!("clock-{n}")).await;
    }
    assert_eq!(things.state.borrow().plans, 11);

    trigger.send(Name::new(Some(site.user.name()), "idle")).unwrap();
    things.until(|it| it.plans == 12).await;
    site.patch("idle", json!({"metadata": {"annotations": {"trimtab.dev/paused": "true"}}})).await;
    site.reaches("idle", "Observed", "Converged").await;
}

#[tokio::test]
async fn drift_is_found_at_the_drift_interval() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let _running =
        site.start(things.operator().drift_interval(Duration::from_millis(200)), "1").await;
    site.put("t", json!({}), json!({"items": ["a"]})).await;
    site.converged("t").await;
    things.state.send_modify(|it| it.items.clear());
    things.until(|it| it.items.contains("a")).await;
}

#[tokio::test]
async fn a_failure_shows_nothing_of_the_old_plan_and_is_retried() {
    for (call, reason) in [
        ("connect", "ConnectionFailed"),
        ("plan", "PlanFailed"),
        ("panic", "PlanFailed"),
        ("create b", "ApplyFailed"),
    ] {
        let site = Site::new::<Thing>().await;
        let things = Things::default();
        let _running = site.start(things.operator(), "1").await;
        things.fail(&["create optional"]);
        site.put("t", json!({}), json!({"items": ["a", "optional"]})).await;
        let good = site.reaches("t", "AppliedWithWarnings", "Pending").await["status"].take();
        assert_eq!(
            json!([good["applied"], good["pending"], good["warnings"]]),
            json!([
                ["create a"],
                ["create optional"],
                ["create optional: create optional is broken"]
            ])
        );
        assert_eq!(site.event("PartiallyApplied").await["action"], "Apply");

        things.fail(&["create optional", call]);
        site.put("t", json!({}), json!({"items": ["a", "b"]})).await;
        let bad = site.reaches("t", reason, reason).await["status"].take();
        assert_eq!(
            (&bad["observedGeneration"], &bad["conditions"][1]["status"]),
            (&json!(2), &json!("Unknown"))
        );
        for field in
            ["pending", "pendingCount", "warnings", "planHash", "applied", "appliedPlanHash"]
        {
            assert!(!good[field].is_null() && bad[field].is_null(), "{call}: {field}");
        }
        assert_eq!(site.event(reason).await["action"], "Reconcile");
        things.fail(&[]);
        site.converged("t").await;
    }
}

#[tokio::test]
async fn converged_reports_what_is_true_after_the_apply() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let _running = site.start(things.operator(), "1").await;
    site.put("futile", json!({}), json!({"items": ["futile"]})).await;
    assert_eq!(
        site.reaches("futile", "Applied", "Pending").await["status"]["pending"],
        json!(["create futile"])
    );
    things.fail(&["replan"]);
    site.put("blind", json!({}), json!({"items": ["a"]})).await;
    let was_unsure = |it: &Value| it["status"]["applied"] == json!(["create a"]);
    assert_eq!(
        site.until("blind", was_unsure).await["status"]["conditions"][1]["reason"],
        "ReplanFailed"
    );
}

#[tokio::test]
async fn observe_pause_and_a_bad_policy_write_nothing() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let _running = site.start(things.operator(), "1").await;
    let items: Vec<_> = (0..60).map(|n| n.to_string()).collect();
    site.put("t", json!({}), json!({"mode": "Observe", "items": items})).await;
    let status = site.reaches("t", "Observed", "Pending").await["status"].take();
    assert_eq!(
        (status["pending"].as_array().unwrap().len(), &status["pendingCount"], &status["owned"]),
        (50, &json!(60), &Value::Null)
    );
    site.put("t", json!({"trimtab.dev/management-policy": "typo"}), json!({"items": ["a"]})).await;
    assert!(
        ready_message(&site.reaches("t", "InvalidPolicy", "InvalidPolicy").await).contains("typo")
    );
    site.put("t", json!({"trimtab.dev/paused": "true"}), json!({"items": ["b"]})).await;
    site.reaches("t", "Observed", "Pending").await;
    assert!(things.items().is_empty());

    let end = jiff::Timestamp::now() + Duration::from_secs(1);
    site.put("t", json!({"trimtab.dev/paused": end.to_string()}), json!({"items": ["b"]})).await;
    site.converged("t").await;
}

#[tokio::test]
async fn provenance_records_the_first_version_and_the_latest() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let stamps = |it: &Value| {
        json!([
            it["metadata"]["annotations"][CREATED_BY],
            it["metadata"]["annotations"][MODIFIED_BY]
        ])
    };
    let observing = json!({"mode": "Observe", "items": ["x"]});

    let running = site.start(things.operator(), "").await;
    site.put("existing", json!({}), json!({"items": ["a"]})).await;
    site.put("existing-observed", json!({}), observing.clone()).await;
    assert_eq!(stamps(&site.converged("existing").await), json!([null, null]));
    site.reaches("existing-observed", "Observed", "Pending").await;
    drop(running);

    let running = site.start(things.operator(), "1").await;
    site.put("new", json!({}), json!({"items": ["b"]})).await;
    site.put("observed", json!({}), observing).await;
    assert_eq!(stamps(&site.converged("new").await), json!(["1", "1"]));
    assert!(
        site.reaches("observed", "Observed", "Pending").await["metadata"]["finalizers"].is_null()
    );
    drop(running);

    let running = site.start(things.operator(), "2").await;
    for (name, created) in [
        ("existing", None),
        ("existing-observed", None),
        ("new", Some("1")),
        ("observed", Some("1")),
    ] {
        assert_eq!(
            stamps(&site.until(name, |it| stamps(it)[1] == "2").await)[0],
            json!(created),
            "{name}"
        );
    }
    drop(running);

    let mut audit = site.audit().await;
    let fresh = Things::default();
    fresh.state.send_modify(|it| it.items = things.state.borrow().items.clone());
    let _running = site.start(fresh.operator().concurrency(1.try_into().unwrap()), "2").await;
    fresh.until(|it| it.plans == 4).await;
    site.put("last", json!({}), json!({})).await;
    site.converged("last").await;
    let requests = audit.take().await.unwrap();
    assert_eq!(
        Vec::from_iter(
            requests.iter().filter(|request| request.is_write()).map(|write| &*write.name)
        ),
        ["last", "last"]
    );
}

#[tokio::test]
async fn a_secret_is_followed_and_never_shown() {
    let site = Site::new::<Thing>().await;
    let other = Site::new::<Thing>().await;
    let things = Things::default();
    let _running = site.start(things.operator(), "1").await;
    let says = async |text: &str| {
        site.until("t", |thing| thing["status"].to_string().contains(text)).await
    };
    other.put_secret("login", json!({"key": "right"})).await;
    site.put("t", json!({}), json!({"secret": {"name": "login", "key": "key"}})).await;
    says("login does not exist").await;
    site.put_secret("login", json!({"other": "x"})).await;
    says("login has no key").await;
    site.put_secret("login", json!({"key": "right"})).await;
    site.converged("t").await;
    // Only the watch can notice this, since nothing is being retried.
    site.put_secret("login", json!({"key": "marker\"value"})).await;
    assert!(!says("which is wrong").await.to_string().contains("marker"));
}

#[tokio::test]
async fn metrics_follow_a_resource_until_it_is_deleted() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let operator = things.operator();
    let mut registry = Registry::default();
    operator.register(&mut registry);
    let metrics = || {
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text).unwrap()
    };
    let _running = site.start(operator.concurrency(1.try_into().unwrap()), "1").await;
    site.put("t", json!({}), json!({"mode": "Observe", "items": ["a", "b"]})).await;
    site.reaches("t", "Observed", "Pending").await;
    for (name, value) in [
        ("ready", "1"),
        ("converged", "0"),
        ("pending_steps", "2"),
        ("last_plan_timestamp_seconds", "1"),
    ] {
        let line =
            format!("things_{name}{{namespace=\"{}\",name=\"t\"}} {value}", site.user.name());
        assert!(metrics().contains(&line), "{line} is not in {}", metrics());
    }
    site.delete("t").await;
    site.put("next", json!({}), json!({"items": ["a"]})).await;
    site.converged("next").await;
    assert!(
        !metrics().contains("name=\"t\"")
            && metrics().contains("things_last_apply_timestamp_seconds{")
    );
    assert!(
        metrics().contains("things_reconcile_errors_total 0")
            && !metrics().contains("things_reconciles_total 0")
    );
}
