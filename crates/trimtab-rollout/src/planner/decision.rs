//! What the planner returns.

use std::sync::Arc;

use jiff::Timestamp;
use trimtab_kit::events::Event;
use trimtab_plan::{Gate, Hold, Plan};

use super::{Records, Step, step};
use crate::{
    api::{
        ClusterObjectDeployment, ClusterObjectDeploymentStatus, ClusterObjectSet,
        ClusterObjectSetStatus, ObservedPhase, PhaseStatus,
    },
    key::Key,
};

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
    pub(super) closed: Option<Hold>,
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
    pub(super) suspicious: bool,
}

/// Whether the gate holds any step for this reason or, with none, lets any through.
fn has_step(plan: &Plan<Step>, gate: &Gate, hold: Option<&Hold>) -> bool {
    plan.preview(gate).into_iter().flatten().any(|(_, held)| held.as_ref() == hold)
}

impl Decision {
    /// The gate of `changes`.
    pub(crate) fn gate(&self) -> Gate {
        self.closed.clone().map_or_else(Gate::open, Gate::closed)
    }

    /// Whether reading the records afresh would let a step run.
    pub(crate) fn wants_confirmation(&self) -> bool {
        let waits = |plan, gate| has_step(plan, &gate, Some(&step::UNCONFIRMED));
        self.suspicious || waits(&self.chores, Gate::open()) || waits(&self.changes, self.gate())
    }

    pub(crate) fn can_run_chores(&self) -> bool {
        has_step(&self.chores, &Gate::open(), None)
    }

    pub(crate) fn can_run_changes(&self) -> bool {
        has_step(&self.changes, &self.gate(), None)
    }

    pub(crate) fn has_new_statuses(&self) -> bool {
        !self.sets.is_empty() || self.deployment.is_some()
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

    /// Asks for another pass at `time` at the latest, if there is one.
    pub(super) fn wake_at(&mut self, time: impl Into<Option<Timestamp>>) {
        self.wake = self.wake.into_iter().chain(time.into()).min();
    }
}
