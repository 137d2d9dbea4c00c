//! Owned keys, finalizers and deletion.

use std::time::Duration;

use serde_json::{Value, json};
use trimtab_kit::api::Collection;

use crate::{site::*, things::*};

#[tokio::test]
async fn a_kill_between_the_apply_and_the_status_leaks_no_key() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let running = site.start(things.operator(), "1").await;
    site.put("t", json!({}), json!({"items": ["hangs"]})).await;
    things.until(|it| it.items.contains("hangs")).await;
    drop(running);
    let resource = site.until("t", Value::is_object).await;
    assert_eq!(
        (&resource["status"], &resource["metadata"]["finalizers"]),
        (
            &json!({"owned": ["hangs"], "reconcilers": [{"name": "things"}]}),
            &json!(["trimtab.dev/revoke"])
        )
    );

    site.put("t", json!({}), json!({"items": []})).await;
    let _running = site.start(things.operator(), "1").await;
    let resource = site.converged("t").await;
    assert!(things.items().is_empty() && resource["metadata"]["finalizers"].is_null());
}

#[tokio::test]
async fn a_key_is_pruned_only_after_the_plan_has_applied_and_is_kept_until_that_succeeds() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let _running = site.start(things.operator(), "1").await;
    site.put("t", json!({}), json!({"items": ["a", "b"]})).await;
    site.converged("t").await;
    things.fail(&["create c"]);
    site.put("t", json!({}), json!({"items": ["c"]})).await;
    site.reaches("t", "ApplyFailed", "ApplyFailed").await;
    assert_eq!(things.items(), ["a", "b"]);
    things.fail(&["delete a"]);
    assert_eq!(
        site.reaches("t", "PruneFailed", "PruneFailed").await["status"]["owned"],
        json!(["a", "c"])
    );
    things.fail(&[]);
    assert_eq!(site.converged("t").await["status"]["owned"], json!(["c"]));
    assert_eq!(things.items(), ["c"]);
}

#[tokio::test]
async fn a_key_goes_with_its_last_claim() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let _running = site.start(things.operator(), "1").await;
    for name in ["first", "second", "third"] {
        site.put(name, json!({}), json!({"items": ["shared"]})).await;
        site.converged(name).await;
    }
    site.put("first", json!({}), json!({"items": []})).await;
    assert!(site.converged("first").await["status"]["owned"].is_null());
    site.delete("second").await;
    site.gone("second").await;
    assert_eq!(things.items(), ["shared"]);
    site.delete("third").await;
    site.gone("third").await;
    assert!(things.items().is_empty());
}

#[tokio::test]
async fn what_may_not_delete_does_not_prune() {
    for (annotation, value, ready, owned) in [
        ("management-policy", "observe-create-update", ["Applied", "Pending"], json!(["a"])),
        ("paused", "true", ["Observed", "Pending"], json!(["a"])),
        ("deletion-policy", "orphan", ["Applied", "Converged"], Value::Null),
    ] {
        let site = Site::new::<Thing>().await;
        let things = Things::default();
        let _running = site.start(things.operator(), "1").await;
        site.put("t", json!({}), json!({"items": ["a"]})).await;
        site.converged("t").await;
        site.put("t", json!({format!("trimtab.dev/{annotation}"): value}), json!({"items": []}))
            .await;
        assert_eq!(
            site.reaches("t", ready[0], ready[1]).await["status"]["owned"],
            owned,
            "{value}"
        );
        assert_eq!(things.items(), ["a"]);
    }
}

#[tokio::test]
async fn a_deletion_waits_for_its_revoke_and_leaves_other_finalizers() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    things.state.send_modify(|it| (it.revokes, it.items) = (true, ["account".to_owned()].into()));
    site.put("t", json!({}), json!({"items": []})).await;
    site.patch("t", json!({"metadata": {"finalizers": ["example.org/theirs"]}})).await;
    let _running = site.start(things.operator(), "1").await;
    site.converged("t").await;
    site.put("t", json!({"trimtab.dev/paused": "true"}), json!({"items": []})).await;
    site.delete("t").await;
    assert_eq!(
        site.reaches("t", "Observed", "Pending").await["status"]["pending"],
        json!(["delete account"])
    );

    things.fail(&["revoke-plan"]);
    site.put("t", json!({}), json!({"items": []})).await;
    site.reaches("t", "RevokePlanFailed", "RevokePlanFailed").await;
    things.fail(&["delete account"]);
    site.reaches("t", "RevokeFailed", "RevokeFailed").await;
    things.fail(&[]);
    site.until("t", |it| it["metadata"]["finalizers"] == json!(["example.org/theirs"])).await;
    assert!(things.items().is_empty());
}

#[tokio::test]
async fn observe_mode_or_the_end_of_the_grace_period_lets_a_resource_go() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let _running = site.start(things.operator(), "1").await;
    for name in ["observed", "late"] {
        site.put(name, json!({}), json!({"items": [name]})).await;
        site.converged(name).await;
    }
    things.fail(&["connect"]);
    site.delete("observed").await;
    site.reaches("observed", "ConnectionFailed", "ConnectionFailed").await;
    site.patch("observed", json!({"spec": {"mode": "Observe"}})).await;
    site.gone("observed").await;

    things.state.send_modify(|it| it.grace = Some(Duration::from_secs(2)));
    site.delete("late").await;
    site.gone("late").await;
    assert!(
        site.event("Abandoned").await["note"].as_str().unwrap().contains("the account may be left")
    );
    assert_eq!(things.items(), ["late", "observed"]);
}

