//! The names that trimtab reads and writes on an object. None of them may ever change.

/// Where bundles, witnesses and Leases live.
pub const SYSTEM_NAMESPACE: &str = "trimtab-system";
pub const FIELD_MANAGER: &str = "trimtab";

/// The marks on a managed object.
pub mod mark {
    /// A label: whose it is.
    pub const GROUP: &str = "trimtab.dev/group";
    /// What it holds.
    pub const DIGEST: &str = "trimtab.dev/digest";
    /// Which revision last wrote it, or which release let go of it.
    pub const REVISION: &str = "trimtab.dev/revision";
    /// Follows the release's name there, in place of a revision's number.
    pub const KEPT: &str = "-kept";
    /// On a hook, which may be in two phases: the one that made it.
    pub const PHASE: &str = "trimtab.dev/phase";
    pub const ANNOTATIONS: [&str; 3] = [DIGEST, REVISION, PHASE];
}

/// The annotations that people put on a manifest.
pub mod control {
    pub use crate::controls::{DELETION_POLICY, MANAGEMENT_POLICY};
    pub const WAVE: &str = "trimtab.dev/wave";
    pub const IGNORE_FIELDS: &str = "trimtab.dev/ignore-fields";
    pub const WAIT: &str = "trimtab.dev/wait";
    pub const REPLACE: &str = "trimtab.dev/replace";
    pub const SHARED: &str = "trimtab.dev/shared";
}
