//! What a write or a delete would destroy. Whether it may go ahead is for `guard` to say.

use trimtab_object::{
    harm::{Harm, Stake},
    key::{GroupKind, Key},
    kinds::{self, Contains, schema::Service},
    live::{SyncState, Verdict},
    loss::{Contained, Impact, Misfit},
    some_of,
};

use super::{notes::Read, situation::Release, verb::Verb};
use crate::{
    api::GuardLevel,
    content::{Content, Item},
    knowledge::{Inspection, Seen},
};

/// Why a step is planned.
#[derive(Clone, Copy)]
pub(super) enum Cause<'a> {
    /// A revision with these objects rolls out.
    Rollout(&'a Content),
    /// Someone has changed one of these objects.
    Repair(&'a Content),
    /// A hook has ended, and its policy says to delete it.
    CleanUp,
    /// A prune or a teardown.
    Removal(&'a dyn Removal),
}

/// What else a prune or a teardown deletes.
pub(super) trait Removal {
    fn deletes(&self, key: &Key) -> bool;
    fn deletes_crd_of(&self, kind: &GroupKind) -> bool;
}

/// A step on an object that exists.
#[derive(Clone, Copy)]
pub(super) struct PlannedChange<'a> {
    pub(super) item: &'a Item,
    pub(super) verb: Verb,
    pub(super) live: &'a Verdict,
    pub(super) cause: Cause<'a>,
}

/// What a step would destroy, as far as that is known.
pub(super) enum Outlook {
    Harmless,
    Harmful(Harm),
    /// The step would take this other object along, which must stay whatever is allowed.
    HoldsKeptObject(Key),
    /// Nothing is known until this read is answered.
    Unread(Read),
    /// A list has failed for this reason, and may work the next time.
    Unreadable(String),
}

/// A list that an outlook rests on, and whether it is fresh enough to act on.
pub(super) type Basis = Option<(Read, bool)>;

impl PlannedChange<'_> {
    pub(super) fn outlook(&self, release: &Release<'_>) -> (Outlook, Basis) {
        let Self { item, verb, live, cause } = *self;
        let rules = item.manifest.rules;
        let is_ours = release.owns(&item.key, live);
        let is_changed =
            !is_ours || live.sync(&item.manifest, release.id.label()) != SyncState::Same;
        let stake = match verb {
            Verb::Delete => Stake::of_deletion(rules, live),
            Verb::Replace => Stake::of_replacement(rules),
            Verb::Create | Verb::Update | Verb::Adopt | Verb::Keep | Verb::Relabel => None,
        };
        let guards_all = release.records.guard_level() == GuardLevel::Everywhere;
        match (verb, stake, cause) {
            (_, Some(Stake::Claims), _) if guards_all => self.of_dependents(release),
            (_, Some(Stake::Claims), _) => (Outlook::Harmful(Harm::Claims(Vec::new())), None),
            (_, Some(Stake::Data), _)
            | (_, Some(Stake::Contents), Cause::Repair(_) | Cause::CleanUp) => {
                (Outlook::Harmful(Harm::Contained(Vec::new())), None)
            }
            (_, Some(Stake::Contents), _) => {
                let contained = release.live.contained.get(&item.key);
                // What is listed for a CRD includes the data that its custom resources own. That
                // data counts only if the guard is fully on.
                let counts = |object: &&Contained| {
                    guards_all || rules.contains == Contains::Namespace || !is_data(object)
                };
                judge(Read::Contained(item.key.clone()), contained, |held| {
                    let held = Vec::from_iter(held.iter().filter(counts).cloned());
                    self.of_contents(release, &held, Harm::Contained)
                })
            }
            (Verb::Update | Verb::Adopt | Verb::Replace, ..)
                if guards_all && self.deletes_claims_when_scaled() =>
            {
                self.of_write(release)
            }
            (Verb::Update | Verb::Adopt, ..)
                if rules.contains == Contains::Instances && is_changed =>
            {
                self.of_write(release)
            }
            (Verb::Adopt | Verb::Replace, _, Cause::Rollout(_))
                if rules.secret_field.is_some() && !is_ours =>
            {
                self.of_write(release)
            }
            _ if guards_all && self.deletes_dependents() => self.of_dependents(release),
            _ => (Outlook::Harmless, None),
        }
    }

    fn deletes_claims_when_scaled(&self) -> bool {
        let deletes = self.item.manifest.rules.deletes_claims_when_scaled;
        self.live.deletes_claims_when_scaled
            || deletes.is_some_and(|deletes| deletes(&self.item.object()))
    }

    /// Whether the step takes dependents along that may be data. What a Job or a built-in hook owns is
    /// meant to last for one run, and a StatefulSet is replaced in a way that leaves its claims.
    fn deletes_dependents(&self) -> bool {
        let manifest = &self.item.manifest;
        let is_for_one_run =
            manifest.rules.built_in && (manifest.runs_once || manifest.controls.hook.is_some());
        !is_for_one_run
            && (self.verb == Verb::Delete
                || self.verb == Verb::Replace && manifest.rules.replacing.is_none())
    }

    fn of_dependents(&self, release: &Release<'_>) -> (Outlook, Basis) {
        let scope = self.item.key.namespace().map(str::to_owned);
        let answer = release.live.owned.get(&scope);
        let (outlook, basis) = judge(Read::Owners(scope), answer, |owned| {
            match (owned.of(&self.live.uid), &owned.refusal) {
                (held, _) if self.live.deletes_claims => {
                    self.of_contents(release, held, Harm::Claims)
                }
                // If claims cannot be listed, only a custom resource is held, since operators own
                // claims through those. Holding every ConfigMap as well would teach whoever may not
                // list claims to always allow all losses.
                ([], Some(why)) if !self.item.manifest.rules.built_in => {
                    Outlook::Harmful(Harm::Unknown(why.clone()))
                }
                ([], _) => Outlook::Harmless,
                (held, _) => self.of_contents(release, held, Harm::Owned),
            }
        });
        match answer.map(|answer| &answer.outcome) {
            Some(Err(why)) => (Outlook::Unreadable(why.clone()), basis),
            _ => (outlook, basis),
        }
    }

    /// The outlook of a step that takes the objects in `held` along. `harm` is given those that
    /// would be lost.
    fn of_contents(
        &self,
        release: &Release<'_>,
        held: &[Contained],
        harm: fn(Vec<Contained>) -> Harm,
    ) -> Outlook {
        let Cause::Removal(removal) = self.cause else {
            return match held.iter().find(|object| object.is_marked_to_keep) {
                Some(kept) => Outlook::HoldsKeptObject(kept.key.clone()),
                None => Outlook::Harmful(harm(held.to_vec())),
            };
        };
        // The list may know of a mark that the object's own watch has not delivered yet.
        let is_newly_marked = |object: &Contained| {
            object.is_marked_to_keep
                && !matches!(release.live.seen(&object.key), Seen::Present(live) if live.has_keep_mark())
        };
        let is_removed = |object: &Contained| {
            object.release.as_deref() == Some(release.id.label()) && removal.deletes(&object.key)
        };
        let stays = |object: &&Contained| match object.written_by_us {
            true => !is_removed(object) || is_newly_marked(object),
            false => object.is_marked_to_keep,
        };
        if let Some(staying) = held.iter().find(stays) {
            return Outlook::HoldsKeptObject(staying.key.clone());
        }
        // An object whose owner is removed too is no loss of its own. That owner is either the
        // release's, or is counted by itself.
        let follows_owner = |contained: &Contained| {
            contained.owners.iter().any(|(kind, name)| {
                let mut places = [contained.key.namespace(), None].into_iter();
                removal.deletes_crd_of(kind)
                    || places
                        .any(|namespace| removal.deletes(&Key::new(kind.clone(), namespace, name)))
            })
        };
        let is_lost = |object: &&Contained| {
            is_data(object) || !object.written_by_us && !follows_owner(object)
        };
        Outlook::Harmful(harm(held.iter().filter(is_lost).cloned().collect()))
    }

    fn of_write(&self, release: &Release<'_>) -> (Outlook, Basis) {
        let (key, digest) = (&self.item.key, self.item.manifest.digest);
        let impact = release.live.impacts.get(&(key.clone(), digest));
        let impact = impact.filter(|impact| impact.version == self.live.version);
        let (outlook, basis) =
            judge(Read::Impact(key.clone(), digest), impact, |impact| match impact {
                Impact::None => Outlook::Harmless,
                Impact::Claims { by_replacement, .. } if self.verb == Verb::Replace => {
                    match by_replacement {
                        Ok(claims) => of_scale_down(claims),
                        Err(why) => Outlook::Harmful(Harm::Unknown(why.clone())),
                    }
                }
                Impact::Claims { by_update, .. } => of_scale_down(by_update),
                Impact::Resources(misfits) => {
                    let misfits =
                        misfits.iter().filter_map(|misfit| self.remaining(release, misfit.clone()));
                    unless_empty(misfits.collect(), Harm::Resources)
                }
                Impact::Keys { overwritten, others } => {
                    let others = others.iter().filter(|_| self.verb == Verb::Replace);
                    unless_empty(overwritten.iter().chain(others).cloned().collect(), Harm::Keys)
                }
            });
        // An answer that rests on the object alone cannot go stale, since the write names the
        // object's version.
        let rests_on_others = |impact: &Inspection<Impact>| {
            matches!(impact.outcome, Ok(Impact::Resources(_) | Impact::Claims { .. }) | Err(_))
        };
        (outlook, basis.filter(|_| impact.is_some_and(rests_on_others)))
    }

    /// What is left of `misfit` after the rollout. One of the release's own custom resources loses
    /// nothing that the same revision rewrites or drops anyway.
    fn remaining(&self, release: &Release<'_>, mut misfit: Misfit) -> Option<Misfit> {
        if let Cause::Rollout(content) | Cause::Repair(content) = self.cause
            && misfit.release.as_deref() == Some(release.id.label())
            && content
                .find(&misfit.key)
                .is_none_or(|(_, listed)| Some(listed.manifest.digest) != misfit.digest)
        {
            misfit.fields.retain(|field| !field.is_ours);
            misfit.unserved.take_if(|(_, service)| *service == Service::OtherVersions);
        }
        (misfit.unserved.is_some() || !misfit.fields.is_empty()).then_some(misfit)
    }
}

