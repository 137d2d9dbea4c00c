//! What releases cost the API server, by its audit log and by what reaches a proxy.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_testenv::{Fate, Program, Proxy, Request, Verb};

use crate::{objects::*, scopes::*, world::*};

/// The first `changed` ConfigMaps hold another value.
fn thousand(w: &World, changed: usize) -> Vec<Value> {
    let one = |n: usize| {
        let name = format!("o{n}");
        match n {
            0..600 => config(&name, &format!("{n:04}{}", n < changed).repeat(128)),
            600..700 => secret(&name, json!({"key": name})),
            700..800 => object("v1", "ServiceAccount", &name, json!({})),
            800..900 => service(&name),
            900..950 => w.by_scope(
                object("rbac.authorization.k8s.io/v1", "Role", &name, json!({})),
                cron_job(&name, "v1"),
            ),
            _ => deployment(&name, "v1").with("spec.replicas", 0),
        }
    };
    (0..1000).map(one).collect()
}

#[track_caller]
fn assert_at_most(requests: &[Request], limit: usize) {
    let listed: Vec<_> = requests
        .iter()
        .filter(|request| !request.name.starts_with('o'))
        .map(|request| (request.verb, &request.uri))
        .collect();
    assert!(requests.len() <= limit, "{} is over {limit}: {listed:#?}", requests.len());
}

fn stores_a_status(request: &Request) -> bool {
    request.uri.contains("/trimtab.dev/") && request.uri.contains("/status")
}

async fn an_upgrade_costs_what_changed_and_an_idle_cluster_nothing(scope: ApiScope) {
    let w = World::alone().await.served_in(scope).await;
    // These two make requests by the clock, so a slow server would get more of them.
    w.set_delay(Delay::StatusWhileBusy, ENDLESS);
    w.set_delay(Delay::Diagnosis, ENDLESS);
    let controller = w.controller().await;
    let mut audit = w.audit().await;
    w.apply(&thousand(&w, 0)).await;
    let mut install = without_renewals(&mut audit).await;
    // The leader renews its Lease by the clock. Reading it counts.
    install.retain(|request| !(is_about_lease(request) && request.is_write()));
    let (statuses, install): (Vec<_>, Vec<_>) = install.into_iter().partition(stores_a_status);
    assert_at_most(&install, 1100);
    // Each of the 50 Deployments that becomes ready may change the status of both records.
    assert_at_most(&statuses, 20 + 2 * 50);

    w.apply(&thousand(&w, 10)).await;
    assert_at_most(&all_writes(&mut audit).await, 35);
    w.apply(&thousand(&w, 10)).await;
    assert_at_most(&all_writes(&mut audit).await, 0);
    w.trimtab("rollback $R").await.ok();
    assert_at_most(&all_writes(&mut audit).await, 35);

    // Three renewals of the Lease measure the idle time.
    let reference = w.by_scope(LEASE, "Lease/trimtab-rollouts");
    for _ in 0..3 {
        let lease = w.get(reference).await;
        w.until(reference, |it| it["spec"] != lease["spec"]).await;
    }
    let mut idle = without_renewals(&mut audit).await;
    idle.retain(|it| !is_about_lease(it));
    assert_at_most(&idle, 0);

    // The repair shows that the new controller has judged every object, since it waits for all lists.
    controller.terminate().await.unwrap();
    let _controller = w.controller().await;
    w.assert_repairs("ConfigMap/o0").await;
    w.event("DriftRepaired", "o0").await;
    let requests = audit.take().await.unwrap();
    let writes = requests.iter().filter(|it| it.is_write() && !is_about_lease(it));
    assert_eq!(writes.map(|it| &*it.resource).collect::<Vec<_>>(), ["configmaps", "events"]);
    let is_second_page =
        |it: &&Request| it.resource == "configmaps" && it.uri.contains("continue=");
    assert_eq!(requests.iter().filter(is_second_page).count(), 1, "600 objects are two pages");
}
in_both_scopes!(an_upgrade_costs_what_changed_and_an_idle_cluster_nothing);

