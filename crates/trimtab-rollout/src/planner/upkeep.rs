//! Keeping trimtab's own records in order: finalizers and witnesses here, and the rest in `tidying`.
//!
//! Each rule looks only at the records as they are, so a driver can be cut off anywhere and start
//! again.

use std::{collections::HashSet, sync::Arc};

use trimtab_object::{provenance, provenance::Traces};
use trimtab_plan::{Hold, Plan};

use super::{
    failed,
    notes::Notes,
    on_failure,
    revision::Revision,
    situation::{Actor, Freshness, Release},
    step::Step,
    teardown::{Fate, fate, has_orphaned_witness, is_flagged},
    tidying,
    tidying::{
        BundleNeed, BundleUsers, bundle_need, delete_spare_witnesses, is_over, prune_history,
    },
};
use crate::{
    api::{GuardLevel, annotation},
    names::record,
    records::{Amendment, Deployment, Record, RecordOp, Records, SetRecord, copied_controls},
};

/// Whether the records alone show that a driver has still to retire a revision, or to put a template back.
pub fn due(records: &Records) -> bool {
    records.unfinished().any(|set| {
        !set.waits_for_old_pods() && records.newest().is_none_or(|newest| !Arc::ptr_eq(newest, set))
    }) || on_failure::restore_template(records).is_some()
}

/// Plans the operations on records. `done` holds the uids of the retiring revisions that have
/// nothing left to remove.
pub(super) fn plan(release: &Release<'_>, done: &HashSet<String>) -> (Vec<Step>, Notes) {
    let (mut steps, notes) = all_but_labels(release, done);
    // A policy may refuse every other write to a record until that has its labels.
    let labelling = tidying::label(release.records);
    let is_next = |op: &&RecordOp| release.record_failures.get(&op.id()).is_none();
    let next = Vec::from_iter(labelling.iter().filter(is_next).map(RecordOp::id));
    steps.retain(|step| step.record_op().is_none_or(|op| !next.contains(&op.id())));
    steps.extend(labelling.into_iter().map(Step::from));
    (steps, notes)
}

fn all_but_labels(release: &Release<'_>, done: &HashSet<String>) -> (Vec<Step>, Notes) {
    let records = release.records;
    let done = &allowed_to_finish(records, done);
    let (mut steps, mut notes) = (Vec::new(), Notes::default());
    // Makes a step wait for a fresh read of the records. Unlike a plain `irreversible` step, it
    // still runs while trimtab is being removed, when finalizers have to come off.
    let confirmed = |op: RecordOp| match release.freshness {
        Freshness::Removing => Step::from(op),
        freshness => Step::from(op).irreversible(freshness),
    };
    steps.extend(record_provenance(release).map(Step::from));
    let archiving = failed::archive_surplus(release);
    let is_busy = |set: &SetRecord| archiving.iter().any(|op| op.id().name == set.name());
    steps.extend(archiving.iter().map(|op| Step::from(op.clone()).irreversible(release.freshness)));
    for set in records.sets.iter().filter(|set| !is_busy(set)) {
        // A revision's copy of the guard level is lowered only on fresh records. Otherwise:
        // 1. Someone turns `guardData` on, and another driver copies that to the revisions.
        // 2. This driver sees the revisions change before it sees the deployment change.
        // 3. It would copy the old level back, and a teardown would go unguarded.
        let lowers_guard =
            !set.is_finished() && records.guard_level() < GuardLevel::copied_to(&set.metadata);
        let must_be_fresh =
            lowers_guard || rests_on_own_witness(records, set) && records.has_witness(set);
        steps.extend(
            amend(release, set).map(|op| if must_be_fresh { confirmed(op) } else { op.into() }),
        );
        // A namespaced revision has no owner reference, so the planner deletes it in place of the
        // garbage collector. A restored revision is spared, since its deployment may be restored
        // next.
        if set.is_owned_by_annotation()
            && records.deployment.is_none()
            && !set.is_terminating()
            && !set.is_restored()
        {
            steps.push(confirmed(RecordOp::DeleteRevision(Arc::clone(set))));
        }
    }
    let active =
        records.sets.iter().filter(|set| set.is_active() && !release.has_lost_deployment(set));
    let mut witnesses = Vec::from_iter(active.filter_map(|set| records.missing_witness(set)));
    witnesses.dedup();
    steps.extend(
        witnesses.into_iter().map(|witness| RecordOp::CreateWitness(Arc::new(witness)).into()),
    );
    steps.extend(
        prune_history(records).into_iter().map(|op| Step::from(op).irreversible(release.freshness)),
    );

    let (mut released, users) = (Vec::new(), BundleUsers::of(records));
    for metadata in &records.bundles {
        match bundle_need(&users, metadata, done, release.now) {
            BundleNeed::Now(op @ RecordOp::ClaimBundle(_)) => steps.push(op.into()),
            BundleNeed::Now(op @ RecordOp::ReleaseBundle(_)) => released.push(confirmed(op)),
            BundleNeed::Now(op) => steps.push(confirmed(op)),
            BundleNeed::At(time) => notes.wake_at(time),
            BundleNeed::Nothing => {}
        }
    }
    // A deleted revision keeps its finalizer in two cases, though it has nothing left to remove.
    //
    // While bundles are still to be released: once the revision is gone, nothing would show that
    // its bundles may be deleted at once. It does not wait for a write that keeps being refused.
    //
    // While it keeps its objects, and another revision has still to be deleted, or rests on its mark and
    // has objects left. Otherwise:
    // 1. `delete --orphan` marks revision 1.
    // 2. A driver makes revision 2, too late for the mark.
    // 3. The command deletes the deployment. Revision 1 finishes, and its mark goes with it.
    // 4. Revision 2 is deleted, finds no mark on any revision, and would delete the objects.
    let torn_down = || {
        records.unfinished().filter(|set| release.has_lost_deployment(set) && !set.is_restored())
    };
    let has_set_left_to_delete = torn_down().any(|set| set.is_active());
    let has_unmarked_objects = torn_down().any(|set| !is_flagged(set) && !is_over(set, done));
    let is_releasing = released
        .iter()
        .filter_map(Step::record_op)
        .any(|op| !release.record_failures.keeps_failing(&op.id()));
    let is_waiting = |set: &SetRecord| {
        set.is_terminating()
            && (is_releasing
                || has_set_left_to_delete && fate(release, set) == Fate::Keep
                || has_unmarked_objects && is_flagged(set))
    };
    let finished = records
        .sets
        .iter()
        .filter(|set| set.uid().is_some_and(|uid| done.contains(&uid)) && !is_waiting(set));
    let finishing =
        finished.filter_map(|set| RecordOp::FinishRevision(Arc::clone(set)).if_needed());
    steps.extend(finishing.map(confirmed));
    steps.extend(released);
    steps.extend(delete_spare_witnesses(records, done).into_iter().map(confirmed));
    (steps, notes)
}