fn of_scale_down(claims: &[Contained]) -> Outlook {
    match claims.iter().find(|claim| claim.is_marked_to_keep) {
        Some(marked) => Outlook::HoldsKeptObject(marked.key.clone()),
        None => unless_empty(claims.to_vec(), Harm::ScaleDown),
    }
}

fn is_data(object: &Contained) -> bool {
    kinds::of(object.key.kind()).contains == Contains::Data
}

/// The outlook that the answer to `read` gives. A read that has failed counts as a loss.
fn judge<T>(
    read: Read,
    answer: Option<&Inspection<T>>,
    conclude: impl FnOnce(&T) -> Outlook,
) -> (Outlook, Basis) {
    let Some(answer) = answer else { return (Outlook::Unread(read), None) };
    let outlook = match &answer.outcome {
        Ok(found) => conclude(found),
        Err(reason) => Outlook::Harmful(Harm::Unknown(reason.clone())),
    };
    (outlook, Some((read, answer.is_fresh)))
}

fn unless_empty<T>(things: Vec<T>, harm: fn(Vec<T>) -> Harm) -> Outlook {
    if things.is_empty() { Outlook::Harmless } else { Outlook::Harmful(harm(things)) }
}

/// Names `things` for a message. A release with a service account gets only their number, since
/// other people's objects are listed with the controller's rights.
pub(super) fn named(item: &Item, things: &[impl std::fmt::Display]) -> String {
    if item.user.is_some() { format!("{} unnamed", things.len()) } else { some_of(things) }
}

/// The step and what it would lose, as one phrase.
pub(super) fn describe(harm: &Harm, item: &Item, verb: Verb) -> String {
    let deletes_a_crd = verb == Verb::Delete && item.manifest.rules.contains == Contains::Instances;
    harm.describe(&format!("{} {}", verb.as_str(), item.key), deletes_a_crd, |things| {
        named(item, things)
    })
}
