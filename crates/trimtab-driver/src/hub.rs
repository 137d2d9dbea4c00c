//! One watch for each kind in use, filtered by trimtab's label and shared by all releases.
//!
//! An event waits in its release's inbox, where a later one of the same object replaces it, until
//! the release has judged it. So the hub holds whole objects only in passing.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::{Arc, Weak},
};

use futures::StreamExt;
use kube::{Client, core::ApiResource};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::AbortHandle, time::Instant};
use trimtab_client::{
    api::{Collection, Error, Event, Failures, Health, Query, RawObject},
    objects::contents::Detail,
};
use trimtab_object::{ResourceVersion, names::mark};
use trimtab_rollout::identity::ReleaseId;

use crate::Scope;

/// An object's namespace and name.
pub(crate) type ObjectName = (Option<String>, String);

/// The latest thing that has happened to one object.
pub enum ObjectEvent {
    Changed(RawObject),
    /// The object was deleted or lost the label. This is its last state.
    Removed(RawObject),
    /// The object has had another release's label since this version.
    Moved(ResourceVersion),
    /// The object has the release's label, but its last event was taken by an earlier subscriber or
    /// dropped. It must be read again.
    Missed,
}

#[derive(Clone)]
pub enum WatchState {
    Listing(Instant),
    /// `epoch` changes with each list, after which an object that is not in the inbox is gone.
    Listed {
        epoch: u64,
        version: ResourceVersion,
        detail: Detail,
    },
    Failed(Error),
}

struct Watch {
    /// Tells this watch from one that it replaced, whose task may still deliver an event.
    id: u64,
    detail: Detail,
    state: WatchState,
    subscribers: HashMap<ReleaseId, Arc<Notify>>,
    /// The releases that have unsubscribed or lost their inbox. If one subscribes again, it gets
    /// [`ObjectEvent::Missed`] for each of its objects that has no event waiting.
    former_subscribers: HashSet<ReleaseId>,
    inboxes: HashMap<ReleaseId, HashMap<ObjectName, ObjectEvent>>,
    /// The release whose label each object has.
    owners: HashMap<ObjectName, ReleaseId>,
    task: AbortHandle,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
struct Watches {
    by_resource: HashMap<ApiResource, Watch>,
    /// The releases that someone else drives. Events for their objects are dropped.
    ignored: HashSet<ReleaseId>,
    counter: u64,
}

/// What becomes of a watch that no release needs any more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdleWatch {
    Stop,
    /// Keep the watch for the next release, in a process that will not run for long.
    Keep,
}

pub struct Hub {
    client: Client,
    health: Health,
    idle_watch: IdleWatch,
    selector: String,
    /// The only namespace to watch, or `None` for all.
    namespace: Option<String>,
    watches: Arc<Mutex<Watches>>,
}

impl Hub {
    pub fn new(client: Client, scope: &Scope, idle_watch: IdleWatch, health: &Health) -> Self {
        let selector = match scope {
            Scope::One(release) => format!("{}={}", mark::GROUP, release.label()),
            _ => mark::GROUP.to_owned(),
        };
        let namespace = scope.namespace().map(str::to_owned);
        Self {
            client,
            health: health.clone(),
            idle_watch,
            selector,
            namespace,
            watches: Arc::default(),
        }
    }

    /// Subscribes a release to a kind, and starts the watch if need be. A metadata-only watch is
    /// restarted if the release needs whole objects.
    pub fn subscribe(
        &self,
        resource: &ApiResource,
        detail: Detail,
        release: &ReleaseId,
        wake: &Arc<Notify>,
    ) {
        let mut watches = self.watches.lock();
        watches.ignored.remove(release);
        let lacks_detail =
            |watch: &Watch| detail == Detail::Whole && watch.detail == Detail::Metadata;
        if watches.by_resource.get(resource).is_none_or(lacks_detail) {
            watches.counter += 1;
            let mut watch = self.start(resource, detail, watches.counter);
            let old = watches.by_resource.remove(resource);
            watch.subscribers =
                old.map(|mut old| std::mem::take(&mut old.subscribers)).unwrap_or_default();
            watches.by_resource.insert(resource.clone(), watch);
        }
        let Some(watch) = watches.by_resource.get_mut(resource) else { return };
        watch.subscribers.insert(release.clone(), Arc::clone(wake));
        if watch.former_subscribers.remove(release) {
            let inbox = watch.inboxes.entry(release.clone()).or_default();
            for (name, _) in watch.owners.iter().filter(|(_, owner)| *owner == release) {
                inbox.entry(name.clone()).or_insert(ObjectEvent::Missed);
            }
        }
    }

    pub(crate) fn unsubscribe(&self, resource: &ApiResource, release: &ReleaseId) {
        let mut watches = self.watches.lock();
        let Some(watch) = watches.by_resource.get_mut(resource) else { return };
        watch.subscribers.remove(release);
        if watch.subscribers.is_empty() && self.idle_watch == IdleWatch::Stop {
            watches.by_resource.remove(resource);
        } else if watch.owners.values().any(|owner| owner == release) {
            watch.former_subscribers.insert(release.clone());
        }
    }

