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

use crate::api::{Call, Collection};

const NOTE_LIMIT: usize = 1024;
const INSTANCE_LIMIT: usize = 128;

/// Writes events in a controller's name.
#[derive(Clone)]
pub struct Recorder {
    client: Client,
    controller: String,
    instance: String,
    falls_back: bool,
}

impl Recorder {
    /// `controller` is a qualified name, such as `example.org/buckets`. `instance` names the replica.
    pub fn new(client: Client, controller: &str, instance: &str) -> Self {
        Self {
            client,
            controller: controller.to_owned(),
            instance: shorten(instance, INSTANCE_LIMIT),
            falls_back: false,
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
        // The API server keeps the events of cluster-scoped resources in `default`.
        let namespace = regarding.namespace.as_deref().unwrap_or("default");
        let mut written = self.create(namespace, regarding, event).send(&self.client).await;
        if self.falls_back && written.as_ref().is_err_and(|error| error.is_namespace_terminating())
        {
            let own = self.client.default_namespace();
            written = self.create(own, regarding, event).send(&self.client).await;
        }
        if let Err(error) = written {
            tracing::warn!(name, %error, "cannot write an event");
        }
    }

    /// Writes an event whose namespace is being deleted in the controller's own namespace.
    pub fn outliving_namespaces(self) -> Self {
        Self { falls_back: true, ..self }
    }

    /// Whether the object's namespace is being deleted. A dry run tells, so this needs no right to namespaces.
    #[doc(hidden)]
    pub async fn is_namespace_terminating(&self, regarding: &ObjectReference) -> bool {
        let Some(namespace) = &regarding.namespace else { return false };
        let trial =
            self.create(namespace, regarding, &Event::normal("Reconcile", "Trial", "a dry run"));
        trial
            .dry_run()
            .send(&self.client)
            .await
            .is_err_and(|error| error.is_namespace_terminating())
    }

    fn create(&self, namespace: &str, regarding: &ObjectReference, event: &Event) -> Call {
        let name = regarding.name.as_deref().unwrap_or_default();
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
        Collection::of::<Stored>(Some(namespace)).create(&object)
    }
}
