//! What a run has left of one release, and how a reader finds that in the ConfigMaps.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use trimtab_client::api::{Collection, Query, RawObject};
use trimtab_object::names::SYSTEM_NAMESPACE;
use trimtab_release::Status;
use trimtab_rollout::{
    api::{ChartSource, annotation},
    identity::ReleaseId,
    names::record,
};

use crate::StackName;

/// How far the last run has come with a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunState {
    /// Its turn has not come or has not ended, or the run was cut off.
    Waiting,
    RolledOut,
    Observed,
    AwaitingApproval,
    Failed,
    Skipped,
}

/// What the last run has left of one release. A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastRun {
    pub state: RunState,
    /// The release that it was skipped behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind: Option<ReleaseId>,
    /// The hash of the template that the run had for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) template_hash: Option<String>,
    /// What it needs, while its own records may not say so yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<ReleaseId>,
    /// The chart that the run has for it, for as long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartSource>,
    /// When the run began.
    pub at: Timestamp,
}

impl LastRun {
    /// The same, with what has become of its rollout since the run stopped looking.
    #[must_use]
    pub fn in_view_of(self, status: Option<&Status>) -> Self {
        let is_open = matches!(
            self.state,
            RunState::Waiting | RunState::Observed | RunState::AwaitingApproval
        );
        let state = match status.filter(|_| is_open && self.template_hash.is_some()) {
            Some(status) if status.rolled_out_template == self.template_hash => RunState::RolledOut,
            Some(status) if status.failed_template == self.template_hash => RunState::Failed,
            _ => self.state,
        };
        Self { state, ..self }
    }

    /// Whether the run has left the release short of what it had for it, and that is still so.
    pub fn is_unfinished(&self, status: Option<&Status>) -> bool {
        let has_caught_up = self.template_hash.is_some()
            && status.is_some_and(|status| status.rolled_out_template == self.template_hash);
        match self.state {
            RunState::Skipped => true,
            RunState::Waiting | RunState::Failed => !has_caught_up,
            RunState::RolledOut | RunState::Observed | RunState::AwaitingApproval => false,
        }
    }

    /// Whether this says more than `stored` does. That an unchanged release has rolled out is no news. That
    /// one waits in another run is, since a reader tells by the time which entries are of the last run.
    pub(super) fn is_news(&self, stored: Option<&Self>) -> bool {
        match stored {
            _ if self.state == RunState::RolledOut => {
                stored.is_some_and(|stored| stored.state != self.state)
            }
            Some(stored) if self.state == RunState::Waiting => self != stored,
            Some(stored) => Self { at: stored.at, ..self.clone() } != *stored,
            None => true,
        }
    }
}

/// The entries of one ConfigMap, by their keys.
pub(super) type Entries = BTreeMap<String, LastRun>;

pub(super) fn entries(map: ConfigMap) -> Entries {
    let entry = |(key, text): (String, String)| Some((key, serde_json::from_str(&text).ok()?));
    map.data.into_iter().flatten().filter_map(entry).collect()
}

/// The key of a namespaced release in trimtab's own namespace, where its entry is a guest until its own
/// namespace exists. No release's name has a dot. It is a stored format.
pub(super) fn guest_key(release: &ReleaseId) -> String {
    release.to_string().replace('/', ".")
}

/// The release that a key stands for. A team's ConfigMap speaks only of that team's releases.
pub(super) fn release_of(home: &str, key: &str) -> Option<ReleaseId> {
    match ReleaseId::of_object(Some(home), key) {
        id if id.namespace().is_some() => Some(id),
        _ if home == SYSTEM_NAMESPACE => key.replace('.', "/").parse().ok(),
        _ => None,
    }
}

/// One ConfigMap of one stack, for a reader who follows those of all stacks.
pub struct JournalPage {
    pub stack: StackName,
    pub releases: Vec<(ReleaseId, LastRun)>,
}

impl JournalPage {
    /// The ConfigMaps of all stacks, in one namespace or in all.
    pub fn query(namespace: Option<&str>) -> Query {
        Query::new(Collection::of::<ConfigMap>(namespace)).labels(record::STACK_RUNS)
    }

    pub fn decode(object: &RawObject) -> Option<Self> {
        let map = object.decode::<ConfigMap>().ok()?;
        let stack = serde_json::from_str(annotation(&map.metadata, record::STACK)?).ok()?;
        let home = map.metadata.namespace.clone()?;
        let release = |(key, entry): (String, LastRun)| Some((release_of(&home, &key)?, entry));
        Some(Self { stack, releases: entries(map).into_iter().filter_map(release).collect() })
    }
}
