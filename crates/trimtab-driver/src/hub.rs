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
use trimtab_client::api::{Collection, Error, Event, Failures, Health, Query, RawObject};
use trimtab_object::{ResourceVersion, names::mark};
use trimtab_rollout::identity::ReleaseId;

use crate::Scope;

/// An object's namespace and name.
pub(crate) type Name = (Option<String>, String);

pub enum News {
    Changed(RawObject),
    /// It was deleted or lost the label, in this last state.
    Removed(RawObject),
    /// It has another release's label since this version.
    Moved(ResourceVersion),
    /// It has the release's label, and its last event was taken by an earlier subscriber.
    Missed,
}

#[derive(Clone)]
pub enum State {
    Listing(Instant),
    /// `epoch` changes with each list, after which an object that is not in the inbox is gone.
    Listed {
        epoch: u64,
        version: ResourceVersion,
        is_full: bool,
    },
    Failed(Error),
}

struct Watch {
    /// Tells this watch from one that it replaced, whose task may still deliver an event.
    id: u64,
    is_full: bool,
    state: State,
    subscribers: HashMap<ReleaseId, Arc<Notify>>,
    former: HashSet<ReleaseId>,
    inboxes: HashMap<ReleaseId, HashMap<Name, News>>,
    releases: HashMap<Name, ReleaseId>,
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
    /// The releases that someone else drives, whose objects are not kept for them.
    ignored: HashSet<ReleaseId>,
    counter: u64,
}

/// What becomes of a watch that no release needs any more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unused {
    Stop,
    /// For the next release, in a process that will not run for long.
    Keep,
}

pub struct Hub {
    client: Client,
    health: Health,
    unused: Unused,
    selector: String,
    /// The only one that it watches.
    namespace: Option<String>,
    watches: Arc<Mutex<Watches>>,
}

impl Hub {
    pub fn new(client: Client, scope: &Scope, unused: Unused, health: &Health) -> Self {
        let selector = match scope {
            Scope::One(release) => format!("{}={}", mark::GROUP, release.label()),
            _ => mark::GROUP.to_owned(),
        };
        let namespace = scope.namespace().map(str::to_owned);
        Self {
            client,
            health: health.clone(),
            unused,
            selector,
            namespace,
            watches: Arc::default(),
        }
    }

    /// Starts the watch if need be. One that is only of metadata starts again if `is_full` is set.
    pub fn subscribe(
        &self,
        resource: &ApiResource,
        is_full: bool,
        release: &ReleaseId,
        wake: &Arc<Notify>,
    ) {
        let mut watches = self.watches.lock();
        watches.ignored.remove(release);
        if watches.by_resource.get(resource).is_none_or(|watch| is_full && !watch.is_full) {
            watches.counter += 1;
            let mut watch = self.start(resource, is_full, watches.counter);
            let old = watches.by_resource.remove(resource);
            watch.subscribers =
                old.map(|mut old| std::mem::take(&mut old.subscribers)).unwrap_or_default();
            watches.by_resource.insert(resource.clone(), watch);
        }
        let Some(watch) = watches.by_resource.get_mut(resource) else { return };
        watch.subscribers.insert(release.clone(), Arc::clone(wake));
        if watch.former.remove(release) {
            let inbox = watch.inboxes.entry(release.clone()).or_default();
            for (name, _) in watch.releases.iter().filter(|(_, owner)| *owner == release) {
                inbox.entry(name.clone()).or_insert(News::Missed);
            }
        }
    }

    pub(crate) fn unsubscribe(&self, resource: &ApiResource, release: &ReleaseId) {
        let mut watches = self.watches.lock();
        let Some(watch) = watches.by_resource.get_mut(resource) else { return };
        watch.subscribers.remove(release);
        if watch.subscribers.is_empty() && self.unused == Unused::Stop {
            watches.by_resource.remove(resource);
        } else if watch.releases.values().any(|owner| owner == release) {
            watch.former.insert(release.clone());
        }
    }

