//! What every call takes and gives: its flags, its progress, how it ends, and its errors.

use trimtab_client::api;
use trimtab_input as input;
use trimtab_plan::Hold;
use trimtab_rollout::api::{FailFast, LossId, SyncId};

use crate::{
    planned::Planned,
    status::{Cause, ObjectName, Status},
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
    /// The gate holds the call's next step. The call can be made again once that has ended.
    #[error("{why}")]
    Held {
        /// What holds the step.
        hold: Hold,
        /// That as users read it, with what ends it.
        why: String,
    },
    /// Someone else has changed the release meanwhile. Their change stands.
    #[error("{0} was superseded: someone else has changed it meanwhile, and their change stands")]
    Superseded(String),
    /// Another tool has undone a step of the call.
    #[error("{0}")]
    Undone(String),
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
    /// Another tool goes on managing the objects, so the release may only observe them.
    pub beside: bool,
    /// Let a stack adopt objects that would then differ from what another tool wrote.
    pub allow_changes: bool,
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
    /// Apply only if the plan has this [hash](crate::Preview::plan_hash).
    pub plan_hash: Option<String>,
    /// A note for the revision's history.
    pub message: Option<String>,
    /// What the plan of the release's stack has found, if the call is a step of that.
    pub planned: Option<Planned>,
    /// The sync that makes the call, or for which a command plans.
    pub sync: Option<SyncId>,
}

impl Flags {
    /// The objects run already, so an unhealthy one is no reason to leave the rest with Helm.
    pub(crate) fn of_import() -> Self {
        Self { adopt: true, skip_gates: true, ..Self::default() }
    }
    /// How soon a troubled Pod fails the rollout, if the flags say.
    pub(crate) fn fail_fast(&self) -> Option<FailFast> {
        self.fail_fast_after.map(FailFast::After).or(self.fail_fast.then_some(FailFast::ByOutlook))
    }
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
