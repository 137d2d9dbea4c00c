//! A resource's children, as steps of its plan.
//!
//! Labels say whose a child is. `cache` follows the children with one watch for each kind, `listed` checks the
//! author's list, `survey` judges each child, `custody` says which outlive the resource, and `decide` what each
//! needs. `steps` turns that into writes behind the data `guard`, which `plan` and `removal` order.
//! `earlier` knows what a child last was, `once` whether a Job has run, and `cause` why one is stuck.

mod cache;
mod cause;
mod custody;
mod decide;
mod earlier;
mod guard;
mod listed;
mod once;
mod plan;
mod removal;
mod rights;
mod steps;
mod survey;

use std::collections::HashMap;

use futures::{Stream, StreamExt};
use kube::{Client, core::ApiResource};
use parking_lot::Mutex;
pub(super) use plan::{Planned, Wants};
pub(super) use rights::rights;
use serde_json::Value;
pub(super) use steps::WriteError;
use trimtab_client::objects::Discovery;
use trimtab_object::{
    digest::Digest,
    json::Fields,
    key::{GroupKind, Key},
    kinds,
};

use self::{
    cache::{Affected, Cache, key_of},
    decide::Writes,
    listed::Listed,
};
use super::{Name, permit::Permit, share::Facts};
use crate::{
    api::{Collection, Event, Failures, Query},
    manager,
    manager::Watched,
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
    pub(super) facts: Facts,
}

struct OwnedKind {
    resource: ApiResource,
    is_namespaced: bool,
    /// Whether more than metadata is cached. The data of Secrets and ConfigMaps is not.
    is_whole: bool,
}

/// What is remembered of one resource.
struct Memory {
    name: Name,
    writes: HashMap<Key, Writes>,
    /// What each wanted child was last written from.
    written: HashMap<Key, Listed>,
    /// The last state of each child that ran for a key, and has been deleted.
    last_runs: HashMap<Key, Value>,
    cause: Option<cause::Search>,
}

/// Looks after the children of all of one operator's resources.
pub(crate) struct Children {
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
            let is_whole = !kinds::of(&kind).holds_values();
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

    /// Takes in a watch's event, and returns the resources to reconcile.
    pub(super) fn take(&self, kind: &GroupKind, event: Event) -> Vec<Name> {
        if let Event::Removed(child) = &event
            && let Some(owner) = child.head().labels.get(OWNER)
            && let Ok(last) = child.decode::<Value>()
            && last.annotation(once::ONCE_FOR).is_some()
        {
            self.recall(owner, |memory| memory.last_runs.insert(key_of(kind, child), last));
        }
        let affected = self.cache.lock().take(kind, event);
        let memories = self.memories.lock();
        match affected {
            Affected::Owners(owners) => {
                owners.iter().filter_map(|owner| Some(memories.get(owner)?.name.clone())).collect()
            }
            Affected::All => memories.values().map(|memory| memory.name.clone()).collect(),
        }
    }

    /// A resource's child, as it is now. One in the resource's own namespace comes first.
    pub(super) fn cached(
        &self,
        parent: &Name,
        kind: &GroupKind,
        name: &str,
    ) -> Result<Option<Value>, String> {
        let (owned, cache) = (self.kind(kind)?, self.cache.lock());
        if !owned.is_whole {
            return Err(format!("the data of a {kind} is not cached"));
        }
        cache.problem_of(kind).map_or(Ok(()), Err)?;
        let named = cache
            .of(&self.owner(parent))
            .into_iter()
            .filter(|(key, _)| key.kind() == kind && key.name() == name);
        let child = named.min_by_key(|(key, _)| key.namespace() != parent.namespace.as_deref());
        Ok(child.map(|(_, child)| owned.decode(&child)))
    }

    /// Whether the list of every kind has been answered. Until then, no reconcile starts.
    pub(super) fn are_listed(&self) -> bool {
        let cache = self.cache.lock();
        self.kinds.keys().all(|kind| cache.is_answered(kind))
    }

    pub(super) fn follow(&self, name: &Name) {
        if self.are_declared() {
            let new = || Memory {
                name: name.clone(),
                writes: HashMap::new(),
                written: HashMap::new(),
                last_runs: HashMap::new(),
                cause: None,
            };
            self.memories.lock().entry(self.owner(name)).or_insert_with(new);
        }
    }

    pub(super) fn forget(&self, name: &Name) {
        self.memories.lock().remove(&self.owner(name));
    }

    fn recall<T>(&self, owner: &str, visit: impl FnOnce(&mut Memory) -> T) -> Option<T> {
        self.memories.lock().get_mut(owner).map(visit)
    }
}
