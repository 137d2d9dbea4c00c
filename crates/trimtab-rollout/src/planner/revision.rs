//! A revision's objects beside its stored status: how far it has come, and what can be trusted.

use std::sync::Arc;

use crate::{
    content::{Content, Problem},
    records::SetRecord,
};

/// A set that is not finished, with its objects.
#[derive(Clone, Debug)]
pub(crate) struct Revision {
    pub(crate) set: Arc<SetRecord>,
    pub(crate) content: Arc<Content>,
}

impl Revision {
    pub(super) fn name(&self) -> &str {
        self.set.metadata.name.as_deref().unwrap_or_default()
    }

    pub(super) fn number(&self) -> i64 {
        self.set.spec.revision
    }

    pub(super) fn is_phase_completed(&self, phase: usize) -> bool {
        let stored = || self.set.status.as_ref()?.phase(&self.content.phases.get(phase)?.name);
        stored().is_some_and(|phase| phase.completed_at.is_some())
    }

    /// Why the objects of a phase cannot be trusted.
    pub(super) fn problem(&self, phase: usize) -> Option<Problem> {
        let phase = self.content.phases.get(phase)?;
        let recorded =
            self.set.status.as_ref().and_then(|it| it.phase(&phase.name)?.digest.as_ref());
        match (&phase.digest, recorded) {
            (Err(problem), _) => Some(problem.clone()),
            (Ok(digest), Some(recorded)) if digest != recorded => Some(Problem::Invalid(format!(
                "a Secret of the phase {} no longer holds what it did: put the old one back, or make a new revision",
                phase.name
            ))),
            _ => None,
        }
    }

    /// Like [`problem`](Self::problem), for a phase that may have been written. A phase's digest is
    /// stored before any of its objects, though a restore loses it.
    pub(super) fn unreadable_write(&self, phase: usize) -> Option<Problem> {
        let status = self.set.status.as_ref();
        let was_read = status
            .and_then(|it| it.phase(&self.content.phases.get(phase)?.name)?.digest.as_ref())
            .is_some();
        self.problem(phase).filter(|_| {
            was_read || self.set.is_restored() || status.is_some_and(|status| status.restored)
        })
    }

    pub(super) fn first(
        &self,
        problem: fn(&Self, usize) -> Option<Problem>,
    ) -> Option<(&str, Problem)> {
        Some((self.name(), (0..self.content.phases.len()).find_map(|phase| problem(self, phase))?))
    }

    /// How many of its phases it may have written to.
    pub(super) fn reach(&self) -> usize {
        let phases = self.content.phases.len();
        let skipped = self.set.status.as_ref().is_some_and(|status| status.gates_skipped);
        (0..phases)
            .find(|&phase| !skipped && !self.is_phase_completed(phase))
            .map_or(phases, |open| open + 1)
    }
}