/// The revisions of `done` that may finish now. A revision must wait while its witness stands in
/// for one that a later revision still lacks, as one of format 1 or 2 may.
///
/// In a namespace, only a witness shows that the deployment was deleted with `--cascade=orphan`.
/// Without the wait:
///
/// 1. Revision 2 is made, and has no witness yet.
/// 2. Revision 1 finishes, and its witness is deleted.
/// 3. The deployment is deleted with `--cascade=orphan`, and there is no witness to lose its owner.
/// 4. Revision 2 would take that for an ordinary delete, and delete the objects.
fn allowed_to_finish(records: &Records, done: &HashSet<String>) -> HashSet<String> {
    let namespaced = || records.unfinished().filter(|set| set.is_owned_by_annotation());
    // Once the deployment is gone, only a witness with no owner counts. A witness that was made
    // just after the orphaning delete still has its owner, and so proves nothing.
    let has_usable_witness = |set: &SetRecord| match records.live_deployment() {
        Some(_) => records.has_witness(set),
        None => has_orphaned_witness(records, set),
    };
    let lacking = namespaced()
        .filter(|set| !has_usable_witness(set) && !set.is_restored() && !is_over(set, done));
    let latest = lacking.map(|set| set.spec.revision).max();
    let needed =
        namespaced().filter(|set| Some(set.spec.revision) < latest && has_usable_witness(set));
    done - &needed.filter_map(|set| set.uid()).collect()
}

/// Holds each operation that has failed until its next try.
pub(super) fn back_off(
    release: &Release<'_>,
    steps: impl Iterator<Item = Step>,
) -> (Plan<Step>, Notes) {
    let mut notes = Notes::default();
    let hold = |step: Step| {
        let failure = step.record_op().and_then(|op| release.record_failures.get(&op.id()));
        let retry_at = failure.map(|failure| failure.retry_at).filter(|time| release.now < *time);
        notes.wake_at(retry_at);
        step.held(retry_at.map(|_| Hold::Waiting("another try".into())))
    };
    (steps.map(hold).collect(), notes)
}

