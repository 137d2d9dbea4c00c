//! Keeping a release's [`Live`] current: from watches, from reads, and from the replies to writes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::core::ApiResource;
use serde_json::Value;
use tokio::{sync::Notify, time::Instant};
use trimtab_client::{
    api::{Collection, Query, RawObject},
    objects::lists::Memo,
};
use trimtab_object::{
    backoff::Backoff,
    json::Fields,
    key::{GroupKind, Key},
    kinds::{Denial, Rank},
    names::mark,
};
use trimtab_rollout::{
    identity::ReleaseId,
    knowledge::{FaultKind, Live, Seen, Unreadable},
    planner::{Change, Read, Verb},
};

use crate::{
    CONCURRENCY, Effect, ObjectReader,
    hub::{Hub, Name, News, State},
    inspect,
    reader::Judged,
};

const POLL: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// How long a first list may take before the other kinds go on without it.
const LIST_PATIENCE: Duration = Duration::from_secs(15);

/// One watch's state, and its news for the release.
type Drained = (GroupKind, ApiResource, State, HashMap<Name, News>);

struct Subscription {
    resource: ApiResource,
    is_full: bool,
    /// The list that the release's verdicts follow on from.
    epoch: Option<u64>,
}

pub struct Observer {
    pub live: Live,
    subscriptions: HashMap<GroupKind, Subscription>,
    /// How often each has been polled, and when it is next due.
    polls: HashMap<Read, (u32, Instant)>,
    doubts: HashSet<Key>,
    /// Whether an object has become ready since this was last cleared.
    pub(crate) has_progressed: bool,
    /// Whether something suggests that the catalog is out of date.
    pub(crate) doubts_catalog: bool,
}

impl Observer {
    pub fn new(release: ReleaseId) -> Self {
        let (subscriptions, polls, doubts) = Default::default();
        Self {
            live: Live::new(release.label().into(), fastrand::Rng::new()),
            subscriptions,
            polls,
            doubts,
            has_progressed: false,
            doubts_catalog: false,
        }
    }

    /// Works out which kinds the release uses, and in how much detail.
    fn needs(&mut self, reader: &ObjectReader) -> HashMap<GroupKind, Subscription> {
        let mut needs = HashMap::<GroupKind, Subscription>::new();
        self.live.unreadable.clear();
        for item in reader.loaded.contents().flat_map(|content| content.items()) {
            let kind = item.key.kind();
            if let Some(need) = needs.get_mut(kind) {
                need.is_full |= item.needs_full_object();
            } else if let Some(served) = reader.catalog.get(kind) {
                let resource = served.nearest(item.manifest.version());
                needs.insert(
                    kind.clone(),
                    Subscription { resource, is_full: item.needs_full_object(), epoch: None },
                );
            } else {
                let down = || {
                    Unreadable::Unknown(format!("the API {} does not answer", kind.group).into())
                };
                let why =
                    if reader.catalog.is_stale(&kind.group) { down() } else { Unreadable::NoKind };
                self.live.unreadable.insert(kind.clone(), why);
            }
        }
        needs
    }

    /// Whether a kind that the release uses is not in the catalog.
    pub(crate) fn lacks_kinds(&self) -> bool {
        self.live.unreadable.keys().any(|kind| !self.subscriptions.contains_key(kind))
    }

    /// Whether a verdict rests on objects that have to be polled.
    pub(crate) fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    /// Follows the kinds of the release's contents, and no others.
    pub fn subscribe(
        &mut self,
        reader: &ObjectReader,
        hub: &Hub,
        release: &ReleaseId,
        wake: &Arc<Notify>,
    ) {
        let mut needs = self.needs(reader);
        for (kind, need) in &mut needs {
            hub.subscribe(&need.resource, need.is_full, release, wake);
            let old = self.subscriptions.get(kind).filter(|old| old.resource == need.resource);
            need.epoch = old.and_then(|old| old.epoch);
        }
        for (kind, old) in std::mem::replace(&mut self.subscriptions, needs) {
            if self.subscriptions.get(&kind).is_none_or(|new| new.resource != old.resource) {
                hub.unsubscribe(&old.resource, release);
            }
        }
        let is_listed = |key: &Key| reader.loaded.contents().any(|content| content.lists(key));
        self.live.retain(is_listed, |kind| self.subscriptions.contains_key(kind));
        self.doubts.retain(is_listed);
    }

    pub(crate) fn unsubscribe(&mut self, hub: &Hub, release: &ReleaseId) {
        for (_, subscription) in self.subscriptions.drain() {
            hub.unsubscribe(&subscription.resource, release);
        }
    }

    /// Whether every kind has been listed for this release, or is known to be unreadable.
    pub fn is_current(&self) -> bool {
        self.subscriptions.iter().all(|(kind, subscription)| {
            subscription.epoch.is_some() || self.live.unreadable.contains_key(kind)
        })
    }

