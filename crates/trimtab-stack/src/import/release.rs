//! One release of a stack file that is being written. Its keys are in the order in which people write them.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

/// The most that the rule `revisionHistoryLimit` can be.
pub(super) const MOST_HISTORY: u64 = 50;

/// Other tools write out many settings, used or not.
pub(super) fn is_unset(value: &Value) -> bool {
    [json!(null), json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}

/// What the other tool knows a release by.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Origin {
    /// Empty for the current one, as the namespace is.
    pub(super) context: String,
    pub(super) namespace: String,
    pub(super) name: String,
}

/// A release, before it has a name.
pub(super) struct Found {
    pub(super) origin: Origin,
    pub(super) naming: Naming,
    pub(super) needs: Vec<Origin>,
    pub(super) release: Release,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Naming {
    /// It is cluster-wide, under its own name unless another release of the import has that.
    Own,
    /// The same, for a release whose name neither a chart nor Helm has seen.
    Unseen,
    /// It is cluster-wide, and the cluster has another release of its name.
    Qualified,
    Namespaced,
}

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Release {
    /// In an environment it has none, and goes by its key.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) name: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) replace: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) todo: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) enabled: Option<bool>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) namespace: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) create_namespace: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) service_account: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) needs: Vec<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub(super) labels: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) timeout: Option<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub(super) rules: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) files: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) kustomize: Option<String>,
    #[serde(skip_serializing_if = "Helm::is_empty")]
    pub(super) helm: Helm,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) patches: Vec<Value>,
    /// The values that must not be in the file. They win over all of `helm`'s but those of `set`.
    #[serde(skip)]
    pub(super) secret_values: Value,
    /// A kustomization that is to be written for `kustomize` to name. Its paths start at the stack file.
    #[serde(skip)]
    pub(super) overlay: Option<Value>,
}

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Helm {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) chart: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) repo: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) release: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ca_file: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) plain_http: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) skip_crds: bool,
    /// Paths and maps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) values: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) values_from: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) secrets: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) set: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) set_string: BTreeMap<String, Value>,
}

impl Helm {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
