//! Where a release stands, in one word with its cause. It is pure, and all that shows a state asks here.

mod revision;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;
use trimtab_object::conditions::{Reason, find};
use trimtab_rollout::api::{Available, Progressing, Ready};

pub use self::revision::RevisionState;
use crate::status::{RevisionStatus, Status};

/// A release in one word, which is printed as it is written here. `docs/states.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    /// The rollout goes on, though its new Pods fail or the command that started it has given up.
    Stuck,
    RolloutFailed,
    ProgressDeadlineExceeded,
    RolledBack,
    ObjectsFailed,
    ObjectCollision,
    InvalidSpecification,
    PreconditionsNotMet,
    /// It has rolled out, and an object has since gone or stopped being ready.
    ObjectsNotReady,
    DataLossHeld,
    Pending,
    Progressing,
    Deleting,
    AwaitingApproval,
    Paused,
    Observing,
    /// It has rolled out and is available, and an object has been changed since.
    Drifted,
    Archived,
    NotInstalled,
    CannotBeChecked,
    /// Nothing is known to keep its status current.
    Stale,
    NotAllowed,
    Ready,
}

/// What a state means for whoever is on call, from the most pressing to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    Failing,
    Progressing,
    /// For a person, or on purpose.
    Waiting,
    /// It counts neither as failing nor as ready.
    Unknown,
    Ready,
}

