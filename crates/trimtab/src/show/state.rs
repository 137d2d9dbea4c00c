//! Where a release or a revision stands, in one word.

use trimtab_kit::conditions::{Reason, find};
use trimtab_release::{RevisionStatus, Status};
use trimtab_rollout::api::{Progressing, Ready};

/// Where a release stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State<'a> {
    /// It has no revision yet, or one that no driver has looked at.
    Pending,
    Progressing,
    Ready,
    AwaitingApproval,
    Observing,
    /// It is not known to be ready, and not known not to be.
    CannotBeChecked,
    Deleting,
    Archived,
    /// It needs someone's attention, for this reason of one of its conditions.
    Troubled(&'a str),
}

impl<'a> State<'a> {
    pub(crate) fn of(status: &'a Status) -> Self {
        let progressing = find(&status.conditions, Progressing::TYPE);
        let is = |reason: Progressing| {
            progressing.is_some_and(|condition| condition.reason == reason.as_str())
        };
        if let Some(reason) = Progressing::FAILED.into_iter().find(|reason| is(*reason)) {
            return Self::Troubled(reason.as_str());
        } else if is(Progressing::AwaitingApproval) {
            return Self::AwaitingApproval;
        } else if is(Progressing::Observing) {
            return Self::Observing;
        }
        let Some(newest) = status.newest() else {
            return match &status.revisions[..] {
                revisions if progressing.is_some() || revisions.is_empty() => Self::Pending,
                revisions if revisions.iter().all(|revision| revision.is_archived) => {
                    Self::Archived
                }
                _ => Self::Deleting,
            };
        };
        let known = [
            Ready::AllObjectsReady,
            Ready::ObjectsNotReady,
            Ready::Pending,
            Ready::CannotBeChecked,
            Ready::Archived,
        ];
        match known.into_iter().find(|reason| newest.reason == reason.as_str()) {
            Some(Ready::AllObjectsReady | Ready::ObjectsNotReady | Ready::Pending)
                if is(Progressing::NewClusterObjectSetProgressing) =>
            {
                Self::Progressing
            }
            Some(Ready::AllObjectsReady) if status.held_losses.is_some() => {
                Self::Troubled(Ready::DataLossHeld.as_str())
            }
            Some(Ready::AllObjectsReady) => Self::Ready,
            Some(Ready::Pending) => Self::Pending,
            Some(Ready::CannotBeChecked) => Self::CannotBeChecked,
            Some(Ready::Archived) => Self::Archived,
            _ => Self::Troubled(&newest.reason),
        }
    }

    pub(crate) fn as_str(self) -> &'a str {
        match self {
            Self::Pending => "Pending",
            Self::Progressing => "Progressing",
            Self::Ready => "Ready",
            Self::AwaitingApproval => "AwaitingApproval",
            Self::Observing => "Observing",
            Self::CannotBeChecked => "CannotBeChecked",
            Self::Deleting => "Deleting",
            Self::Archived => "Archived",
            Self::Troubled(reason) => reason,
        }
    }
}

/// What has become of a revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RevisionState {
    Serving,
    /// The revision has completed, and no longer serves.
    Replaced,
    Failed,
    /// The revision has neither completed nor failed.
    Incomplete,
}

impl RevisionState {
    pub(crate) fn of(revision: &RevisionStatus) -> Self {
        match revision {
            RevisionStatus { is_serving: true, .. } => Self::Serving,
            RevisionStatus { completed_at: Some(_), .. } => Self::Replaced,
            RevisionStatus { failure: Some(_), .. } => Self::Failed,
            _ => Self::Incomplete,
        }
    }
}
