//! The task that polls a sync's repository. It makes no request to the cluster.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, task::JoinSet};
use trimtab_kit::Backoff;
use trimtab_object::backoff::jitter;

use crate::{
    api::StackSync,
    git::{Commit, Remote},
    reconciler::Trigger,
};

/// After a failure, unless the interval is shorter.
const RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));

/// What has the repository polled at once when it changes. An approval, a resumption or a new mode must not
/// let a commit go ahead that git has taken back since the last poll.
#[derive(Clone, PartialEq)]
pub(crate) struct Prompt {
    /// The latest request to fetch.
    pub(crate) request: Option<String>,
    generation: Option<i64>,
    is_paused: bool,
}

impl Prompt {
    pub(crate) fn of(sync: &StackSync) -> Self {
        Self {
            request: sync.request().map(str::to_owned),
            generation: sync.metadata.generation,
            is_paused: sync.is_paused(),
        }
    }

    /// Whether it is about the sync as that is now, whatever has been requested since.
    pub(crate) fn is_about(&self, sync: &StackSync) -> bool {
        *self == Self { request: self.request.clone(), ..Self::of(sync) }
    }
}

/// What one look at the repository has found.
#[derive(Clone)]
pub(crate) struct Poll {
    /// The latest that came before it.
    pub(crate) prompt: Prompt,
    pub(crate) found: Result<Arc<Commit>, String>,
}

impl Poll {
    fn says_the_same_as(&self, other: &Self) -> bool {
        let id = |poll: &Self| {
            poll.found
                .as_ref()
                .map(|commit| (commit.id.clone(), commit.refusal.is_some()))
                .map_err(String::clone)
        };
        self.prompt == other.prompt && id(self) == id(other)
    }
}

/// It stops when it is dropped.
pub(crate) struct Source {
    requests: watch::Sender<Prompt>,
    latest: watch::Receiver<Option<Poll>>,
    _task: JoinSet<()>,
}

impl Source {
    /// `trigger` is pulled whenever a poll finds something else than the last one.
    pub(crate) fn start(
        mut remote: Remote,
        interval: Duration,
        prompt: Prompt,
        trigger: Trigger,
    ) -> Self {
        let (requests, mut requested) = watch::channel(prompt);
        let (results, latest) = watch::channel(None::<Poll>);
        let polling = async move {
            let mut failures = 0;
            loop {
                let prompt = requested.borrow_and_update().clone();
                let poll = Poll { prompt, found: remote.latest().await };
                failures = if poll.found.is_ok() { 0 } else { failures + 1 };
                if !results
                    .send_replace(Some(poll.clone()))
                    .is_some_and(|last| last.says_the_same_as(&poll))
                {
                    trigger.pull();
                }
                let delay =
                    if failures == 0 { interval } else { interval.min(RETRY.after(failures)) };
                if let Ok(Err(_)) =
                    tokio::time::timeout(jitter(delay, fastrand::f64()), requested.changed()).await
                {
                    return;
                }
            }
        };
        Self { requests, latest, _task: JoinSet::from_iter([polling]) }
    }

    /// Polls at once, if this prompt is a new one.
    pub(crate) fn request(&self, prompt: &Prompt) {
        self.requests.send_if_modified(|known| std::mem::replace(known, prompt.clone()) != *prompt);
    }

    /// `None` until the first poll has ended.
    pub(crate) fn latest(&self) -> Option<Poll> {
        self.latest.borrow().clone()
    }
}
