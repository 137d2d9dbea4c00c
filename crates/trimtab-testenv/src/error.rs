//! What can go wrong while setting up a test's servers.

use std::path::PathBuf;

type Source = Box<dyn std::error::Error + Send + Sync>;

/// A server could not be found, started or reached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A program is not where it was looked for.
    #[error("{program} is not in {place}: {advice}")]
    #[non_exhaustive]
    Missing {
        /// The program's name.
        program: &'static str,
        /// Where it was looked for.
        place: String,
        /// What to do about it.
        advice: &'static str,
    },
    /// A server exited, or did not become ready in time.
    #[error("a server did not start. The end of {}:\n{tail}", log.display())]
    #[non_exhaustive]
    NotStarted {
        /// The server's log.
        log: PathBuf,
        /// Its last lines.
        tail: String,
    },
    /// A request to the control plane failed.
    #[error("a request to the test control plane failed")]
    Kube(#[from] kube::Error),
    /// Anything else.
    #[error("could not {doing}")]
    #[non_exhaustive]
    Other {
        /// What was being done.
        doing: String,
        /// Why it failed.
        source: Source,
    },
}

pub(crate) trait Doing<T> {
    fn doing(self, doing: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<Source>> Doing<T> for Result<T, E> {
    fn doing(self, doing: impl Into<String>) -> Result<T, Error> {
        self.map_err(|source| Error::Other { doing: doing.into(), source: source.into() })
    }
}
