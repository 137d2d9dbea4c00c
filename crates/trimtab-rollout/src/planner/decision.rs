//! What the planner returns.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use trimtab_kit::events::Event;
use trimtab_object::{digest::Digest, key::Key};
use trimtab_plan::{Gate, Hold, Plan};

use super::{Loss, Records, Step, step};
use crate::api::{
    ClusterObjectDeployment, ClusterObjectDeploymentStatus, ClusterObjectSet,
    ClusterObjectSetStatus, ObservedPhase, PhaseStatus,
};

/// Something to find out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Read {
    Object(Key),
    /// Whether the run with this uid is still there.
    Run(Key, String),
    /// What a Namespace or CRD holds.
    Contents(Key),
    /// What writing the manifest of this digest over the object would destroy.
    Impact(Key, Digest),
    /// What a workload's Pods need.
    Pods(Key),
}

impl Read {
    pub(crate) fn key(&self) -> &Key {
        let (Self::Object(key)
        | Self::Run(key, _)
        | Self::Contents(key)
        | Self::Impact(key, _)
        | Self::Pods(key)) = self;
        key
    }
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
    /// The losses of removing objects that could not be read, and so have no step.
    pub(super) unseen_losses: Vec<Arc<Loss>>,
    /// The lists that its statuses rest on, and that are not fresh.
    pub(crate) old_lists: Vec<Read>,
    /// The objects that are left alone by a rule which controllers of format 1 do not have.
    pub(crate) spared: Vec<Key>,
    /// The revisions' statuses, until the held losses are known.
    pub(super) drafts: Vec<(Arc<ClusterObjectSet>, ClusterObjectSetStatus)>,
    /// Whether a teardown should check that trimtab is not being removed, though it has no step.
    pub(super) suspicious: bool,
}

/// Whether the gate holds any step for this reason or, with none, lets any through.
fn has_step(plan: &Plan<Step>, gate: &Gate, hold: Option<&Hold>) -> bool {
    plan.preview(gate).into_iter().flatten().any(|(_, held)| held.as_ref() == hold)
}

fn marks(steps: &[Step]) -> impl Iterator<Item = &Arc<Loss>> {
    steps.iter().filter_map(|step| step.change()?.guard.loss())
}

impl Decision {
    /// The gate of `changes`.
    pub(crate) fn gate(&self) -> Gate {
        let allowed = marks(self.changes.steps()).filter(|loss| loss.is_allowed);
        let gate = self.closed.clone().map_or_else(Gate::open, Gate::closed);
        gate.allow_losses(allowed.flat_map(|loss| loss.ids.clone()))
    }

    /// The steps of the next revision if that is only proposed, and otherwise the changes.
    pub(crate) fn steps(&self) -> &[Step] {
        self.proposal.as_ref().map_or(self.changes.steps(), |proposal| &proposal.steps)
    }

    /// What [`steps`](Self::steps) would lose, allowed or not.
    pub(crate) fn losses(&self) -> Vec<Arc<Loss>> {
        let mut seen = HashSet::new();
        // A hook may have a step in two phases.
        let all = marks(self.steps()).chain(&self.unseen_losses);
        all.filter(|loss| seen.insert(&loss.ids)).cloned().collect()
    }

    /// Whether a status that is to be stored rests on a list that is not fresh. Two drivers would
    /// otherwise store their views in turn.
    pub(crate) fn reports_old_lists(&self) -> bool {
        // The status of a revision that is rolling out changes all the time, so less of that counts.
        let of_sets = self.sets.iter().any(|Update { record, status, .. }| {
            record.is_completed()
                || record.status.as_ref().and_then(|it| it.held_losses.as_ref())
                    != status.held_losses.as_ref()
        });
        let of_deployment =
            self.deployment.as_ref().is_some_and(|Update { record, status, .. }| {
                record.status.as_ref().and_then(|it| it.held_losses.as_ref())
                    != status.held_losses.as_ref()
            });
        !self.old_lists.is_empty() && (of_sets || of_deployment)
    }

    /// Asks again for each list that is not fresh, if a step that is about to run rests on it.
    pub(super) fn renew_reads(&mut self) {
        let outdated = |step: &Step| step.change()?.guard.outdated_read();
        if self.changes.steps().iter().any(|step| outdated(step).is_some()) {
            let steps = self.changes.preview(&self.gate()).into_iter().flatten();
            let due =
                steps.filter(|(_, hold)| hold.as_ref().is_none_or(|it| *it == step::UNCONFIRMED));
            self.reads.extend(due.filter_map(|(step, _)| outdated(step)));
        }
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
