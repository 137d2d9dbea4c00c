//! Why a step does not run.

use std::{borrow::Cow, fmt};

use crate::{Policy, StepId};

/// Why a step may not run now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hold {
    /// The plan is only to be looked at.
    Observing,
    /// Someone has paused all writes.
    Paused,
    /// This policy forbids the step's action.
    Policy(Policy),
    /// The approval is missing, or is for another plan.
    NotApproved,
    /// Something has to happen first: `phase config`.
    Waiting(Cow<'static, str>),
    /// A step that this one depends on is held.
    Dependency(StepId),
    /// The step would lose data, and that has not been allowed.
    DataLoss,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Observing => f.write_str("observing only"),
            Self::Paused => f.write_str("paused"),
            Self::Policy(policy) => write!(f, "forbidden by the policy {}", policy.as_str()),
            Self::NotApproved => f.write_str("not approved"),
            Self::DataLoss => f.write_str("it would lose data"),
            Self::Waiting(what) => write!(f, "waiting for {what}"),
            Self::Dependency(id) => write!(f, "waiting for the held step {id}"),
        }
    }
}
