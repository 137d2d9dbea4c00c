//! Beginning a teardown, and reading from the records what is to become of a revision's objects.
//!
//! A command's flag must not outlive a command that stops halfway, and no request can both annotate
//! the revisions and delete the deployment. So the writes are ordered such that a stop between any
//! two loses no data:
//!
//! 1. `--orphan` goes on the revisions first, since a controller starts to delete objects as soon
//!    as the deployment is gone. The mark counts only once the teardown has begun. If the command
//!    stops before that, upgrades ignore the mark, and a later plain `delete` takes it off.
//! 2. The deployment is deleted, and then the revisions. The garbage collector would delete them
//!    too, but it may take a while to notice a new CRD.
//! 3. `--allow-destroy` goes on the revisions last, so a delete that never began leaves no
//!    permission behind. Until then the guard holds each loss.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;
use trimtab_object::{controls::DeletionPolicy, key::Key};
use trimtab_plan::Plan;

use super::{
    situation::{Freshness, Release},
    step::Step,
};
use crate::{
    api::{LifecycleState, LossId, Mode, annotation, object_id},
    names::record,
    records::{Annotations, Record, RecordOp, Records, SetRecord, copied_controls, named_secrets},
};

/// What a command asks of a teardown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// The objects are deleted, and the losses of these ids are allowed.
    Delete(Vec<String>),
    /// The objects are left running, without trimtab's label.
    Orphan,
}

/// A teardown's other flags. Like `--orphan`, they are stored before anything is deleted. A later
/// `delete` replaces them unless the teardown has begun.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// New for each command, so that a delete hook that has failed runs again.
    pub id: String,
    pub no_hooks: bool,
    /// The objects to leave, by [`object_id`].
    pub keeps: Vec<String>,
    /// The ids of `--allow-loss`. They are used only for planning, and are not stored:
    /// [`Request::Delete`] has the ids of what they allow.
    pub named_losses: Vec<LossId>,
}

/// Whether a command has asked that the teardown of `set` leave this object.
pub(super) fn keeps(records: &Records, set: &SetRecord, key: &Key) -> bool {
    let ids = annotation(&set.metadata, record::KEEPS).filter(|_| has_begun(records, set));
    ids.is_some_and(|ids| ids.contains(&object_id(key)))
}

/// Whether the set's deletion policy comes from `delete --orphan`, and not from a person's
/// annotation.
pub(super) fn is_flagged(set: &SetRecord) -> bool {
    annotation(&set.metadata, record::ORPHAN_FLAG).is_some()
}

/// Whether the teardown of `set` has begun: it is being deleted, or its deployment is gone or
/// going.
fn has_begun(records: &Records, set: &SetRecord) -> bool {
    set.is_terminating() || set.owner().is_some() && records.live_deployment().is_none()
}

/// Whether an orphaning teardown has begun. No later command turns that into a deletion.
pub fn is_orphaning(records: &Records) -> bool {
    // The deployment owns every witness of a namespaced release, so one witness that has lost its
    // owner speaks for all revisions.
    let is_orphaned = |set: &SetRecord| {
        is_flagged(set) && has_begun(records, set)
            || set.is_owned_by_annotation() && has_orphaned_witness(records, set)
    };
    records.live_deployment().is_none() && records.unfinished().any(|set| is_orphaned(set))
}

/// Whether the set's witness has lost its owner, as it does in a delete with `--cascade=orphan`.
pub(super) fn has_orphaned_witness(records: &Records, set: &SetRecord) -> bool {
    records
        .witnesses_of(set)
        .any(|witness| witness.owner_references.as_ref().is_none_or(Vec::is_empty))
}

