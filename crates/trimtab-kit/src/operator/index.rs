//! Finding resources by something that each names, such as a key or another object.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
};

use super::Name;

pub(super) struct Index<K> {
    by_key: HashMap<K, HashSet<Name>>,
    by_resource: HashMap<Name, Vec<K>>,
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self { by_key: HashMap::new(), by_resource: HashMap::new() }
    }
}

impl<K: Clone + Eq + Hash> Index<K> {
    pub(super) fn set(&mut self, name: &Name, keys: Vec<K>) {
        for key in self.by_resource.remove(name).into_iter().flatten() {
            if self.by_key.get_mut(&key).is_some_and(|names| names.remove(name) && names.is_empty())
            {
                self.by_key.remove(&key);
            }
        }
        for key in &keys {
            self.by_key.entry(key.clone()).or_default().insert(name.clone());
        }
        self.by_resource.extend((!keys.is_empty()).then(|| (name.clone(), keys)));
    }

    pub(super) fn get(&self, key: &K) -> impl Iterator<Item = &Name> {
        self.by_key.get(key).into_iter().flatten()
    }

    /// The resources that name anything.
    pub(super) fn resources(&self) -> impl Iterator<Item = &Name> {
        self.by_resource.keys()
    }
}
