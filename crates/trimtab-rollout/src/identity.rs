//! Which release is meant.

use std::{fmt, sync::Arc};

/// What caches, watches and drivers know a release by. It is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ReleaseId(Arc<str>);

impl ReleaseId {
    pub(crate) fn new(name: &str) -> Self {
        Self(name.into())
    }

    /// The name of its deployment, and the value of the label on its objects.
    pub(crate) fn name(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
