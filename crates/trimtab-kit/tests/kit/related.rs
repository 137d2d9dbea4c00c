//! Related objects, events, and errors that are not retried.

use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::ResourceExt;
use serde_json::json;
use tokio::sync::watch;
use trimtab_kit::{BoxError, Context, Name, Operator, Permanent, Plan, Reconciler, events::Event};

use crate::{site::*, things::Thing};

/// Records the resource of each plan. One named `invalid` fails for good, and `flaky` fails.
#[derive(Clone, Default)]
struct Recorder(watch::Sender<Vec<String>>);

impl Recorder {
    async fn planned(&self, name: &str, times: usize) {
        let mut plans = self.0.subscribe();
        let done = plans.wait_for(|all| all.iter().filter(|it| *it == name).count() >= times);
        drop(tokio::time::timeout(PATIENCE, done).await.unwrap());
    }

    fn take(&self) -> Vec<String> {
        self.0.send_replace(Vec::new())
    }
}

impl Reconciler for Recorder {
    type Resource = Thing;
    type Connection = ();

    async fn connect(&self, _: &Thing, _: &Context) -> Result<(), BoxError> {
        Ok(())
    }

    async fn plan(&self, thing: &Thing, (): &(), cx: &Context) -> Result<Plan, BoxError> {
        self.0.send_modify(|it| it.push(thing.name_any()));
        match &*thing.name_any() {
            "invalid" => {
                cx.hide("hunter2");
                cx.publish(Event::warning("Check", "Nonsense", "hunter2 is no password"));
                Err(Permanent::new("it makes no sense").into())
            }
            "flaky" => Err("not now".into()),
            _ => Ok(Plan::new()),
        }
    }
}

#[tokio::test]
async fn a_related_object_reconciles_the_resources_that_it_concerns() {
    let (site, recorder) = (Site::new::<Thing>().await, Recorder::default());
    let operator = Operator::new("related", recorder.clone())
        .watches(|it: &ConfigMap| {
            Vec::from_iter(
                it.labels().get("for").map(|name| Name::new(it.namespace().as_deref(), name)),
            )
        })
        .refers_to::<ServiceAccount>(|it| {
            it.spec.items.iter().map(|name| Name::new(it.namespace().as_deref(), name)).collect()
        });
    let _running = site.start(operator, "1").await;
    for (name, items) in
        [("a", json!([])), ("b", json!([])), ("c", json!(["robot"])), ("bystander", json!([]))]
    {
        site.put(name, json!({}), json!({"items": items})).await;
        site.converged(name).await;
    }
    let label = |name: &str| json!({"metadata": {"name": "settings", "labels": {"for": name}}});
    let (settings, accounts) = (site.all::<ConfigMap>(), site.all::<ServiceAccount>());
    for (change, concerned) in [
        (settings.create(&label("a")), &["a"][..]),
        (settings.merge("settings", &label("b")), &["a", "b"]),
        (settings.delete("settings", &json!({})), &["b"]),
        (accounts.create(&json!({"metadata": {"name": "robot"}})), &["c"]),
    ] {
        assert!(!recorder.take().contains(&"bystander".to_owned()) || concerned == ["a"]);
        site.send(change).await;
        for name in concerned {
            recorder.planned(name, 1).await;
        }
    }
}

#[tokio::test]
async fn a_permanent_error_is_not_retried_and_an_event_is_published_all_the_same() {
    let (site, recorder) = (Site::new::<Thing>().await, Recorder::default());
    let _running = site.start(Operator::new("related", recorder.clone()), "1").await;
    site.put("invalid", json!({}), json!({})).await;
    assert_eq!(
        ready_message(&site.reaches("invalid", "PlanFailed", "PlanFailed").await),
        "it makes no sense"
    );
    assert_eq!(site.event("Nonsense").await["note"], "*** is no password");
    // Two retries of a later failure take longer than the first one of this would.
    site.put("flaky", json!({}), json!({})).await;
    recorder.planned("flaky", 3).await;
    assert_eq!(recorder.take().iter().filter(|it| *it == "invalid").count(), 1);
    site.put("invalid", json!({}), json!({"items": ["changed"]})).await;
    recorder.planned("invalid", 1).await;
}
