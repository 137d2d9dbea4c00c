//! How one object stands in one revision: what is in its way, and the write that it needs.

use std::sync::Arc;

use trimtab_object::{
    kinds::StuckPod,
    live::{Damage, Verdict},
};
use trimtab_plan::Hold;

use super::{
    guard::Mark,
    notes::{Notes, Read},
    verb::Verb,
};
use crate::content::Item;

/// What keeps an object from counting as ready, from the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Blocker {
    /// Its write has not had its turn.
    Unwritten,
    NotReady,
    /// Its write is being tried again, or is paused.
    Retrying,
    Unknown,
    Precondition,
    /// Its write would lose data, and that has not been allowed.
    Loss,
    Failed,
    Collision,
    Invalid,
}

#[derive(Clone, Debug)]
pub(super) struct Obstacle {
    pub(super) blocker: Blocker,
    pub(super) message: String,
}

/// A write that the object needs.
#[derive(Debug)]
pub(super) struct Want {
    pub(super) verb: Verb,
    pub(super) live: Option<Arc<Verdict>>,
    pub(super) repair: Option<Damage>,
    pub(super) unblocks: Option<Box<StuckPod>>,
    pub(super) hold: Option<Hold>,
    pub(super) irreversible: bool,
}

impl Want {
    pub(super) fn new(verb: Verb, live: Option<&Arc<Verdict>>) -> Self {
        let irreversible = matches!(verb, Verb::Replace | Verb::Delete);
        Self { verb, live: live.cloned(), repair: None, unblocks: None, hold: None, irreversible }
    }
}

#[derive(Debug, Default)]
pub(super) struct Finding {
    pub(super) present: bool,
    pub(super) synced: bool,
    /// Whether its health counts against availability even while a newer revision rolls out.
    pub(super) down: bool,
    pub(super) obstacle: Option<Obstacle>,
    pub(super) note: Option<String>,
    pub(super) want: Option<Want>,
    /// The guard's word on `want`, without which that becomes no step.
    pub(super) mark: Option<Mark>,
}

impl Finding {
    pub(super) fn done() -> Self {
        Self { present: true, synced: true, ..Self::default() }
    }

    pub(super) fn blocked(self, blocker: Blocker, message: impl Into<String>) -> Self {
        Self { obstacle: Some(Obstacle { blocker, message: message.into() }), ..self }
    }

    pub(super) fn missing() -> Self {
        Self { down: true, ..Self::default() }
    }

    pub(super) fn wanting(self, want: Want, why: impl Into<String>) -> Self {
        Self { want: Some(want), synced: false, ..self.blocked(Blocker::Unwritten, why) }
    }

    /// Turns the obstacle into a note.
    pub(super) fn excused(mut self, excuse: &str) -> Self {
        let excused = self.obstacle.take().map(|it| format!("{}; {excuse}", it.message));
        Self {
            note: self
                .note
                .take()
                .into_iter()
                .chain(excused)
                .reduce(|a, b| format!("{a}. Also, {b}")),
            ..self
        }
    }
}

/// Where an item stands in its revision.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) phase: &'a str,
    pub(super) completed: bool,
}

pub(super) fn unread(item: &Item, notes: &mut Notes) -> Finding {
    notes.reads.push(Read::Object(item.key.clone()));
    Finding::default().blocked(Blocker::Unknown, "not read yet")
}
