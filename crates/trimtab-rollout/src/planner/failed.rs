//! Failed revisions: keeping why each failed, and bounding a pile of them.
//!
//! A failed revision stays active until a later one completes, since its objects may be in use. With
//! too many of them, the earliest are archived with no clean-up, and forget nothing:
//!
//! 1. The next failed revision, the heir, records the kinds of the objects that only they list.
//! 2. Once that is stored, they are archived.
//! 3. When the heir retires, it finds those objects by their label, and treats them as its own.

use std::sync::Arc;

use trimtab_object::shorten;

use super::{revision::Revision, situation::Release};
use crate::{
    api::{Ready, annotation},
    content::Kinds,
    limits,
    names::record,
    records::{Amendment, RecordOp, Records, SetRecord},
};

/// What to record as the failure of a revision that a later one has replaced, before its status
/// says only that.
pub(super) fn unrecorded_failure(records: &Records, set: &SetRecord) -> Option<String> {
    let recorded = annotation(&set.metadata, record::FAILURE);
    let is_replaced =
        records.newest().is_some_and(|newest| newest.spec.revision > set.spec.revision);
    if !is_replaced || !set.is_active() || set.is_completed() || records.live_deployment().is_none()
    {
        return None;
    }
    let waiting = [
        Ready::ObjectsNotReady,
        Ready::PreconditionsNotMet,
        Ready::DataLossHeld,
        Ready::CannotBeChecked,
    ];
    let why = set.failure().or(set.reports(&waiting))?;
    Some(shorten(why, limits::FAILURE_BYTES)).filter(|why| recorded != Some(why))
}

/// The next writes, if there are too many failed revisions.
pub(super) fn archive_surplus(release: &Release<'_>) -> Vec<RecordOp> {
    let Some((newest, older)) = release.active.split_last() else { return Vec::new() };
    // Once the newest has completed, all the others retire in the usual way.
    if newest.set.is_completed() || release.records.live_deployment().is_none() {
        return Vec::new();
    }
    let failed =
        Vec::from_iter(older.iter().copied().filter(|revision| !revision.set.is_completed()));
    let (surplus, staying) = failed.split_at(failed.len().saturating_sub(limits::FAILED_REVISIONS));
    let Some(heir) = staying.first().filter(|_| !surplus.is_empty()) else { return Vec::new() };

    let staying =
        Vec::from_iter(staying.iter().copied().chain([*newest]).chain(release.last_completed));
    let recorded = Kinds::inherited_by(&heir.set);
    let needed = surplus
        .iter()
        .map(|revision| left_by(revision, &staying))
        .fold(recorded.clone(), Kinds::and);
    if needed != recorded {
        return vec![RecordOp::annotate(
            &heir.set,
            vec![(record::INHERITS, Some(needed.to_string()))],
        )];
    }
    let archive = |revision: &&Revision| {
        let amendment = Amendment { archives: true, finishes: true, ..Amendment::default() };
        RecordOp::AmendRevision(Arc::clone(&revision.set), Box::new(amendment))
    };
    surplus.iter().map(archive).collect()
}

/// The kinds in which `revision` may have objects that none of `staying` lists.
fn left_by(revision: &Revision, staying: &[&Revision]) -> Kinds {
    if revision.first(Revision::unreadable_write).is_some() {
        return Kinds::All;
    }
    let keys = revision.content.phases.iter().flat_map(|phase| &phase.items).map(|item| &item.key);
    let alone = keys.filter(|key| !staying.iter().any(|other| other.content.has_manifest_of(key)));
    Kinds::These(alone.map(|key| key.kind().clone()).collect())
        .and(Kinds::inherited_by(&revision.set))
}
