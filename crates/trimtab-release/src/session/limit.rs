//! The time that a call may take, from its first request to its last.

use std::time::Duration;

use kube::Client;
use tokio::time::{Instant, timeout, timeout_at};
use trimtab_client::{api, api::Call};

use trimtab_rollout::api::FailFast;

use crate::call::Error;

/// The time limit of a call that only writes, and does not wait for readiness.
const NO_WAIT_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a call may spend, once its time is up, to find out why.
pub(crate) const TO_EXPLAIN: Duration = Duration::from_secs(2);

/// How long a call waits for the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Until the work is done, but no longer than this, for the whole call.
    For(Duration),
    /// Like `ForWrites`, for five minutes.
    No,
    /// Only until a controller can carry on with the work. With no controller, the call waits until
    /// every object is written or pruned. The time is as for `Since`.
    ForWrites(std::time::Instant, Duration),
    /// Like `For`, for a caller whose time began earlier, as when it first rendered a chart.
    Since(std::time::Instant, Duration),
}

/// A [`Wait`] that has begun.
#[derive(Clone, Copy)]
pub struct Limit {
    pub(crate) deadline: Instant,
    pub(crate) length: Duration,
    /// Whether the call waits for readiness.
    pub(crate) waits: bool,
    /// The call's own flag, in place of the release's rule.
    pub(crate) fail_fast: Option<FailFast>,
}

impl From<Duration> for Wait {
    fn from(length: Duration) -> Self {
        Self::For(length)
    }
}

impl Wait {
    /// The same time, for a call that does not wait for readiness.
    #[must_use]
    pub fn for_writes(self) -> Self {
        match self {
            Self::For(length) => Self::ForWrites(std::time::Instant::now(), length),
            Self::Since(start, length) => Self::ForWrites(start, length),
            Self::No | Self::ForWrites(..) => self,
        }
    }

    /// Starts the clock.
    pub fn begin(self) -> Limit {
        match self {
            Self::For(length) => Limit::until_ready(Instant::now(), length),
            Self::Since(start, length) => Limit::until_ready(start.into(), length),
            Self::ForWrites(start, length) => Limit::until_written(start.into(), length),
            Self::No => Limit::until_written(Instant::now(), NO_WAIT_TIMEOUT),
        }
    }
}

impl Limit {
    fn until_ready(start: Instant, length: Duration) -> Self {
        let deadline = start.checked_add(length).unwrap_or(start + Duration::from_secs(1 << 30));
        Self { deadline, length, waits: true, fail_fast: None }
    }

    fn until_written(start: Instant, length: Duration) -> Self {
        Self { waits: false, ..Self::until_ready(start, length) }
    }

    /// The same time again, from now.
    pub(crate) fn again(self) -> Self {
        Self { waits: self.waits, ..Self::until_ready(Instant::now(), self.length) }
    }

    /// Runs `work` until the time is up. `doing` completes "it was still".
    pub async fn bound<T>(
        self,
        client: &Client,
        doing: &str,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let Ok(outcome) = timeout_at(self.deadline, work).await else {
            let why = silence(client).await.unwrap_or_else(|| format!("it was still {doing}"));
            return Err(Error::TimedOut(self.explain(&why)));
        };
        outcome
    }

    pub(crate) fn explain(self, why: &str) -> String {
        format!("timed out after {:?}: {why}", self.length)
    }
}

/// What is wrong with the connection, if the API server does not answer.
pub(crate) async fn silence(client: &Client) -> Option<String> {
    match timeout(TO_EXPLAIN, Call::get("/version").send(client)).await {
        Err(_) => Some("the connection to the API server has gone silent".to_owned()),
        Ok(Err(api::Error::Unreachable(why))) => {
            Some(format!("the connection to the API server fails: {why}"))
        }
        Ok(_) => None,
    }
}
