//! What the Prometheus Operator needs to scrape the controller, and to alert on it.

use anyhow::Result;
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};
use trimtab_kit::api::Collection;
use trimtab_object::names::SYSTEM_NAMESPACE;

use super::{
    Settings,
    manifests::{NAME, labels, object},
};

pub(crate) const ALERTS: &str = include_str!("alerts.yaml");
pub(super) const CRDS: [&str; 2] =
    ["servicemonitors.monitoring.coreos.com", "prometheusrules.monitoring.coreos.com"];

pub(super) fn monitors() -> Collection {
    let kind = GroupVersionKind::gvk("monitoring.coreos.com", "v1", "ServiceMonitor");
    Collection::new(&ApiResource::from_gvk(&kind), Some(SYSTEM_NAMESPACE))
}

pub(crate) fn objects(settings: &Settings) -> Result<[Value; 2]> {
    // A runner pool's metrics have a `namespace` of their own.
    let endpoints = [json!({"port": "metrics", "honorLabels": true})];
    let monitor = json!({"selector": {"matchLabels": labels()}, "endpoints": endpoints});
    let specs = [("ServiceMonitor", monitor), ("PrometheusRule", serde_saphyr::from_str(ALERTS)?)];
    Ok(specs.map(|(kind, spec)| {
        let mut object = object("monitoring.coreos.com/v1", kind, NAME, json!({"spec": spec}));
        for (key, value) in &settings.monitoring_label {
            object["metadata"]["labels"][key] = value.as_str().into();
        }
        object
    }))
}
