//! Objects that a resource depends on and does not own.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures::{StreamExt, stream::BoxStream};
use serde::de::DeserializeOwned;

use super::{Name, index::Index};
use crate::{
    api::{Collection, Event, Failures, Query, RawObject},
    manager::{self, Watched},
};

/// Which side names the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    FromObject,
    FromResource,
}

type Mapping = Arc<dyn Fn(&RawObject) -> Vec<Name> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Relation {
    pub(super) watched: Watched,
    direction: Direction,
    mapping: Mapping,
}

impl Relation {
    /// An object that cannot be decoded, or on which `mapping` panics, names nothing.
    pub(super) fn new<K: DeserializeOwned>(
        watched: Watched,
        direction: Direction,
        mapping: impl Fn(&K) -> Vec<Name> + Send + Sync + 'static,
    ) -> Self {
        let mapping = move |object: &RawObject| {
            let names =
                catch_unwind(AssertUnwindSafe(|| object.decode().map(|decoded| mapping(&decoded))));
            names.ok().and_then(Result::ok).unwrap_or_default()
        };
        Self { watched, direction, mapping: Arc::new(mapping) }
    }

    pub(super) fn watch(&self, cx: &manager::Context) -> BoxStream<'static, Event> {
        let query =
            Query::new(Collection::new(self.watched.resource(), self.watched.namespace(cx)));
        let query = match self.direction {
            Direction::FromObject => query,
            Direction::FromResource => query.metadata_only().changes_only(),
        };
        query.report_to(&cx.health, Failures::All).watch(cx.client.clone()).boxed()
    }
}

/// A relation, and which objects it ties to which resources now.
pub(super) struct Links {
    relation: Relation,
    /// What each object named when it was last seen.
    named_by_objects: HashMap<Name, Vec<Name>>,
    named_by_resources: Index<Name>,
}

impl Links {
    pub(super) fn new(relation: Relation) -> Self {
        Self { relation, named_by_objects: HashMap::new(), named_by_resources: Index::default() }
    }

    /// A resource has changed, or has gone.
    pub(super) fn set(&mut self, name: &Name, resource: Option<&RawObject>) {
        if self.relation.direction == Direction::FromResource {
            self.named_by_resources
                .set(name, resource.map(&*self.relation.mapping).unwrap_or_default());
        }
    }

    /// Returns the resources to reconcile: those that the object concerns now, and those that it
    /// concerned before.
    pub(super) fn take(&mut self, event: Event) -> Vec<Name> {
        match event {
            Event::Changed(object) => [self.unlink(&object), self.link(&object)].concat(),
            Event::Removed(object) => self.unlink(&object),
            // Any event before this may have been missed.
            Event::Listed(objects, _) => {
                let mut names =
                    Vec::from_iter(self.named_by_objects.drain().flat_map(|(_, names)| names));
                names.extend(self.named_by_resources.resources().cloned());
                names.extend(objects.iter().flat_map(|object| self.link(object)));
                names
            }
            Event::Failed(_) => Vec::new(),
        }
    }

    fn unlink(&mut self, object: &RawObject) -> Vec<Name> {
        let name = Name::of(object);
        let named = self.named_by_objects.remove(&name).into_iter().flatten();
        named.chain(self.named_by_resources.get(&name).cloned()).collect()
    }

    fn link(&mut self, object: &RawObject) -> Vec<Name> {
        if self.relation.direction == Direction::FromResource {
            return Vec::new();
        }
        let names = (self.relation.mapping)(object);
        self.named_by_objects
            .extend((!names.is_empty()).then(|| (Name::of(object), names.clone())));
        names
    }
}
