//! Which controllers run, from watches of their Leases.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;
use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_client::api::{Collection, Event, Query, RawObject};
use trimtab_object::names::SYSTEM_NAMESPACE;
use trimtab_rollout::identity::ReleaseId;

use super::MonitorState;
use crate::leader::Controller;

struct Holder {
    identity: String,
    controller: Controller,
    until: Instant,
}

#[derive(Default)]
struct State {
    /// By the namespace of the Lease.
    holders: BTreeMap<String, Holder>,
    /// The namespaces whose Lease has been listed. `None` stands for all.
    listed: BTreeSet<Option<String>>,
}

/// The Leases of one name.
pub(super) struct Leases {
    name: &'static str,
    state: Mutex<State>,
}

impl Leases {
    pub(super) fn new(name: &'static str) -> Self {
        Self { name, state: Mutex::default() }
    }

    /// Who holds the Lease of this namespace.
    pub(super) fn holder(&self, namespace: &str) -> Controller {
        let State { holders, listed } = &*self.state.lock();
        match holders.get(namespace).filter(|holder| Instant::now() < holder.until) {
            Some(holder) => holder.controller,
            None if listed.contains(&None) || listed.contains(&Some(namespace.to_owned())) => {
                Controller::Absent
            }
            None => Controller::Unknown,
        }
    }

    /// A namespace's own controller comes before the cluster's.
    pub(super) fn controller(&self, release: &ReleaseId) -> Controller {
        let own = release.namespace().map(|namespace| self.holder(namespace));
        own.filter(|controller| controller.is_running())
            .unwrap_or_else(|| self.holder(SYSTEM_NAMESPACE))
    }

    /// A summary of the Leases, for noticing when [`holder`](Self::holder) would answer differently.
    pub(super) fn held(&self) -> (usize, BTreeSet<String>) {
        let state = self.state.lock();
        let held = state.holders.iter().filter(|(_, holder)| Instant::now() < holder.until);
        (state.listed.len(), held.map(|(namespace, _)| namespace.clone()).collect())
    }

    /// Takes in a Lease from the watch. A renewal costs no request. For a new holder the Lease is read
    /// once, for its level and its last renewal.
    async fn take(&self, client: &Client, lease: &RawObject) {
        let namespace = lease.head().namespace.clone().unwrap_or_default();
        let spec = lease.decode::<Lease>().ok().and_then(|lease| lease.spec).unwrap_or_default();
        let seconds =
            spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0);
        let Some(identity) = spec.holder_identity.filter(|identity| !identity.is_empty()) else {
            return drop(self.state.lock().holders.remove(&namespace));
        };
        let known = self
            .state
            .lock()
            .holders
            .get(&namespace)
            .filter(|holder| holder.identity == identity)
            .map(|holder| holder.controller);
        let controller = match known {
            Some(controller) => controller,
            None => {
                Controller::holding(&trimtab_client::lease::Lease::new(
                    client.clone(),
                    &namespace,
                    self.name,
                ))
                .await
            }
        };
        if controller.is_running() {
            let until = Instant::now() + Duration::from_secs(seconds);
            self.state.lock().holders.insert(namespace, Holder { identity, controller, until });
        }
    }
}

/// Follows the Leases of one namespace, or of all. It ends if that is forbidden.
async fn follow_in(client: &Client, namespace: Option<&str>, leases: &Leases) {
    let query = Query::new(Collection::of::<Lease>(namespace))
        .fields(format!("metadata.name={}", leases.name));
    let mut events = pin!(query.watch(client.clone()));
    while let Some(event) = events.next().await {
        match event {
            Event::Failed(error) if error.is_forbidden() => return,
            Event::Failed(_) => {}
            Event::Changed(lease) => leases.take(client, &lease).await,
            Event::Removed(lease) => {
                leases
                    .state
                    .lock()
                    .holders
                    .remove(lease.head().namespace.as_deref().unwrap_or_default());
            }
            Event::Listed(all, _) => {
                join_all(all.iter().map(|lease| leases.take(client, lease))).await;
                leases.state.lock().listed.insert(namespace.map(str::to_owned));
            }
        }
    }
}

/// Follows every Lease, or if that is forbidden those of the cluster's controller and of `namespace`.
pub(super) async fn follow(client: Client, namespace: String, state: Arc<MonitorState>) {
    let (client, nearest) = (&client, &BTreeSet::from([SYSTEM_NAMESPACE, &namespace]));
    let follow = |leases| async move {
        follow_in(client, None, leases).await;
        let watches = Vec::from_iter(
            nearest.iter().map(|namespace| follow_in(client, Some(namespace), leases)),
        );
        join_all(watches).await;
    };
    futures::join!(follow(&state.leases), follow(&state.sync_leases));
}
