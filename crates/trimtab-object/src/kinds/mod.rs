//! What is special about each kind of object, with the reason beside it.
//!
//! This is the only module that names kinds. The rest of the crate reads a [`Kind`].
//!
//! This file has the types and helpers that all rules share. The modules are in layers, and each
//! uses only those before it:
//!
//! 1. `pod_spec`, `replicas` and `old_pods` read Pod specs and workloads.
//! 2. `causes` ranks the problems of Pods.
//! 3. `pods`, `workloads`, `storage`, `custom` and their like have the rules of a few kinds each.
//! 4. `kind` has [`Kind`], which `secrets` needs to hide values, and `table` fills one in for each
//!    kind.
//! 5. `denial` and `data_secrets` look kinds up in the table.

mod accounts;
mod admission;
mod autoscalers;
pub mod causes;
pub(crate) mod controllers;
mod conventions;
mod custom;
mod data_secrets;
mod denial;
mod gateways;
mod kind;
mod old_pods;
mod operators;
mod pod_spec;
mod pods;
mod replicas;
mod scaling;
pub mod schema;
mod secrets;
mod services;
mod storage;
mod table;
pub mod validation;
mod words;
mod workloads;

pub use autoscalers::{autoscalers, may_be_autoscaler, scaled_objects, scales};
pub use custom::{Definition, awaits_status, may_have_resources, resources_of};
pub use data_secrets::{secrets_beside_claims, secrets_of_data};
pub use denial::Denial;
use jiff::Timestamp;
pub use kind::Kind;
use kube::core::ApiResource;
pub use old_pods::PodHold;
pub use pod_spec::{is_used_by_pods, pods_in, used_by};
pub use pods::is_at_work;
pub use replicas::{REPLICAS, pods_of};
pub use scaling::{SCALE_FIELDS, ScaleDown};
pub use secrets::{redact, secret_values};
use serde_json::Value;
pub use storage::{claims_in, data_in, is_ephemeral_claim};
pub use table::of;
pub use workloads::keeps_old_pods;

use crate::{
    delay::Delay,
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
    /// No rule can tell, so the object passes with this note.
    Assumed(String),
    /// The object is not meant to start yet, and passes with this note.
    Excused(String),
    Waiting(String),
    /// The object is being updated, and goes on serving meanwhile.
    Rolling(String),
    /// The object's controller waits for this Pod, which will never be ready, and is safe to
    /// delete.
    Blocked(Box<StuckPod>),
    /// The object has no status yet. It passes at this time if it still has none.
    Silent(Timestamp),
    /// Waiting will not help.
    Failed(String),
    /// The status reports a failure from before the last write, which was at this time and may have
    /// mended it.
    FailedEarlier(Timestamp, String),
}

/// A broken Pod of a template that has been given up, in its workload's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StuckPod {
    pub name: String,
    pub uid: String,
    pub version: String,
    /// The message for the release's status.
    pub why: String,
}

/// What a [`Readiness`] comes to at one moment.
#[derive(Debug, PartialEq, Eq)]
pub enum Health<'a> {
    /// The object is ready. There is a note if it only counts as ready.
    Ready(Option<String>),
    /// The object is not ready, and may be serving all the same.
    Changing(&'a str),
    Down(&'a str),
    Failed(&'a str),
}

const NO_STATUS: &str = "it has no status";

impl Readiness {
    /// Of a resource whose time to get a status is over.
    pub(crate) fn without_status() -> Self {
        Self::Assumed(NO_STATUS.to_owned())
    }
    /// The object's health at `now`, and the time at which that changes with no new event.
    pub fn at(&self, now: Timestamp) -> (Health<'_>, Option<Timestamp>) {
        let assumed = |why: &str| Health::Ready(Some(format!("taken as ready: {why}")));
        match self {
            Self::Ready => (Health::Ready(None), None),
            Self::Excused(why) => (Health::Ready(Some(format!("not waited for: {why}"))), None),
            Self::Assumed(why) => (assumed(why), None),
            Self::Silent(until) if *until <= now => (assumed(NO_STATUS), None),
            Self::Silent(until) => (Health::Changing("it has no status yet"), Some(*until)),
            Self::Blocked(pod) => (Health::Changing(&pod.why), None),
            Self::Rolling(why) => (Health::Changing(why), None),
            Self::Waiting(why) => (Health::Down(why), None),
            Self::FailedEarlier(written, why) => {
                match written.saturating_add(Delay::EarlierFailure.length()) {
                    Ok(until) if now < until => (Health::Down(why), Some(until)),
                    _ => (Health::Failed(why), None),
                }
            }
            Self::Failed(why) => (Health::Failed(why), None),
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready | Self::Assumed(_))
    }

    /// Whether the status is of an earlier generation, and so says nothing of the object's health.
    pub fn is_unseen(&self) -> bool {
        *self == unseen()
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

/// A condition's type, status, reason and message, as one phrase.
fn describe(condition: &Value) -> String {
    let state = format!("the condition {} is {}", condition.text("type"), truth(condition));
    joined(&[&state, condition.text("reason"), condition.text("message")])
}

fn joined(parts: &[&str]) -> String {
    Vec::from_iter(parts.iter().copied().filter(|part| !part.is_empty())).join(": ")
}

/// A condition's status. Some operators write it as a boolean, or in lower case.
fn truth(condition: &Value) -> &str {
    match (condition["status"].as_bool(), condition.text("status")) {
        (Some(true), _) | (_, "true") => "True",
        (Some(false), _) | (_, "false") => "False",
        (None, status) => status,
    }
}

#[cfg(test)]
mod statuses;
#[cfg(test)]
mod tests;
