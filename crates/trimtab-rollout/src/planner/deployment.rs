//! The deployment: making the next revision, and reporting on the whole.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use sha2::{Digest as _, Sha256};
use trimtab_object::{
    conditions,
    conditions::{Converged, Reason},
    digest::Digest,
    event::Event,
    manifest::Operation,
};
use trimtab_plan::{Hold, Plan, Step as _};

use super::{
    finding::Outage,
    held::Report,
    notes::Notes,
    revision::Revision,
    rollout,
    rollout::{Health, Proposal},
    situation::{Actor, Freshness, Release},
    status::Update,
    step::Step,
};
use crate::{
    api::{Available, Mode, Progressing, Ready, summary},
    identity::ReleaseId,
    names::record,
    records::{
        Deployment, DeploymentRecord, DeploymentStatus, Record, RecordOp, Records, SetRecord,
        SetSpec, copied_controls,
    },
};

const PENDING_SHOWN: usize = 50;
const HEALTHY: &str = "the objects are present and healthy";

/// How the template's revision is getting on.
pub(super) struct Progress {
    progressing: Progressing,
    message: String,
    /// The step that makes the revision, if it does not exist yet.
    pub(super) creation: Option<Step>,
    pub(super) plan_hash: Option<String>,
    /// When the revision passes its deadline, if that is still to come.
    pub(super) wake: Option<Timestamp>,
}

/// What the template's revision would do, if it does not exist and is not made unasked.
pub(super) fn propose(release: &Release<'_>) -> Option<(Proposal, Notes)> {
    let deployment =
        release.records.live_deployment().filter(|_| release.records.lacks_revision())?;
    let content = Arc::clone(release.template?);
    Some(rollout::propose(
        release,
        &Revision { set: Arc::new(next_set(release.id, release.records, deployment)), content },
    ))
}

/// How the template's revision is getting on. `None` without a deployment.
pub(super) fn plan(
    release: &Release<'_>,
    health: &Health,
    changes: &[Step],
    proposal: Option<&Proposal>,
    notes: &Notes,
) -> Option<Progress> {
    let deployment = release.records.live_deployment()?;
    let Some(set) = release.records.current() else {
        return Some(advance(release, deployment, proposal, notes));
    };
    let is_reviewed =
        release.mode != Mode::Enforce && !changes.is_empty() && notes.unreadable.is_none();
    let plan_hash = is_reviewed.then(|| hash_of_repairs(changes));
    Some(Progress { plan_hash, ..progress(release, deployment, set, health) })
}

