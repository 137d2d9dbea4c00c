//! Killing `stack apply`. `TRIMTAB_KILLS` sets how many kills there are.

use std::{collections::BTreeMap, time::Duration};

use tokio::sync::watch;
use trimtab_testenv::{Fate, Proxy};

use super::*;
use crate::scopes::*;

in_both_scopes!(a_kill_at_any_point_of_a_stack_leaves_what_a_second_run_finishes);

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// Three of the four releases, with their objects. In each version one has left, one has come, each
/// has another value, and the claim has moved.
fn version(number: usize, holder: usize) -> Vec<(&'static str, Vec<Value>)> {
    let release = |at: usize| {
        let name = NAMES[(number + at) % 4];
        let mut objects = vec![
            config(&format!("o-{name}"), &number.to_string()),
            config(&format!("o-{name}-{}", number % 2), "1"),
        ];
        objects.extend((at == holder).then(|| idle_claim("data")));
        (name, objects)
    };
    (0..3).map(release).collect()
}

async fn a_kill_at_any_point_of_a_stack_leaves_what_a_second_run_finishes(scope: ApiScope) {
    let kills = std::env::var("TRIMTAB_KILLS").map_or(8, |it| it.parse().unwrap());
    let w = World::alone().await.in_scope(scope).await;
    let (mut random, writes) = (fastrand::Rng::with_seed(1), watch::Sender::new(0));
    let counter = writes.clone();
    let count = move |method: &str, uri: &str| {
        if method != "GET" && !uri.contains("dryRun") && !uri.contains("reviews") {
            counter.send_modify(|count| *count += 1);
        }
        Fate::Pass
    };
    let proxy = Proxy::start(&w.user, count).await.unwrap();
    let (mut claim, mut length) = (None, 0);
    for number in 0..kills + 2 {
        let wanted = version(number, random.usize(..3));
        let needs = |at: usize| Vec::from_iter((at == 2).then_some(wanted[0].0));
        let releases = wanted
            .iter()
            .enumerate()
            .map(|(at, (name, objects))| release(&w, name, objects, &needs(at)));
        write(&w, &Vec::from_iter(releases));
        writes.send_replace(0);
        let mut context = format!("version {number}");
        // The second shows how many writes a run makes.
        if number < 2 {
            w.trimtab_as(proxy.user(), "stack apply --prune").await.ok();
            length = *writes.borrow();
        } else {
            let point = random.usize(1..=length);
            context += &format!(", killed at write {point} of {length}");
            let mut writes = writes.subscribe();
            let kill = async {
                drop(writes.wait_for(|it| *it >= point).await);
                // This lands the kill inside a write.
                tokio::time::sleep(Duration::from_micros(random.u64(..8000))).await;
            };
            tokio::select! {
                run = w.trimtab_as(proxy.user(), "stack apply --prune") => drop(run.ok()),
                () = kill => {}
            }
            println!("{context}");
            w.trimtab("stack apply --prune").await.ok();
        }

        let value =
            |it: &Value| (it.text("metadata.name").to_owned(), it.text("data.value").to_owned());
        let found = BTreeMap::from_iter(
            w.list("ConfigMap").await.iter().map(value).filter(|it| it.0.starts_with("o-")),
        );
        let objects =
            wanted.iter().flat_map(|(_, objects)| objects).filter(|it| it["kind"] == "ConfigMap");
        assert_eq!(found, objects.map(value).collect(), "{context}");
        let uid = w.get(CLAIM).await.uid().to_owned();
        assert!(w.is_intact(CLAIM).await && *claim.get_or_insert(uid.clone()) == uid, "{context}");
        let sets = w.list("ClusterObjectSet").await;
        let active = sets.iter().filter(|it| it.text("spec.lifecycleState") != "Archived");
        assert_eq!(
            (active.count(), w.list("ClusterObjectDeployment").await.len()),
            (3, 3),
            "{context}"
        );
        w.trimtab("stack apply --prune").await.ok().says("\n3 unchanged.");
    }
    w.trimtab("stack delete --allow-destroy").await.ok();
    assert!(!w.has(CLAIM).await && w.list("ClusterObjectSet").await.is_empty());
}
