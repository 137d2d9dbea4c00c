//! Many releases through one `Releases`, as a program that uses the library rolls them out.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde_json::Value;
use trimtab_input::{Input, Package};
use trimtab_release::{Deletion, Ending, Flags, Releases, Wait};
use trimtab_testenv::Verb;

use crate::{objects::*, world::*};

const WAIT: Wait = Wait::For(PATIENCE);

fn package(w: &World, name: &str, value: &str) -> Package {
    let objects = Value::from_iter([config(name, value), deployment(name, value)]);
    let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let mut input = Input::new();
    input.add_reader(name, list.to_string().as_bytes()).unwrap();
    input.package(name, &w.name).unwrap()
}

#[tokio::test]
async fn each_stage_of_a_rollout_can_be_the_last() {
    let w = World::new().await;
    let releases = Releases::new(w.user.client().await.unwrap(), "test");
    let (package, flags, limit) = (package(&w, &w.name, "v1"), Flags::default(), WAIT.begin());
    let prepare = async || releases.prepare(&package, &flags).await.unwrap();
    let check = async || prepare().await.check(limit, &mut |_| {}).await.unwrap();
    let commit = async || check().await.commit(&mut |_| {}).await.unwrap();

    drop((prepare().await, check().await));
    assert!(!w.has(COD).await);
    drop(commit().await);
    assert!(w.has(COD).await && !w.has("ConfigMap/$N").await);
    let (ending, _) = commit().await.follow(limit, &mut |_| {}).await.unwrap();
    assert!(ending == Ending::RolledOut && w.has("ConfigMap/$N").await);
}

async fn apply(w: &World, releases: &Releases, name: &str, value: &str) -> Ending {
    let package = package(w, name, value);
    releases.apply(&package, &Flags::default(), WAIT, &mut |_| {}).await.unwrap().0
}

/// Installs, upgrades and deletes five releases side by side. Returns the watches of each resource.
async fn watches_of_five_releases(w: &World) -> BTreeMap<String, usize> {
    let user = w.plane.admin("program").unwrap();
    let mut audit = w.plane.audit(&user).await.unwrap();
    let releases = Releases::new(user.client().await.unwrap(), "test").share_watches();
    let names = ["a", "b", "c", "d", "e"];
    for (value, ending) in
        [("v1", Ending::RolledOut), ("v2", Ending::RolledOut), ("v2", Ending::Unchanged)]
    {
        let endings = join_all(names.map(|name| apply(w, &releases, name, value))).await;
        assert_eq!(endings, [ending; 5]);
    }
    let delete = async |name| {
        assert_eq!(w.get(&format!("ConfigMap/{name}")).await["data"], config(name, "v2")["data"]);
        releases.delete(name, &Deletion::default(), WAIT, &mut |_| {}).await.unwrap();
        assert!(!w.has(&format!("Deployment/{name}")).await);
    };
    join_all(names.map(delete)).await;
    let mut watches = BTreeMap::new();
    for request in
        without_renewals(&mut audit).await.into_iter().filter(|it| it.verb == Verb::Watch)
    {
        *watches.entry(request.resource).or_default() += 1;
    }
    watches
}

fn counts(expected: &[(&str, usize)]) -> BTreeMap<String, usize> {
    expected.iter().map(|&(resource, count)| (resource.to_owned(), count)).collect()
}

#[tokio::test]
async fn releases_share_one_set_of_watches() {
    let w = World::alone().await;
    // Older witnesses are ConfigMaps too, and Secrets are watched by their two types.
    let records =
        [("leases", 1), ("clusterobjectdeployments", 1), ("clusterobjectsets", 1), ("secrets", 2)];
    let objects = [("configmaps", 2), ("deployments", 1)];
    assert_eq!(watches_of_five_releases(&w).await, counts(&[&records[..], &objects].concat()));

    // Behind a controller no object is watched, and the Lease only while some call waits.
    let _controller = w.controller().await;
    let mut watches = watches_of_five_releases(&w).await;
    watches.insert("leases".to_owned(), 1);
    assert_eq!(watches, counts(&[&records[..], &[("configmaps", 1)]].concat()));
}

#[tokio::test]
async fn two_calls_on_one_release_both_finish_though_watches_are_shared() {
    let w = World::new().await;
    let releases = Releases::new(w.user.client().await.unwrap(), "test").share_watches();
    let endings = join_all([0; 2].map(|_| apply(&w, &releases, &w.name, "v1"))).await;
    assert_eq!(endings, [Ending::RolledOut; 2]);
    assert_eq!(releases.status(&w.name).await.unwrap().revisions.len(), 1);
}
