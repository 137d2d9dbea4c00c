//! The caches and watches that a call uses: its own, or those of all calls on one `Releases`.
//!
//! No task runs them. They make progress while some call waits for them, and end with the last owner.

use std::{collections::HashSet, convert::Infallible, sync::Arc};

use futures::{
    FutureExt, future,
    future::{BoxFuture, WeakShared},
};
use parking_lot::Mutex;
use trimtab_client::lease::Lease;
use trimtab_driver::Shared;
use trimtab_rollout::identity::ReleaseId;

type SharedFuture<T> = future::Shared<BoxFuture<'static, T>>;

pub(crate) struct Watches {
    shared: Arc<Shared>,
    records: SharedFuture<Infallible>,
    /// The watch of the Lease, while some call waits for the controller to stop.
    vacancy: Mutex<Option<WeakShared<BoxFuture<'static, ()>>>>,
    in_use: Mutex<HashSet<ReleaseId>>,
    is_closed: bool,
}

impl Watches {
    /// Makes no request: the watches start when a call first polls them.
    pub(crate) fn new(shared: Shared) -> Arc<Self> {
        let shared = Arc::new(shared);
        let followed = Arc::clone(&shared);
        let records = async move { followed.store.follow().await }.boxed().shared();
        Arc::new(Self {
            shared,
            records,
            vacancy: Mutex::default(),
            in_use: Mutex::default(),
            is_closed: false,
        })
    }

    /// A copy that refuses every subscription, so that each call uses its own watches.
    pub(crate) fn closed(&self) -> Arc<Self> {
        let (shared, records) = (Arc::clone(&self.shared), self.records.clone());
        Arc::new(Self {
            shared,
            records,
            vacancy: Mutex::default(),
            in_use: Mutex::default(),
            is_closed: true,
        })
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// `None` if the watches are closed, or another call uses them for this release. Each event is
    /// delivered once, so two calls would take each other's events.
    pub(crate) fn subscribe(self: &Arc<Self>, release: &ReleaseId) -> Option<Subscription> {
        let is_free = !self.is_closed && self.in_use.lock().insert(release.clone());
        is_free.then(|| Subscription { watches: Arc::clone(self), release: release.clone() })
    }
}

/// One call's use of the watches.
pub(crate) struct Subscription {
    watches: Arc<Watches>,
    release: ReleaseId,
}

impl Subscription {
    /// Subscribes to new watches that no other call uses.
    pub(crate) fn alone(shared: Shared, release: &ReleaseId) -> Self {
        Self { watches: Watches::new(shared), release: release.clone() }
    }

    pub(crate) fn shared(&self) -> Arc<Shared> {
        Arc::clone(&self.watches.shared)
    }

    /// Keeps the cached records current, for as long as it is polled.
    pub(crate) fn follow_records(&self) -> SharedFuture<Infallible> {
        self.watches.records.clone()
    }

    /// Ends once no controller holds the Lease.
    pub(crate) fn lease_vacancy(&self, lease: &Lease) -> SharedFuture<()> {
        let mut current = self.watches.vacancy.lock();
        let running = current
            .as_ref()
            .and_then(WeakShared::upgrade)
            .filter(|vacancy| vacancy.peek().is_none());
        running.unwrap_or_else(|| {
            let lease = lease.clone();
            let vacancy = async move { lease.vacant().await }.boxed().shared();
            *current = vacancy.downgrade();
            vacancy
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.watches.in_use.lock().remove(&self.release);
    }
}
