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
use trimtab_rollout::{identity::ReleaseId, names};

use super::MonitorState;
use crate::{leader, leader::Controller};

struct Holder {
    identity: String,
    controller: Controller,
    until: Instant,
}

#[derive(Default)]
struct State {
    /// By the namespace of the Lease.
    holders: BTreeMap<String, Holder>,
    /// Whether the Lease of the cluster's controller has been listed.
    is_known: bool,
}

#[derive(Default)]
pub(super) struct Leases(Mutex<State>);

impl Leases {
    pub(super) fn controller(&self, release: &ReleaseId) -> Controller {
        let state = self.0.lock();
        let holding = |namespace: &str| {
            let holder =
                state.holders.get(namespace).filter(|holder| Instant::now() < holder.until)?;
            Some(holder.controller)
        };
        let vacant = if state.is_known { Controller::Absent } else { Controller::Unknown };
        release
            .namespace()
            .into_iter()
            .chain([SYSTEM_NAMESPACE])
            .find_map(holding)
            .unwrap_or(vacant)
    }

    /// A summary of the Leases, for noticing when [`controller`](Self::controller) would answer
    /// differently.
    pub(super) fn held(&self) -> (bool, BTreeSet<String>) {
        let state = self.0.lock();
        let held = state.holders.iter().filter(|(_, holder)| Instant::now() < holder.until);
        (state.is_known, held.map(|(namespace, _)| namespace.clone()).collect())
    }

    /// Takes in a Lease from the watch. A renewal costs no request. For a new holder the Lease is read
    /// once, for its level and its last renewal.
    async fn take(&self, client: &Client, lease: &RawObject) {
        let namespace = lease.head().namespace.clone().unwrap_or_default();
        let spec = lease.decode::<Lease>().ok().and_then(|lease| lease.spec).unwrap_or_default();
        let seconds =
            spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0);
        let Some(identity) = spec.holder_identity.filter(|identity| !identity.is_empty()) else {
            return drop(self.0.lock().holders.remove(&namespace));
        };
        let known = self
            .0
            .lock()
            .holders
            .get(&namespace)
            .filter(|holder| holder.identity == identity)
            .map(|holder| holder.controller);
        let controller = match known {
            Some(controller) => controller,
            None => Controller::holding(&leader::lease(client, Some(&namespace))).await,
        };
        if controller.is_running() {
            let until = Instant::now() + Duration::from_secs(seconds);
            self.0.lock().holders.insert(namespace, Holder { identity, controller, until });
        }
    }
}

/// Follows the Leases of one namespace, or of all. It ends if that is forbidden.
async fn follow_in(client: &Client, namespace: Option<&str>, leases: &Leases) {
    let query = Query::new(Collection::of::<Lease>(namespace))
        .fields(format!("metadata.name={}", names::LEASE));
    let mut events = pin!(query.watch(client.clone()));
    while let Some(event) = events.next().await {
        match event {
            Event::Failed(error) if error.is_forbidden() => return,
            Event::Failed(_) => {}
            Event::Changed(lease) => leases.take(client, &lease).await,
            Event::Removed(lease) => {
                leases
                    .0
                    .lock()
                    .holders
                    .remove(lease.head().namespace.as_deref().unwrap_or_default());
            }
            Event::Listed(all, _) => {
                join_all(all.iter().map(|lease| leases.take(client, lease))).await;
                leases.0.lock().is_known |=
                    namespace.is_none_or(|namespace| namespace == SYSTEM_NAMESPACE);
            }
        }
    }
}

/// Follows every Lease, or if that is forbidden those of the cluster's controller and of `namespace`.
pub(super) async fn follow(client: Client, namespace: String, state: Arc<MonitorState>) {
    follow_in(&client, None, &state.leases).await;
    let nearest = BTreeSet::from([SYSTEM_NAMESPACE, &namespace]);
    join_all(
        nearest.into_iter().map(|namespace| follow_in(&client, Some(namespace), &state.leases)),
    )
    .await;
}
