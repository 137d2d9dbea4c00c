//! Children, through the `web-app` example. Pods are on a simulated node.

mod chain;
mod data;
mod failures;
mod guard;
mod once;

use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1::Deployment,
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{ConfigMap, Pod, Service},
};
use kube::Api;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use trimtab_kit::{
    api::{Collection, Query},
    manager::Manager,
};
use trimtab_testenv::{Audit, PodState, SimulatedNode, Verb};

use crate::{
    site::*,
    web_app::{WebApp, operator},
};

struct Apps {
    site: Site,
    node: SimulatedNode,
}

fn spec() -> Value {
    json!({"image": "nginx", "page": "hello", "port": 80, "replicas": 1})
}

fn with(mut spec: Value, field: &str, value: impl Into<Value>) -> Value {
    spec[field] = value.into();
    spec
}

/// The requests about children, but for their watches.
async fn requests(audit: &mut Audit) -> Vec<String> {
    let mut requests = audit.take().await.unwrap();
    requests.retain(|it| {
        it.verb != Verb::Watch && !["", "webapps", "things", "events"].contains(&&*it.resource)
    });
    requests.iter().map(|it| format!("{:?} {}", it.verb, it.resource)).collect()
}

impl Apps {
    /// The operator's user has the generated rights, and no others.
    async fn new() -> Self {
        let mut site = Site::new::<WebApp>().await;
        let name = site.user.name().to_owned();
        site.user = site.plane.user(&name).unwrap();
        let program = name.clone().leak();
        for mut object in Manager::new(program, "1").controller(operator()).rbac(&name) {
            if let Some(subjects) = object.get_mut("subjects") {
                *subjects = json!([{"kind": "User", "name": name}]);
            }
            site.send(collection_of(&object).create(&object)).await;
        }
        let node =
            SimulatedNode::start(Api::namespaced(site.client.clone(), &name), PodState::healthy);
        Self { site, node }
    }

    async fn start(&self) -> JoinSet<()> {
        self.site.start(operator(), "1").await
    }

    /// With one app named `a`, which is ready.
    async fn running() -> (Self, JoinSet<()>) {
        let apps = Self::new().await;
        let running = apps.start().await;
        apps.site.put("a", json!({}), spec()).await;
        apps.site.converged("a").await;
        (apps, running)
    }

    async fn page(&self, name: &str, text: &str) -> Value {
        self.site.object::<ConfigMap>(name, |it| it["data"]["index.html"] == text).await
    }

    async fn deface(&self, name: &str) {
        self.site
            .send(
                self.site
                    .all::<ConfigMap>()
                    .merge(name, &json!({"data": {"index.html": "defaced"}})),
            )
            .await;
    }
}

#[tokio::test]
async fn children_are_made_in_order_repaired_with_one_write_pruned_and_collected() {
    let apps = Apps::new().await;
    let (site, mut audit) = (&apps.site, apps.site.audit().await);
    let _running = apps.start().await;
    site.put("a", json!({}), spec()).await;
    let app = site.converged("a").await;
    let mut writes = requests(&mut audit).await;
    writes.retain(|it| it.starts_with("Patch"));
    assert_eq!(writes, ["Patch configmaps", "Patch deployments", "Patch services"]);
    let owner = &apps.page("a", "hello").await["metadata"]["ownerReferences"][0];
    assert!(owner["uid"] == app["metadata"]["uid"] && owner["controller"] == true);
    assert!(app["metadata"]["finalizers"].is_null());

    apps.deface("a").await;
    site.until("a", |it| it["status"]["applied"].as_array().is_some_and(|it| it.len() == 1)).await;
    apps.page("a", "hello").await;
    assert_eq!(requests(&mut audit).await, ["Patch configmaps"]);
    site.send(site.all::<ConfigMap>().merge("a", &json!({"metadata": {"labels": null}}))).await;
    site.object::<ConfigMap>("a", |it| it["metadata"]["labels"].is_object()).await;
    site.send(site.all::<ConfigMap>().delete("a", &json!({}))).await;
    apps.page("a", "hello").await;

    site.put("a", json!({}), with(spec(), "port", Value::Null)).await;
    assert_eq!(
        site.converged("a").await["status"]["applied"],
        json!([format!("delete Service {}/a", site.user.name())])
    );
    requests(&mut audit).await;
    site.delete("a").await;
    site.object::<Deployment>("a", Value::is_null).await;
    site.object::<ConfigMap>("a", Value::is_null).await;
    assert_eq!(requests(&mut audit).await, [""; 0]);
}

