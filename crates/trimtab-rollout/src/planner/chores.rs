//! Keeping trimtab's own records in order: finalizers, witnesses, history and bundles.
//!
//! Each rule looks only at the records as they are, so it can be cut off anywhere and run again.

use std::{collections::HashSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt, core::ObjectMeta};
use serde_json::{Value, json};
use trimtab_kit::{
    api::MetadataPatch,
    events::Event,
    provenance::{self, Traces},
};
use trimtab_object::json::Fields;
use trimtab_plan::{Action, Hold, Step as _};

use super::{Decision, Deployment, Freshness, Group, Record, Records, Runner, Step, Work};
use crate::{
    SYSTEM_NAMESPACE,
    api::{ClusterObjectSet, Directive, GuardLevel, LifecycleState, Mode, annotation},
    names::{record, stored},
};

/// How long a bundle that nothing names is left, for the deployment that may be on its way.
const UNCLAIMED_FOR: SignedDuration = SignedDuration::from_hours(1);

/// A write to a record.
#[derive(Clone, Debug)]
pub(crate) struct Chore {
    pub(crate) action: Action,
    pub(crate) record: Record,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
    /// The object to create, a merge patch, or the options of a delete.
    pub(crate) body: Value,
    /// To publish once it is done.
    pub(crate) event: Option<Event>,
}

impl Chore {
    pub(super) fn new(action: Action, record: Record, metadata: &ObjectMeta, body: Value) -> Self {
        let namespace = metadata.namespace.clone();
        let name = metadata.name.clone().unwrap_or_default();
        Self { action, record, namespace, name, body, event: None }
    }

    pub(super) fn update(
        record: Record,
        patch: MetadataPatch<'_>,
        metadata: &ObjectMeta,
    ) -> Option<Self> {
        patch.json().map(|body| Self::new(Action::Update, record, metadata, body))
    }

    pub(super) fn delete(record: Record, metadata: &ObjectMeta) -> Self {
        let preconditions =
            json!({"uid": metadata.uid, "resourceVersion": metadata.resource_version});
        Self::new(
            Action::Delete,
            record,
            metadata,
            json!({"preconditions": preconditions, "propagationPolicy": "Background"}),
        )
    }

    pub(super) fn step(self) -> Step {
        Step::new(Work::Chore(Box::new(self)))
    }

    pub(super) fn template_hash(&self) -> &str {
        self.body.label(record::TEMPLATE_HASH).unwrap_or_default()
    }
}

/// The deployment that a set says it belongs to.
pub(super) fn owner(set: &ClusterObjectSet) -> Option<&OwnerReference> {
    set.owner_references().iter().find(|owner| owner.kind == Record::Deployment.kind())
}

fn witness_name(set: &ClusterObjectSet) -> String {
    format!("{}{}", stored::WITNESS_PREFIX, set.metadata.uid.as_deref().unwrap_or_default())
}

pub(super) fn witness<'a>(records: &'a Records, set: &ClusterObjectSet) -> Option<&'a ObjectMeta> {
    let name = witness_name(set);
    records.witnesses.iter().map(Arc::as_ref).find(|it| it.name.as_ref() == Some(&name))
}

/// Whether the set records a uid that is not its own.
pub(super) fn is_restored(set: &ClusterObjectSet) -> bool {
    annotation(&set.metadata, record::UID)
        .is_some_and(|uid| set.metadata.uid.as_deref() != Some(uid))
}

/// The command that is meant for this set. One that an earlier set has acted on is spent, even if
/// the template has come back to its hash.
pub(super) fn directive(records: &Records, set: &ClusterObjectSet) -> Option<Directive> {
    let directive = records.live_deployment()?.directive()?;
    let earlier = records.sets.iter().filter(|it| it.spec.revision < set.spec.revision);
    let spent = earlier
        .filter_map(|it| it.status.as_ref()?.directive.as_ref())
        .any(|it| it.id == directive.id && it.lapsed);
    (!spent && set.template_hash() == Some(&directive.template_hash)).then_some(directive)
}

