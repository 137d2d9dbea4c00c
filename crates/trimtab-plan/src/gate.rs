//! The one place that decides whether a step may run now.

use std::{borrow::Cow, collections::HashSet, fmt, str::FromStr};

use crate::{Action, PlanHash, Step, StepId};

/// Which actions are allowed on a target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Everything.
    #[default]
    Default,
    /// Create and update, but never delete.
    ObserveCreateUpdate,
    /// Only delete.
    ObserveDelete,
    /// Nothing.
    Observe,
}

impl Policy {
    /// Whether the policy allows `action`.
    pub fn allows(self, action: Action) -> bool {
        match self {
            Self::Default => true,
            Self::ObserveCreateUpdate => action != Action::Delete,
            Self::ObserveDelete => action == Action::Delete,
            Self::Observe => false,
        }
    }

    /// The name that [`FromStr`] reads.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::ObserveCreateUpdate => "observe-create-update",
            Self::ObserveDelete => "observe-delete",
            Self::Observe => "observe",
        }
    }
}

/// A name that is not a [`Policy`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown policy {0:?}: use default, observe-create-update, observe-delete or observe")]
pub struct UnknownPolicy(String);

impl FromStr for Policy {
    type Err = UnknownPolicy;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Default, Self::ObserveCreateUpdate, Self::ObserveDelete, Self::Observe]
            .into_iter()
            .find(|policy| policy.as_str() == name)
            .ok_or_else(|| UnknownPolicy(name.to_owned()))
    }
}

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

/// The conditions under which a plan's steps may run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Gate {
    closed: Option<Hold>,
    policy: Policy,
    approval: Option<String>,
    allowed_losses: HashSet<String>,
}

impl Gate {
    /// Holds only the steps that ask for it, that would lose data, or whose own policy forbids them.
    pub fn open() -> Self {
        Self {
            closed: None,
            policy: Policy::Default,
            approval: None,
            allowed_losses: HashSet::new(),
        }
    }

    /// Holds every step, for this reason.
    pub fn closed(reason: Hold) -> Self {
        Self { closed: Some(reason), ..Self::open() }
    }

    /// Also holds the steps whose action `policy` forbids.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Also holds every step unless `approved` is the plan's hash.
    pub fn require_approval(self, approved: impl Into<String>) -> Self {
        Self { approval: Some(approved.into()), ..self }
    }

    /// Lets a step through if each of its [`losses`](Step::losses) is one of these.
    pub fn allow_losses(mut self, losses: impl IntoIterator<Item = String>) -> Self {
        self.allowed_losses.extend(losses);
        self
    }

    /// Hashes the plan only if an approval is required.
    pub(crate) fn approves(&self, hash: impl FnOnce() -> PlanHash) -> bool {
        self.approval.as_ref().is_none_or(|approved| *approved == hash().to_string())
    }

    /// Gives the most lasting reason first, so that nobody waits for a step that is forbidden.
    pub(crate) fn check(&self, step: &impl Step, approved: bool) -> Option<Hold> {
        let is_allowed = || step.losses().iter().all(|loss| self.allowed_losses.contains(loss));
        let mut policies = [self.policy, step.policy()].into_iter();
        (self.closed.clone())
            .or_else(|| policies.find(|policy| !policy.allows(step.action())).map(Hold::Policy))
            .or_else(|| (!approved).then_some(Hold::NotApproved))
            .or_else(|| (!is_allowed()).then_some(Hold::DataLoss))
            .or_else(|| step.hold())
    }
}
