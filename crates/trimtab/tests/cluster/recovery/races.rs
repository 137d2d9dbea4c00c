//! Commands that are cut off, or that race with each other.

use std::{
    slice::from_ref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::Value;
use tokio::sync::Notify;
use trimtab_testenv::{Fate, PodState, Proxy};

use crate::{objects::*, world::*};

#[tokio::test]
async fn a_killed_command_is_run_again_and_the_loser_of_a_race_changes_nothing() {
    let w = World::new().await;
    w.apply(&[config("old", "1")]).await;
    let upgrade = [deployment("web", "pending")];
    let killed = w.spawn(&w.user, &format!("apply $N -n $N -f {}", w.manifests(&upgrade)));
    w.until("Deployment/web", Value::is_object).await;
    drop(killed);
    w.node.set(PodState::healthy);
    w.apply(&upgrade).await.says("$N-2 has rolled out");
    assert!(!w.has("ConfigMap/old").await);

    w.node.set(by_image);
    let slow = deployment("web", "unready");
    let winner = async {
        w.until("Deployment/web", |it| it.at(CONTAINER)["image"] == "unready").await;
        w.apply(&[deployment("web", "v3")]).await
    };
    tokio::join!(w.try_apply(from_ref(&slow), "--rollback-on-failure"), winner)
        .0
        .fails("superseded");
    assert_eq!(w.get("Deployment/web").await.at(CONTAINER)["image"], "v3");
    assert_eq!(*w.get(COD).await.at("status.revision"), 4);
}

#[tokio::test]
async fn an_apply_that_loses_a_race_to_a_delete_is_superseded() {
    let w = World::new().await;
    w.apply(&[config("a", "1")]).await;
    // The update of the deployment is throttled until the delete is through.
    let (has_come, is_deleted) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(false)));
    let (come, deleted) = (Arc::clone(&has_come), Arc::clone(&is_deleted));
    let rule = move |method: &str, uri: &str| {
        if method != "PATCH"
            || !uri.contains("/clusterobjectdeployments/")
            || deleted.load(Ordering::Relaxed)
        {
            return Fate::Pass;
        }
        come.notify_one();
        Fate::Refuse(429)
    };
    let proxy = Proxy::start(&w.user, rule).await.unwrap();
    let apply = format!("apply $N -n $N -f {}", w.manifests(&[config("a", "2")]));
    let delete = async {
        has_come.notified().await;
        w.delete(COD).await;
        is_deleted.store(true, Ordering::Relaxed);
    };
    tokio::join!(w.trimtab_as(proxy.user(), &apply), delete).0.fails("superseded");
}
