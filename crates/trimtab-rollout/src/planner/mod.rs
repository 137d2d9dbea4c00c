//! The planner of one group: a pure function from what is known to what should be done.
//!
//! It returns every step that the group needs, held or not, and every status. It acts only on
//! stored statuses, so nothing is written on the strength of a fact that a crash would lose. It
//! names no kind of object.

mod chores;
mod deployment;
mod finding;
mod retire;
mod rollout;
mod runs;
mod status;
mod step;

use std::{collections::HashMap, sync::Arc};

pub(crate) use chores::{Chore, Record, copied_controls, due as chores_due};
pub(crate) use finding::may_replace;
use jiff::Timestamp;
use kube::{ResourceExt, core::ObjectMeta};
pub(crate) use status::some_of;
pub use step::Verb;
pub(crate) use step::{Change, Cluster, Step, Work};
use trimtab_kit::events::Event;
use trimtab_plan::{Gate, Hold, Plan};

use crate::{
    api::{
        ClusterObjectDeployment, ClusterObjectDeploymentStatus, ClusterObjectSet,
        ClusterObjectSetStatus, Directive, Mode, ObservedPhase, Pauses, PhaseStatus, annotation,
    },
    content::{Content, Problem},
    key::Key,
    live::{Live, Verdict},
    names::record,
};

/// A deployment, with its template's hash.
#[derive(Clone, Debug)]
pub(crate) struct Deployment {
    pub(crate) record: Arc<ClusterObjectDeployment>,
    pub(crate) hash: String,
}

impl Deployment {
    pub(crate) fn new(record: ClusterObjectDeployment) -> Self {
        Self { hash: record.spec.template.hash(), record: Arc::new(record) }
    }

    pub(crate) fn directive(&self) -> Option<Directive> {
        Directive::of(&self.record.metadata, &self.hash)
    }
}

/// What the API server stores for one group.
#[derive(Clone, Debug, Default)]
pub(crate) struct Records {
    pub(crate) deployment: Option<Deployment>,
    /// In ascending order.
    pub(crate) sets: Vec<Arc<ClusterObjectSet>>,
    pub(crate) witnesses: Vec<Arc<ObjectMeta>>,
    pub(crate) bundles: Vec<Arc<ObjectMeta>>,
}

/// The newest revision's uid, the latest command's id, and how many revisions are active. After a
/// change everything gets a new try, and a teardown does not rest on what was read before it began.
pub(crate) type Attempt = (Option<String>, Option<String>, usize);

impl Records {
    pub(crate) fn attempt(&self) -> Attempt {
        let directive = self.live_deployment().and_then(Deployment::directive).map(|it| it.id);
        let active = self.sets.iter().filter(|set| set.is_active()).count();
        (self.newest().and_then(|set| set.uid()), directive, active)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.deployment.is_none()
            && self.sets.is_empty()
            && self.witnesses.is_empty()
            && self.bundles.is_empty()
    }

    /// Whether these are the very records of `other`.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let deployment = |it: &Self| it.deployment.as_ref().map(|it| Arc::as_ptr(&it.record));
        let others =
            |it: &Self| Vec::from_iter(it.witnesses.iter().chain(&it.bundles).map(Arc::as_ptr));
        deployment(self) == deployment(other)
            && self.sets.iter().map(Arc::as_ptr).eq(other.sets.iter().map(Arc::as_ptr))
            && others(self) == others(other)
    }

    /// The deployment, unless it is being deleted.
    pub(crate) fn live_deployment(&self) -> Option<&Deployment> {
        self.deployment.as_ref().filter(|it| it.record.metadata.deletion_timestamp.is_none())
    }

    pub(crate) fn newest(&self) -> Option<&Arc<ClusterObjectSet>> {
        self.sets.iter().rfind(|set| set.is_active())
    }

    /// The revision of the live deployment's template.
    pub(crate) fn current(&self) -> Option<&Arc<ClusterObjectSet>> {
        let hash = &self.live_deployment()?.hash;
        self.newest().filter(|set| set.template_hash() == Some(hash))
    }

    pub(crate) fn lacks_revision(&self) -> bool {
        self.live_deployment().is_some() && self.current().is_none()
    }

    /// Whose annotations say whether writes are paused: the deployment's, or their copy.
    fn controls(&self) -> Option<&ObjectMeta> {
        let last = || self.sets.iter().rfind(|set| !set.is_finished()).map(|set| &set.metadata);
        self.deployment.as_ref().map(|it| &it.record.metadata).or_else(last)
    }

    pub(crate) fn pauses(&self) -> Pauses {
        self.controls().map(Pauses::of).unwrap_or_default()
    }

    pub(crate) fn mode(&self) -> Mode {
        let copied = self.controls().and_then(|it| annotation(it, record::MODE));
        match &self.deployment {
            Some(deployment) => deployment.record.spec.mode,
            None if copied == Some(Mode::Observe.as_str()) => Mode::Observe,
            None => Mode::Enforce,
        }
    }
}

