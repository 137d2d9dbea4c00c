//! Keeping trimtab's own records in order: finalizers, witnesses, history and bundles.
//!
//! Each rule looks only at the records as they are, so a driver can be cut off anywhere and start
//! again.
//!
//! A witness is a ConfigMap whose owner reference the garbage collector strips on a delete with
//! `--cascade=orphan`. A witness with no owner therefore means that the objects must be kept. In a
//! cluster-wide release its owner is the revision, and in a namespaced one the deployment.

use std::{collections::HashSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;
use trimtab_object::{provenance, provenance::Traces};
use trimtab_plan::{Hold, Plan};

use super::{
    failed,
    notes::Notes,
    on_failure,
    situation::{Actor, Freshness, Release},
    step::Step,
    teardown::{Fate, fate, has_orphaned_witness},
};
use crate::{
    api::{GuardLevel, annotation},
    names::{record, stored},
    records::{
        Amendment, Deployment, Record, RecordOp, Records, SetRecord, copied_controls, is_claimed,
        named_secrets,
    },
};

/// How long a bundle that no record names is left alone. A command stores its bundles first, so the
/// deployment that names this one may be on its way.
const UNCLAIMED_FOR: SignedDuration = SignedDuration::from_hours(1);

/// Whether the records alone show that a driver has still to tidy up. No live object is needed.
pub fn due(records: &Records, now: Timestamp) -> bool {
    let (none, users) = (HashSet::new(), BundleUsers::of(records));
    records.unfinished().any(|set| {
        !set.waits_for_old_pods() && records.newest().is_none_or(|newest| !Arc::ptr_eq(newest, set))
    }) || !prune_history(records).is_empty()
        || on_failure::restore_template(records).is_some()
        || !delete_spare_witnesses(records, &none).is_empty()
        || records
            .bundles
            .iter()
            .any(|metadata| matches!(bundle_need(&users, metadata, &none, now), BundleNeed::Now(_)))
}

/// Plans the operations on records. `done` holds the uids of the retiring revisions that have
/// nothing left to remove.
pub(super) fn plan(release: &Release<'_>, done: &HashSet<String>) -> (Vec<Step>, Notes) {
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
            lowers_guard || rests_on_own_witness(records, set) && records.witness(set).is_some();
        steps.extend(
            amend(release, set).map(|op| if must_be_fresh { confirmed(op) } else { op.into() }),
        );
        if set.is_active() && !release.has_lost_deployment(set) && records.witness(set).is_none() {
            steps
                .push(RecordOp::CreateWitness(Arc::clone(set), witness_owner(records, set)).into());
        }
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
    // its bundles may be deleted at once.
    //
    // While it keeps its objects, and another revision has still to be deleted. Otherwise:
    // 1. `delete --orphan` marks revision 1.
    // 2. A driver makes revision 2, too late for the mark.
    // 3. The command deletes the deployment. Revision 1 finishes, and its mark goes with it.
    // 4. Revision 2 is deleted, finds no mark on any revision, and would delete the objects.
    let has_set_left_to_delete = records
        .unfinished()
        .any(|set| set.is_active() && release.has_lost_deployment(set) && !set.is_restored());
    let is_waiting = |set: &SetRecord| {
        set.is_terminating()
            && (!released.is_empty() || has_set_left_to_delete && fate(release, set) == Fate::Keep)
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
/// for one that a later revision still lacks.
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
        Some(_) => records.witness(set).is_some(),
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

/// Whether `set` is a new namespaced revision with no other beside it, so that only its own witness
/// could show an orphaning delete.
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
        && annotation(&set.metadata, record::UID).is_none()
        && records.unfinished().count() == 1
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
        && !(rests_on_own_witness(records, set) && records.witness(set).is_none())
        && (!set.is_restored() || set.status.as_ref().is_some_and(|status| status.restored))
    {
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
    let new_owner = deployment.and_then(|deployment| {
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

/// Whether `set` has nothing left to remove: it is finished, or `done` says that it is about to be.
fn is_over(set: &SetRecord, done: &HashSet<String>) -> bool {
    set.is_finished() || set.metadata.uid.as_ref().is_some_and(|uid| done.contains(uid))
}

/// The record whose deletion begins the set's teardown, and so can orphan its objects.
fn witness_owner(records: &Records, set: &SetRecord) -> Option<OwnerReference> {
    match records.live_deployment().filter(|_| set.is_owned_by_annotation()) {
        Some(deployment) => Record::Deployment.owner_reference(&deployment.record.metadata),
        None => Record::Set.owner_reference(&set.metadata),
    }
}

/// Deletes each witness that no revision needs, or that has the wrong owner.
fn delete_spare_witnesses(records: &Records, done: &HashSet<String>) -> Vec<RecordOp> {
    // A witness that an earlier deployment has orphaned says nothing of how the present deployment
    // will be deleted. So that witness is deleted, and a later pass makes a new one.
    let is_outdated = |set: &SetRecord| {
        set.is_owned_by_annotation()
            && set.is_active()
            && records.live_deployment().is_some()
            && records.witness(set).is_some_and(|witness| {
                witness.owner_references.iter().flatten().ne(&witness_owner(records, set))
            })
    };
    let needed: Vec<_> = records
        .sets
        .iter()
        .filter(|set| !is_over(set, done) && !is_outdated(set))
        .map(|set| set.witness_name())
        .collect();
    let spare = records.witnesses.iter().filter(|witness| {
        witness.deletion_timestamp.is_none()
            && !needed.iter().any(|name| witness.name.as_ref() == Some(name))
    });
    spare.cloned().map(RecordOp::DeleteWitness).collect()
}

/// Deletes the oldest finished revisions beyond `revisionHistoryLimit`.
fn prune_history(records: &Records) -> Vec<RecordOp> {
    let Some(deployment) = records.live_deployment() else { return Vec::new() };
    let limit = usize::try_from(deployment.record.spec.revision_history_limit).unwrap_or(0);
    let archived: Vec<_> =
        records.sets.iter().filter(|set| !set.is_active() && !set.is_terminating()).collect();
    // The revision with the highest number stays, so that no number is used twice.
    let highest = records.sets.last().map(|set| set.spec.revision);
    let surplus = archived[..archived.len().saturating_sub(limit)].iter();
    // The revision that `rollback` would go to stays too, however many have failed since.
    let fallback =
        archived.iter().rfind(|set| set.is_completed() && limit > 0).map(|set| set.spec.revision);
    let surplus = surplus
        .filter(|set| set.is_finished() && ![highest, fallback].contains(&Some(set.spec.revision)));
    surplus.map(|set| RecordOp::DeleteRevision(Arc::clone(set))).collect()
}

/// What has to be done to one bundle.
enum BundleNeed {
    Nothing,
    Now(RecordOp),
    /// Nothing yet, but the bundle expires at this time.
    At(Timestamp),
}

/// The Secrets that the template names, and those that each revision names, by namespace and name.
struct BundleUsers<'a> {
    template: HashSet<(String, String)>,
    sets: Vec<(&'a SetRecord, HashSet<(String, String)>)>,
}

impl<'a> BundleUsers<'a> {
    fn of(records: &'a Records) -> Self {
        let of_template = |deployment: &Deployment| {
            named_secrets(&deployment.record.spec.template.spec, deployment.source())
        };
        let sets =
            records.sets.iter().map(|set| (&**set, named_secrets(&set.spec.content, set.source())));
        Self {
            template: records.live_deployment().map(of_template).unwrap_or_default(),
            sets: sets.collect(),
        }
    }
}

/// A bundle in use is claimed. Any other is released and then deleted, though one that nothing
/// names and nobody has released is first left for [`UNCLAIMED_FOR`].
fn bundle_need(
    users: &BundleUsers<'_>,
    bundle: &Arc<ObjectMeta>,
    done: &HashSet<String>,
    now: Timestamp,
) -> BundleNeed {
    let own =
        (bundle.namespace.clone().unwrap_or_default(), bundle.name.clone().unwrap_or_default());
    let naming = Vec::from_iter(
        users.sets.iter().filter(|(_, named)| named.contains(&own)).map(|(set, _)| set),
    );
    let in_use = users.template.contains(&own) || naming.iter().any(|set| !is_over(set, done));
    let is_terminating = bundle.deletion_timestamp.is_some();
    let created = bundle.creation_timestamp.as_ref().map_or(now, |time| time.0);
    let expiry = created.saturating_add(UNCLAIMED_FOR).unwrap_or(now);
    let is_released = annotation(bundle, stored::RELEASED).is_some();
    let op = if in_use {
        // A finalizer cannot be added to what is being deleted.
        (!is_terminating).then(|| RecordOp::ClaimBundle(Arc::clone(bundle)))
    } else if naming.is_empty() && !is_released && !is_terminating && now < expiry {
        return BundleNeed::At(expiry);
    } else if is_claimed(bundle) || !naming.is_empty() {
        Some(RecordOp::ReleaseBundle(Arc::clone(bundle)))
    } else {
        (!is_terminating).then(|| RecordOp::DeleteBundle(Arc::clone(bundle)))
    };
    op.and_then(RecordOp::if_needed).map_or(BundleNeed::Nothing, BundleNeed::Now)
}
