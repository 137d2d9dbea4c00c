//! Fields that an apply would leave behind, and how to make it remove them.
//!
//! Server-side apply removes only what our entry held. So there is one way to remove any other
//! field, whoever set it: *claim* it, by moving it into our entry, and then apply without it.

use serde_json::Value;

use super::tracking;
use crate::{
    json::Fields,
    kinds::{Kind, REPLICAS},
    managed_fields::{FieldPath, FieldSet, ManagedFieldsEntry, Managers, step},
    manifest::{Manifest, Pointer},
};

const HELM: &str = "helm";
/// The managers that install whole objects, which adoption takes over from.
const INSTALLERS: [&str; 10] = [
    HELM,
    tracking::ARGO_CD[0],
    tracking::ARGO_CD[1],
    tracking::HELM_CONTROLLER,
    tracking::KUSTOMIZE_CONTROLLER,
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-last-applied",
    "before-first-apply",
];

fn is_installer(entry: &ManagedFieldsEntry) -> bool {
    entry.subresource.is_empty() && INSTALLERS.contains(&&*entry.manager)
}

impl Managers {
    /// Moves these fields into our entry.
    pub fn claim(&mut self, paths: &[FieldPath], api_version: &str) {
        let mut claimed = FieldSet::default();
        for path in paths {
            self.entries
                .iter_mut()
                .filter(|entry| !entry.is_applied_by(&self.us))
                .for_each(|entry| drop(entry.fields.remove(path)));
            claimed.insert(path);
        }
        self.add(&claimed, api_version);
    }

    /// Whether another tool has installed the object, and trimtab has not adopted it since.
    pub fn has_installer(&self) -> bool {
        self.entries.iter().any(is_installer)
    }

    /// Whether anyone but the cluster's own controllers has written the object.
    pub fn has_author(&self) -> bool {
        // OpenShift gives every account its pull secrets.
        let is_the_cluster = |manager: &str| {
            manager == "kube-controller-manager" || manager.starts_with("openshift")
        };
        self.entries.iter().any(|entry| !is_the_cluster(&entry.manager))
    }

    /// Moves all that other tools installed into our entry, so that it goes once it is dropped.
    /// The fields in `except` stay theirs.
    pub fn succeed_installers(&mut self, rules: &Kind, api_version: &str, except: &[FieldPath]) {
        let mut claimed = FieldSet::default();
        for entry in self.entries.iter_mut().filter(|entry| is_installer(entry)) {
            let mut fields = std::mem::take(&mut entry.fields);
            if let Some((written, stored)) = rules.write_only
                && let Some(keys) = fields.remove(&FieldPath::dotted(written))
            {
                fields.put(format!("f:{stored}"), keys);
            }
            for path in except {
                if fields.remove(path).is_some() {
                    entry.fields.insert(path);
                }
            }
            claimed.merge(&fields);
        }
        self.add(&claimed, api_version);
    }

    /// Makes our entry Helm's. Returns whether there was one.
    pub fn yield_to_helm(&mut self, manifest: &Value) -> bool {
        let Some(mut entry) =
            self.entries.extract_if(.., |entry| entry.is_applied_by(&self.us)).next()
        else {
            return false;
        };
        // We hold a count that the manifest has dropped. Helm's first apply would reset it to 1.
        if manifest.at(REPLICAS).is_null() {
            entry.fields.remove(&FieldPath::dotted(REPLICAS));
        }
        HELM.clone_into(&mut entry.manager);
        self.merge(entry);
        true
    }

    /// Moves the entries of API versions that are no longer served to `api_version`. The server
    /// converts the object to each entry's version, and fails on one that is gone.
    pub fn migrate(&mut self, is_served: impl Fn(&str) -> bool, api_version: &str) {
        let stale: Vec<_> =
            self.entries.extract_if(.., |entry| !is_served(&entry.api_version)).collect();
        for entry in stale {
            self.merge(ManagedFieldsEntry { api_version: api_version.to_owned(), ..entry });
        }
    }

