//! The state of releases, for people and for scripts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Serialize, Serializer};
use trimtab_object::{
    conditions,
    conditions::{Condition, Reason},
    live::PodHold,
    manifest::Operation,
};
use trimtab_rollout::{
    api::{
        Account, Available, ChartSource, GuardLevel, HeldLosses, Mode, ObjectCounts, ObservedPhase,
        Progressing, Ready, annotation, summary,
    },
    identity::{ApiScope, ReleaseId},
    names::record,
    records::{Records, SetRecord},
};

pub use trimtab_rollout::content::ObjectName;

use crate::{
    leader::Controller,
    state::{Assessment, State},
};

/// What lies behind an object's not being ready.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    /// The object in the way.
    pub object: ObjectName,
    /// What one of its Pods, or an event, says.
    pub text: String,
    /// The end of the log of a container that failed. Secret values are masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// Whether waiting cannot help.
    pub is_lasting: bool,
    /// Whether it is of the current template, and is no trouble that healthy Pods go through too.
    #[serde(skip)]
    pub is_failure: bool,
    /// `text`, less what a container may have had a hand in, so that it may be stored.
    #[serde(skip)]
    pub(crate) summary: String,
}

/// Whether a release's `guardData` is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum DataGuard {
    /// It is false.
    Off,
    /// It is in force.
    On,
    /// It is on, but the controller that runs is older than this program, and guards less.
    Ignored,
    /// It is on, but the Lease, which shows the controller's level, cannot be read.
    Unverified,
}

/// One release. It is serialized with its [assessment](Self::assess).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct Status {
    /// Its name.
    pub name: String,
    /// Whether it is cluster-wide, or in `namespace`.
    pub scope: ApiScope,
    /// The namespace of its objects that name none.
    pub namespace: Option<String>,
    /// The account as which its objects are written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<Account>,
    /// Its mode.
    pub mode: Mode,
    /// The number of its newest active revision.
    pub revision: Option<i64>,
    /// The number of the revision that serves: the last that completed, while it is active.
    pub serving_revision: Option<i64>,
    /// `true`, or when its pause ends.
    pub paused: Option<String>,
    /// The same for each object that is paused.
    pub paused_objects: BTreeMap<String, String>,
    /// Whether a controller keeps it repaired.
    pub has_controller: bool,
    /// When this was last known to be true, if it is a stored status that no controller keeps fresh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Time>,
    /// Its deployment's conditions. Sets that were written by hand have no deployment.
    pub conditions: Vec<Condition>,
    /// The first 50 steps that have not run.
    pub pending: Vec<String>,
    /// The number of all such steps.
    pub pending_count: i32,
    /// What `trimtab approve` takes.
    pub plan_hash: Option<String>,
    /// Whether its `guardData` is in force.
    pub data_guard: DataGuard,
    /// The steps that would lose data, and have not been allowed.
    pub held_losses: Option<HeldLosses>,
    /// Its revisions, the oldest first.
    pub revisions: Vec<RevisionStatus>,
    /// What Pods and events say of the objects that are in the way, the most telling first.
    pub causes: Vec<Cause>,
    /// The hash of its template, if that has rolled out.
    #[serde(skip)]
    pub rolled_out_template: Option<String>,
    /// The hash of its template if that has failed, or of the one that it was rolled back from.
    #[serde(skip)]
    pub failed_template: Option<String>,
    /// The hash of the template that is being rolled back, or will be if its rollout fails.
    #[serde(skip)]
    pub(crate) template_to_undo: Option<String>,
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Assessed<'a> {
            #[serde(flatten, serialize_with = "Status::serialize")]
            status: &'a Status,
            state: State,
            state_cause: String,
        }
        let Assessment { state, cause, .. } = self.assess();
        Assessed { status: self, state, state_cause: cause }.serialize(serializer)
    }
}

