//! What other releases will have done by the time that this one rolls out.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use trimtab_object::key::{GroupKind, Key};

use super::StandIn;

/// It is for plans and checks. A driver goes by the cluster alone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Surroundings {
    /// Those whose CRDs they write.
    pub(crate) kinds: BTreeSet<GroupKind>,
    pub(crate) namespaces: BTreeSet<String>,
    /// Whether they start workloads, which may define any kind.
    pub(crate) has_workloads: bool,
    /// The release's label on each object that is handed over, and the one that it will have.
    pub(crate) relabelled: HashMap<Key, (String, String)>,
    /// If it is known which namespaces exist.
    pub(crate) stand_in: Option<Arc<StandIn>>,
    pub(crate) install_check: InstallCheck,
}

/// How far a first install is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum InstallCheck {
    /// With dry runs, if it is small. Its rollout reports the rest.
    #[default]
    Quick,
    /// At any size, and for objects that are in the way, since other releases are written first.
    Thorough,
    /// It has had that check.
    Done,
}
