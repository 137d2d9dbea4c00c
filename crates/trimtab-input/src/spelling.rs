//! Annotations that look like one that trimtab reads, and have no effect.

use serde_json::Value;
use trimtab_object::{
    controls, external,
    json::Fields,
    manifest::{
        ARGO_DELETE_POLICY, ARGO_WAVE, HELM_HOOK, HOOK_DELETE_POLICY, HOOK_WEIGHT, KeepMark,
    },
    names::{control, mark},
    provenance,
};

use crate::argo;

/// How many letters may differ in another tool's annotation for it to count as a slip.
const SLIP: usize = 2;

const OURS: [&str; 8] = [
    control::DELETION_POLICY,
    control::IGNORE_FIELDS,
    control::LEAVE_TO,
    control::MANAGEMENT_POLICY,
    control::REPLACE,
    control::SHARED,
    control::WAIT,
    control::WAVE,
];
const BORROWED: [&str; 6] =
    [ARGO_WAVE, HELM_HOOK, HOOK_DELETE_POLICY, HOOK_WEIGHT, argo::HOOK, ARGO_DELETE_POLICY];
/// What controllers that are built on the kit read on their own resources.
const OF_THE_KIT: [&str; 7] = [
    controls::GUARD,
    controls::PAUSED,
    controls::RECONCILE,
    external::CREATE_PENDING,
    external::EXTERNAL_NAME,
    provenance::CREATED_BY,
    provenance::MODIFIED_BY,
];

fn known() -> impl Iterator<Item = &'static str> {
    OURS.into_iter().chain(BORROWED).chain(KeepMark::ALL.map(KeepMark::key))
}

/// A warning for each such annotation of `object`, and for each that stands among its labels.
pub(crate) fn slips(object: &Value) -> Vec<String> {
    // trimtab's own resources have annotations of their own.
    if object.text("apiVersion").starts_with("trimtab.dev/") {
        return Vec::new();
    }
    let keys = |field| object.at(field).as_object().into_iter().flatten().map(|(key, _)| &**key);
    let is_known =
        |key: &&str| known().chain(OF_THE_KIT).chain(mark::ANNOTATIONS).any(|name| name == *key);
    let misspelt = keys("metadata.annotations").filter(|key| !is_known(key)).filter_map(|key| {
        let is_ours = key.to_lowercase().starts_with("trimtab");
        let candidates = known().filter(|name| is_ours || name.len().abs_diff(key.len()) <= SLIP);
        let (distance, nearest) =
            candidates.map(|name| (strsim::osa_distance(key, name), name)).min()?;
        (is_ours || distance <= SLIP)
            .then(|| format!("the annotation {key} has no effect. Did you mean {nearest}?"))
    });
    let misplaced = keys("metadata.labels")
        .filter(|key| OURS.contains(key) || *key == KeepMark::Helm.key())
        .map(|key| format!("the label {key} has no effect. Make it an annotation"));
    misspelt.chain(misplaced).collect()
}

/// Says which of `known` was probably meant.
pub fn hint<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = Vec::from_iter(known);
    let distance = |candidate: &&&str| {
        strsim::damerau_levenshtein(&word.to_lowercase(), &candidate.to_lowercase())
    };
    match known.iter().min_by_key(distance) {
        Some(nearest) if distance(&nearest) <= word.len().div_ceil(2) => {
            format!("Did you mean {nearest}?")
        }
        Some(_) => format!("There are: {}", known.join(", ")),
        None => "There are none".to_owned(),
    }
}