/// One revision.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionStatus {
    /// The name of its ClusterObjectSet or ObjectSet.
    pub name: String,
    /// Its number.
    pub revision: i64,
    /// Whether it is archived, with nothing left to remove.
    pub is_archived: bool,
    /// Whether it is the last that completed, and still active.
    pub is_serving: bool,
    /// The reason of its `Ready` condition.
    pub reason: String,
    /// That condition's message.
    pub detail: String,
    /// When it was made.
    pub created_at: Option<Time>,
    /// When it completed.
    pub completed_at: Option<Time>,
    /// `install`, `upgrade` or `rollback`.
    pub operation: Option<String>,
    /// For a rollback, the number of the revision that it undid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_of: Option<i64>,
    /// For a rollback, the number of the revision whose template it has, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_to: Option<i64>,
    /// What `--message` said.
    pub message: Option<String>,
    /// The chart that it was rendered from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<ChartSource>,
    /// The user whose command made it, as that command reported.
    pub applied_by: Option<String>,
    /// The commit from which a sync has made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Why it did not complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Its objects, while it is the newest.
    pub object_counts: Option<ObjectCounts>,
    /// Its phases.
    pub phases: Vec<ObservedPhase>,
}

impl RevisionStatus {
    fn new(records: &Records, set: &SetRecord) -> Self {
        let source = records.source(set).unwrap_or_default();
        let status = set.status.clone().unwrap_or_default();
        let ready = conditions::find(&status.conditions, Ready::TYPE);
        let note = |key| annotation(&set.metadata, key).map(str::to_owned);
        let is_rollback = set.operation() == Some(Operation::Rollback);
        Self {
            name: set.name().to_owned(),
            revision: set.spec.revision,
            is_archived: set.is_finished(),
            is_serving: records
                .serving()
                .is_some_and(|serving| serving.spec.revision == set.spec.revision),
            rollback_of: is_rollback.then_some(set.spec.revision - 1).filter(|number| *number > 0),
            rollback_to: records.rollback_target(set).filter(|_| is_rollback),
            reason: ready.map_or(Ready::Pending.as_str(), |ready| &ready.reason).to_owned(),
            detail: ready.map(|ready| ready.message.clone()).unwrap_or_default(),
            created_at: set.metadata.creation_timestamp.clone(),
            completed_at: status.completed_at,
            operation: note(record::OPERATION),
            message: note(record::MESSAGE),
            source: source.chart,
            applied_by: source.applied_by,
            commit: source.commit,
            failure: set.failure().map(str::to_owned),
            object_counts: status.object_counts,
            phases: status.observed_phases,
        }
    }
}

impl Status {
    pub(crate) fn new(id: &ReleaseId, records: &Records, controller: Controller) -> Self {
        let controller = controller.of(id, records);
        let status = records
            .deployment
            .as_ref()
            .and_then(|deployment| deployment.record.status.clone())
            .unwrap_or_default();
        let pauses = records.pauses();
        let now = Timestamp::now();
        let objects = pauses.objects.into_iter().filter(|(_, pause)| pause.holds_at(now));
        Self {
            name: id.name().to_owned(),
            scope: id.scope(),
            namespace: id.namespace().or(records.default_namespace()).map(str::to_owned),
            service_account: records.latest_spec().and_then(|spec| spec.service_account.clone()),
            mode: records.mode(),
            revision: records.newest().map(|set| set.spec.revision),
            serving_revision: records.serving().map(|set| set.spec.revision),
            paused: pauses.release.holds_at(now).then(|| pauses.release.to_string()),
            paused_objects: objects.map(|(id, pause)| (id, pause.to_string())).collect(),
            has_controller: controller.is_running(),
            as_of: None,
            data_guard: match controller {
                _ if records.guard_level() != GuardLevel::Everywhere => DataGuard::Off,
                Controller::Outdated => DataGuard::Ignored,
                Controller::Unknown => DataGuard::Unverified,
                Controller::Absent | Controller::Current => DataGuard::On,
            },
            held_losses: records.held_losses().cloned(),
            conditions: status.conditions,
            pending: status.pending,
            pending_count: status.pending_count,
            plan_hash: status.plan_hash,
            revisions: records.sets.iter().map(|set| RevisionStatus::new(records, set)).collect(),
            causes: Vec::new(),
            template_to_undo: records.current().and_then(|set| match set.undoes() {
                Some(undoes) => Some(undoes.template_hash),
                None => set
                    .template_hash()
                    .filter(|_| !set.is_completed() && records.rolls_back(set))
                    .map(str::to_owned),
            }),
            failed_template: records.newest().and_then(|set| match set.undoes() {
                Some(undoes) => Some(undoes.template_hash),
                None => set.failure().and(set.template_hash()).map(str::to_owned),
            }),
            rolled_out_template: (records.live_deployment())
                .filter(|_| records.has_rolled_out())
                .map(|deployment| deployment.hash.clone()),
        }
    }

