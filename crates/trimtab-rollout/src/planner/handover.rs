//! Objects that go from one release to another.
//!
//! Both releases store the handover, and an object has the label of one of them at all times:
//!
//! 1. The giver never deletes the object. If its template drops the object, the revision that last
//!    listed it stays unfinished, and goes on repairing it.
//! 2. The taker reads the giver's records. Unless those hold the handover, it writes its manifest
//!    and its label in one update.
//! 3. If the taker then rolls back or is deleted, it gives the object the giver's label again, and
//!    the giver puts its own manifest back.
//! 4. Once both have rolled out, a stack marks the handover as finished. From then on only a
//!    rollback still spares the object.
//!
//! A rename has the same parts, for all objects at once: see `rename`.

use trimtab_object::{key::Key, live::Verdict, manifest::Operation, names::mark};
use trimtab_plan::Hold;

use super::{
    notes::{Notes, Read},
    situation::{Actor, Release},
};
use crate::{api::Handover, identity::ReleaseId, records::Records};

/// What is known of another release's records.
pub(super) enum Counterpart<'a> {
    Read(&'a Records),
    /// The read has been asked for.
    Unread,
    Unreadable(&'a str),
}

/// What becomes of an object of a handover that no active revision lists.
pub(super) enum Disposal<'a> {
    /// It stays this release's, for this reason.
    Hold(String),
    /// It loses the label, for this reason.
    Keep(String),
    /// It gets the label of this release.
    PassTo(&'a ReleaseId),
    /// That depends on a read which has not been answered, for this reason.
    Unknown(String),
}

/// Whether `release` has the object, or had it last and has left it running.
fn is_from(release: &ReleaseId, key: &Key, live: &Verdict) -> bool {
    match &live.release {
        Some(label) => ReleaseId::of_object(key.namespace(), label) == *release,
        None => {
            let keeper = live.revision.as_deref().and_then(|mark| mark.strip_suffix(mark::KEPT));
            keeper == Some(release.label())
        }
    }
}

impl Release<'_> {
    /// Another release's records. No watch follows them, so each decision reads them afresh.
    pub(super) fn counterpart(&self, release: &ReleaseId, notes: &mut Notes) -> Counterpart<'_> {
        let read = Read::Release(release.clone());
        match self.live.releases.get(release).filter(|answer| answer.is_fresh) {
            None => {
                notes.reads.push(read);
                Counterpart::Unread
            }
            Some(answer) => {
                notes.polls.push(read);
                answer
                    .outcome
                    .as_ref()
                    .map_or_else(|why| Counterpart::Unreadable(why), Counterpart::Read)
            }
        }
    }

    /// The release that this one may take the live object from.
    pub(super) fn giver_of(&self, key: &Key, live: &Verdict) -> Option<&ReleaseId> {
        let givers = self.handovers.taking(key).filter(|handover| handover.is_open());
        let original = self.handovers.original().map(|original| &original.release);
        let mut givers = givers.map(|handover| &handover.release).chain(original);
        givers.find(|giver| is_from(giver, key, live))
    }

    /// What keeps this release from taking the object from `giver` now, and that as users read it.
    pub(super) fn hold_on_taking(
        &self,
        giver: &ReleaseId,
        key: &Key,
        notes: &mut Notes,
    ) -> Option<(Hold, String)> {
        let waiting = || Hold::Waiting(format!("{giver} to let go").into());
        let records = match self.counterpart(giver, notes) {
            Counterpart::Read(records) => records,
            Counterpart::Unread => return Some((waiting(), format!("{giver} is not read yet"))),
            Counterpart::Unreadable(why) => {
                return Some((waiting(), format!("{giver} has it, and cannot be read: {why}")));
            }
        };
        let hold = records.hold_on_handover(key, self.id, self.now)?;
        let why = why_held(giver, &hold, records);
        Some((if hold == Hold::Paused { hold } else { waiting() }, why))
    }

    /// Whether this is the copy that a rename has made, and its original is still in charge.
    pub(super) fn is_dormant(&self, notes: &mut Notes) -> bool {
        let original =
            self.handovers.original().filter(|_| self.records.live_deployment().is_some());
        original.is_some_and(|original| {
            !original.is_copied
                || match self.counterpart(&original.release, notes) {
                    Counterpart::Read(records) => {
                        records.live_deployment().is_some_and(|deployment| {
                            deployment.record.metadata.uid.as_ref() == Some(&original.uid)
                        })
                    }
                    Counterpart::Unread | Counterpart::Unreadable(_) => true,
                }
        })
    }

    /// Whether the newest revision is a rollback, which undoes no finished handover.
    fn is_rolled_back(&self) -> bool {
        self.active.last().is_some_and(|newest| newest.set.operation() == Some(Operation::Rollback))
    }

    /// Whether an object that no active revision lists is one of a handover, and so is not deleted.
    pub(super) fn spares(&self, key: &Key) -> bool {
        let mut taken = self.handovers.taking(key);
        self.handovers.renaming.is_some() && self.records.live_deployment().is_none()
            || self.handovers.giving(key).is_some()
            || taken.any(|handover| handover.is_open() || self.is_rolled_back())
    }

    /// What becomes of an object that [`spares`](Self::spares) is true of, and that has our label.
    pub(super) fn disposal(&self, key: &Key, notes: &mut Notes) -> Disposal<'_> {
        let is_teardown = self.records.live_deployment().is_none();
        let stays = |why| if is_teardown { Disposal::Keep(why) } else { Disposal::Hold(why) };
        if let Some(new) = self.handovers.new_name().filter(|_| is_teardown) {
            let fits = new.namespace().is_none_or(|namespace| key.namespace() == Some(namespace));
            let is_waiting = |records: &Records| {
                let handovers = records.handovers();
                let original = handovers.original().filter(|original| original.is_copied);
                records.live_deployment().is_some()
                    && original.is_some_and(|original| original.release == *self.id)
            };
            return match self.counterpart(new, notes) {
                _ if !fits => stays(format!("{new} holds nothing outside its namespace")),
                // A plan is made before the copy is.
                _ if self.actor == Actor::Preview => Disposal::PassTo(new),
                Counterpart::Read(records) if is_waiting(records) => Disposal::PassTo(new),
                Counterpart::Read(_) => stays(format!("the release is being renamed to {new}")),
                other => unknown(new, &other),
            };
        } else if let Some(original) = self.handovers.original().filter(|_| is_teardown) {
            return stays(format!("the release is being renamed from {}", original.release));
        } else if let Some(Handover { release: taker, .. }) = self.handovers.giving(key) {
            return stays(format!("it stays until {taker} has taken it"));
        }
        let takes_it_back = |records: &Records| {
            let handovers = records.handovers();
            let given = handovers.giving(key).filter(|given| given.is_open());
            records.live_deployment().is_some()
                && given.is_some_and(|given| given.release == *self.id)
        };
        for Handover { release: giver, .. } in
            self.handovers.taking(key).filter(|taken| taken.is_open())
        {
            match self.counterpart(giver, notes) {
                Counterpart::Read(records) if takes_it_back(records) => {
                    return Disposal::PassTo(giver);
                }
                Counterpart::Read(_) => {}
                other => return unknown(giver, &other),
            }
        }
        stays("it came from another release, so it stays until its stack is applied".to_owned())
    }
}

fn unknown<'a>(release: &ReleaseId, counterpart: &Counterpart<'_>) -> Disposal<'a> {
    Disposal::Unknown(match counterpart {
        Counterpart::Unreadable(why) => format!("{release} cannot be read: {why}"),
        _ => format!("{release} is not read yet"),
    })
}

/// Why `giver`, which has these records, does not let go of an object, and what ends that.
pub fn why_held(giver: &ReleaseId, hold: &Hold, records: &Records) -> String {
    match (hold, records.handovers().plan_hash()) {
        (Hold::Paused, _) => {
            format!("a pause in {giver} holds the handover. `trimtab resume` ends that")
        }
        (Hold::Observing, _) => format!("{giver} is in Observe mode, so it hands nothing over"),
        (Hold::NotApproved, Some(hash)) => {
            format!(
                "the handover awaits approval. Approve the new revision of {giver}, or the handover alone with `trimtab approve {giver} {hash}`. Then run the command again"
            )
        }
        _ => format!("{giver} has not let go of it. Apply the stack again"),
    }
}
