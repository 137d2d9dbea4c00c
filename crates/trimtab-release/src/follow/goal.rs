//! What a call waits for, and whether the records show that it has come about. It is pure.

use jiff::Timestamp;
use trimtab_object::{
    conditions,
    conditions::{Condition, Converged, Reason},
    key::{GroupKind, Key, split_api_version},
};
use trimtab_rollout::{
    api::{Mode, Pauses, Progressing, Ready, annotation},
    identity::ReleaseId,
    names::record,
    planner,
    records::{Records, SetStatus, copied_controls},
};

use crate::call::Ending;

pub(crate) enum Goal {
    /// The revision of this template is ready, and has acted on this directive.
    Rollout { hash: String, directive: Option<String> },
    /// The rollback of the template of this hash has rolled out.
    Undone { hash: String },
    /// The revisions carry the deployment's pauses, which shows that a driver has seen them.
    Acknowledged,
    /// No record is left, or the name belongs to a new release.
    Gone,
}

/// How the wait for a [`Goal`] ends.
pub(crate) enum WaitResult {
    Reached(Ending),
    Superseded,
    Stuck(String),
}

fn condition<R: Reason>(conditions: &[Condition], generation: Option<i64>) -> Option<&Condition> {
    conditions::find(conditions, R::TYPE)
        .filter(|condition| condition.observed_generation == generation)
}

impl Goal {
    /// `None` while the call has to go on waiting.
    pub(crate) fn evaluate(&self, records: &Records, now: Timestamp) -> Option<WaitResult> {
        match self {
            Self::Rollout { hash, directive } => failure(records, hash, directive.as_ref())
                .or_else(|| rollout(records, hash, directive.as_ref(), now)),
            Self::Undone { hash } => undone(records, hash, now),
            Self::Acknowledged => {
                let copies = records.live_deployment().map(copied_controls);
                let mut sets = records.sets.iter().filter(|set| set.is_active());
                let is_seen = sets.all(|set| {
                    copies
                        .iter()
                        .flatten()
                        .all(|(key, value)| annotation(&set.metadata, key) == value.as_deref())
                });
                is_seen.then_some(WaitResult::Reached(Ending::Unchanged))
            }
            Self::Gone if records.live_deployment().is_some() => Some(WaitResult::Superseded),
            Self::Gone => {
                let is_gone = records.deployment.is_none() && records.sets.is_empty();
                is_gone
                    .then_some(WaitResult::Reached(Ending::RolledOut))
                    .or_else(|| held_for_data(records))
                    .or_else(|| failed_hook(records))
                    .or_else(|| paused_removal(records, now))
            }
        }
    }
}

/// Whether an object that is in the way is paused.
fn waits_for_pause(status: &SetStatus, pauses: &Pauses, now: Timestamp) -> bool {
    let details = status.observed_phases.iter().flat_map(|phase| &phase.object_details);
    details.filter(|detail| detail.blocking).any(|detail| {
        let kind = GroupKind::new(split_api_version(&detail.api_version).0, &detail.kind);
        pauses.is_paused(&Key::new(kind, detail.namespace.as_deref(), &detail.name), now)
    })
}

/// Whether the next object that a revision has to remove is paused.
fn paused_removal(records: &Records, now: Timestamp) -> Option<WaitResult> {
    let pauses = records.pauses();
    records.unfinished().find_map(|set| {
        let why = set.reports(&[Ready::Archiving])?;
        waits_for_pause(set.status.as_ref()?, &pauses, now)
            .then(|| WaitResult::Stuck(format!("{} waits: {why}", set.name())))
    })
}

/// Ends the wait if a delete hook has failed. A status from before the latest `delete` does not count.
fn failed_hook(records: &Records) -> Option<WaitResult> {
    let set = records.unfinished().last().filter(|set| set.has_delete_hooks())?;
    let attempt = &set.status.as_ref()?.directive.as_ref()?.id;
    let why = set.reports(&Ready::HOPELESS)?;
    (annotation(&set.metadata, record::DELETE_HOOKS) == Some(attempt))
        .then(|| WaitResult::Stuck(format!("the teardown of {} is stuck: {why}", set.release())))
}

/// Ends the wait if a revision waits for a loss to be allowed. A status from before the latest
/// permissions does not count.
fn held_for_data(records: &Records) -> Option<WaitResult> {
    records.unfinished().find_map(|set| {
        let status = set.status.as_ref()?;
        let held = status.held_losses.as_ref()?;
        let ready = conditions::find(&status.conditions, Ready::TYPE)?;
        (held.observed_permissions == planner::observed_permissions(records)).then(|| {
            WaitResult::Stuck(format!(
                "{} is stuck: {}",
                set.metadata.name.as_deref().unwrap_or_default(),
                ready.message
            ))
        })
    })
}

