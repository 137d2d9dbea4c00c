//! What a sync's controller reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the sync has fetched, and what has become of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SyncStatus {
    #[serde(flatten)]
    pub common: trimtab_kit::Status,
    #[serde(flatten)]
    pub report: SyncReport,
}

/// A sync's own fields. One that is absent is written as null, which removes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncReport {
    /// Synced: the cluster is as the fetched commit has it. Differs: but for releases that are held on purpose.
    /// Waiting: for a person. Unreachable: the repository is, so nothing changes.
    pub state: Option<SyncState>,
    /// What is going on, or what is in the way.
    pub message: Option<String>,
    /// The stack's name, as its file gives it.
    pub stack: Option<String>,
    /// The latest commit that has been fetched.
    pub fetched_commit: Option<String>,
    /// The last commit that rolled out whole.
    pub applied_commit: Option<String>,
    /// The value of the annotation trimtab.dev/reconcile that this status answers.
    pub handled_request: Option<String>,
    /// The plan that is held.
    pub waiting: Option<Waiting>,
    /// How many releases the file has enabled.
    pub release_count: Option<i32>,
    /// The first 100 of the releases that the commit changes, or that differ from it. Those in trouble come first.
    #[serde(default)]
    pub releases: Vec<SyncedRelease>,
    /// The releases that have left the file, and are still installed.
    #[serde(default)]
    pub left: Vec<String>,
    /// The last 10 commits that were fetched, the newest first.
    #[serde(default)]
    pub commits: Vec<CommitRecord>,
}

/// A sync in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SyncState {
    Progressing,
    Synced,
    Differs,
    Waiting,
    Failed,
    Unreachable,
}

/// A plan that has not been applied. `trimtab sync plan` shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    /// What holds it: a pause, Observe mode, Approve mode, a loss of data, or that it prunes most releases.
    pub reason: Restraint,
    /// What spec.approvedPlan takes.
    pub plan_hash: String,
}

/// What holds a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Restraint {
    Paused,
    Observe,
    Approve,
    Loss,
    MassPrune,
}

impl Restraint {
    /// Whether an approval lets the plan go ahead.
    pub fn yields_to_approval(self) -> bool {
        !matches!(self, Self::Paused | Self::Observe)
    }
}

/// One release of the stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SyncedRelease {
    /// NAME, or NAMESPACE/NAME.
    pub name: String,
    /// What has become of it.
    pub state: ReleaseState,
    /// Why, or what it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What has become of a release, from the most pressing to the least.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum ReleaseState {
    Failed,
    Paused,
    AwaitingApproval,
    Skipped,
    RolledBack,
    Observed,
    RollingOut,
    Pending,
    RolledOut,
    Deleted,
}

/// One commit, and what has become of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommitRecord {
    /// Its id.
    pub commit: String,
    /// The first line of its message.
    pub subject: String,
    /// When the sync first saw it.
    pub fetched_at: Time,
    /// Superseded means that a newer commit came before this one had rolled out or failed.
    pub result: CommitResult,
    /// Why it has failed, or what it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The first 100 of the releases that it has rolled out or deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
}

/// What has become of a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CommitResult {
    Progressing,
    Waiting,
    Applied,
    Failed,
    Superseded,
}

trimtab_kit::reasons! {
    /// Whether nothing will get better without a person.
    pub enum Stalled {
        Stuck = True,
        NotStuck = False,
    }
}

/// A commit's id as people write it.
pub fn short(commit: &str) -> &str {
    commit.get(..8).unwrap_or(commit)
}
