//! Stacks: many releases from one file, each rolled out once what it needs is ready.
//!
//! [`Stack`] is the file. [`Stacks::prepare`] renders it, and the
//! [`PreparedStack`] is planned, saved or applied.
//!
//! This crate is internal, and may change in any release.

#![allow(missing_docs, reason = "only trimtab's own crates use this one")]

mod deleting;
mod file;
mod handover;
mod helmfile;
mod import;
mod members;
mod model;
mod packaging;
mod prepared;
mod redact;
mod rollout;
mod saved;
mod schedule;
mod selector;
#[cfg(test)]
mod tests;
mod values;

use std::time::Duration;

use serde::Serialize;
use trimtab_release::{Ending, Error, Flags, Objects, Preview, Progress, Releases, Status};

pub use self::{import::Imported, model::Stack, prepared::PreparedStack, saved::SavedStackPlan};

/// The stacks of one cluster.
pub struct Stacks {
    releases: Releases,
}

impl Stacks {
    /// The stacks whose members are among these releases.
    pub fn new(releases: Releases) -> Self {
        Self { releases }
    }

    /// A copy for the many calls of one command: see [`Releases::for_many`].
    async fn for_many(&self) -> Result<Self, Error> {
        self.releases.for_many().await.map(Self::new)
    }

    fn client(&self) -> &kube::Client {
        self.releases.client()
    }
}

/// How a stack is applied or deleted.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The flags of each release's rollout. `plan_hash` is the hash of the whole stack's plan.
    pub flags: Flags,
    /// Delete the releases that have left the file.
    pub prune: bool,
    /// What becomes of the objects of a release that is deleted, unless `flags` allow every loss.
    pub objects: Objects,
    /// The timeout for each release, in place of the one in the file.
    pub timeout: Option<Duration>,
    /// Wait only for the releases that another one needs.
    pub no_wait: bool,
}

/// What happens to one release.
#[derive(Debug)]
pub enum Event<'a> {
    /// Work on the release has begun.
    Started,
    /// The release's rollout or deletion reports progress.
    Progress(Progress<'a>),
    /// The release is done, has failed, or was skipped.
    Finished(&'a ReleaseOutcome),
}

/// A callback for events. Its first argument is the name of the release.
pub type Listener<'a> = &'a (dyn Fn(&str, Event<'_>) + Sync);

/// What has become of a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ReleaseEnding {
    /// The release has a new revision, which has completed.
    RolledOut,
    /// The release's template had rolled out already.
    Unchanged,
    /// The template had rolled out already, but objects were missing or had been changed, and were
    /// put back.
    Repaired,
    /// The rollout has begun, and was not waited for.
    Started,
    /// The release is in Observe mode.
    Observed,
    /// The release's plan must be approved first.
    AwaitingApproval,
    /// The release was deleted.
    Deleted,
    /// The release is not in the file any more, and is still installed.
    Left,
    /// The release's own rollout or deletion has failed.
    Failed,
    /// The release was not begun, because of another release.
    Skipped,
}

impl From<Ending> for ReleaseEnding {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::RolledOut => Self::RolledOut,
            Ending::Unchanged => Self::Unchanged,
            Ending::Started => Self::Started,
            Ending::Observed => Self::Observed,
            Ending::AwaitingApproval => Self::AwaitingApproval,
        }
    }
}

/// The result of applying or deleting a stack, for one release.
#[derive(Clone, Debug, Serialize)]
pub struct ReleaseOutcome {
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: String,
    /// What has become of the release.
    pub outcome: ReleaseEnding,
    /// The release's newest revision, if it has rolled one out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// The reason for the outcome, or details of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl ReleaseOutcome {
    fn new(name: impl ToString, outcome: ReleaseEnding, message: Option<String>) -> Self {
        Self { name: name.to_string(), outcome, revision: None, message }
    }

    /// Whether the releases that wait for this one may go ahead.
    fn unblocks_others(&self) -> bool {
        !matches!(
            self.outcome,
            ReleaseEnding::Failed | ReleaseEnding::Skipped | ReleaseEnding::AwaitingApproval
        )
    }
}

/// What a call would do to a stack.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StackPlan {
    /// The stack's name.
    pub name: String,
    /// What `--plan-hash` takes. There is none if a release's plan is incomplete.
    pub plan_hash: Option<String>,
    /// The plan of each release, in an order in which they can run.
    pub releases: Vec<ReleasePlan>,
}

/// What is done with a release of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Roll the release out, or repair it.
    Apply,
    /// Delete the release.
    Delete,
    /// Leave the release installed, though it is no longer in the file.
    Leave,
}

/// One release's part of a [`StackPlan`].
#[derive(Clone, Debug, Serialize)]
pub struct ReleasePlan {
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: String,
    /// What is done with the release.
    pub action: Action,
    /// The release's steps.
    #[serde(flatten)]
    pub preview: Preview,
}

/// A release of a stack, as it is now.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseState {
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: String,
    /// Whether the stack file lists the release.
    pub is_in_file: bool,
    /// `None` if the release is not installed.
    pub status: Option<Status>,
}
