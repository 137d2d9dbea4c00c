//! List, then watch, for ever.
//!
//! kube's watcher is not used because a cache that also takes in the replies to its own writes
//! needs the list's `resourceVersion`, and because objects should stay undecoded until needed.

use std::time::Duration;

use futures::{Stream, stream};
use http_body_util::BodyExt;
use kube::{Client, client::Body, core::Status};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Call, Collection, Error, RawObject, ResourceVersion, call::METADATA_LIST};
use crate::{Backoff, backoff::jitter};

const PAGE: &str = "500";
const WATCH_LENGTH: Duration = Duration::from_secs(600);
/// A connection can die in silence, so one that outlasts what was asked for is given up.
const WATCH_GRACE: Duration = Duration::from_secs(15);
const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));

/// What a watch reports. The first event is `Listed` or `Failed`, and so is the one after `Failed`.
#[derive(Debug)]
pub enum Event {
    /// Every object at this version. Any other is gone, though no event may have said so.
    Listed(Vec<RawObject>, ResourceVersion),
    /// An object was added or changed.
    Changed(RawObject),
    /// An object was deleted, or stopped matching the selectors. This is its last matching state.
    Removed(RawObject),
    /// The watch is not current. It tries again by itself.
    Failed(Error),
}

/// Which objects to list or watch.
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    collection: Collection,
    selectors: Vec<(&'static str, String)>,
    metadata_only: bool,
    changes_only: bool,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMeta,
    items: Option<Vec<RawObject>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: ResourceVersion,
    r#continue: String,
}

impl Query {
    /// All of `collection`, whole.
    pub fn new(collection: Collection) -> Self {
        Self {
            collection,
            selectors: Vec::new(),
            metadata_only: false,
            changes_only: false,
            user: None,
        }
    }

    /// Only the objects that match this label selector.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.selectors.push(("labelSelector", selector.into()));
        self
    }

    /// Only the objects that match this field selector.
    pub fn fields(mut self, selector: impl Into<String>) -> Self {
        self.selectors.push(("fieldSelector", selector.into()));
        self
    }

    /// Only each object's metadata, which includes `managedFields`.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// See [`Call::as_user`].
    pub fn as_user(self, user: Option<&str>) -> Self {
        Self { user: user.map(str::to_owned), ..self }
    }

    /// Lists come back empty, so that following a large collection takes no memory.
    pub(crate) fn changes_only(self) -> Self {
        Self { changes_only: true, ..self }
    }

    fn call(&self) -> Call {
        let list = self.collection.list().as_user(self.user.as_deref());
        self.selectors.iter().fold(list, |call, (name, it)| call.param(name, it))
    }

    /// Reads the objects as they are now, a page at a time.
    pub async fn list(&self, client: &Client) -> Result<(Vec<RawObject>, ResourceVersion), Error> {
        let mut objects = Vec::new();
        let version = self.for_each(client, |object| objects.push(object)).await?;
        Ok((objects, version))
    }

    /// Like [`list`](Self::list), but holds only one page in memory.
    pub async fn for_each(
        &self,
        client: &Client,
        mut visit: impl FnMut(RawObject),
    ) -> Result<ResourceVersion, Error> {
        let mut first = self.call().param("limit", if self.changes_only { "1" } else { PAGE });
        if self.metadata_only {
            first = first.accept(METADATA_LIST);
        }
        let mut call = first.clone();
        loop {
            let Page { metadata, items } = call.send(client).await?.json()?;
            items.into_iter().flatten().filter(|_| !self.changes_only).for_each(&mut visit);
            if self.changes_only || metadata.r#continue.is_empty() {
                return Ok(metadata.resource_version);
            }
            call = first.clone().param("continue", &metadata.r#continue);
        }
    }

    /// Follows the objects. The stream never ends, and backs off by itself.
    pub fn watch(self, client: Client) -> impl Stream<Item = Event> + Send + 'static {
        self.watch_from(client, None)
    }

    /// Like [`watch`](Self::watch). Given the version of a [`list`](Self::list), it goes on from
    /// there, and its first event may be a change.
    pub fn watch_from(
        self,
        client: Client,
        listed: Option<ResourceVersion>,
    ) -> impl Stream<Item = Event> + Send + 'static {
        let watcher = Watcher { query: self, client, failures: 0 };
        stream::unfold(
            (watcher, listed.map_or(State::Unlisted, State::Closed)),
            |(mut watcher, mut state)| async move {
                loop {
                    let event;
                    (event, state) = watcher.step(state).await;
                    if let Some(event) = event {
                        return Some((event, (watcher, state)));
                    }
                }
            },
        )
    }
}

