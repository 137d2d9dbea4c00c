//! The messages of objects that only wait for a read or a write, and recognising them in a status.
//!
//! A stored status has no field that tells such an object from one that is in trouble: both are
//! `blocking`, with a message. So the messages are made here, and only this module reads them back.

use crate::api::{ObjectDetail, ObservedPhase, PhaseStatus};

/// The word that every message of [`NotYet`] has. A few readiness messages have it too, such as
/// "it has no status yet", and count as routine as well.
const MARKER: &str = " yet";

/// What has still to be done to an object.
#[derive(Clone, Copy, Debug)]
pub(super) enum NotYet {
    Read,
    Written,
    Created,
    Updated,
    Replaced,
    Claimed,
    Adopted,
    TakenOver,
    TakenBack,
    HandedOver,
    CleanedUp,
    Removed,
}

impl NotYet {
    pub(super) fn message(self) -> &'static str {
        match self {
            Self::Read => "not read yet",
            Self::Written => "not written yet",
            Self::Created => "not created yet",
            Self::Updated => "not updated yet",
            Self::Replaced => "not replaced yet",
            Self::Claimed => "not claimed yet",
            Self::Adopted => "not adopted yet",
            Self::TakenOver => "not taken over yet",
            Self::TakenBack => "not taken back yet",
            Self::HandedOver => "not handed over yet",
            Self::CleanedUp => "not cleaned up yet",
            Self::Removed => "not removed yet",
        }
    }
}

/// What kind of wait a stored status reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The next step has not happened yet. The message changes with each batch of writes.
    Routine,
    /// Anything else, whose message is worth showing.
    Notable,
}

impl Wait {
    /// What an object waits for. `None` if its detail is only a note.
    pub fn of_object(detail: &ObjectDetail) -> Option<Self> {
        let is_routine = detail.message.contains(MARKER);
        detail.blocking.then_some(if is_routine { Self::Routine } else { Self::Notable })
    }

    /// What a phase that is not ready waits for. A second sentence is advice, and so is notable.
    pub fn of_phase(phase: &ObservedPhase) -> Self {
        let is_routine = phase.status == PhaseStatus::Reconciling
            && phase.message.contains(MARKER)
            && !phase.message.contains(". ");
        if is_routine { Self::Routine } else { Self::Notable }
    }
}

/// The message of a retiring revision: how many objects are left, and then `why` they are.
pub(super) fn removal_message(left: usize, why: &str) -> String {
    match left {
        1 => format!("1 object is left to remove: {why}"),
        count => format!("{count} objects are left to remove: {why}"),
    }
}

/// A retiring revision's message, cut to its count if the objects only wait to be removed.
pub fn removal_summary(message: &str) -> &str {
    match message.split_once(": ") {
        Some((count, _)) if message.contains(NotYet::Removed.message()) => count,
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use super::{NotYet::*, *};

    fn waits(message: &str) -> (Option<Wait>, Wait) {
        let detail =
            ObjectDetail { blocking: true, message: message.to_owned(), ..Default::default() };
        let phase = ObservedPhase {
            status: PhaseStatus::Reconciling,
            message: format!("ConfigMap shop/a: {message}"),
            ..Default::default()
        };
        (Wait::of_object(&detail), Wait::of_phase(&phase))
    }

    #[test]
    fn every_outstanding_step_reads_back_as_routine() {
        for step in [
            Read, Written, Created, Updated, Replaced, Claimed, Adopted, TakenOver, TakenBack,
            HandedOver, CleanedUp, Removed,
        ] {
            assert_eq!(waits(step.message()), (Some(Wait::Routine), Wait::Routine), "{step:?}");
        }
    }

    #[test]
    fn trouble_and_advice_are_notable_and_a_note_is_no_wait() {
        assert_eq!(waits("it failed"), (Some(Wait::Notable), Wait::Notable));
        assert_eq!(waits("not created yet. Is its CRD installed?").1, Wait::Notable);
        assert_eq!(Wait::of_object(&ObjectDetail::default()), None);
    }

    #[test]
    fn only_a_routine_removal_is_cut_to_its_count() {
        let routine = removal_message(2, &format!("ConfigMap shop/a: {}", Removed.message()));
        assert_eq!(removal_summary(&routine), "2 objects are left to remove");
        let paused = removal_message(1, "ConfigMap shop/a: it is paused");
        assert_eq!(removal_summary(&paused), paused);
    }
}
