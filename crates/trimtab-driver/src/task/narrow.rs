//! Looking at only the objects that there is news of, while the release is healthy.

use std::sync::Arc;

use tokio::time::Instant;
use trimtab_rollout::{
    knowledge::Touched,
    planner::{Decision, Revision},
};

use super::{Driver, Next};

/// Which of a release's objects a pass gives to the planner.
pub(super) enum Scan {
    /// Every object of every loaded revision.
    Everything,
    /// The one revision of a healthy release, reduced to the objects that there is news of.
    Changed(Revision),
}

impl Driver {
    /// Chooses what this pass plans.
    ///
    /// While a release is healthy, only the objects that have changed are planned, so that a repair
    /// costs the same in a release of any size. That is safe because all of its phases have
    /// completed, so no object's step depends on another object.
    ///
    /// Everything is planned again once a timer of the last full plan is due, a kind is unreadable,
    /// or a changed object is one that runs to an end, such as a Job.
    pub(super) fn choose_scan(&mut self) -> Scan {
        let live = &mut self.observer.live;
        let (Some(revision), Touched::Only(touched)) =
            (self.reader.loaded.revisions.first(), &live.touched)
        else {
            return Scan::Everything;
        };
        let content = revision.content.only(touched);
        let has_expired = self.timers.healthy_until.is_some_and(|time| time <= Instant::now());
        if has_expired
            || !live.unreadable.is_empty()
            || content.items().any(|item| item.manifest.runs_once)
        {
            live.touched = Touched::All;
            return Scan::Everything;
        }
        Scan::Changed(Revision { set: Arc::clone(&revision.set), content: Arc::new(content) })
    }

    /// Acts on the decision of a [`Scan::Changed`]. The statuses in that decision count only the
    /// scanned objects, so they are never stored: anything that needs a status is left to a pass
    /// over the whole release.
    pub(super) async fn repair(&mut self, decision: Decision) -> Next {
        if decision.is_healthy(&self.records) && !self.observer.has_indirect_verdicts() {
            self.observer.live.touched = Touched::nothing();
            return Next::Idle(self.timers.healthy_until);
        }
        let gate = decision.gate();
        if !self.run_changes(decision.changes, &gate).await {
            self.observer.live.touched = Touched::All;
        }
        Next::Again
    }
}
