//! What people do to releases: apply, plan, inspect, roll back, pause and delete.
//!
//! While no controller holds the Lease, a call that changes a release drives it in this process.
//! There is no lock, so a call that was cut off is simply made again.
//!
//! A call names a cluster-wide release as `NAME`, and a namespaced one as `NAMESPACE/NAME`.
//!
//! This crate is internal, and may change in any release.

#![allow(missing_docs, reason = "only trimtab's own crates use this one")]

mod apply;
pub mod check;
mod conceal;
mod control;
mod delete;
mod diagnose;
mod follow;
mod import;
pub mod monitor;
mod plan;
mod read;
mod session;
mod test_hooks;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use kube::Client;
use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_client::api;
use trimtab_driver::{Discovery, Surroundings};
use trimtab_input as input;
use trimtab_object::catalog::Catalog;
use trimtab_rollout::api::LossId;
pub use trimtab_rollout::{identity::ApiScope, planner::Verb};

use self::{
    apply::setup::KnownCrds,
    session::{ALL_RECORDS, PUBLIC_RECORDS, Session, leader::Controller, watches::Watches},
};
pub use self::{
    apply::{
        chart::StackChart,
        intent::Intent,
        setup::is_downgrade,
        stages::{Checked, Committed, Prepared},
    },
    check::{TO_ALLOW, permit},
    delete::{Deletion, Guarding, Hooks, Objects, TO_KEEP},
    import::helm::{decode as decode_helm_record, label as helm_label},
    plan::{
        diff::FieldChange,
        effects::{Effects, ImageChange},
        offline::plan_against,
        preview::{PlannedChange, Preview},
        saved::{Contents as SavedContents, SavedPlan, seal, unseal},
    },
    read::{
        footprint::{Access, Footprint, OwnedObjects, PendingChange},
        history::{Difference, Secrets},
        status::{Cause, DataGuard, ObjectName, RevisionStatus, Status},
    },
    session::{
        limit::{Limit, Wait},
        resolve::Resolved,
    },
    test_hooks::{TestOutcome, TestResult},
};

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no such release, revision or object.
    #[error("{0}")]
    NotFound(String),
    /// A request failed.
    #[error("could not {0}: {1}")]
    Request(String, api::Error),
    /// The input is at fault.
    #[error(transparent)]
    Input(#[from] input::Error),
    /// The call would fail or do harm, for these reasons. Nothing was changed.
    #[error("nothing was changed:{}", .0.iter().map(|why| format!("\n  - {why}")).collect::<String>())]
    Refused(Vec<String>),
    /// A saved plan no longer fits the cluster, for these reasons. Nothing was changed.
    #[error("the plan is stale, so nothing was changed. Plan again:{}", .0.iter().map(|why| format!("\n  - {why}")).collect::<String>())]
    Stale(Vec<String>),
    /// Someone else has changed the release meanwhile. Their change stands.
    #[error("{0} was superseded: someone else has changed it meanwhile, and their change stands")]
    Superseded(String),
    /// The time ran out before there was a rollout to report on. The call can be made again.
    #[error("{0}")]
    TimedOut(String),
    /// The work did not finish. The status says what is in the way.
    #[error("{why}")]
    Stuck {
        /// What happened, and what is in the way.
        why: String,
        /// The release at that moment.
        status: Box<Status>,
    },
}

/// Says what a request was for, in its error.
pub trait Doing<T> {
    /// `what` completes "could not".
    fn doing(self, what: impl Into<String>) -> Result<T, Error>;
}

impl<T> Doing<T> for Result<T, api::Error> {
    fn doing(self, what: impl Into<String>) -> Result<T, Error> {
        self.map_err(|error| Error::Request(what.into(), error))
    }
}

