//! Which resource is meant.

use std::fmt;

use crate::api::RawObject;

/// A resource's namespace and name. It prints as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Name {
    /// Absent for a cluster-scoped resource.
    pub namespace: Option<String>,
    /// The name within the namespace.
    pub name: String,
}

impl Name {
    /// Names a resource.
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.map(str::to_owned), name: name.to_owned() }
    }

    pub(crate) fn of(object: &RawObject) -> Self {
        Self::new(object.head().namespace.as_deref(), &object.head().name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(f, "{namespace}/"))?;
        f.write_str(&self.name)
    }
}