/// The deployment's status, if it has changed. `steps` are those that a plan would show.
pub(super) fn report(
    release: &Release<'_>,
    health: &Health,
    progress: &Progress,
    steps: &[Step],
    held: Option<&Report>,
    notes: &Notes,
) -> Option<Update<DeploymentRecord, DeploymentStatus>> {
    let Progress { progressing, ref message, ref creation, ref plan_hash, .. } = *progress;
    let record = &release.records.live_deployment()?.record;
    let now = release.now;
    let pending = creation.iter().chain(steps);
    let old = record.status.clone().unwrap_or_default();
    let mut status = DeploymentStatus {
        observed_generation: record.metadata.generation,
        conditions: old.conditions.clone(),
        revision: release.records.newest().map(|set| set.spec.revision),
        pending: pending.clone().take(PENDING_SHOWN).map(|step| step.describe()).collect(),
        pending_count: pending.count().try_into().unwrap_or(i32::MAX),
        plan_hash: plan_hash.clone(),
        held_losses: held.map(|held| held.status.clone()),
    };
    let (available, availability) = match (&health.newest, &health.outage) {
        (None, _) => (Available::NoActiveRevision, "there is no active revision"),
        (_, Some(Outage::Down(why))) => (Available::Unavailable, &**why),
        (_, Some(Outage::Unchecked(why))) => (Available::CannotBeChecked, &**why),
        (_, None) => (Available::Available, HEALTHY),
    };
    let (converged, convergence) = match (&notes.unreadable, status.pending_count) {
        (Some(why), _) => (Converged::ReplanFailed, why.clone()),
        (None, 0) => (Converged::Converged, "nothing is pending".to_owned()),
        (None, 1) => (Converged::Pending, "1 step is pending".to_owned()),
        (None, count) => (Converged::Pending, format!("{count} steps are pending")),
    };
    let convergence = match held {
        Some(held) => format!("{convergence}. {}", held.message()),
        None => convergence,
    };
    let generation = record.metadata.generation;
    conditions::set(&mut status.conditions, progressing, message, generation, now);
    conditions::set(&mut status.conditions, available, availability, generation, now);
    conditions::set(&mut status.conditions, converged, &convergence, generation, now);
    let (ready, why) = match (progressing, available) {
        (Progressing::NewClusterObjectSetProgressed, Available::Available) => {
            (summary::Ready::RolledOut, &**message)
        }
        (Progressing::NewClusterObjectSetProgressed, Available::CannotBeChecked) => {
            (summary::Ready::CannotBeChecked, availability)
        }
        (Progressing::NewClusterObjectSetProgressed, _) => {
            (summary::Ready::Unavailable, availability)
        }
        _ => (summary::Ready::NotRolledOut, &**message),
    };
    conditions::set(&mut status.conditions, ready, why, generation, now);
    let is_stuck = Progressing::FAILED.contains(&progressing)
        || ready == summary::Ready::NotRolledOut
            && creation.is_none()
            && health.newest.as_ref().is_some_and(|(reason, _)| Ready::HOPELESS.contains(reason));
    let (stalled, why) = match held.filter(|held| !held.stopped.is_empty()) {
        Some(held) => (summary::Stalled::Stuck, held.message()),
        None if is_stuck => (summary::Stalled::Stuck, why.to_owned()),
        None => (summary::Stalled::NotStuck, String::new()),
    };
    conditions::set(&mut status.conditions, stalled, &why, generation, now);
    if old == status {
        return None;
    }
    // A rollout that is only progressing is not urgent, so a quick one writes no status until its
    // end. Until then `observedGeneration` lags.
    let is_news =
        !progressing.holds(&old.conditions, generation) || old.revision != status.revision;
    let urgent = is_news && progressing != Progressing::NewClusterObjectSetProgressing;
    let urgent = urgent
        || converged == Converged::Converged
            && !converged.holds(&old.conditions, generation)
            && progressing == Progressing::NewClusterObjectSetProgressed;
    let is_late = is_news && progressing == Progressing::ProgressDeadlineExceeded;
    let event = is_late.then(|| Event::warning("Rollout", "RolloutStalled", message.clone()));
    Some(Update { record: Arc::clone(record), status, urgent, event })
}

/// The `Progressing` condition for a template whose revision has completed.
fn completion(deployment: &Deployment, set: &SetRecord) -> (Progressing, String) {
    let name = set.name();
    if !set.stands_in_for(deployment) {
        return (Progressing::NewClusterObjectSetProgressed, format!("{name} has rolled out"));
    }
    let why = set.annotations().get(record::MESSAGE).map_or("", String::as_str);
    let sequel = "The template is not tried again until it changes, or a command applies it";
    (Progressing::RolledBack, format!("{name} has {why}. {sequel}"))
}

/// Gives the deployment the conditions that follow from `set` having just completed, with every object ready.
pub(super) fn report_completion(deployment: &mut Deployment, set: &SetRecord) {
    let (progressing, message) = completion(deployment, set);
    let record = Arc::make_mut(&mut deployment.record);
    let completed_at = set.status.as_ref().and_then(|status| status.completed_at.as_ref());
    let (Some(status), Some(now)) = (&mut record.status, completed_at.map(|time| time.0)) else {
        return;
    };
    let (all, generation) = (&mut status.conditions, record.metadata.generation);
    conditions::set(all, progressing, &message, generation, now);
    conditions::set(all, Available::Available, HEALTHY, generation, now);
    if progressing == Progressing::NewClusterObjectSetProgressed {
        conditions::set(all, summary::Ready::RolledOut, &message, generation, now);
        conditions::set(all, summary::Stalled::NotStuck, "", generation, now);
    }
}

