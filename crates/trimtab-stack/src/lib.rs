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

    /// The same, for the many calls of one command: see [`Releases::for_many`].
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
    /// Those of each rollout. Their `plan_hash` is the whole stack's.
    pub flags: Flags,
    /// Delete the releases that have left the file.
    pub prune: bool,
    /// What becomes of the objects of a release that is deleted, unless `flags` allow every loss.
    pub objects: Objects,
    /// The time for each release, in place of the file's.
    pub timeout: Option<Duration>,
    /// Wait only for the releases that another one needs.
    pub no_wait: bool,
}

/// What happens to one release.
#[derive(Debug)]
pub enum Event<'a> {
    /// It has its turn.
    Started,
    /// What its call tells of.
    Progress(Progress<'a>),
    /// Its turn is over.
    Finished(&'a ReleaseOutcome),
}

/// Takes the name of a release, and what happens to it.
pub type Listener<'a> = &'a (dyn Fn(&str, Event<'_>) + Sync);

/// What has become of a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Outcome {
    /// It has a new revision, which has completed.
    RolledOut,
    /// Its template had rolled out already.
    Unchanged,
    /// The same, but the call has put back objects that were missing or had been changed.
    Repaired,
    /// It was not waited for.
    Started,
    /// It is in Observe mode.
    Observed,
    /// Its plan must be approved first.
    AwaitingApproval,
    /// It is gone.
    Deleted,
    /// It is not in the file any more, and is still installed.
    Left,
    /// Its own call has failed.
    Failed,
    /// It was not begun, because of another release.
    Skipped,
}

impl From<Ending> for Outcome {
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

/// One release's part of a call.
#[derive(Clone, Debug, Serialize)]
pub struct ReleaseOutcome {
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: String,
    /// What has become of it.
    pub outcome: Outcome,
    /// Its newest revision, if it has rolled one out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// Why, if that needs saying.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl ReleaseOutcome {
    fn new(name: impl ToString, outcome: Outcome, message: Option<String>) -> Self {
        Self { name: name.to_string(), outcome, revision: None, message }
    }

    /// Whether those that wait for it may go ahead.
    fn lets_others_go(&self) -> bool {
        !matches!(self.outcome, Outcome::Failed | Outcome::Skipped | Outcome::AwaitingApproval)
    }
}

/// What a call would do to a stack.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StackPlan {
    /// The stack.
    pub name: String,
    /// What `--plan-hash` takes. There is none if a release's plan is incomplete.
    pub plan_hash: Option<String>,
    /// In an order in which they can go.
    pub releases: Vec<ReleasePlan>,
}

/// What is done with a release of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// It is rolled out, or repaired.
    Apply,
    /// It is deleted.
    Delete,
    /// It has left the file, and stays.
    Leave,
}

/// One release's part of a [`StackPlan`].
#[derive(Clone, Debug, Serialize)]
pub struct ReleasePlan {
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: String,
    /// What is done with it.
    pub action: Action,
    /// Its steps.
    #[serde(flatten)]
    pub preview: Preview,
}

/// A release of a stack, as it is now.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseState {
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: String,
    /// Whether the file has it.
    pub is_in_file: bool,
    /// `None` if it is not installed.
    pub status: Option<Status>,
}
