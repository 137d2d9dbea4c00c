//! Bringing the target and the children in line with a resource. What fails holds only what needs it.

use std::{collections::BTreeSet, time::Duration};

use super::{
    OLD_CRD, Pass, Stop,
    apply::{Unfinished, runnable, show},
    survivable,
};
use crate::operator::{
    Basis, Ready, Reconciler, Status,
    additions::Additions,
    children::{Planned, Wants},
    status::{Failure, Success},
};

impl<R: Reconciler> Pass<'_, R> {
    /// The author's steps and the children's, as far as they can be planned, and the first failure.
    async fn plan(
        &self,
        resource: Option<&R::Resource>,
        connection: Result<&R::Connection, &Failure>,
    ) -> Result<(Planned, Option<Failure>), Stop> {
        let (cx, reconciler) = (self.cx, &*self.shared.reconciler);
        let (mut wants, mut failures) =
            (Wants::default(), Vec::from_iter(connection.err().cloned()));
        let mut lists = Vec::new();
        if let Some(resource) = resource {
            if let Ok(connection) = connection {
                let plan = self.ask(Ready::PlanFailed, reconciler.plan(resource, connection, cx));
                wants.outside =
                    survivable(plan.await)?.map_err(|failure| failures.push(failure)).ok();
                let children =
                    self.ask(Ready::PlanFailed, reconciler.children(resource, connection, cx));
                lists.push(survivable(children.await)?);
            }
            for listing in &self.shared.listings {
                lists.push(survivable(
                    self.ask(Ready::PlanFailed, async { listing(resource, cx) }).await,
                )?);
            }
        }
        wants.is_whole = connection.is_ok() && lists.iter().all(Result::is_ok);
        for list in lists {
            wants
                .children
                .extend(list.map_err(|failure| failures.push(failure)).unwrap_or_default());
        }

        let mut planned = self.shared.children.plan(&self.parent(), wants).await;
        planned.obstacle = planned.obstacle.or(cx.0.wishes.lock().obstacle.take());
        failures.extend(planned.error.as_ref().map(|error| Failure::of(Ready::PlanFailed, error)));
        planned.look_again_at.inspect(|time| self.wake_at(*time));
        let mut facts = cx.0.facts.lock();
        (facts.completed, facts.inherited) = (planned.completed.clone(), planned.inherited.clone());
        let is_permanent = failures.iter().all(|failure| failure.is_permanent);
        Ok((planned, failures.into_iter().next().map(|first| Failure { is_permanent, ..first })))
    }

    pub(super) async fn converge(
        &mut self,
        resource: Option<&R::Resource>,
        connection: Result<&R::Connection, &Failure>,
    ) -> Result<Success, Stop> {
        let (cx, reconciler, permit) = (self.cx, &*self.shared.reconciler, self.permit);
        let has_children = self.shared.children.are_declared();
        let gate = self.allowing_losses(permit.gate());
        let (planned, failure) = self.plan(resource, connection).await?;
        let Planned { plan, has_outside, mut obstacle, mut needs_finalizer, .. } = planned;
        let steps = show(&plan, &gate, Ready::PlanFailed)?;

        // The author's steps run only after what they establish has been recorded.
        let target = resource.zip(connection.ok()).filter(|_| has_outside);
        let keys =
            BTreeSet::from_iter(target.iter().flat_map(|(resource, _)| reconciler.keys(resource)));
        let revokes =
            target.is_some_and(|(resource, to)| reconciler.revoke(resource, to, cx).is_some());
        if target.is_some() {
            cx.0.facts.lock().revokes_nothing = has_children && !revokes;
        }
        if permit.takes_ownership() {
            self.owned.extend(keys.iter().cloned());
        }
        let has_work = |owned: &BTreeSet<_>| permit.may_remove() && (revokes || !owned.is_empty());
        let is_needed = needs_finalizer || has_work(&self.owned);
        // What has failed may have needed the finalizer.
        if is_needed || failure.is_none() {
            cx.0.record.set_finalizer(is_needed).await?;
        }
        let tried = runnable(&plan, &gate);
        if !tried.is_empty() || self.owned.len() != self.stored.owned.len() {
            let status =
                Status { owned: self.owned.iter().cloned().collect(), ..self.stored.clone() };
            let facts = cx.0.facts.lock().clone();
            cx.0.record.store(Basis::Intent, &status, &facts, &Additions::default()).await?;
            if cx.0.record.outline().status().owned != status.owned {
                return Err(Failure::new(Ready::PlanFailed, OLD_CRD).into());
            }
        }

        let applied = survivable(self.apply(plan, &gate, Ready::ApplyFailed).await)?;
        if let Some(failure) = failure {
            let is_permanent = failure.is_permanent && applied.is_ok();
            return Err(Failure { is_permanent, ..failure }.into());
        }
        let Unfinished { warnings, .. } = applied?;
        let unpruned = match target {
            Some((resource, connection)) => self.prune(resource, connection, &keys).await?,
            None => Default::default(),
        };
        let mut pending = Ok(steps);
        if !tried.is_empty() || !self.applied.lines.is_empty() {
            pending = match self.plan(resource, connection).await? {
                (_, Some(failure)) => Err(failure.message),
                (planned, None) => {
                    (obstacle, needs_finalizer) = (planned.obstacle, planned.needs_finalizer);
                    // What had to wait for these steps is no retry.
                    if has_children && !runnable(&planned.plan, &gate).is_subset(&tried) {
                        cx.look_again_in(Duration::ZERO);
                    }
                    survivable(show(&planned.plan, &gate, Ready::PlanFailed))?
                        .map_err(|failure| failure.message)
                }
            };
        }
        if let Ok(steps) = &mut pending {
            steps.append(unpruned);
        }
        cx.0.record.set_finalizer(needs_finalizer || has_work(&self.owned)).await?;
        let ready = match warnings.is_empty() {
            _ if permit.only_observes() => Ready::Observed,
            true => Ready::Applied,
            false => Ready::AppliedWithWarnings,
        };
        Ok(Success { ready, warnings, pending, obstacle, has_children })
    }
}
