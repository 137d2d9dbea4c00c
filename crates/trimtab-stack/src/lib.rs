//! Stacks: many releases from one file, each rolled out once what it needs is ready.
//!
//! A [`StackFile`] gives a [`Stack`] for each environment. [`Stacks::prepare`] renders one for its cluster, and
//! the [`Environments`] that have been prepared are planned, saved or applied.
//!
//! | Stage | Modules |
//! |---|---|
//! | Read the file | `source` and `file` (as it is written), `variables` and `scope` (what its strings mean), `resolving` and `model` (one environment), `lock`, `selector`, `reading` (all of it) |
//! | Render | `manifests` and `values` (a release's input), `rendering` (one release), `packaging` (each after its needs) |
//! | Observe | `members` and `roster` (the records), `preparing` (those, and what the file renders to), `succession` (the resources of Argo CD and Flux that have their objects) |
//! | For a sync | `synced` (which releases need work, and what a commit may touch) |
//! | Plan | [`planner`], and then `prepared` and `deleting`, which add each release's own plan. `saved` and `format2` keep that in a file |
//! | Gate and apply | [`run`], with the real `calls`. `rollout` plans again if it must, and `environments` takes one cluster after another |
//! | Report | `outcome`, `journal`, `status`, `redact` |
//! | The other commands | `versions` (`lock` and `outdated`), `testing` and `import` |
//!
//! This crate is internal, and may change in any release.

#![allow(missing_docs, reason = "only trimtab's own crates use this one")]

mod calls;
mod deleting;
mod environments;
mod file;
mod format2;
mod import;
mod journal;
mod lock;
mod manifests;
mod members;
mod model;
mod outcome;
mod packaging;
pub mod planner;
mod prepared;
mod preparing;
mod reading;
mod redact;
mod rendering;
mod resolving;
mod rollout;
mod roster;
pub mod run;
mod saved;
mod schedule;
mod scope;
mod selector;
mod source;
mod status;
mod succession;
mod synced;
mod testing;
#[cfg(test)]
mod tests;
mod values;
mod variables;
mod versions;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use trimtab_release::{Error, Flags, Objects, Preview, Progress, Releases};
use trimtab_rollout::identity::ReleaseId;

pub use self::{
    environments::{EnvironmentOutcome, Environments, Plans, in_environment},
    import::{Draft, GitOpsTool, Imported},
    journal::{JournalPage, LastRun, RunState},
    lock::LockedChart,
    model::Stack,
    outcome::{ReleaseEnding, ReleaseOutcome},
    prepared::PreparedStack,
    reading::StackFile,
    saved::{SavedPlans, SavedStackPlan},
    status::ReleaseState,
    synced::{Retry, Standing, Syncing},
    testing::ReleaseTests,
    variables::{UsedVariable, VariableSource},
    versions::{LockChange, Locked, Outdated, Update},
};

/// The stacks of one cluster.
pub struct Stacks {
    releases: Releases,
    cluster: String,
}

impl Stacks {
    /// The stacks whose members are among these releases. `cluster` is how plans name their cluster.
    pub fn new(releases: Releases, cluster: String) -> Self {
        Self { releases, cluster }
    }

    /// A copy for the many calls of one command: see [`Releases::for_many`].
    async fn for_many(&self) -> Result<Self, Error> {
        Ok(Self::new(self.releases.for_many().await?, self.cluster.clone()))
    }

    fn client(&self) -> &kube::Client {
        self.releases.client()
    }
}

/// What the cluster knows a stack by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StackName {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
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
    /// Set by [`for_sync`](Self::for_sync).
    pub sync: Option<Syncing>,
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

/// What a call would do to a stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StackPlan {
    /// The stack's name.
    pub name: String,
    pub environment: Option<String>,
    /// The kubeconfig context and the server.
    pub cluster: String,
    /// The variables that the plan rests on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<UsedVariable>,
    /// What `--plan-hash` takes. There is none if a release's plan is incomplete.
    pub plan_hash: Option<String>,
    /// The plan of each release, in an order in which they can run.
    pub releases: Vec<ReleasePlan>,
}

/// What is done with a release of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Roll the release out, or repair it.
    Apply,
    /// Roll the release out. What that changes is known only at its turn.
    Defer,
    /// Delete the release.
    Delete,
    /// Leave the release installed, though it is no longer in the file.
    Leave,
    /// Leave the release as it is, though its sync's repository has it otherwise.
    Hold,
}

/// One release's part of a [`StackPlan`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReleasePlan {
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: ReleaseId,
    /// The name that it has now, if the file gives it another.
    #[serde(rename = "renamedFrom", skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<ReleaseId>,
    /// What is done with the release.
    pub action: Action,
    /// Whether its first revision takes over objects that another tool has made.
    #[serde(default, rename = "isAdoption", skip_serializing_if = "std::ops::Not::not")]
    pub is_adoption: bool,
    /// The release's steps.
    #[serde(flatten)]
    pub preview: Preview,
}
