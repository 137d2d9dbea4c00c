//! Running the steps of an outline. Every request is behind [`Calls`], so the simulation runs this too.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use trimtab_object::key::Key;
use trimtab_plan::{Action, Gate, GraphError, Hold, Pace, Plan, Severity, StepId};
use trimtab_release::{Error, HelmRecords, Predecessor, Rename};
use trimtab_rollout::{api::Handovers, identity::ReleaseId, planner::why_held, records::Records};

use crate::{
    outcome::{ReleaseEnding, ReleaseOutcome, Stop, outcomes},
    planner::{Move, Outline, Part, Step, Work},
};

/// The releases that are under way at once, most of which only wait.
const UNDER_WAY: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// What a rollout needs to know of the run.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// Whether a later step counts on its having rolled out.
    pub is_awaited: bool,
    /// Whether its needs, or theirs, have changed the cluster in this run.
    pub needs_have_changed: bool,
}

/// What the steps do to single releases. A call that has a [`Part`] must fail as stale, and change
/// nothing, unless the release meets that part's [precondition](Part::precondition).
pub trait Calls: Sync {
    /// Rolls the release out with its handovers. `None` if it has to be planned again first.
    fn apply(
        &self,
        part: &Part,
        turn: Turn,
    ) -> impl Future<Output = Result<Option<ReleaseOutcome>, Error>> + Send;

    /// Stores what `change` makes of the release's handovers. Returns its records after that.
    fn amend(
        &self,
        part: &Part,
        change: &(dyn Fn(&Handovers) -> Handovers + Sync),
    ) -> impl Future<Output = Result<Records, Error>> + Send;

    /// Waits until none of the objects has its giver's label.
    fn await_taken(
        &self,
        taker: &Part,
        moved: &Move,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Has a release act on what another has done to their objects.
    fn catch_up(&self, release: &ReleaseId) -> impl Future<Output = Result<(), Error>> + Send;

    /// Renames a release, or with no part finishes a rename that was cut off.
    fn rename(
        &self,
        rename: &Rename,
        part: Option<&Part>,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    fn drop_copy(&self, rename: &Rename) -> impl Future<Output = Result<(), Error>> + Send;

    /// Stops a resource of another tool's, if the part [permits](Part::permit_letting_go) that.
    fn let_go(
        &self,
        part: &Part,
        predecessor: &Predecessor,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    fn retire_helm(
        &self,
        part: &Part,
        records: &HelmRecords,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    fn delete(&self, part: &Part) -> impl Future<Output = Result<(), Error>> + Send;

    /// Takes the outcome of a release as soon as it is known.
    fn report(&self, outcome: &ReleaseOutcome) -> impl Future<Output = ()> + Send;

    fn now(&self) -> Timestamp;
}

/// How a run has ended.
pub struct Ended {
    pub outcomes: Vec<ReleaseOutcome>,
    /// The releases that have to be planned again, now that their needs have rolled out.
    pub postponed: Vec<ReleaseId>,
}

/// What the steps that have run have found.
#[derive(Default)]
struct Progress {
    /// The outcome of each release's rollout or deletion.
    turns: BTreeMap<ReleaseId, ReleaseOutcome>,
    /// The releases that have changed the cluster, or whose needs have.
    changed: BTreeSet<ReleaseId>,
}

struct Run<'a, C> {
    outline: &'a Outline,
    calls: &'a C,
    /// The releases that a later step counts on.
    awaited: BTreeSet<&'a ReleaseId>,
    progress: Mutex<Progress>,
}

/// A step, with the run that it is part of.
struct Runnable<'a, C>(&'a Step<'a>, &'a Run<'a, C>);

impl<C: Calls> trimtab_plan::Step for Runnable<'_, C> {
    type Context = ();
    type Error = Stop;

    fn action(&self) -> Action {
        self.0.action()
    }

    fn target(&self) -> String {
        format!("the release {}", self.0.release)
    }

    async fn run(&mut self, (): &()) -> Result<(), Stop> {
        Box::pin(self.1.perform(self.0)).await
    }

    fn id(&self) -> Option<&StepId> {
        Some(&self.0.id)
    }

    fn dependencies(&self) -> &[StepId] {
        &self.0.after
    }

    fn hold(&self) -> Option<Hold> {
        self.0.held().map(|held| held.hold())
    }

    /// A release that fails stops only what rests on it.
    fn severity(&self, _: &Stop) -> Severity {
        Severity::BestEffort
    }
}

/// Runs the steps that `gate` lets through, each once those that it rests on have succeeded. An error
/// means that none has run.
pub async fn run(outline: &Outline, gate: &Gate, calls: &impl Calls) -> Result<Ended, GraphError> {
    let steps = outline.steps();
    let run = Run { outline, calls, awaited: awaited(&steps), progress: Mutex::default() };
    let plan = Plan::from_iter(steps.iter().map(|step| Runnable(step, &run)));
    let report = plan.apply_at(Pace::concurrent(UNDER_WAY), gate, &()).await?;
    let report =
        Vec::from_iter(report.into_iter().map(|(Runnable(step, _), outcome)| (step, outcome)));

    let turns = std::mem::take(&mut run.progress.lock().turns);
    Ok(outcomes(outline, &report, turns))
}

fn awaited<'a>(steps: &[Step<'a>]) -> BTreeSet<&'a ReleaseId> {
    let releases = BTreeMap::from_iter(steps.iter().map(|step| (&step.id, step.release)));
    let counted_on = steps.iter().flat_map(|step| match &step.work {
        // A prune comes after every rollout has begun, and needs only its takers to have ended.
        Work::Delete(_, takers) => takers.clone(),
        _ => step.after.iter().filter_map(|id| releases.get(id).copied()).collect(),
    });
    counted_on.collect()
}

