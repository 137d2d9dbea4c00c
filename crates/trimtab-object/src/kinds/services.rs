//! Services.

use serde_json::Value;

use crate::json::Fields;

pub(super) const ALLOCATED: &[&str] =
    &["spec.clusterIP", "spec.ports.*.nodePort", "spec.healthCheckNodePort", "spec.clusterIPs"];

/// The server fills these when they are empty. Owning one would stop it from clearing the field
/// when the Service's type changes.
pub(super) const ALLOCATED_OR_DEFAULTED: &[&str] = &[
    "spec.clusterIP",
    "spec.clusterIPs",
    "spec.ipFamilies",
    "spec.ports.*.nodePort",
    "spec.healthCheckNodePort",
];

/// An update without `clusterIP` keeps the one that the Service has, even if that is `None`.
pub(super) fn stays_headless(live: &Value, manifest: &Value) -> Option<&'static str> {
    let headless = |service: &Value| {
        service.text("spec.clusterIP") == "None"
            || service.items("spec.clusterIPs").iter().any(|address| address == "None")
    };
    // An ExternalName has no address at all, and the server clears the field by itself.
    let wants_address = !headless(manifest) && manifest.text("spec.type") != "ExternalName";
    (headless(live) && wants_address).then_some("spec.clusterIP")
}