async fn an_install_writes_eight_records_of_which_one_is_a_secret(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    w.set_delay(Delay::StatusInCommand, ENDLESS);
    w.set_delay(Delay::StatusWhileBusy, ENDLESS);
    // This one makes trimtab's CRDs and namespace, if no other test has.
    w.apply(&[config("first", "1")]).await;
    w.trimtab("delete $R").await.ok();
    let objects =
        [config("o1", "{{ .Values.a }}"), deployment("o2", "v1"), pod("o3", "v1").hook("test")];
    crate::charts::chart(&w, &objects);
    w.file("rules.yaml", "rules: [{select: {kind: Deployment}, replace: true}]");
    let mut audit = w.audit().await;
    w.trimtab("apply $R -n $N --helm chart --set a=one --rules rules.yaml").await.ok();
    let mut writes = all_writes(&mut audit).await;
    writes.retain(|it| !["o1", "o2"].contains(&&*it.name));
    let sets = w.by_scope("clusterobjectsets", "objectsets");
    let deployments = w.by_scope("clusterobjectdeployments", "objectdeployments");
    let mut expected = ["secrets", deployments, deployments, sets, sets, sets, "leases", "events"];
    let mut found = Vec::from_iter(writes.iter().map(|it| &*it.resource));
    expected.sort_unstable();
    found.sort_unstable();
    assert_eq!(found, expected, "{writes:#?}");
}
in_both_scopes!(an_install_writes_eight_records_of_which_one_is_a_secret);

/// Such a list may cost the server as much as all releases' revisions.
async fn a_rollout_lists_its_revisions_only_from_the_servers_cache(scope: ApiScope) {
    let w = World::alone().await.served_in(scope).await;
    let _controller = w.controller().await;
    let mut audit = w.audit().await;
    w.apply(&[config("old", "1")]).await;
    w.apply(&[config("new", "1")]).await;
    assert!(!w.has("ConfigMap/old").await);
    let mut lists = audit.take().await.unwrap();
    lists.retain(|it| it.verb == Verb::List && it.uri.contains("spec.group"));
    assert!(
        !lists.is_empty() && lists.iter().all(|it| it.uri.contains("resourceVersion=0")),
        "{lists:#?}"
    );
}
in_both_scopes!(a_rollout_lists_its_revisions_only_from_the_servers_cache);

#[tokio::test]
async fn a_revision_that_changes_after_the_cached_list_is_read_again_by_name() {
    let w = World::alone().await;
    w.apply(&[config("a", "1")]).await;
    let revision = w.expand("clusterobjectsets/$N-1");
    let mut annotate = std::process::Command::new(Program::Kubectl.locate().await.unwrap());
    annotate.env("KUBECONFIG", w.user.kubeconfig());
    annotate.args(["annotate", &revision, "trimtab.dev/message=written-late"]);
    let annotate = Mutex::new(Some(annotate));
    // The first GET of the revision is the check of the list.
    let proxy = Proxy::start(&w.user, move |_, uri| {
        if let Some(mut annotate) = annotate.lock().take_if(|_| uri.contains(&revision)) {
            assert!(annotate.output().unwrap().status.success());
        }
        let is_consistent_list = uri.contains("spec.group") && !uri.contains("resourceVersion=0");
        if is_consistent_list { Fate::Refuse(403) } else { Fate::Pass }
    });
    w.trimtab_as(proxy.await.unwrap().user(), "history $N").await.ok().says("written-late");
}

/// `TRIMTAB_OBJECTS` sets the size. `.ci/long` runs it with 10,000.
async fn an_upgrade_of_100_objects_makes_at_most_140_writes_in_a_release_of_any_size(
    scope: ApiScope,
) {
    let size = std::env::var("TRIMTAB_OBJECTS").map_or(200, |it| it.parse().unwrap());
    // Spread over every bundle, and with data that does not compress.
    let release = |version: u64| {
        let one = |n: u64| {
            let mut random = fastrand::Rng::with_seed(if n.is_multiple_of(size / 100) {
                n + version * size
            } else {
                n
            });
            config(&format!("o{n}"), &String::from_iter((0..512).map(|_| random.alphanumeric())))
        };
        Vec::from_iter((0..size).map(one))
    };
    let w = World::new().await.in_scope(scope).await;
    w.apply(&release(0)).await;
    let mut audit = w.audit().await;
    w.apply(&release(1)).await;
    let writes = all_writes(&mut audit).await;
    assert_eq!(writes.iter().filter(|it| it.name.starts_with('o')).count(), 100);
    assert_at_most(&writes, 140);
}
in_both_scopes!(an_upgrade_of_100_objects_makes_at_most_140_writes_in_a_release_of_any_size);

