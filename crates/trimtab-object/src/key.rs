//! What makes two objects the same one.

use std::{
    cmp::Ordering,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use crate::json::Fields;
pub use crate::text::one_line;

/// A kind, in any version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKind {
    pub group: Arc<str>,
    pub kind: Arc<str>,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.into(), kind: kind.into() }
    }

    pub fn of(object: &serde_json::Value) -> Self {
        Self::new(split_api_version(object.text("apiVersion")).0, object.text("kind"))
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.group {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

/// Splits an `apiVersion` into its group and its version.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// An object's identity. It is cheap to clone and to hash, since the planner does both a lot.
#[derive(Clone, Debug, Eq)]
pub struct Key(Arc<Parts>);

#[derive(Debug, PartialEq, Eq)]
struct Parts {
    hash: u64,
    kind: GroupKind,
    namespace: Option<Box<str>>,
    name: Box<str>,
}

impl Key {
    pub fn new(kind: GroupKind, namespace: Option<&str>, name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (&kind, namespace, name).hash(&mut hasher);
        let namespace = namespace.map(Into::into);
        let name = name.into();
        Self(Arc::new(Parts { hash: hasher.finish(), kind, namespace, name }))
    }

    pub fn kind(&self) -> &GroupKind {
        &self.0.kind
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The form that is stored and hashed: `Deployment.apps/shop/web`, `Namespace//shop`.
    pub fn id(&self) -> String {
        format!("{}/{}/{}", self.kind(), self.namespace().unwrap_or_default(), self.name())
    }
}

/// The form that people read: `Deployment shop/web`.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = (one_line(&self.kind().kind), one_line(self.name()));
        match self.namespace().map(one_line) {
            Some(namespace) => write!(f, "{kind} {namespace}/{name}"),
            None => write!(f, "{kind} {name}"),
        }
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.kind(), self.namespace(), self.name()).cmp(&(
            other.kind(),
            other.namespace(),
            other.name(),
        ))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
