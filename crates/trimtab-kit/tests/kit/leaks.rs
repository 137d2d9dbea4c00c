//! No outside thing is leaked, made twice or dropped. The service is simulated, and the rest is real.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use clap::Parser;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use trimtab_kit::{
    api::Query,
    external::{CREATE_PENDING, EXTERNAL_NAME, SECRET_PENDING},
    manager::{Manager, ManagerArgs},
};
use trimtab_testenv::Proxy;

use crate::{cloud::*, site::*, things::Thing};

fn annotation<'a>(resource: &'a Value, key: &str) -> Option<&'a str> {
    resource["metadata"]["annotations"][key].as_str()
}

async fn annotate(site: &Site, name: &str, key: &str, value: Option<&str>) {
    site.patch(name, json!({"metadata": {"annotations": {key: value}}})).await;
}

/// A resource named `t` whose thing exists, in a service that does not lag.
async fn established() -> (Site, Cloud<0>, tokio::task::JoinSet<()>) {
    let (site, cloud) = (Site::new::<Thing>().await, Cloud::default());
    let running = site.start(cloud.operator(), "1").await;
    site.put("t", json!({}), json!({})).await;
    site.converged("t").await;
    (site, cloud, running)
}

#[tokio::test]
async fn a_thing_that_does_not_show_yet_is_neither_made_again_nor_left_behind() {
    let (site, cloud) = (Site::new::<Thing>().await, Cloud::<3_600_000>::default());
    cloud.edit(|it| it.is_blind = true);
    let _running = site.start(cloud.operator(), "1").await;
    site.put("t", json!({}), json!({})).await;
    assert!(
        converged_message(&site.reaches("t", "Applied", "Pending").await)
            .contains("has just been made")
    );
    site.delete("t").await;
    site.until("t", |it| it["status"]["pending"] == json!(["delete bucket \"b1\""])).await;
    assert_eq!(cloud.edit(|it| (it.creates, it.deletes)), (1, 0));
    cloud.edit(|it| it.is_blind = false);
    cloud.until(|it| it.deletes == 1).await;
    assert!(cloud.names().is_empty());
}

#[tokio::test]
async fn an_external_name_stays_until_another_replaces_it() {
    let (site, cloud, _running) = established().await;
    cloud.edit(|it| (it.is_blind, it.fates) = (true, [Fate::Refused; 99].into()));
    annotate(&site, "t", "trimtab.dev/reconcile", Some("now")).await;
    assert_eq!(
        annotation(&site.reaches("t", "ApplyFailed", "ApplyFailed").await, EXTERNAL_NAME),
        Some("b1")
    );
    cloud.edit(|it| it.is_blind = false);
    site.converged("t").await;
    assert_eq!(cloud.names(), ["b1"]);
}

#[tokio::test]
async fn a_pending_create_stops_the_plan_until_its_thing_is_found() {
    let (site, cloud, _running) = established().await;
    cloud.edit(|it| (it.items, it.fates) = (Vec::new(), [Fate::ReplyLost].into()));
    annotate(&site, "t", "trimtab.dev/reconcile", Some("now")).await;
    let stopped = site.reaches("t", "PlanFailed", "PlanFailed").await;
    assert!(
        ready_message(&stopped).contains(CREATE_PENDING)
            && annotation(&stopped, EXTERNAL_NAME) == Some("b1")
    );

    annotate(&site, "t", EXTERNAL_NAME, Some("b2")).await;
    assert_eq!(annotation(&site.converged("t").await, CREATE_PENDING), None);
    site.event("CreateResolved").await;
    // As a GitOps tool would.
    annotate(&site, "t", EXTERNAL_NAME, Some("b1")).await;
    assert!(
        ready_message(&site.reaches("t", "PlanFailed", "PlanFailed").await)
            .contains("\"b2\" was created")
    );
    assert_eq!(cloud.names(), ["b2"]);
}

#[tokio::test]
async fn the_finalizer_goes_only_once_the_thing_has() {
    let (site, cloud, _running) = established().await;
    cloud.edit(|it| it.fates = [Fate::Dropped; 2].into());
    site.delete("t").await;
    site.gone("t").await;
    assert_eq!((cloud.names().len(), cloud.edit(|it| it.deletes)), (0, 3));
}

#[tokio::test]
async fn the_write_of_a_new_name_is_tried_again() {
    let (site, cloud) = (Site::new::<Thing>().await, Cloud::<0>::default());
    let (seen, has_failed) = (cloud.clone(), AtomicBool::new(false));
    let rule = move |method: &str, _: &str| match method == "PATCH" && !seen.names().is_empty() {
        true if !has_failed.swap(true, Ordering::Relaxed) => trimtab_testenv::Fate::Refuse(500),
        _ => trimtab_testenv::Fate::Pass,
    };
    let proxy = Proxy::start(&site.user, rule).await.unwrap();
    let _running = site.start_as(proxy.user(), cloud.operator(), "1").await;
    site.put("t", json!({}), json!({})).await;
    let first = site.until("t", |it| it["status"]["conditions"].is_array()).await;
    assert_eq!(
        (annotation(&first, EXTERNAL_NAME), &first["status"]["pendingCount"]),
        (Some("b1"), &json!(0))
    );
}

