//! What `-o json` and `-o yaml` print when a rollout fails or is refused.

use serde::Serialize;
use trimtab_input as input;
use trimtab_release::{Error, Status};

#[derive(Serialize)]
enum FailureKind {
    /// Nothing was changed.
    Refused,
    Failed,
}

#[derive(Serialize)]
enum Reason {
    InvalidInput,
    CheckFailed,
    StalePlan,
    Held,
    NotFound,
    RequestFailed,
    Superseded,
    TimedOut,
    Stuck,
    Other,
}

#[derive(Serialize)]
struct Why {
    reason: Reason,
    message: String,
}

#[derive(Serialize)]
pub(crate) struct Failure<'a> {
    outcome: FailureKind,
    error: Why,
    #[serde(flatten)]
    status: Option<&'a Status>,
}

impl<'a> Failure<'a> {
    pub(crate) fn new(error: &'a anyhow::Error) -> Self {
        let (outcome, reason, status) = match error.downcast_ref() {
            None if error.is::<input::Error>() => {
                (FailureKind::Refused, Reason::InvalidInput, None)
            }
            Some(Error::Input(_)) => (FailureKind::Refused, Reason::InvalidInput, None),
            Some(Error::Refused(_)) => (FailureKind::Refused, Reason::CheckFailed, None),
            Some(Error::Stale(_)) => (FailureKind::Refused, Reason::StalePlan, None),
            Some(Error::Held { .. }) => (FailureKind::Failed, Reason::Held, None),
            Some(Error::NotFound(_)) => (FailureKind::Failed, Reason::NotFound, None),
            Some(Error::Request(..)) => (FailureKind::Failed, Reason::RequestFailed, None),
            Some(Error::Superseded(_)) => (FailureKind::Failed, Reason::Superseded, None),
            Some(Error::TimedOut(_)) => (FailureKind::Failed, Reason::TimedOut, None),
            Some(Error::Stuck { status, .. }) => {
                (FailureKind::Failed, Reason::Stuck, Some(&**status))
            }
            _ => (FailureKind::Failed, Reason::Other, None),
        };
        Self { outcome, error: Why { reason, message: format!("{error:#}") }, status }
    }
}
