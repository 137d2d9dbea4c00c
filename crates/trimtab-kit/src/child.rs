//! An object that a resource should have.

use serde::Serialize;
use serde_json::Value;
use trimtab_object::{json::Fields, key::GroupKind};
use trimtab_plan::StepId;

/// How the id of every child starts.
pub(crate) const ID_PREFIX: &str = "trimtab.dev/child/";

/// An object that a resource should have. See [`Reconciler::children`](crate::Reconciler::children).
///
/// ```
/// use serde_json::json;
/// use trimtab_kit::Child;
///
/// let settings = Child::new(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}}))?;
/// let server = Child::new(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}}))?;
/// assert_eq!(server.after(&settings).object()["kind"], "Pod");
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Child {
    pub(crate) object: Value,
    pub(crate) after: Vec<StepId>,
}

impl Child {
    /// Takes a typed object, or JSON with `apiVersion` and `kind`. One that names no namespace goes
    /// in the resource's.
    pub fn new(object: impl Serialize) -> Result<Self, serde_json::Error> {
        Ok(Self { object: serde_json::to_value(object)?, after: Vec::new() })
    }

    /// Writes this child only once another child is ready, or once the step with this id has run.
    /// A step that is not in the plan is taken to have run.
    pub fn after(mut self, other: impl Into<StepId>) -> Self {
        self.after.push(other.into());
        self
    }

    /// The object, as it was given.
    pub fn object(&self) -> &Value {
        &self.object
    }
}

/// So that a step can wait until a child is ready, with [`Op::after`](crate::Op::after).
impl From<&Child> for StepId {
    fn from(Child { object, .. }: &Child) -> Self {
        let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"].text(field));
        format!("{ID_PREFIX}{}/{namespace}/{name}", GroupKind::of(object)).into()
    }
}

/// Never prints the content, which may be a Secret's.
impl std::fmt::Debug for Child {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Child").field(&trimtab_object::manifest::describe(&self.object)).finish()
    }
}
