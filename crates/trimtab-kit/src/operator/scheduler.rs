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
use trimtab_object::backoff::jitter;

use super::{
    ChildSource, Context, Name, Operator, Reconciler, Shared, Surroundings,
    children::Children,
    outline::Outline,
    pass::{Pass, Verdict},
    queue::Queue,
    related::Links,
};
use crate::{
    Backoff,
    api::{Collection, Event, Failures, Query, RawObject},
    events::Recorder,
    manager,
    secrets::Tracker,
};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
/// Stands for "never", and cannot overflow a clock.
const LONGEST: Duration = Duration::from_secs(1 << 28);

pub(super) async fn run<R: Reconciler>(operator: &Operator<R>, cx: manager::Context) {
    let (resource, namespace) = (operator.watched.resource(), operator.watched.namespace(&cx));
    let controller = operator.conventions.controller;
    let shared = Arc::new(Shared {
        listings: operator.listings.clone(),
        conventions: Arc::new(operator.conventions.clone()),
        old_crd: std::sync::Once::new(),
        reconciler: Arc::clone(&operator.reconciler),
        resource: resource.clone(),
        client: cx.client.clone(),
        version: cx.version,
        recorder: Recorder::new(
            cx.client.clone(),
            &format!("{}/{controller}", resource.group),
            &cx.identity,
        )
        .outliving_namespaces(),
        metrics: operator.metrics.clone(),
        claims: Default::default(),
        children: Arc::new(Children::new(controller, resource, &operator.owned, &cx)),
        shutdown: cx.shutdown.clone(),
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
    let mut of_children = pin!(shared.children.watch(&cx));
    let relations = operator.relations.iter().enumerate();
    let mut of_related = futures::stream::select_all(
        relations.map(|(at, relation)| relation.watch(&cx).map(move |event| (at, event))),
    );
    let mut scheduler = Scheduler {
        shared,
        queue: Queue::default(),
        running: HashMap::new(),
        links: operator.relations.iter().cloned().map(Links::new).collect(),
        drift_interval: operator.drift_interval,
    };
    let mut tasks = JoinSet::new();
    let mut contexts = HashMap::new();
    loop {
        let may_start =
            scheduler.shared.children.are_listed() && !cx.shutdown.requested.is_cancelled();
        let has_room = |queue: &Queue| may_start && queue.running() < operator.concurrency.get();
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
            Some((kind, event)) = of_children.next() => {
                let names = scheduler.shared.children.take(&kind, event);
                scheduler.interrupt_for_marks(&names);
                scheduler.trigger(&names);
            }
            Some((at, event)) = of_related.next() => {
                let names = scheduler.links.get_mut(at).map(|links| links.take(event));
                scheduler.trigger(&names.unwrap_or_default());
            }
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
    running: HashMap<Name, Context>,
    links: Vec<Links>,
    drift_interval: Duration,
}

impl<R: Reconciler> Scheduler<R> {
    fn context(&mut self, object: RawObject) -> Option<Context> {
        let shared = &self.shared;
        let surroundings = Surroundings {
            tracker: Arc::clone(&shared.tracker),
            children: ChildSource::Watched(Arc::clone(&shared.children)),
            rival: shared.claims.lock().rival(&Name::of(&object)),
        };
        let cx = Context::new(
            shared.client.clone(),
            &shared.resource,
            object,
            &shared.conventions,
            surroundings,
        )?;
        shared.tracker.forget(cx.name());
        shared.children.follow(cx.name());
        self.running.insert(cx.name().clone(), cx.clone());
        Some(cx)
    }

    /// A child that has been marked to stay must not wait for a target that is slow to answer.
    fn interrupt_for_marks(&self, names: &[Name]) {
        for cx in names.iter().filter_map(|name| self.running.get(name)) {
            let uid = cx.0.start.metadata.uid.as_deref().unwrap_or_default();
            if self.shared.children.has_marked_dependent(cx.name(), uid) {
                cx.0.interrupted.cancel();
            }
        }
    }

    fn trigger(&mut self, names: &[Name]) {
        for name in names {
            self.queue.trigger(name, Instant::now());
        }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Changed(object) => self.put(object),
            Event::Removed(object) => self.remove(&Name::of(&object)),
            Event::Listed(objects, _) => {
                let listed: HashSet<_> = objects.iter().map(Name::of).collect();
                let gone: Vec<_> =
                    self.queue.names().filter(|name| !listed.contains(name)).cloned().collect();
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
        let Ok(outline) = Outline::read(&object, &self.shared.conventions) else {
            return tracing::warn!(resource = %name, "its spec or status is not an object, so it is ignored");
        };
        let Some(is_news) = self.queue.put(object.clone(), outline.signature(), Instant::now())
        else {
            return;
        };
        if let Some(cx) = self.running.get(&name).filter(|cx| !outline.permits_as(&cx.0.start)) {
            cx.0.interrupted.cancel();
        }
        if is_news {
            self.links.iter_mut().for_each(|links| links.set(&name, Some(&object)));
            let reconciler = &self.shared.reconciler;
            let wants = || {
                object
                    .decode()
                    .map(|resource| (reconciler.keys(&resource), reconciler.location(&resource)))
            };
            // If the keys that the resource wants cannot be told, assume that it wants all that it has.
            let wants = catch_unwind(AssertUnwindSafe(wants)).ok().and_then(Result::ok);
            let (keys, location) = wants.unwrap_or_else(|| (outline.status().owned, None));
            let keys = if outline.is_deleted() { Vec::new() } else { keys };
            self.shared.claims.lock().want(&name, keys, location);
        }
        self.shared.claims.lock().record(&name, &outline);
    }

    fn remove(&mut self, name: &Name) {
        self.queue.remove(name);
        self.running.get(name).inspect(|cx| cx.0.interrupted.cancel());
        self.links.iter_mut().for_each(|links| links.set(name, None));
        self.shared.claims.lock().forget(name);
        self.shared.children.forget(name);
        self.shared.tracker.forget(name);
        self.shared.metrics.forget(name);
        self.shared.reconciler.forget(name);
    }

    fn finish(&mut self, cx: &Context, verdict: Verdict, started: Instant) {
        let name = cx.name();
        let now = Instant::now();
        let state = cx.0.record.state.lock();
        let wishes = cx.0.wishes.lock();
        let has_failed = matches!(verdict, Verdict::Failed | Verdict::FailedForGood);
        self.shared.metrics.reconciled(now - started, has_failed);
        self.running.remove(name);
        // The next reconcile must see this one's writes, though the watch may not have yet.
        if self.queue.has(&state.object) {
            self.put(state.object.clone());
        }
        let retries =
            self.queue.count(name, matches!(verdict, Verdict::Unconverged | Verdict::Failed));
        let delays = [
            Some(if retries > 0 {
                RETRY.after(retries)
            } else {
                jitter(self.drift_interval.min(LONGEST), fastrand::f64())
            }),
            wishes.again_in.filter(|_| !has_failed),
            wishes.at_latest_in,
            (state.is_superseded && retries <= 1).then_some(Duration::ZERO),
        ];
        let next = now + delays.into_iter().flatten().min().unwrap_or(LONGEST);
        if !self.queue.finish(name, state.outline.signature(), next, now) {
            self.remove(name);
        }
        let to_reestablish = std::mem::take(&mut self.shared.claims.lock().to_reestablish);
        self.trigger(&to_reestablish);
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
