//! How a request can fail.

use kube::core::Status;

/// Why a request failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The API server refused. Its message may quote what was sent.
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    /// No whole answer came. A write may or may not have happened.
    #[error("no answer from the API server: {0}")]
    Unreachable(String),
    /// The answer was not what was expected. It is not quoted, since it may hold secrets.
    #[error("the API server's answer is not a valid {0}")]
    Undecodable(&'static str),
}

impl Error {
    /// The HTTP status of a refusal.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// The API server's account of a refusal.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the object, or its whole resource, was not found.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the request was not allowed.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Whether the object exists already, or has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether a create was refused because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|details| {
            details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
        })
    }

    pub(super) fn unreachable(error: impl std::error::Error) -> Self {
        Self::Unreachable(root_cause(&error))
    }

    pub(super) fn timed_out() -> Self {
        Self::Unreachable("the request timed out".to_owned())
    }
}

/// The outer layers say only "client error", and the innermost says what happened.
pub(super) fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |cause| cause.source()).last().unwrap_or(error).to_string()
}

pub(super) fn undecodable<T>() -> Error {
    Error::Undecodable(std::any::type_name::<T>().rsplit("::").next().unwrap_or_default())
}
