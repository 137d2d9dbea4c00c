//! Joining an author's steps and the children's into one plan, as far as each is known.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use trimtab_object::{key::Key, live::Damage};
use trimtab_plan::{BoxError, Hold, Op, Plan, Step, StepId};

use super::{
    Children, Parent,
    decide::{Blocker, Dependency, Finding, Subject, Writes, awaiting},
    listed::Listed,
    once::Progress,
};
use crate::{
    Child,
    child::ID_PREFIX,
    operator::{
        Permanent, Ready,
        status::Obstacle,
        task::{Task, tasks},
    },
};

/// What the author's code has returned.
#[derive(Default)]
pub(in crate::operator) struct Wants {
    /// The author's own steps, if they could be planned.
    pub(in crate::operator) outside: Option<Plan>,
    pub(in crate::operator) children: Vec<Child>,
    /// Whether those are all the children.
    pub(in crate::operator) is_whole: bool,
}

#[derive(Default)]
pub(in crate::operator) struct Planned {
    pub(in crate::operator) plan: Plan<Task>,
    /// Whether the author's own steps are in it.
    pub(in crate::operator) has_outside: bool,
    /// Why some child is not in it.
    pub(in crate::operator) error: Option<BoxError>,
    /// Why the resource is not ready.
    pub(in crate::operator) obstacle: Option<Obstacle>,
    /// Whether the garbage collector alone would not do what a deletion should.
    pub(in crate::operator) needs_finalizer: bool,
    pub(in crate::operator) look_again_at: Option<Timestamp>,
    /// These two are the next values of the parent's facts.
    pub(in crate::operator) completed: BTreeMap<String, String>,
    pub(in crate::operator) inherited: BTreeSet<String>,
}

/// A child that is wanted, and what it needs.
struct Wanted<'a> {
    listed: &'a Listed,
    subject: Subject,
    finding: Finding,
}

/// What each id that a step can wait for has come to.
struct Order {
    known: HashMap<StepId, Dependency>,
    has_outside: bool,
    is_whole: bool,
}

impl Order {
    /// A step that is not in the plan has run, unless its part of the plan is missing.
    fn of(&self, id: &StepId) -> Dependency {
        let waiting = |what: String| Dependency::Waiting(Hold::Waiting(what.into()));
        match (self.known.get(id), id.as_str().starts_with(ID_PREFIX)) {
            (Some(dependency), _) => dependency.clone(),
            (None, true) if !self.is_whole => {
                waiting("a child that could not be planned".to_owned())
            }
            (None, false) if !self.has_outside => {
                waiting(format!("the step {id}, which could not be planned"))
            }
            (None, _) => Dependency::Met,
        }
    }

    fn place(&self, task: &mut Task) {
        let waiting = Dependency::resolve(&mut task.dependencies, |id| self.of(id));
        task.hold = task.hold.take().or(waiting);
    }
}

