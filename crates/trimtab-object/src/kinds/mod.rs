//! What is special about each kind of object, with the reason beside it.
//!
//! This is the only module that names kinds. The rest of the crate reads a [`Kind`].

mod accounts;
mod admission;
pub mod causes;
mod conventions;
mod custom;
mod denial;
mod gateways;
mod operators;
mod pods;
mod scaling;
pub mod schema;
mod secrets;
mod services;
mod storage;
mod table;
mod words;
mod workloads;

pub use custom::{Definition, may_have_resources, resources_of};
pub use denial::Denial;
use jiff::{SignedDuration, Timestamp};
use kube::core::ApiResource;
pub use operators::writes_no_status;
pub use pods::{is_used_by_pods, pods_in, secrets_beside_claims, secrets_of_data, used_by};
pub use scaling::{SCALE_FIELDS, ScaleDown};
pub use secrets::{redact, secret_values};
use serde_json::Value;
pub use storage::{claims_in, data_in, is_ephemeral_claim};
pub use table::of;
pub use workloads::{REPLICAS, autoscalers, keeps_old_pods, pods_of, scales};

use crate::{
    invalid::{Invalid, Note},
    json::Fields,
    key::{GroupKind, Key},
};

/// Where objects go by default. The order is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// What other objects cannot be written without.
    Definition,
    /// What others refer to.
    Referent,
    Config,
    Workload,
    /// What intercepts requests, and would refuse them while its backend is not up.
    Interceptor,
    /// A custom resource of a kind that the same release defines.
    OwnResource,
}

impl Rank {
    pub fn phase(self) -> &'static str {
        match self {
            Self::Definition => "definitions",
            Self::Referent | Self::Config => "config",
            Self::Workload | Self::Interceptor | Self::OwnResource => "workloads",
        }
    }
}

/// Whether a live object lets its phase complete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// No rule can tell, so it passes with this note.
    Assumed(String),
    /// It is not meant to start yet, and passes with this note.
    Excused(String),
    Waiting(String),
    /// It is changing over, and goes on serving meanwhile.
    Rolling(String),
    /// Its controller waits for this Pod, which will never be ready, and which is safe to delete.
    Blocked(Box<StuckPod>),
    /// It has no status yet. It passes at this time if it still has none.
    Silent(Timestamp),
    /// Waiting will not help.
    Failed(String),
    /// It reports a failure from before its last write, at this time, which may have mended it.
    FailedEarlier(Timestamp, String),
}

/// A broken Pod of a template that has been given up, in its workload's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StuckPod {
    pub name: String,
    pub uid: String,
    pub version: String,
    /// What a status says of it.
    pub why: String,
}

/// What a [`Readiness`] comes to at one moment.
#[derive(Debug, PartialEq, Eq)]
pub enum Health<'a> {
    /// With a note, if it only counts as ready.
    Ready(Option<String>),
    /// It is not ready, and may be serving all the same.
    Changing(&'a str),
    Down(&'a str),
    Failed(&'a str),
}

/// How long a controller has, after a write, to take back a failure that it reported before it.
const FAILURE_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

impl Readiness {
    /// With the time at which that changes by itself.
    pub fn at(&self, now: Timestamp) -> (Health<'_>, Option<Timestamp>) {
        let assumed = |why: &str| Health::Ready(Some(format!("taken as ready: {why}")));
        match self {
            Self::Ready => (Health::Ready(None), None),
            Self::Excused(why) => (Health::Ready(Some(format!("not waited for: {why}"))), None),
            Self::Assumed(why) => (assumed(why), None),
            Self::Silent(until) if *until <= now => (assumed("it has no status"), None),
            Self::Silent(until) => (Health::Changing("it has no status yet"), Some(*until)),
            Self::Blocked(pod) => (Health::Changing(&pod.why), None),
            Self::Rolling(why) => (Health::Changing(why), None),
            Self::Waiting(why) => (Health::Down(why), None),
            Self::FailedEarlier(written, why) => match written.saturating_add(FAILURE_PATIENCE) {
                Ok(until) if now < until => (Health::Down(why), Some(until)),
                _ => (Health::Failed(why), None),
            },
            Self::Failed(why) => (Health::Failed(why), None),
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready | Self::Assumed(_))
    }
}

/// How something that runs once has ended. An error says why it failed.
pub type Ending = Result<(), String>;

/// Other objects to read, without which an object's readiness cannot be told.
pub struct Inquiry {
    pub related: Related,
    /// Takes the object and the related ones. `None` leaves the first judgement as it was.
    pub conclude: fn(&Value, &[Value]) -> Option<Readiness>,
}

/// A list request.
#[derive(Clone, Debug)]
pub struct Related {
    pub resource: ApiResource,
    pub namespace: Option<String>,
    pub labels: Option<String>,
}

impl Related {
    fn all<K: kube::Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        let resource = ApiResource::erase::<K>(&());
        Self { resource, namespace: namespace.map(str::to_owned), labels: None }
    }
}

/// What is deleted along with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contains {
    Nothing,
    /// Data, which cannot be made again from a manifest.
    Data,
    /// Every object in the namespace of its name.
    Namespace,
    /// Every object of the kind that it defines.
    Instances,
}

