//! Annotations that say which version of a controller first saw a resource, and which saw it last.

use kube::core::ObjectMeta;

/// Written on a resource's first reconcile ever, and never added later.
pub const CREATED_BY: &str = "trimtab.dev/created-by-version";
/// Refreshed whenever it differs from the running version.
pub const MODIFIED_BY: &str = "trimtab.dev/modified-by-version";

/// Whether a controller has left its finalizer or its status on a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traces {
    /// Neither.
    None,
    /// At least one.
    Some,
}

/// The annotations to set to `version`. There are none in the steady state, or for an empty version.
pub fn due(metadata: &ObjectMeta, traces: Traces, version: &str) -> &'static [&'static str] {
    let get = |key| metadata.annotations.as_ref()?.get(key).map(String::as_str);
    match (get(CREATED_BY), get(MODIFIED_BY), traces) {
        _ if version.is_empty() => &[],
        (None, None, Traces::None) => &[CREATED_BY, MODIFIED_BY],
        (_, modified, _) if modified != Some(version) => &[MODIFIED_BY],
        _ => &[],
    }
}
