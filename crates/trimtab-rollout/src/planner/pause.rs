//! Which objects are paused: by `trimtab pause`, or by an annotation of their own.

use trimtab_object::{controls::PAUSED, json::Fields, key::Key};

use super::{notes::Notes, situation::Release};
use crate::{content::Item, knowledge::Seen};

/// Where an object's pause is stored, which decides how it is ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PausedBy {
    Command,
    Annotation,
}

impl PausedBy {
    /// What ends the pause, as the subject of a sentence.
    pub(super) fn way_out(self) -> &'static str {
        match self {
            Self::Command => "`trimtab resume`",
            Self::Annotation => "removing its annotation trimtab.dev/paused",
        }
    }
}

impl Release<'_> {
    /// The pause that keeps an object from being deleted, if any.
    pub(super) fn pause_of(&self, key: &Key, notes: &mut Notes) -> Option<PausedBy> {
        if self.pauses.is_paused(key, self.now) {
            return Some(PausedBy::Command);
        }
        let Seen::Present(live) = self.live.seen(key) else { return None };
        notes.wake_at(live.pause.ends_after(self.now));
        let is_managed = || self.owns(key, &live) || self.giver_of(key, &live).is_some();
        (live.pause.holds_at(self.now) && is_managed()).then_some(PausedBy::Annotation)
    }

    /// The pause that keeps an object from being written, if any. An annotation that a manifest sets
    /// is meant for the object's own controller, and an upgrade must be able to take it off again.
    pub(super) fn pause_of_write(&self, item: &Item, notes: &mut Notes) -> Option<PausedBy> {
        let is_in_a_manifest = || {
            let listed =
                self.revisions.iter().filter_map(|revision| revision.content.find(&item.key));
            let mut listings = listed.map(|(_, listed)| &**listed).chain([item]);
            listings.any(|listed| listed.object().annotation(PAUSED).is_some())
        };
        self.pause_of(&item.key, notes).filter(|by| *by == PausedBy::Command || !is_in_a_manifest())
    }
}