#[tokio::test]
async fn a_resource_is_ready_when_its_children_are_and_otherwise_names_the_cause() {
    let (apps, running) = Apps::running().await;
    let site = &apps.site;
    let is_broken =
        |pod: &Pod| pod.spec.as_ref().unwrap().containers[0].image.as_deref() == Some("typo");
    apps.node.set(move |pod| if is_broken(pod) { PodState::ImageMissing } else { PodState::Ready });
    site.put("a", json!({}), with(with(spec(), "image", "typo"), "port", Value::Null)).await;
    site.reaches("a", "ChildNotReady", "Pending").await;
    let stuck = site.until("a", |it| ready_message(it).contains("typo")).await;
    assert!(
        ready_message(&stuck).starts_with(&format!("Deployment {}/a: ", site.user.name())),
        "{stuck}"
    );
    // What is no longer wanted stays for as long as the rest does not work.
    site.object::<Service>("a", Value::is_object).await;

    drop(running);
    let _running = apps.start().await;
    site.put("witness", json!({}), spec()).await;
    site.converged("witness").await;
    assert_eq!(site.until("a", Value::is_object).await, stuck);
    site.patch("a", json!({"spec": {"image": "nginx"}})).await;
    site.converged("a").await;
    site.object::<Service>("a", Value::is_null).await;
}

#[tokio::test]
async fn children_take_nothing_that_is_anothers_until_it_is_handed_over() {
    let apps = Apps::new().await;
    let site = &apps.site;
    let theirs =
        site.send(site.all::<ConfigMap>().create(&json!({"metadata": {"name": "a"}}))).await;
    let _running = apps.start().await;
    site.put("a", json!({}), spec()).await;
    let collided = site.reaches("a", "ChildCollision", "Pending").await;
    assert!(converged_message(&collided).ends_with("/a to be ready"), "{collided}");
    assert_eq!(site.event("ChildCollision").await["note"], ready_message(&collided));
    let now = site.object::<ConfigMap>("a", Value::is_object).await;
    assert_eq!(now["metadata"]["resourceVersion"], theirs["metadata"]["resourceVersion"]);

    let (key, value) =
        ready_message(&collided).rsplit(' ').next().unwrap().split_once('=').unwrap();
    site.send(site.all::<ConfigMap>().merge("a", &json!({"metadata": {"labels": {key: value}}})))
        .await;
    site.converged("a").await;
    let child = apps.page("a", "hello").await;
    assert_eq!(child["metadata"]["uid"], theirs["metadata"]["uid"]);

    // A copy has a child's labels, and is none.
    let copy = json!({"metadata": {"name": "copy", "labels": child["metadata"]["labels"]}});
    site.send(site.all::<ConfigMap>().create(&copy)).await;
    apps.deface("a").await;
    apps.page("a", "hello").await;
    site.converged("a").await;
    site.send(site.all::<ConfigMap>().get("copy")).await;
}

#[tokio::test]
async fn observe_a_pause_and_a_policy_leave_children_alone_and_a_deletion_then_waits_or_keeps_them()
{
    for (annotations, mode, ready, waits) in [
        (json!({}), "Observe", "ChildNotReady", false),
        (json!({"trimtab.dev/management-policy": "observe"}), "Enforce", "Applied", false),
        (json!({"trimtab.dev/paused": "true"}), "Enforce", "ChildNotReady", true),
    ] {
        let (apps, _running) = Apps::running().await;
        let (site, mut audit) = (&apps.site, apps.site.audit().await);
        site.put("a", annotations, with(with(spec(), "mode", mode), "page", "new")).await;
        let held = site.reaches("a", ready, "Pending").await;
        assert_eq!(
            held["status"]["pending"],
            json!([format!("update ConfigMap {}/a", site.user.name())])
        );
        assert_eq!(requests(&mut audit).await, [""; 0]);

        site.delete("a").await;
        if waits {
            assert_eq!(site.reaches("a", "Observed", "Pending").await["status"]["pendingCount"], 3);
            apps.page("a", "hello").await;
            site.put("a", json!({}), spec()).await;
        }
        site.gone("a").await;
        site.object::<ConfigMap>("a", |it| {
            it.is_null() == waits && it["metadata"]["ownerReferences"].is_null()
        })
        .await;
    }
}

