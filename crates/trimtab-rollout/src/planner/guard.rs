//! The one guard against losing data.
//!
//! No change becomes a step without a [`Mark`], and only this module makes one. The mark names what
//! the step would lose, and the gate holds the step unless all of that has been allowed. Where
//! nobody could be asked, in a repair, a hook's clean-up or a rollback, the object is spared instead.

use std::sync::Arc;

use trimtab_object::{digest::Digest, harm::Harm, manifest::Operation};

use super::{
    harm,
    harm::{Basis, Cause, Outlook, Subject},
    notes::{Loss, Notes, Read},
    permission::Permissions,
    situation::Release,
    verb::Verb,
};
use crate::{api::GuardLevel, content::Item, records::SetRecord};

/// Beyond this many, the things that one step loses are allowed only as a whole.
const PARTS: usize = 1000;
const ID_DIGITS: usize = 12;

/// The guard's word on a step.
#[derive(Clone, Debug)]
pub(crate) struct Mark {
    loss: Option<Arc<Loss>>,
    basis: Basis,
}

impl Mark {
    const HARMLESS: Self = Self { loss: None, basis: None };

    /// Of removing trimtab's label, which loses nothing.
    pub(super) fn of_keeping() -> (Verb, Self) {
        (Verb::Keep, Self::HARMLESS)
    }

    pub(crate) fn loss(&self) -> Option<&Arc<Loss>> {
        self.loss.as_ref()
    }

    /// Its loss, if that has not been allowed.
    pub(super) fn held_loss(&self) -> Option<&Loss> {
        self.loss.as_deref().filter(|loss| !loss.is_allowed)
    }

    /// The read that it rests on, if that is too old to act on.
    pub(super) fn outdated_read(&self) -> Option<Read> {
        outdated(&self.basis)
    }
}

fn outdated(basis: &Basis) -> Option<Read> {
    basis.clone().filter(|(_, is_fresh)| !is_fresh).map(|(read, _)| read)
}

pub(super) enum Ruling {
    Plan(Mark),
    /// The object is left as it is, for this reason.
    Spare(String),
    /// Something has to be read first, and has been asked for.
    Unread,
}

/// The guard of one operation: a revision's rollout, or a teardown.
pub(super) struct Guard<'a> {
    release: &'a Release<'a>,
    permissions: Permissions,
    /// A stored format, as part of each loss's id.
    operation: String,
    is_rollback: bool,
    /// Whether the release's own claims, volumes, Namespaces and CRDs are removed unasked.
    removes_freely: bool,
}

impl<'a> Guard<'a> {
    /// Of the rollout of `set`, with the pruning that follows it.
    pub(super) fn of_rollout(release: &'a Release<'a>, set: &SetRecord) -> Self {
        Self {
            release,
            permissions: Permissions::of_rollout(release.records, set),
            operation: set.metadata.name.clone().unwrap_or_default(),
            is_rollback: set.operation() == Some(Operation::Rollback),
            removes_freely: release.records.guard_level() == GuardLevel::Nowhere,
        }
    }

    /// Of whichever operation removes what the retiring revisions hold.
    pub(super) fn of_removal(release: &'a Release<'a>) -> Self {
        if let Some(newest) = release.active.last().filter(|it| !release.is_doomed(&it.set)) {
            return Self::of_rollout(release, &newest.set);
        }
        // The last revision is the last to finish, and a later installation would add another.
        let last = release.revisions.last().map_or("", |it| it.name());
        Self {
            release,
            permissions: Permissions::of_teardown(release.records),
            operation: format!("teardown of {last}"),
            is_rollback: false,
            removes_freely: release.records.guard_level() != GuardLevel::Everywhere,
        }
    }

