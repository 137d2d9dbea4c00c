//! What a stage of the planner has to say besides its steps and statuses.

use std::sync::Arc;

use jiff::Timestamp;
use trimtab_object::{digest::Digest, key::Key, shorten};

use super::blocker::Blocker;
use crate::{api::LossId, content::Item, identity::ReleaseId};

/// What a status or a plan keeps of a loss's text, so that its id fits on the line.
const LOSS_TEXT_BYTES: usize = 400;

/// Something to find out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    Object(Key),
    /// Whether the run with this uid is still there.
    Run(Key, String),
    /// What a Namespace or CRD holds.
    Contained(Key),
    /// What writing the manifest of this digest over the object would destroy.
    Impact(Key, Digest),
    /// What a workload's Pods need.
    Pods(Key),
    /// Who owns the data in this namespace, or in the whole cluster. One answer serves all objects there.
    Owners(Option<String>),
    /// The deployment and the revisions of another release.
    Release(ReleaseId),
}

impl Read {
    /// The object that the read is about.
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Object(key)
            | Self::Run(key, _)
            | Self::Contained(key)
            | Self::Impact(key, _)
            | Self::Pods(key) => Some(key),
            Self::Owners(_) | Self::Release(_) => None,
        }
    }
}

/// Whether a loss may go ahead, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    /// Nothing has allowed the loss, so its step does not run.
    Held,
    /// A flag or a hash has allowed it for this rollout or teardown.
    ForOperation,
    /// `--allow-loss` or `allowLosses` names it.
    ById,
    /// `guardData` is false, and nobody is asked about this loss.
    Unguarded,
}

/// What one step would lose.
#[derive(Debug)]
pub struct Loss {
    /// The step and what it would lose, as one phrase.
    pub text: String,
    /// The object of the step.
    pub key: Key,
    /// The id by which users name the loss.
    pub id: LossId,
    /// What a permission for one operation stores: one id for the object, and one for each thing that
    /// goes with it. So the permission still holds when some of those things have gone.
    pub ids: Vec<String>,
    pub allowance: Allowance,
    /// Whether the step is known to lose something, and not only feared to.
    pub is_certain: bool,
    /// Whether the loss may reach beyond the release's own objects.
    pub(super) may_strike_others: bool,
}

impl Loss {
    pub fn is_allowed(&self) -> bool {
        self.allowance != Allowance::Held
    }

    /// The loss as plans, refusals and statuses list it.
    pub fn line(&self) -> String {
        let text = shorten(&self.text, LOSS_TEXT_BYTES);
        match self.allowance {
            Allowance::Unguarded => format!("{text} (guardData is false)"),
            _ => format!("{text} (--allow-loss {})", self.id),
        }
    }
}

/// What a preview has to say about an object that has no step.
#[derive(Debug)]
pub struct Remark {
    pub text: String,
    /// Whether what it describes would stop the rollout.
    pub is_fatal: bool,
}

/// How one object of an active revision stands.
#[derive(Debug)]
pub struct ObjectState {
    pub revision: Arc<str>,
    pub phase: Arc<str>,
    pub item: Arc<Item>,
    pub is_present: bool,
    pub is_synced: bool,
    pub blocker: Option<Blocker>,
    /// What is in the object's way, or else a note.
    pub message: Option<String>,
}

/// What to read, when to plan again, and what to tell the user. Each stage returns its own notes.
#[derive(Debug, Default)]
pub struct Notes {
    /// Nothing else in the decision counts until these are answered.
    pub reads: Vec<Read>,
    /// The reads to repeat from time to time: the decision rests on them, and no watch keeps them
    /// current.
    pub polls: Vec<Read>,
    /// The lists that the decision's statuses rest on, and that are not fresh.
    pub old_lists: Vec<Read>,
    /// When the passing of time alone changes the decision.
    pub wake: Option<Timestamp>,
    /// What could not be found out, if anything.
    pub unreadable: Option<String>,
    /// Whether a hook that has not ended is to be deleted once it has.
    pub(super) awaits_clean_up: bool,
    pub caveats: Caveats,
    /// Empty unless the actor is a viewer.
    pub object_states: Vec<ObjectState>,
}

/// What there is to say of the objects that have no step.
#[derive(Debug, Default)]
pub struct Caveats {
    /// Empty unless the actor is a preview.
    pub remarks: Vec<Remark>,
    /// The losses of removing objects that could not be read.
    pub(super) losses: Vec<Arc<Loss>>,
}

/// Whether a plan shows a stage's steps. Only a stage that is shown works out [`Caveats`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visibility {
    Shown,
    /// The plan is about a proposed revision instead.
    Hidden,
}

impl Notes {
    /// Asks for another pass at `time` at the latest, if there is one.
    pub(super) fn wake_at(&mut self, time: impl Into<Option<Timestamp>>) {
        self.wake = self.wake.into_iter().chain(time.into()).min();
    }

    /// These notes, followed by those of a later stage.
    pub(super) fn and(mut self, later: Self) -> Self {
        self.append(later);
        self
    }

    /// Adds notes that were found later.
    pub(super) fn append(&mut self, later: Self) {
        self.reads.extend(later.reads);
        self.polls.extend(later.polls);
        self.object_states.extend(later.object_states);
        self.old_lists.extend(later.old_lists);
        self.wake_at(later.wake);
        self.awaits_clean_up |= later.awaits_clean_up;
        self.unreadable = self.unreadable.take().or(later.unreadable);
        self.caveats.remarks.extend(later.caveats.remarks);
        self.caveats.losses.extend(later.caveats.losses);
    }
}
