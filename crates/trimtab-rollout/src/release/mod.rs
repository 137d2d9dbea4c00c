//! What people do to releases: apply, plan, inspect, roll back, pause and delete.
//!
//! While no controller holds the Lease, a call that changes a release drives it in this process.
//! There is no lock, so a call that was cut off is simply made again.

mod apply;
pub(crate) mod check;
mod control;
mod delete;
mod diagnose;
mod diff;
mod goal;
mod helm;
mod history;
pub(crate) mod intent;
mod prerequisites;
mod preview;
mod reading;
mod rehearsal;
mod report;
mod setup;
mod stages;
mod storing;
mod survey;
mod versions;
mod wait;

use std::{sync::Arc, time::Duration};

pub use delete::Objects;
pub use diff::FieldChange;
pub use history::{Difference, Secrets};
use kube::Client;
pub use preview::{PlannedChange, Preview};
pub use report::{Cause, DataGuard, ObjectName, RevisionStatus, Status};
pub use setup::is_downgrade;
use trimtab_kit::{api, lease::Lease};
use trimtab_object::catalog::Catalog;

pub use crate::planner::Verb;
use crate::{
    driver::{Bookkeeper, Discovery, Loader, Scope, Shared},
    identity::ReleaseId,
    input, names,
    planner::Actor,
    records::{Record, Records},
};

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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
    #[error("nothing was changed:{}", .0.iter().map(|it| format!("\n  - {it}")).collect::<String>())]
    Refused(Vec<String>),
    /// Someone else has changed the release meanwhile. Their change stands.
    #[error("{0} was superseded: someone else has changed it meanwhile, and their change stands")]
    Superseded(String),
    /// The work did not finish. The status says what is in the way.
    #[error("{why}")]
    #[non_exhaustive]
    Stuck {
        /// What happened, and what is in the way.
        why: String,
        /// The release at that moment.
        status: Box<Status>,
    },
}

trait Doing<T> {
    fn doing(self, what: impl Into<String>) -> Result<T, Error>;
}

impl<T> Doing<T> for Result<T, api::Error> {
    fn doing(self, what: impl Into<String>) -> Result<T, Error> {
        self.map_err(|error| Error::Request(what.into(), error))
    }
}

/// What a call tells of as it goes.
#[derive(Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Something that its user should know.
    Warning(&'a str),
    /// Something that it has done, or is about to.
    Note(&'a str),
    /// The release's latest state.
    Status(&'a Status),
}

/// Takes the [`Progress`] of a call.
pub type Listener<'a> = &'a mut (dyn FnMut(Progress<'_>) + Send);

/// How long a call waits for the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// Until the work is done, but no longer than this.
    For(Duration),
    /// Not for readiness. With no controller, it still writes what can be written at once.
    No,
}

/// The flags of a rollout. None of them is part of the template.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Flags {
    /// Take objects from Helm, kubectl or another release.
    pub adopt: bool,
    /// Write every phase at once.
    pub skip_gates: bool,
    /// Remove the fields that were added by hand.
    pub revert_edits: bool,
    /// Allow the losses of data that the call finds and reports. Any that appears later is held.
    pub allow_destroy: bool,
    /// If the rollout fails, roll out the last revision that completed.
    pub rollback_on_failure: bool,
    /// A note for the revision's history.
    pub message: Option<String>,
}

/// How a rollout ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum Ending {
    /// It completed, and what it replaced is gone.
    RolledOut,
    /// The template had rolled out already.
    Unchanged,
    /// It was not waited for.
    Started,
    /// The release is in Observe mode.
    Observed,
    /// Its plan must be approved first.
    AwaitingApproval,
}

/// The releases of one cluster.
pub struct Releases {
    client: Client,
    discovery: Arc<Discovery>,
    version: &'static str,
}

/// One release, for the length of a call.
struct Session {
    id: ReleaseId,
    shared: Arc<Shared>,
    lease: Lease,
    loader: Loader,
    /// As it seemed when the call began.
    controller: Controller,
}

/// Who holds the Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Controller {
    Absent,
    /// The Lease cannot be read. Two drivers at once are safe, so the call drives as if it were vacant.
    Unknown,
    /// One of format 1, which knows neither `guardData` nor what a rollback spares.
    Unguarding,
    Guarding,
}