fn progress(
    release: &Release<'_>,
    deployment: &Deployment,
    set: &SetRecord,
    health: &Health,
) -> Progress {
    let name = set.name();
    let (ready, why) =
        health.newest.as_ref().map_or((Ready::Pending, ""), |(ready, why)| (*ready, why));
    let (records, mut wake) = (release.records, None);
    let deadline = records.deadline(set);
    let annotation = |key| set.annotations().get(key).map_or("", String::as_str);
    let (progressing, message) = if set.is_completed() {
        completion(deployment, set)
    } else if release.mode == Mode::Observe {
        (Progressing::Observing, format!("{name} is only observed"))
    } else if ready == Ready::InvalidSpecification {
        (Progressing::InvalidSpecification, format!("{name}: {why}"))
    } else if records.given_up(set).is_some() {
        (Progressing::RolloutFailed, format!("{name} has failed: {}", annotation(record::FAILURE)))
    } else if deadline.is_some_and(|deadline| deadline <= release.now) && release.closed.is_none() {
        (Progressing::ProgressDeadlineExceeded, format!("{name} has passed its deadline: {why}"))
    } else {
        wake = deadline.filter(|deadline| *deadline > release.now);
        (Progressing::NewClusterObjectSetProgressing, format!("{name}: {why}"))
    };
    Progress { progressing, message, creation: None, plan_hash: None, wake }
}

/// Makes the next revision, unless a mode, a pause or a missing approval holds it.
fn advance(
    release: &Release<'_>,
    deployment: &Deployment,
    proposal: Option<&Proposal>,
    notes: &Notes,
) -> Progress {
    let set = proposal.map_or_else(
        || Arc::new(next_set(release.id, release.records, deployment)),
        |proposal| Arc::clone(&proposal.set),
    );
    let name = set.name().to_owned();
    let op = RecordOp::CreateRevision(set);
    let failure = release.record_failures.get(&op.id()).map(|failure| &failure.message);
    let creation = Step::from(op);

    let mut approval = Some(Hold::NotApproved);
    let mut plan_hash = None;
    if let Some(proposal) =
        proposal.filter(|_| notes.unreadable.is_none() && notes.reads.is_empty())
    {
        let of_steps =
            reviewed(Some(&creation), &proposal.steps[..proposal.own]).hash().to_string();
        let hash = other_changes(release, deployment)
            .iter()
            .fold(of_steps, |hash, change| extend_hash(&hash, change));
        approval =
            approval.filter(|_| deployment.record.spec.approved_plan.as_ref() != Some(&hash));
        plan_hash = Some(hash);
    }
    let hold = release.closed.clone().or(approval.filter(|_| release.mode == Mode::Approve));
    let hold = hold.or((release.actor == Actor::Preview).then_some(Hold::Observing));

    let (progressing, message) = match (&hold, &plan_hash, failure) {
        (Some(Hold::Observing), ..) => {
            (Progressing::Observing, format!("{name} is not made in Observe mode"))
        }
        (Some(Hold::NotApproved), Some(hash), _) => (
            Progressing::AwaitingApproval,
            format!("{name} waits for: trimtab approve {} {hash}", release.id),
        ),
        (Some(Hold::NotApproved), None, _) => {
            let why = notes.unreadable.as_deref().unwrap_or_default();
            (Progressing::AwaitingApproval, format!("the plan of {name} is not known yet: {why}"))
        }
        (hold, _, failure) => {
            let why = match (hold, failure) {
                (Some(_), _) => "is not made while the release is paused".to_owned(),
                _ if release.freshness == Freshness::Removing => {
                    "cannot be made: a CRD of trimtab's is missing or being deleted".to_owned()
                }
                (_, Some(failure)) => format!("cannot be made: {failure}"),
                _ => "is being made".to_owned(),
            };
            (Progressing::NewClusterObjectSetProgressing, format!("{name} {why}"))
        }
    };
    let creation = Some(creation.held(hold).irreversible(release.freshness));
    Progress { progressing, message, creation, plan_hash, wake: None }
}