    /// Whether to drop the release's events, until it subscribes again.
    pub fn ignore(&self, release: &ReleaseId, is_ignored: bool) {
        let Watches { by_resource, ignored, .. } = &mut *self.watches.lock();
        if !is_ignored {
            ignored.remove(release);
        } else if ignored.insert(release.clone()) {
            by_resource.values_mut().for_each(|watch| watch.drop_inboxes(ignored));
        }
    }

    /// The watch's state and the release's news, taken at one moment.
    pub fn drain(
        &self,
        resource: &ApiResource,
        release: &ReleaseId,
    ) -> Option<(State, HashMap<Name, News>)> {
        let mut watches = self.watches.lock();
        let watch = watches.by_resource.get_mut(resource)?;
        let news =
            matches!(watch.state, State::Listed { .. }).then(|| watch.inboxes.remove(release));
        Some((watch.state.clone(), news.flatten().unwrap_or_default()))
    }

    fn start(&self, resource: &ApiResource, is_full: bool, id: u64) -> Watch {
        let query = Query::new(Collection::new(resource, self.namespace.as_deref()))
            .labels(&self.selector)
            .report_to(&self.health, Failures::Unanswered);
        let events = if is_full { query } else { query.metadata_only() }.watch(self.client.clone());
        let watches = Arc::downgrade(&self.watches);
        let resource = resource.clone();
        let task = tokio::spawn(async move {
            let mut events = pin!(events);
            while let (Some(event), Some(watches)) = (events.next().await, Weak::upgrade(&watches))
            {
                let Watches { by_resource, ignored, counter } = &mut *watches.lock();
                if let Some(watch) = by_resource.get_mut(&resource).filter(|watch| watch.id == id) {
                    watch.take(event, counter);
                    watch.drop_inboxes(ignored);
                }
            }
        });
        let (subscribers, former, inboxes, releases) = Default::default();
        Watch {
            id,
            is_full,
            state: State::Listing(Instant::now()),
            subscribers,
            former,
            inboxes,
            releases,
            task: task.abort_handle(),
        }
    }
}

fn name(object: &RawObject) -> Name {
    (object.head().namespace.clone(), object.head().name.clone())
}

impl Watch {
    fn drop_inboxes(&mut self, releases: &HashSet<ReleaseId>) {
        if !releases.is_empty() {
            let dropped = self.inboxes.extract_if(|release, _| releases.contains(release));
            self.former.extend(dropped.map(|(release, _)| release));
        }
    }

    fn take(&mut self, event: Event, counter: &mut u64) {
        match event {
            Event::Changed(object) => return self.changed(object),
            Event::Removed(object) => {
                let name = name(&object);
                if let Some(release) = self.releases.remove(&name) {
                    self.post(&release, name, News::Removed(object));
                }
                return;
            }
            Event::Failed(error) => self.state = State::Failed(error),
            Event::Listed(objects, version) => {
                // A run's last state may be waiting here, and no list would bring it back. A removal
                // that is later than the list has been undone by a restore of etcd.
                let has_happened = |news: &News| matches!(news, News::Removed(last) if !version.is_before(&last.head().resource_version));
                for inbox in self.inboxes.values_mut() {
                    inbox.retain(|_, news| has_happened(news));
                }
                self.releases.clear();
                for object in objects {
                    self.changed(object);
                }
                *counter += 1;
                self.state = State::Listed { epoch: *counter, version, is_full: self.is_full };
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
        // The subscriber's copy is shared by all of its objects.
        let release =
            self.subscribers.get_key_value(&label).map_or(label, |(release, _)| release.clone());
        if let Some(old) =
            self.releases.insert(name.clone(), release.clone()).filter(|old| *old != release)
        {
            self.post(&old, name.clone(), News::Moved(object.head().resource_version.clone()));
        }
        self.post(&release, name, News::Changed(object));
    }

    fn post(&mut self, release: &ReleaseId, name: Name, news: News) {
        let inbox = self.inboxes.entry(release.clone()).or_default();
        match (self.subscribers.get(release), news) {
            (None, News::Removed(_) | News::Moved(_)) => drop(inbox.remove(&name)),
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
