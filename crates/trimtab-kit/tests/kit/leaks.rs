//! No outside thing is leaked, made twice or dropped. The service is simulated, and the rest is real.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use clap::Parser;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use serde_json::{Value, json};
use trimtab_kit::{
    BoxError, Child,
    api::Query,
    external::{CREATE_PENDING, EXTERNAL_NAME, SECRET_PENDING},
    manager::{Manager, ManagerArgs},
};
use trimtab_testenv::Proxy;

use crate::{cloud::*, site::*, things::Thing};

fn annotation<'a>(resource: &'a Value, key: &str) -> Option<&'a str> {
    resource["metadata"]["annotations"][key].as_str()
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
    site.annotate("t", "trimtab.dev/reconcile", Some("now")).await;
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
    site.annotate("t", "trimtab.dev/reconcile", Some("now")).await;
    let stopped = site.reaches("t", "PlanFailed", "PlanFailed").await;
    assert!(
        ready_message(&stopped).contains(CREATE_PENDING)
            && annotation(&stopped, EXTERNAL_NAME) == Some("b1")
    );

    site.annotate("t", EXTERNAL_NAME, Some("b2")).await;
    assert_eq!(annotation(&site.converged("t").await, CREATE_PENDING), None);
    site.event("CreateResolved").await;
    // As a GitOps tool would.
    site.annotate("t", EXTERNAL_NAME, Some("b1")).await;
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

#[tokio::test]
async fn a_resource_that_is_replaced_keeps_its_thing_and_its_finalizer() {
    let (site, cloud, _running) = established().await;
    let version = site.until("t", Value::is_object).await["metadata"]["resourceVersion"].take();
    let metadata = json!({"name": "t", "resourceVersion": version});
    let bare = json!({"apiVersion": "example.org/v1", "kind": "Thing", "metadata": metadata, "spec": {"items": ["a"]}});
    site.send(site.resources.replace("t", &bare)).await;
    assert_eq!(annotation(&site.converged("t").await, EXTERNAL_NAME), Some("b1"));
    site.delete("t").await;
    site.gone("t").await;
    assert_eq!((cloud.names().len(), cloud.edit(|it| it.creates)), (0, 1));
}

#[tokio::test]
async fn a_copy_of_a_resource_neither_uses_nor_deletes_the_originals_thing() {
    let (site, cloud, _running) = established().await;
    let mut copy = site.until("t", Value::is_object).await;
    // The thing is still the original's while that only observes.
    site.patch("t", json!({"spec": {"mode": "Observe"}})).await;
    for name in ["a-copy", "a-second-copy"] {
        let metadata = &copy["metadata"];
        copy["metadata"] = json!({"name": name, "annotations": metadata["annotations"], "finalizers": metadata["finalizers"]});
        site.send(site.resources.create(&copy)).await;
        let stopped = site.reaches(name, "PlanFailed", "PlanFailed").await;
        assert!(
            ready_message(&stopped).contains(&format!("belongs to {}/t.", site.user.name())),
            "{stopped}"
        );
    }
    site.delete("a-copy").await;
    site.gone("a-copy").await;
    site.annotate("a-second-copy", EXTERNAL_NAME, None).await;
    site.converged("a-second-copy").await;
    assert_eq!(cloud.names(), ["b1", "b2"]);
}

#[tokio::test]
async fn a_thing_that_was_adopted_by_mistake_is_let_go_by_removing_its_name() {
    let (site, cloud, _running) = established().await;
    site.annotate("t", "trimtab.dev/deletion-policy", Some("orphan")).await;
    site.delete("t").await;
    site.gone("t").await;
    site.put("adopter", json!({EXTERNAL_NAME: "b1"}), json!({})).await;
    site.converged("adopter").await;
    site.annotate("adopter", EXTERNAL_NAME, None).await;
    site.until("adopter", |it| annotation(it, EXTERNAL_NAME) == Some("b2")).await;
    site.delete("adopter").await;
    site.gone("adopter").await;
    assert_eq!(cloud.names(), ["b1"]);
}

#[tokio::test]
async fn a_thing_that_is_orphaned_later_keeps_its_password() {
    let (site, cloud) = (Site::new::<Thing>().await, Cloud::<0>::default());
    cloud.edit(|it| it.has_passwords = true);
    let _running = site.start(cloud.operator(), "1").await;
    site.put("t", json!({}), json!({})).await;
    site.converged("t").await;
    site.annotate("t", "trimtab.dev/deletion-policy", Some("orphan")).await;
    site.send(site.resources.delete("t", &json!({"propagationPolicy": "Foreground"}))).await;
    site.gone("t").await;
    site.get::<Secret>("t").await;
}

