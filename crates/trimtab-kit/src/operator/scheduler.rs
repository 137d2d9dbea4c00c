//! The operator's loop: it feeds the queue from watches and triggers, and starts reconciles.

use std::{
    collections::{HashMap, HashSet},
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    Context, Name, Operator, Reconciler, Shared,
    context::Inner,
    pass::{Pass, Verdict},
    queue::Queue,
    record::{Outline, Record},
};
use crate::{
    Backoff,
    api::{Collection, Event, Failures, Query, RawObject},
    backoff::jitter,
    events::Recorder,
    manager::{self, Watched},
    secrets::Tracker,
};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
/// Stands for "never", and cannot overflow a clock.
const LONGEST: Duration = Duration::from_secs(1 << 28);

pub(super) async fn run<R: Reconciler>(operator: &Operator<R>, cx: manager::Context) {
    let (resource, namespace) = match &operator.watched {
        Watched::Cluster(resource) => (resource, None),
        Watched::Namespaced(resource) => (resource, cx.namespace.as_deref()),
    };
    let shared = Arc::new(Shared {
        reconciler: Arc::clone(&operator.reconciler),
        resource: resource.clone(),
        client: cx.client.clone(),
        version: cx.version,
        recorder: Recorder::new(
            cx.client.clone(),
            &format!("{}/{}", resource.group, operator.name),
            &cx.identity,
        ),
        metrics: operator.metrics.clone(),
        claims: Default::default(),
        tracker: Arc::new(Tracker::new(cx.client.clone())),
    });
    let mut events = pin!(
        Query::new(Collection::new(resource, namespace))
            .report_to(&cx.health, Failures::Unanswered)
            .watch(cx.client.clone())
    );
    let rotations = Arc::clone(&shared.tracker).rotations(namespace);
    let mut triggers =
        pin!(futures::stream::select(rotations, operator.reconciler.triggers(&cx)).fuse());
    let mut scheduler =
        Scheduler { shared, queue: Queue::default(), drift_interval: operator.drift_interval };
    let mut tasks = JoinSet::new();
    let mut contexts = HashMap::new();
    loop {
        let has_room = |queue: &Queue| queue.running() < operator.concurrency.get();
        while has_room(&scheduler.queue)
            && let Some(object) = scheduler.queue.start(Instant::now())
        {
            let (shared, Some(cx)) = (Arc::clone(&scheduler.shared), scheduler.context(object))
            else {
                continue;
            };
            let entry = (cx.clone(), Instant::now());
            contexts.insert(tasks.spawn(async move { Pass::run(&shared, &cx).await }).id(), entry);
        }
        let due = scheduler.queue.next_due().filter(|_| has_room(&scheduler.queue));
        tokio::select! {
            Some(event) = events.next() => scheduler.take(event),
            Some(name) = triggers.next() => scheduler.queue.trigger(&name, Instant::now()),
            Some(ended) = tasks.join_next_with_id() => {
                let (id, verdict) = ended.unwrap_or_else(|panic| (panic.id(), Verdict::Failed));
                if let Some((cx, started)) = contexts.remove(&id) {
                    scheduler.finish(&cx, verdict, started);
                }
            }
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
    }
}

struct Scheduler<R: Reconciler> {
    shared: Arc<Shared<R>>,
    queue: Queue,
    drift_interval: Duration,
}

impl<R: Reconciler> Scheduler<R> {
    fn context(&self, object: RawObject) -> Option<Context> {
        let shared = &self.shared;
        let name = Name::of(&object);
        let outline = object.decode().ok()?;
        shared.tracker.forget(&name);
        let collection = Collection::new(&shared.resource, name.namespace.as_deref());
        Some(Context(Arc::new(Inner {
            client: shared.client.clone(),
            record: Record::new(shared.client.clone(), collection, object, outline),
            tracker: Arc::clone(&shared.tracker),
            wishes: Default::default(),
            name,
        })))
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Changed(object) => self.put(object),
            Event::Removed(object) => self.remove(&Name::of(&object)),
            Event::Listed(objects, _) => {
                let listed: HashSet<_> = objects.iter().map(Name::of).collect();
                let gone: Vec<_> =
                    self.queue.names().filter(|it| !listed.contains(it)).cloned().collect();
                for name in &gone {
                    self.remove(name);
                }
                for object in objects {
                    self.put(object);
                }
            }
            Event::Failed(error) => {
                self.queue.forget_versions();
                tracing::debug!(%error, "cannot watch {}", self.shared.resource.plural)
            }
        }
    }

    fn put(&mut self, object: RawObject) {
        let name = Name::of(&object);
        let Ok(outline) = object.decode::<Outline>() else {
            return tracing::warn!(resource = %name, "its spec or status is not an object, so it is ignored");
        };
        if self.queue.put(object.clone(), outline.signature(), Instant::now()) {
            let keys = || Some(self.shared.reconciler.keys(&object.decode().ok()?));
            let keys = match outline.metadata.deletion_timestamp {
                Some(_) => Vec::new(),
                // If what it wants cannot be told, it may want all that it has.
                None => catch_unwind(AssertUnwindSafe(keys))
                    .ok()
                    .flatten()
                    .unwrap_or_else(|| outline.status().owned),
            };
            self.shared.claims.lock().set(&name, keys);
        }
    }

    fn remove(&mut self, name: &Name) {
        self.queue.remove(name);
        self.shared.claims.lock().set(name, Vec::new());
        self.shared.tracker.forget(name);
        self.shared.metrics.forget(name);
        self.shared.reconciler.forget(name);
    }

    fn finish(&mut self, cx: &Context, verdict: Verdict, started: Instant) {
        let name = cx.name();
        let now = Instant::now();
        let state = cx.0.record.state.lock();
        let wishes = cx.0.wishes.lock();
        self.shared.metrics.reconciled(now - started, verdict == Verdict::Failed);
        // The next reconcile must see this one's writes, though the watch may not have yet.
        if self.queue.has(&state.object) {
            self.put(state.object.clone());
        }
        let retries = self.queue.count(name, verdict != Verdict::Settled);
        let delays = [
            Some(if retries > 0 {
                RETRY.after(retries)
            } else {
                jitter(self.drift_interval.min(LONGEST), fastrand::f64())
            }),
            wishes.again_in.filter(|_| verdict != Verdict::Failed),
            wishes.at_latest_in,
            (state.is_superseded && retries <= 1).then_some(Duration::ZERO),
        ];
        let next = now + delays.into_iter().flatten().min().unwrap_or(LONGEST);
        if !self.queue.finish(name, state.outline.signature(), next, now) {
            self.remove(name);
        }
        let robbed = std::mem::take(&mut self.shared.claims.lock().robbed);
        for name in &robbed {
            self.queue.trigger(name, now);
        }
    }
}

/// A replica that no longer leads reports on no resource.
impl<R: Reconciler> Drop for Scheduler<R> {
    fn drop(&mut self) {
        for name in Vec::from_iter(self.queue.names().cloned()) {
            self.remove(&name);
        }
    }
}
