//! Which resources want each key, and which have recorded it.

use std::collections::{BTreeSet, HashMap};

use super::{Name, index::Index};

/// How one resource stands to the keys that it wants.
struct Claimant {
    /// The resource's `status.owned`.
    recorded: BTreeSet<String>,
    /// Whether the resource records the keys that it wants, at the latest once a pause is over.
    records: bool,
}

/// What becomes of a key that one resource lets go of.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Handover {
    Prune,
    /// Another resource has recorded the key, and will prune it in its turn.
    Passed,
    /// The named resource wants the key, and has not recorded it yet.
    Awaits(Name),
}

#[derive(Default)]
pub(super) struct Claims {
    wanted: Index<String>,
    claimants: HashMap<Name, Claimant>,
    /// Resources that claimed a key while it was being pruned, and must establish it again.
    pub(super) to_reestablish: Vec<Name>,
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

    pub(super) fn handover(&self, key: &String, from: &Name) -> Handover {
        let others = || {
            let names = self.wanted.get(key).filter(|name| *name != from);
            names.filter_map(|name| self.claimants.get_key_value(name))
        };
        if others().any(|(_, other)| other.recorded.contains(key)) {
            return Handover::Passed;
        }
        let next = others().filter(|(_, other)| other.records).map(|(name, _)| name).min();
        next.cloned().map_or(Handover::Prune, Handover::Awaits)
    }

    pub(super) fn pruned(&mut self, key: &String) {
        self.to_reestablish.extend(self.wanted.get(key).cloned());
    }
}
