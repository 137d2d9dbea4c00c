//! What a prune or a teardown keeps, and what it waits for.

use serde_json::{Value, json};

use crate::{objects::*, world::*};

#[tokio::test]
async fn what_holds_a_wanted_or_kept_object_is_kept() {
    let w = World::new().await;
    let wanted = [config("a", "1").with("metadata.namespace", "$N-a"), widget("w", json!({}))];
    let kept = config("b", "1")
        .with("metadata.namespace", "$N-b")
        .annotated("helm.sh/resource-policy", "keep");
    w.apply(&[&wanted[..], &[kept, namespace("$N-a"), namespace("$N-b"), crd(json!({}))]].concat())
        .await;
    let mut audit = w.audit().await;
    w.try_apply(&wanted, "--allow-destroy")
        .await
        .ok()
        .says("keep Namespace $N-a")
        .says("keep Namespace $N-b")
        .says("keep CustomResourceDefinition");
    assert!(!managed_writes(&mut audit).await.iter().any(|it| it.starts_with("Delete")));
}

#[tokio::test]
async fn an_api_that_is_down_is_unknown_and_stops_no_other_kind() {
    let w = World::alone().await;
    w.break_api("down.example.com").await;
    w.apply(&[config("a", "1"), config("b", "1")]).await;
    w.apply(&[config("a", "2")]).await;
    assert!(!w.has("ConfigMap/b").await);

    let own = [config("a", "3"), object("down.example.com/v1", "Gadget", "g", json!({}))];
    w.apply_times_out(&own, "", &["down.example.com does not answer"]).await;
    assert_eq!(w.get("ConfigMap/a").await.text("data.value"), "3");
    assert_eq!(
        w.get("ClusterObjectSet/$N-3").await.text("status.observedPhases.1.status"),
        "Unknown"
    );
}

#[tokio::test]
async fn what_is_terminating_is_waited_for_and_made_again() {
    for (deleted, place) in [("ConfigMap/a", "$N"), ("Namespace/$N-b", "$N-b")] {
        let w = World::controlled().await;
        let reference = format!("ConfigMap/{place}/a");
        let objects = [namespace("$N-b"), config("a", "1").with("metadata.namespace", place)];
        w.apply(&objects).await;
        let old =
            w.patch(&reference, json!({"metadata": {"finalizers": ["example.org/hold"]}})).await;
        w.delete(deleted).await;
        w.until("ClusterObjectSet/$N-1", |it| {
            it.condition("Ready").text("message").contains("example.org/hold")
        })
        .await;
        w.patch(&reference, json!({"metadata": {"finalizers": null}})).await;
        w.until(&reference, |it: &Value| it.is_object() && it.uid() != old.uid()).await;
    }
}