#[tokio::test]
async fn a_key_passes_only_to_a_resource_that_has_recorded_it() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let _running = site.start(things.operator(), "1").await;
    site.put("a", json!({}), json!({"items": ["watched", "wanted"]})).await;
    site.converged("a").await;
    site.put("observer", json!({}), json!({"mode": "Observe", "items": ["watched"]})).await;
    site.put("heir", json!({"trimtab.dev/paused": "true"}), json!({"items": ["wanted"]})).await;
    site.reaches("observer", "Observed", "Converged").await;
    site.reaches("heir", "Observed", "Converged").await;

    site.delete("a").await;
    assert!(
        converged_message(&site.reaches("a", "Applied", "Pending").await)
            .ends_with("/heir to record it")
    );
    assert_eq!(things.items(), ["wanted"]);
    site.put("heir", json!({}), json!({"items": ["wanted"]})).await;
    site.gone("a").await;
    assert!(site.converged("heir").await["status"]["applied"].is_null());
    assert_eq!(things.items(), ["wanted"]);
}

#[tokio::test]
async fn a_deletion_whose_steps_a_policy_holds_waits_and_says_why() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    things.state.send_modify(|it| {
        (it.revokes, it.unlocks, it.items) = (true, true, ["account".to_owned()].into())
    });
    let _running = site.start(things.operator(), "1").await;
    site.put("t", json!({"trimtab.dev/management-policy": "observe-delete"}), json!({})).await;
    site.converged("t").await;
    site.delete("t").await;
    let held = site.reaches("t", "Applied", "Pending").await;
    assert_eq!(
        converged_message(&held),
        "2 steps are pending: forbidden by the policy observe-delete"
    );
    site.put("t", json!({}), json!({})).await;
    site.gone("t").await;
    assert!(things.items().is_empty());
}

#[tokio::test]
async fn a_pause_outlasts_the_grace_period_while_the_target_is_down() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let _running = site.start(things.operator(), "1").await;
    site.put("t", json!({}), json!({"items": ["a"]})).await;
    site.converged("t").await;
    things.state.send_modify(|it| (it.grace, it.failing) = (Some(Duration::ZERO), vec!["connect"]));
    site.put("t", json!({"trimtab.dev/paused": "true"}), json!({"items": ["a"]})).await;
    site.delete("t").await;
    // This status is stored after the grace period has been looked at.
    let held = site.reaches("t", "ConnectionFailed", "ConnectionFailed").await;
    assert!(held["metadata"]["deletionTimestamp"].is_string());
    things.fail(&[]);
    site.put("t", json!({}), json!({"items": ["a"]})).await;
    site.gone("t").await;
    assert!(things.items().is_empty());
}

#[tokio::test]
async fn a_prune_leads_to_a_new_plan() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let _running = site.start(things.operator(), "1").await;
    site.put("t", json!({}), json!({"items": ["a", "b"]})).await;
    site.converged("t").await;
    let before = things.state.borrow().plans;
    site.put("t", json!({}), json!({"items": ["a"]})).await;
    site.converged("t").await;
    assert_eq!(things.state.borrow().plans - before, 2);
}

#[tokio::test]
async fn a_pause_stops_a_plan_after_the_step_that_runs() {
    let site = Site::new::<Thing>().await;
    let things = Things::default();
    let _running = site.start(things.operator(), "1").await;
    site.put("t", json!({}), json!({"items": ["slow", "next"]})).await;
    things.until(|it| it.items.contains("slow")).await;
    site.put("t", json!({"trimtab.dev/paused": "true"}), json!({"items": ["slow", "next"]})).await;
    // One watch brings both, in order.
    site.put("witness", json!({}), json!({})).await;
    site.converged("witness").await;
    things.state.send_modify(|it| it.is_slow_done = true);
    assert_eq!(
        site.reaches("t", "Observed", "Pending").await["status"]["pending"],
        json!(["create next"])
    );
    assert_eq!(things.items(), ["slow"]);
}

#[tokio::test]
async fn a_resource_whose_secret_has_gone_with_its_namespace_is_let_go_with_an_event() {
    use k8s_openapi::api::core::v1::{Namespace, Secret};
    use trimtab_object::delay::{self, Delay};

    delay::replace([(Delay::LostSecret, Duration::ZERO)].into());
    let (site, things) = (Site::new::<Thing>().await, Things::default());
    let _running = site.start(things.operator(), "1").await;
    site.put_secret("login", json!({"key": "right"})).await;
    site.put(
        "t",
        json!({}),
        json!({"items": ["account"], "secret": {"name": "login", "key": "key"}}),
    )
    .await;
    site.converged("t").await;

    // While the namespace lives, someone can put the Secret back.
    site.send(site.all::<Secret>().delete("login", &json!({}))).await;
    site.delete("t").await;
    site.reaches("t", "ConnectionFailed", "ConnectionFailed").await;
    site.send(Collection::of::<Namespace>(None).delete(site.user.name(), &json!({}))).await;
    site.gone("t").await;
    let event = site.event("Abandoned").await;
    assert!(
        event["note"].as_str().unwrap().contains("outside the cluster (account) may be left"),
        "{event}"
    );
}