    fn merge(&mut self, entry: ManagedFieldsEntry) {
        let same = |known: &&mut ManagedFieldsEntry| {
            (&known.manager, &known.operation, &known.subresource)
                == (&entry.manager, &entry.operation, &entry.subresource)
        };
        match self.entries.iter_mut().find(same) {
            Some(current) => current.fields.merge(&entry.fields),
            None => self.entries.push(entry),
        }
    }

    fn add(&mut self, fields: &FieldSet, api_version: &str) {
        match self.entries.iter_mut().find(|entry| entry.is_applied_by(&self.us)) {
            Some(ours) => ours.fields.merge(fields),
            None => self.entries.push(ManagedFieldsEntry {
                manager: self.us.clone(),
                operation: "Apply".to_owned(),
                api_version: api_version.to_owned(),
                fields_type: "FieldsV1".to_owned(),
                fields: fields.clone(),
                ..ManagedFieldsEntry::default()
            }),
        }
        self.entries.retain(|entry| !entry.fields.is_empty());
    }

    /// The topmost fields that someone added by hand, with kubectl, and that `manifest` lacks.
    pub fn edits(&self, manifest: &Manifest) -> Vec<FieldPath> {
        // Taking back `kubectl rollout restart` would restart the Pods again.
        let by_hand = |entry: &&ManagedFieldsEntry| {
            entry.manager.starts_with("kubectl")
                && entry.manager != "kubectl-rollout"
                && entry.subresource.is_empty()
        };
        let mut edited = FieldSet::default();
        self.others().filter(by_hand).for_each(|entry| edited.merge(&entry.fields));
        if edited.is_empty() {
            return Vec::new();
        }
        let mut wanted = manifest.object(None);
        let mut edits = Vec::new();
        // Our own marks are no edit, whoever wrote them last.
        for key in crate::names::mark::ANNOTATIONS {
            wanted["metadata"]["annotations"][key] = "".into();
        }
        wanted["metadata"]["labels"][crate::names::mark::GROUP] = "".into();
        added(&edited, &wanted, &mut FieldPath::default(), &mut edits);
        let ignored =
            manifest.controls.ignored.iter().filter_map(|pointer| self.locate(pointer, &wanted));
        let ignored: Vec<_> = ignored.collect();
        edits.retain(|edit| {
            !ignored.iter().any(|path| edit.starts_with(path) || path.starts_with(edit))
        });
        edits.retain(|edit| {
            !self.others().any(|entry| !by_hand(&entry) && entry.fields.get(edit).is_some())
        });
        edits
    }

    fn union(&self) -> FieldSet {
        let mut union = FieldSet::default();
        for entry in &self.entries {
            union.merge(&entry.fields);
        }
        union
    }

    /// The path of the field that `pointer` names in `object`. It has none inside an atomic list.
    pub fn locate(&self, pointer: &Pointer, object: &Value) -> Option<FieldPath> {
        let union = self.union();
        let empty = FieldSet::default();
        let mut path = FieldPath::default();
        let mut set = &union;
        let mut value = object;
        for segment in pointer.segments() {
            let key = match value.as_array() {
                Some(items) => {
                    (*set.match_items(items).get(segment.parse::<usize>().ok()?)?)?.to_owned()
                }
                None => format!("f:{segment}"),
            };
            set = set.child(&key).unwrap_or(&empty);
            value = step(value, &key).unwrap_or(&Value::Null);
            path = path.within(&key, |longer| longer.clone());
        }
        Some(path)
    }

