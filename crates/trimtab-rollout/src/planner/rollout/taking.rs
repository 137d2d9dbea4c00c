//! The writes of a handover: taking an object, leaving it to its taker, and repairing it meanwhile.
//! `planner::handover` has the whole course of one.

use std::sync::Arc;

use trimtab_object::live::Verdict;
use trimtab_plan::Action;

use super::{Purpose, RevisionPass, Role};
use crate::{
    api::{Run, RunOutcome},
    content::Item,
    identity::ReleaseId,
    planner::{
        blocker::Blocker,
        finding::{Finding, Place, WantedWrite},
        handover::Counterpart,
        not_yet::NotYet,
        notes::{Notes, Read, Visibility},
        situation::Release,
        step::Step,
        verb::Verb,
    },
};

impl RevisionPass<'_> {
    /// Assesses an object that is not ours. `None` if no handover explains that.
    pub(super) fn assess_handover(
        &mut self,
        item: &Item,
        place: Place<'_>,
        live: &Arc<Verdict>,
    ) -> Option<Finding> {
        let (release, key) = (self.release, &item.key);
        if let Some(label) = live.release.as_deref().filter(|_| self.is_with_taker(item, live)) {
            // A new template that lists the object again cannot be rolled out, and has to say so.
            let note =
                format!("it was handed over to {}", ReleaseId::of_object(key.namespace(), label));
            return (place.completed || self.purpose == Purpose::ROLLBACK)
                .then(|| Finding { note: Some(note), ..Finding::done() });
        }
        let giver = release.giver_of(key, live)?;
        if !item.manifest.controls.policy.allows(Action::Update) {
            return None;
        }
        self.notes.polls.push(Read::Object(key.clone()));
        let present = Finding { present: true, ..Finding::default() };
        if release.handovers.original().is_some() && live.release.is_some() {
            return Some(present.blocked(Blocker::Unwritten, NotYet::HandedOver.message()));
        }
        let present = Finding { note: Some(format!("it is handed over from {giver}")), ..present };
        let mut finding = match item.manifest.controls.hook {
            Some(_) => self.delete_earlier_run(item, live, present),
            None => present.wanting(
                WantedWrite { irreversible: true, ..WantedWrite::new(Verb::Update, Some(live)) },
                NotYet::HandedOver.message(),
            ),
        };
        let Some((hold, why)) = release.hold_on_taking(giver, key, &mut self.notes) else {
            return Some(finding);
        };
        finding.want.iter_mut().for_each(|want| want.hold = Some(hold.clone()));
        Some(finding.blocked(Blocker::Precondition, why))
    }

    /// Whether the release has given the object away, and another has it.
    pub(super) fn is_with_taker(&self, item: &Item, live: &Verdict) -> bool {
        live.release.as_deref().is_some_and(|label| label != self.release.id.label())
            && self.release.handovers.giving(&item.key).is_some()
    }

    /// The success of a Job in the release that hands it over, so that it does not run again if it has
    /// deleted itself. An error is the finding that stands until that release has been read.
    pub(super) fn run_by_giver(
        &mut self,
        item: &Item,
        place: Place<'_>,
    ) -> Result<Option<Run>, Box<Finding>> {
        let release = self.release;
        for handover in release.handovers.taking(&item.key).filter(|handover| handover.is_open()) {
            let records = match release.counterpart(&handover.release, &mut self.notes) {
                Counterpart::Read(records) => records,
                Counterpart::Unread => {
                    return Err(Box::new(Finding::unchecked(NotYet::Read.message())));
                }
                Counterpart::Unreadable(why) => return Err(Box::new(Finding::unchecked(why))),
            };
            let (id, digest) = (item.key.id(), item.manifest.digest.to_string());
            let mut runs =
                records.unfinished().flat_map(|set| &set.status).flat_map(|status| &status.runs);
            let success = runs.find(|run| {
                run.object == id && run.digest == digest && run.outcome == RunOutcome::Succeeded
            });
            if let Some(run) = success {
                return Ok(Some(Run { phase: place.phase.to_owned(), ..run.clone() }));
            }
        }
        Ok(None)
    }
}

/// Repairs the objects that a handover spares, and that no active revision lists. Each is as the last
/// revision that rolled it out had it.
pub(super) fn repair_spared(release: &Release<'_>, visibility: Visibility) -> (Vec<Step>, Notes) {
    let (mut steps, mut notes) = (Vec::new(), Notes::default());
    if release.records.live_deployment().is_none() || release.handovers == Default::default() {
        return (steps, notes);
    }
    let retiring =
        Vec::from_iter(release.revisions.iter().filter(|revision| !revision.set.is_active()));
    for (at, revision) in retiring.iter().enumerate() {
        let mut pass =
            RevisionPass { visibility, ..RevisionPass::new(release, revision, Role::NotCurrent) };
        let phases = revision.content.phases.iter().enumerate();
        for (_, phase) in phases.filter(|(index, _)| revision.is_phase_completed(*index)) {
            for item in phase.items.iter().filter(|item| !item.manifest.runs_once) {
                let key = &item.key;
                let is_anothers = release.active.iter().any(|active| active.content.lists(key))
                    || retiring[at + 1..].iter().any(|later| {
                        later
                            .content
                            .find(key)
                            .is_some_and(|(index, _)| later.is_phase_completed(index))
                    });
                // What is on its way back to its giver is the giver's to repair.
                let is_leaving = || release.handovers.taking(key).any(|taken| taken.is_open());
                let is_given_for_good =
                    || release.handovers.giving(key).is_some_and(|given| !given.is_open());
                if !is_anothers && release.spares(key) && !is_leaving() && !is_given_for_good() {
                    pass.may_overwrite = true;
                    let mut finding =
                        pass.assess(item, Place { phase: &phase.name, completed: true });
                    pass.push(item, phase, &mut finding, None);
                }
            }
        }
        steps.extend(pass.steps);
        notes.append(pass.notes);
    }
    (steps, notes)
}
