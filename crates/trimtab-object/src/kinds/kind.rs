//! The rules that a kind can have. `table` says which kind has which.

use serde_json::Value;

use super::{
    Contains, Ending, Inquiry, Propagation, Rank, Readiness, admission,
    custom::Definition,
    pod_spec,
    replicas::{REPLICAS, pods_of},
    storage,
};
use crate::{
    invalid::{Invalid, Note},
    json::Fields,
    key::Key,
};

/// The rules of one kind. A pattern is keys separated by dots, with `*` for every item of a list.
#[derive(Clone, Copy)]
pub struct Kind {
    /// Whether Kubernetes itself defines the kind, so that its schema has no nullable field.
    pub built_in: bool,
    /// Whether the kind is known, without a cluster, to have no namespace.
    pub cluster_scoped: bool,
    pub rank: Rank,
    /// Without this, an object is ready once it exists, and only its metadata is watched.
    pub readiness: Option<fn(&Value) -> Readiness>,
    /// Which other objects to read when this one is not ready.
    pub inquiry: fn(&Value) -> Option<Inquiry>,
    /// Whether this manifest runs to an end.
    pub runs_once: fn(&Value) -> bool,
    /// How a live object has ended, if it has. Absent for kinds that do not run.
    pub ending: Option<fn(&Value) -> Option<Ending>>,
    /// Patterns that are not sent when they are empty: sending one would undo another's work.
    pub filled_by_others: &'static [&'static str],
    /// Patterns of CA bundles, which an injector fills in.
    pub(super) ca_bundles: &'static [&'static str],
    /// The path of the Pod spec inside the object.
    pub(super) pod_spec: Option<&'static str>,
    /// Any other normalising.
    pub(super) rewrite: fn(&mut Value, &mut Vec<Note>) -> Result<(), Invalid>,
    pub defines: fn(&Value) -> Option<Definition>,
    /// The Services that the object sends requests to.
    pub backends: fn(&Value) -> Vec<Key>,
    /// The field whose values must never be shown.
    pub secret_field: Option<&'static str>,
    /// A field that can only be written, and the one in which the server stores it.
    pub write_only: Option<(&'static str, &'static str)>,
    /// Takes the live object and the manifest. Names a field that the manifest drops, and whose
    /// value the server would keep without a word.
    pub sticky: fn(&Value, &Value) -> Option<&'static str>,
    /// Patterns whose values only one object in the cluster can have.
    pub allocated: &'static [&'static str],
    pub contains: Contains,
    /// Whether deleting this object also deletes claims that it has made.
    pub deletes_claims: fn(&Value) -> bool,
    /// Whether this object deletes the claims of the Pods that it loses. Absent if none of the kind does.
    pub deletes_claims_when_scaled: Option<fn(&Value) -> bool>,
    /// Whether the cluster makes all objects of the kind by itself.
    pub(super) generated: bool,
    /// The name of the object of this kind that Kubernetes makes in every namespace.
    pub in_every_namespace: Option<&'static str>,
    /// A quantity that can be raised, and not lowered again.
    pub size: Option<&'static str>,
    /// Maps in which an empty value is a placeholder, for another writer to fill.
    pub(super) placeholders: &'static [&'static str],
    /// Whether it says who may do what. Whoever may edit it may still not grant more than they have.
    pub grants_rights: bool,
    /// How many Pods a workload should have, if some may be of an earlier template.
    pub with_old_pods: Option<fn(&Value) -> Option<i64>>,
    /// Whether an account needs this manifest in order to act.
    pub sustains: Option<fn(&Value, &crate::api::Account) -> bool>,
    /// Whether the object of this name is never deleted.
    pub permanent: fn(&str) -> bool,
    /// Takes the live object and the manifest that replaces it. Says how the first is deleted, where
    /// that is not with its dependents.
    pub replacing: Option<fn(&Value, &Value) -> Propagation>,
}

impl Kind {
    pub fn normalise(&self, object: &mut Value, notes: &mut Vec<Note>) -> Result<(), Invalid> {
        admission::drop_placeholders(object, self.ca_bundles, notes);
        if let Some(spec) = self.pod_spec {
            pod_spec::drop_repeated_variables(object, spec, notes);
        }
        (self.rewrite)(object, notes)
    }

    /// Whether an update to `manifest` must look at the live object first.
    pub fn has_update_rules(&self, manifest: &Value) -> bool {
        self.pod_spec.is_some()
            || !self.allocated.is_empty()
            || self.size.is_some()
            || self.placeholders(manifest).next().is_some()
    }

    /// The map and the key of each value that `manifest` leaves for another writer to fill.
    pub fn placeholders<'a>(
        &self,
        manifest: &'a Value,
    ) -> impl Iterator<Item = [&'a str; 2]> + use<'a> {
        self.placeholders.iter().flat_map(|&map| {
            let values = manifest[map].as_object().into_iter().flatten();
            values.filter(|(_, value)| *value == "").map(move |(key, _)| [map, key.as_str()])
        })
    }

    /// The path of the object's size and a note on it, if it has grown beyond its manifest.
    pub fn grown(&self, live: &Value, manifest: &Value) -> Option<(&'static str, String)> {
        let path = self.size?;
        let size = storage::grown(path, live, manifest)?;
        Some((path, format!("{path} stays at {size}, because it cannot shrink")))
    }

    /// The path of a field that the server has copied from one that `manifest` now drops, and
    /// would copy back.
    pub fn stale_mirror(&self, live: &Value, manifest: &Value) -> Option<String> {
        pod_spec::stale_mirror(self.pod_spec?, live, manifest)
    }

    /// Whether the cluster makes the object of this name by itself, so that it is nobody's data.
    pub fn is_generated(&self, name: &str) -> bool {
        self.generated || self.in_every_namespace == Some(name)
    }

    /// Whether its objects hold keys and values, which may be large or secret, and have no status.
    pub fn holds_values(&self) -> bool {
        !self.placeholders.is_empty()
    }

    /// Whether its objects have Pods, or are Pods.
    pub fn has_pods(&self) -> bool {
        self.pod_spec.is_some()
    }

    /// Whether its objects are Pods themselves.
    pub fn is_pod(&self) -> bool {
        self.pod_spec == Some("spec")
    }

    /// Whether `manifest` has Pods for as long as it exists.
    pub fn keeps_pods(&self, manifest: &Value) -> bool {
        (self.is_pod() || pods_of(manifest).and(self.pod_spec).is_some())
            && !(self.runs_once)(manifest)
            && *manifest.at(REPLICAS) != 0
    }

    /// The labels of the Pods that `object` makes.
    pub fn pod_labels<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        Some(object.at(&format!("{}metadata.labels", self.pod_spec?.strip_suffix("spec")?)))
    }

    /// Whether Kubernetes deletes the object once it has ended, which leaves no sign that it has run.
    pub fn deletes_itself(&self, manifest: &Value) -> bool {
        self.ending.is_some() && !manifest.at("spec.ttlSecondsAfterFinished").is_null()
    }
}
