//! Joining an author's steps and the children's into one plan.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use trimtab_object::{controls::DeletionPolicy, live::Damage};
use trimtab_plan::{BoxError, Op, Plan, Step, StepId};

use super::{
    Children, Parent,
    decide::{Blocker, Change, Dependency, Finding, Subject, awaiting},
};
use crate::{
    Child,
    child::ID_PREFIX,
    operator::{
        Permanent, Ready,
        permit::Permit,
        status::Obstacle,
        task::{Task, tasks},
    },
};

pub(in crate::operator) struct Planned {
    pub(in crate::operator) plan: Plan<Task>,
    /// Why the resource is not ready.
    pub(in crate::operator) obstacle: Option<Obstacle>,
    /// Whether the garbage collector alone would not do what a deletion should.
    pub(in crate::operator) needs_finalizer: bool,
    pub(in crate::operator) look_again_at: Option<Timestamp>,
}

impl From<Plan<Task>> for Planned {
    fn from(plan: Plan<Task>) -> Self {
        Self { plan, obstacle: None, needs_finalizer: false, look_again_at: None }
    }
}

/// A child that is wanted, and what it needs.
struct Wanted<'a> {
    child: &'a Child,
    subject: Subject,
    finding: Finding,
}

impl Children {
    pub(in crate::operator) async fn plan(
        self: &Arc<Self>,
        parent: &Parent<'_>,
        children: Vec<Child>,
        outside: Plan,
    ) -> Result<Planned, BoxError> {
        if children.is_empty() && !self.are_declared() {
            return Ok(tasks(outside).into());
        }
        check_order(&children, &outside).map_err(Permanent::new)?;
        let owner = self.owner(parent.name);
        let mut writes = self.recall(&owner, |memory| memory.writes.clone()).unwrap_or_default();
        let (subjects, leftovers) = self.survey(parent, &children, &writes).await?;
        let keys = HashSet::<_>::from_iter(subjects.iter().map(|subject| &subject.key));
        self.recall(&owner, |memory| memory.writes.retain(|key, _| keys.contains(key)));
        let needs_finalizer = subjects
            .iter()
            .chain(&leftovers)
            .any(|subject| needs_finalizer(subject, parent.permit));

        let now = Timestamp::now();
        let wanted = Vec::from_iter(children.iter().zip(subjects).map(|(child, subject)| {
            let finding =
                subject.assess(&owner, writes.entry(subject.key.clone()).or_default(), now);
            Wanted { child, subject, finding }
        }));
        let mut plan = self.writes(parent, &wanted, outside).await?;
        // The first child among those with the worst blocker.
        let worst = wanted
            .iter()
            .rev()
            .filter(|child| child.finding.obstacle.is_some())
            .max_by_key(|child| child.finding.blocker());
        for subject in &leftovers {
            let Some(verb) = subject.removal(parent.permit.deletion) else { continue };
            // What still serves is not removed for the sake of something that does not work yet.
            let change =
                Change { hold: worst.map(|child| awaiting(&child.subject.key)), ..verb.into() };
            plan.push(self.step(parent, subject, change, None).await?);
        }

        let (obstacle, next_look) = match worst {
            Some(worst) => self.obstacle(parent, worst, now).await,
            None => {
                self.recall(&owner, |memory| memory.cause = None);
                (None, None)
            }
        };
        let look_again_at =
            wanted.iter().filter_map(|child| child.finding.changes_at).chain(next_look).min();
        Ok(Planned { plan, obstacle, needs_finalizer, look_again_at })
    }

