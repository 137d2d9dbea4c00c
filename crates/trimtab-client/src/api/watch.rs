//! List, then watch, for ever.
//!
//! kube's watcher is not used because a cache that also takes in the replies to its own writes
//! needs the list's `resourceVersion`, and because objects should stay undecoded until needed.
//!
//! A dead connection looks like a quiet cluster, and behind a proxy TCP cannot tell them apart. So
//! the server is asked to end each watch soon, and a watch that it does not end is dead.

use std::time::Duration;

use futures::{Stream, stream};
use http_body_util::BodyExt;
use kube::{Client, client::Body, core::Status};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use trimtab_object::{
    ResourceVersion,
    backoff::{Backoff, jitter},
    delay::Delay,
};

use super::{Error, Failures, HealthCheck, Query, RawObject};

/// After a dead watch, so that the next one soon shows whether it works.
const LENGTH_IN_DOUBT: Duration = Duration::from_secs(5);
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
    /// The watch is not current. It lists again by itself, right after this event.
    ///
    /// The cause may be a restore of etcd, which takes versions back. So that list is newer than
    /// whatever was known before this event, even if its versions are lower.
    Failed(Error),
}

impl Query {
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
        events(self, client, listed)
    }
}

fn events(
    query: Query,
    client: Client,
    listed: Option<ResourceVersion>,
) -> impl Stream<Item = Event> + Send + 'static {
    let report = query.report.as_ref().map(|(health, failures)| (health.check(), *failures));
    let watcher = Watcher { query, client, failures: 0, is_in_doubt: false, report };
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
    /// Whether a watch has died, and none has delivered anything since.
    is_in_doubt: bool,
    report: Option<(HealthCheck, Failures)>,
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
        let next = match state {
            State::Unlisted => (self.query.list(&self.client).await).map(|(objects, version)| {
                (Some(Event::Listed(objects, version.clone())), State::Closed(version))
            }),
            State::Closed(version) => {
                self.open(&version).await.map(|lines| (None, State::Open(version, lines)))
            }
            State::Open(version, lines) => self.read(version, lines).await,
        };
        let error = match next {
            Ok(next) => return next,
            Err(error) => error,
        };
        // 410 says only that the version is too old to go on from.
        let error = Some(error).filter(|error| error.code() != Some(410));
        if let Some(error) = &error {
            self.report(error);
        }
        self.back_off().await;
        (error.map(Event::Failed), State::Unlisted)
    }

    /// Waits before the next try. After the first failure there is no wait.
    async fn back_off(&mut self) {
        if self.failures > 0 {
            sleep(RETRY.after(self.failures)).await;
        }
        self.failures += 1;
    }

    fn report(&self, error: &Error) {
        match &self.report {
            Some((check, Failures::Unanswered)) if !matches!(error, Error::Unreachable(_)) => {
                check.pass()
            }
            Some((check, Failures::AllButUnserved)) if error.is_not_found() => check.pass(),
            Some((check, _)) => {
                check.fail(&format!("cannot watch {}: {error}", self.query.resource()));
            }
            None => {}
        }
    }

    fn works(&mut self) {
        self.is_in_doubt = false;
        if let Some((check, _)) = &self.report {
            check.pass();
        }
    }

    async fn open(&mut self, version: &ResourceVersion) -> Result<Lines, Error> {
        let longest = if self.is_in_doubt { LENGTH_IN_DOUBT } else { Duration::MAX };
        let length = jitter(Delay::Watch.length().min(longest), fastrand::f64());
        let opened = Instant::now();
        let call = self.query.watch_call(version, length);
        let response = timeout(Delay::WatchStart.length(), call.open(&self.client)).await;
        let body = response.map_err(|_| Error::timed_out())??.into_body();
        if !self.is_in_doubt {
            self.works();
        }
        Ok(Lines { body, buffer: Vec::new(), start: 0, opened, end: opened + length })
    }

    async fn read(
        &mut self,
        version: ResourceVersion,
        mut lines: Lines,
    ) -> Result<(Option<Event>, State), Error> {
        let line = lines.next().await.map(|line| line.map(serde_json::from_slice::<Line>));
        let lasted = lines.opened.elapsed() > Duration::from_secs(1);
        if lasted {
            self.failures = 0;
        }
        let was_in_doubt = std::mem::replace(&mut self.is_in_doubt, line.is_err());
        let line = line?;
        if was_in_doubt {
            self.works();
        }
        let Some(line) = line else {
            if !lasted {
                self.back_off().await;
            }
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
    /// When the server was asked to end the watch.
    end: Instant,
}

impl Lines {
    /// `None` once the server has ended the body.
    async fn next(&mut self) -> Result<Option<&[u8]>, Error> {
        let mut searched = self.start;
        loop {
            if let Some(length) = self.buffer[searched..].iter().position(|&byte| byte == b'\n') {
                let start = std::mem::replace(&mut self.start, searched + length + 1);
                return Ok(Some(&self.buffer[start..self.start]));
            }
            // A new buffer, so that one large object does not hold its memory for good.
            if self.start > 0 {
                self.buffer = self.buffer.split_off(std::mem::take(&mut self.start));
            }
            searched = self.buffer.len();
            // A reader that is behind finds the end late, with the connection alive.
            let frame = timeout_at(
                self.end.max(Instant::now()) + Delay::WatchEnd.length(),
                self.body.frame(),
            )
            .await;
            let frame = frame
                .map_err(|_| Error::Unreachable("the connection has gone silent".to_owned()))?;
            let Some(frame) = frame.transpose().map_err(Error::unreachable)? else {
                return Ok(None);
            };
            self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    }
}