/// The annotations that a set should have at this point of the teardown.
fn annotations(
    records: &Records,
    set: &SetRecord,
    request: &Request,
    options: &Options,
) -> Annotations {
    // The uid is brought up to date, since a set that still seemed restored would keep its objects.
    let mut wanted = vec![(record::UID, set.uid())];
    match records.live_deployment() {
        Some(deployment) => wanted.extend(copied_controls(deployment)),
        None => wanted.extend([record::PAUSED, record::MODE].map(|key| (key, None))),
    }
    // The stack's annotation is copied to the revisions. Once the deployment is gone, that copy is
    // how a stack finds a teardown that was cut off.
    let stack = records
        .deployment
        .as_ref()
        .and_then(|deployment| annotation(&deployment.record.metadata, record::STACK));
    wanted.extend(stack.map(|stack| (record::STACK, Some(stack.to_owned()))));
    let has_policy = annotation(&set.metadata, record::DELETION_POLICY)
        .is_some_and(|policy| policy.parse() != Ok(DeletionPolicy::Delete));
    let mut flag = |policy: Option<&str>| {
        wanted.push((record::DELETION_POLICY, policy.map(str::to_owned)));
        wanted.push((record::ORPHAN_FLAG, policy.map(|_| "true".to_owned())));
    };
    match request {
        Request::Orphan if !has_policy => flag(Some("orphan")),
        Request::Delete(_) if is_flagged(set) && !has_begun(records, set) => flag(None),
        _ => {}
    }
    let source = records.source(set);
    wanted.extend(source.as_ref().map(|source| (record::SOURCE, source.annotation())));
    let is_skipped = annotation(&set.metadata, record::DELETE_HOOKS) == Some(record::SKIP);
    if source.is_some_and(|source| source.has_delete_hooks())
        && !(is_skipped && has_begun(records, set))
    {
        let value = if options.no_hooks { record::SKIP } else { &options.id };
        wanted.push((record::DELETE_HOOKS, Some(value.to_owned())));
    }
    if !has_begun(records, set) {
        wanted.push((record::KEEPS, Some(options.keeps.join(",")).filter(|ids| !ids.is_empty())));
    } else if !options.keeps.is_empty() {
        // Once the teardown has begun, a later command can add objects to keep, but take none away.
        let stored = annotation(&set.metadata, record::KEEPS).unwrap_or_default();
        let ids = stored.split_terminator(',').chain(options.keeps.iter().map(String::as_str));
        wanted.push((record::KEEPS, Some(Vec::from_iter(BTreeSet::from_iter(ids)).join(","))));
    }
    let allowed = match request {
        Request::Delete(ids)
            if !ids.is_empty() && records.live_deployment().is_none() && set.is_terminating() =>
        {
            Some(ids.join(","))
        }
        _ => None,
    };
    // An earlier command's permissions are replaced, so that each command allows only what its own
    // flags do.
    wanted.push((record::ALLOW_DESTROY, None));
    wanted.push((record::ALLOWED_LOSSES, allowed));
    wanted
}

/// What a foreseen teardown does about the losses that no id allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Losses {
    Held,
    /// All are allowed, as by `--allow-destroy`.
    Allowed,
}

/// The records as if the teardown had begun, for the planner to show what it would lose.
pub fn foreseen(records: &Records, losses: Losses, options: &Options) -> Records {
    // Hooks are skipped here. Otherwise the removal of the objects would wait for the delete hooks,
    // and the plan would not show it.
    let options = &Options { no_hooks: true, ..options.clone() };
    let named_losses = options.named_losses.clone();
    let mut foreseen = Records { deployment: None, named_losses, ..records.clone() };
    for set in foreseen.sets.iter_mut().map(Arc::make_mut) {
        let mut wanted = annotations(records, set, &Request::Delete(Vec::new()), options);
        wanted
            .push((record::ALLOW_DESTROY, (losses == Losses::Allowed).then(|| "true".to_owned())));
        set.set_annotations(wanted);
        set.spec.lifecycle_state = LifecycleState::Archived;
        // `keeps` counts only once the teardown has begun. A set that was written by hand has no
        // deployment whose absence would show that, so it is given an owner that does not exist.
        if set.owner().is_none() && !options.keeps.is_empty() {
            let owner = OwnerReference {
                kind: Record::Deployment.kind(set.scope()).to_owned(),
                ..OwnerReference::default()
            };
            set.metadata.owner_references.get_or_insert_default().push(owner);
        }
    }
    foreseen
}