    /// `live` is absent for a create.
    pub(super) fn rule(
        &self,
        item: &Item,
        verb: Verb,
        live: Option<&trimtab_object::live::Verdict>,
        cause: Cause<'_>,
        notes: &mut Notes,
    ) -> Ruling {
        // The gate holds for good what a policy forbids, so that loses nothing.
        let Some(live) = live.filter(|_| item.manifest.controls.policy.allows(verb.action()))
        else {
            return Ruling::Plan(Mark::HARMLESS);
        };
        let (outlook, basis) = Subject { item, verb, live, cause }.outlook(self.release);
        notes.old_lists.extend(outdated(&basis));
        let harm = match outlook {
            Outlook::Harmless => return Ruling::Plan(Mark { loss: None, basis }),
            Outlook::Shelters(key) => return Ruling::Spare(shelters(item, &key)),
            Outlook::Unread(read) => {
                notes.reads.push(read);
                return Ruling::Unread;
            }
            Outlook::Harmful(harm) => harm,
        };
        let loss = self.loss(item, verb, &live.uid, &harm);
        let spared_by = match cause {
            Cause::Removal(_) if self.is_unguarded(item, &harm) => {
                return Ruling::Plan(Mark { loss: None, basis });
            }
            Cause::Repair(_) => Some("a repair"),
            Cause::CleanUp => Some("a hook's clean-up"),
            Cause::Rollout(_) | Cause::Removal(_) => {
                (self.is_rollback && !loss.is_allowed).then_some("a rollback")
            }
        };
        // No watch shows that other people's objects have changed, or that an API is back.
        if !loss.is_certain || spared_by.is_none() && !loss.is_allowed {
            notes.polls.extend(basis.iter().map(|(read, _)| read.clone()));
        }

        match spared_by {
            Some(who) => {
                notes.stepless.spared.push(item.key.clone());
                Ruling::Spare(format!("{who} loses no data, so it does not {}", loss.text))
            }
            None => Ruling::Plan(Mark { loss: Some(Arc::new(loss)), basis }),
        }
    }

    /// The loss of removing an object that could not even be read, if that needs to be allowed.
    pub(super) fn rule_unseen(&self, item: &Item, why: &str) -> Option<Arc<Loss>> {
        let loss = self.loss(item, Verb::Delete, "", &Harm::Unknown(why.to_owned()));
        let is_guarded = item.manifest.rules.contains != trimtab_object::kinds::Contains::Nothing
            && !self.is_unguarded(item, &Harm::Contained(Vec::new()))
            && (loss.is_allowed || !self.is_rollback);
        is_guarded.then(|| Arc::new(loss))
    }

    fn is_unguarded(&self, item: &Item, harm: &Harm) -> bool {
        self.removes_freely && !self.is_rollback && !harm.may_strike_others(item.manifest.rules)
    }

    fn loss(&self, item: &Item, verb: Verb, uid: &str, harm: &Harm) -> Loss {
        let id = |what: &str| {
            let destroys =
                if matches!(verb, Verb::Delete | Verb::Replace) { "delete" } else { "write" };
            short_id(&format!("{}\n{destroys}\n{}\n{what}", self.operation, item.key.id()))
        };
        let mut parts = harm.parts();
        if parts.len() > PARTS {
            parts = vec![parts.concat()];
        }
        let parts = [""].into_iter().chain(parts.iter().map(String::as_str));
        // Whoever was told that the contents are unknown, and went on, has allowed whatever they are.
        let whatever = id("unknown");
        let is_certain = !matches!(harm, Harm::Unknown(_));
        let ids = match is_certain && !self.permissions.names(&whatever) {
            true => parts.map(|part| id(&format!("{uid} {part}"))).collect(),
            false => vec![whatever],
        };
        Loss {
            text: harm::describe(harm, item, verb),
            is_allowed: self.permissions.cover(&ids),
            may_strike_others: harm.may_strike_others(item.manifest.rules),
            is_certain,
            ids,
        }
    }
}

/// Why a Namespace or a CRD is kept.
pub(super) fn shelters(item: &Item, inside: &trimtab_object::key::Key) -> String {
    format!("it holds what stays: {}", harm::named(item, &[inside]))
}

pub(super) fn short_id(text: &str) -> String {
    // The first digits of a number are the least even.
    String::from_iter(Digest::of(text).to_string().chars().rev().take(ID_DIGITS))
}
