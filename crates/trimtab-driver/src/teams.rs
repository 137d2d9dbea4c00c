//! Serving many namespaces from one controller. Each namespace (a team) gets a limited share of the
//! passes, requests and memory. A namespace that runs its own controller is left to that one.

use std::{
    collections::HashMap,
    num::NonZeroUsize,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};
use trimtab_client::api::{Collection, Event, Query, RawObject, limit_in_flight};
use trimtab_object::names::SYSTEM_NAMESPACE;
use trimtab_rollout::names;

use crate::Shared;

/// How many of one namespace's releases are worked on at once.
const PASSES: usize = 4;
/// One namespace may have the controller's limit of requests in flight, divided by this.
const IN_FLIGHT_DIVISOR: usize = 4;

/// Until when each namespace's own controller holds its Lease. `None` until they have been listed.
type Leases = Arc<Mutex<Option<HashMap<String, Instant>>>>;

/// One release's bytes in a total that several releases share. Dropping the share subtracts them.
#[derive(Default)]
pub struct MemoryShare {
    total: Arc<AtomicUsize>,
    own: usize,
}

impl MemoryShare {
    /// An empty share of the same total.
    pub fn new_sibling(&self) -> Self {
        Self { total: Arc::clone(&self.total), own: 0 }
    }

    /// Sets the size of this share, and returns the new total.
    pub fn set(&mut self, bytes: usize) -> usize {
        self.total.fetch_add(bytes, Ordering::Relaxed);
        let before = std::mem::replace(&mut self.own, bytes);
        self.total.fetch_sub(before, Ordering::Relaxed) - before
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// What the releases of one namespace share.
pub struct Team {
    namespace: String,
    leases: Leases,
    pub(crate) passes: Semaphore,
    pub memory: MemoryShare,
}

/// Whether this process drives a release, or leaves it to another.
pub enum Turn {
    Ours,
    /// Stand by until this time, or until there is news.
    Theirs(Option<Instant>),
}

impl Team {
    pub fn turn(&self) -> Turn {
        match self.leases.lock().as_ref().map(|leases| leases.get(&self.namespace)) {
            None => Turn::Theirs(None),
            Some(Some(end)) if Instant::now() < *end => Turn::Theirs(Some(*end)),
            Some(_) => Turn::Ours,
        }
    }
}

/// The namespaces that a cluster's controller serves.
pub(crate) struct Teams {
    shared: Arc<Shared>,
    in_flight: NonZeroUsize,
    leases: Leases,
    known: Mutex<HashMap<String, Weak<Shared>>>,
}

impl Teams {
    /// `in_flight` is the limit of the whole controller.
    pub(crate) fn new(shared: &Arc<Shared>, in_flight: NonZeroUsize) -> Self {
        let in_flight =
            NonZeroUsize::new(in_flight.get() / IN_FLIGHT_DIVISOR).unwrap_or(NonZeroUsize::MIN);
        let (leases, known) = Default::default();
        Self { shared: Arc::clone(shared), in_flight, leases, known }
    }

    /// The [`Shared`] for the releases of this namespace, with the namespace's own limits.
    pub(crate) fn shared(&self, namespace: &str) -> Arc<Shared> {
        let mut known = self.known.lock();
        known.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let team = Team {
                namespace: namespace.to_owned(),
                leases: Arc::clone(&self.leases),
                passes: Semaphore::new(PASSES),
                memory: MemoryShare::default(),
            };
            let client = limit_in_flight(self.shared.client.clone(), self.in_flight);
            let shared = Arc::new(self.shared.for_team(client, team));
            known.retain(|_, shared| shared.strong_count() > 0);
            known.insert(namespace.to_owned(), Arc::downgrade(&shared));
            shared
        })
    }

    /// Follows the Leases of every namespace, with one watch.
    pub(crate) async fn follow(&self) {
        let selector =
            format!("metadata.name={},metadata.namespace!={SYSTEM_NAMESPACE}", names::LEASE);
        let query = Query::new(Collection::of::<Lease>(None)).fields(selector);
        let mut events = pin!(query.watch(self.shared.client.clone()));
        while let Some(event) = events.next().await {
            self.handle_event(event);
        }
    }

    fn handle_event(&self, event: Event) {
        let mut known = self.leases.lock();
        let was_listed = known.is_some();
        let leases = known.get_or_insert_default();
        let freed = match event {
            Event::Changed(lease) if let Some((namespace, end)) = held_until(&lease) => {
                leases.insert(namespace, end);
                return;
            }
            Event::Changed(lease) | Event::Removed(lease) => {
                let namespace = lease.head().namespace.clone().unwrap_or_default();
                leases.remove(&namespace);
                vec![namespace]
            }
            // Two drivers at once are safe, so Leases that cannot be read hold nothing up.
            Event::Failed(_) if was_listed => return,
            Event::Failed(_) => Vec::from_iter(self.known.lock().keys().cloned()),
            Event::Listed(listed, _) => {
                *leases = listed.iter().filter_map(held_until).collect();
                Vec::from_iter(self.known.lock().keys().cloned())
            }
        };
        drop(known);
        freed.iter().for_each(|namespace| self.shared.store.wake_namespace(namespace));
    }
}

/// The namespace of a Lease that has just been seen, and when the Lease expires. `None` if nobody
/// holds it.
fn held_until(lease: &RawObject) -> Option<(String, Instant)> {
    let spec = lease.decode::<Lease>().ok()?.spec?;
    spec.holder_identity.filter(|holder| !holder.is_empty())?;
    let term = Duration::from_secs(spec.lease_duration_seconds?.try_into().ok()?);
    Some((lease.head().namespace.clone()?, Instant::now().checked_add(term)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_releases_of_a_namespace_count_towards_one_total_while_they_last() {
        let mut web = MemoryShare::default();
        let mut db = web.new_sibling();
        assert_eq!((web.set(5), db.set(7), web.set(1)), (5, 12, 8));
        drop(db);
        assert_eq!(web.set(1), 1);
    }
}
