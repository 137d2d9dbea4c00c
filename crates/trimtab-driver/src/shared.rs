//! The caches, watches and clients of one process.

use std::sync::Arc;

use kube::Client;
use tokio::sync::Semaphore;
use trimtab_client::{api::Health, events::Recorder};
use trimtab_object::event::Event;
use trimtab_rollout::{
    names,
    planner::Actor,
    records::{Record, Records},
};

use crate::{
    Discovery, Scope, Store,
    hub::{Hub, IdleWatch},
    metrics::Metrics,
    teams::Team,
};

/// How many releases are worked on at once. A request's time-out includes its wait for a turn, so with
/// thousands at once all would time out.
const PASSES: usize = 64;

/// What all the releases of one process share.
pub struct Shared {
    pub client: Client,
    pub store: Arc<Store>,
    pub discovery: Arc<Discovery>,
    pub hub: Arc<Hub>,
    recorder: Arc<Recorder>,
    pub actor: Actor,
    pub metrics: Metrics,
    /// Limits how many releases are worked on at once.
    pub(crate) passes: Arc<Semaphore>,
    /// The limits of one namespace. Set only in a cluster-wide controller, for namespaced releases.
    pub team: Option<Team>,
}

impl Shared {
    pub fn new(
        client: Client,
        discovery: Arc<Discovery>,
        scope: Scope,
        actor: Actor,
        identity: &str,
        health: &Health,
    ) -> Self {
        let idle_watch = match (actor, &scope) {
            (Actor::Command { .. }, Scope::Cluster | Scope::Namespaced(_)) => IdleWatch::Keep,
            _ => IdleWatch::Stop,
        };
        Self {
            hub: Arc::new(Hub::new(client.clone(), &scope, idle_watch, health)),
            store: Arc::new(Store::new(client.clone(), scope, health)),
            recorder: Arc::new(Recorder::new(client.clone(), names::CONTROLLER, identity)),
            team: None,
            passes: Arc::new(Semaphore::new(PASSES)),
            metrics: Metrics::default(),
            client,
            discovery,
            actor,
        }
    }

    /// For a viewer, who follows only these kinds of record and writes nothing.
    pub fn viewing(
        client: Client,
        discovery: Arc<Discovery>,
        scope: Scope,
        records: &'static [Record],
        health: &Health,
    ) -> Self {
        let store = Arc::new(Store::new(client.clone(), scope.clone(), health).viewing(records));
        Self { store, ..Self::new(client, discovery, scope, Actor::Viewer, "viewer", health) }
    }

    /// A copy for one namespace, with its own client and limits, on the same caches and watches.
    pub(crate) fn for_team(&self, client: Client, team: Team) -> Self {
        Self {
            client,
            team: Some(team),
            store: Arc::clone(&self.store),
            discovery: Arc::clone(&self.discovery),
            hub: Arc::clone(&self.hub),
            recorder: Arc::clone(&self.recorder),
            actor: self.actor,
            passes: Arc::clone(&self.passes),
            metrics: self.metrics.clone(),
        }
    }

    /// Publishes events about a release.
    pub async fn publish(&self, records: &Records, events: impl IntoIterator<Item = Event>) {
        let Some(regarding) = records.subject() else { return };
        for event in Vec::from_iter(events) {
            self.metrics.count(event.reason());
            self.recorder.publish(&regarding, &event).await;
        }
    }

    pub(crate) fn with_metrics(self, metrics: Metrics) -> Self {
        Self { metrics, ..self }
    }
}