    pub fn drain(&self, hub: &Hub, release: &ReleaseId) -> Vec<Drained> {
        let drain = |(kind, subscription): (&GroupKind, &Subscription)| {
            let (state, news) = hub.drain(&subscription.resource, release)?;
            Some((kind.clone(), subscription.resource.clone(), state, news))
        };
        self.subscriptions.iter().filter_map(drain).collect()
    }

    /// Takes in the watches' news. Returns until when to wait for a list that is on its way.
    pub(crate) async fn catch_up(
        &mut self,
        reader: &ObjectReader,
        drained: Vec<Drained>,
    ) -> Option<Instant> {
        let mut patience = None;
        let mut memo = Memo::default();
        for (kind, resource, state, news) in drained {
            let (epoch, version, is_full) = match state {
                State::Listed { epoch, version, is_full } => (epoch, version, is_full),
                State::Listing(since) if since.elapsed() < LIST_PATIENCE => {
                    patience = patience.max(Some(since + LIST_PATIENCE));
                    continue;
                }
                unlisted => {
                    let why = match unlisted {
                        State::Failed(error) => {
                            self.doubts_catalog |= error.is_not_found();
                            error.to_string()
                        }
                        _ => "there is no answer yet".to_owned(),
                    };
                    let why = format!("cannot list {}: {why}", resource.plural);
                    self.live.unreadable.insert(kind, Unreadable::Unknown(why.into()));
                    continue;
                }
            };
            self.live.unreadable.remove(&kind);
            match self
                .subscriptions
                .get_mut(&kind)
                .map(|subscription| subscription.epoch.replace(epoch))
            {
                Some(None) => self.live.outdate_if(|key, verdict| {
                    *key.kind() == kind && !version.is_before(&verdict.version)
                }),
                Some(Some(earlier)) if earlier != epoch => self.live.forget_versions(&kind),
                _ => {}
            }
            for ((namespace, name), news) in news {
                let key = Key::new(kind.clone(), namespace.as_deref(), &name);
                match news {
                    News::Missed => self.live.outdate(&key),
                    News::Moved(version) => self.live.unlabelled(&key, version, None),
                    News::Changed(object)
                        if self.live.knows(&key, &object.head().resource_version) => {}
                    News::Changed(object) => {
                        self.take(reader, &key, &decode(&object, &resource), is_full, &mut memo)
                            .await
                    }
                    News::Removed(object) => {
                        let last = reader
                            .judge(&key, &decode(&object, &resource), is_full, &mut memo)
                            .await;
                        self.live.unlabelled(
                            &key,
                            object.head().resource_version.clone(),
                            last.ok().map(|judged| judged.verdict),
                        );
                    }
                }
            }
        }
        patience
    }

    /// Lists the release's objects once, for a reader that follows nothing.
    pub async fn survey(&mut self, reader: &ObjectReader) {
        let list = async |(kind, need): (GroupKind, Subscription)| {
            let objects = Collection::new(&need.resource, reader.release.namespace());
            let query =
                Query::new(objects).labels(format!("{}={}", mark::GROUP, reader.release.label()));
            let listed =
                if need.is_full { query } else { query.metadata_only() }.list(&reader.client).await;
            (kind, need, listed)
        };
        let lists = futures::future::join_all(self.needs(reader).into_iter().map(list)).await;
        let mut memo = Memo::default();
        for (kind, Subscription { resource, is_full, .. }, listed) in lists {
            match listed {
                Ok((objects, _)) => {
                    for object in objects {
                        let key = Key::new(
                            kind.clone(),
                            object.head().namespace.as_deref(),
                            &object.head().name,
                        );
                        self.take(reader, &key, &decode(&object, &resource), is_full, &mut memo)
                            .await;
                    }
                }
                Err(error) => {
                    let why = format!("cannot list {}: {error}", resource.plural);
                    self.live.unreadable.insert(kind, Unreadable::Unknown(why.into()));
                }
            }
        }
    }

    /// Like [`survey`](Self::survey), for so few objects that the planner had better ask for each.
    pub fn mark_all_unread(&mut self, reader: &ObjectReader) {
        self.needs(reader);
        for item in reader.loaded.contents().flat_map(|content| content.items()) {
            self.live.outdate(&item.key);
        }
    }

    async fn judge(
        &mut self,
        reader: &ObjectReader,
        key: &Key,
        object: &Value,
        is_full: bool,
        memo: &mut Memo,
    ) -> Option<trimtab_object::live::Verdict> {
        match reader.judge(key, object, is_full, memo).await {
            Ok(Judged { verdict, in_doubt }) => {
                self.doubts.remove(key);
                self.doubts.extend(in_doubt.then(|| key.clone()));
                let was_waiting =
                    matches!(self.live.seen(key), Seen::Present(old) if !old.readiness.is_ready());
                self.has_progressed |= was_waiting && verdict.readiness.is_ready();
                Some(verdict)
            }
            Err(why) => {
                self.live.unknown(key, why);
                None
            }
        }
    }