/// The next deletes of a teardown: the deployment's, or once that is gone, those of the revisions.
pub fn deletes(records: &Records) -> Plan<Step> {
    let sets = records.sets.iter().filter(|set| !set.is_terminating());
    match records.live_deployment() {
        Some(deployment) => {
            Plan::from_iter([RecordOp::DeleteDeployment(Arc::clone(&deployment.record)).into()])
        }
        None => sets.map(|set| RecordOp::DeleteRevision(Arc::clone(set)).into()).collect(),
    }
}

/// A command's next writes towards a teardown. The plan is empty once a driver can do the rest.
pub fn next(records: &Records, request: &Request, options: &Options) -> Plan<Step> {
    let annotate = |set: &Arc<SetRecord>| {
        RecordOp::annotate(set, annotations(records, set, request, options))
            .if_needed()
            .map(Step::from)
    };
    let named = records.sets.iter().flat_map(|set| named_secrets(&set.spec.content, set.source()));
    let named = HashSet::<String>::from_iter(named.map(|(_, name)| name));
    // A bundle that no revision has used would otherwise stay for an hour.
    let expire = |bundle: &Arc<ObjectMeta>| {
        let is_unused = bundle.name.as_ref().is_none_or(|name| !named.contains(name));
        RecordOp::ExpireBundle(Arc::clone(bundle)).if_needed().filter(|_| is_unused).map(Step::from)
    };
    let stages = [
        records.unfinished().filter_map(annotate).collect(),
        deletes(records),
        records.bundles.iter().filter_map(expire).collect(),
    ];
    stages.into_iter().find(|stage: &Plan<Step>| !stage.is_empty()).unwrap_or_default()
}

/// What becomes of a revision's objects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Delete,
    /// The objects stay, and lose trimtab's label.
    Keep,
    /// The objects are not written at all. They keep the label, so that a later installation
    /// recognises them as its own.
    Abandon,
}

/// Reads from the records what is to become of the objects of `set`.
pub(super) fn fate(release: &Release<'_>, set: &SetRecord) -> Fate {
    let records = release.records;
    let is_alone = set.is_terminating() && records.live_deployment().is_none();
    let created = set.created();
    // Removing trimtab must not delete the objects, but it can look like a teardown:
    // 1. Someone deletes the deployments' CRD, which deletes every deployment.
    // 2. The garbage collector deletes their revisions, just as after an ordinary delete.
    // 3. trimtab is installed again, and a driver finds deleted revisions with no deployment.
    // Such a revision is older than the present CRD, which is how the two cases are told apart.
    let was_uninstalled = match release.freshness {
        Freshness::Cached => false,
        Freshness::Confirmed(since) => {
            is_alone && set.owner().is_some() && created.is_some_and(|created| created < since)
        }
        Freshness::Removing => set.is_terminating(),
    };
    let has_policy = annotation(&set.metadata, record::DELETION_POLICY)
        .is_some_and(|policy| policy.parse() != Ok(DeletionPolicy::Delete));
    let is_orphaned = set.finalizers().iter().any(|finalizer| finalizer == "orphan")
        || set.is_terminating() && has_orphaned_witness(records, set)
        || has_policy && (!is_flagged(set) || has_begun(records, set))
        // One revision's mark counts for all, because of this race:
        // 1. `delete --orphan` marks the revisions that it sees.
        // 2. A driver makes another revision, which has no mark.
        // 3. The command deletes the deployment. The unmarked revision would delete the objects.
        || is_orphaning(records);
    if was_uninstalled || is_alone && set.is_restored() {
        Fate::Abandon
    } else if is_orphaned || release.mode == Mode::Observe && records.live_deployment().is_none() {
        Fate::Keep
    } else {
        Fate::Delete
    }
}