    /// The topmost fields of `live` that `manifest` lacks, and that differ in `remade` or are
    /// absent there. `remade` is the object as the server would create it from `manifest`.
    pub fn leftovers(&self, live: &Value, manifest: &Value, remade: &Value) -> Vec<FieldPath> {
        let mut found = Vec::new();
        surplus(live, manifest, remade, &self.union(), &mut FieldPath::default(), &mut found);
        let [labels, annotations, metadata, status] =
            ["metadata.labels", "metadata.annotations", "metadata", "status"]
                .map(FieldPath::dotted);
        let is_ours_to_drop = |path: &FieldPath| {
            path.starts_with(&labels)
                || path.starts_with(&annotations)
                || !path.starts_with(&metadata)
        };
        found.retain(|path| is_ours_to_drop(path) && !path.starts_with(&status));
        found
    }
}

fn added(edited: &FieldSet, wanted: &Value, path: &mut FieldPath, found: &mut Vec<FieldPath>) {
    for (key, edited) in edited.children() {
        path.within(key, |path| match step(wanted, key) {
            Some(wanted) => added(edited, wanted, path, found),
            // Others may have keys in the same map, so only the leaves are the edit.
            None if key.starts_with("f:")
                && edited.children().any(|(key, _)| key.starts_with("f:"))
                && is_shared_map(key) =>
            {
                added(edited, &Value::Null, path, found);
            }
            None => found.push(path.clone()),
        });
    }
}

fn is_shared_map(key: &str) -> bool {
    matches!(key, "f:metadata" | "f:labels" | "f:annotations" | "f:data")
}

fn surplus(
    live: &Value,
    wanted: &Value,
    remade: &Value,
    union: &FieldSet,
    path: &mut FieldPath,
    found: &mut Vec<FieldPath>,
) {
    let keys: Vec<String> = match live {
        Value::Object(map) => map.keys().map(|name| format!("f:{name}")).collect(),
        Value::Array(items) => {
            union.match_items(items).into_iter().flatten().map(str::to_owned).collect()
        }
        _ => return,
    };
    let empty = FieldSet::default();
    for key in keys {
        let [live, wanted, remade] =
            [live, wanted, remade].map(|parent| step(parent, &key).unwrap_or(&Value::Null));
        path.within(&key, |path| {
            if !wanted.is_null() || live.is_object() && (remade.is_object() || is_shared_map(&key))
            {
                surplus(live, wanted, remade, union.child(&key).unwrap_or(&empty), path, found);
            } else if live != remade {
                found.push(path.clone());
            }
        });
    }
}

/// Makes `object` leave the field at `pointer` as it is in `live`.
///
/// If the field is ours, leaving it out would delete it, so its live value is sent. Otherwise it is
/// left out, so that its owner's next apply meets no conflict.
pub fn leave_alone(pointer: &Pointer, live: &Value, managers: &Managers, object: &mut Value) {
    let in_list = pointer.segments().iter().any(|segment| segment.parse::<usize>().is_ok());
    let path = FieldPath::of_names(pointer.segments().iter().map(String::as_str));
    if in_list || managers.we_cover(&path) || managers.owner(&path).is_none() {
        pointer.copy(live, object);
    } else {
        pointer.remove(object);
    }
}

/// The partition of a StatefulSet, if that is only the default of an empty `rollingUpdate` in `manifest`. Once it was
/// claimed and dropped, the server would drop the empty map along with it, and not fill that in again.
pub fn defaulted_partition(live: &Value, manifest: &Value) -> Option<FieldPath> {
    const ROLLING_UPDATE: &str = "spec.updateStrategy.rollingUpdate";
    let is_default = *manifest.at(ROLLING_UPDATE) == serde_json::json!({})
        && live.at(ROLLING_UPDATE)["partition"] == 0;
    is_default.then(|| FieldPath::dotted(&format!("{ROLLING_UPDATE}.partition")))
}

/// The Helm release that `object` says it belongs to, as its namespace and name.
pub fn helm_release(object: &Value) -> Option<(String, String)> {
    let read = |key| object.annotation(key).map(str::to_owned);
    Some((read("meta.helm.sh/release-namespace")?, read("meta.helm.sh/release-name")?))
}
