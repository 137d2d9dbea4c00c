//! Claims.

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use serde_json::Value;

use super::{Inquiry, Readiness, Related};
use crate::{json::Fields, key::GroupKind};

/// The scheduler sets this once a Pod uses the claim.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// The claims of one namespace, or of all.
pub fn claims_in(namespace: Option<&str>) -> Related {
    Related::all::<PersistentVolumeClaim>(namespace)
}

/// The objects that hold data in one namespace, or in the whole cluster.
pub fn data_in(namespace: Option<&str>) -> Vec<Related> {
    let volumes = namespace.is_none().then(|| Related::all::<PersistentVolume>(None));
    [claims_in(namespace)].into_iter().chain(volumes).collect()
}

/// Whether `object` is the claim of a Pod's ephemeral volume, which is meant to go with that Pod.
pub fn is_ephemeral_claim(kind: &GroupKind, object: &Value) -> bool {
    let is_named_for = |owner: &Value| {
        let rest = object.text("metadata.name").strip_prefix(owner.text("name"));
        GroupKind::of(owner) == GroupKind::new("", "Pod")
            && rest.is_some_and(|volume| volume.starts_with('-'))
    };
    *kind == GroupKind::new("", "PersistentVolumeClaim")
        && object.items("metadata.ownerReferences").iter().any(is_named_for)
}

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

/// The live value of the quantity at `path`, if it is more than `manifest` asks for.
pub(super) fn grown<'a>(path: &str, live: &'a Value, manifest: &Value) -> Option<&'a str> {
    (bytes(live.at(path))? > bytes(manifest.at(path))?).then(|| live.text(path))
}

fn bytes(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64() };
    let with_prefix = |(power, prefix): (i32, &str)| {
        let binary =
            text.strip_suffix('i').and_then(|rest| rest.strip_suffix(&prefix.to_uppercase()));
        let (number, base) =
            binary.zip(Some(1024_f64)).or(text.strip_suffix(prefix).zip(Some(1000.0)))?;
        Some(number.parse::<f64>().ok()? * base.powi(power))
    };
    let prefixes = (1..).zip(["k", "M", "G", "T", "P", "E"]);
    text.parse().ok().or_else(|| prefixes.chain([(-1, "m")]).find_map(with_prefix))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sizes_compare_by_value() {
        let is_grown = |live, wanted| {
            grown("size", &json!({"size": live}), &json!({"size": wanted})).is_some()
        };
        for (more, less) in [
            ("2Gi", "1Gi"),
            ("1Gi", "1G"),
            ("1Ti", "999Gi"),
            ("1536Mi", "1.2Gi"),
            ("1Ki", "1k"),
            ("2e9", "1G"),
            ("1288490188800m", "1Gi"),
        ] {
            assert!(is_grown(more, less) && !is_grown(less, more), "{more} {less}");
        }
        assert!(!is_grown("1Gi", "1024Mi") && !is_grown("1Gi", "lots"));
    }
}
