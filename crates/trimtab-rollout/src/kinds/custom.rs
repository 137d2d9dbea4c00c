//! CRDs, and the conventions by which their resources report readiness.

use serde_json::Value;

use super::{Readiness, explain, stale_status};
use crate::{json::Fields, key::GroupKind};

/// The kind that a CRD adds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Definition {
    pub(crate) kind: GroupKind,
    pub(crate) namespaced: bool,
}

pub(super) fn definition(crd: &Value) -> Option<Definition> {
    Some(Definition {
        kind: GroupKind::new(crd.at("spec.group").as_str()?, crd.at("spec.names.kind").as_str()?),
        namespaced: crd.text("spec.scope") != "Cluster",
    })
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
