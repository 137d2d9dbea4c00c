//! Why the API server has refused a write.

use crate::key::Key;

/// Why a write failed. The message holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// It may well work next time.
    Transient,
    /// Its target is not as it was seen. That is no failure: it is read and planned again.
    Stale,
    /// Something that it needs is not there: its namespace, or its version of the API.
    Missing,
    /// RBAC or an admission policy forbids it.
    Refused,
    /// It fails validation, which may depend on other objects.
    Invalid,
    /// It asks for a value that this other object has.
    Allocated(Key),
    /// It does not fit the kind's schema. Trying again is pointless.
    Malformed,
    /// It is valid as a new object, but not as a change to the one that exists.
    Immutable,
}