#[tokio::test]
async fn watches_follow_kinds_and_not_releases_or_namespaces_and_select_only_what_is_ours() {
    let w = World::alone().await;
    let mut audit = w.audit().await;
    let _controller = w.controller().await;
    for n in 0..20 {
        let objects = [config(&format!("o{n}"), "1"), secret(&format!("o{n}"), json!({"a": "b"}))];
        w.put(&cod(&[phase("all", &objects)]).with("metadata.name", format!("r{n}"))).await;
    }
    for team in ["red", "green", "blue"] {
        w.put(&namespace(team)).await;
        let account = json!({"kind": "ServiceAccount", "namespace": team, "name": "default"});
        w.put(&binding("deployer", "edit", account).with("metadata.namespace", team)).await;
        let objects = [config("o", "1"), secret("o", json!({"a": "b"}))];
        let spec =
            json!({"serviceAccount": {"name": "default"}, "phases": [phase("all", &objects)]});
        let deployment = cod(&[]).with("kind", "ObjectDeployment").with("spec.template.spec", spec);
        w.put(&deployment.with("metadata.namespace", team)).await;
        w.reaches(&format!("ObjectDeployment/{team}/$N"), "Ready", "RolledOut").await;
    }
    for n in 0..20 {
        w.reaches(&format!("ClusterObjectDeployment/r{n}"), "Ready", "RolledOut").await;
    }
    let mut requests = without_renewals(&mut audit).await;
    requests.retain(|it| {
        matches!(it.verb, Verb::List | Verb::Watch)
            && ["configmaps", "secrets"].contains(&&*it.resource)
    });
    let unselective = requests.iter().find(|it| !it.uri.contains("Selector="));
    assert!(unselective.is_none(), "{unselective:?} would fetch the objects of others");
    // One for each kind, and those of bundles, OLM's Secrets, and the older witnesses of each scope.
    assert_eq!(requests.iter().filter(|it| it.verb == Verb::Watch).count(), 6, "{requests:#?}");
}

/// A proxy that treats the nth write of a ConfigMap by `rule`, and the times at which they came.
async fn metered(
    w: &World,
    rule: impl Fn(usize) -> Fate + Send + Sync + 'static,
) -> (Proxy, Arc<Mutex<Vec<Instant>>>) {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&arrivals);
    let proxy = Proxy::start(&w.user, move |method, uri| {
        if method != "PATCH" || !uri.contains("/configmaps/") || uri.contains("dryRun") {
            return Fate::Pass;
        }
        let mut log = log.lock();
        log.push(Instant::now());
        rule(log.len())
    });
    (proxy.await.unwrap(), arrivals)
}

// The times below are lower bounds, which no slow machine can break.

#[tokio::test]
async fn no_more_requests_are_in_flight_than_the_flag_allows() {
    const DELAY: Duration = Duration::from_millis(200);
    let w = World::alone().await;
    let (proxy, arrivals) = metered(&w, |_| Fate::Delay(DELAY)).await;
    let release = |value| Vec::from_iter((0..6).map(|n| config(&format!("o{n}"), value)));
    let assert_two_at_once = || {
        let arrivals = std::mem::take(&mut *arrivals.lock());
        assert_eq!(arrivals.len(), 6);
        assert!(arrivals.windows(3).all(|it| it[2] - it[0] >= DELAY), "{arrivals:?}");
    };
    let apply = format!("apply $N -n $N -f {} --max-in-flight 2", w.manifests(&release("1")));
    w.trimtab_as(proxy.user(), &apply).await.ok();
    assert_two_at_once();

    let controller = w.replica(proxy.user(), "--max-in-flight 2");
    controller.printed("leading").await.unwrap();
    w.apply(&release("2")).await;
    assert_two_at_once();
}

#[tokio::test]
async fn a_command_that_waits_looks_at_the_pods_of_eight_workloads_at_a_time() {
    // A workload with one Pod takes four lists at most: its ReplicaSets, its Pods, and the events of both it and the Pod.
    const LISTS: usize = 8 * 4;
    const PAUSE: Duration = Duration::from_secs(1);
    let w = World::new().await;
    w.set_delay(Delay::Diagnosis, PAUSE);
    let workloads = Vec::from_iter((0..20).map(|n| deployment(&format!("o{n}"), "unready")));
    let mut audit = w.audit().await;
    let _apply = w.spawn(&w.user, &format!("apply {}", w.input(&workloads)));
    let is_lookup = |request: &Request| {
        ["pods", "replicasets", "events"].contains(&&*request.resource)
            && request.verb == Verb::List
    };
    let mut lookups = await_requests(&mut audit, 2 * LISTS + 1, is_lookup).await;
    lookups.sort_by_key(|request| request.received);
    for window in lookups.windows(LISTS + 1) {
        assert!(window[0].received + PAUSE <= window[LISTS].received, "{window:#?}");
    }
}

