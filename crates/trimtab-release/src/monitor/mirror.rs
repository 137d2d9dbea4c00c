//! Planning each release whenever there is news of it, and publishing what the planner has found.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use trimtab_client::api::Collection;
use trimtab_driver::{Driver, Loader, Look, Next, Shared};
use trimtab_object::backoff::Backoff;
use trimtab_rollout::{identity::ReleaseId, planner::Read, records::Records};

use super::{
    MonitorState, ObjectView,
    triggers::{Changed, News, Triggers},
};

/// The least time between two plans of one release.
const PACE: Duration = Duration::from_millis(150);
const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
/// How often a release is planned again while the cluster cannot be reached.
const DURING_OUTAGE: Duration = Duration::from_secs(2);
/// How often a missing bundle or kind is looked for with no news, before the release counts as idle.
const RETRIES: u32 = 10;

/// One plan of one release.
pub(super) struct Snapshot {
    /// The records, with the statuses that a driver would give them now.
    pub(super) records: Records,
    /// The objects of the newest revision.
    pub(super) objects: Vec<ObjectView>,
}

pub(super) async fn supervise(shared: Arc<Shared>, has_manifests: bool, state: Arc<MonitorState>) {
    let mut arrivals = shared.store.arrivals();
    let (mut mirrors, mut following) = (JoinSet::new(), pin!(shared.store.follow()));
    loop {
        tokio::select! {
            _ = &mut following => return,
            Some(_) = mirrors.join_next() => {}
            Some(id) = arrivals.recv() => {
                let (shared, state) = (Arc::clone(&shared), Arc::clone(&state));
                match has_manifests {
                    true => mirrors.spawn(mirror(shared, id, state)),
                    false => mirrors.spawn(relay(shared, id, state)),
                };
            }
        }
    }
}

/// Signals each change to the records, and plans nothing. It is for a user who may not read the
/// manifests.
async fn relay(shared: Arc<Shared>, id: ReleaseId, state: Arc<MonitorState>) {
    let wake = shared.store.waker(&id);
    loop {
        state.changes.send_replace(());
        if shared.store.forget(&id) {
            return;
        }
        wake.notified().await;
    }
}

/// What a plan rests on that the release's own watches do not follow. A driver polls these.
#[derive(Default)]
struct Unwatched {
    objects: HashMap<Collection, HashMap<String, Read>>,
    /// The other reads, such as lists of what an object holds. They are repeated whenever the release is
    /// planned.
    lists: Vec<Read>,
    triggers: Triggers,
}

impl Unwatched {
    async fn set(&mut self, shared: &Shared, polls: Vec<Read>) {
        let catalog = shared.discovery.catalog(None).await.unwrap_or_default();
        (self.objects, self.lists) = Default::default();
        for read in polls {
            match (&read, read.key().and_then(|key| catalog.get(key.kind()))) {
                (Read::Object(key), Some(served)) => {
                    let collection = Collection::new(&served.nearest(""), key.namespace());
                    self.objects.entry(collection).or_default().insert(key.name().to_owned(), read);
                }
                _ => self.lists.push(read),
            }
        }
        self.triggers.set(&shared.client, self.objects.keys().cloned().collect());
    }

    fn concerned(
        objects: &HashMap<Collection, HashMap<String, Read>>,
        (collection, changed): News,
    ) -> Vec<Read> {
        let Some(reads) = objects.get(&collection) else { return Vec::new() };
        match changed {
            Changed::One(name) => reads.get(&name).into_iter().cloned().collect(),
            Changed::Any => reads.values().cloned().collect(),
        }
    }

    /// Waits for news of one of the objects.
    async fn news(&mut self) -> Vec<Read> {
        loop {
            let mut reads = Self::concerned(&self.objects, self.triggers.next().await);
            reads.extend(
                self.triggers.waiting().flat_map(|news| Self::concerned(&self.objects, news)),
            );
            if !reads.is_empty() {
                return reads;
            }
        }
    }
}

async fn mirror(shared: Arc<Shared>, id: ReleaseId, state: Arc<MonitorState>) {
    let mut driver = Driver::new(Arc::clone(&shared), id.clone(), Loader::default());
    let (mut unwatched, mut reads) = (Unwatched::default(), Vec::new());
    let (mut failures, mut retries) = (0, 0);
    loop {
        reads.extend_from_slice(&unwatched.lists);
        let outcome = driver.look(&mut reads).await;
        failures = if outcome.is_ok() { 0 } else { failures + 1 };
        let is_blind = match &outcome {
            Ok(Look::Planned { decision, .. }) => decision.notes.unreadable.is_some(),
            Ok(Look::Nothing(_)) => false,
            Err(_) => true,
        };
        let next = match outcome {
            // What was last known says more than that nothing can be read.
            _ if is_blind
                && state.outage().is_some()
                && state.snapshots.lock().contains_key(&id) =>
            {
                Next::Unknown(Some(Instant::now() + DURING_OUTAGE))
            }
            Ok(Look::Planned { records, mut decision, live, retry_at }) => {
                let objects = ObjectView::all(&records, &decision, live);
                state
                    .snapshots
                    .lock()
                    .insert(id.clone(), Ok(Arc::new(Snapshot { records, objects })));
                unwatched.set(&shared, std::mem::take(&mut decision.notes.polls)).await;
                let until = |time: Timestamp| {
                    time.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO)
                };
                let wake = decision.notes.wake.map(|time| Instant::now() + until(time));
                Next::Idle(wake.into_iter().chain(retry_at.filter(|_| retries < RETRIES)).min())
            }
            Ok(Look::Nothing(Next::Gone)) => {
                state.snapshots.lock().remove(&id);
                unwatched = Unwatched::default();
                Next::Gone
            }
            Ok(Look::Nothing(next)) => next,
            Err(why) => {
                state.snapshots.lock().insert(id.clone(), Err(why));
                Next::Unknown(Some(Instant::now() + RETRY.after(failures)))
            }
        };
        state.changes.send_replace(());
        if next == Next::Gone && shared.store.forget(&id) {
            return;
        }
        sleep(PACE).await;
        tokio::select! {
            () = driver.wait(next) => {}
            news = unwatched.news() => reads.extend(news),
        }
        let is_due = matches!(next, Next::Idle(Some(time)) if time <= Instant::now());
        retries = if is_due { retries + 1 } else { 0 };
    }
}