/// A set that is not finished, with its objects.
#[derive(Clone, Debug)]
pub(crate) struct Revision {
    pub(crate) set: Arc<ClusterObjectSet>,
    pub(crate) content: Arc<Content>,
}

impl Revision {
    fn name(&self) -> &str {
        self.set.metadata.name.as_deref().unwrap_or_default()
    }

    fn number(&self) -> i64 {
        self.set.spec.revision
    }

    fn is_phase_completed(&self, phase: usize) -> bool {
        let stored = || self.set.status.as_ref()?.phase(&self.content.phases.get(phase)?.name);
        stored().is_some_and(|phase| phase.completed_at.is_some())
    }

    /// Why the objects of a phase cannot be trusted.
    fn problem(&self, phase: usize) -> Option<Problem> {
        let phase = self.content.phases.get(phase)?;
        let recorded =
            self.set.status.as_ref().and_then(|it| it.phase(&phase.name)?.digest.as_ref());
        match (&phase.digest, recorded) {
            (Err(problem), _) => Some(problem.clone()),
            (Ok(digest), Some(recorded)) if digest != recorded => Some(Problem::Invalid(format!(
                "a Secret of the phase {} no longer holds what it did: put the old one back, or make a new revision",
                phase.name
            ))),
            _ => None,
        }
    }

    /// Like [`problem`](Self::problem), for a phase that may have been written. A phase's digest is
    /// stored before any of its objects, though a restore loses it.
    fn blind_spot(&self, phase: usize) -> Option<Problem> {
        let status = self.set.status.as_ref();
        let was_read = status
            .and_then(|it| it.phase(&self.content.phases.get(phase)?.name)?.digest.as_ref())
            .is_some();
        self.problem(phase).filter(|_| {
            was_read || chores::is_restored(&self.set) || status.is_some_and(|it| it.restored)
        })
    }

    fn first(&self, problem: fn(&Self, usize) -> Option<Problem>) -> Option<(&str, Problem)> {
        Some((self.name(), (0..self.content.phases.len()).find_map(|phase| problem(self, phase))?))
    }

    /// How many of its phases it may have written to.
    fn reach(&self) -> usize {
        let phases = self.content.phases.len();
        let skipped = self.set.status.as_ref().is_some_and(|status| status.gates_skipped);
        (0..phases)
            .find(|&phase| !skipped && !self.is_phase_completed(phase))
            .map_or(phases, |open| open + 1)
    }
}

/// How recent the records are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// They come from watches, which lag. Nothing that cannot be undone runs.
    Cached,
    /// They were read after every verdict, and trimtab's CRDs were there, the deployment's since
    /// this time.
    Confirmed(Timestamp),
    /// They were just read, and a CRD is missing or terminating: trimtab is being removed.
    Removing,
}

/// Who runs the plan, which decides the provenance that it records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    Controller {
        version: &'static str,
    },
    Command {
        version: &'static str,
    },
    /// Nobody: a new revision is only proposed.
    Preview,
}

