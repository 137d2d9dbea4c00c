//! Which resources want each key, and which have recorded it.

use std::collections::{BTreeSet, HashMap};

use super::{Name, index::Index};

/// How one resource stands to the keys that it wants.
struct Claimant {
    /// Its `status.owned`.
    recorded: BTreeSet<String>,
    /// Whether it records what it wants, at the latest once a pause is over.
    records: bool,
}

/// What becomes of a key that one resource lets go of.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Succession {
    Prune,
    /// Another resource has recorded it, and will prune it in its turn.
    Passed,
    /// This resource wants it, and has not recorded it yet.
    Awaits(Name),
}

#[derive(Default)]
pub(super) struct Claims {
    wanted: Index<String>,
    claimants: HashMap<Name, Claimant>,
    /// Resources that claimed a key while it was being pruned, and must establish it again.
    pub(super) robbed: Vec<Name>,
}

impl Claims {
    pub(super) fn want(&mut self, name: &Name, keys: Vec<String>) {
        self.wanted.set(name, keys);
    }

    pub(super) fn record(&mut self, name: &Name, recorded: Vec<String>, records: bool) {
        self.claimants
            .insert(name.clone(), Claimant { recorded: recorded.into_iter().collect(), records });
    }

    pub(super) fn forget(&mut self, name: &Name) {
        self.wanted.set(name, Vec::new());
        self.claimants.remove(name);
    }

    pub(super) fn succession(&self, key: &String, from: &Name) -> Succession {
        let others = || {
            let names = self.wanted.get(key).filter(|name| *name != from);
            names.filter_map(|name| self.claimants.get_key_value(name))
        };
        if others().any(|(_, other)| other.recorded.contains(key)) {
            return Succession::Passed;
        }
        let next = others().filter(|(_, other)| other.records).map(|(name, _)| name).min();
        next.cloned().map_or(Succession::Prune, Succession::Awaits)
    }

    pub(super) fn pruned(&mut self, key: &String) {
        self.robbed.extend(self.wanted.get(key).cloned());
    }
}
