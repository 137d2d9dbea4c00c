//! Why the API server has refused a write.

use crate::key::Key;

/// Why a write failed. The message holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

/// The class of a failed write, which decides whether and when it is tried again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The write may well work next time.
    Transient,
    /// The object has changed since it was read. That is no failure: it is read and planned again.
    Stale,
    /// The object's namespace, or its version of the API, does not exist.
    Missing,
    /// RBAC or an admission policy forbids the write.
    Refused,
    /// The manifest fails validation, which may depend on other objects.
    Invalid,
    /// The manifest asks for a value, such as a node port, that this other object has.
    Allocated(Key),
    /// The manifest does not fit the kind's schema. Trying again is pointless.
    Malformed,
    /// The manifest is valid as a new object, but not as a change to the one that exists.
    Immutable,
}