/// A chore that failed, and when to try it again.
#[derive(Clone, Debug)]
pub(crate) struct Stumble {
    pub(crate) message: String,
    pub(crate) retry_at: Timestamp,
    pub(crate) failures: u32,
}

/// Everything that a decision rests on.
pub(crate) struct Situation<'a> {
    pub(crate) group: &'a str,
    pub(crate) records: &'a Records,
    /// The sets of `records` that are not finished, in ascending order.
    pub(crate) revisions: &'a [Revision],
    /// The template's objects, while it has no revision and none can be made unasked.
    pub(crate) template: Option<&'a Arc<Content>>,
    pub(crate) live: &'a Live,
    /// By the chore's description.
    pub(crate) stumbles: &'a HashMap<String, Stumble>,
    pub(crate) freshness: Freshness,
    pub(crate) runner: Runner,
    pub(crate) now: Timestamp,
}

/// Something to find out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Read {
    Object(Key),
    /// Whether the run with this uid is still there.
    Run(Key, String),
    /// What a Namespace or CRD holds.
    Contents(Key),
}

/// A status that differs from the stored one.
#[derive(Debug)]
pub(crate) struct Update<R, S> {
    pub(crate) record: Arc<R>,
    pub(crate) status: S,
    /// Whether it holds a fact that later steps rest on, or an outcome that someone waits for.
    pub(crate) urgent: bool,
    /// To publish once it is stored.
    pub(crate) event: Option<Event>,
}

/// What the deployment's next revision would do.
#[derive(Debug)]
pub(crate) struct Proposal {
    pub(crate) set: Arc<ClusterObjectSet>,
    pub(crate) steps: Vec<Step>,
}

#[derive(Debug)]
pub(crate) struct Remark {
    pub(crate) text: String,
    /// Whether it would stop the rollout.
    pub(crate) is_fatal: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Decision {
    /// Nothing else in the decision counts until these are answered.
    pub(crate) reads: Vec<Read>,
    /// What it rests on that no watch keeps current.
    pub(crate) polls: Vec<Read>,
    pub(crate) sets: Vec<Update<ClusterObjectSet, ClusterObjectSetStatus>>,
    pub(crate) deployment: Option<Update<ClusterObjectDeployment, ClusterObjectDeploymentStatus>>,
    /// Writes to trimtab's own records. No mode or pause holds these, except a new revision.
    pub(crate) chores: Plan<Step>,
    /// Writes to managed objects.
    pub(crate) changes: Plan<Step>,
    /// Why no change may run.
    closed: Option<Hold>,
    pub(crate) proposal: Option<Proposal>,
    pub(crate) plan_hash: Option<String>,
    /// When the passing of time alone changes the decision.
    pub(crate) wake: Option<Timestamp>,
    /// What could not be found out, if anything.
    pub(crate) blind: Option<String>,
    /// In a preview, what there is to say of the objects that have no step.
    pub(crate) remarks: Vec<Remark>,
    /// Why a teardown stops for the sake of other people's resources.
    pub(crate) endangered: Option<String>,
    /// Whether a teardown should check that trimtab is not being removed, though it has no step.
    suspicious: bool,
}

impl Decision {
    /// The gate of `changes`.
    pub(crate) fn gate(&self) -> Gate {
        self.closed.clone().map_or_else(Gate::open, Gate::closed)
    }

    /// Whether reading the records afresh would let a step run.
    pub(crate) fn wants_confirmation(&self) -> bool {
        let waits = |plan: &Plan<Step>, gate| {
            plan.preview(&gate)
                .into_iter()
                .flatten()
                .any(|(_, hold)| hold == Some(step::UNCONFIRMED))
        };
        self.suspicious || waits(&self.chores, Gate::open()) || waits(&self.changes, self.gate())
    }