impl State {
    pub fn category(self) -> Category {
        match self {
            Self::Stuck
            | Self::RolloutFailed
            | Self::ProgressDeadlineExceeded
            | Self::RolledBack
            | Self::ObjectsFailed
            | Self::ObjectCollision
            | Self::InvalidSpecification
            | Self::PreconditionsNotMet
            | Self::ObjectsNotReady
            | Self::DataLossHeld => Category::Failing,
            Self::Pending | Self::Progressing | Self::Deleting => Category::Progressing,
            Self::AwaitingApproval
            | Self::Paused
            | Self::Observing
            | Self::Drifted
            | Self::Archived
            | Self::NotInstalled => Category::Waiting,
            Self::CannotBeChecked | Self::Stale | Self::NotAllowed => Category::Unknown,
            Self::Ready => Category::Ready,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A release's state, and why it has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assessment {
    pub state: State,
    pub cause: String,
    /// The state when the release was last seen, which differs from `state` only if that is stale.
    pub last_known: State,
}

impl Assessment {
    pub fn new(state: State, cause: impl Into<String>) -> Self {
        Self { state, cause: cause.into(), last_known: state }
    }

    /// The same, for a release that can no longer be followed. `why` completes "but …".
    #[must_use]
    pub fn stale(self, why: &str) -> Self {
        let cause = match self.state {
            State::Stale => return self,
            State::Ready => format!("it was Ready, but {why}"),
            state => format!("it was {state}, but {why}. The cause was: {}", self.cause),
        };
        Self { state: State::Stale, cause, last_known: self.state }
    }
}

/// The state that a revision's reason settles, whatever its Pods do.
fn hopeless(revision: &RevisionStatus) -> Option<State> {
    let states = [
        (Ready::ObjectsFailed, State::ObjectsFailed),
        (Ready::ObjectCollision, State::ObjectCollision),
        (Ready::InvalidSpecification, State::InvalidSpecification),
    ];
    states.into_iter().find_map(|(reason, state)| revision.has(reason).then_some(state))
}

impl Status {
    /// Its state. What fails comes before what waits for a person, so a hold never hides a crash.
    pub fn assess(&self) -> Assessment {
        let state = self.state();
        let assessment = Assessment::new(state, self.cause(state));
        // Pods are read afresh, however old the status is.
        match self.as_of {
            Some(_) if state != State::CannotBeChecked && !self.has_failing_pods() => {
                assessment.stale("nothing checks it, and its objects have not been read")
            }
            _ => assessment,
        }
    }

    fn has_failing_pods(&self) -> bool {
        self.causes.iter().any(|cause| cause.is_failure)
    }

    fn state(&self) -> State {
        let of_objects = match self.newest() {
            Some(newest) => self.state_of_objects(newest),
            None => self.state_with_no_revision(),
        };
        let is_behind = self.reports(Progressing::NewClusterObjectSetProgressing);
        let state = match of_objects {
            _ if self.reports(Progressing::RolloutFailed) => State::RolloutFailed,
            _ if self.reports(Progressing::ProgressDeadlineExceeded) => {
                State::ProgressDeadlineExceeded
            }
            state if state.category() == Category::Failing => state,
            _ if self.reports(Progressing::RolledBack) => State::RolledBack,
            _ if self.awaits_approval() => State::AwaitingApproval,
            _ if self.reports(Progressing::Observing) => State::Observing,
            State::Ready | State::Drifted | State::Pending if is_behind => State::Progressing,
            State::Ready | State::Drifted | State::Deleting if self.held_losses.is_some() => {
                State::DataLossHeld
            }
            state => state,
        };
        match state {
            State::Pending | State::Progressing if self.paused.is_some() => State::Paused,
            state => state,
        }
    }

    fn state_with_no_revision(&self) -> State {
        let has_deployment = find(&self.conditions, Progressing::TYPE).is_some();
        match self.revisions.last() {
            Some(last) if !has_deployment => {
                match self.revisions.iter().all(|revision| revision.is_archived) {
                    true => State::Archived,
                    false => hopeless(last).unwrap_or(State::Deleting),
                }
            }
            _ => State::Pending,
        }
    }

    fn state_of_objects(&self, newest: &RevisionStatus) -> State {
        let is_completed = newest.completed_at.is_some();
        let has_failing_pods = self.has_failing_pods();
        if let Some(state) = hopeless(newest) {
            return state;
        }
        match newest.object_counts {
            _ if has_failing_pods && is_completed => State::ObjectsNotReady,
            _ if has_failing_pods => State::Stuck,
            _ if newest.has(Ready::AllObjectsReady) => State::Ready,
            _ if newest.has(Ready::DataLossHeld) => State::DataLossHeld,
            _ if newest.has(Ready::PreconditionsNotMet) => State::PreconditionsNotMet,
            _ if newest.has(Ready::CannotBeChecked) => State::CannotBeChecked,
            _ if newest.has(Ready::Archived) => State::Archived,
            _ if newest.failure.is_some() => State::Stuck,
            Some(counts) if is_completed => {
                let only_differs = counts.present == counts.total
                    && counts.ready == counts.synced
                    && counts.synced < counts.total
                    && !self.reports(Available::Unavailable);
                if only_differs { State::Drifted } else { State::ObjectsNotReady }
            }
            _ if newest.has(Ready::ObjectsNotReady) => State::Progressing,
            _ => State::Pending,
        }
    }

    fn cause(&self, state: State) -> String {
        let of_pods = |must_fail: bool| {
            let cause = self.causes.iter().find(|cause| cause.is_failure || !must_fail)?;
            Some(format!("{}: {}", cause.object, cause.summary))
        };
        let of_deployment =
            || find(&self.conditions, Progressing::TYPE).map(|condition| condition.message.clone());
        let latest = self.latest().filter(|latest| !latest.detail.is_empty());
        let of_revision = || latest.map(|latest| latest.detail.clone());
        // With every object ready, it is the next revision that waits.
        let is_about_next = latest.is_none_or(|latest| {
            latest.is_archived || latest.completed_at.is_some() && self.revision.is_some()
        });
        let cause = match state {
            State::RolledBack | State::Observing | State::AwaitingApproval => of_deployment(),
            State::RolloutFailed | State::ProgressDeadlineExceeded => {
                of_pods(true).or_else(of_deployment)
            }
            State::DataLossHeld if let Some(held) = &self.held_losses => {
                Some(trimtab_object::some_of(&held.steps))
            }
            State::Pending | State::Progressing | State::Paused if is_about_next => of_deployment(),
            State::Stuck | State::ObjectsNotReady | State::Progressing | State::Deleting => {
                of_pods(true).or_else(|| of_pods(false)).or_else(of_revision)
            }
            _ => of_pods(true).or_else(of_revision),
        };
        cause.or_else(of_deployment).unwrap_or_else(|| "nothing has reported on it yet".to_owned())
    }
}