#[tokio::test]
async fn a_manager_lets_a_create_finish_before_it_hands_over() {
    drop(tracing_subscriber::fmt().with_test_writer().try_init());
    let (site, cloud) = (Site::new::<Thing>().await, Cloud::<0>::default());
    cloud.edit(|it| it.fates = [Fate::Hangs].into());
    let flags = format!(
        "cloud --kubeconfig={} --watch-namespace={} --metrics-bind-address=0 --health-probe-bind-address=0",
        site.user.kubeconfig().display(),
        site.user.name()
    );
    let manager =
        Manager::new("cloud", "1").lease_namespace(site.user.name()).controller(cloud.operator());
    site.put("t", json!({}), json!({})).await;
    let terminate = async {
        cloud.until(|it| it.creates == 1).await;
        let mut signals =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()).unwrap();
        let kill = format!("kill -TERM {}", std::process::id());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        signals.recv().await;
        // The manager, on this thread, has had its turn once this request is over.
        site.until("t", Value::is_object).await;
        cloud.edit(|it| it.replies = true);
    };
    tokio::join!(manager.run(ManagerArgs::parse_from(flags.split(' '))), terminate).0.unwrap();
    let resource = site.until("t", Value::is_object).await;
    assert_eq!(
        [EXTERNAL_NAME, CREATE_PENDING].map(|it| annotation(&resource, it)),
        [Some("b1"), None]
    );
}

#[tokio::test]
async fn a_password_is_stored_and_the_name_is_kept_even_if_that_fails() {
    let (site, cloud) = (Site::new::<Thing>().await, Cloud::<0>::default());
    cloud.edit(|it| it.has_passwords = true);
    let running = site.start(cloud.operator(), "1").await;
    for name in ["blocked", "lost"] {
        site.put_secret(name, json!({"password": "theirs"})).await;
        site.put(name, json!({}), json!({})).await;
        let warned = site.reaches(name, "AppliedWithWarnings", "Pending").await;
        assert!(
            ready_message(&warned).contains("is not this resource's")
                && !warned.to_string().contains(PASSWORD)
        );
        assert!(annotation(&warned, EXTERNAL_NAME).is_some());
    }
    site.send(site.all::<Secret>().delete("blocked", &json!({}))).await;
    site.put("plain", json!({}), json!({})).await;
    for name in ["blocked", "plain"] {
        assert_eq!(annotation(&site.converged(name).await, SECRET_PENDING), None);
        let secret: Secret =
            serde_json::from_value(site.object::<Secret>(name, Value::is_object).await).unwrap();
        assert_eq!(secret.data.unwrap()["password"].0, PASSWORD.as_bytes());
    }
    drop(running);

    let _running = site.start(cloud.operator(), "1").await;
    site.until("lost", |it| ready_message(it).contains("store them by hand")).await;
    site.delete("plain").await;
    site.object::<Secret>("plain", Value::is_null).await;
    assert_eq!(cloud.edit(|it| it.creates), 3);
}

/// Kills the operator after every few calls. Between its lives a person deletes resources, and answers
/// each one that says it cannot know.
async fn history(seed: u64) {
    let (site, cloud) = (Site::new::<Thing>().await, Cloud::<300>::default());
    let mut random = fastrand::Rng::with_seed(seed);
    cloud.edit(|it| it.random = Some(random.fork()));
    for name in ["a", "b", "c", "d"] {
        site.put(name, json!({}), json!({})).await;
    }
    for life in 0.. {
        let (resources, _) = Query::new(site.resources.clone()).list(&site.client).await.unwrap();
        for resource in resources.iter().map(|it| it.decode::<Value>().unwrap()) {
            let name = resource["metadata"]["name"].as_str().unwrap();
            let thing = cloud.edit(|state| {
                Some(state.items.iter().find(|it| it.resource == name)?.name.clone())
            });
            let pending = annotation(&resource, CREATE_PENDING);
            let patch = match (
                &thing,
                pending.is_some_and(|time| resource["status"].to_string().contains(time)),
            ) {
                (Some(thing), true) => json!({EXTERNAL_NAME: thing}),
                (None, true) => json!({CREATE_PENDING: null}),
                (_, false) => {
                    let is_named =
                        thing.is_none() || thing.as_deref() == annotation(&resource, EXTERNAL_NAME);
                    assert!(
                        is_named || pending.is_some(),
                        "seed {seed}: nothing leads to {thing:?}: {resource}"
                    );
                    json!({})
                }
            };
            // A write of the killed operator may still arrive, and remove the resource.
            let edit = site.resources.merge(name, &json!({"metadata": {"annotations": patch}}));
            edit.send_opt(&site.client).await.unwrap();
            if life > 3 && random.u8(..8) == 0 || life == 30 {
                site.resources.delete(name, &json!({})).send_opt(&site.client).await.unwrap();
            }
        }
        if resources.is_empty() {
            break;
        }
        let end = cloud.edit(|it| it.calls) + random.usize(1..30);
        let _running =
            site.start(cloud.operator().drift_interval(Duration::from_millis(50)), "1").await;
        // With no call to wait for, it is killed at another moment that is as good as any.
        drop(
            tokio::time::timeout(Duration::from_millis(500), cloud.until(|it| it.calls >= end))
                .await,
        );
    }
    assert_eq!(
        (cloud.names(), cloud.edit(|it| it.duplicated.clone())),
        (vec![], vec![]),
        "seed {seed}"
    );
    assert!(cloud.edit(|it| it.creates) > 0);
}

#[tokio::test]
async fn each_resource_has_one_thing_at_most_or_says_that_it_cannot_know_and_leaves_none() {
    use futures::StreamExt;
    let seeds = std::env::var("TRIMTAB_SEEDS").map_or(8, |it| it.parse().unwrap());
    let run = async |seed| tokio::time::timeout(PATIENCE, history(seed)).await.unwrap();
    futures::stream::iter(0..seeds).for_each_concurrent(4, run).await;
}