/// What a delete does to an object's dependents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Propagation {
    Background,
    Orphan,
}

/// The rules of one kind. A pattern is keys separated by dots, with `*` for every item of a list.
#[derive(Clone, Copy)]
pub struct Kind {
    /// Whether Kubernetes itself defines it, so that its schema has no nullable field.
    pub built_in: bool,
    /// Whether it is known, without a cluster, to have no namespace.
    pub cluster_scoped: bool,
    pub rank: Rank,
    /// Without this, an object is ready once it exists, and only its metadata is watched.
    pub readiness: Option<fn(&Value) -> Readiness>,
    /// Asked of an object that is not ready.
    pub inquiry: fn(&Value) -> Option<Inquiry>,
    /// Whether this manifest runs to an end.
    pub runs_once: fn(&Value) -> bool,
    /// How a live object has ended, if it has. Absent for kinds that do not run.
    pub ending: Option<fn(&Value) -> Option<Ending>>,
    /// Patterns that are not sent when they are empty: sending one would undo another's work.
    pub filled_by_others: &'static [&'static str],
    /// Patterns of CA bundles, which an injector fills in.
    ca_bundles: &'static [&'static str],
    /// Where its Pods' spec is.
    pod_spec: Option<&'static str>,
    /// Any other normalising.
    rewrite: fn(&mut Value, &mut Vec<Note>) -> Result<(), Invalid>,
    pub defines: fn(&Value) -> Option<Definition>,
    /// The Services that it sends requests to.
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
    generated: bool,
    /// The name of the one that Kubernetes makes in every namespace.
    pub in_every_namespace: Option<&'static str>,
    /// A quantity that can be raised, and not lowered again.
    pub size: Option<&'static str>,
    /// Maps in which an empty value is a placeholder, for another writer to fill.
    placeholders: &'static [&'static str],
    /// How many Pods it should have, if some may be of an earlier template.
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
            pods::drop_repeated_variables(object, spec, notes);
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
        pods::stale_mirror(self.pod_spec?, live, manifest)
    }

    /// Whether the cluster makes the object of this name by itself, so that it is nobody's data.
    pub fn is_generated(&self, name: &str) -> bool {
        self.generated || self.in_every_namespace == Some(name)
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
}

/// The key of the Namespace of this name.
pub fn namespace(name: &str) -> Key {
    Key::new(GroupKind::new("", "Namespace"), None, name)
}

/// Which Pods a backend sends requests to.
pub fn backend_selector(backend: &Value) -> &Value {
    backend.at("spec.selector")
}

/// Why no status of `object` can be trusted yet, if its controller has not seen its latest change.
pub fn stale_status(object: &Value, status: &Value) -> Option<Readiness> {
    let seen = &status["observedGeneration"];
    // Argo Rollouts writes it as text.
    let seen = seen.as_i64().or_else(|| seen.as_str()?.parse().ok())?;
    // In a condition, some operators write 0 for "not set".
    let is_set = seen != 0 || status["type"].is_null();
    (is_set && seen < object.count("metadata.generation")).then(unseen)
}

fn unseen() -> Readiness {
    Readiness::Rolling("its controller has not seen the latest change".to_owned())
}

/// A condition's reason and message, as one phrase.
fn explain(condition: &Value) -> String {
    match joined(&[condition.text("reason"), condition.text("message")]) {
        text if text.is_empty() => describe(condition),
        text => text,
    }
}

/// The same, after the condition's type and status.
fn describe(condition: &Value) -> String {
    let state =
        format!("the condition {} is {}", condition.text("type"), conventions::truth(condition));
    joined(&[&state, condition.text("reason"), condition.text("message")])
}

fn joined(parts: &[&str]) -> String {
    Vec::from_iter(parts.iter().copied().filter(|part| !part.is_empty())).join(": ")
}

#[cfg(test)]
mod statuses;
#[cfg(test)]
mod tests;
