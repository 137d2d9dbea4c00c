//! Syncs: a controller that does what `stack apply` does, on each commit of a repository.
//!
//! It adds fetching, triggers and reporting to `trimtab-stack`, and has no planner of its own. A reconcile is quick, and
//! asks git nothing. It only steers two tasks of the sync's `session`, and reports what they have found:
//!
//! | Task | Modules |
//! |---|---|
//! | Poll and fetch | `source`, with `git`, and the `credentials` of the sync's Secrets |
//! | Render, check and roll out one commit | `attempt`. It stops before the first write, until the kit's gate has let the sync's one step run. `review` decides what waits for a person, and `waiting` stores that plan |
//! | Decide when to try again | `schedule`, which is pure, with the changes that `watches` sees |
//! | Report | `status`, which is pure, `metrics`, and `report` for the forge and the chat |
//!
//! This crate is internal, and may change in any release.

#![allow(missing_docs, reason = "only trimtab's own crates use this one")]
// The proof that a whole stack's rollout is `Send` goes deeper than the default allows.
#![recursion_limit = "256"]

pub mod api;
mod attempt;
mod credentials;
mod git;
mod metrics;
mod reconciler;
mod report;
mod review;
mod schedule;
mod session;
mod source;
mod status;
pub mod waiting;
mod watches;

use std::num::NonZeroUsize;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use trimtab_forge::webhook::{self, Home, Route};
use trimtab_kit::{
    Operator,
    manager::{Context, Controller, Watched},
};
use trimtab_object::names::SYSTEM_NAMESPACE;
use trimtab_rollout::api::{Mode, SyncId};

pub use self::git::check_url;

/// The controller's name, as `--controllers` takes it.
pub const CONTROLLER: &str = "syncs";

/// Whether a sync may act with the controller's own rights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accounts {
    Optional,
    Required,
}

/// What the flags of `trimtab run` say.
#[derive(Clone)]
pub struct Settings {
    /// The namespace whose StackSyncs are served. With none, ClusterStackSyncs are. No controller serves both, so no
    /// team's chart is rendered beside another's secrets.
    pub namespace: Option<String>,
    pub accounts: Accounts,
    pub max_in_flight: NonZeroUsize,
}

/// The controller of ClusterStackSyncs, or of one namespace's StackSyncs.
#[must_use]
pub struct Syncs {
    operator: Operator<reconciler::SyncReconciler>,
    namespace: Option<String>,
    webhooks: Mutex<Option<TcpListener>>,
}

impl Syncs {
    /// Webhooks are received on `webhooks`, at `/syncs/NAME` or `/syncs/NAMESPACE/NAME`.
    pub fn new(settings: Settings, webhooks: Option<TcpListener>) -> Self {
        let namespace = settings.namespace.clone();
        let resource = SyncId::resource_in(namespace.as_deref());
        let watched = if namespace.is_some() {
            Watched::Namespaced(resource)
        } else {
            Watched::Cluster(resource)
        };
        let operator =
            Operator::dynamic(CONTROLLER, watched, reconciler::SyncReconciler::new(settings));
        Self {
            operator: operator.own_mode(Mode::Approve.as_str()),
            namespace,
            webhooks: Mutex::new(webhooks),
        }
    }
}

impl Controller for Syncs {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn resources(&self) -> Vec<Watched> {
        self.operator.resources()
    }

    fn register(&self, registry: &mut Registry) {
        self.operator.register(registry);
    }

    fn serve(&self, cx: Context) -> BoxFuture<'static, ()> {
        let home = if self.namespace.is_some() { Home::Own } else { Home::Fixed(SYSTEM_NAMESPACE) };
        let route = Route {
            prefix: "/syncs",
            resource: SyncId::resource_in(self.namespace.as_deref()),
            home,
        };
        match self.webhooks.lock().take() {
            Some(listener) => Box::pin(webhook::serve(listener, route, cx)),
            None => Box::pin(async {}),
        }
    }

    fn run(&self, cx: Context) -> BoxFuture<'_, ()> {
        self.operator.run(cx)
    }
}