    /// Whether each object that was looked at is ready, with nothing to do, say or wait for.
    pub(crate) fn is_healthy(&self, records: &Records) -> bool {
        let Some(stored) = records.newest().and_then(|set| set.status.as_ref()) else {
            return false;
        };
        let status = self.sets.first().map_or(stored, |update| &update.status);
        let is_plain =
            |it: &ObservedPhase| it.status == PhaseStatus::Ready && it.object_details.is_empty();
        status.observed_phases.iter().all(is_plain)
            && !self.sets.iter().any(|update| update.urgent)
            && self.chores.is_empty()
            && self.changes.is_empty()
            && self.polls.is_empty()
            && self.blind.is_none()
    }

    /// `records`, with this decision's statuses in place of the stored ones.
    pub(crate) fn overlay(&self, records: &Records) -> Records {
        let mut records = records.clone();
        for update in &self.sets {
            for set in
                records.sets.iter_mut().filter(|it| it.metadata.uid == update.record.metadata.uid)
            {
                Arc::make_mut(set).status = Some(update.status.clone());
            }
        }
        if let (Some(update), Some(deployment)) = (&self.deployment, &mut records.deployment) {
            Arc::make_mut(&mut deployment.record).status = Some(update.status.clone());
        }
        records
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }
}

/// The situation, and what several parts of the planner derive from it.
struct Group<'a> {
    situation: &'a Situation<'a>,
    pauses: Pauses,
    mode: Mode,
    active: Vec<&'a Revision>,
    last_completed: Option<&'a Revision>,
}

impl<'a> std::ops::Deref for Group<'a> {
    type Target = Situation<'a>;

    fn deref(&self) -> &Self::Target {
        self.situation
    }
}

impl Group<'_> {
    /// Whether a live object is the group's: it has the label, and our entry or a digest of ours.
    /// Some controllers copy labels to objects of their own.
    fn owns(&self, key: &Key, verdict: &Verdict) -> bool {
        let holds = |it: &Revision| {
            it.content.find(key).is_some_and(|(_, it)| Some(it.manifest.digest) == verdict.digest)
        };
        verdict.group.as_deref() == Some(self.group)
            && (verdict.has_our_entry || self.revisions.iter().any(holds))
    }

    /// The number of the revision that last wrote an object, if that is one of this group.
    fn stamp(&self, verdict: &Verdict) -> Option<i64> {
        verdict.revision.as_deref()?.strip_prefix(self.group)?.strip_prefix('-')?.parse().ok()
    }

    /// Whether the set's deployment is gone or going, so that the set is about to be deleted.
    fn is_doomed(&self, set: &ClusterObjectSet) -> bool {
        chores::owner(set).is_some() && self.records.live_deployment().is_none()
    }

    /// Whether the set has all that must be stored before any of its objects.
    fn is_established(&self, set: &ClusterObjectSet) -> bool {
        set.has_finalizer()
            && annotation(&set.metadata, record::UID) == set.uid().as_deref()
            && chores::witness(self.records, set).is_some()
    }
}

pub(crate) fn plan(situation: &Situation<'_>) -> Decision {
    let active: Vec<_> = situation.revisions.iter().filter(|it| it.set.is_active()).collect();
    let group = Group {
        situation,
        pauses: situation.records.pauses(),
        mode: situation.records.mode(),
        last_completed: active.iter().rfind(|it| it.set.is_completed()).copied(),
        active,
    };
    let mut decision = Decision::default();
    group.pauses.next_end(group.now).into_iter().for_each(|end| decision.wake_at(end));
    // Without its deployment, an observed group may still let go of its objects.
    let tearing_down = group.records.live_deployment().is_none() && group.active.is_empty();
    decision.closed = match group.mode {
        _ if group.pauses.release.holds_at(group.now) => Some(Hold::Paused),
        Mode::Observe if !tearing_down => Some(Hold::Observing),
        _ => None,
    };

    let health = rollout::plan(&group, &mut decision);
    let retired = retire::plan(&group, &mut decision);
    deployment::plan(&group, health, &mut decision);
    chores::plan(&group, &retired, &mut decision);
    decision
}
