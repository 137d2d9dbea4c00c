//! A controller notices watches that are silent or behind, and mends them.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use trimtab_testenv::{Fate, Process, Proxy, Request, Verb};

use crate::{objects::*, relay::Relay, world::*};

async fn is_ready(controller: &Process) -> bool {
    controller.http("probes", "/readyz").await.unwrap().0 == 200
}

#[tokio::test]
async fn a_controller_whose_records_are_behind_brings_no_pruned_object_back() {
    let w = World::alone().await;
    w.apply(&[config("old", "1"), config("witness", "1")]).await;
    let rule = |_: &str, uri: &str| {
        let is_watch = uri.contains("/apis/trimtab.dev/") && uri.contains("watch=true");
        if is_watch { Fate::Withhold } else { Fate::Pass }
    };
    let proxy = Proxy::start(&w.other, rule).await.unwrap();
    let mut audit = w.plane.audit(&w.other).await.unwrap();
    w.set_delay(Delay::Watch, ENDLESS);
    // With no Lease to show for it, the command rolls the next revision out itself.
    let _controller = w.replica(proxy.user(), "--leader-elect=false");
    w.assert_repairs("ConfigMap/witness").await;
    audit.take().await.unwrap();
    w.apply(&[config("witness", "1")]).await;
    // One watch brings both deletions, in order.
    w.assert_repairs("ConfigMap/witness").await;
    let mut writes = audit.take().await.unwrap();
    // It has found out by name that it is behind, and not by waiting for its watch to die.
    let is_catching_up =
        |it: &Request| it.uri.contains("spec.group") && it.uri.contains("resourceVersion=0");
    assert!(writes.iter().any(is_catching_up), "{writes:?}");
    // It may help to prune. It must not make the object, or the revision that it has missed.
    writes.retain(|it| match it.verb {
        Verb::Patch => it.name == "old",
        verb => verb == Verb::Create && it.resource == "clusterobjectsets",
    });
    assert!(writes.is_empty() && !w.has("ConfigMap/old").await, "{writes:?}");
}

#[tokio::test]
async fn watches_that_a_proxy_withholds_are_noticed_and_mended() {
    let w = World::alone().await;
    w.apply(&[config("a", "1")]).await;
    w.shorten_network_delays();
    let is_withholding = Arc::new(AtomicBool::new(true));
    let flag = Arc::clone(&is_withholding);
    let rule = move |_: &str, uri: &str| {
        let is_watch = uri.contains("/configmaps") && uri.contains("watch=true");
        if is_watch && flag.load(Ordering::Relaxed) { Fate::Withhold } else { Fate::Pass }
    };
    let proxy = Proxy::start(&w.user, rule).await.unwrap();
    let controller = w.replica(proxy.user(), "");
    controller.printed("leading").await.unwrap();
    // The new revision shows that the controller has listed.
    w.apply(&[config("a", "2")]).await;

    w.assert_repairs("ConfigMap/a").await;
    let metrics = async || controller.http("metrics", "/metrics").await.unwrap().1;
    eventually(async || {
        let (code, why) = controller.http("probes", "/readyz").await.unwrap();
        code == 503 && why.contains("configmaps") && why.contains("silent")
    })
    .await;
    assert!(metrics().await.contains("trimtab_ready 0"));
    is_withholding.store(false, Ordering::Relaxed);
    eventually(async || is_ready(&controller).await && metrics().await.contains("trimtab_ready 1"))
        .await;
}

#[tokio::test]
async fn a_leader_is_back_after_every_connection_has_died() {
    let w = World::alone().await;
    let relay = Relay::start(&w).await;
    w.shorten_network_delays();
    w.set_delay(Delay::Lease, SHORT_LEASE);
    let controller = w.replica(&w.user, &format!("--kubeconfig {}", relay.kubeconfig));
    controller.printed("leading").await.unwrap();
    w.apply(&[config("a", "1")]).await;
    relay.silence_open();
    w.assert_repairs("ConfigMap/a").await;
}
