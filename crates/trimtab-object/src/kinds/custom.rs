//! CRDs, and the conventions by which their resources report readiness.

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::{Readiness, explain, stale_status};
use crate::{json::Fields, key::GroupKind};

/// The kind that a CRD adds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub kind: GroupKind,
    pub namespaced: bool,
}

pub(super) fn definition(crd: &Value) -> Option<Definition> {
    Some(Definition {
        kind: GroupKind::new(crd.at("spec.group").as_str()?, crd.at("spec.names.kind").as_str()?),
        namespaced: crd.text("spec.scope") != "Cluster",
    })
}

/// Where the resources of a live CRD are listed. This needs no discovery, which may lag behind.
pub fn resources_of(crd: &Value, version: &str) -> ApiResource {
    let kind = GroupVersionKind::gvk(crd.text("spec.group"), version, crd.text("spec.names.kind"));
    ApiResource::from_gvk_with_plural(&kind, crd.text("spec.names.plural"))
}

/// Whether a live CRD has ever been served. Until then it cannot have resources.
pub fn may_have_resources(crd: &Value) -> bool {
    crd.condition("Established")["status"] == "True"
}

pub(super) fn established(crd: &Value) -> Readiness {
    let names = crd.condition("NamesAccepted");
    let established = crd.condition("Established");
    if names["status"] == "False" {
        Readiness::Failed(explain(names))
    } else if established["status"] == "True" {
        Readiness::Ready
    } else if established.is_null() {
        Readiness::Waiting("not established yet".to_owned())
    } else {
        Readiness::Waiting(explain(established))
    }
}

pub(super) fn readiness(object: &Value) -> Readiness {
    let switch = ["spec.suspend", "spec.suspended", "spec.paused"]
        .into_iter()
        .find(|it| *object.at(it) == true);
    match (conventional(object), switch) {
        // Its controller leaves it alone, so its status will not catch up.
        (Readiness::Waiting(_) | Readiness::Rolling(_), Some(switch)) => {
            Readiness::Excused(format!("{switch} is true"))
        }
        (readiness, _) => readiness,
    }
}

/// The conditions that kstatus reads on any kind.
pub(super) fn conventional(object: &Value) -> Readiness {
    let [reconciling, stalled, ready] =
        ["Reconciling", "Stalled", "Ready"].map(|it| object.condition(it));
    let stale = stale_status(object, &object["status"]).or_else(|| stale_status(object, ready));
    if let Some(stale) = stale {
        stale
    } else if reconciling["status"] == "True" {
        Readiness::Waiting(explain(reconciling))
    } else if stalled["status"] == "True" {
        stale_status(object, stalled).unwrap_or_else(|| Readiness::Failed(explain(stalled)))
    } else if ready.is_null() || ready["status"] == "True" {
        Readiness::Ready
    } else {
        Readiness::Waiting(explain(ready))
    }
}
