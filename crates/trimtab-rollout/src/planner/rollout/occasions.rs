//! Hooks that are no part of a rollout: those of a teardown, and tests. They run as one phase.

use std::sync::Arc;

use trimtab_object::{conditions::time, manifest::Occasion};
use trimtab_plan::Plan;

use super::{Purpose, RevisionPass, Role};
use crate::{
    api::{DirectiveStatus, Ready, annotation},
    names::record,
    planner::{
        finding::Place,
        guard::Guard,
        notes::Notes,
        revision::Revision,
        situation::{Release, Situation},
        status::{self, Tally, Tier},
        step::Step,
    },
    records::SetStatus,
};

/// How the hooks of one occasion are getting on.
pub struct HookPass {
    /// The revision's status, with the hooks' outcomes.
    pub status: SetStatus,
    pub ready: Ready,
    pub message: String,
    pub steps: Plan<Step>,
    pub notes: Notes,
}

/// Plans a chart's tests. `situation` must have one revision, with the tests as its first phase.
pub fn test(situation: &Situation<'_>) -> Option<HookPass> {
    run(&Release::new(situation), situation.revisions.first()?, 0, Occasion::Test)
}

/// Runs the phase at `index`. `None` once its completion is stored.
pub(in crate::planner) fn run(
    release: &Release<'_>,
    revision: &Revision,
    index: usize,
    occasion: Occasion,
) -> Option<HookPass> {
    let phase =
        revision.content.phases.get(index).filter(|_| !revision.is_phase_completed(index))?;
    let attempt = annotation(&revision.set.metadata, record::DELETE_HOOKS).map(str::to_owned);
    let mut pass = RevisionPass {
        purpose: Purpose::Hooks(occasion),
        directive: attempt.clone(),
        flags: Default::default(),
        may_overwrite: true,
        guard: Guard::of_removal(release),
        ..RevisionPass::new(release, revision, Role::NotCurrent)
    };
    pass.status.directive = attempt.map(|id| DirectiveStatus { id, lapsed: false });
    status::withdraw(&mut pass.status, crate::api::PhaseStatus::Archiving);

    let mut tally = Tally::new(phase, Tier::Gated, revision.problem(index));
    if tally.problem.is_none() {
        let place = Place { phase: &phase.name, completed: false };
        pass.phase(phase, place, None, &mut tally);
    }
    if tally.is_ready() {
        status::observe(&mut pass.status, phase).completed_at = Some(time(release.now));
    }
    let hindrance = release.closed.as_ref().map(ToString::to_string);
    let set = Arc::clone(&revision.set);
    let (ready, message) =
        status::rolling(&mut pass.status, &set, &[tally], hindrance, release.now);
    Some(HookPass {
        status: pass.status,
        ready,
        message,
        steps: Plan::from_iter(pass.steps),
        notes: pass.notes,
    })
}