    /// The status of records whose objects have not been looked at.
    pub(crate) fn stored(id: &ReleaseId, records: &Records, controller: Controller) -> Self {
        let status = Self::new(id, records, controller);
        let of_sets = records
            .sets
            .iter()
            .filter_map(|set| set.status.as_ref())
            .flat_map(|stored| &stored.conditions);
        let changed = status
            .conditions
            .iter()
            .chain(of_sets)
            .map(|condition| &condition.last_transition_time)
            .max();
        Self { as_of: changed.filter(|_| !status.has_controller).cloned(), ..status }
    }

    /// The name that calls and commands take: `NAME`, or `NAMESPACE/NAME`.
    pub fn id(&self) -> String {
        let namespace = self.namespace.as_deref().filter(|_| self.scope == ApiScope::Namespaced);
        ReleaseId::new(namespace, &self.name).to_string()
    }

    /// Its newest active revision.
    pub fn newest(&self) -> Option<&RevisionStatus> {
        self.revisions.iter().find(|revision| Some(revision.revision) == self.revision)
    }

    /// Its newest active revision, or in a teardown its last.
    pub fn latest(&self) -> Option<&RevisionStatus> {
        self.newest().or(self.revisions.last())
    }

    /// Whether its next revision waits for an approval, whatever else is going on.
    pub fn awaits_approval(&self) -> bool {
        self.reports(Progressing::AwaitingApproval)
    }

    pub(crate) fn reports<R: Reason>(&self, reason: R) -> bool {
        conditions::find(&self.conditions, R::TYPE)
            .is_some_and(|condition| condition.reason == reason.as_str())
    }

    /// A line for each workload of its newest revision whose Pods still run an earlier template, and
    /// will until someone acts.
    pub fn held_pods(&self) -> Vec<String> {
        let phases = self.newest().into_iter().flat_map(|revision| &revision.phases);
        let details = phases.flat_map(|phase| &phase.object_details);
        let noted = details.filter(|detail| PodHold::is_noted_in(&detail.message));
        noted.map(|detail| format!("{}: {}", ObjectName::from(detail), detail.message)).collect()
    }

    /// This status, less any claim on how the objects are now, since they could not be looked at.
    pub(crate) fn unchecked(mut self, why: &str) -> Self {
        let now = Timestamp::now();
        if !self.conditions.is_empty() {
            conditions::set(&mut self.conditions, Available::CannotBeChecked, why, None, now);
            conditions::set(&mut self.conditions, summary::Ready::CannotBeChecked, why, None, now);
        }
        let newest = self.revision;
        if let Some(newest) =
            self.revisions.iter_mut().find(|revision| Some(revision.revision) == newest)
        {
            newest.reason = Ready::CannotBeChecked.as_str().to_owned();
            newest.detail = why.to_owned();
        }
        self
    }

    /// What the release waits for.
    pub(crate) fn obstacle(&self) -> String {
        let progressing = conditions::find(&self.conditions, Progressing::TYPE);
        let unfinished = progressing.filter(|condition| {
            condition.reason != Progressing::NewClusterObjectSetProgressed.as_str()
        });
        let mut unsettled = self.revisions.iter().filter(|revision| {
            !revision.is_archived && revision.reason != Ready::AllObjectsReady.as_str()
        });
        let revision =
            || unsettled.next().map(|revision| format!("{}: {}", revision.name, revision.detail));
        unfinished.map(|condition| condition.message.clone()).or_else(revision).unwrap_or_else(
            || "the controller has not reported yet. Its log may say why".to_owned(),
        )
    }
}