/// Annotates the deployment with the version of trimtab that acts on it, where that is due.
fn record_provenance(release: &Release<'_>) -> Option<RecordOp> {
    let deployment = &release.records.live_deployment()?.record;
    let has_status =
        deployment.status.as_ref().is_some_and(|status| status.observed_generation > Some(0));
    let traces = if has_status { Traces::Some } else { Traces::None };
    let (Actor::Controller { version } | Actor::Command { version }) = release.actor else {
        return None;
    };
    let keys = provenance::due(&deployment.metadata, traces, version);
    // A command writes only if `CREATED_BY` is due. Commands of several versions would otherwise
    // rewrite the annotations back and forth.
    if matches!(release.actor, Actor::Command { .. }) && !keys.contains(&provenance::CREATED_BY) {
        return None;
    }
    let annotations = keys.iter().map(|key| (*key, Some(version.to_owned()))).collect();
    RecordOp::AnnotateDeployment(Arc::clone(deployment), annotations).if_needed()
}

/// Whether `set` is a new namespaced revision, and no other has been recorded that would show an
/// orphaning delete.
///
/// A revision writes no object before it has its uid annotation. This one gets that annotation only
/// once a fresh read shows both its witness and a live deployment. Otherwise:
///
/// 1. The deployment is deleted with `--cascade=orphan` before the witness exists.
/// 2. A driver that has not seen the delete creates the witness, with the deployment as its owner.
/// 3. That driver writes the revision's objects.
/// 4. No witness has lost its owner, so the teardown would delete objects that were to be kept.
fn rests_on_own_witness(records: &Records, set: &SetRecord) -> bool {
    set.is_owned_by_annotation()
        && records.unfinished().all(|other| annotation(&other.metadata, record::UID).is_none())
        && !set.is_finished()
}

/// Gives a set its finalizer, uid, owner and controls, and archives it when its time has come.
fn amend(release: &Release<'_>, set: &Arc<SetRecord>) -> Option<RecordOp> {
    let records = release.records;
    let deployment = records.live_deployment();
    let copied_from = deployment.filter(|_| !set.is_finished());
    if release.has_lost_deployment(set) {
        return None;
    }
    if set.is_terminating() {
        // A deleted revision still follows the deployment's guard level. A held loss can make it
        // outlast both the deployment and every other revision, and then its copy is the only one.
        let level = copied_from?.guard_level().as_str().to_owned();
        return RecordOp::annotate(set, vec![(record::GUARD, Some(level))]).if_needed();
    }
    let mut annotations = Vec::from_iter(copied_from.into_iter().flat_map(copied_controls));
    // A restored revision keeps its old uid annotation until its status says `restored`. Until
    // then, the mismatch is the only sign of the restore.
    if set.is_active()
        && (!rests_on_own_witness(records, set) || records.has_witness(set))
        && (!set.is_restored() || set.status.as_ref().is_some_and(|status| status.restored))
    {
        // Storing the digests in the same write saves the status that would have to come first.
        let is_new = annotation(&set.metadata, record::UID).is_none();
        let revision =
            release.revisions.iter().find(|revision| is_new && revision.name() == set.name());
        let digests = revision.and_then(Revision::phase_digests);
        annotations.extend(digests.map(|digests| (record::PHASE_DIGESTS, Some(digests))));
        annotations.push((record::UID, set.uid()));
    }
    let is_current =
        records.of_template().is_some_and(|current| current.metadata.uid == set.metadata.uid);
    if let Some(message) =
        records.directive(set).and_then(|directive| directive.message).filter(|_| is_current)
    {
        annotations.push((record::MESSAGE, Some(message)));
    }
    if let Some(source) = deployment.filter(|_| is_current).and_then(Deployment::source) {
        annotations.push((record::SOURCE, source.annotation()));
    }
    annotations
        .extend(failed::unrecorded_failure(records, set).map(|why| (record::FAILURE, Some(why))));
    let has_other_controller = set.other_owners().any(|owner| owner.controller == Some(true));
    // A namespaced revision keeps the witness of its former deployment until the new one has its own.
    let lacks_witness =
        set.is_active() && set.is_owned_by_annotation() && records.missing_witness(set).is_some();
    let new_owner = deployment.filter(|_| !lacks_witness).and_then(|deployment| {
        Record::Deployment.controller_reference(&deployment.record.metadata)
    });
    let prunes_first = |newest: &SetRecord| {
        release.closed.is_none()
            && release.is_established(newest)
            && records.directive(newest).is_some_and(|directive| directive.prune_first)
    };
    let is_superseded = records.newest().is_some_and(|newest| {
        newest.spec.revision > set.spec.revision && (newest.is_completed() || prunes_first(newest))
    });
    let amendment = Amendment {
        annotations,
        adds_finalizer: set.is_active(),
        owner: new_owner
            .filter(|new| set.owner().is_none_or(|old| old != new.uid) && !has_other_controller),
        archives: set.is_active() && is_superseded,
        finishes: false,
    };
    RecordOp::AmendRevision(Arc::clone(set), Box::new(amendment)).if_needed()
}