/// What a call reports while it runs.
#[derive(Debug)]
pub enum Progress<'a> {
    /// Something that the user should know.
    Warning(&'a str),
    /// Something that the call has done, or is about to do.
    Note(&'a str),
    /// The release's latest state.
    Status(&'a Status),
    /// Why an object is not ready, once that is known and again if it changes.
    Cause(&'a Cause),
    /// The call has put back an object that was missing or had been changed.
    Repaired(&'a ObjectName),
}

/// Takes the [`Progress`] of a call.
pub type Listener<'a> = &'a mut (dyn FnMut(Progress<'_>) + Send);

/// The flags of a rollout. None of them is part of the template.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    /// Take objects from Helm, kubectl or another release.
    pub adopt: bool,
    /// Write every phase at once.
    pub skip_gates: bool,
    /// Remove the fields that were added by hand.
    pub revert_edits: bool,
    /// Allow the losses of data that the call finds and reports. Any that appears later is held.
    pub allow_destroy: bool,
    /// Allow the losses of these ids.
    pub allow_losses: Vec<LossId>,
    /// If the rollout fails, roll out the last revision that completed.
    pub rollback_on_failure: bool,
    /// Like `rollback_on_failure`, and a first install that fails is deleted again. What it adopted is
    /// left, and so is what holds data.
    pub atomic: bool,
    /// Do not run the hooks of this rollout.
    pub no_hooks: bool,
    /// Delete what the revision drops at once, and not when it has completed.
    pub prune_first: bool,
    /// Fail once a new Pod has crashed, or been unable to start, for 15 seconds. What healthy Pods go
    /// through too gets 30: a failing readiness probe, and a wait for a node, a volume or a quota.
    pub fail_fast: bool,
    /// Like `fail_fast`, with this time for every cause.
    pub fail_fast_after: Option<std::time::Duration>,
    /// Apply only if the plan has this [hash](Preview::plan_hash).
    pub plan_hash: Option<String>,
    /// A note for the revision's history.
    pub message: Option<String>,
}

/// How a rollout ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Ending {
    /// The revision completed, and what it replaced is gone.
    RolledOut,
    /// The template had rolled out already.
    Unchanged,
    /// The call did not wait for the rollout.
    Started,
    /// The release is in Observe mode.
    Observed,
    /// The plan must be approved first.
    AwaitingApproval,
}

type WatchesByNamespace = HashMap<Option<String>, Arc<Watches>>;

/// The releases of one cluster.
#[derive(Clone)]
pub struct Releases {
    client: Client,
    discovery: Arc<Discovery>,
    version: &'static str,
    /// The watches that calls share, by the namespace of the releases. If unset, each call has its own.
    watches: Option<Arc<Mutex<WatchesByNamespace>>>,
    /// Who held the Lease when [`for_many`](Self::for_many) read the cluster-wide records for all calls.
    known_controller: Option<Controller>,
    /// The state of trimtab's CRDs, if calls share one check of them.
    crds: Option<Arc<KnownCrds>>,
    cache: Option<PathBuf>,
    surroundings: Arc<Surroundings>,
}

impl Releases {
    /// `version` is the calling program's, for provenance.
    pub fn new(client: Client, version: &'static str) -> Self {
        Self {
            discovery: Arc::new(Discovery::new(client.clone())),
            client,
            version,
            watches: None,
            known_controller: None,
            crds: None,
            cache: None,
            surroundings: Arc::default(),
        }
    }

    /// The client that all calls go through.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The kinds that the cluster serves, read after `since` if that is given.
    pub async fn catalog(&self, since: Option<Instant>) -> Result<Arc<Catalog>, api::Error> {
        self.discovery.catalog(since).await
    }

    /// The same releases, for plans and checks that count on what other releases will have done.
    pub fn within(&self, surroundings: Surroundings) -> Self {
        Self { surroundings: Arc::new(surroundings), ..self.clone() }
    }

    /// Lets [`package_chart`](Self::package_chart) note in this folder that a chart has rendered to what
    /// is stored. It holds digests and the paths of lookups, and can be deleted at any time.
    #[must_use]
    pub fn cache_in(self, folder: PathBuf) -> Self {
        Self { cache: Some(folder), ..self }
    }

    /// Lets the calls on these releases share one watch for each kind, however many run at once or
    /// in turn. That needs the right to list and watch in all namespaces, as a controller has.
    /// Namespaced releases share with those of their own namespace.
    #[must_use]
    pub fn share_watches(self) -> Self {
        Self { watches: Some(Arc::default()), ..self }
    }
}
