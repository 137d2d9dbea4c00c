//! What a release of 1,000 objects costs, by the API server's audit log.

use serde_json::{Value, json};
use trimtab_testenv::{Request, Verb};

use crate::{objects::*, world::*};

/// The first `changed` ConfigMaps hold another value.
fn thousand(changed: usize) -> Vec<Value> {
    let one = |n: usize| {
        let name = format!("o{n}");
        match n {
            0..600 => config(&name, &format!("{n:04}{}", n < changed).repeat(128)),
            600..700 => secret(&name, json!({"key": name})),
            700..800 => object("v1", "ServiceAccount", &name, json!({})),
            800..900 => service(&name),
            900..950 => object("rbac.authorization.k8s.io/v1", "Role", &name, json!({})),
            _ => deployment(&name, "v1").with("spec.replicas", 0),
        }
    };
    (0..1000).map(one).collect()
}

#[track_caller]
fn assert_at_most(requests: &[Request], limit: usize) {
    let listed: Vec<_> = requests
        .iter()
        .filter(|it| !it.name.starts_with('o'))
        .map(|it| (it.verb, &it.uri))
        .collect();
    assert!(requests.len() <= limit, "{} is over {limit}: {listed:#?}", requests.len());
}

#[tokio::test]
async fn an_upgrade_costs_what_changed_and_an_idle_cluster_nothing() {
    let w = World::alone().await;
    let controller = w.controller().await;
    let mut audit = w.audit().await;
    w.apply(&thousand(0)).await;
    // The Lease is renewed by the clock, whatever is installed.
    let mut install = audit.take().await.unwrap();
    install.retain(|it| it.resource != "leases" || !it.is_write());
    assert_at_most(&install, 1100);

    w.apply(&thousand(10)).await;
    assert_at_most(&all_writes(&mut audit).await, 35);
    w.apply(&thousand(10)).await;
    assert_at_most(&all_writes(&mut audit).await, 0);
    w.trimtab("rollback $N").await.ok();
    assert_at_most(&all_writes(&mut audit).await, 35);

    // Three renewals of the Lease measure the idle time.
    for _ in 0..3 {
        let lease = w.get("Lease/trimtab-system/trimtab-rollouts").await;
        w.until("Lease/trimtab-system/trimtab-rollouts", |it| it["spec"] != lease["spec"]).await;
    }
    let mut idle = audit.take().await.unwrap();
    idle.retain(|it| it.resource != "leases" && it.verb != Verb::Watch);
    assert_at_most(&idle, 0);

    // The repair shows that the new controller has judged every object, since it waits for all lists.
    controller.terminate().await.unwrap();
    let _controller = w.controller().await;
    w.assert_repairs("ConfigMap/o0").await;
    w.event("DriftRepaired", "o0").await;
    let writes = all_writes(&mut audit).await;
    assert_eq!(writes.iter().map(|it| &*it.resource).collect::<Vec<_>>(), ["configmaps", "events"]);
}
