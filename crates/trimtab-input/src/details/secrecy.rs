//! Which of a revision's values were encrypted, and which fields they reached.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{fields, places::Places};

/// What of one revision came from encrypted input. It is a stored format: see `docs/formats.md`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Secrecy {
    pub places: Places,
    /// The values that were decrypted in manifests.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub decrypted: BTreeSet<String>,
    /// By the object's group, kind and name.
    pub(crate) fields: BTreeMap<String, Vec<Field>>,
    /// What the chart made of the values, such as a checksum, for masking in free text.
    pub(crate) derived: BTreeSet<String>,
    /// The chart's notes as they may be shown. `None` if no value was encrypted.
    pub notes: Option<String>,
    /// The fingerprints of earlier revisions' secret fields, the newest first. An object that is paused
    /// or kept can hold such a field for longer than the history holds its revision.
    pub(crate) former: Vec<String>,
}

/// A field of a manifest whose value is secret.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Field {
    pub(crate) path: String,
    /// The digest of the field's value.
    pub(crate) digest: String,
    /// Which of its lines or items are secret. With none, all of it is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) pieces: Vec<usize>,
}

/// How many fields of earlier revisions are remembered.
const FORMER_FIELDS: usize = 2000;

impl Secrecy {
    pub fn is_empty(&self) -> bool {
        self.places.is_empty() && self.decrypted.is_empty() && self.former.is_empty()
    }

    /// All secret input, as text. `values` are the chart's.
    pub fn texts(&self, values: &Value) -> BTreeSet<String> {
        &self.places.secret_texts(values) | &self.decrypted
    }

    /// Whether any manifest has a field that came from encrypted input.
    pub(crate) fn has_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    /// Whether such a field is anywhere but in the data of a Secret, which is always hidden.
    pub(crate) fn has_exposed_fields(&self) -> bool {
        self.fields.iter().any(|(object, fields)| {
            !object.starts_with("/Secret/")
                || fields.iter().any(|field| field.path.starts_with(".metadata."))
        })
    }

    /// Remembers the secret fields of the revision that this one follows.
    pub(crate) fn succeed(&mut self, earlier: &Self) {
        let mut seen = BTreeSet::from_iter(self.fingerprints());
        let all = earlier.fingerprints().chain(earlier.former.iter().cloned());
        self.former = all.filter(|print| seen.insert(print.clone())).take(FORMER_FIELDS).collect();
    }

    pub(crate) fn fingerprints(&self) -> impl Iterator<Item = String> {
        self.fields.iter().flat_map(|(object, fields)| {
            fields.iter().map(move |field| fields::fingerprint(object, &field.path, &field.digest))
        })
    }
}
