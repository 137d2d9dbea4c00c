//! Checking a stored status against the objects. The controller that stored it may have died since.

use trimtab_driver::Load;
use trimtab_object::live::Damage;
use trimtab_rollout::{
    api::{Mode, PhaseStatus},
    planner::{Actor, Change, Decision, Step, Verb},
    records::Records,
};

use crate::{
    call::Error,
    session::Session,
    survey,
    survey::{Breadth, Survey},
};

/// What a look at the objects has shown.
pub(crate) struct Observation {
    /// The records, with the statuses that a driver would give them now.
    pub(crate) records: Records,
    /// Whether an object is surely missing, changed or not ready. Otherwise, a status that differs from
    /// the stored one may show only that the controller can read more, or remembers its own writes.
    pub(crate) has_fault: bool,
}

/// Reads the objects, and works out the statuses without storing them.
pub(crate) async fn observe(session: &mut Session) -> Result<Observation, Error> {
    let records = session.existing()?;
    let is_proposed = records.lacks_revision() && records.mode() != Mode::Enforce;
    let load = if is_proposed { Load::WithTemplate } else { Load::Revisions };
    let reader = survey::reader(session, &records, load).await?;
    let Survey { decision, .. } =
        survey::run(session, &records, reader, Breadth::All, Actor::Command { version: "" }).await;
    let records = decision.overlay_for_reader(&records);
    Ok(Observation { has_fault: has_fault(&decision, &records), records })
}

/// Whether some driver has stored a status since the call began, which shows it to be at work.
pub(crate) fn has_news(session: &Session, records: &Records) -> bool {
    let [then, now] = [&session.found, records].map(|records| {
        let sets = Vec::from_iter(records.sets.iter().filter_map(|set| set.status.as_ref()));
        (records.deployment.as_ref().and_then(|deployment| deployment.record.status.as_ref()), sets)
    });
    then != now
}

fn has_fault(decision: &Decision, records: &Records) -> bool {
    // A field that nobody owns may be one that a webhook removes from each write.
    let is_sure = |change: &Change| match &change.repair {
        Some(damage @ Damage::Drifted(_)) => damage.manager().is_some(),
        Some(_) => true,
        None => change.verb == Verb::Create,
    };
    let mut phases = records
        .newest()
        .and_then(|set| set.status.as_ref())
        .into_iter()
        .flat_map(|status| &status.observed_phases);
    decision.steps().iter().filter_map(Step::change).any(is_sure)
        || phases.any(|phase| phase.status == PhaseStatus::Stabilizing)
}
