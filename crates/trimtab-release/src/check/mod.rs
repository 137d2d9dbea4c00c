//! What a call checks before it stores anything, and which losses its flags then allow.
//!
//! `prerequisites` finds the kinds, namespaces and rights that a release needs and lacks, and `records`
//! what would refuse trimtab's own records.

pub(crate) mod prerequisites;
mod records;

use std::{collections::BTreeSet, sync::Arc};

use trimtab_driver::{Effect, InstallCheck, Load, ObjectReader};
use trimtab_object::{
    kinds,
    kinds::{Contains, Denial},
};
use trimtab_rollout::{
    api::Mode,
    content::Problem,
    knowledge::{Fault, FaultKind},
    limits,
    planner::{Actor, Allowance, Loss, Step},
    records::Records,
};

use crate::{
    apply::room::Room,
    call::{Error, Flags, Listener, Progress},
    intent::Intent,
    planned::Planned,
    preview,
    preview::{
        DetailedPreview,
        describe::{LOSES_HELMS_MARKS, LOSES_TRACKING_MARKS},
        dry_run,
    },
    session::{Session, limit::Limit},
    survey,
    survey::Breadth,
};

/// The advice that follows a list of losses that are not allowed.
pub const TO_ALLOW: &str =
    "To go ahead, allow each loss with its --allow-loss, or all with --allow-destroy";

pub const TO_ALLOW_CHANGES: &str = "Adoption changes nothing unless it is told to. `trimtab stack plan --adopt` shows the differences. Mend the stack file, or to go ahead, pass --allow-changes";

/// The ids of the losses that the call allows for its operation, or the reasons why the call is refused.
/// Only `--allow-destroy` allows `hazards`.
pub fn permit(
    losses: &[Arc<Loss>],
    hazards: &[String],
    allow_destroy: bool,
    listen: Listener<'_>,
) -> Result<Vec<String>, Vec<String>> {
    if !allow_destroy {
        let held = losses.iter().filter(|loss| !loss.is_allowed());
        let mut refusals = Vec::from_iter(held.map(|loss| loss.line()));
        refusals.extend((!refusals.is_empty()).then(|| TO_ALLOW.to_owned()));
        refusals
            .extend(hazards.iter().map(|why| format!("{why}. To go ahead, pass --allow-destroy")));
        if !refusals.is_empty() {
            return Err(refusals);
        }
    }
    let allowed = losses.iter().filter(|loss| match loss.allowance {
        Allowance::ById => true,
        Allowance::Held | Allowance::ForOperation => allow_destroy,
        Allowance::Unguarded => false,
    });
    let ids = BTreeSet::from_iter(allowed.clone().flat_map(|loss| loss.ids.clone()));
    if ids.len() > limits::ALLOWED_LOSSES {
        let (count, limit) = (ids.len(), limits::ALLOWED_LOSSES);
        return Err(vec![format!(
            "{count} objects would be lost, and one command can allow {limit}. Remove some of them first"
        )]);
    }
    for loss in allowed {
        let means = match loss.allowance {
            Allowance::ById => format!("its id {}", loss.id),
            _ => "--allow-destroy".to_owned(),
        };
        listen(Progress::Warning(&format!("allowed by {means}: {}", loss.text)));
    }
    for hazard in hazards {
        listen(Progress::Warning(&format!("allowed by --allow-destroy: {hazard}")));
    }
    Ok(Vec::from_iter(ids))
}

/// Refuses the losses that a stack's plan did not show, which its `--allow-destroy` does not cover.
pub fn refuse_unplanned(planned: Option<&Planned>, losses: &[Arc<Loss>]) -> Result<(), Error> {
    let new = planned.map(|planned| planned.new_losses(losses)).unwrap_or_default();
    if new.is_empty() { Ok(()) } else { Err(Error::Stale(new)) }
}

/// Returns what the server would refuse of a first install, and what taking back a kept object would
/// lose. Obstacles that may yet pass, such as an object in the way, a missing right or a full quota,
/// are left for the rollout to report.
async fn check_install(
    session: &mut Session,
    records: &Records,
    intent: &Intent,
    reader: &ObjectReader,
    listen: Listener<'_>,
) -> Result<(Vec<String>, Vec<Arc<Loss>>), Error> {
    let (records, breadth) = (&intent.records(records), Breadth::FirstInstall);
    let survey = survey::run(session, records, reader.clone(), breadth, Actor::Preview).await;
    let effects = dry_run::run(&survey.reader, survey.decision.steps(), breadth).await;
    let exists = |(_, effect): &(_, Effect)| {
        matches!(effect, Effect::Stale | Effect::Failed(Fault { kind: FaultKind::Stale, .. }))
    };
    if session.surroundings.install_check == InstallCheck::Thorough && effects.values().any(exists)
    {
        let preview = preview::of_intent(session, intent, Breadth::All).await?.preview;
        return Ok((preview.problems, preview.losses));
    }
    let may_lose = effects.iter().any(|(key, outcome)| {
        let rules = kinds::of(key.kind());
        let holds_data = rules.secret_field.is_some()
            || rules.contains == Contains::Instances
            || rules.deletes_claims_when_scaled.is_some();
        holds_data && exists(outcome)
    });
    let losses = match may_lose {
        true => preview::of_intent(session, intent, Breadth::All).await?.preview.losses,
        false => Vec::new(),
    };
    let mut problems = Vec::new();
    for change in survey.decision.steps().iter().filter_map(Step::change) {
        let key = &change.item.key;
        match effects.get(key).map(|(_, effect)| effect) {
            Some(Effect::Stored { notes, .. }) => {
                for note in notes {
                    listen(Progress::Warning(&change.warning(note)));
                }
            }
            Some(Effect::Failed(Fault { kind, message })) => {
                let is_final = match kind {
                    FaultKind::Malformed | FaultKind::Invalid | FaultKind::Allocated(_) => true,
                    FaultKind::Refused => Denial::in_message(message).is_some(),
                    _ => false,
                };
                problems.extend(is_final.then(|| format!("{key}: {message}")));
            }
            _ => {}
        }
    }
    problems.dedup();
    Ok((problems, losses))
}

