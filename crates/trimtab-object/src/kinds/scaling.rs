//! The claims that a StatefulSet with `whenScaled: Delete` deletes when it loses Pods.

use std::ops::Range;

use serde_json::Value;

use super::replicas::REPLICAS;
use crate::{
    json::Fields,
    managed_fields::{FieldPath, Managers},
};

const POLICY: &str = "spec.persistentVolumeClaimRetentionPolicy.whenScaled";
const FIRST_ORDINAL: &str = "spec.ordinals.start";
/// The fields that decide which Pods a StatefulSet has.
pub const SCALE_FIELDS: [&str; 2] = [REPLICAS, FIRST_ORDINAL];

pub(super) fn deletes_claims_when_scaled(set: &Value) -> bool {
    set.text(POLICY) == "Delete" && !set.items("spec.volumeClaimTemplates").is_empty()
}

/// A write that takes Pods away from a StatefulSet, and their claims with them.
#[derive(Debug)]
pub struct ScaleDown {
    /// A claim's name is one of these, and then its Pod's ordinal.
    prefixes: Vec<String>,
    before: Range<i64>,
    after: Range<i64>,
}

fn ordinals(first: i64, count: i64) -> Range<i64> {
    first..first.saturating_add(count)
}

impl ScaleDown {
    /// `None` if applying `wanted` over `live` deletes no claim.
    pub fn of_update(live: &Value, wanted: &Value) -> Option<Self> {
        let managers = Managers::of(live);
        // A field that the manifest leaves out goes back to its default only if trimtab had set it.
        let applied = |path| match wanted.at(path) {
            Value::Null if !managers.we_cover(&FieldPath::dotted(path)) => live.at(path),
            value => value,
        };
        // An update leaves the count as it is if the manifest has none.
        let count = wanted.at(REPLICAS).as_i64().unwrap_or(live.count(REPLICAS));
        let first = applied(FIRST_ORDINAL).as_i64().unwrap_or(0);
        Self::new(live, ordinals(first, count)).filter(|_| applied(POLICY) == "Delete")
    }

    /// `None` if creating `wanted` in the place of `live`, whose Pods it adopts, deletes no claim.
    pub fn of_replacement(live: &Value, wanted: &Value) -> Option<Self> {
        let count = wanted.at(REPLICAS).as_i64().unwrap_or(1);
        let after = ordinals(wanted.count(FIRST_ORDINAL), count);
        Self::new(live, after).filter(|_| wanted.text(POLICY) == "Delete")
    }

    fn new(live: &Value, after: Range<i64>) -> Option<Self> {
        let before = ordinals(live.count(FIRST_ORDINAL), live.count(REPLICAS));
        let loses_pods =
            !before.is_empty() && (after.start > before.start || after.end < before.end);
        let prefix = |template: &Value| {
            format!("{}-{}-", template.text("metadata.name"), live.text("metadata.name"))
        };
        let prefixes = live.items("spec.volumeClaimTemplates").iter().map(prefix).collect();
        loses_pods.then_some(Self { prefixes, before, after })
    }

    /// Whether the claim of this name, in the StatefulSet's namespace, is deleted.
    pub fn deletes(&self, claim: &str) -> bool {
        let mut ordinals =
            self.prefixes.iter().filter_map(|prefix| claim.strip_prefix(prefix)?.parse().ok());
        ordinals.any(|ordinal| self.before.contains(&ordinal) && !self.after.contains(&ordinal))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(replicas: Option<i64>, first: i64, policy: &str) -> Value {
        json!({"metadata": {"name": "db"}, "spec": {
            "replicas": replicas,
            "ordinals": {"start": first},
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": policy},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        }})
    }

    #[test]
    fn only_the_claims_of_pods_that_go_are_deleted() {
        let claims = ["data-db-0", "data-db-1", "data-db-2", "data-db-3", "data-db-other-2"];
        for (wanted, expected) in [
            (set(Some(1), 0, "Delete"), &["data-db-1", "data-db-2"][..]),
            (set(Some(3), 1, "Delete"), &["data-db-0"]),
            (set(Some(1), 0, "Retain"), &[]),
            (set(Some(5), 0, "Delete"), &[]),
            (set(None, 0, "Delete"), &[]),
        ] {
            let scale_down = ScaleDown::of_update(&set(Some(3), 0, "Retain"), &wanted);
            let is_deleted =
                |claim: &&str| scale_down.as_ref().is_some_and(|change| change.deletes(claim));
            assert_eq!(Vec::from_iter(claims.into_iter().filter(is_deleted)), expected, "{wanted}");
        }
    }
}
