//! What a plan needs to know about one step.

use crate::{Action, Hold, Policy, StepId};

/// What a step's error means for the rest of the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    /// The goal is met anyway, as when a delete finds nothing. Dependents run.
    Harmless,
    /// Dependents are skipped, and the other steps go on.
    BestEffort,
    /// No further step starts.
    Fatal,
}

/// One change, which can be described before it is made.
///
/// [`Op`](crate::Op) suits most controllers. Implement this trait when steps should be plain data,
/// so that a pure function can return them and a test can compare them.
pub trait Step: Send {
    /// What the step needs in order to run, such as a client.
    type Context: Sync + ?Sized;
    /// How it fails.
    type Error: Send;

    /// What the step does to its target.
    fn action(&self) -> Action;

    /// The target, for people to read after the action's verb: `role "alice"`.
    ///
    /// This reaches statuses and logs, so it must hold no secret.
    fn target(&self) -> String;

    /// Makes the change. A plan calls this at most once.
    fn run(&mut self, cx: &Self::Context) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// The action and the target, as one line.
    fn describe(&self) -> String {
        format!("{} {}", self.action(), self.target())
    }

    /// What stands for the step in the plan's hash: the target, by default.
    ///
    /// Override it when two steps with one target can differ, or when the wording may change.
    fn fingerprint(&self) -> String {
        self.target()
    }

    /// The name that other steps use to depend on this one.
    fn id(&self) -> Option<&StepId> {
        None
    }

    /// The steps that must succeed first.
    fn dependencies(&self) -> &[StepId] {
        &[]
    }

    /// The policy of this step's target. The gate checks it as well as its own.
    fn policy(&self) -> Policy {
        Policy::Default
    }

    /// A name for each piece of data that the step would destroy. The gate holds the step unless it
    /// [allows](crate::Gate::allow_losses) all of them.
    fn losses(&self) -> &[String] {
        &[]
    }

    /// Why the step's planner wants it shown but not run yet.
    fn hold(&self) -> Option<Hold> {
        None
    }

    /// What `error` means for the rest of the plan.
    fn severity(&self, _error: &Self::Error) -> Severity {
        Severity::Fatal
    }
}
