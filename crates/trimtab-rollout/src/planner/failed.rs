//! Failed revisions: recording why each failed, and limiting how many stay active.
//!
//! A failed revision stays active until a later one completes, since its objects may be in use.
//! Beyond [`limits::FAILED_REVISIONS`], the earliest are archived with no clean-up. Their objects
//! pass to their successor, which is the earliest failed revision that stays:
//!
//! 1. The successor is annotated with the kinds of the objects that only the earliest ones list.
//! 2. Once that annotation is stored, the earliest ones are archived.
//! 3. When the successor retires, it finds those objects by their label, and treats them as its
//!    own.
//!
//! Steps 1 and 2 write different records, so they take separate passes. In the other order, a
//! driver that was cut off between them would leave objects that no revision ever removes.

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

/// Why `set` did not complete, if a later revision has replaced it and the reason is not yet in its
/// annotation.
///
/// The reason has to be copied in time:
///
/// 1. The revision fails, and only its `Ready` condition says why.
/// 2. A later revision replaces it, so that condition is due to become `Superseded`.
/// 3. `rollout` leaves the condition alone while this returns a reason, and `upkeep` stores that
///    reason in the annotation.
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
    let next = records.sets.iter().find(|next| next.spec.revision > set.spec.revision);
    let was_late = (records.deadline(set).zip(next.and_then(|next| next.created())))
        .is_some_and(|(deadline, replaced)| deadline <= replaced);
    let lead = if was_late {
        "its deadline passed while it waited for "
    } else {
        record::SUPERSEDED_WHILE
    };
    let superseded = || Some(format!("{lead}{}", set.reports(&waiting)?));
    let why = set.failure().map(str::to_owned).or_else(superseded)?;
    Some(shorten(&why, limits::FAILURE_BYTES)).filter(|why| recorded != Some(why))
}

/// The next writes if there are too many failed revisions: step 1 of the module's list, or else
/// step 2.
pub(super) fn archive_surplus(release: &Release<'_>) -> Vec<RecordOp> {
    let Some((newest, older)) = release.active.split_last() else { return Vec::new() };
    // Once the newest has completed, all the others retire in the usual way.
    if newest.set.is_completed() || release.records.live_deployment().is_none() {
        return Vec::new();
    }
    let failed =
        Vec::from_iter(older.iter().copied().filter(|revision| !revision.set.is_completed()));
    let (surplus, staying) = failed.split_at(failed.len().saturating_sub(limits::FAILED_REVISIONS));
    let Some(successor) = staying.first().filter(|_| !surplus.is_empty()) else {
        return Vec::new();
    };

    let staying =
        Vec::from_iter(staying.iter().copied().chain([*newest]).chain(release.last_completed));
    let recorded = Kinds::inherited_by(&successor.set);
    let needed = surplus
        .iter()
        .map(|revision| left_by(revision, &staying))
        .fold(recorded.clone(), Kinds::and);
    if needed != recorded {
        return vec![RecordOp::annotate(
            &successor.set,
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
    if revision.first_problem(Revision::unreadable_write).is_some() {
        return Kinds::All;
    }
    let keys = revision.content.phases.iter().flat_map(|phase| &phase.items).map(|item| &item.key);
    let alone = keys.filter(|key| !staying.iter().any(|other| other.content.has_manifest_of(key)));
    Kinds::These(alone.map(|key| key.kind().clone()).collect())
        .and(Kinds::inherited_by(&revision.set))
}
