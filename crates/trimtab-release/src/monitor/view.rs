//! One release, as a page shows it.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Value, json};
use trimtab_object::live::Drift;
use trimtab_rollout::{
    identity::ReleaseId,
    knowledge::{Live, Seen},
    planner::{Blocker, Decision, ObjectState},
    records::Records,
};

use super::{Membership, MonitorState, Source, causes, mirror::Snapshot};
use crate::{
    leader::Controller,
    state::Assessment,
    status::{ObjectName, Status},
};

/// What a release's status rests on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Basis {
    /// A controller keeps the status current.
    Controller,
    /// No controller runs, so the status is worked out from the objects.
    Objects,
    /// The status is worked out from the objects, though a controller may run: the Lease cannot be read.
    ObjectsOnly,
    /// The status is the stored one, until the objects have been read.
    Loading,
    /// The status is the stored one, for this reason.
    Stored(String),
}

/// How close an object is to being ready, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// The object lets its phase complete.
    Ready,
    /// The object has not been written.
    Unwritten,
    /// The object could not be read.
    Unchecked,
    /// The object may yet become ready.
    NotReady,
    /// Something has to change first.
    Blocked,
}

/// One object of the newest revision.
#[derive(Clone, Debug)]
pub struct ObjectView {
    /// Which it is.
    pub name: ObjectName,
    /// Its phase.
    pub phase: Arc<str>,
    /// Whether it exists, or has run.
    pub is_present: bool,
    /// Whether it is as its manifest has it.
    pub is_synced: bool,
    /// Whether it is ready.
    pub standing: Standing,
    /// What is in its way, or else a note.
    pub message: Option<String>,
    /// The fields that someone has changed, and who.
    pub drift: Vec<Drift>,
    /// Why its write may not be made now.
    pub held: Option<String>,
    /// Whether it has Pods.
    pub is_workload: bool,
}

impl ObjectView {
    pub(super) fn all(records: &Records, decision: &Decision, live: &Live) -> Vec<Self> {
        let Some(newest) = records.newest() else { return Vec::new() };
        let held = decision.held_changes();
        let held = HashMap::<_, _>::from_iter(
            held.iter().map(|(change, hold)| ((&change.item.key, &change.phase), hold)),
        );
        let view = |state: &ObjectState| Self {
            name: ObjectName::of(&state.item),
            phase: Arc::clone(&state.phase),
            is_present: state.is_present,
            is_synced: state.is_synced,
            standing: match state.blocker {
                None => Standing::Ready,
                Some(Blocker::Unwritten) => Standing::Unwritten,
                Some(Blocker::Unknown) if !state.is_present => Standing::Unchecked,
                Some(Blocker::NotReady | Blocker::Retrying | Blocker::Unknown) => {
                    Standing::NotReady
                }
                Some(_) => Standing::Blocked,
            },
            message: state.message.clone(),
            drift: match live.seen(&state.item.key) {
                Seen::Present(verdict) => verdict.drift(&state.item.manifest).to_vec(),
                _ => Vec::new(),
            },
            held: held.get(&(&state.item.key, &state.phase)).map(ToString::to_string),
            is_workload: state.item.manifest.rules.has_pods(),
        };
        decision
            .notes
            .object_states
            .iter()
            .filter(|state| *state.revision == *newest.name())
            .map(view)
            .collect()
    }
}

/// What a plan or a diff of a release is made from. Once this differs, the plan or the diff is out of date.
#[derive(Clone, Debug, PartialEq)]
pub struct Version(Vec<Value>);

/// One release.
pub struct ReleaseView {
    pub id: ReleaseId,
    pub status: Status,
    /// The state of `status`, which is stale while the cluster cannot be followed.
    pub assessment: Assessment,
    /// What the status rests on.
    pub basis: Basis,
    /// The stack that it belongs to.
    pub stack: Option<Membership>,
    /// Whether the user may read its manifests.
    pub has_manifests: bool,
    pub(super) records: Records,
    snapshot: Option<Arc<Snapshot>>,
}

impl ReleaseView {
    pub(super) fn new(
        state: &MonitorState,
        source: &Source,
        id: &ReleaseId,
        records: Records,
    ) -> Self {
        let (controller, has_manifests) = (state.leases.controller(id), source.has_manifests);
        let snapshot = state.snapshots.lock().get(id).cloned();
        let stored = || Status::stored(id, &records, controller);
        // A controller knows more than the objects show: how its writes have gone.
        let (mut status, basis) = match &snapshot {
            _ if controller.of(id, &records).is_running() => (stored(), Basis::Controller),
            Some(Ok(snapshot)) => {
                let is_sure = controller.of(id, &records) == Controller::Absent;
                (
                    Status::new(id, &snapshot.records, controller),
                    if is_sure { Basis::Objects } else { Basis::ObjectsOnly },
                )
            }
            Some(Err(why)) => (stored(), Basis::Stored(why.clone())),
            None if has_manifests => (stored(), Basis::Loading),
            None => (
                stored(),
                Basis::Stored("you may not read the Secrets that hold its manifests".to_owned()),
            ),
        };
        causes::complete(&mut status, &records, state.findings.lock().get(id));
        let assessment = match state.outage() {
            Some(_) => status.assess().stale("the cluster cannot be reached"),
            None => status.assess(),
        };
        let (stack, snapshot) = (Membership::of(&records), snapshot.and_then(Result::ok));
        Self { id: id.clone(), status, assessment, basis, stack, has_manifests, records, snapshot }
    }

    /// Of the diff between two revisions. A release that is made again has the same numbers.
    pub fn version_of_diff(&self, revisions: [i64; 2]) -> Version {
        let sets = self.records.sets.iter().filter(|set| revisions.contains(&set.spec.revision));
        Version(sets.map(|set| json!(set.metadata.uid)).collect())
    }

    /// Of the plan that waits. Permissions and pauses are annotations, which change no generation.
    pub fn version_of_plan(&self) -> Version {
        let Status { plan_hash, pending, held_losses, .. } = &self.status;
        let deployment =
            self.records.deployment.iter().map(|deployment| &deployment.record.metadata);
        let intent = deployment
            .map(|metadata| json!([metadata.uid, metadata.generation, metadata.annotations]));
        Version(intent.chain([json!([plan_hash, pending, held_losses])]).collect())
    }

    /// The objects of the newest revision, in the order of writing. `None` until they have been read.
    pub fn objects(&self) -> Option<&[ObjectView]> {
        Some(&self.snapshot.as_ref()?.objects)
    }
}
