//! Why objects are not ready, over the length of a call.
//!
//! `evidence` reads Pods and events, `trimtab-object` names the problems in them, `output` adds logs
//! with Secret values masked, and `tracking` keeps what must outlast one look. All is read with the
//! user's own rights. Only a problem's summary is ever stored, since the rest may hold secrets.

mod evidence;
mod manifests;
mod output;
mod pods;
mod rotation;
mod tracking;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::Instant;
use trimtab_driver::{CONCURRENCY, Shared};
use trimtab_object::kinds::causes::Outlook;
use trimtab_rollout::{api::PhaseStatus, records::Records};

pub use self::pods::{PodEvent, PodReport, Workload};
use self::{
    evidence::Suspect,
    tracking::{Shown, Tracked},
};
pub(crate) use self::{evidence::pods, manifests::Manifests, output::Masks, tracking::Patience};
use crate::{ApiScope, Cause, ObjectName, Status};

/// How many causes are reported.
const CAUSES: usize = 5;
/// How many objects one of the regular looks takes. The others have their turn in the next.
const OBJECTS_PER_LOOK: usize = 8;

/// Which of the objects in the way a look takes.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    All,
    NextFew,
}

pub(crate) struct Diagnosis {
    shared: Arc<Shared>,
    manifests: Manifests,
    objects: HashMap<ObjectName, Tracked>,
}

/// The objects that are in the way, and whose turn it is.
fn suspects(status: &Status) -> Vec<Suspect> {
    // In a teardown, the last revision has the hooks.
    let Some(revision) = status.newest().or(status.revisions.last()) else { return Vec::new() };
    let phases = revision.phases.iter().filter(|phase| phase.status != PhaseStatus::Pending);
    let of_phase = phases.flat_map(|phase| {
        // A team can write any status, and must not have someone else's logs read.
        let details = phase.object_details.iter().filter(|it| {
            it.blocking && (status.scope == ApiScope::Cluster || it.namespace == status.namespace)
        });
        details.map(|detail| Suspect::new(revision, phase, detail))
    });
    of_phase.collect()
}

/// The objects whose Pods and events a look at `status` reads, and what it says of each.
pub(crate) fn in_the_way(status: &Status) -> Vec<(ObjectName, String)> {
    let explained = suspects(status).into_iter().filter(Suspect::can_be_explained);
    explained.map(|it| (it.name, it.message)).collect()
}

fn most_telling(objects: &mut HashMap<ObjectName, Tracked>) -> Vec<(&ObjectName, &mut Shown)> {
    let mut shown = Vec::from_iter(
        objects.iter_mut().filter_map(|(name, it)| Some((name, it.shown.as_mut()?))),
    );
    shown.sort_by_key(|(name, it)| it.order(name));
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

    /// It may be cut off at any point, and keeps what it has found until then.
    pub(crate) async fn look(&mut self, records: &Records, status: &Status, extent: Extent) {
        let mut suspects = suspects(status);
        self.objects.retain(|name, _| suspects.iter().any(|it| it.name == *name));
        suspects.retain(Suspect::can_be_explained);
        if let Extent::NextFew = extent {
            suspects.sort_by_key(|it| self.objects.get(&it.name).map(|known| known.looked_at));
            suspects.truncate(OBJECTS_PER_LOOK);
        }
        let Self { shared, manifests, objects } = self;
        let shared = &**shared;
        let looks =
            suspects.into_iter().map(|it| async move { (evidence::gather(shared, &it).await, it) });
        let mut looks = stream::iter(Vec::from_iter(looks)).buffer_unordered(CONCURRENCY.get());
        let directive = records.newest().and_then(|set| records.directive(set));
        let is_pruning = directive.is_some_and(|it| it.prune_first);
        manifests.follow(records);
        while let Some((mut evidence, suspect)) = looks.next().await {
            for summary in evidence.summaries() {
                *summary = manifests.concealer(shared).await.text(summary);
            }
            if is_pruning {
                evidence.expect_room();
            }
            let now = Instant::now();
            objects.entry(suspect.name).or_insert_with(|| Tracked::new(now)).take(evidence, now);
        }

        let mut shown = most_telling(objects);
        shown.retain(|(_, it)| it.needs_more());
        if !shown.is_empty() {
            manifests.load(shared, records).await;
            let completing =
                shown.into_iter().map(|(name, it)| output::complete(shared, manifests, name, it));
            futures::future::join_all(completing).await;
        }
    }

    fn ranked<'a>(&'a self, status: &Status) -> Vec<(Cause, &'a Tracked)> {
        let known =
            suspects(status).into_iter().filter_map(|it| self.objects.get_key_value(&it.name));
        let mut known =
            Vec::from_iter(known.filter_map(|(name, it)| Some((name, it.shown.as_ref()?, it))));
        known.sort_by_key(|(name, shown, _)| shown.order(name));
        known.dedup_by_key(|(name, ..)| *name);
        known.into_iter().map(|(name, shown, tracked)| (shown.cause(name), tracked)).collect()
    }

    /// The causes of the last look that the user has not been told.
    pub(crate) fn news(&mut self) -> Vec<Cause> {
        let shown = most_telling(&mut self.objects).into_iter();
        shown.filter_map(|(name, it)| it.news(name, Instant::now())).collect()
    }

    /// Of the objects that `status` has in the way, the most telling first.
    pub(crate) fn causes(&self, status: &Status) -> Vec<Cause> {
        self.ranked(status).into_iter().map(|(cause, _)| cause).take(CAUSES).collect()
    }

    /// The cause for which the call should wait no longer, and for how long it has stood.
    pub(crate) fn fatal(
        &self,
        status: &Status,
        patience: Patience,
    ) -> Option<(Cause, Option<Duration>)> {
        self.ranked(status).into_iter().find_map(|(cause, tracked)| {
            let (outlook, time) = tracked.overdue(patience)?;
            Some((cause, Some(time).filter(|_| outlook != Outlook::Hopeless)))
        })
    }
}
