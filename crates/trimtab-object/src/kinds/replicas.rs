//! How many Pods a workload wants, and which Pods it selects.

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;

use super::Related;
use crate::json::Fields;

/// Where the scale subresource of a built-in kind writes, and of most custom ones.
pub const REPLICAS: &str = "spec.replicas";

/// Whether the workload's controller has seen its latest generation.
pub(super) fn is_seen(workload: &Value) -> bool {
    workload.count("status.observedGeneration") >= workload.count("metadata.generation").max(1)
}

pub(super) fn replicas(workload: &Value) -> i64 {
    workload.at(REPLICAS).as_i64().unwrap_or(1)
}

pub(super) fn wanted_pods(workload: &Value) -> i64 {
    workload.at("status.desiredNumberScheduled").as_i64().unwrap_or_else(|| replicas(workload))
}

pub(super) fn selector(workload: &Value) -> Option<Selector> {
    Selector::try_from(LabelSelector::deserialize(workload.at("spec.selector")).ok()?).ok()
}

/// The Pods that an object's `spec.selector` selects.
pub fn pods_of(workload: &Value) -> Option<Related> {
    let selector = selector(workload)?;
    let pods = Related::all::<Pod>(workload.at("metadata.namespace").as_str());
    (!selector.selects_all()).then(|| Related { labels: Some(selector.to_string()), ..pods })
}
