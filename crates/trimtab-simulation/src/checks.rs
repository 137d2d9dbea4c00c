//! What the checkers of both kinds of promise need.

use serde_json::Value;
use trimtab_object::json::Fields;
use trimtab_rollout::api::RevisionContent;

/// A promise that was broken.
pub(crate) type Broken = String;

pub(crate) fn ensure(holds: bool, broken: impl FnOnce() -> Broken) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(broken()) }
}

pub(crate) fn listing<'a>(content: &'a RevisionContent, name: &str) -> Option<(usize, &'a Value)> {
    content.phases().iter().enumerate().find_map(|(index, phase)| {
        let mut objects = phase.objects.iter().flatten().filter_map(|entry| entry.object.as_ref());
        Some((index, objects.find(|object| object.text("metadata.name") == name)?))
    })
}

pub(crate) fn phase_of(content: &RevisionContent, name: &str) -> Option<usize> {
    listing(content, name).map(|(index, _)| index)
}

pub(crate) fn is_listed(content: &RevisionContent, name: &str) -> bool {
    listing(content, name).is_some()
}