impl Children {
    pub(in crate::operator) async fn plan(
        self: &Arc<Self>,
        parent: &Parent<'_>,
        wants: Wants,
    ) -> Planned {
        let Wants { mut outside, children, mut is_whole } = wants;
        let (completed, inherited) =
            (parent.facts.completed.clone(), parent.facts.inherited.clone());
        let mut planned = Planned { completed, inherited, ..Planned::default() };
        if children.is_empty() && !self.are_declared() {
            return Planned {
                has_outside: outside.is_some(),
                plan: outside.map(tasks).unwrap_or_default(),
                ..planned
            };
        }
        let checked = self.check(parent.name, &children).and_then(|listed| {
            check_order(&children, outside.as_ref(), is_whole)
                .map_err(Permanent::new)
                .map(|()| listed)
        });
        let mut listed = checked.unwrap_or_else(|error| {
            (planned.error, outside, is_whole) = (Some(error.into()), None, false);
            Vec::new()
        });

        let (owner, labelled) = (self.owner(parent.name), self.labelled(parent));
        if is_whole {
            self.forget_unlisted(&owner, &listed);
            let ids = HashSet::<_>::from_iter(listed.iter().map(|listed| listed.key.id()));
            planned.completed.retain(|id, _| ids.contains(id));
            planned.inherited.retain(|id| ids.contains(id));
        } else {
            listed.extend(self.unlisted(&owner, &listed, &labelled));
        }
        let writes = self.recall(&owner, |memory| memory.writes.clone()).unwrap_or_default();
        let survey = self.survey(parent, &listed, labelled, &writes).await;

        let now = Timestamp::now();
        let mut order = Order { known: HashMap::new(), has_outside: outside.is_some(), is_whole };
        let named = outside.iter().flat_map(Plan::steps).filter_map(Step::id);
        order.known.extend(named.map(|id| (id.clone(), Dependency::OnItsStep)));
        let (mut wanted, mut errors) = (Vec::new(), Vec::from_iter(self.cache.lock().problem()));
        for (listed, subject) in listed.iter().zip(survey.wanted) {
            let dependency = match subject {
                Ok(subject) => {
                    self.remember(&owner, &subject);
                    let finding = assess(&subject, &owner, &writes, now);
                    let dependency = Dependency::on(&subject, &finding);
                    wanted.push(Wanted { listed, subject, finding });
                    dependency
                }
                Err(why) => {
                    errors.push(why);
                    Dependency::Waiting(awaiting(&listed.key))
                }
            };
            order.known.extend(listed.id.clone().map(|id| (id, dependency)));
        }
        let leftovers = survey
            .leftovers
            .into_iter()
            .filter_map(|subject| subject.map_err(|why| errors.push(why)).ok());
        let leftovers = Vec::from_iter(leftovers);
        planned.error = planned.error.or(errors.into_iter().next().map(BoxError::from));

        // The children come first, so that a step of the author's which fails stops none that is not after it.
        for child in &wanted {
            self.write(parent, child, &order, &writes, &mut planned).await;
        }
        for mut task in outside.into_iter().flat_map(tasks) {
            order.place(&mut task);
            planned.plan.push(task);
        }
        if order.has_outside && is_whole && planned.error.is_none() {
            // What still serves is not removed for the sake of something that does not work yet.
            let hold = worst(wanted.iter()).map(|child| awaiting(&child.subject.key));
            planned
                .plan
                .extend(self.removals(parent, &leftovers, parent.permit.deletion, hold).await);
        }

        planned.has_outside = order.has_outside;
        let mut subjects = wanted.iter().map(|child| &child.subject).chain(&leftovers);
        planned.needs_finalizer = subjects.any(|subject| subject.needs_finalizer(parent.permit));
        for Wanted { subject, finding, .. } in &wanted {
            let completed = subject.run.as_ref().filter(|run| run.progress == Progress::Completed);
            planned.completed.extend(completed.map(|run| (subject.key.id(), run.key.clone())));
            planned.wake_at(finding.changes_at);
            // No label leads to it, so its name is recorded for the next look at what must stay.
            if !subject
                .live
                .as_ref()
                .is_some_and(|live| live.has_reference && !live.verdict.has_our_entry)
            {
                planned.inherited.remove(&subject.key.id());
            } else if planned.inherited.insert(subject.key.id()) && subject.needs_release() {
                planned.wake_at(Some(now));
            }
        }
        self.find_obstacle(parent, &wanted, now, &mut planned).await;
        planned
    }