enum State {
    Unlisted,
    Closed(ResourceVersion),
    Open(ResourceVersion, Lines),
}

struct Watcher {
    query: Query,
    client: Client,
    /// Failures and short-lived watches since the last one that worked.
    failures: u32,
}

#[derive(Deserialize)]
struct Line {
    r#type: LineType,
    object: RawObject,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum LineType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl Watcher {
    async fn step(&mut self, state: State) -> (Option<Event>, State) {
        if self.failures > 0 && !matches!(state, State::Open(..)) {
            sleep(RETRY.after(self.failures)).await;
        }
        let next = match state {
            State::Unlisted => (self.query.list(&self.client).await).map(|(objects, version)| {
                (Some(Event::Listed(objects, version.clone())), State::Closed(version))
            }),
            State::Closed(version) => {
                self.open(&version).await.map(|lines| (None, State::Open(version, lines)))
            }
            State::Open(version, lines) => self.read(version, lines).await,
        };
        next.unwrap_or_else(|error| {
            self.failures += 1;
            // 410 says only that the version is too old to go on from.
            ((error.code() != Some(410)).then_some(Event::Failed(error)), State::Unlisted)
        })
    }

    async fn open(&self, version: &ResourceVersion) -> Result<Lines, Error> {
        let length = jitter(WATCH_LENGTH, fastrand::f64());
        let opened = Instant::now();
        let mut call = (self.query.call().param("watch", "true"))
            .param("allowWatchBookmarks", "true")
            .param("resourceVersion", version.as_str())
            .param("timeoutSeconds", &length.as_secs().to_string());
        if self.query.metadata_only {
            call = call.metadata_only();
        }
        let response = timeout_at(opened + WATCH_GRACE * 4, call.open(&self.client)).await;
        let body = response.map_err(|_| Error::timed_out())??.into_body();
        Ok(Lines {
            body,
            buffer: Vec::new(),
            start: 0,
            opened,
            deadline: opened + length + WATCH_GRACE,
        })
    }

    async fn read(
        &mut self,
        version: ResourceVersion,
        mut lines: Lines,
    ) -> Result<(Option<Event>, State), Error> {
        let line = lines.next().await.map(serde_json::from_slice::<Line>);
        let lasted = lines.opened.elapsed() > Duration::from_secs(1);
        if lasted {
            self.failures = 0;
        }
        let Some(line) = line else {
            self.failures += u32::from(!lasted);
            return Ok((None, State::Closed(version)));
        };
        let Line { r#type, object } = line.map_err(|_| Error::Undecodable("watch event"))?;
        let state = State::Open(object.head().resource_version.clone(), lines);
        match r#type {
            LineType::Added | LineType::Modified => Ok((Some(Event::Changed(object)), state)),
            LineType::Deleted => Ok((Some(Event::Removed(object)), state)),
            LineType::Bookmark => Ok((None, state)),
            LineType::Error => Err(Error::Refused(object.decode::<Status>()?.boxed())),
        }
    }
}

/// The lines of a watch's body.
struct Lines {
    body: Body,
    buffer: Vec<u8>,
    /// Where the next line begins.
    start: usize,
    opened: Instant,
    deadline: Instant,
}

impl Lines {
    /// `None` once the body ends, for whatever reason: the watch goes on from its last version.
    async fn next(&mut self) -> Option<&[u8]> {
        let mut searched = self.start;
        loop {
            if let Some(length) = self.buffer[searched..].iter().position(|&byte| byte == b'\n') {
                let start = std::mem::replace(&mut self.start, searched + length + 1);
                return Some(&self.buffer[start..self.start]);
            }
            // A new buffer, so that one large object does not hold its memory for good.
            if self.start > 0 {
                self.buffer = self.buffer.split_off(std::mem::take(&mut self.start));
            }
            searched = self.buffer.len();
            let frame = timeout_at(self.deadline, self.body.frame()).await.ok()??.ok()?;
            self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    }
}
