//! A document of the input, where it stands, and the error that names that place.

use std::{fmt, sync::Arc};

use serde_json::Value;
use trimtab_object::json::Fields;
use trimtab_rollout::api::Entry;

use crate::details::Places;

/// The input is at fault. The message names the file, and the line and object where there is one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// Where a document starts.
#[derive(Clone, Debug)]
pub struct Origin {
    pub(crate) source: Arc<str>,
    pub(crate) line: usize,
}

impl Origin {
    pub(crate) fn error(&self, problem: impl fmt::Display) -> Error {
        Error(format!("{self}: {problem}"))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source, self.line)
    }
}

/// Who has written a manifest, and so could mend it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    User,
    Chart,
}

/// An object that has been read, and not checked yet.
#[derive(Clone)]
pub struct Document {
    pub(crate) author: Author,
    /// The fields of the object that sops has decrypted.
    pub(crate) encrypted: Places,
    pub(crate) origin: Origin,
    pub(crate) object: Value,
    /// The object's own settings. The object itself is added last.
    pub(crate) entry: Entry,
}

impl Document {
    pub(crate) fn new(origin: Origin, object: Value) -> Self {
        Self {
            origin,
            object,
            author: Author::User,
            encrypted: Places::default(),
            entry: Entry::default(),
        }
    }
    pub(crate) fn annotate(&mut self, key: &str, value: String) {
        // Anything else is reported when the manifest is checked.
        if matches!(self.object.at("metadata.annotations"), Value::Null | Value::Object(_)) {
            trimtab_object::json::map_at(&mut self.object, &["metadata", "annotations"])
                .insert(key.to_owned(), value.into());
        }
    }

    /// Treats the object as Helm treats a release's namespace and the CRDs in `crds/`.
    pub(crate) fn share(&mut self) {
        self.annotate(trimtab_object::names::control::SHARED, "true".to_owned());
    }
}
