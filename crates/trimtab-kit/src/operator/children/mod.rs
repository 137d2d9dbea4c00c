//! A resource's children, as steps of its plan.
//!
//! Labels say whose a child is, so nothing about it is stored in the resource. `cache` follows them
//! with one watch for each kind, `survey` judges them, `decide` says what each needs, and `steps`
//! turns that into writes behind the data guard. `cause` looks at the Pods of one that is stuck.

mod cache;
mod cause;
mod decide;
mod rights;
mod steps;
mod survey;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{Stream, StreamExt};
use jiff::Timestamp;
use kube::{Client, core::ApiResource};
use parking_lot::Mutex;
pub(super) use rights::rights;
pub(super) use steps::WriteError;
use trimtab_object::{
    digest::Digest,
    key::{GroupKind, Key},
    kinds,
};
use trimtab_plan::{BoxError, Hold, Op, Plan, Step, StepId};

use self::{
    cache::Cache,
    decide::{Blocker, Change, Dependency, Subject, Writes},
};
use super::{Name, Permanent, Ready, permit::Permit, status::Obstacle, task::Task};
use crate::{
    Child,
    api::{Collection, Event, Failures, Query},
    child::ID_PREFIX,
    manager::{self, Watched},
    objects::Discovery,
};

/// A label: the name of the operator that manages a child. The watches select by it.
const CONTROLLER: &str = "trimtab.dev/controller";
/// A label: whose child it is. A child that is kept for good still has it, and can be taken back.
const OWNER: &str = "trimtab.dev/owner";

/// The resource whose children are planned.
pub(super) struct Parent<'a> {
    pub(super) name: &'a Name,
    pub(super) uid: &'a str,
    pub(super) permit: Permit,
    pub(super) is_deleted: bool,
    /// The message of its stored Ready condition.
    pub(super) stored_message: &'a str,
}

pub(super) struct Planned {
    pub(super) plan: Plan<Task>,
    /// Why the resource is not ready.
    pub(super) obstacle: Option<Obstacle>,
    /// Whether the garbage collector alone would not do what a deletion should.
    pub(super) needs_finalizer: bool,
    pub(super) look_again_at: Option<Timestamp>,
}

impl From<Plan<Task>> for Planned {
    fn from(plan: Plan<Task>) -> Self {
        Self { plan, obstacle: None, needs_finalizer: false, look_again_at: None }
    }
}

struct OwnedKind {
    resource: ApiResource,
    is_namespaced: bool,
    /// Whether its readiness takes more than metadata. So a Secret's data is never cached.
    is_whole: bool,
}

/// What is remembered of one resource.
struct Memory {
    name: Name,
    writes: HashMap<Key, Writes>,
    cause: Option<cause::Search>,
}

/// Looks after the children of all of one operator's resources.
pub(super) struct Children {
    client: Client,
    controller: &'static str,
    field_manager: String,
    parents: ApiResource,
    /// The value of `--watch-namespace`.
    namespace: Option<String>,
    kinds: HashMap<GroupKind, OwnedKind>,
    discovery: Discovery,
    cache: Mutex<Cache>,
    /// By the value of the [`OWNER`] label.
    memories: Mutex<HashMap<String, Memory>>,
}

impl Children {
    pub(super) fn new(
        controller: &'static str,
        parents: &ApiResource,
        owned: &[Watched],
        cx: &manager::Context,
    ) -> Self {
        let kind = |watched: &Watched| {
            let resource = watched.resource().clone();
            let kind = GroupKind::new(&resource.group, &resource.kind);
            let is_whole = kinds::of(&kind).readiness.is_some();
            let is_namespaced = matches!(watched, Watched::Namespaced(_));
            (kind, OwnedKind { resource, is_namespaced, is_whole })
        };
        Self {
            client: cx.client.clone(),
            controller,
            // Not `trimtab`, which would make a release take a child for an object that it has kept.
            field_manager: format!("{}/{controller}", parents.group),
            parents: parents.clone(),
            namespace: cx.namespace.clone(),
            kinds: owned.iter().map(kind).collect(),
            discovery: Discovery::new(cx.client.clone()),
            cache: Mutex::default(),
            memories: Mutex::default(),
        }
    }

    pub(super) fn are_declared(&self) -> bool {
        !self.kinds.is_empty()
    }

    /// The value of the [`OWNER`] label, which is a stored format. It leaves out the uid, so that a
    /// resource which is restored from a backup finds its children.
    fn owner(&self, name: &Name) -> String {
        let ApiResource { group, kind, .. } = &self.parents;
        Digest::of(format!("{}\n{kind}.{group}\n{name}", self.controller)).to_string()
    }

    fn query(&self, kind: &OwnedKind, more_labels: &str) -> Query {
        let namespace = self.namespace.as_deref().filter(|_| kind.is_namespaced);
        let query = Query::new(Collection::new(&kind.resource, namespace))
            .labels(format!("{CONTROLLER}={}{more_labels}", self.controller));
        if kind.is_whole { query } else { query.metadata_only() }
    }

    pub(super) fn watch(
        &self,
        cx: &manager::Context,
    ) -> impl Stream<Item = (GroupKind, Event)> + use<> {
        futures::stream::select_all(self.kinds.iter().map(|(kind, owned)| {
            let query = self.query(owned, "").report_to(&cx.health, Failures::Unanswered);
            let kind = kind.clone();
            query.watch(self.client.clone()).map(move |event| (kind.clone(), event)).boxed()
        }))
    }

