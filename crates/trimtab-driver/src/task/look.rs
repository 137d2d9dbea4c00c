//! Read-only passes, for the web view: the driver observes and plans as usual, and runs no step.

use std::{ops::ControlFlow, sync::Arc};

use tokio::time::Instant;
use trimtab_rollout::{
    knowledge::Live,
    planner::{Decision, Freshness, Read},
    records::Records,
};

use super::{Driver, Next};

/// The result of [`Driver::look`].
pub enum Look<'a> {
    /// There is nothing to plan, or not yet.
    Nothing(Next),
    Planned {
        /// The records, with the statuses that a driver would give them now.
        records: Records,
        decision: Box<Decision>,
        live: &'a Live,
        /// When to try again for a bundle or a kind that is missing.
        retry_at: Option<Instant>,
    },
}

impl Driver {
    /// Observes and plans the release, and writes nothing.
    ///
    /// `reads` are made again first, because none of the release's watches keeps their answers
    /// current. The list is emptied unless there is nothing to plan.
    pub async fn look(&mut self, reads: &mut Vec<Read>) -> Result<Look<'_>, String> {
        let passes = Arc::clone(&self.shared.passes);
        let _permit = passes.acquire().await;
        if let ControlFlow::Break(next) = self.observe(Freshness::Cached).await? {
            return Ok(Look::Nothing(next));
        }
        let reads = std::mem::take(reads);
        let is_listed = |key| self.reader.loaded.contents().any(|content| content.lists(key));
        let reads = reads.iter().filter(|read| read.key().is_none_or(is_listed));
        let mut reads = Vec::from_iter(reads.cloned());
        let decision = loop {
            self.observer.read(&self.reader, reads).await;
            let mut decision = self.decide(&self.reader.loaded.revisions, Freshness::Cached);
            reads = std::mem::take(&mut decision.notes.reads);
            if reads.is_empty() {
                break decision;
            }
        };
        let rediscovery = self
            .catalog_may_be_stale()
            .then(|| self.timers.discovery.at.unwrap_or_else(Instant::now));
        Ok(Look::Planned {
            records: decision.overlay_for_reader(&self.records),
            decision: Box::new(decision),
            live: &self.observer.live,
            retry_at: rediscovery.into_iter().chain(self.loader.retry_at()).min(),
        })
    }
}
