//! The names that trimtab stores in a cluster. None of them may ever change.

/// Where bundles, witnesses and Leases live.
pub const SYSTEM_NAMESPACE: &str = "trimtab-system";
pub(crate) const LEASE: &str = "trimtab-rollouts";
pub(crate) const FIELD_MANAGER: &str = "trimtab";
/// Creates deployments and revisions, which are no managed objects.
pub(crate) const RECORD_MANAGER: &str = "trimtab-records";
pub(crate) const CONTROLLER: &str = "trimtab.dev/rollouts";

/// The marks on a managed object.
pub(crate) mod mark {
    /// A label: whose it is.
    pub(crate) const GROUP: &str = "trimtab.dev/group";
    /// What it holds.
    pub(crate) const DIGEST: &str = "trimtab.dev/digest";
    /// Which revision last wrote it.
    pub(crate) const REVISION: &str = "trimtab.dev/revision";
    /// On a hook, which may be in two phases: the one that made it.
    pub(crate) const PHASE: &str = "trimtab.dev/phase";
    pub(crate) const ANNOTATIONS: [&str; 3] = [DIGEST, REVISION, PHASE];
}

/// The annotations that people put on a manifest.
pub(crate) mod control {
    pub(crate) use trimtab_kit::controls::{DELETION_POLICY, MANAGEMENT_POLICY};
    pub(crate) const WAVE: &str = "trimtab.dev/wave";
    pub(crate) const IGNORE_FIELDS: &str = "trimtab.dev/ignore-fields";
    pub(crate) const WAIT: &str = "trimtab.dev/wait";
    pub(crate) const REPLACE: &str = "trimtab.dev/replace";
    pub(crate) const SHARED: &str = "trimtab.dev/shared";
}

/// Labels, annotations and finalizers on deployments and revisions.
pub(crate) mod record {
    pub(crate) use trimtab_kit::controls::{DELETION_POLICY, PAUSED};
    pub(crate) const TEMPLATE_HASH: &str = "trimtab.dev/template-hash";
    pub(crate) const FINALIZER: &str = "trimtab.dev/teardown";
    pub(crate) const DIRECTIVE: &str = "trimtab.dev/directive";
    pub(crate) const PAUSED_OBJECTS: &str = "trimtab.dev/paused-objects";
    pub(crate) const MODE: &str = "trimtab.dev/mode";
    pub(crate) const MESSAGE: &str = "trimtab.dev/message";
    pub(crate) const OPERATION: &str = "trimtab.dev/operation";
    pub(crate) const ALLOW_DESTROY: &str = "trimtab.dev/allow-destroy";
    /// A revision's own uid. One that differs shows that it was restored from a backup.
    pub(crate) const UID: &str = "trimtab.dev/uid";
}

/// What is stored beside revisions.
pub(crate) mod stored {
    pub(crate) const BUNDLE_TYPE: &str = "trimtab.dev/bundle";
    pub(crate) const OLM_BUNDLE_TYPE: &str = "olm.operatorframework.io/object-data";
    pub(crate) const BUNDLE_OF: &str = "trimtab.dev/bundle-of";
    pub(crate) const BUNDLE_FINALIZER: &str = "trimtab.dev/in-use";
    /// On a bundle that a revision has finished with, so that it need not wait to be collected.
    pub(crate) const RELEASED: &str = "trimtab.dev/released";
    pub(crate) const WITNESS_OF: &str = "trimtab.dev/witness-of";
    pub(crate) const WITNESS_PREFIX: &str = "trimtab-witness-";
}
