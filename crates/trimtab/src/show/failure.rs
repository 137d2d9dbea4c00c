//! What `-o json` and `-o yaml` print when a rollout fails or is refused.

use serde::Serialize;
use trimtab_input as input;
use trimtab_release::{Error, Status};

#[derive(Serialize)]
enum Outcome {
    /// Nothing was changed.
    Refused,
    Failed,
}

#[derive(Serialize)]
enum Reason {
    InvalidInput,
    CheckFailed,
    StalePlan,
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
    outcome: Outcome,
    error: Why,
    #[serde(flatten)]
    status: Option<&'a Status>,
}

impl<'a> Failure<'a> {
    pub(crate) fn new(error: &'a anyhow::Error) -> Self {
        let (outcome, reason, status) = match error.downcast_ref() {
            None if error.is::<input::Error>() => (Outcome::Refused, Reason::InvalidInput, None),
            Some(Error::Input(_)) => (Outcome::Refused, Reason::InvalidInput, None),
            Some(Error::Refused(_)) => (Outcome::Refused, Reason::CheckFailed, None),
            Some(Error::Stale(_)) => (Outcome::Refused, Reason::StalePlan, None),
            Some(Error::NotFound(_)) => (Outcome::Failed, Reason::NotFound, None),
            Some(Error::Request(..)) => (Outcome::Failed, Reason::RequestFailed, None),
            Some(Error::Superseded(_)) => (Outcome::Failed, Reason::Superseded, None),
            Some(Error::TimedOut(_)) => (Outcome::Failed, Reason::TimedOut, None),
            Some(Error::Stuck { status, .. }) => (Outcome::Failed, Reason::Stuck, Some(&**status)),
            _ => (Outcome::Failed, Reason::Other, None),
        };
        Self { outcome, error: Why { reason, message: format!("{error:#}") }, status }
    }
}