impl<C: Calls> Run<'_, C> {
    async fn perform(&self, step: &Step<'_>) -> Result<(), Stop> {
        let calls = self.calls;
        match &step.work {
            Work::FinishRename(rename) => calls.rename(rename, None).await?,
            Work::DropCopy(rename) => calls.drop_copy(rename).await?,
            Work::HandOver(moved, giver) => self.hand_over(moved, giver).await?,
            Work::LetGo(part, predecessor) => calls.let_go(part, predecessor).await?,
            Work::Apply(part) => self.apply(part).await?,
            Work::Defer => return Err(Stop::Postponed),
            Work::FinishHandovers(part, involved) if self.lagging(involved).is_none() => {
                calls.amend(part, &|_| part.handovers.finished.clone()).await?;
                if part.application().is_some() {
                    calls.catch_up(&part.release).await?;
                }
            }
            Work::RetireHelm(part, records) if self.lagging(&[&part.release]).is_none() => {
                calls.retire_helm(part, records).await?;
            }
            // A release is in Observe mode. A later run finds these steps again.
            Work::FinishHandovers(..) | Work::RetireHelm(..) => {}
            Work::Rename(part, rename) => {
                calls.rename(rename, Some(part)).await?;
                let mut progress = self.progress.lock();
                progress
                    .turns
                    .entry(part.release.clone())
                    .and_modify(|outcome| outcome.note_rename(&rename.from));
            }
            Work::Delete(part, takers) => {
                if let Some(taker) = self.lagging(takers) {
                    let why = format!("{taker} has not taken its objects");
                    return Err(Stop::Held { hold: Hold::Observing, why, by: Some(taker.clone()) });
                }
                let deleted = calls.delete(part).await;
                self.conclude(
                    part,
                    deleted.map(|()| ReleaseOutcome::new(&part.name, ReleaseEnding::Deleted, None)),
                )
                .await?;
            }
        }
        Ok(())
    }

    /// The first of these releases that has not rolled out in this run.
    fn lagging<'r>(&self, releases: &[&'r ReleaseId]) -> Option<&'r ReleaseId> {
        let turns = &self.progress.lock().turns;
        releases
            .iter()
            .copied()
            .find(|release| !turns.get(*release).is_some_and(ReleaseOutcome::has_rolled_out))
    }

    async fn hand_over(&self, moved: &Move, giver: &Part) -> Result<(), Stop> {
        let letting_go = |stored: &Handovers| giver.handovers.to_let_go(stored, &moved.to);
        let records = self.calls.amend(giver, &letting_go).await.map_err(|error| match error {
            Error::Stale(why) => {
                Error::Stale(why.iter().map(|why| format!("{}: {why}", moved.from)).collect())
            }
            error => error,
        })?;
        let mut keys = moved.objects.iter().map(Key::from);
        match keys.find_map(|key| records.hold_on_handover(&key, &moved.to, self.calls.now())) {
            Some(hold) => {
                let why = why_held(&moved.from, &hold, &records);
                Err(Stop::Held { hold, why, by: Some(giver.name.clone()) })
            }
            None => Ok(()),
        }
    }

    async fn apply(&self, part: &Part) -> Result<(), Stop> {
        let needs = part.application().map_or(&[][..], |application| &application.needs);
        let needs_have_changed =
            needs.iter().any(|need| self.progress.lock().changed.contains(need));
        let turn = Turn { is_awaited: self.awaited.contains(&part.release), needs_have_changed };
        let mut applied = self.calls.apply(part, turn).await.transpose().ok_or(Stop::Postponed)?;
        let moves = self.outline.moves.iter().filter(|moved| moved.to == part.release);

        // A revision that had completed before takes its objects as a repair, which no rollout waits for.
        for moved in moves.clone() {
            if applied.as_ref().is_ok_and(ReleaseOutcome::has_rolled_out) {
                applied = self.calls.await_taken(part, moved).await.and(applied);
            }
        }

        if applied.is_err() {
            // A rollback has given the objects back, and their givers have to put them right.
            for moved in moves {
                // The failure that is reported is the taker's.
                drop(self.calls.catch_up(&moved.from).await);
            }
        }
        if needs_have_changed || applied.as_ref().is_ok_and(ReleaseOutcome::has_changed) {
            self.progress.lock().changed.insert(part.release.clone());
        }
        self.conclude(part, applied).await
    }

    /// Notes and reports how a release's rollout or deletion has ended.
    async fn conclude(
        &self,
        part: &Part,
        ended: Result<ReleaseOutcome, Error>,
    ) -> Result<(), Stop> {
        let outcome =
            ended.unwrap_or_else(|error| ReleaseOutcome::failed(&part.name, error.to_string()));
        self.progress.lock().turns.insert(part.release.clone(), outcome.clone());
        if part.rename().is_none() {
            self.calls.report(&outcome).await;
        }
        match outcome.outcome {
            ReleaseEnding::Failed => Err(Stop::Failed(outcome.message.unwrap_or_default())),
            ReleaseEnding::AwaitingApproval => Err(Stop::AwaitsApproval),
            _ => Ok(()),
        }
    }
}