/// What a rollout that has passed its check may do.
#[derive(Default)]
pub(crate) struct Clearance {
    /// The ids of the losses that the call allows.
    pub(crate) losses: Vec<String>,
    pub(crate) room: Option<Room>,
}

/// Refuses a rollout that would fail, or lose data without permission.
pub(crate) async fn rollout(
    session: &mut Session,
    records: &Records,
    intent: &Intent,
    flags: &Flags,
    limit: Limit,
    listen: Listener<'_>,
) -> Result<Clearance, Error> {
    let is_adopting = flags.adopt && intent.directive.is_some();
    if !intent.has_work && !is_adopting {
        return Ok(Clearance {
            room: Room::plan(session, records, intent, &[]).await,
            ..Clearance::default()
        });
    }
    // A first install has no running objects to protect, so it gets a lighter check.
    let is_first = !flags.adopt && records.unfinished().next().is_none();
    // A rollout that has begun reports its own problems, so it is checked only for losses.
    let is_starting = intent.is_new_template || records.of_template().is_none() || is_adopting;
    let is_observed = intent.deployment.spec.mode == Mode::Observe;
    let (mut problems, mut room) = (Vec::new(), None);
    let mut permitted = Ok(Vec::new());
    let is_quick = is_first && !flags.allow_destroy && flags.allow_losses.is_empty();
    let reader = if is_quick {
        survey::reader(session, &intent.records(records), Load::WithTemplate).await?
    } else {
        let breadth = if flags.adopt || is_first { Breadth::All } else { Breadth::Changed };
        let DetailedPreview { preview, reader, hazards, room: needed, .. } =
            preview::of_intent(session, intent, breadth).await?;
        room = needed;
        // Not even `--skip-gates` overrides this refusal.
        if let Some(why) = intent.dropped_marks(&reader) {
            return Err(Error::Refused(vec![why]));
        }
        if flags.beside {
            preview.adoption_changes.iter().for_each(|line| listen(Progress::Warning(line)));
        } else if !preview.adoption_changes.is_empty() && !flags.allow_changes {
            return Err(Error::Refused(
                [preview.adoption_changes, vec![TO_ALLOW_CHANGES.to_owned()]].concat(),
            ));
        }
        let noted = preview.changes.iter().flat_map(|change| {
            let note = move |note| format!("{} {}: {note}", change.action.as_str(), change.object);
            change
                .notes
                .iter()
                .filter(|note| ![LOSES_HELMS_MARKS, LOSES_TRACKING_MARKS].contains(&note.as_str()))
                .map(note)
        });
        for warning in preview.warnings.iter().cloned().chain(noted) {
            listen(Progress::Warning(&warning));
        }
        let losses = preview.losses;
        problems.extend(preview.problems.into_iter().filter(|_| is_starting && !is_first));
        // In Observe mode no rollout begins, so there is nothing to refuse or to allow.
        if !is_observed {
            refuse_unplanned(flags.planned.as_ref().filter(|_| flags.allow_destroy), &losses)?;
            permitted = permit(&losses, &hazards, flags.allow_destroy, listen);
        }
        reader
    };
    // No flag lets a namespaced release write outside its namespace.
    if let Some(Problem::Invalid(why)) =
        reader.loaded.template.as_ref().and_then(|content| content.problem())
        && session.id.namespace().is_some()
    {
        return Err(Error::Refused(vec![why.clone()]));
    }
    if is_first {
        let template = reader.loaded.template.as_ref();
        problems.extend(template.and_then(|content| content.problem()).map(ToString::to_string));
        let size = template.map_or(0, |content| content.items().count());
        let is_due = match session.surroundings.install_check {
            InstallCheck::Quick => size <= limits::CHECKED_INSTALL,
            InstallCheck::Thorough => true,
            InstallCheck::Done => false,
        };
        if problems.is_empty() && is_due && !intent.is_import {
            let losses;
            (problems, losses) = check_install(session, records, intent, &reader, listen).await?;
            if is_quick && !is_observed {
                permitted = permit(&losses, &[], flags.allow_destroy, listen);
            }
        }
    }
    // Skip the prerequisites if the rollout is left to a controller: the user may mean to supply
    // them later.
    if is_starting && (limit.waits || !session.has_controller(&intent.records(records))) {
        problems.extend(prerequisites::missing(&reader).await);
    }
    if is_starting
        && session.makes_dry_runs
        && session.surroundings.install_check != InstallCheck::Done
    {
        problems.extend(records::refusals(session, records, intent, room.as_ref()).await);
    }
    if flags.skip_gates || is_observed {
        for problem in problems.drain(..) {
            listen(Progress::Warning(&problem));
        }
    }
    match permitted {
        Ok(losses) if problems.is_empty() => Ok(Clearance { losses, room }),
        permitted => Err(Error::Refused([problems, permitted.err().unwrap_or_default()].concat())),
    }
}
