//! Events, in `events.k8s.io`.
//!
//! kube's `Recorder` is not used: it merges events whose notes differ, and fails on a long note.

use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event as Stored},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::Client;
use serde_json::json;
#[doc(inline)]
pub use trimtab_object::event::Event;
use trimtab_object::shorten;

use crate::api::Collection;

const NOTE_LIMIT: usize = 1024;
const INSTANCE_LIMIT: usize = 128;

/// Writes events in a controller's name.
#[derive(Clone)]
pub struct Recorder {
    client: Client,
    controller: String,
    instance: String,
}

impl Recorder {
    /// `controller` is a qualified name, such as `example.org/buckets`. `instance` names the replica.
    pub fn new(client: Client, controller: &str, instance: &str) -> Self {
        Self {
            client,
            controller: controller.to_owned(),
            instance: shorten(instance, INSTANCE_LIMIT),
        }
    }

    /// Writes an event, and logs it. An event is advice, so a failure is only logged.
    pub async fn publish(&self, regarding: &ObjectReference, event: &Event) {
        let name = regarding.name.as_deref().unwrap_or_default();
        tracing::info!(
            name,
            namespace = regarding.namespace,
            reason = event.reason(),
            "{}",
            event.note()
        );
        let object = json!({
            "metadata": {"generateName": format!("{name}-")},
            "eventTime": MicroTime(Timestamp::now()),
            "type": event.type_(),
            "action": event.action(),
            "reason": event.reason(),
            "note": shorten(event.note(), NOTE_LIMIT),
            "regarding": regarding,
            "reportingController": self.controller,
            "reportingInstance": self.instance,
        });
        // The API server keeps the events of cluster-scoped resources in `default`.
        let events = Collection::of::<Stored>(regarding.namespace.as_deref().or(Some("default")));
        if let Err(error) = events.create(&object).send(&self.client).await {
            tracing::warn!(name, %error, "cannot write an event");
        }
    }
}
