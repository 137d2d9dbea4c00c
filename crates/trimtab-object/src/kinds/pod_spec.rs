//! The spec of a Pod, by itself or inside a workload: how it is normalised, and what it refers to.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::Related;
use crate::{
    invalid::Note,
    json::{self, Fields},
    key::{GroupKind, Key},
};

/// Keeps one variable of each name. Server-side apply refuses two of one name, and a container sees
/// only the last.
pub(super) fn drop_repeated_variables(object: &mut Value, spec: &str, notes: &mut Vec<Note>) {
    for containers in ["initContainers", "containers"] {
        json::each_field(object, &format!("{spec}.{containers}.*.env"), &mut |container, key| {
            let Some(Value::Array(variables)) = container.get_mut(key) else { return };
            *variables = without_repeats(std::mem::take(variables), notes);
        });
    }
}

fn without_repeats(variables: Vec<Value>, notes: &mut Vec<Note>) -> Vec<Value> {
    let mut kept: Vec<Option<Value>> = Vec::with_capacity(variables.len());
    let mut places = HashMap::<String, usize>::new();
    // The places of the kept variables that use each name.
    let mut users = HashMap::<String, BTreeSet<usize>>::new();
    for variable in variables {
        let name = variable.text("name");
        let mut place = kept.len();
        if let Some(&first) = places.get(name) {
            notes.push(format!(
                "the variable {name} is set twice in one container: the last one wins"
            ));
            for used in references(&kept[first].take().unwrap_or_default()) {
                users.get_mut(used).map(|users| users.remove(&first));
            }
            // A variable can use only those before it.
            if users.get(name).and_then(BTreeSet::last).is_some_and(|last| *last > first) {
                place = first;
            }
        }
        places.insert(name.to_owned(), place);
        for used in references(&variable) {
            users.entry(used.to_owned()).or_default().insert(place);
        }
        match kept.get_mut(place) {
            Some(slot) => *slot = Some(variable),
            None => kept.push(Some(variable)),
        }
    }
    kept.into_iter().flatten().collect()
}

/// Each `NAME` of a `$(NAME)` in a variable's value.
fn references(variable: &Value) -> impl Iterator<Item = &str> {
    variable.text("value").split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0))
}

/// The server copies `serviceAccountName` to the older `serviceAccount`, and fills either from the
/// other. So dropping one changes nothing until both go.
pub(super) fn stale_mirror(spec: &str, live: &Value, manifest: &Value) -> Option<String> {
    let live = live.at(spec);
    let manifest = manifest.at(spec);
    let dropped = manifest["serviceAccountName"].is_null() && manifest["serviceAccount"].is_null();
    (dropped && !live["serviceAccount"].is_null()).then(|| format!("{spec}.serviceAccount"))
}

pub(super) fn runs_once(pod: &Value) -> bool {
    matches!(pod.text("spec.restartPolicy"), "Never" | "OnFailure")
}

/// The fields of a Pod's spec that name another object in its namespace, by that object's kind.
const REFERENCES: [(&str, &[&str]); 4] = [
    (
        "ConfigMap",
        &[
            "volumes.*.configMap.name",
            "volumes.*.projected.sources.*.configMap.name",
            "containers.*.env.*.valueFrom.configMapKeyRef.name",
            "containers.*.envFrom.*.configMapRef.name",
            "initContainers.*.env.*.valueFrom.configMapKeyRef.name",
            "initContainers.*.envFrom.*.configMapRef.name",
        ],
    ),
    (
        "Secret",
        &[
            "imagePullSecrets.*.name",
            "volumes.*.secret.secretName",
            "volumes.*.csi.nodePublishSecretRef.name",
            "volumes.*.projected.sources.*.secret.name",
            "containers.*.env.*.valueFrom.secretKeyRef.name",
            "containers.*.envFrom.*.secretRef.name",
            "initContainers.*.env.*.valueFrom.secretKeyRef.name",
            "initContainers.*.envFrom.*.secretRef.name",
        ],
    ),
    ("PersistentVolumeClaim", &["volumes.*.persistentVolumeClaim.claimName"]),
    ("ServiceAccount", &["serviceAccountName"]),
];

/// Whether a Pod can need an object of this kind in order to start.
pub fn is_used_by_pods(kind: &GroupKind) -> bool {
    kind.group.is_empty() && REFERENCES.iter().any(|(name, _)| **name == *kind.kind)
}

/// The objects that a Pod needs in order to start again.
pub fn used_by(mut pod: Value) -> Vec<Key> {
    let namespace = pod.text("metadata.namespace").to_owned();
    let mut used = Vec::new();
    for (kind, patterns) in REFERENCES {
        for pattern in patterns {
            json::each_field(&mut pod["spec"], pattern, &mut |map, field| {
                let key = |name| Key::new(GroupKind::new("", kind), Some(&namespace), name);
                used.extend(map[field].as_str().map(key));
            });
        }
    }
    used
}

/// All Pods of a namespace.
pub fn pods_in(namespace: &str) -> Related {
    Related::all::<k8s_openapi::api::core::v1::Pod>(Some(namespace))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The order goes into digests, so it may never change.
    #[test]
    fn a_repeated_variable_moves_to_its_last_place_unless_one_between_uses_it() {
        for (given, expected) in [
            ("a=1 b=2 a=3", "b=2 a=3"),
            ("a=1 b=x$(a)y a=3", "a=3 b=x$(a)y"),
            ("b=$(a) a=1 c=$(a a=3", "b=$(a) c=$(a a=3"),
            ("a=1 b=$(a) b=2 a=3", "b=2 a=3"),
            ("a=1 b=$(a) a=2 a=3 c=$($(b)) b=4", "a=3 b=4 c=$($(b))"),
        ] {
            let parse = |text: &str| {
                let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
                Vec::from_iter(pairs.map(|(name, value)| json!({"name": name, "value": value})))
            };
            assert_eq!(without_repeats(parse(given), &mut Vec::new()), parse(expected), "{given}");
        }
    }
}
