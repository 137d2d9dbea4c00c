//! The task that polls a sync's repository. It makes no request to the cluster.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, task::JoinSet};
use trimtab_kit::Backoff;
use trimtab_object::backoff::jitter;

use crate::{
    git::{Commit, Remote},
    reconciler::Trigger,
};

/// After a failure, unless the interval is shorter.
const RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));

/// What one look at the repository has found.
#[derive(Clone)]
pub(crate) struct Poll {
    /// The latest request to fetch that came before it.
    pub(crate) request: Option<String>,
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
        self.request == other.request && id(self) == id(other)
    }
}

/// It stops when it is dropped.
pub(crate) struct Source {
    requests: watch::Sender<Option<String>>,
    latest: watch::Receiver<Option<Poll>>,
    _task: JoinSet<()>,
}

impl Source {
    /// `trigger` is pulled whenever a poll finds something else than the last one.
    pub(crate) fn start(
        mut remote: Remote,
        interval: Duration,
        request: Option<&str>,
        trigger: Trigger,
    ) -> Self {
        let (requests, mut requested) = watch::channel(request.map(str::to_owned));
        let (results, latest) = watch::channel(None::<Poll>);
        let polling = async move {
            let mut failures = 0;
            loop {
                let request = requested.borrow_and_update().clone();
                let poll = Poll { request, found: remote.latest().await };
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

    /// Polls at once, if this request is a new one.
    pub(crate) fn request(&self, request: Option<&str>) {
        self.requests.send_if_modified(|known| {
            let is_new = known.as_deref() != request;
            *known = request.map(str::to_owned);
            is_new
        });
    }

    /// `None` until the first poll has ended.
    pub(crate) fn latest(&self) -> Option<Poll> {
        self.latest.borrow().clone()
    }
}