    async fn take(
        &mut self,
        reader: &ObjectReader,
        key: &Key,
        object: &Value,
        is_full: bool,
        memo: &mut Memo,
    ) {
        if let Some(verdict) = self.judge(reader, key, object, is_full, memo).await {
            self.live.found(key, verdict);
        }
    }

    pub async fn read(&mut self, reader: &ObjectReader, reads: Vec<Read>) {
        inspect::find_owners(reader, &reads, &mut self.live).await;
        let mut by_object = HashMap::<Key, HashSet<Read>>::new();
        for read in reads {
            if let Some(key) = read.key() {
                by_object.entry(key.clone()).or_default().insert(read);
            }
        }
        let get = |(key, reads): (Key, HashSet<Read>)| async move {
            let reply = reader.get(&key).await;
            let mut answers = Vec::new();
            if let Ok(Some(object)) = &reply {
                for read in &reads {
                    answers
                        .extend(inspect::answer(reader, read, &reader.items(&key), object).await);
                }
            }
            (key, reads, reply, answers)
        };
        let gets = Vec::from_iter(by_object.into_iter().map(get));
        let mut replies = stream::iter(gets).buffer_unordered(CONCURRENCY.get());
        let mut memo = Memo::default();
        while let Some((key, reads, reply, answers)) = replies.next().await {
            for answer in answers {
                answer.within(&reader.surroundings).record(&mut self.live);
            }
            let uid = reply
                .as_ref()
                .map(|found| found.as_ref().map(|object| object.text("metadata.uid")));
            for read in reads {
                if let Read::Run(_, run) = read
                    && uid.is_ok_and(|uid| uid != Some(&run))
                {
                    self.live.vanished(&key, run);
                }
            }
            match reply {
                Ok(Some(object)) => self.take(reader, &key, &object, true, &mut memo).await,
                Ok(None) => self.live.absent(&key),
                Err(why) => self.live.unknown(&key, why),
            }
        }
    }

    /// Sets what is polled. Returns what is due now, and when the next one is.
    pub fn schedule(&mut self, polls: Vec<Read>) -> (Vec<Read>, Option<Instant>) {
        let now = Instant::now();
        let mut old = std::mem::take(&mut self.polls);
        let mut due = Vec::new();
        for read in polls.into_iter().chain(self.doubts.iter().cloned().map(Read::Object)) {
            let (mut count, mut at) = old.remove(&read).unwrap_or_else(|| (1, now + POLL.after(1)));
            if at <= now {
                (count, at) = (count + 1, now + POLL.after(count + 1));
                due.push(read.clone());
            }
            self.polls.entry(read).or_insert((count, at));
        }
        (due, self.polls.values().map(|(_, at)| *at).min())
    }

    /// Takes in what a write did.
    pub async fn absorb(&mut self, reader: &ObjectReader, effects: Vec<(Change, Effect)>) {
        let now = Timestamp::now();
        let mut memo = Memo::default();
        let mut has_deleted = false;
        for (change, effect) in effects {
            let item = &change.item;
            let key = &change.item.key;
            has_deleted |= change.verb == Verb::Delete;
            match effect {
                Effect::Stored { object, is_full, .. }
                    if matches!(change.verb, Verb::Create | Verb::Update | Verb::Adopt) =>
                {
                    if let Some(verdict) =
                        self.judge(reader, key, &object, is_full, &mut memo).await
                    {
                        self.live.wrote(key, verdict, change.repair, item.manifest.digest, now);
                    }
                }
                Effect::Stored { object, is_full, .. } => {
                    self.take(reader, key, &object, is_full, &mut memo).await
                }
                Effect::Gone => self.live.absent(key),
                Effect::Stale => self.live.outdate(key),
                Effect::Failed(fault) => {
                    self.doubts_catalog |= fault.kind == FaultKind::Missing;
                    let patience = match fault.kind {
                        // The API server takes a moment to use a changed CRD, or a new binding.
                        FaultKind::Malformed | FaultKind::Invalid
                            if item.rank == Rank::OwnResource =>
                        {
                            4
                        }
                        FaultKind::Malformed if !item.manifest.rules.built_in => 1,
                        // It reloads its admission policies once a second.
                        FaultKind::Refused if Denial::in_message(&fault.message).is_some() => 4,
                        FaultKind::Refused => 2,
                        _ => 0,
                    };
                    self.live.failed(key, item.manifest.digest, fault, patience, now);
                }
            }
        }
        // What was deleted may have been the autoscaler.
        if has_deleted {
            self.live.outdate_if(|_, verdict| verdict.autoscaled);
        }
    }
}

fn decode(object: &RawObject, resource: &ApiResource) -> Value {
    let mut object: Value = object.decode().unwrap_or_default();
    // The items of a list of a built-in kind leave it out.
    trimtab_object::json::map_at(&mut object, &[])
        .insert("apiVersion".to_owned(), resource.api_version.clone().into());
    object
}
