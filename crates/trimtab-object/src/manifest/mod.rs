//! One object as it should be: checked, normalised and digested.
//!
//! Nothing here depends on a cluster, so the same input always gives the same digest.

mod controls;
mod hook;
mod keep;
mod normalise;
mod pointer;

use std::sync::Arc;

pub use controls::{ARGO_WAVE, Controls, policy};
pub use hook::{
    ARGO_DELETE_POLICY, ARGO_HOOK, HELM_HOOK, HOOK_DELETE_POLICY, HOOK_WEIGHT, Hook, Moment,
    Occasion, Operation,
};
pub use keep::KeepMark;
pub use normalise::{drop_nulls, has_nulls, nulls};
pub use pointer::Pointer;
use serde_json::Value;

use crate::{
    digest::{Digest, canonical},
    invalid::{Invalid, Note},
    json::{Fields, map_at},
    key::{GroupKind, one_line, split_api_version},
    kinds::{self, Definition, Kind},
};

/// One object as JSON. The API server takes no larger request.
const OBJECT_BYTES: usize = 3 << 20;

/// One object as it should be: checked, normalised and digested.
pub struct Manifest {
    pub api_version: Arc<str>,
    pub kind: GroupKind,
    pub rules: &'static Kind,
    pub name: String,
    /// The namespace as it was written. Whether it counts depends on the kind's scope.
    pub namespace: Option<String>,
    /// The digest of everything but the namespace, so that it does not depend on the scope.
    pub digest: Digest,
    pub controls: Controls,
    /// The kind that this object adds to the cluster.
    pub defines: Option<Box<Definition>>,
    /// Whether the object runs to an end, and is then never repaired.
    pub runs_once: bool,
    /// The canonical JSON, without the namespace. Text takes a fraction of the memory of a tree.
    json: Box<str>,
}

impl Manifest {
    pub fn new(mut object: Value, notes: &mut Vec<Note>) -> Result<Self, Invalid> {
        let api_version: Arc<str> = required(&object, "apiVersion")?.into();
        let kind = GroupKind::new(split_api_version(&api_version).0, required(&object, "kind")?);
        if object.text("metadata.name").is_empty()
            && !object.text("metadata.generateName").is_empty()
        {
            let problem = "every write would make another object. Give it a metadata.name";
            return Err(Invalid::new("metadata.generateName", problem));
        }
        let name = required(&object, "metadata.name")?.to_owned();
        if name.contains(['/', '%']) || name == "." || name == ".." {
            return Err(Invalid::new("metadata.name", "may not be . or .., or contain / or %"));
        }
        let namespace = match map_at(&mut object, &["metadata"]).remove("namespace") {
            None | Some(Value::Null) => None,
            Some(Value::String(namespace)) => {
                Some(namespace).filter(|namespace| !namespace.is_empty())
            }
            Some(_) => return Err(Invalid::new("metadata.namespace", normalise::NOT_TEXT)),
        };
        let rules = kinds::of(&kind);
        normalise::normalise(&mut object, rules, notes)?;
        let controls = Controls::read(&object, rules)?;
        let json = canonical(&object);
        if json.len() > OBJECT_BYTES {
            let problem =
                format!("larger than the {} MiB that a request can hold", OBJECT_BYTES >> 20);
            return Err(Invalid::new("the whole object", problem));
        }
        Ok(Self {
            digest: Digest::of(&json),
            defines: (rules.defines)(&object).map(Box::new),
            runs_once: controls.hook.is_some() || (rules.runs_once)(&object),
            json: json.into(),
            api_version,
            kind,
            rules,
            name,
            namespace,
            controls,
        })
    }

    pub fn version(&self) -> &str {
        split_api_version(&self.api_version).1
    }

    /// A digest that leaves out the ignored fields, for a manifest that is made afresh each time.
    pub fn digest_of_managed_fields(&self) -> Digest {
        if self.controls.ignored.is_empty() {
            return self.digest;
        }
        let mut object = self.object(None);
        for pointer in &self.controls.ignored {
            pointer.remove(&mut object);
        }
        Digest::of(canonical(&object))
    }

    /// The bytes of its JSON.
    pub fn size(&self) -> usize {
        self.json.len()
    }

    /// The object, in `namespace`.
    pub fn object(&self, namespace: Option<&str>) -> Value {
        let mut object = serde_json::from_str(&self.json).unwrap_or_default();
        if let Some(namespace) = namespace {
            map_at(&mut object, &["metadata"]).insert("namespace".to_owned(), namespace.into());
        }
        object
    }
}

/// Never prints the content, which may be a Secret's.
impl std::fmt::Debug for Manifest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} ({})", self.kind, self.name, self.digest)
    }
}

fn required<'a>(object: &'a Value, field: &str) -> Result<&'a str, Invalid> {
    match object.at(field) {
        Value::String(text) if !text.is_empty() => Ok(text),
        Value::Null | Value::String(_) => Err(Invalid::new(field, "is missing")),
        _ => Err(Invalid::new(field, normalise::NOT_TEXT)),
    }
}

/// Names an object in an error, as far as it can be named.
pub fn describe(object: &Value) -> String {
    let name = [object.text("metadata.name"), object.text("metadata.generateName")];
    let name = name.into_iter().find(|name| !name.is_empty()).map(one_line);
    match (&*one_line(object.text("kind")), name) {
        ("", None) => "an object".to_owned(),
        ("", Some(name)) => format!("the object {name}"),
        (kind, None) => format!("a {kind}"),
        (kind, Some(name)) => format!("{kind} {name}"),
    }
}

#[cfg(test)]
mod tests;
