//! Finding out why objects are not ready, over the length of a call.
//!
//! - The driver's `trouble` reads Pods and events, and `trimtab-object` names the problems in them.
//! - `output` adds logs, with Secret values masked. `manifests` supplies the stored values, and
//!   `rotation` tells when a Pod may have read others.
//! - `tracking` keeps what must outlast one look, and decides when a call gives up.
//! - `pods` reports on a workload's Pods for the web view.
//!
//! All is read with the user's own rights. Only a problem's summary is ever stored, since the rest may
//! hold secrets.

mod manifests;
mod output;
mod pods;
mod rotation;
mod tracking;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::Instant;
pub(crate) use trimtab_driver::trouble::evidence::pods;
use trimtab_driver::{
    CONCURRENCY, Shared,
    trouble::{OBJECTS_PER_LOOK, evidence, evidence::BlockingObject},
};
use trimtab_object::kinds::causes::Outlook;
use trimtab_rollout::{api::FailFast, identity::ApiScope, records::Records};

pub use self::pods::{PodEvent, PodReport, Workload};
use self::tracking::{ReportedFinding, TrackedObject};
pub(crate) use self::{manifests::Manifests, output::Masks};
use crate::status::{Cause, ObjectName, Status};

/// How many causes are reported.
const CAUSES: usize = 5;

/// Which of the objects in the way a look takes.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    All,
    NextFew,
}

pub(crate) struct Diagnosis {
    shared: Arc<Shared>,
    manifests: Manifests,
    objects: HashMap<ObjectName, TrackedObject>,
}

/// The objects that block a phase which has begun.
fn blocking_objects(status: &Status) -> Vec<BlockingObject> {
    // In a teardown, the last revision has the hooks.
    let Some(revision) = status.latest() else { return Vec::new() };
    let created = revision.created_at.as_ref().map(|time| time.0);
    // A team can write any status, and must not have someone else's logs read.
    let is_own = |blocker: &BlockingObject| {
        status.scope == ApiScope::Cluster || blocker.name.namespace == status.namespace
    };
    BlockingObject::all(&revision.name, created, &revision.phases).filter(is_own).collect()
}

/// The objects whose Pods and events a look at `status` reads, and what it says of each.
pub(crate) fn in_the_way(status: &Status) -> Vec<(ObjectName, String)> {
    let explained = blocking_objects(status).into_iter().filter(BlockingObject::can_be_explained);
    explained.map(|blocker| (blocker.name, blocker.message)).collect()
}

fn most_telling(
    objects: &mut HashMap<ObjectName, TrackedObject>,
) -> Vec<(&ObjectName, &mut ReportedFinding)> {
    let mut shown = Vec::from_iter(
        objects.iter_mut().filter_map(|(name, tracked)| Some((name, tracked.shown.as_mut()?))),
    );
    shown.sort_by_key(|(name, shown)| shown.order(name));
    shown.truncate(CAUSES);
    shown
}

impl Diagnosis {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            manifests: Manifests::default(),
            objects: HashMap::new(),
        }
    }

    /// Reads the Pods and events of the blocking objects. The future may be dropped at any point, and
    /// what it has found until then is kept.
    pub(crate) async fn look(&mut self, records: &Records, status: &Status, extent: Extent) {
        let mut blockers = blocking_objects(status);
        self.objects.retain(|name, _| blockers.iter().any(|blocker| blocker.name == *name));
        blockers.retain(BlockingObject::can_be_explained);
        if let Extent::NextFew = extent {
            blockers.sort_by_key(|blocker| {
                self.objects.get(&blocker.name).map(|known| known.clocks.looked_at)
            });
            blockers.truncate(OBJECTS_PER_LOOK);
        }
        let Self { shared, manifests, objects } = self;
        let shared = &**shared;
        let looks = blockers
            .into_iter()
            .map(|blocker| async move { (evidence::gather(shared, &blocker).await, blocker) });
        let mut looks = stream::iter(Vec::from_iter(looks)).buffer_unordered(CONCURRENCY.get());
        let directive = records.newest().and_then(|set| records.directive(set));
        let is_pruning = directive.is_some_and(|directive| directive.prune_first);
        manifests.follow(records);
        while let Some((mut evidence, blocker)) = looks.next().await {
            for summary in evidence.summaries() {
                *summary = manifests.concealer(shared).await.text(summary);
            }
            if is_pruning {
                evidence.expect_room();
            }
            let now = Instant::now();
            objects
                .entry(blocker.name)
                .or_insert_with(|| TrackedObject::new(now))
                .take(evidence, now);
        }

        let mut shown = most_telling(objects);
        shown.retain(|(_, shown)| shown.needs_more());
        if !shown.is_empty() {
            manifests.load(shared, records).await;
            let completing = shown
                .into_iter()
                .map(|(name, shown)| output::complete(shared, manifests, name, shown));
            futures::future::join_all(completing).await;
        }
    }

    fn ranked<'a>(&'a self, status: &Status) -> Vec<(Cause, &'a TrackedObject)> {
        let known = blocking_objects(status)
            .into_iter()
            .filter_map(|blocker| self.objects.get_key_value(&blocker.name));
        let mut known = Vec::from_iter(
            known.filter_map(|(name, tracked)| Some((name, tracked.shown.as_ref()?, tracked))),
        );
        known.sort_by_key(|(name, shown, _)| shown.order(name));
        known.dedup_by_key(|(name, ..)| *name);
        known.into_iter().map(|(name, shown, tracked)| (shown.cause(name), tracked)).collect()
    }

    /// The causes of the last look that the user has not been told.
    pub(crate) fn news(&mut self) -> Vec<Cause> {
        let shown = most_telling(&mut self.objects).into_iter();
        shown.filter_map(|(name, shown)| shown.news(name, Instant::now())).collect()
    }

    /// The causes for the objects that block `status`, the most telling first.
    pub(crate) fn causes(&self, status: &Status) -> Vec<Cause> {
        self.ranked(status).into_iter().map(|(cause, _)| cause).take(CAUSES).collect()
    }

    /// The cause for which the call should wait no longer, with the time that it was given to pass. A
    /// hopeless cause is given no time, and has `None`.
    pub(crate) fn fatal(
        &self,
        status: &Status,
        fail_fast: FailFast,
    ) -> Option<(Cause, Option<Duration>)> {
        self.ranked(status).into_iter().find_map(|(cause, tracked)| {
            let (outlook, time) = tracked.clocks.overdue(fail_fast)?;
            Some((cause, Some(time).filter(|_| outlook != Outlook::Hopeless)))
        })
    }
}
