//! The one place that decides whether a step may run now.

use std::collections::HashSet;

use crate::{Hold, PlanHash, Policy, Step};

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

    /// Why the step is held, if it is. The most lasting reason comes first, so that nobody waits
    /// for a step that is forbidden.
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