/// The annotations by which a revision knows its guard, mode and pauses once its deployment is gone.
pub(crate) fn copied_controls(deployment: &Deployment) -> [(&'static str, Option<String>); 4] {
    let guard = deployment.guard_level().as_str().map(str::to_owned);
    let deployment = &deployment.record;
    let mode = deployment.spec.mode;
    let copy = |key| (key, annotation(&deployment.metadata, key).map(str::to_owned));
    [
        (record::GUARD, guard),
        (record::MODE, (mode != Mode::Enforce).then(|| mode.as_str().to_owned())),
        copy(record::PAUSED),
        copy(record::PAUSED_OBJECTS),
    ]
}

/// Why a set could not be recorded.
pub(super) fn stumble(group: &Group<'_>, set: &ClusterObjectSet) -> Option<String> {
    let names = [set.name_any(), witness_name(set)];
    let mut failed = group
        .stumbles
        .0
        .iter()
        .filter(|(chore, _)| names.iter().any(|name| chore.ends_with(&format!(" {name}"))));
    failed.next().map(|(chore, stumble)| format!("cannot {chore}: {}", stumble.message))
}

/// Holds a step that has failed until its next try.
pub(super) fn patiently(group: &Group<'_>, step: Step, out: &mut Decision) -> Step {
    let retry_at =
        group.stumbles.0.get(&step.describe()).map(|it| it.retry_at).filter(|it| group.now < *it);
    out.wake_at(retry_at);
    step.held(retry_at.map(|_| Hold::Waiting("another try".into())))
}

/// Whether the records show that a driver has still to tidy up. This needs no live object.
pub(crate) fn due(records: &Records, now: Timestamp) -> bool {
    let none = HashSet::new();
    records.unfinished().any(|set| {
        !set.waits_for_old_pods() && records.newest().is_none_or(|it| !Arc::ptr_eq(it, set))
    }) || !history(records).is_empty()
        || !witnesses(records, &none).is_empty()
        || records
            .bundles
            .iter()
            .any(|it| bundle(records, it, &none, now).is_ok_and(|it| it.is_some()))
}

/// `done` holds the uids of the retiring revisions that have nothing left to remove.
pub(super) fn plan(group: &Group<'_>, done: &HashSet<String>, out: &mut Decision) {
    let records = group.records;
    let mut steps = Vec::new();
    // These let go, and must still run while trimtab is being removed.
    let confirmed = |chore: Chore| match group.freshness {
        Freshness::Removing => chore.step(),
        freshness => chore.step().irreversible(freshness),
    };
    steps.extend(stamp(group).map(Chore::step));
    for set in &records.sets {
        // A cached deployment may be from before its guard was turned on.
        let lowers_guard =
            !set.is_finished() && records.guard_level() < GuardLevel::copied_to(&set.metadata);
        steps.extend(
            amend(group, set)
                .map(|chore| if lowers_guard { confirmed(chore) } else { chore.step() }),
        );
        if set.is_active() && !group.is_doomed(set) && witness(records, set).is_none() {
            steps.push(new_witness(set).step());
        }
    }
    steps.extend(
        history(records).into_iter().map(|chore| chore.step().irreversible(group.freshness)),
    );

    let mut releases = Vec::new();
    for metadata in &records.bundles {
        match bundle(records, metadata, done, group.now) {
            Ok(Some((chore, Bundle::Claim))) => steps.push(chore.step()),
            Ok(Some((chore, Bundle::Release))) => releases.push(confirmed(chore)),
            Ok(Some((chore, Bundle::Collect))) => steps.push(confirmed(chore)),
            Ok(None) => {}
            Err(later) => out.wake_at(later),
        }
    }
    // Once a deleted set is gone, nothing would show that its bundles may go at once.
    let is_waiting = |set: &ClusterObjectSet| set.is_terminating() && !releases.is_empty();
    let finished = records
        .sets
        .iter()
        .filter(|set| set.uid().is_some_and(|uid| done.contains(&uid)) && !is_waiting(set));
    for set in finished {
        let patch = MetadataPatch::new(&set.metadata).finalizer(record::FINALIZER, false);
        steps.extend(Chore::update(Record::Set, patch, &set.metadata).map(confirmed));
    }
    steps.extend(releases);
    steps.extend(witnesses(records, done).into_iter().map(confirmed));
    for step in steps {
        let step = patiently(group, step, out);
        out.chores.push(step);
    }
}

fn stamp(group: &Group<'_>) -> Option<Chore> {
    let deployment = &group.records.live_deployment()?.record;
    let has_status = deployment.status.as_ref().is_some_and(|it| it.observed_generation > Some(0));
    let traces = if has_status { Traces::Some } else { Traces::None };
    let (Runner::Controller { version } | Runner::Command { version }) = group.runner else {
        return None;
    };
    let keys = provenance::due(&deployment.metadata, traces, version);
    // Commands of several versions would otherwise rewrite it back and forth.
    if matches!(group.runner, Runner::Command { .. }) && !keys.contains(&provenance::CREATED_BY) {
        return None;
    }
    let patch = keys.iter().fold(MetadataPatch::new(&deployment.metadata), |patch, key| {
        patch.annotation(key, Some(version))
    });
    Chore::update(Record::Deployment, patch, &deployment.metadata)
}

/// Gives a set its finalizer, uid, owner and controls, and archives it when its time has come.
fn amend(group: &Group<'_>, set: &ClusterObjectSet) -> Option<Chore> {
    if group.is_doomed(set) {
        return None;
    }
    if set.is_terminating() {
        // It may hold a loss, and outlast both the deployment and every other revision.
        let level = group.records.live_deployment().filter(|_| !set.is_finished())?.guard_level();
        let patch = MetadataPatch::new(&set.metadata).annotation(record::GUARD, level.as_str());
        return Chore::update(Record::Set, patch, &set.metadata);
    }
    let deployment = group.records.live_deployment().map(|it| &it.record);
    let mut patch = MetadataPatch::new(&set.metadata);
    if set.is_active() {
        patch = patch.finalizer(record::FINALIZER, true);
        // The uid that differs is the only sign of a restore, until the status holds one.
        if !is_restored(set) || set.status.as_ref().is_some_and(|status| status.restored) {
            patch = patch.annotation(record::UID, set.metadata.uid.as_deref());
        }
    }
    if let Some(deployment) = group.records.live_deployment().filter(|_| !set.is_finished()) {
        for (key, value) in copied_controls(deployment) {
            patch = patch.annotation(key, value.as_deref());
        }
    }
    let is_current = group.records.current().is_some_and(|it| it.metadata.uid == set.metadata.uid);
    if let Some(message) =
        directive(group.records, set).and_then(|it| it.message).filter(|_| is_current)
    {
        patch = patch.annotation(record::MESSAGE, Some(&message));
    }
    let mut body = patch.json();
    let locked = || json!({"metadata": {"resourceVersion": set.metadata.resource_version}});

    let others = set.owner_references().iter().filter(|it| it.kind != Record::Deployment.kind());
    let adopter = deployment.and_then(|it| it.controller_owner_ref(&())).filter(|new| {
        owner(set).is_none_or(|old| old.uid != new.uid)
            && others.clone().all(|it| it.controller != Some(true))
    });
    if let Some(adopter) = &adopter {
        body.get_or_insert_with(locked)["metadata"]["ownerReferences"] =
            json!(others.chain([adopter]).collect::<Vec<_>>());
    }
    let newest = group
        .records
        .newest()
        .filter(|it| it.is_completed() && it.spec.revision > set.spec.revision);
    if set.is_active() && newest.is_some() {
        body.get_or_insert_with(locked)["spec"] =
            json!({"lifecycleState": LifecycleState::Archived});
    }
    body.map(|body| Chore::new(Action::Update, Record::Set, &set.metadata, body))
}

/// An orphaning delete of the set strips the witness's owner, even while no driver runs.
fn new_witness(set: &ClusterObjectSet) -> Chore {
    let metadata = ObjectMeta {
        name: Some(witness_name(set)),
        namespace: Some(SYSTEM_NAMESPACE.to_owned()),
        labels: Some([(stored::WITNESS_OF.to_owned(), set.group().to_owned())].into()),
        owner_references: set.owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let body = json!({"metadata": metadata, "immutable": true, "data": {"revision": set.metadata.name, "uid": set.metadata.uid}});
    Chore::new(Action::Create, Record::Witness, &metadata, body)
}

fn is_over(set: &ClusterObjectSet, done: &HashSet<String>) -> bool {
    set.is_finished() || set.metadata.uid.as_ref().is_some_and(|uid| done.contains(uid))
}

fn witnesses(records: &Records, done: &HashSet<String>) -> Vec<Chore> {
    let needed: Vec<_> = records
        .sets
        .iter()
        .filter(|set| !is_over(set, done))
        .map(|set| witness_name(set))
        .collect();
    let spare = records.witnesses.iter().filter(|it| {
        it.deletion_timestamp.is_none() && !needed.iter().any(|name| it.name.as_ref() == Some(name))
    });
    spare.map(|it| Chore::delete(Record::Witness, it)).collect()
}

fn history(records: &Records) -> Vec<Chore> {
    let Some(deployment) = records.live_deployment() else { return Vec::new() };
    let limit = usize::try_from(deployment.record.spec.revision_history_limit).unwrap_or(0);
    let archived: Vec<_> =
        records.sets.iter().filter(|set| !set.is_active() && !set.is_terminating()).collect();
    // The highest stays, so that no number is used twice.
    let highest = records.sets.last().map(|set| set.spec.revision);
    let surplus = archived[..archived.len().saturating_sub(limit)].iter();
    let surplus = surplus.filter(|set| set.is_finished() && Some(set.spec.revision) != highest);
    surplus.map(|set| Chore::delete(Record::Set, &set.metadata)).collect()
}

enum Bundle {
    Claim,
    Release,
    Collect,
}

/// What a bundle needs, or when it will need something.
fn bundle(
    records: &Records,
    bundle: &ObjectMeta,
    done: &HashSet<String>,
    now: Timestamp,
) -> Result<Option<(Chore, Bundle)>, Timestamp> {
    let own = (
        bundle.namespace.as_deref().unwrap_or_default(),
        bundle.name.as_deref().unwrap_or_default(),
    );
    let naming: Vec<_> =
        records.sets.iter().filter(|set| set.spec.content.secrets().any(|it| it == own)).collect();
    let template = records.live_deployment().map(|it| &it.record.spec.template.spec);
    let in_use = template.is_some_and(|it| it.secrets().any(|it| it == own))
        || naming.iter().any(|set| !is_over(set, done));
    let is_terminating = bundle.deletion_timestamp.is_some();
    let patch = MetadataPatch::new(bundle).finalizer(stored::BUNDLE_FINALIZER, in_use);
    let update =
        |patch, what| Ok(Chore::update(Record::Bundle, patch, bundle).map(|chore| (chore, what)));
    if in_use {
        // A finalizer cannot be added to what is being deleted.
        return if is_terminating {
            Ok(None)
        } else {
            update(patch.annotation(stored::RELEASED, None), Bundle::Claim)
        };
    }
    let created = bundle.creation_timestamp.as_ref().map_or(now, |it| it.0);
    let expiry = created.saturating_add(UNCLAIMED_FOR).unwrap_or(now);
    let is_released = annotation(bundle, stored::RELEASED).is_some();
    let is_held = bundle.finalizers.iter().flatten().any(|it| it == stored::BUNDLE_FINALIZER);
    if naming.is_empty() && !is_released && !is_terminating && now < expiry {
        Err(expiry)
    } else if is_held || !naming.is_empty() {
        update(patch.annotation(stored::RELEASED, Some("true")), Bundle::Release)
    } else {
        Ok((!is_terminating).then(|| (Chore::delete(Record::Bundle, bundle), Bundle::Collect)))
    }
}