impl Controller {
    async fn holding(lease: &Lease) -> Self {
        match lease.holder_level().await {
            Err(_) => Self::Unknown,
            Ok(None) => Self::Absent,
            Ok(Some(..names::GUARDING_LEVEL)) => Self::Unguarding,
            Ok(Some(_)) => Self::Guarding,
        }
    }

    fn is_running(self) -> bool {
        matches!(self, Self::Unguarding | Self::Guarding)
    }
}

impl Releases {
    /// `version` is the calling program's, for provenance.
    pub fn new(client: Client, version: &'static str) -> Self {
        Self { discovery: Arc::new(Discovery::new(client.clone())), client, version }
    }

    fn lease(&self) -> Lease {
        Lease::new(self.client.clone(), crate::SYSTEM_NAMESPACE, names::LEASE)
    }

    fn shared(&self, scope: Scope) -> Shared {
        let actor = Actor::Command { version: self.version };
        Shared::new(self.client.clone(), Arc::clone(&self.discovery), scope, actor, "command-line")
    }

    /// Reads these records of a release, which need not exist.
    async fn open(&self, name: &str, records: &[Record]) -> Result<Session, Error> {
        self.open_near(name, records, None).await
    }

    /// `home` is the namespace of the bundles that the caller is about to store.
    async fn open_near(
        &self,
        name: &str,
        records: &[Record],
        home: Option<&str>,
    ) -> Result<Session, Error> {
        // It goes into selectors, where other characters have a meaning.
        if name.is_empty()
            || !name
                .bytes()
                .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || b"-.".contains(&it))
        {
            return Err(Error::NotFound(format!("{name:?} cannot be the name of a release")));
        }
        let id = ReleaseId::new(name);
        let shared = Arc::new(self.shared(Scope::One(id.clone())));
        let lease = self.lease();
        // The revisions say where their bundles are. A good guess saves a round trip.
        let store = &shared.store;
        let guess = home.unwrap_or(crate::SYSTEM_NAMESPACE);
        store.set_home(Some(guess));
        let (bundles, others): (Vec<_>, Vec<_>) =
            records.iter().partition(|it| **it == Record::Bundle);
        let (read, mut guessed, controller) = futures::join!(
            store.read_once(&others),
            store.read_once(&bundles),
            Controller::holding(&lease)
        );
        read.doing(format!("read the release {name}"))?;
        let known = store.records(&id).unwrap_or_default();
        let template = known.deployment.iter().map(|it| &it.record.spec.template.spec);
        let specs = known.sets.iter().map(|set| &set.spec.content).chain(template);
        let homes: Vec<_> = specs.map(|it| it.home()).chain(home).collect();
        let newest = homes.last().copied().unwrap_or(guess);
        if store.set_home(Some(newest).filter(|_| homes.iter().all(|it| *it == newest))) {
            guessed = store.read_once(&bundles).await;
        }
        // A team may not look across namespaces. The controller collects what is elsewhere.
        if guessed.as_ref().is_err_and(api::Error::is_forbidden) && store.set_home(Some(newest)) {
            guessed = store.read_once(&bundles).await;
        }
        guessed.doing(format!("read the bundles of {name}"))?;

        Ok(Session { id, shared, lease, loader: Loader::default(), controller })
    }
}

const ALL_RECORDS: &[Record] = &[Record::Deployment, Record::Set, Record::Witness, Record::Bundle];
/// What someone who may not read Secrets can read.
const PUBLIC_RECORDS: &[Record] = &[Record::Deployment, Record::Set];

impl Session {
    /// Reads these records of the release afresh.
    async fn read(&self, records: &[Record]) -> Result<(), api::Error> {
        self.shared.store.read_once(records).await
    }

    fn bookkeeper(&self) -> Bookkeeper {
        Bookkeeper::new(&self.shared, &self.id)
    }

    fn records(&self) -> Result<Records, Error> {
        self.shared
            .store
            .records(&self.id)
            .map_err(|unknown| Error::Refused(vec![unknown.to_string()]))
    }

    /// The records of a release that must exist.
    fn existing(&self) -> Result<Records, Error> {
        let records = self.records()?;
        if records.deployment.is_none() && records.sets.is_empty() {
            return Err(Error::NotFound(format!(
                "there is no release {}. `trimtab list` shows those that exist",
                self.id
            )));
        }
        Ok(records)
    }

    async fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        self.shared.discovery.catalog(None).await.doing("discover the cluster's kinds")
    }
}
