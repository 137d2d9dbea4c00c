//! An object that a resource should have.

use serde::Serialize;
use serde_json::Value;
use trimtab_object::{
    controls::GUARD,
    json::{Fields, map_at},
    key::GroupKind,
    names::control,
};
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
    pub(crate) once_for: Option<String>,
}

impl Child {
    /// Takes a typed object, or JSON with `apiVersion` and `kind`. One that names no namespace goes
    /// in the resource's.
    pub fn new(object: impl Serialize) -> Result<Self, serde_json::Error> {
        Ok(Self { object: serde_json::to_value(object)?, after: Vec::new(), once_for: None })
    }

    /// Writes this child only once another child is ready, or once the step with this id has run.
    /// A step that is not in the plan is taken to have run.
    pub fn after(mut self, other: impl Into<StepId>) -> Self {
        self.after.push(other.into());
        self
    }

    /// Makes the child if it is missing, and never changes anything of it but its metadata. So a
    /// Secret may be given a [new password](crate::secrets::random_password) each time, and keeps its first.
    pub fn once(self) -> Self {
        let fields = self.object.as_object().into_iter().flat_map(|fields| fields.keys());
        let content = fields.filter(|field| {
            !["apiVersion", "kind", "metadata", "status"].contains(&field.as_str())
        });
        let ignored = self.object.annotation(control::IGNORE_FIELDS).map(str::to_owned);
        let pointers =
            Vec::from_iter(ignored.into_iter().chain(content.map(|field| format!("/{field}"))));
        self.annotated(control::IGNORE_FIELDS, &pointers.join(","))
    }

    /// Runs a Job or a Pod once for `key`, such as a version.
    ///
    /// Once it has completed, it does not run again until the key changes, even if its manifest
    /// changes or it is deleted. One that runs is left to end. One that has failed, or cannot start,
    /// runs again when its manifest changes or it is deleted.
    pub fn once_for(self, key: impl Into<String>) -> Self {
        Self { once_for: Some(key.into()), ..self }
    }

    /// Lets the child be deleted along with the resource, though it holds data or opens some.
    pub fn disposable(self) -> Self {
        self.annotated(GUARD, "off")
    }

    fn annotated(mut self, key: &str, value: &str) -> Self {
        map_at(&mut self.object, &["metadata", "annotations"]).insert(key.to_owned(), value.into());
        self
    }

    /// The object, with the annotations that [`once`](Self::once) and [`disposable`](Self::disposable) add.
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