#[tokio::test]
async fn a_throttled_request_waits_as_long_as_the_server_asks() {
    let w = World::new().await;
    let (proxy, arrivals) =
        metered(&w, |nth| if nth == 1 { Fate::Refuse(429) } else { Fate::Pass }).await;
    let apply = format!("apply $N -n $N -f {}", w.manifests(&[config("a", "1")]));
    w.trimtab_as(proxy.user(), &apply).await.ok().omits("429");
    let [refused, repeated] = arrivals.lock()[..] else { panic!("it should be sent twice") };
    assert!(repeated - refused >= Duration::from_secs(1));
}

/// Installs a stack whose releases `r0`, `r1` and so on each hold a ConfigMap of that name, and returns them.
async fn install_stack(w: &World, count: usize) -> Vec<Value> {
    let releases =
        Vec::from_iter((0..count).map(|n| crate::stacks::simple(w, &format!("r{n}"), &[])));
    crate::stacks::apply(w, &releases, "").await.ok();
    releases
}

#[tokio::test]
async fn a_list_of_many_releases_with_no_controller_lists_each_kind_once_and_finds_drift() {
    let w = World::alone().await;
    install_stack(&w, 10).await;
    w.patch("ConfigMap/r3", json!({"data": {"value": "edited"}})).await;
    w.delete("ConfigMap/r5").await;

    let mut audit = w.audit().await;
    let listed = w.trimtab("list -o json").await.json();
    let states = Vec::from_iter(listed.as_array().unwrap().iter().map(|it| it.text("state")));
    let mut expected = ["Ready"; 10];
    (expected[3], expected[5]) = ("Drifted", "ObjectsNotReady");
    assert_eq!(states, expected);

    let mut lists = without_renewals(&mut audit).await;
    lists.retain(|it| {
        it.verb == Verb::List && ["configmaps", "secrets", "leases"].contains(&&*it.resource)
    });
    // The objects, the bundles, and the witnesses of both kinds.
    assert_eq!(lists.len(), 4, "{lists:#?}");
}

/// The lists of one release's objects, for each of which the server looks through all of the kind.
fn lists_by_release(requests: Vec<Request>) -> Vec<String> {
    let lists = requests.into_iter().filter(|request| request.verb == Verb::List);
    lists.map(|request| request.uri).filter(|uri| uri.contains("%2Fgroup%3D")).collect()
}

#[tokio::test]
async fn the_plans_of_a_stack_of_many_releases_share_their_lists_and_find_drift() {
    let w = World::alone().await;
    install_stack(&w, 10).await;
    w.patch("ConfigMap/r3", json!({"data": {"value": "edited"}})).await;

    let mut audit = w.audit().await;
    w.trimtab("stack plan -l name=$N-r3").await.ok().says("edited");
    assert_eq!(lists_by_release(without_renewals(&mut audit).await).len(), 1);

    w.trimtab("stack plan --out saved").await.ok().says("edited");
    w.trimtab("stack plan").await.ok().says("edited").omits("ConfigMap $N/r4");
    w.trimtab("stack delete --dry-run").await.ok().says("ConfigMap $N/r4");
    assert_eq!(lists_by_release(without_renewals(&mut audit).await), [""; 0]);
}

#[tokio::test]
async fn a_stack_of_many_small_releases_is_renamed_and_deleted_with_no_list_for_each() {
    let w = World::alone().await;
    let old = install_stack(&w, 9).await;
    let uid = w.get("ConfigMap/r3").await.uid().to_owned();
    let renamed = |release: &Value| {
        let name = release.text("name");
        release.clone().with("renamedFrom", name).with("name", format!("{name}-new"))
    };

    let mut audit = w.audit().await;
    crate::stacks::apply(&w, &Vec::from_iter(old.iter().map(renamed)), "").await.ok();
    let moved = w.get("ConfigMap/r3").await;
    assert_eq!((moved.uid(), moved.group()), (&*uid, &*w.expand("$N-r3-new")));
    w.trimtab("stack delete").await.ok();
    assert!(w.list("ConfigMap").await.iter().all(|object| object.group().is_empty()));
    assert_eq!(lists_by_release(without_renewals(&mut audit).await), [""; 0]);
}
