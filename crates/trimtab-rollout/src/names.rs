//! The names that trimtab stores in a cluster. None of them may ever change.

pub const SYNC_LEASE: &str = "trimtab-syncs";
pub const LEASE: &str = "trimtab-rollouts";
/// What this program's controller notes on the Lease. It rises whenever an older controller would
/// mistreat what a command stores, and a command refuses to write while a lower level leads.
pub const LEVEL: u32 = 3;

/// The field manager that creates deployments and revisions, which are no managed objects.
pub const RECORD_MANAGER: &str = "trimtab-records";
pub const CONTROLLER: &str = "trimtab.dev/rollouts";

/// The reason of the event by which a controller passes on what the server has said of a write.
pub const OBJECT_WARNING: &str = "ObjectWarning";

/// Labels, annotations and finalizers on deployments and revisions.
pub mod record {
    pub use trimtab_object::controls::{DELETION_POLICY, PAUSED};
    pub const TEMPLATE_HASH: &str = "trimtab.dev/template-hash";
    pub const FINALIZER: &str = "trimtab.dev/teardown";
    pub const DIRECTIVE: &str = "trimtab.dev/directive";
    pub const PAUSED_OBJECTS: &str = "trimtab.dev/paused-objects";
    pub const MODE: &str = "trimtab.dev/mode";
    pub const MESSAGE: &str = "trimtab.dev/message";
    pub const OPERATION: &str = "trimtab.dev/operation";
    /// On a set that is a rollback: the number of the revision that it went back to.
    pub const ROLLBACK_TO: &str = "trimtab.dev/rollback-to";
    /// The hash of held losses, which allows them. On a set in a teardown, `true` allows any loss
    /// unless [`ALLOWED_LOSSES`] names some.
    pub const ALLOW_DESTROY: &str = "trimtab.dev/allow-destroy";
    /// On a set: the ids of the losses that are allowed, separated by commas.
    pub const ALLOWED_LOSSES: &str = "trimtab.dev/allowed-losses";
    /// On a set: a copy of its deployment's `allowLosses`, separated by commas.
    pub const ALLOW_LOSSES: &str = "trimtab.dev/allow-losses";
    /// On a deployment whose template waits for approval: that template's hash, and a digest of the
    /// settings, rules, hooks and chart that changed along with it. The plan's hash covers it.
    pub const OTHER_CHANGES: &str = "trimtab.dev/other-changes";
    /// Beside [`OTHER_CHANGES`]: the settings with their old and new values, as JSON, for the plan
    /// to show.
    pub const CHANGED_SETTINGS: &str = "trimtab.dev/changed-settings";
    /// On a deployment: the uid of the copy that a rename has made of it, and that is being deleted.
    pub const DROPPED_COPY: &str = "trimtab.dev/dropped-copy";
    /// On a deployment: that its `mode` is from its stack's file, and goes when it leaves that file.
    pub const MODE_FROM_STACK: &str = "trimtab.dev/mode-from-stack";
    /// On a deployment: the hash of the last template that a command applied.
    pub const APPLIED_TEMPLATE: &str = "trimtab.dev/applied-template";
    /// On a set: how far its deployment guards data.
    pub const GUARD: &str = trimtab_object::controls::GUARD;
    /// On a set: that its deletion policy is a command's flag, and no person's mark.
    pub const ORPHAN_FLAG: &str = "trimtab.dev/orphan-flag";
    /// On a set: the kinds in which earlier revisions, which were archived without a clean-up, may have
    /// left objects. They are separated by commas, and `*` stands for all.
    pub const INHERITS: &str = "trimtab.dev/inherits";
    /// On a deployment and on a set: what its template was made from.
    pub const SOURCE: &str = "trimtab.dev/source";
    /// On a set: why it did not complete.
    pub const FAILURE: &str = "trimtab.dev/failure";
    /// On a set: that a try at its rollout has failed, in JSON.
    pub const GIVEN_UP: &str = "trimtab.dev/given-up";
    /// On a set that `onFailure` has made: the template that it undoes, in JSON.
    pub const UNDOES: &str = "trimtab.dev/undoes";
    /// On a deployment, and copied to its sets: what it gives to other releases and takes from them.
    pub const HANDOVERS: &str = "trimtab.dev/handovers";
    /// On a set: [`SKIP`], or the id of the latest `delete`, which runs a failed hook again.
    pub const DELETE_HOOKS: &str = "trimtab.dev/delete-hooks";
    pub const SKIP: &str = "skip";
    /// On a set: the ids of the objects that its teardown keeps, separated by commas.
    pub const KEEPS: &str = "trimtab.dev/keeps";
    /// A revision's own uid. One that differs shows that it was restored from a backup.
    pub const UID: &str = "trimtab.dev/uid";
    /// On a set: the digest of each phase when its objects could first be written, as `PHASE=DIGEST`,
    /// separated by commas.
    pub const PHASE_DIGESTS: &str = "trimtab.dev/phase-digests";
    /// How [`FAILURE`] begins if the revision has not failed, and a later one has only come first.
    pub const SUPERSEDED_WHILE: &str = "it was superseded while it waited for ";
    /// A label on the ConfigMaps that hold the outcome of a stack's runs. They name their stack in [`STACK`].
    pub const STACK_RUNS: &str = "trimtab.dev/stack-runs";
    /// On a deployment, and on a revision that is torn down: the stack that it is of, in JSON.
    pub const STACK: &str = "trimtab.dev/stack";
    /// On an ObjectSet, in place of an owner reference: the uid of its deployment.
    pub const OWNER: &str = "trimtab.dev/owner";
    /// On an ObjectSet, in place of the finalizer: [`PENDING`], or [`BEGUN`] once it is deleted.
    pub const TEARDOWN: &str = FINALIZER;
    pub const PENDING: &str = "pending";
    pub const BEGUN: &str = "begun";
    /// On a namespaced deployment or set: see [`crate::records::Signature`].
    pub const AUTHOR: &str = "trimtab.dev/author";
}

