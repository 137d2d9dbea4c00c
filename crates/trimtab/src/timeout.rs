//! `--timeout`, for the parts of a command that the library does not limit itself.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use trimtab_release::Wait;

pub(crate) const SERVER: &str = "the connection to the API server";

/// The time that a command has, from its start.
#[derive(Clone, Copy)]
pub(crate) struct Timeout {
    started: Instant,
    length: Duration,
}

impl Timeout {
    pub(crate) fn start(length: Duration) -> Self {
        Self { started: Instant::now(), length }
    }

    /// The same length, from now. The time that someone takes to answer a question does not count.
    pub(crate) fn restarted(self) -> Self {
        Self::start(self.length)
    }

    pub(crate) fn deadline(self) -> Instant {
        self.started + self.length.min(Duration::from_secs(1 << 30))
    }

    pub(crate) fn wait(self) -> Wait {
        Wait::Since(self.started, self.length)
    }

    /// Runs `work` until the time is up, and a moment more, in which it may give a better reason.
    pub(crate) async fn bound<T, E: Into<anyhow::Error>>(
        self,
        awaited: &str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let end = self.deadline() + Duration::from_millis(500);
        let outcome = tokio::time::timeout_at(end.into(), work).await;
        let late = |_| anyhow!("timed out after {:?}, while waiting for {awaited}", self.length);
        outcome.map_err(late)?.map_err(Into::into)
    }
}
