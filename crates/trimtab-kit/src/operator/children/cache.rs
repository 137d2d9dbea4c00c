//! The children of all of an operator's resources, as its watches and its own writes have shown them.

use std::collections::{BTreeMap, HashMap};

use trimtab_object::key::{GroupKind, Key};

use super::OWNER;
use crate::api::{Error, Event, RawObject, ResourceVersion};

/// The state of one kind's watch.
enum Watch {
    /// The watch has delivered every event up to this version.
    Current(ResourceVersion),
    Failed(Error),
}

/// Whose resources must be reconciled after an event.
pub(super) enum Affected {
    Owners(Vec<String>),
    /// A watch works again after a failure, so anything may have changed.
    All,
}

#[derive(Default)]
pub(super) struct Cache {
    watches: HashMap<GroupKind, Watch>,
    /// The children, by the value of their [`OWNER`] label.
    by_owner: HashMap<String, BTreeMap<Key, RawObject>>,
    owners: HashMap<Key, String>,
}

pub(super) fn key_of(kind: &GroupKind, object: &RawObject) -> Key {
    Key::new(kind.clone(), object.head().namespace.as_deref(), &object.head().name)
}

impl Cache {
    /// Whether the server has answered the kind's latest list, if only with a refusal.
    pub(super) fn is_answered(&self, kind: &GroupKind) -> bool {
        !matches!(self.watches.get(kind), None | Some(Watch::Failed(Error::Unreachable(_))))
    }

    /// Why a watch has failed, if one has. A kind that the cluster does not serve has no objects,
    /// and so no problem.
    pub(super) fn problem(&self) -> Option<String> {
        self.watches.keys().filter_map(|kind| self.problem_of(kind)).min()
    }

    pub(super) fn problem_of(&self, kind: &GroupKind) -> Option<String> {
        match self.watches.get(kind)? {
            Watch::Failed(error) if !error.is_not_found() => {
                Some(format!("cannot watch the children of kind {kind}: {error}"))
            }
            _ => None,
        }
    }

    pub(super) fn of(&self, owner: &str) -> BTreeMap<Key, RawObject> {
        self.by_owner.get(owner).cloned().unwrap_or_default()
    }

    fn version(&self, key: &Key) -> Option<&ResourceVersion> {
        Some(&self.by_owner.get(self.owners.get(key)?)?.get(key)?.head().resource_version)
    }

    /// Removes a child, and returns its owner.
    pub(super) fn remove(&mut self, key: &Key) -> Option<String> {
        let owner = self.owners.remove(key)?;
        if self
            .by_owner
            .get_mut(&owner)
            .is_some_and(|children| children.remove(key).is_some() && children.is_empty())
        {
            self.by_owner.remove(&owner);
        }
        Some(owner)
    }

    /// Stores a child, unless that version or a later one is known. Returns the owners for whom it
    /// is news.
    fn put(&mut self, key: Key, object: RawObject) -> Vec<String> {
        let version = &object.head().resource_version;
        if self.version(&key).is_some_and(|known| known == version || version.is_before(known)) {
            return Vec::new();
        }
        let mut owners = Vec::from_iter(self.remove(&key));
        if let Some(owner) = object.head().labels.get(OWNER).cloned() {
            self.owners.insert(key.clone(), owner.clone());
            self.by_owner.entry(owner.clone()).or_default().insert(key, object);
            owners.push(owner);
        }
        owners
    }

    /// Takes in the reply to a write, unless the watch is past it and may have seen the object go.
    pub(super) fn wrote(&mut self, key: &Key, object: RawObject) {
        if let Some(Watch::Current(seen)) = self.watches.get(key.kind())
            && seen.is_before(&object.head().resource_version)
        {
            self.put(key.clone(), object);
        }
    }

    /// Takes in a watch's event, and returns the owners for whom it is news.
    pub(super) fn take(&mut self, kind: &GroupKind, event: Event) -> Affected {
        let mut advance = |watch| self.watches.insert(kind.clone(), watch);
        match event {
            Event::Changed(object) => {
                advance(Watch::Current(object.head().resource_version.clone()));
                Affected::Owners(self.put(key_of(kind, &object), object))
            }
            Event::Removed(object) => {
                let (key, version) = (key_of(kind, &object), &object.head().resource_version);
                advance(Watch::Current(version.clone()));
                match self.owners.contains_key(&key) {
                    true => Affected::Owners(self.remove_up_to(version, [key])),
                    // Our own delete has taken it out, and it may have to be made again.
                    false => {
                        Affected::Owners(Vec::from_iter(object.head().labels.get(OWNER).cloned()))
                    }
                }
            }
            Event::Listed(objects, version) => {
                let has_failed =
                    matches!(advance(Watch::Current(version.clone())), Some(Watch::Failed(_)));
                let listed = HashMap::<_, _>::from_iter(
                    objects.into_iter().map(|object| (key_of(kind, &object), object)),
                );
                let mut gone = self.keys(kind);
                gone.retain(|key| !listed.contains_key(key));
                let mut owners = self.remove_up_to(&version, gone);
                owners.extend(listed.into_iter().flat_map(|(key, object)| self.put(key, object)));
                if has_failed { Affected::All } else { Affected::Owners(owners) }
            }
            // The next list may have lower versions, if etcd has been restored.
            Event::Failed(error) => {
                advance(Watch::Failed(error));
                for key in self.keys(kind) {
                    self.remove(&key);
                }
                Affected::Owners(Vec::new())
            }
        }
    }

    fn keys(&self, kind: &GroupKind) -> Vec<Key> {
        self.owners.keys().filter(|key| key.kind() == kind).cloned().collect()
    }

    /// Removes these children and returns their owners. A child that has been made again since
    /// `version` stays.
    fn remove_up_to(
        &mut self,
        version: &ResourceVersion,
        keys: impl IntoIterator<Item = Key>,
    ) -> Vec<String> {
        let remove = |key| {
            let is_newer = version.is_before(self.version(&key)?);
            if is_newer { None } else { self.remove(&key) }
        };
        keys.into_iter().filter_map(remove).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(version: u32) -> RawObject {
        let metadata =
            json!({"name": "a", "resourceVersion": version.to_string(), "labels": {OWNER: "o"}});
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    /// Each history is of replies (w), changes (c), removals (r) and empty lists (l), with versions.
    #[test]
    fn replies_and_events_may_come_in_any_order() {
        for (history, left, triggers) in [
            ("w2 c2", Some("2"), 0),
            ("c2 w2", Some("2"), 1),
            ("c2 r3 w2", None, 2),
            ("c2 w4 r3", Some("4"), 1),
            ("w4 c2 c3", Some("4"), 0),
            ("w4 l3", Some("4"), 0),
            ("w2 l3", None, 1),
            ("l3 w2", None, 0),
        ] {
            let (mut cache, kind) = (Cache::default(), GroupKind::new("", "ConfigMap"));
            let key = key_of(&kind, &object(0));
            let mut triggered = 0;
            for step in ["l1"].into_iter().chain(history.split(' ')) {
                let object = object(step[1..].parse().unwrap());
                let event = match &step[..1] {
                    "c" => Event::Changed(object),
                    "r" => Event::Removed(object),
                    "l" => Event::Listed(Vec::new(), step[1..].into()),
                    _ => {
                        cache.wrote(&key, object);
                        continue;
                    }
                };
                let Affected::Owners(owners) = cache.take(&kind, event) else {
                    panic!("no watch has failed")
                };
                triggered += owners.len();
            }
            let version = cache.version(&key).map(ResourceVersion::as_str);
            assert_eq!((version, triggered), (left, triggers), "{history}");
        }
    }
}
