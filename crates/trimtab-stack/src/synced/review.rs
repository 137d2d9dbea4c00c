//! What a sync asks of a stack that it has prepared.

use trimtab_release::{ActiveSync, Error};
use trimtab_rollout::{api::LossId, identity::ReleaseId};

use super::{Standing, Tracking};
use crate::{
    Action, PreparedStack,
    planner::Task,
    prepared::{Origin, Replanning},
};

impl PreparedStack {
    fn tracking(&self) -> Option<&Tracking> {
        match &self.origin {
            Origin::File(packager) => packager.tracking.as_ref(),
            Origin::Fixed => None,
        }
    }

    /// The standing of each enabled release of the file, if the stack is planned for a sync.
    pub fn standings(&self) -> impl Iterator<Item = (&ReleaseId, &Standing)> {
        let releases = self.tracking().into_iter().flat_map(|tracking| &tracking.releases);
        releases.map(|(name, tracked)| (name, &tracked.standing))
    }

    /// The releases of the run whose stored template has not rolled out.
    pub fn underway(&self) -> impl Iterator<Item = &ReleaseId> {
        let releases = self.tracking().into_iter().flat_map(|tracking| &tracking.releases);
        releases
            .filter(|(_, own)| own.is_underway && own.standing.needs_work())
            .map(|(name, _)| name)
    }

    /// Whether a release that is not rendered now may find something else in the cluster after the run.
    pub fn may_change_answers(&self) -> bool {
        let mut releases =
            self.tracking().into_iter().flat_map(|tracking| tracking.releases.values());
        releases.any(|own| own.may_read_needs && own.standing != Standing::Changed)
    }

    /// The releases that have left the file, and what becomes of each.
    pub fn departures(&self) -> impl Iterator<Item = (&ReleaseId, Action)> {
        self.outline.parts.iter().filter_map(|part| match part.task {
            Task::Delete { .. } => Some((&part.name, Action::Delete)),
            Task::Leave => Some((&part.name, Action::Leave)),
            _ => None,
        })
    }

    /// Whether a run would have any step.
    pub fn has_steps(&self) -> bool {
        !self.outline.steps().is_empty()
    }

    /// Whether the run would do more than go on with what is stored.
    pub fn has_news(&self) -> bool {
        self.outline.parts.iter().any(|part| match &part.task {
            Task::Apply { application, .. } => {
                part.planned.template_hash.as_ref() != Some(&application.template_hash)
                    || self.standings().any(|own| own == (&part.name, &Standing::Changed))
            }
            Task::Defer { .. } | Task::Delete { .. } => true,
            Task::Leave | Task::Consult => false,
        })
    }

    /// Whether more than half of the stack's releases are to be pruned, in this run or once an obstacle has gone.
    pub fn prunes_most(&self) -> bool {
        let departed = self.departures().count();
        self.tracking()
            .is_some_and(|tracking| tracking.sync.terms.prune && 2 * departed > tracking.installed)
    }

    /// Allows these losses, and nothing that the plan does not show: a release that would have to be rendered again
    /// at its turn is skipped.
    pub fn approve(&mut self, losses: impl IntoIterator<Item = LossId>) {
        self.options.flags.allow_losses.extend(losses);
        self.replanning = Replanning::Forbidden;
    }

    /// Refuses to apply what a command has planned for a sync.
    pub(crate) fn refuse_by_hand(&self) -> Result<(), Error> {
        match self.options.sync.as_ref().filter(|sync| sync.commit.is_none()) {
            Some(sync) => {
                Err(ActiveSync::refusal(&sync.id, format_args!("the stack {}", self.name.name)))
            }
            None => Ok(()),
        }
    }
}
