//! One object as it should be: checked, normalised and digested.
//!
//! Nothing here depends on a cluster, so the same input always gives the same digest.

mod controls;
mod hook;
mod keep;
mod normalise;
mod pointer;

use std::sync::Arc;

pub(crate) use controls::{ARGO_WAVE, Controls};
pub(crate) use hook::{HELM_HOOK, HOOK_DELETE_POLICY, HOOK_WEIGHT, Hook, Moment};
pub(crate) use keep::KeepMark;
pub(crate) use normalise::{drop_nulls, has_nulls, nulls};
pub(crate) use pointer::Pointer;
use serde_json::Value;

use crate::{
    digest::{Digest, canonical},
    json::{Fields, map_at},
    key::{GroupKind, split_api_version},
    kinds::{self, Definition, Kind},
    limits,
};

/// A field of a manifest is wrong. The problem never quotes a Secret's data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub(crate) struct Invalid {
    field: String,
    problem: String,
}

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, problem: impl ToString) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }
}

/// Something that was done to a manifest, of which its author should know.
pub(crate) type Note = String;

pub(crate) struct Manifest {
    pub(crate) api_version: Arc<str>,
    pub(crate) kind: GroupKind,
    pub(crate) rules: &'static Kind,
    pub(crate) name: String,
    /// As it was written. Whether it counts depends on the kind's scope.
    pub(crate) namespace: Option<String>,
    /// Of everything but the namespace, so that it does not depend on the scope.
    pub(crate) digest: Digest,
    pub(crate) controls: Controls,
    /// The kind that this object adds to the cluster.
    pub(crate) defines: Option<Box<Definition>>,
    /// Whether it runs to an end, and is then never repaired.
    pub(crate) runs_once: bool,
    /// Canonical, without the namespace. Text takes a fraction of the memory of a tree.
    json: Box<str>,
}

impl Manifest {
    pub(crate) fn new(mut object: Value, notes: &mut Vec<Note>) -> Result<Self, Invalid> {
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
            Some(Value::String(namespace)) => Some(namespace).filter(|it| !it.is_empty()),
            Some(_) => return Err(Invalid::new("metadata.namespace", normalise::NOT_TEXT)),
        };
        let rules = kinds::of(&kind);
        normalise::normalise(&mut object, rules, notes)?;
        let controls = Controls::read(&object, rules)?;
        let json = canonical(&object);
        if json.len() > limits::OBJECT_BYTES {
            let problem = format!(
                "larger than the {} MiB that a request can hold",
                limits::OBJECT_BYTES >> 20
            );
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

    pub(crate) fn version(&self) -> &str {
        split_api_version(&self.api_version).1
    }

    /// The object, in `namespace`.
    pub(crate) fn object(&self, namespace: Option<&str>) -> Value {
        let mut object = serde_json::from_str(&self.json).unwrap_or_default();
        if let Some(namespace) = namespace {
            map_at(&mut object, &["metadata"]).insert("namespace".to_owned(), namespace.into());
        }
        object
    }
}

/// Never the content, which may be a Secret's.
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
pub(crate) fn describe(object: &Value) -> String {
    let name = [object.text("metadata.name"), object.text("metadata.generateName")];
    let name = name.into_iter().find(|it| !it.is_empty());
    match (object.text("kind"), name) {
        ("", None) => "an object".to_owned(),
        ("", Some(name)) => format!("the object {name}"),
        (kind, None) => format!("a {kind}"),
        (kind, Some(name)) => format!("{kind} {name}"),
    }
}

#[cfg(test)]
mod tests;
