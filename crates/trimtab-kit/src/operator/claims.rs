//! Which resources want each key or outside thing, and which have recorded it.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::{Name, index::Index, outline::Outline, permit::Permit};

/// How one resource stands to the keys that it wants.
struct Claimant {
    /// The resource's `status.owned`.
    recorded: BTreeSet<String>,
    /// Whether the resource records the keys that it wants, at the latest once a pause is over.
    records: bool,
    /// The location and the name of the outside thing that it names.
    thing: Option<(String, String)>,
    /// Whether its status has that thing as its own.
    has_thing: bool,
    created: Option<Timestamp>,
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
    things: Index<(String, String)>,
    /// Where each resource's outside thing is, if it stands for one.
    locations: HashMap<Name, String>,
    claimants: HashMap<Name, Claimant>,
    /// Resources that claimed a key while it was being pruned, and must establish it again.
    pub(super) to_reestablish: Vec<Name>,
}

impl Claims {
    /// Takes in what the reconciler has made of a resource's spec.
    pub(super) fn want(&mut self, name: &Name, keys: Vec<String>, location: Option<String>) {
        self.wanted.set(name, keys);
        self.locations.extend(location.map(|location| (name.clone(), location)));
    }

    pub(super) fn record(&mut self, name: &Name, resource: &Outline) {
        let records = Permit::of(resource, Timestamp::now()).0.will_take_ownership();
        let thing = self.locations.get(name).cloned().zip(resource.external_name());
        let own = resource.facts().external.filter(|thing| thing.owned_by.is_none());
        let has_thing = own.zip(thing.as_ref()).is_some_and(|(own, (_, name))| own.name == *name);
        self.things.set(name, Vec::from_iter(thing.clone().filter(|_| records || has_thing)));
        let claimant = Claimant {
            recorded: resource.status().owned.into_iter().collect(),
            records,
            has_thing,
            thing,
            created: resource.metadata.creation_timestamp.as_ref().map(|time| time.0),
        };
        self.claimants.insert(name.clone(), claimant);
    }

    pub(super) fn forget(&mut self, name: &Name) {
        self.wanted.set(name, Vec::new());
        self.things.set(name, Vec::new());
        self.locations.remove(name);
        self.claimants.remove(name);
    }

    /// The resource that has a better claim to the outside thing which `name` names: one that has
    /// recorded it, or else an older one. A resource that only observes has no rival, and is none unless
    /// the thing was its own before.
    pub(super) fn rival(&self, name: &Name) -> Option<Name> {
        let thing = self.claimants.get(name).filter(|own| own.records)?.thing.as_ref()?;
        let claimants =
            self.things.get(thing).filter_map(|name| self.claimants.get_key_value(name));
        let (owner, _) = claimants
            .min_by_key(|(name, claimant)| (!claimant.has_thing, claimant.created, *name))?;
        (owner != name).then(|| owner.clone())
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
