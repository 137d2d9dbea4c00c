//! Claims.

use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::Value;

use super::{Inquiry, Readiness, Related};
use crate::json::Fields;

/// The scheduler sets this once a Pod uses the claim.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub(super) fn bound(claim: &Value) -> Readiness {
    match claim.text("status.phase") {
        "Bound" => Readiness::Ready,
        "Lost" => Readiness::Failed("its volume is lost".to_owned()),
        _ => Readiness::Waiting("not bound to a volume".to_owned()),
    }
}

/// Some classes bind a claim only when a Pod uses it, which a CronJob's may not do for days. If a
/// workload of the release uses it, that workload holds the gate.
pub(super) fn late_binding(claim: &Value) -> Option<Inquiry> {
    let unused =
        claim.annotation(SELECTED_NODE).is_none() && claim.text("spec.volumeName").is_empty();
    unused.then(|| Inquiry {
        related: Related::all::<StorageClass>(None),
        conclude: |claim, classes| {
            let name = claim.text("spec.storageClassName");
            let class = classes.iter().find(|class| class.text("metadata.name") == name)?;
            (class["volumeBindingMode"] == "WaitForFirstConsumer")
                .then(|| Readiness::Excused("it is bound when a Pod first uses it".to_owned()))
        },
    })
}