/// Ends the wait if a driver has given the template of this hash up, or has begun to roll it back.
fn failure(records: &Records, hash: &str, directive: Option<&String>) -> Option<WaitResult> {
    let set = match records.undoing(hash) {
        // Records from before the call's own write still show the rollback of an earlier try.
        Some(rollback)
            if directive.is_some() && rollback.undoes()?.directive.as_ref() != directive =>
        {
            return None;
        }
        Some(rollback) => {
            records.sets.iter().rfind(|set| set.spec.revision < rollback.spec.revision)?
        }
        None => records
            .of_template()
            .filter(|set| set.template_hash() == Some(hash) && records.given_up(set).is_some())?,
    };
    let why = annotation(&set.metadata, record::FAILURE).unwrap_or("it was rolled back");
    Some(WaitResult::Stuck(format!("{} has failed: {why}", set.name())))
}

fn undone(records: &Records, hash: &str, now: Timestamp) -> Option<WaitResult> {
    match (
        records.undoing(hash),
        records.of_template().filter(|set| set.template_hash() == Some(hash)),
    ) {
        (Some(_), _) => rollout(records, &records.live_deployment()?.hash, None, now),
        (None, Some(set)) if set.is_completed() => Some(WaitResult::Reached(Ending::Unchanged)),
        (None, Some(set)) if records.given_up(set).is_some() => {
            let is_held = records.pauses().release.holds_at(now) || records.mode() == Mode::Observe;
            is_held.then_some(WaitResult::Reached(Ending::Started))
        }
        _ => Some(WaitResult::Superseded),
    }
}

fn rollout(
    records: &Records,
    hash: &str,
    directive: Option<&String>,
    now: Timestamp,
) -> Option<WaitResult> {
    let Some(deployment) = records.live_deployment().filter(|deployment| deployment.hash == hash)
    else {
        return Some(WaitResult::Superseded);
    };
    if let Some(stuck) = held_for_data(records) {
        return Some(stuck);
    }
    let record = &deployment.record;
    let name = record.metadata.name.as_deref()?;
    let status = record.status.as_ref();
    let progressing = status.and_then(|status| {
        condition::<Progressing>(&status.conditions, record.metadata.generation)
    });
    let is = |reason: Progressing| {
        progressing.is_some_and(|condition| condition.reason == reason.as_str())
    };
    let set = records.current().and_then(|set| Some((set, set.status.as_ref()?)));
    // A later command's directive stands in for ours.
    let latest =
        deployment.directive().map(|directive| directive.id).filter(|_| directive.is_some());
    let set = set.filter(|(_, status)| {
        latest.is_none()
            || status.directive.as_ref().map(|directive| &directive.id) == latest.as_ref()
    });
    let ready = set
        .and_then(|(set, status)| condition::<Ready>(&status.conditions, set.metadata.generation));
    // A call that only takes objects over is done once it has them, however they are doing.
    let only_takes =
        directive.is_some() && deployment.directive().is_some_and(|stored| stored.as_found);
    let is_ready = ready.is_some_and(|ready| ready.reason == Ready::AllObjectsReady.as_str())
        || set.is_some_and(|(set, _)| set.is_completed() && (only_takes || set.is_import()));

    if is_ready
        && (is(Progressing::NewClusterObjectSetProgressed) || is(Progressing::RolledBack))
        && !planner::is_upkeep_due(records)
    {
        // Steps that a policy or an old Pod holds stay pending. Any others show that the status is behind.
        let is_held = records.unfinished().any(|set| set.waits_for_old_pods())
            || set.is_some_and(|(_, status)| {
                status.observed_phases.iter().any(|phase| !phase.object_details.is_empty())
            });
        let is_converged = status.is_some_and(|status| {
            Converged::Converged.holds(&status.conditions, record.metadata.generation)
        });
        return (is_converged || is_held).then_some(WaitResult::Reached(Ending::RolledOut));
    }
    if records.mode() == Mode::Observe {
        return progressing.map(|_| WaitResult::Reached(Ending::Observed));
    }
    let pauses = records.pauses();
    if pauses.release.holds_at(now) {
        let id = ReleaseId::new(record.metadata.namespace.as_deref(), name);
        return Some(WaitResult::Stuck(format!(
            "{id} is paused, so its template is stored but not rolled out. `trimtab resume {id}` goes on"
        )));
    }
    if is(Progressing::AwaitingApproval) && status.is_some_and(|status| status.plan_hash.is_some())
    {
        return Some(WaitResult::Reached(Ending::AwaitingApproval));
    }
    // A command's directive starts the time again, and the deployment's status may be from before it.
    let is_late = set.and_then(|(set, _)| records.deadline(set)).is_some_and(|time| time <= now);
    if is(Progressing::ProgressDeadlineExceeded) && (directive.is_none() || is_late) {
        return progressing.map(|condition| WaitResult::Stuck(condition.message.clone()));
    }
    if is_ready {
        return paused_removal(records, now);
    }
    let ((set, status), ready) = (set?, ready?);
    let is_paused = ready.reason == Ready::PreconditionsNotMet.as_str()
        && waits_for_pause(status, &pauses, now);
    let is_hopeless = Ready::HOPELESS.iter().any(|reason| ready.reason == reason.as_str());
    (is_hopeless || is_paused).then(|| {
        WaitResult::Stuck(format!(
            "{} is stuck ({}): {}",
            set.metadata.name.as_deref().unwrap_or(name),
            ready.reason,
            ready.message
        ))
    })
}