/// Each resource has a claim. That of `d` is disposable, and is kept only by a mark.
fn claim(thing: &Thing, cx: &trimtab_kit::Context) -> Result<Vec<Child>, BoxError> {
    if !thing.spec.items.is_empty() {
        return Err("the plan fails".into());
    }
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let metadata = json!({"name": cx.name().name, "annotations": {"trimtab.dev/wait": "false"}});
    let claim = Child::new(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}),
    )?;
    Ok(vec![if cx.name().name == "d" { claim.disposable() } else { claim }])
}

/// Looks at the claims, and now and then marks one. `kept` has the uid of each that must never go.
async fn tend_claims(
    site: &Site,
    kept: &mut BTreeSet<String>,
    random: &mut fastrand::Rng,
    seed: u64,
) {
    let all = site.all::<PersistentVolumeClaim>();
    let mut alive = BTreeSet::new();
    for claim in Query::new(all.clone()).list(&site.client).await.unwrap().0 {
        let (name, claim) = (&claim.head().name, claim.decode::<Value>().unwrap());
        if claim["metadata"]["deletionTimestamp"].is_null() {
            alive.insert(uid(&claim));
            // The garbage collector does not read marks, so one holds once an operator has seen it.
            let is_marked = annotation(&claim, "trimtab.dev/deletion-policy").is_some();
            kept.extend(
                (name != "d" || is_marked && claim["metadata"]["ownerReferences"].is_null())
                    .then(|| uid(&claim)),
            );
        }
        if random.u8(..6) == 0 {
            let mark =
                json!({"metadata": {"annotations": {"trimtab.dev/deletion-policy": "orphan"}}});
            all.merge(name, &mark).send_opt(&site.client).await.unwrap();
        }
    }
    assert!(kept.is_subset(&alive), "seed {seed}: a claim is lost");
}

/// Kills the operator after every few calls. Between its lives a person breaks and mends plans, pauses, marks and
/// deletes resources, and answers each one that says it cannot know.
async fn history(seed: u64) {
    let mut kept = BTreeSet::new();
    let (site, cloud) = (Site::new::<Thing>().await, Cloud::<300>::default());
    let mut random = fastrand::Rng::with_seed(seed);
    cloud.edit(|it| it.random = Some(random.fork()));
    for name in ["a", "b", "c", "d"] {
        site.put(name, json!({}), json!({})).await;
    }
    for life in 0.. {
        tend_claims(&site, &mut kept, &mut random, seed).await;
        let (resources, _) = Query::new(site.resources.clone()).list(&site.client).await.unwrap();
        for resource in resources.iter().map(|it| it.decode::<Value>().unwrap()) {
            let name = resource["metadata"]["name"].as_str().unwrap();
            let thing = cloud.edit(|state| {
                Some(state.items.iter().find(|it| it.resource == name)?.name.clone())
            });
            let pending = annotation(&resource, CREATE_PENDING);
            let mut patch = match (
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
            patch["trimtab.dev/paused"] =
                json!((life < 30 && random.u8(..8) == 0).then_some("true"));
            let spec = json!({"items": if random.u8(..3) == 0 { &["broken"][..] } else { &[] }});
            let edit = site
                .resources
                .merge(name, &json!({"metadata": {"annotations": patch}, "spec": spec}));
            edit.send_opt(&site.client).await.unwrap();
            if life > 3 && random.u8(..8) == 0 || life == 30 {
                let options =
                    json!({"propagationPolicy": random.choice(["Background", "Foreground"])});
                site.resources.delete(name, &options).send_opt(&site.client).await.unwrap();
            }
        }
        if resources.is_empty() {
            break;
        }
        let end = cloud.edit(|it| it.calls) + random.usize(1..30);
        let operator = cloud.operator().owns::<PersistentVolumeClaim>().children(claim);
        let _running = site.start(operator.drift_interval(Duration::from_millis(50)), "1").await;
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
    assert!(cloud.edit(|it| it.creates) > 0 && !kept.is_empty());
    // With no owner left, the garbage collector deletes whatever still has a reference.
    for claim in Query::new(site.all::<PersistentVolumeClaim>()).list(&site.client).await.unwrap().0
    {
        let has_owner = claim.decode::<Value>().unwrap()["metadata"]["ownerReferences"].is_array();
        assert!(
            !has_owner || !kept.contains(&claim.head().uid),
            "seed {seed}: a claim is about to be lost"
        );
    }
}

#[tokio::test]
async fn each_resource_has_one_thing_at_most_or_says_that_it_cannot_know_and_leaves_only_its_claim()
{
    use futures::StreamExt;
    let seeds = std::env::var("TRIMTAB_SEEDS").map_or(8, |it| it.parse().unwrap());
    let run = async |seed| tokio::time::timeout(PATIENCE, history(seed)).await.unwrap();
    futures::stream::iter(0..seeds).for_each_concurrent(4, run).await;
}
