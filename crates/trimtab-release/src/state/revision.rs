//! What has become of one revision.

use std::fmt;

use trimtab_object::conditions::Reason;
use trimtab_rollout::{api::Ready, names::record};

use super::State;
use crate::status::RevisionStatus;

/// A revision in a word or two, as a history prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RevisionState {
    /// It is the newest and has not completed, so it has the release's state.
    Unfinished(State),
    /// It is the last that completed. If it is also the newest, it has the release's state, unless that is `Ready`.
    Serving(Option<State>),
    Failed,
    /// A later one has taken its place, whether or not it had completed.
    Superseded,
    /// It had completed, and nothing of it is left to remove.
    Archived,
}

impl RevisionState {
    /// `of_release` is given for the newest revision.
    pub fn of(revision: &RevisionStatus, of_release: Option<State>) -> Self {
        let has_failed = (revision.failure.as_ref())
            .is_some_and(|why| !why.starts_with(record::SUPERSEDED_WHILE));
        match of_release {
            _ if revision.is_serving => {
                Self::Serving(of_release.filter(|state| *state != State::Ready))
            }
            Some(state) => Self::Unfinished(state),
            None if has_failed => Self::Failed,
            None if revision.completed_at.is_some() && revision.has(Ready::Archived) => {
                Self::Archived
            }
            None => Self::Superseded,
        }
    }
}

impl fmt::Display for RevisionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfinished(state) => write!(f, "{state}"),
            Self::Serving(Some(state)) => write!(f, "Serving,{state}"),
            Self::Serving(None) => f.write_str("Serving"),
            Self::Failed | Self::Superseded | Self::Archived => fmt::Debug::fmt(self, f),
        }
    }
}

impl RevisionStatus {
    pub(crate) fn has(&self, reason: Ready) -> bool {
        self.reason == reason.as_str()
    }

    /// What is in the way of removing it, once a later revision has taken its place.
    pub fn leftovers(&self) -> Option<&str> {
        let reasons = [Ready::Archiving, Ready::ObjectsInUse, Ready::DataLossHeld];
        let is_retiring =
            self.object_counts.is_none() && reasons.into_iter().any(|reason| self.has(reason));
        is_retiring.then_some(&self.detail)
    }
}
