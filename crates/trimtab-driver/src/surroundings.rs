//! What other releases will have done by the time that this one rolls out.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use trimtab_object::{
    key::{GroupKind, Key},
    loss::Contained,
};

use crate::StandIn;

/// It is for plans and checks. A driver goes by the cluster alone.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// Those whose CRDs they write.
    pub kinds: BTreeSet<GroupKind>,
    pub namespaces: BTreeSet<String>,
    /// Whether they start workloads, which may define any kind.
    pub has_workloads: bool,
    /// The release's label on each object that is handed over, and the one that it will have.
    pub relabelled: HashMap<Key, (String, String)>,
    /// Those of them whose old release has nothing to hide.
    pub without_secrets: HashSet<Key>,
    /// The objects that they delete.
    pub deleted: HashSet<Key>,
    /// If it is known which namespaces exist.
    pub stand_in: Option<Arc<StandIn>>,
    pub install_check: InstallCheck,
}

impl Surroundings {
    /// Whether the object will be gone, by itself or with all of its owners.
    pub fn deletes(&self, object: &Contained) -> bool {
        let is_deleted = |(kind, name): &(GroupKind, String)| {
            let mut places = [object.key.namespace(), None].into_iter();
            places.any(|namespace| self.deleted.contains(&Key::new(kind.clone(), namespace, name)))
        };
        self.deleted.contains(&object.key)
            || !object.owners.is_empty() && object.owners.iter().all(is_deleted)
    }
}

/// How far a first install is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InstallCheck {
    /// With dry runs, if it is small. Its rollout reports the rest.
    #[default]
    Quick,
    /// At any size, and for objects that are in the way, since other releases are written first.
    Thorough,
    /// It has had that check.
    Done,
}
