//! Looking at only the objects that there is news of, while the release is healthy.

use std::sync::Arc;

use tokio::time::Instant;
use trimtab_rollout::planner::{Decision, Revision};

use super::{Driver, Next};

impl Driver {
    /// The one revision of a healthy release, with only the objects that there is news of. So a repair
    /// costs the same in a release of any size. All its phases have completed, so no object's step
    /// depends on another object.
    pub(super) fn narrowed(&mut self) -> Option<Vec<Revision>> {
        let live = &mut self.observer.live;
        let revision = self.reader.loaded.revisions.first()?;
        let content = revision.content.only(live.touched.as_ref()?);
        let is_over = self.timers.healthy_until.is_some_and(|time| time <= Instant::now());
        if is_over
            || !live.unreadable.is_empty()
            || content.items().any(|item| item.manifest.runs_once)
        {
            live.touched = None;
            return None;
        }
        Some(vec![Revision { set: Arc::clone(&revision.set), content: Arc::new(content) }])
    }

    /// Acts on a decision about some objects. Its statuses would count only those, so anything that
    /// needs one is left to a pass over the whole release.
    pub(super) async fn repair(&mut self, decision: Decision) -> Next {
        if decision.is_healthy(&self.records) && !self.observer.has_doubts() {
            self.observer.live.touched = Some(Default::default());
            return Next::Idle(self.timers.healthy_until);
        }
        let gate = decision.gate();
        if !self.run_changes(decision.changes, &gate).await {
            self.observer.live.touched = None;
        }
        Next::Again
    }
}