#[tokio::test]
async fn orphaned_children_outlive_a_foreground_deletion_and_are_taken_back() {
    let (apps, _running) = Apps::running().await;
    let site = &apps.site;
    let uid = apps.page("a", "hello").await["metadata"]["uid"].take();
    site.put("a", json!({"trimtab.dev/deletion-policy": "orphan"}), with(spec(), "page", "kept"))
        .await;
    assert!(site.converged("a").await["metadata"]["finalizers"].is_null());
    site.send(site.resources.delete("a", &json!({"propagationPolicy": "Foreground"}))).await;
    site.gone("a").await;
    site.put("a", json!({}), spec()).await;
    site.converged("a").await;
    assert_eq!(apps.page("a", "hello").await["metadata"]["uid"], uid);
}

#[tokio::test]
async fn children_keep_the_replicas_that_an_autoscaler_sets_and_no_others() {
    let (apps, _running) = Apps::running().await;
    let site = &apps.site;
    let scale = || {
        site.all::<Deployment>().merge("a", &json!({"spec": {"replicas": 2}})).subresource("scale")
    };
    site.send(scale()).await;
    site.object::<Deployment>("a", |it| it["spec"]["replicas"] == 1).await;

    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"});
    let autoscaler =
        json!({"metadata": {"name": "a"}, "spec": {"scaleTargetRef": target, "maxReplicas": 5}});
    site.send(site.all::<HorizontalPodAutoscaler>().create(&autoscaler)).await;
    site.send(scale()).await;
    site.put("a", json!({}), with(spec(), "image", "nginx:2")).await;
    site.converged("a").await;
    let server = site.object::<Deployment>("a", |it| it.to_string().contains("nginx:2")).await;
    assert_eq!(server["spec"]["replicas"], 2);
}

#[tokio::test]
async fn a_restart_makes_no_write_and_reads_no_single_one_of_the_children() {
    let count: usize = std::env::var("TRIMTAB_APPS").map_or(20, |it| it.parse().unwrap());
    let apps = Apps::new().await;
    let site = &apps.site;
    let running = apps.start().await;
    // A test's cluster has too few addresses for a Service each.
    let spec = |at| with(with(spec(), "replicas", 0), "port", (at < 20).then_some(80));
    let make = async |at| {
        site.put(&format!("a{at}"), json!({}), spec(at)).await;
        site.converged(&format!("a{at}")).await;
        site.patch(
            &format!("a{at}"),
            json!({"status": {"lastPlannedTime": "2020-01-01T00:00:00Z"}}),
        )
        .await;
    };
    futures::stream::iter(0..count).for_each_concurrent(16, make).await;
    drop(running);

    let mut audit = site.audit().await;
    let (operator, mut registry) = (operator(), prometheus_client::registry::Registry::default());
    trimtab_kit::manager::Controller::register(&operator, &mut registry);
    let _running = site.start(operator, "1").await;
    let reconciled = async {
        let mut metrics = String::new();
        while !metrics.contains(&format!("web_apps_reconciles_total {count}\n")) {
            // A request, so that the operator gets its turn.
            Query::new(site.all::<Pod>()).list(&site.client).await.unwrap();
            metrics.clear();
            prometheus_client::encoding::text::encode(&mut metrics, &registry).unwrap();
        }
    };
    tokio::time::timeout(PATIENCE, reconciled).await.unwrap();
    let requests = audit.take().await.unwrap();
    assert!(requests.iter().all(|it| !it.is_write() && it.name.is_empty()), "{requests:?}");
    // Discovery, and the pages of four lists. The API server pages before it selects by label,
    // so the namespace's `kube-root-ca.crt` counts among the ConfigMaps.
    let reads = requests.iter().filter(|it| it.verb != Verb::Watch).count();
    assert_eq!(reads, 2 + 1 + 2 * count.div_ceil(500) + (count + 1).div_ceil(500), "{requests:?}");
}
