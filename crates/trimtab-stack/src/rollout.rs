//! Rolling a prepared stack out.
//!
//! That takes one run of its steps, unless a chart asks the cluster for what its needs are about to
//! make. Such a release is postponed, and the stack is planned again once the others have ended.

use std::collections::{BTreeMap, BTreeSet};

use trimtab_driver::{InstallCheck, Surroundings};
use trimtab_plan::Gate;
use trimtab_release::{Error, Planned};
use trimtab_rollout::identity::ReleaseId;

use crate::{
    Event, Listener, PreparedStack, ReleaseEnding, ReleaseOutcome,
    calls::{Done, Live},
    journal::Journal,
    packaging::Rendered,
    planner::{Part, Task},
    prepared::{Losses, Origin, Replanning},
    run,
    run::Ended,
    synced::Standing,
};

impl PreparedStack {
    /// Checks the stack, and rolls each release out once its needs are ready. One that fails stops those
    /// that need it, and the pruning. An error means that no release was begun.
    pub async fn apply(mut self, listen: Listener<'_>) -> Result<Vec<ReleaseOutcome>, Error> {
        self.refuse_by_hand()?;
        let opening = Journal::open(self.stacks.client().clone(), self.name.clone(), self.homes());
        let (checked, journal) = futures::join!(Box::pin(self.check()), opening);
        checked?;
        self.apply_with(journal, listen).await
    }

    /// Like [`apply`](Self::apply), for a stack that has just passed [`check`](Self::check).
    pub async fn apply_checked(self, listen: Listener<'_>) -> Result<Vec<ReleaseOutcome>, Error> {
        self.refuse_by_hand()?;
        let journal =
            Journal::open(self.stacks.client().clone(), self.name.clone(), self.homes()).await;
        self.apply_with(journal, listen).await
    }

    async fn apply_with(
        self,
        journal: Journal,
        listen: Listener<'_>,
    ) -> Result<Vec<ReleaseOutcome>, Error> {
        let labels = self
            .members
            .values()
            .map(|member| member.package.record_labels())
            .find(|labels| !labels.is_empty());
        let charts = self
            .members
            .iter()
            .filter_map(|(id, member)| Some((id.clone(), member.package.source.chart.clone()?)));
        let journal = journal.with_labels(labels.unwrap_or_default()).with_charts(charts.collect());
        self.carry_out(journal, listen).await
    }

    /// The releases whose outcomes a run may have to note.
    pub(crate) fn homes(&self) -> Vec<ReleaseId> {
        self.outline
            .parts
            .iter()
            .flat_map(|part| [part.release.clone(), part.name.clone()])
            .collect()
    }

    /// What an earlier run has left undone no longer holds for a release that the stack has since lost, nor for
    /// one that a sync finds as git has it.
    async fn forget_earlier_runs(&self, journal: &Journal, listen: Listener<'_>) {
        let Some(listed) = &self.listed else { return };
        let settled = self.standings().filter(|(_, standing)| **standing == Standing::Settled);
        let settled = BTreeSet::from_iter(settled.map(|(name, _)| name));
        journal.open_also(settled.iter().copied()).await;
        journal.forget(|id| settled.contains(id) || !listed.contains(id), listen).await;
    }

    /// Runs the steps, which have been checked.
    pub(crate) async fn carry_out(
        mut self,
        journal: Journal,
        listen: Listener<'_>,
    ) -> Result<Vec<ReleaseOutcome>, Error> {
        self.forget_earlier_runs(&journal, listen).await;
        journal.begin(&self.outline, listen).await;
        let (mut done, mut is_first) = (Done::new(), true);
        let (outcomes, outline) = loop {
            let count = done.len();
            let Ended { mut outcomes, postponed } =
                self.run_once(&mut done, &journal, listen).await?;
            let (outline, redactor) = (self.outline.clone(), self.redactor.clone());
            outcomes.iter_mut().for_each(|outcome| redactor.outcome(outcome));
            // The first run also frees the names that an unfinished rename has kept.
            let has_advanced = std::mem::take(&mut is_first) || done.len() > count;
            if postponed.is_empty() || !has_advanced || self.replanning == Replanning::Forbidden {
                break (outcomes, outline);
            }
            let rolled_out = outcomes.iter().filter(|outcome| outcome.has_rolled_out());
            done.extend(rolled_out.map(|outcome| (outcome.name.clone(), outcome.clone())));
            match Box::pin(self.planned_again(&done, listen)).await {
                Ok(again) => self = again,
                Err(error) => {
                    for outcome in
                        outcomes.iter_mut().filter(|outcome| postponed.contains(&outcome.name))
                    {
                        *outcome = ReleaseOutcome::failed(&outcome.name, error.to_string());
                        redactor.outcome(outcome);
                    }
                    break (outcomes, outline);
                }
            }
        };
        for outcome in outcomes.iter().filter(|outcome| outcome.outcome != ReleaseEnding::Left) {
            listen(&outcome.name.to_string(), Event::Finished(outcome));
        }
        journal.end(&outline, &outcomes, listen).await;
        Ok(outcomes)
    }

    async fn run_once(
        &mut self,
        done: &mut Done,
        journal: &Journal,
        listen: Listener<'_>,
    ) -> Result<Ended, Error> {
        for part in &self.outline.parts {
            let Some(member) = self.members.get_mut(&part.release) else { continue };
            member.surroundings =
                Surroundings { install_check: InstallCheck::Done, ..Surroundings::default() };
            member.package.handovers = Some(part.handovers.rolling_out.clone());
        }
        let live = Live::new(self, done, journal, listen);
        let ended = run::run(&self.outline, &Gate::open(), &live).await;
        let applied = live.into_applied();
        done.extend(applied);
        ended.map_err(|error| Error::Refused(vec![format!("the plan is damaged: {error}")]))
    }

    /// The stack as it is to be planned now. It may lose no more than the first plan did, and is stale if
    /// anyone else has changed a release since.
    async fn planned_again(self, done: &Done, listen: Listener<'_>) -> Result<Self, Error> {
        let Origin::File(packager) = self.origin else {
            return Err(Error::Stale(vec!["a saved plan cannot be rendered again".to_owned()]));
        };
        let (mut members, mut rendered) = (self.members, Rendered::default());
        for part in self.outline.parts.iter().filter(|part| done.contains_key(&part.name)) {
            let member = members.remove(&part.release);
            rendered.extend(
                member.map(|member| (part.name.clone(), (member.package, self.redactor.clone()))),
            );
        }
        let mut again =
            self.stacks.prepare_again(*packager, rendered, &self.options, listen).await?;

        let earlier =
            BTreeMap::from_iter(self.outline.parts.iter().map(|part| (&part.release, part)));
        let mut reasons = Vec::new();
        for part in &mut again.outline.parts {
            let Some(before) = earlier.get(&part.release).or(earlier.get(&part.name)) else {
                let is_pruned = matches!(part.task, Task::Delete { .. });
                reasons.extend(
                    is_pruned.then(|| format!("{}: it was not planned to be pruned", part.name)),
                );
                continue;
            };
            let Planned { expected, losses } = Part::precondition(before);
            reasons.extend(
                expected
                    .difference_of(&part.planned)
                    .map(|why| format!("{}: {why} since it was planned", part.name)),
            );
            part.losses = losses;
        }
        if !reasons.is_empty() {
            return Err(Error::Stale(reasons));
        }
        again.losses = Losses::Fixed;
        again.check_all_but(done).await.map(|()| again)
    }
}
