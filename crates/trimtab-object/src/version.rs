//! The version of an object.

use serde::{Deserialize, Serialize};

/// An object's or a list's `resourceVersion`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ResourceVersion(String);

impl ResourceVersion {
    /// The version as the server wrote it.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is known to be an earlier version of the same resource than `other`.
    ///
    /// Built-in and custom resources use growing integers. An aggregated API need not, and then
    /// nothing is known.
    pub fn is_before(&self, other: &Self) -> bool {
        matches!((self.0.parse::<u128>(), other.0.parse::<u128>()), (Ok(a), Ok(b)) if a < b)
    }
}

impl From<&str> for ResourceVersion {
    fn from(version: &str) -> Self {
        Self(version.to_owned())
    }
}
