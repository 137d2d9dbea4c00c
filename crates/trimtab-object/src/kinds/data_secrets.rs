//! The Secrets that may be needed to open the data in a claim, such as a database's password.

use serde_json::Value;

use super::{Contains, pod_spec::used_by, table};
use crate::{
    json::Fields,
    key::{GroupKind, Key},
};

/// The Secrets that the Pods of `object` use, if those Pods use a claim too.
pub fn secrets_beside_claims(kind: &GroupKind, object: &Value) -> Vec<Key> {
    let Some(spec) = table::of(kind).pod_spec else { return Vec::new() };
    let mut used =
        used_by(serde_json::json!({"metadata": object["metadata"], "spec": object.at(spec)}));
    let has_claims = !object.items("spec.volumeClaimTemplates").is_empty()
        || used.iter().any(|key| table::of(key.kind()).contains == Contains::Data);
    used.retain(|key| has_claims && table::of(key.kind()).secret_field.is_some());
    used
}

/// The Secrets that may be needed to open the data of `object`: those that a workload with a claim uses,
/// or those of `candidates` that a custom resource names.
pub fn secrets_of_data(kind: &GroupKind, object: &Value, candidates: &[&Key]) -> Vec<Key> {
    fn names(value: &Value, name: &str) -> bool {
        match value {
            Value::Array(items) => items.iter().any(|item| names(item, name)),
            Value::Object(fields) => fields.values().any(|field| names(field, name)),
            scalar => scalar == name,
        }
    }
    if table::of(kind).built_in {
        return secrets_beside_claims(kind, object);
    }
    let named = candidates.iter().filter(|secret| names(&object["spec"], secret.name()));
    named.map(|secret| (*secret).clone()).collect()
}
