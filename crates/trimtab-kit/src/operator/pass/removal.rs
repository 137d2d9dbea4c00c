//! Pruning keys, and letting a deleted resource go.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use trimtab_object::delay::Delay;
use trimtab_plan::{Gate, Op, Plan};

use super::{
    Pass, Stop,
    apply::{Unfinished, show},
    attempt, survivable,
};
use crate::{
    events::Event,
    operator::{
        GracePeriod, Ready, Reconciler,
        claims::Handover,
        status::{Failure, Steps, Success},
        task::{Task, tasks},
    },
};

/// How often a deletion that waits is looked at, unless the reconciler asks for sooner.
const DELETION_POLL: Duration = Duration::from_secs(30);
/// How often a key is looked at that another resource is about to record.
const SUCCESSION_POLL: Duration = Duration::from_secs(2);

impl<R: Reconciler> Pass<'_, R> {
    async fn release<T>(&self) -> Result<T, Stop> {
        self.cx.0.record.set_finalizer(false).await?;
        Err(Stop::Released)
    }

    /// Lets go of a deleted resource that removes nothing.
    pub(super) async fn orphan(&mut self) -> Result<Success, Stop> {
        self.remove_children(&Gate::open()).await?;
        self.release().await
    }

    /// Undoes what a deleted resource has established. What is outside the cluster goes first,
    /// since removing it may need the children.
    pub(super) async fn revoke(
        &mut self,
        resource: &R::Resource,
        connection: &R::Connection,
    ) -> Result<Success, Stop> {
        let gate = self.allowing_losses(self.permit.removal_gate());
        let plan = self.revocation(resource, connection).await?;
        let mut pending = show(&plan, &gate, Ready::RevokePlanFailed)?;
        let ran = self.applied.lines.len();
        let Unfinished { warnings, mut is_held } =
            self.apply(plan, &gate, Ready::RevokeFailed).await?;
        pending.lines.retain(|line| !self.applied.lines[ran..].contains(line));
        if self.applied.lines.len() > ran && self.cx.0.wishes.lock().confirms_removal {
            let plan = self.revocation(resource, connection).await?;
            pending = show(&plan, &gate, Ready::RevokePlanFailed)?;
            pending.held.get_or_insert_with(|| {
                "it has been asked for, and has not happened yet".to_owned()
            });
            is_held = !plan.is_empty();
        }
        if !is_held {
            pending = self.prune(resource, connection, &BTreeSet::new()).await?;
        }
        if !is_held && self.owned.is_empty() {
            return self.dismantle(warnings).await;
        }
        self.waiting(pending, warnings)
    }

    /// Removes the children, and lets the resource go.
    pub(super) async fn dismantle(&mut self, warnings: Vec<String>) -> Result<Success, Stop> {
        let (gate, ran) =
            (self.allowing_losses(self.permit.removal_gate()), self.applied.lines.len());
        if let Some(held) = self.remove_children(&gate).await? {
            return self.waiting(held, warnings);
        }
        let kept = Vec::from_iter(
            self.applied.lines[ran..].iter().filter_map(|line| line.strip_prefix("keep ")),
        );
        if !kept.is_empty() {
            self.cx.publish(Event::normal("Reconcile", "ChildrenKept", kept.join("; ")));
        }
        self.warn(&warnings);
        self.release().await
    }

    fn waiting(&self, pending: Steps, warnings: Vec<String>) -> Result<Success, Stop> {
        self.cx.look_again_in(DELETION_POLL);
        let ready = if self.permit.is_paused { Ready::Observed } else { Ready::Applied };
        let pending = Ok(Steps { is_runnable: false, ..pending });
        Ok(Success { ready, warnings, pending, obstacle: None, has_children: false })
    }

    async fn revocation(
        &self,
        resource: &R::Resource,
        connection: &R::Connection,
    ) -> Result<Plan<Task>, Stop> {
        match self.shared.reconciler.revoke(resource, connection, self.cx) {
            Some(plan) => self.ask(Ready::RevokePlanFailed, plan).await.map(tasks),
            None => Ok(Plan::new()),
        }
    }

    /// Removes the children. If any step is held, none runs and all are returned: the held child
    /// may need the others.
    async fn remove_children(&mut self, gate: &Gate) -> Result<Option<Steps>, Stop> {
        let parent = self.parent();
        let plan = attempt(Ready::RevokePlanFailed, self.shared.children.teardown(&parent)).await?;
        let steps = show(&plan, gate, Ready::RevokePlanFailed)?;
        if steps.held.is_some() {
            return Ok(Some(steps));
        }
        self.apply(plan, gate, Ready::RevokeFailed).await.map(|_| None)
    }

    /// Removes the owned keys that are not `wanted`. Returns the steps that were held.
    pub(super) async fn prune(
        &mut self,
        resource: &R::Resource,
        connection: &R::Connection,
        wanted: &BTreeSet<String>,
    ) -> Result<Steps, Stop> {
        let (cx, shared, permit) = (self.cx, self.shared, self.permit);
        let gate = permit.removal_gate();
        let mut pending = Steps::default();
        let mut failure = None;
        for key in Vec::from_iter(self.owned.difference(wanted).cloned()) {
            let handover = shared.claims.lock().handover(&key, cx.name());
            if let Handover::Awaits(other) = &handover
                && !permit.orphans()
            {
                let step = Op::delete(format!("its claim on {key}"), async { Ok(()) });
                let plan = Plan::from_iter([step.waiting_for(format!("{other} to record it"))]);
                pending.append(show(&tasks(plan), &gate, Ready::PruneFailed)?);
                cx.look_again_in(SUCCESSION_POLL);
                continue;
            }
            if !permit.orphans() && handover == Handover::Prune {
                let pruning = async {
                    let plan = attempt(
                        Ready::PruneFailed,
                        shared.reconciler.prune(resource, &key, connection, cx),
                    )
                    .await
                    .map(tasks)?;
                    let steps = show(&plan, &gate, Ready::PruneFailed)?;
                    match self.apply(plan, &gate, Ready::PruneFailed).await? {
                        Unfinished { warnings, .. } if !warnings.is_empty() => {
                            Err(Stop::from(Failure::new(Ready::PruneFailed, warnings.join("; "))))
                        }
                        Unfinished { is_held, .. } => Ok(is_held.then_some(steps)),
                    }
                };
                match pruning.await {
                    Ok(None) => shared.claims.lock().pruned(&key),
                    Ok(Some(held)) => {
                        pending.append(Steps { is_runnable: false, ..held });
                        continue;
                    }
                    // One key's failure does not keep the others.
                    Err(stop) => {
                        failure.get_or_insert(stop);
                        continue;
                    }
                }
            }
            if !permit.only_observes() {
                self.owned.remove(&key);
            }
        }
        failure.map_or(Ok(pending), Err)
    }

    /// The author's grace period, or a short one if a Secret that is needed cannot come back.
    async fn grace_period(&self, resource: &R::Resource, has_failed: bool) -> Option<GracePeriod> {
        let own = self.shared.reconciler.grace_period(resource);
        let lacks_secret = has_failed && self.cx.0.wishes.lock().lacks_secret;
        if !lacks_secret
            || !self.shared.recorder.is_namespace_terminating(&self.cx.reference()).await
        {
            return own;
        }
        let length = Delay::LostSecret.length();
        if let Some(own) = own {
            return Some(GracePeriod { length: length.min(own.length), ..own });
        }
        let known =
            Vec::from_iter(self.cx.external_name().into_iter().chain(self.owned.iter().cloned()));
        let named =
            if known.is_empty() { String::new() } else { format!(" ({})", known.join(", ")) };
        Some(GracePeriod::new(
            length,
            format!("what the resource has established outside the cluster{named}"),
        ))
    }

    /// Lets go of a deleted resource whose grace period is over.
    pub(super) async fn give_up(
        &mut self,
        resource: &R::Resource,
        outcome: &Result<Success, Stop>,
    ) -> Result<(), Stop> {
        // A pause holds, and so do controls that cannot be read. Children that are to stay would be
        // collected if the resource went.
        let may_end = !self.permit.is_paused && self.permit.may_remove();
        let Some(deleted) = self.cx.deleted_at().filter(|_| may_end) else { return Ok(()) };
        let Some(grace) = self.grace_period(resource, outcome.is_err()).await else {
            return Ok(());
        };
        let why = match outcome {
            Err(Stop::Failed(failure)) => failure.message.clone(),
            Ok(Success { pending: Ok(steps), .. }) => {
                format!("still pending: {}", steps.lines.join(", "))
            }
            _ => String::new(),
        };
        let end = deleted.saturating_add(grace.length).unwrap_or(Timestamp::MAX);
        if Timestamp::now() < end {
            self.wake_at(end);
            return Ok(());
        }
        // The children need nothing of what has failed. Those that cannot be removed are left too.
        let gate = self.allowing_losses(self.permit.removal_gate());
        let children = match survivable(self.remove_children(&gate).await)? {
            Ok(None) => "",
            _ => " and some children",
        };
        let note =
            format!("the grace period is over, so {}{children} may be left: {why}", grace.leaves);
        tracing::warn!(resource = %self.cx.name(), "{}", self.cx.clean(&note));
        self.cx.publish(Event::warning("Reconcile", "Abandoned", note));
        self.publish_events().await;
        self.release().await
    }
}
