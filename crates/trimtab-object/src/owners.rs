//! Which claims and volumes the garbage collector would delete along with their owners.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::{
    json::Fields,
    key::GroupKind,
    kinds::{self, Contains},
    loss::Contained,
};

/// The claims and volumes of one namespace, or of the cluster, by the uid of each direct or
/// indirect owner.
#[derive(Clone, Debug, Default)]
pub struct OwnedData {
    by_owner: HashMap<String, Vec<Contained>>,
    /// Why a kind could not be listed. An owner may then have more than is known.
    pub refusal: Option<String>,
}

impl OwnedData {
    /// What goes with the object of this uid, in the order of the keys.
    pub fn of(&self, uid: &str) -> &[Contained] {
        self.by_owner.get(uid).map_or(&[], Vec::as_slice)
    }
}

/// Owner references, gathered one kind at a time, from the claims upwards.
#[derive(Default)]
pub struct OwnerGraph {
    data: Vec<Contained>,
    /// The kind and uid of each owner, by the uid of the dependent.
    owners: HashMap<String, Vec<(GroupKind, String)>>,
}

impl OwnerGraph {
    /// `object` needs only its metadata.
    pub fn add(&mut self, kind: &GroupKind, object: &Value) {
        let references = object.items("metadata.ownerReferences");
        if references.is_empty() || kinds::is_ephemeral_claim(kind, object) {
            return;
        }
        let owners =
            references.iter().map(|owner| (GroupKind::of(owner), owner.text("uid").to_owned()));
        self.owners.insert(object.text("metadata.uid").to_owned(), owners.collect());
        if kinds::of(kind).contains == Contains::Data {
            self.data.extend(Contained::new(Contains::Data, kind, object));
        }
    }

    /// Every owner above the object of this uid, once. References may form a circle.
    fn ancestors(&self, uid: &str) -> Vec<&(GroupKind, String)> {
        let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::from([uid]), vec![uid]);
        while let Some(dependent) = pending.pop() {
            for owner in self.owners.get(dependent).into_iter().flatten() {
                if seen.insert(&owner.1) {
                    pending.push(&owner.1);
                    found.push(owner);
                }
            }
        }
        found
    }

    /// The kinds of the owners that are known so far. Listing them may show further owners.
    pub fn owner_kinds(&self) -> HashSet<GroupKind> {
        let ancestors = self.data.iter().flat_map(|data| self.ancestors(&data.uid));
        ancestors.map(|(kind, _)| kind.clone()).collect()
    }

    /// An object with several owners counts for each, since one plan may delete them all.
    pub fn finish(mut self, refusal: Option<String>) -> OwnedData {
        self.data.sort_by(|a, b| a.key.cmp(&b.key));
        let mut by_owner = HashMap::<_, Vec<_>>::new();
        for data in &self.data {
            for (_, owner) in self.ancestors(&data.uid) {
                by_owner.entry(owner.clone()).or_default().push(data.clone());
            }
        }
        OwnedData { by_owner, refusal }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each object is a kind, a name that is its uid too, and the kind and name of its owner.
    fn graph(objects: &[(&str, &str, &str, &str)]) -> OwnerGraph {
        let mut graph = OwnerGraph::default();
        for (kind, name, owner_kind, owner) in objects {
            let owner =
                json!({"apiVersion": "v1", "kind": owner_kind, "name": owner, "uid": owner});
            let metadata = json!({"name": name, "uid": name, "ownerReferences": [owner]});
            graph.add(&GroupKind::new("", kind), &json!({"metadata": metadata}));
        }
        graph
    }

    #[test]
    fn a_claim_counts_for_every_owner_above_it_even_in_a_circle() {
        let owned = graph(&[
            ("PersistentVolumeClaim", "data", "ConfigMap", "near"),
            ("ConfigMap", "near", "Secret", "far"),
            ("Secret", "far", "ConfigMap", "near"),
            ("ConfigMap", "beside", "Service", "other"),
        ])
        .finish(None);
        let counts = ["near", "far", "other", "data"].map(|uid| owned.of(uid).len());
        assert_eq!(counts, [1, 1, 0, 0]);
    }

    #[test]
    fn the_claim_of_a_pods_ephemeral_volume_is_no_data() {
        let graph = graph(&[("PersistentVolumeClaim", "web-scratch", "Pod", "web")]);
        assert!(graph.owner_kinds().is_empty());
    }
}
