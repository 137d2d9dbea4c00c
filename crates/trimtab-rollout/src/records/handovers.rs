//! Whether a release lets its objects go to another, as far as its own records say.

use jiff::Timestamp;
use trimtab_object::key::Key;
use trimtab_plan::Hold;

use super::Records;
use crate::{
    api::{Handovers, Mode},
    identity::ReleaseId,
};

impl Records {
    /// The deployment's handovers, or without one the copy on the last revision.
    pub fn handovers(&self) -> Handovers {
        self.controls().map(Handovers::of).unwrap_or_default()
    }

    /// The pause or the mode that keeps this object from leaving the release, whatever is stored
    /// about its handover.
    pub fn hold_on_leaving(&self, key: &Key, now: Timestamp) -> Option<Hold> {
        let pauses = self.pauses();
        if pauses.release.holds_at(now) || pauses.is_paused(key, now) {
            return Some(Hold::Paused);
        }
        (self.live_deployment().is_some() && self.mode() == Mode::Observe)
            .then_some(Hold::Observing)
    }

    /// Why `taker` may not take this object from the release now. A release that is being deleted
    /// needs to have stored no handover, since it keeps the object for whoever takes it.
    pub fn hold_on_handover(&self, key: &Key, taker: &ReleaseId, now: Timestamp) -> Option<Hold> {
        let hold = self.hold_on_leaving(key, now);
        if hold.is_some() || self.live_deployment().is_none() {
            return hold;
        }
        let handovers = self.handovers();
        let given =
            handovers.giving(key).filter(|given| given.is_open() && given.release == *taker);
        let Some(given) = given else { return Some(Hold::Waiting("it to be let go".into())) };
        let has_dropped_it = given.template.is_some()
            && self.newest().and_then(|set| set.template_hash()) == given.template.as_deref();
        (!has_dropped_it && self.lacks_approval_of(&handovers)).then_some(Hold::NotApproved)
    }

    /// Whether the release is in Approve mode, and nobody has approved what it gives away.
    pub(crate) fn lacks_approval_of(&self, handovers: &Handovers) -> bool {
        self.live_deployment().is_some_and(|deployment| {
            let spec = &deployment.record.spec;
            spec.mode == Mode::Approve && spec.approved_plan != handovers.plan_hash()
        })
    }
}
