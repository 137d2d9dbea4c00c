//! The caches, watches and clients of one process.

use std::sync::Arc;

use kube::Client;
use trimtab_kit::{
    api::Health,
    events::{Event, Recorder},
};

use super::{
    Discovery, Scope, Store,
    hub::{Hub, Unused},
    metrics::Metrics,
};
use crate::{names, planner::Actor, records::Records};

/// What all the releases of one process share.
pub(crate) struct Shared {
    pub(crate) client: Client,
    pub(crate) store: Store,
    pub(crate) discovery: Arc<Discovery>,
    pub(super) hub: Hub,
    recorder: Recorder,
    pub(super) actor: Actor,
    pub(super) metrics: Metrics,
}

impl Shared {
    pub(crate) fn new(
        client: Client,
        discovery: Arc<Discovery>,
        scope: Scope,
        actor: Actor,
        identity: &str,
        health: &Health,
    ) -> Self {
        let unused = match (actor, &scope) {
            (Actor::Command { .. }, Scope::All) => Unused::Keep,
            _ => Unused::Stop,
        };
        Self {
            hub: Hub::new(client.clone(), &scope, unused, health),
            store: Store::new(client.clone(), scope, health),
            recorder: Recorder::new(client.clone(), names::CONTROLLER, identity),
            metrics: Metrics::default(),
            client,
            discovery,
            actor,
        }
    }

    /// Publishes events about a release.
    pub(crate) async fn publish(&self, records: &Records, events: impl IntoIterator<Item = Event>) {
        let Some(regarding) = records.subject() else { return };
        for event in Vec::from_iter(events) {
            self.metrics.count(event.reason());
            self.recorder.publish(&regarding, &event).await;
        }
    }

    pub(super) fn measured(self, metrics: Metrics) -> Self {
        Self { metrics, ..self }
    }
}