/// What is stored beside revisions.
pub mod stored {
    pub const BUNDLE_TYPE: &str = "trimtab.dev/bundle";
    pub const OLM_BUNDLE_TYPE: &str = "olm.operatorframework.io/object-data";
    pub(crate) const BUNDLE_OF: &str = "trimtab.dev/bundle-of";
    /// Format 2 has this in place of `BUNDLE_OF`, on the bundles of values, notes, tests and delete hooks.
    pub const SOURCE_OF: &str = "trimtab.dev/source-of";
    /// A namespaced release has its own labels, so that no cluster-wide one collects its records.
    pub(crate) const NAMESPACED_BUNDLE_OF: &str = "trimtab.dev/namespaced-bundle-of";
    pub(crate) const NAMESPACED_WITNESS_OF: &str = "trimtab.dev/namespaced-witness-of";
    pub const BUNDLE_FINALIZER: &str = "trimtab.dev/in-use";
    /// On a bundle that a revision has finished with, so that it need not wait to be collected.
    pub const RELEASED: &str = "trimtab.dev/released";
    pub(crate) const WITNESS_OF: &str = "trimtab.dev/witness-of";
    /// A witness is named by this and its owner's uid.
    pub(crate) const WITNESS_PREFIX: &str = "trimtab-witness.";
    /// Formats 1 and 2 have a ConfigMap for a witness, which is named by this and its revision's uid.
    pub(crate) const CONFIG_MAP_WITNESS_PREFIX: &str = "trimtab-witness-";
}

/// The longest name of a release, which leaves room for a revision's number in a label.
pub(crate) const GROUP_NAME_LIMIT: usize = 52;

/// Whether `name` can be a deployment's: a DNS-1035 label of at most 52 characters.
pub fn is_group_name(name: &str) -> bool {
    name.len() <= GROUP_NAME_LIMIT
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && is_namespace_name(name)
}

/// Whether `name` is a DNS-1123 label.
pub fn is_namespace_name(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && !name.starts_with('-')
        && !name.ends_with('-')
        && name
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}
