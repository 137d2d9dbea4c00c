//! Which resources want each key.

use std::collections::{HashMap, HashSet};

use super::Name;

#[derive(Default)]
pub(super) struct Claims {
    by_key: HashMap<String, HashSet<Name>>,
    by_resource: HashMap<Name, Vec<String>>,
    /// Resources that claimed a key while it was being pruned, and must establish it again.
    pub(super) robbed: Vec<Name>,
}

impl Claims {
    pub(super) fn set(&mut self, name: &Name, keys: Vec<String>) {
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

    pub(super) fn is_claimed_by_another(&self, key: &str, than: &Name) -> bool {
        self.by_key.get(key).is_some_and(|names| names.iter().any(|name| name != than))
    }

    pub(super) fn pruned(&mut self, key: &str) {
        self.robbed.extend(self.by_key.get(key).into_iter().flatten().cloned());
    }
}