    /// Adds the write that a wanted child needs, behind what it waits for. While that write has to wait,
    /// the child is kept as it last was.
    async fn write(
        self: &Arc<Self>,
        parent: &Parent<'_>,
        Wanted { listed, subject, finding }: &Wanted<'_>,
        order: &Order,
        writes: &HashMap<Key, Writes>,
        planned: &mut Planned,
    ) {
        let Some(change) = &finding.change else { return };
        let mut task = self.step(parent, subject, change.clone(), listed.id.clone()).await;
        // As in a rollout, a repair waits for nothing.
        if !matches!(change.repair, Some(Damage::Drifted(_))) {
            task.dependencies.clone_from(&listed.after);
        }
        let is_held = task.hold.is_some();
        order.place(&mut task);
        let waits_for_outside =
            task.dependencies.iter().any(|id| !id.as_str().starts_with(ID_PREFIX));
        let may_wait_long = task.hold.is_some() || waits_for_outside || !task.losses.is_empty();
        if !is_held
            && may_wait_long
            && let Some(earlier) = self.as_it_last_was(parent, subject, writes).await
        {
            let finding = assess(&earlier, &self.owner(parent.name), writes, Timestamp::now());
            planned.wake_at(finding.changes_at);
            if let Some(change) = finding.change {
                let repair = self.step(parent, &earlier, change, None).await;
                planned.plan.push(repair.noting(", as it last was"));
            }
        }
        planned.plan.push(task);
    }

    /// Notes the child that keeps the resource from being ready, and the time at which to look for its cause.
    async fn find_obstacle(
        &self,
        parent: &Parent<'_>,
        wanted: &[Wanted<'_>],
        now: Timestamp,
        planned: &mut Planned,
    ) {
        // A write that the resource's policy forbids is pending, and no failure.
        let counts = |child: &&Wanted<'_>| {
            child
                .finding
                .change
                .as_ref()
                .is_none_or(|change| parent.permit.policy.allows(change.verb.action()))
        };
        let Some(Wanted {
            subject, finding: Finding { obstacle: Some((blocker, why)), .. }, ..
        }) = worst(wanted.iter().filter(counts))
        else {
            self.recall(&self.owner(parent.name), |memory| memory.cause = None);
            return;
        };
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
        planned.obstacle = Some(Obstacle { reason, message, is_watched });
        planned.wake_at(next_look);
    }
}

impl Planned {
    fn wake_at(&mut self, time: Option<Timestamp>) {
        self.look_again_at = self.look_again_at.into_iter().chain(time).min();
    }
}

fn assess(child: &Subject, owner: &str, writes: &HashMap<Key, Writes>, now: Timestamp) -> Finding {
    child.assess(owner, writes.get(&child.key).unwrap_or(&Writes::default()), now)
}

/// The first child among those with the worst blocker.
fn worst<'a, 'b>(
    children: impl DoubleEndedIterator<Item = &'a Wanted<'b>>,
) -> Option<&'a Wanted<'b>> {
    children
        .rev()
        .filter(|child| child.finding.obstacle.is_some())
        .max_by_key(|child| child.finding.blocker())
}

/// Refuses a wait that could never end: in a cycle, or for a child that is not listed.
fn check_order(children: &[Child], outside: Option<&Plan>, is_whole: bool) -> Result<(), BoxError> {
    let outside = outside.map_or(&[][..], Plan::steps);
    let mut known = HashSet::<_>::from_iter(children.iter().map(StepId::from));
    known.extend(outside.iter().filter_map(Step::id).cloned());
    // `must_exist` says which ids are wrong if they are not known.
    let step = |target: String,
                id: Option<StepId>,
                after: &[StepId],
                must_exist: &dyn Fn(bool) -> bool| {
        let op = id.into_iter().fold(Op::update(target, async { Ok(()) }), Op::named);
        let is_expected =
            |id: &&StepId| known.contains(id) || must_exist(id.as_str().starts_with(ID_PREFIX));
        after.iter().filter(is_expected).cloned().fold(op, Op::after)
    };
    let name = |child: &Child| trimtab_object::manifest::describe(&child.object);
    let of_children = children.iter().map(|child| {
        step(name(child), Some(child.into()), &child.after, &|is_child| is_child && is_whole)
    });
    let of_outside = outside.iter().map(|op| {
        step(op.target(), op.id().cloned(), op.dependencies(), &|is_child| !is_child || is_whole)
    });
    Ok(of_children.chain(of_outside).collect::<Plan>().describe().map(drop)?)
}