    /// Returns the resources to reconcile.
    pub(super) fn take(&self, kind: &GroupKind, event: Event) -> Vec<Name> {
        let owners = self.cache.lock().take(kind, event);
        let memories = self.memories.lock();
        match owners {
            Some(owners) => {
                owners.iter().filter_map(|it| Some(memories.get(it)?.name.clone())).collect()
            }
            None => memories.values().map(|it| it.name.clone()).collect(),
        }
    }

    /// Until then, no reconcile starts.
    pub(super) fn are_listed(&self) -> bool {
        let cache = self.cache.lock();
        self.kinds.keys().all(|kind| cache.is_answered(kind))
    }

    pub(super) fn follow(&self, name: &Name) {
        if self.are_declared() {
            let new = || Memory { name: name.clone(), writes: HashMap::new(), cause: None };
            self.memories.lock().entry(self.owner(name)).or_insert_with(new);
        }
    }

    pub(super) fn forget(&self, name: &Name) {
        self.memories.lock().remove(&self.owner(name));
    }

    fn recall<T>(&self, owner: &str, visit: impl FnOnce(&mut Memory) -> T) -> Option<T> {
        self.memories.lock().get_mut(owner).map(visit)
    }

    /// One plan of the author's steps and of the writes that the children need.
    pub(super) async fn plan(
        self: &Arc<Self>,
        parent: &Parent<'_>,
        children: Vec<Child>,
        outside: Plan,
    ) -> Result<Planned, BoxError> {
        if children.is_empty() && !self.are_declared() {
            return Ok(super::task::tasks(outside).into());
        }
        check_order(&children, &outside).map_err(Permanent::new)?;
        let (owner, now) = (self.owner(parent.name), Timestamp::now());
        let mut writes = self.recall(&owner, |it| it.writes.clone()).unwrap_or_default();
        let (wanted, leftovers) = self.survey(parent, &children, &writes).await?;
        let keys = HashSet::<_>::from_iter(wanted.iter().map(|it| &it.key));
        self.recall(&owner, |memory| memory.writes.retain(|key, _| keys.contains(key)));
        let mut assess =
            |it: &Subject| it.assess(&owner, writes.entry(it.key.clone()).or_default(), now);
        let findings = Vec::from_iter(wanted.iter().map(&mut assess));

        let all = || children.iter().zip(&wanted).zip(&findings);
        let dependencies = HashMap::from_iter(all().map(|((child, subject), finding)| {
            (StepId::from(child), Dependency::on(subject, finding))
        }));
        let planned =
            HashSet::<_>::from_iter(outside.steps().iter().filter_map(|it| it.id().cloned()));
        let mut tasks = Vec::from_iter(outside.into_iter().map(Task::from));
        for ((child, subject), finding) in all() {
            let Some(change) = &finding.change else { continue };
            let mut task = self.step(parent, subject, change.clone(), Some(child.into())).await?;
            // As in a rollout, a repair waits for nothing.
            if !matches!(change.repair, Some(trimtab_object::live::Damage::Drifted(_))) {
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
        // The first of the worst.
        let worst = wanted
            .iter()
            .zip(&findings)
            .rev()
            .filter_map(|(it, finding)| Some((it, finding.obstacle.as_ref()?)));
        let worst = worst.max_by_key(|(_, (blocker, _))| *blocker);
        // What still serves is not removed for the sake of something that does not work yet.
        let hold = worst.map(|(it, _)| Hold::Waiting(format!("{} to be ready", it.key).into()));
        for subject in &leftovers {
            let Some(verb) = subject.removal(parent.permit.orphans()) else { continue };
            let change = Change { hold: hold.clone(), ..verb.into() };
            tasks.push(self.step(parent, subject, change, None).await?);
        }

        let mut look_again_at = findings.iter().filter_map(|it| it.changes_at).min();
        let mut obstacle = None;
        if let Some((subject, (blocker, why))) = worst {
            let message = format!("{}: {why}", subject.key);
            let (message, next_look) = match blocker {
                Blocker::NotReady | Blocker::Failed => {
                    self.explain(parent, subject, message, now).await
                }
                Blocker::Unwritten | Blocker::Collision => (message, None),
            };
            look_again_at = look_again_at.into_iter().chain(next_look).min();
            let reason = match blocker {
                Blocker::Unwritten | Blocker::NotReady => Ready::ChildNotReady,
                Blocker::Failed => Ready::ChildFailed,
                Blocker::Collision => Ready::ChildCollision,
            };
            let is_watched = subject.live.as_ref().is_none_or(|live| live.is_followed);
            obstacle = Some(Obstacle { reason, message, is_watched });
        } else {
            self.recall(&owner, |memory| memory.cause = None);
        }
        let needs_finalizer =
            wanted.iter().chain(&leftovers).any(|it| needs_finalizer(it, parent.permit));
        Ok(Planned { plan: Plan::from_iter(tasks), obstacle, needs_finalizer, look_again_at })
    }

    /// The steps that a deleted resource's children still need, by a fresh list.
    pub(super) async fn teardown(
        self: &Arc<Self>,
        parent: &Parent<'_>,
    ) -> Result<Plan<Task>, BoxError> {
        let mut plan = Plan::new();
        for subject in self.list(parent).await? {
            let Some(verb) = subject.removal(!parent.permit.may_remove()) else { continue };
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
    let of_children = children.iter().map(|it| step(name(it), Some(it.into()), &it.after));
    let of_outside =
        outside.steps().iter().map(|it| step(it.target(), it.id().cloned(), it.dependencies()));
    Ok(of_children.chain(of_outside).collect::<Plan>().describe().map(drop)?)
}
