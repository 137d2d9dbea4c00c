//! No state of trimtab's own is a dead end.

use serde_json::{Value, json};

use crate::{objects::*, world::*};

/// `TRIMTAB_FAILURES` sets how many upgrades fail, and `TRIMTAB_MEGABYTES` the size of the release.
#[tokio::test]
async fn failed_revisions_do_not_pile_up_and_nothing_that_they_made_is_forgotten() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (failures, megabytes): (usize, usize) =
        (setting("TRIMTAB_FAILURES", 6), setting("TRIMTAB_MEGABYTES", 0));
    let w = World::new().await;
    let release = |version: usize, image: &str| {
        let bulk = (0..megabytes * 2)
            .map(|n| config(&format!("bulk{n}"), &format!("{version:05}").repeat(100_000)));
        let mut objects = Vec::from_iter(bulk);
        objects.extend([config(&format!("only{version}"), "1"), deployment("web", image)]);
        objects.extend(
            (version == 1).then(|| secret("kept", json!({})).control("deletion-policy", "orphan")),
        );
        objects
    };
    w.file("rules.yaml", "revisionHistoryLimit: 1");
    w.try_apply(&release(0, "v1"), "--rules rules.yaml").await.ok();
    for version in 1..=failures {
        w.begin_apply(&release(version, "unready")).await;
    }
    let history = async || w.trimtab("history $N -o json").await.json().as_array().unwrap().clone();
    // The last that completed, one archived, two that failed, and the newest.
    assert_eq!(history().await.len(), 5);
    for version in 0..=failures {
        assert!(w.has(&format!("ConfigMap/only{version}")).await, "nothing is pruned early");
    }

    let fix = release(99, "v2");
    w.plan(&fix, "").await.ok().says("ConfigMap $N/only1");
    w.apply(&fix).await;
    let left = w.list("ConfigMap").await;
    let left = left.iter().map(|it| it.text("metadata.name")).filter(|it| it.starts_with("only"));
    assert_eq!(Vec::from_iter(left), ["only99"]);
    assert!(w.has("Secret/kept").await && w.get("Secret/kept").await.group().is_empty());
    w.trimtab("rollback $N").await.ok();
    assert!(w.has("ConfigMap/only0").await);
}

#[tokio::test]
async fn a_deleted_system_namespace_comes_back_with_the_next_apply() {
    let w = World::alone().await;
    w.set_delay(Delay::Lease, SHORT_LEASE);
    let controller = w.controller().await;
    w.apply(&[config("a", "1"), deployment("web", "v1")]).await;
    let other = format!("apply other -n $N -f {}", w.manifests(&[config("b", "1")]));
    w.trimtab(&other).await.ok();
    let web = w.get("Deployment/web").await;

    w.delete("Namespace/trimtab-system").await;
    let readiness = async || controller.http("probes", "/readyz").await.unwrap();
    eventually(async || readiness().await.1.contains("cannot take the Lease")).await;
    w.apply(&[config("a", "2"), deployment("web", "v1")]).await.says("is being deleted");
    assert_eq!(w.get("Deployment/web").await.uid(), web.uid());
    assert!(w.is_intact("Namespace/trimtab-system").await);

    // The other release's bundle has come back too, so the controller can repair it.
    w.assert_repairs("ConfigMap/b").await;
    w.trimtab(&other).await.ok().says("up to date");
    eventually(async || readiness().await.0 == 200).await;
}

async fn lose_bundles(w: &World) {
    let bundles =
        w.kubectl("get secrets -n trimtab-system -l trimtab.dev/bundle-of=$N -o json").await.json();
    for bundle in bundles.items("items") {
        let reference = format!("Secret/trimtab-system/{}", bundle.text("metadata.name"));
        w.delete(&reference).await;
        if w.has(&reference).await {
            w.patch(&reference, json!({"metadata": {"finalizers": null}})).await;
        }
    }
}

#[tokio::test]
async fn objects_whose_manifests_are_lost_are_found_by_their_label() {
    for w in [World::new().await, World::controlled().await] {
        let kept = config("kept", "1").annotated("helm.sh/resource-policy", "keep");
        w.put(&config("strangers", "1")).await;
        w.apply(&[config("a", "1"), service("dropped"), kept, idle_claim("data")]).await;
        lose_bundles(&w).await;

        let next = [config("a", "2"), deployment("web", "v1")];
        w.try_apply(&next, "").await.fails("--allow-destroy").says("PersistentVolumeClaim $N/data");
        w.try_apply(&next, "--allow-destroy").await.ok().says("found by their label");
        assert!(!w.has("Service/dropped").await && !w.has(CLAIM).await);

        lose_bundles(&w).await;
        w.trimtab("delete $N").await.ok().says("manifests of $N-2 are lost");
        assert!(!w.has("ConfigMap/a").await && !w.has("Deployment/web").await);
        assert!(w.has("ConfigMap/kept").await && w.has("ConfigMap/strangers").await);
    }
}

fn one_off_pods(count: usize) -> Vec<Value> {
    (0..count).map(|n| pod(&format!("{n:p>250}"), "v1")).collect()
}

#[tokio::test]
async fn more_runs_than_a_status_can_hold_are_refused_first() {
    let w = World::new().await;
    w.try_apply(&one_off_pods(4000), "").await.fails("the limit is 1280 KiB");
    assert!(!w.has(COD).await);
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn as_many_runs_as_the_limit_allows_roll_out() {
    let w = World::alone().await;
    let _controller = w.controller().await;
    let pods = Vec::from_iter(
        one_off_pods(3080).into_iter().map(|it| it.with("metadata.labels", Value::Null)),
    );
    w.try_apply(&pods, "--no-wait").await.ok();
    for count in (0..3080).step_by(200) {
        w.until("ClusterObjectSet/$N-1", |it| it.items("status.runs").len() > count).await;
    }
    w.rolled_out().await;
}

#[tokio::test]
async fn a_controller_recovers_from_a_restore_of_etcd() {
    for flags in ["--leader-elect=false", ""] {
        let w = World::alone().await;
        w.shorten_network_delays();
        w.set_delay(Delay::Lease, SHORT_LEASE);
        let _controller = w.replica(&w.user, flags);
        let release = |objects: &[Value]| cod(&[phase("all", objects)]);
        w.put(&release(&[config("a", "1"), config("b", "1")])).await;
        w.rolled_out().await;
        w.plane.back_up().await.unwrap();
        // Versions get far ahead of the backup's.
        for n in 0..200 {
            w.put(&config("noise", &n.to_string())).await;
        }
        w.put(&release(&[config("a", "2")])).await;
        w.gone("ConfigMap/b").await;

        w.plane.restore().await.unwrap();
        w.assert_repairs("ConfigMap/b").await;
        w.put(&release(&[config("a", "3")])).await;
        w.rolled_out().await;
        w.gone("ConfigMap/b").await;
    }
}

#[tokio::test]
async fn a_teardown_goes_on_once_a_broken_api_is_removed() {
    let w = World::alone().await;
    w.apply(&[namespace("$N-own"), config("a", "1").with("metadata.namespace", "$N-own")]).await;
    w.break_api("down.example.org").await;

    let _controller = w.controller().await;
    w.delete(COD).await;
    w.until("ClusterObjectSet/$N-1", |it| {
        it["status"].to_string().contains("down.example.org does not answer")
    })
    .await;
    w.delete("APIService/v1.down.example.org").await;
    w.until("Namespace/$N-own", |it| {
        it.is_null() || !it.at("metadata.deletionTimestamp").is_null()
    })
    .await;
}