/// The plan that people approve: the next revision, if there is one, and then the changes, sorted.
fn reviewed(creation: Option<&Step>, changes: &[Step]) -> Plan<Step> {
    let mut changes = changes.to_vec();
    changes.sort_by_cached_key(|step| step.fingerprint());
    creation.cloned().into_iter().chain(changes).collect()
}

/// Digests of what has changed along with the template without being part of it. A command notes
/// all such changes. If someone else has written the template, only the hooks can be compared.
fn other_changes(release: &Release<'_>, deployment: &Deployment) -> Vec<String> {
    let annotation = |key| deployment.record.annotations().get(key);
    let noted = deployment.other_changes().map(str::to_owned);
    let hooks = deployment.source().unwrap_or_default().hooks;
    let has_other_hooks = annotation(record::APPLIED_TEMPLATE) != Some(&deployment.hash)
        && (release.records.newest())
            .is_some_and(|set| set.source().unwrap_or_default().hooks != hooks);
    noted.into_iter().chain(has_other_hooks.then(|| Digest::of_json(&hooks).to_string())).collect()
}

/// The hash of a plan that changes more than objects. It is a stored format. What does not change
/// stays out of it, so a plan that changes only objects has the hash of its steps.
pub fn extend_hash(hash: &str, other_change: &str) -> String {
    hex::encode(&Sha256::digest(format!("{hash}\n{other_change}"))[..16])
}

/// The hash of a plan that makes no revision.
pub fn hash_of_repairs(changes: &[Step]) -> String {
    reviewed(None, changes).hash().to_string()
}

/// The revision that the deployment's template would become.
pub fn next_set(id: &ReleaseId, records: &Records, deployment: &Deployment) -> SetRecord {
    let record = &deployment.record;
    let sets = &records.sets;
    let revision = sets.last().map_or(1, |last| last.spec.revision + 1);
    let content = record.spec.template.spec.clone();
    let spec =
        SetSpec { group: Some(id.name().to_owned()), revision, content, ..Default::default() };
    let mut set = SetRecord::new(id.namespace(), &format!("{}-{revision}", id.name()), spec);

    let template = record.spec.template.metadata.clone().unwrap_or_default();
    let mut labels = template.labels.unwrap_or_default();
    labels.retain(|key, _| !key.starts_with("trimtab.dev/"));
    labels.insert(record::TEMPLATE_HASH.to_owned(), deployment.hash.clone());
    set.metadata.labels = Some(labels);
    record.spec.record_labels.add_to(&mut set.metadata);

    let directive = records.directive(&set).unwrap_or_default();
    let operation = if directive.rollback {
        Operation::Rollback
    } else if directive.adopt && !directive.install
        || sets.iter().any(|set| set.is_completed() || set.is_restored())
    {
        Operation::Upgrade
    } else {
        Operation::Install
    };
    let mut annotations: BTreeMap<_, _> = template.annotations.unwrap_or_default();
    annotations.retain(|key, _| !crate::records::RESERVED_MARKS.contains(&key.as_str()));
    let own = [
        (record::OPERATION, Some(operation.as_str().to_owned())),
        (record::ROLLBACK_TO, directive.rollback_to.map(|number| number.to_string())),
        (record::MESSAGE, directive.message),
        (record::SOURCE, records.source_of(deployment).and_then(|source| source.annotation())),
        (record::AUTHOR, record.annotations().get(record::AUTHOR).cloned()),
    ];
    for (key, value) in own.into_iter().chain(copied_controls(deployment)) {
        annotations.extend(value.map(|value| (key.to_owned(), value)));
    }
    set.metadata.annotations = Some(annotations);
    set.metadata.owner_references =
        Record::Deployment.controller_reference(&record.metadata).map(|owner| vec![owner]);
    set.metadata.finalizers = Some(vec![record::FINALIZER.to_owned()]);
    set
}