    /// Drops the events of a release that someone else drives, until the release subscribes again.
    pub(crate) fn ignore(&self, release: &ReleaseId) {
        let Watches { by_resource, ignored, .. } = &mut *self.watches.lock();
        if ignored.insert(release.clone()) {
            by_resource.values_mut().for_each(|watch| watch.drop_inboxes(ignored));
        }
    }

    pub(crate) fn stop_ignoring(&self, release: &ReleaseId) {
        self.watches.lock().ignored.remove(release);
    }

    /// The watch's state and the release's news, taken at one moment.
    pub fn drain(
        &self,
        resource: &ApiResource,
        release: &ReleaseId,
    ) -> Option<(WatchState, HashMap<ObjectName, ObjectEvent>)> {
        let mut watches = self.watches.lock();
        let watch = watches.by_resource.get_mut(resource)?;
        let news =
            matches!(watch.state, WatchState::Listed { .. }).then(|| watch.inboxes.remove(release));
        Some((watch.state.clone(), news.flatten().unwrap_or_default()))
    }

    fn start(&self, resource: &ApiResource, detail: Detail, id: u64) -> Watch {
        let query = Query::new(Collection::new(resource, self.namespace.as_deref()))
            .labels(&self.selector)
            .report_to(&self.health, Failures::Unanswered);
        let query = if detail == Detail::Whole { query } else { query.metadata_only() };
        let events = query.watch(self.client.clone());
        let watches = Arc::downgrade(&self.watches);
        let resource = resource.clone();
        let task = tokio::spawn(async move {
            let mut events = pin!(events);
            while let (Some(event), Some(watches)) = (events.next().await, Weak::upgrade(&watches))
            {
                let Watches { by_resource, ignored, counter } = &mut *watches.lock();
                if let Some(watch) = by_resource.get_mut(&resource).filter(|watch| watch.id == id) {
                    watch.handle_event(event, counter);
                    watch.drop_inboxes(ignored);
                }
            }
        });
        let (subscribers, former_subscribers, inboxes, owners) = Default::default();
        Watch {
            id,
            detail,
            state: WatchState::Listing(Instant::now()),
            subscribers,
            former_subscribers,
            inboxes,
            owners,
            task: task.abort_handle(),
        }
    }
}

fn name(object: &RawObject) -> ObjectName {
    (object.head().namespace.clone(), object.head().name.clone())
}

impl Watch {
    fn drop_inboxes(&mut self, releases: &HashSet<ReleaseId>) {
        if !releases.is_empty() {
            let dropped = self.inboxes.extract_if(|release, _| releases.contains(release));
            self.former_subscribers.extend(dropped.map(|(release, _)| release));
        }
    }

    fn handle_event(&mut self, event: Event, counter: &mut u64) {
        match event {
            Event::Changed(object) => return self.changed(object),
            Event::Removed(object) => {
                let name = name(&object);
                if let Some(release) = self.owners.remove(&name) {
                    self.post(&release, name, ObjectEvent::Removed(object));
                }
                return;
            }
            Event::Failed(error) => self.state = WatchState::Failed(error),
            Event::Listed(objects, version) => {
                // The list replaces all waiting events except removals: the last state of a deleted
                // Job may be waiting here, and no list would bring it back. A removal that is later
                // than the list is dropped too, because a restore of etcd has undone it.
                let has_happened = |news: &ObjectEvent| matches!(news, ObjectEvent::Removed(last) if !version.is_before(&last.head().resource_version));
                for inbox in self.inboxes.values_mut() {
                    inbox.retain(|_, news| has_happened(news));
                }
                self.owners.clear();
                for object in objects {
                    self.changed(object);
                }
                *counter += 1;
                self.state = WatchState::Listed { epoch: *counter, version, detail: self.detail };
            }
        }
        for wake in self.subscribers.values() {
            wake.notify_one();
        }
    }

    fn changed(&mut self, object: RawObject) {
        let name = name(&object);
        let label = object.head().labels.get(mark::GROUP).map_or("", String::as_str);
        let label = ReleaseId::of_object(name.0.as_deref(), label);
        // Reuse the subscriber's `ReleaseId`, so that all of its objects share one allocation.
        let release =
            self.subscribers.get_key_value(&label).map_or(label, |(release, _)| release.clone());
        if let Some(old) =
            self.owners.insert(name.clone(), release.clone()).filter(|old| *old != release)
        {
            self.post(
                &old,
                name.clone(),
                ObjectEvent::Moved(object.head().resource_version.clone()),
            );
        }
        self.post(&release, name, ObjectEvent::Changed(object));
    }

    fn post(&mut self, release: &ReleaseId, name: ObjectName, news: ObjectEvent) {
        let inbox = self.inboxes.entry(release.clone()).or_default();
        match (self.subscribers.get(release), news) {
            (None, ObjectEvent::Removed(_) | ObjectEvent::Moved(_)) => drop(inbox.remove(&name)),
            (wake, news) => {
                inbox.insert(name, news);
                if let Some(wake) = wake {
                    wake.notify_one();
                }
            }
        }
        if inbox.is_empty() {
            self.inboxes.remove(release);
        }
    }
}