    /// The outside steps and the writes to the children that are wanted, each behind what it waits for.
    async fn writes(
        self: &Arc<Self>,
        parent: &Parent<'_>,
        wanted: &[Wanted<'_>],
        outside: Plan,
    ) -> Result<Plan<Task>, BoxError> {
        let dependencies = HashMap::from_iter(wanted.iter().map(|wanted| {
            (StepId::from(wanted.child), Dependency::on(&wanted.subject, &wanted.finding))
        }));
        let planned =
            HashSet::<_>::from_iter(outside.steps().iter().filter_map(|step| step.id().cloned()));
        let mut tasks = Vec::from_iter(tasks(outside));
        for Wanted { child, subject, finding } in wanted {
            let Some(change) = &finding.change else { continue };
            let mut task =
                self.step(parent, subject, change.clone(), Some((*child).into())).await?;
            // As in a rollout, a repair waits for nothing.
            if !matches!(change.repair, Some(Damage::Drifted(_))) {
                let is_known =
                    |id: &&StepId| planned.contains(*id) || dependencies.contains_key(*id);
                task.dependencies = child.after.iter().filter(is_known).cloned().collect();
            }
            tasks.push(task);
        }
        for task in &mut tasks {
            let waiting = Dependency::resolve(&mut task.dependencies, &dependencies);
            task.hold = task.hold.take().or(waiting);
        }
        Ok(Plan::from_iter(tasks))
    }

    /// The obstacle that a child is to its resource, and the time at which to look for its cause.
    async fn obstacle(
        &self,
        parent: &Parent<'_>,
        Wanted { subject, finding, .. }: &Wanted<'_>,
        now: Timestamp,
    ) -> (Option<Obstacle>, Option<Timestamp>) {
        let Some((blocker, why)) = &finding.obstacle else { return (None, None) };
        let message = format!("{}: {why}", subject.key);
        let (reason, (message, next_look)) = match blocker {
            Blocker::Unwritten => (Ready::ChildNotReady, (message, None)),
            Blocker::NotReady => {
                (Ready::ChildNotReady, self.explain(parent, subject, message, now).await)
            }
            Blocker::Failed => {
                (Ready::ChildFailed, self.explain(parent, subject, message, now).await)
            }
            Blocker::Collision => (Ready::ChildCollision, (message, None)),
        };
        let is_watched = subject.live.as_ref().is_none_or(|live| live.is_followed);
        (Some(Obstacle { reason, message, is_watched }), next_look)
    }

    /// The steps that a deleted resource's children still need, by a fresh list.
    pub(in crate::operator) async fn teardown(
        self: &Arc<Self>,
        parent: &Parent<'_>,
    ) -> Result<Plan<Task>, BoxError> {
        let deletion = if parent.permit.may_remove() {
            DeletionPolicy::Delete
        } else {
            DeletionPolicy::Orphan
        };
        let mut plan = Plan::new();
        for subject in self.list(parent).await? {
            let Some(verb) = subject.removal(deletion) else { continue };
            plan.push(self.step(parent, &subject, verb.into(), None).await?);
        }
        Ok(plan)
    }
}

fn needs_finalizer(child: &Subject, permit: Permit) -> bool {
    let must_go = !child.stays && permit.may_remove();
    let is_collected = match &child.live {
        Some(live) if !live.is_ours => return false,
        Some(live) => live.has_reference,
        None if !must_go || permit.is_paused => return false,
        None => !child.manifest.object(None)["metadata"]["ownerReferences"].is_null(),
    };
    must_go != is_collected || must_go && permit.is_paused
}

/// Refuses a wait that could never end: in a cycle, or for a child that is not listed.
fn check_order(children: &[Child], outside: &Plan) -> Result<(), BoxError> {
    let outside_ids = HashSet::<_>::from_iter(outside.steps().iter().filter_map(Step::id));
    let step = |target: String, id: Option<StepId>, after: &[StepId]| {
        let op = id.into_iter().fold(Op::update(target, async { Ok(()) }), Op::named);
        let is_expected =
            |id: &&StepId| id.as_str().starts_with(ID_PREFIX) || outside_ids.contains(id);
        after.iter().filter(is_expected).cloned().fold(op, Op::after)
    };
    let name = |child: &Child| trimtab_object::manifest::describe(&child.object);
    let of_children =
        children.iter().map(|child| step(name(child), Some(child.into()), &child.after));
    let of_outside =
        outside.steps().iter().map(|op| step(op.target(), op.id().cloned(), op.dependencies()));
    Ok(of_children.chain(of_outside).collect::<Plan>().describe().map(drop)?)
}
