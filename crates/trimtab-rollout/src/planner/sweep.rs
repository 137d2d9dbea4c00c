//! Removing what retiring revisions hold and no active revision wants.
//!
//! Objects go in the reverse of the order of writing, and each group is gone before the next is
//! deleted. The removal stops at anything that cannot be found out. It also stops at a held loss
//! that would reach other people, since their resources may need the operator that the release
//! runs.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use trimtab_object::{
    controls::DeletionPolicy,
    key::{GroupKind, Key},
    kinds::{self, Contains, Rank},
    live::Verdict,
};
use trimtab_plan::{Action, Hold};

use super::{
    guard,
    guard::{Guard, Mark, Ruling},
    handover::Disposal,
    harm::{Cause, Removal},
    not_yet::NotYet,
    notes::{Notes, Read, Remark, Visibility},
    revision::Revision,
    situation::{Actor, Release},
    status,
    step::{Change, Step, Work},
    teardown::{Fate, fate, keeps},
    verb::Verb,
};
use crate::{
    api::{Handover, Handovers, ObjectDetail},
    content::Item,
    identity::ReleaseId,
    knowledge::Seen,
};

/// The steps that will follow once `newest` completes and `older` are archived.
pub(super) fn foresee(
    release: &Release<'_>,
    newest: &Revision,
    older: &[&Revision],
    visibility: Visibility,
) -> (Vec<Step>, Notes) {
    let sweep = Sweep {
        release,
        guard: Guard::of_rollout(release, &newest.set),
        wanted: &[newest],
        retiring: older,
        hold: Some(Hold::Waiting(format!("{} to complete", newest.name()).into())),
        visibility,
    };
    let (mut steps, mut notes) = (Vec::new(), Notes::default());
    for remaining in (0..older.len()).map(|index| sweep.revision(index)) {
        steps.extend(remaining.steps);
        notes.append(remaining.notes);
    }
    (steps, notes)
}

/// In a command's plan, the steps of the archived revisions, if the command changes the handovers for
/// which they have held objects. The revisions still have the handovers that were stored.
pub(super) fn foresee_released(release: &Release<'_>, proposed: &Revision) -> (Vec<Step>, Notes) {
    let all = Vec::from_iter(release.revisions);
    let is_changed = |revision: &&Revision| {
        let stored = Handovers::of(&revision.set.metadata);
        stored != Handovers::default() && stored != release.handovers
    };
    if release.actor != Actor::Preview || !all.iter().any(is_changed) {
        return Default::default();
    }
    let (mut steps, notes) = foresee(release, proposed, &all, Visibility::Hidden);
    let is_active = |name: &str| release.active.iter().any(|revision| revision.name() == name);
    steps.retain(|step| step.change().is_some_and(|change| !is_active(&change.revision)));
    (steps, notes)
}

/// What a revision has still to remove.
#[derive(Default)]
pub(super) struct Remaining {
    /// Why nothing can be removed.
    pub(super) stopped: Option<String>,
    /// The phase of each object that is left, with a detail for the status if it is that object's
    /// turn.
    pub(super) left: Vec<(Arc<str>, Option<ObjectDetail>)>,
    /// How many of the objects in `left` are still in use, by Pods or by data that is held.
    pub(super) in_use: usize,
    /// Whether the revision leaves an object to a later revision that is retiring too.
    pub(super) defers: bool,
    /// The state of each object whose turn it is, for the revision's message.
    pub(super) lines: Vec<String>,

    pub(super) steps: Vec<Step>,
    pub(super) notes: Notes,
}

/// An object's turn to be removed, from its phase and its rank. Lower values go first.
type Order = Reverse<(usize, Rank)>;

/// The turn of a CRD that takes resources with it. It must be gone while the operator still runs,
/// since the finalizers of those resources need that operator.
const AHEAD_OF_OPERATOR: Order = Reverse((usize::MAX, Rank::OwnResource));

/// An object that is still there, and not wanted.
struct Leftover<'a> {
    item: &'a Arc<Item>,
    phase: Arc<str>,
    order: Order,
    live: Arc<Verdict>,
    verb: Verb,
    mark: Mark,
    note: Option<String>,
    /// The release that it is relabelled for.
    recipient: Option<ReleaseId>,
    /// Whether Pods, or data that is held, still need the object. `note` says which.
    is_in_use: bool,
}

impl Leftover<'_> {
    /// Whether the objects that were written before this one must wait until it is gone.
    fn takes_a_turn(&self) -> bool {
        self.verb == Verb::Delete && !self.is_in_use && self.mark.held_loss().is_none()
    }
}

/// Plans the removal of the objects that `retiring` lists and `wanted` does not.
pub(super) struct Sweep<'a> {
    pub(super) release: &'a Release<'a>,
    pub(super) guard: Guard<'a>,
    pub(super) wanted: &'a [&'a Revision],
    /// In ascending order.
    pub(super) retiring: &'a [&'a Revision],
    /// What every step waits for, if the removal is only foreseen.
    pub(super) hold: Option<Hold>,
    pub(super) visibility: Visibility,
}

impl Removal for Sweep<'_> {
    fn deletes(&self, key: &Key) -> bool {
        let last = self
            .retiring
            .iter()
            .rev()
            .find_map(|revision| Some((revision, revision.content.find(key)?.1)));
        !self.is_wanted(key)
            && !self.release.spares(key)
            && last.is_some_and(|(revision, item)| self.reason_to_keep(revision, item).is_none())
    }

    fn deletes_crd_of(&self, kind: &GroupKind) -> bool {
        let mut crds = self.retiring.iter().filter_map(|revision| revision.content.crd_of(kind));
        crds.any(|crd| self.deletes(&crd.key))
    }
}

impl Sweep<'_> {
    fn is_wanted(&self, key: &Key) -> bool {
        self.wanted.iter().any(|revision| revision.content.lists(key))
    }

    fn is_marked_live(&self, item: &Item) -> bool {
        matches!(self.release.live.seen(&item.key), Seen::Present(live) if live.is_marked_to_keep(&item.manifest))
    }

    /// Why a dropped object is kept, by the manifest that last listed it and by its own marks.
    fn reason_to_keep(&self, revision: &Revision, item: &Item) -> Option<&'static str> {
        let manifest = &item.manifest;
        let controls = &item.manifest.controls;
        if fate(self.release, &revision.set) != Fate::Delete {
            Some("the release lets go of its objects")
        } else if controls.deletion != DeletionPolicy::Delete
            || !controls.policy.allows(Action::Delete)
        {
            Some(if controls.shared {
                "it is shared, so others may use it"
            } else {
                "its policy forbids deleting it"
            })
        } else if keeps(self.release.records, &revision.set, &item.key) {
            Some("it was left by --keep-data or --atomic")
        } else if self.is_marked_live(item) {
            Some("the live object is marked to be kept")
        } else if (manifest.rules.permanent)(&manifest.name) {
            Some("the cluster or trimtab needs it")
        } else {
            // A chart may render a generated password on install alone.
            let is_resident_hook = controls.hook.is_some() && manifest.rules.ending.is_none();
            // It may also make its data's claim in a hook, which outlasts `helm uninstall`.
            let holds_data = manifest.rules.contains != Contains::Nothing;
            (is_resident_hook && (holds_data || !self.wanted.is_empty()))
                .then_some("Helm would leave this hook in place")
        }
    }

    /// What the retiring revision at `index` has still to remove, with the steps for that.
    pub(super) fn revision(&self, index: usize) -> Remaining {
        let release = self.release;
        let revision = self.retiring[index];
        let later = &self.retiring[index + 1..];
        let own = (fate(release, &revision.set) == Fate::Delete).then_some(&revision);
        let unreadable =
            self.wanted.iter().find_map(|wanted| wanted.first_problem(Revision::problem));
        let unreadable = unreadable
            .or_else(|| later.iter().chain(own).find_map(|other| other.unknown_objects()));
        if let Some((name, problem)) = unreadable {
            let why = format!("nothing is removed while {name} cannot be read: {problem}");
            let notes = Notes { unreadable: Some(why.clone()), ..Notes::default() };
            return Remaining { stopped: Some(why), notes, ..Remaining::default() };
        }
        let mut remaining = Remaining::default();
        let mut leftovers = Vec::new();
        let is_shown = self.visibility == Visibility::Shown;
        if is_shown && release.actor == Actor::Preview {
            remaining
                .notes
                .caveats
                .remarks
                .extend(revision.caveat().map(|text| Remark { text, is_fatal: false }));
        }
        // A plan shows what follows an import before that has put its label on the objects.
        let is_importing = release.actor == Actor::Preview
            && revision.set.is_active()
            && !revision.set.is_completed()
            && revision.set.is_import();
        for (item, phase, place) in revision.content.placed() {
            let key = &item.key;
            if self.is_wanted(key) {
                continue;
            }
            if later.iter().any(|other| other.content.lists(key)) {
                remaining.defers = true;
                continue;
            }
            // The revision lasts as long as the handover is open, in case the object comes back.
            if let Some(given) = release.handovers.giving(key).filter(|given| given.is_open())
                && release.records.live_deployment().is_some()
            {
                let Handover { release: taker, .. } = given;
                self.hold(
                    item,
                    phase,
                    &format!("it stays until {taker} has rolled out with it"),
                    &mut remaining,
                );
                continue;
            }
            match release.live.seen(key) {
                // An object whose label may be forged is not waited for. Someone may have given it
                // a finalizer just to hold the release up.
                Seen::Present(live)
                    if live.terminating.is_some() && revision.content.may_be_forged(key) => {}
                Seen::Present(live)
                    if release.owns(key, &live) || is_importing && live.release.is_none() =>
                {
                    let (verb, mark) = Mark::of_keeping();
                    let order = Reverse((place, item.rank));
                    let kept = Leftover {
                        item,
                        phase,
                        order,
                        live,
                        verb,
                        mark,
                        note: None,
                        recipient: None,
                        is_in_use: false,
                    };
                    leftovers.extend(self.keep_or_delete(revision, kept, &mut remaining));
                }
                // The watch can lag behind a create, so an object that the watch does not show is
                // read. The read is skipped if nothing will be deleted yet, or if it would be
                // refused.
                Seen::Unlabelled(_)
                    if self.hold.is_some() && !is_importing || release.live.is_forbidden(item) => {}
                Seen::Unread | Seen::Unlabelled(_) => {
                    remaining.notes.reads.push(Read::Object(key.clone()));
                    remaining.stopped = Some(format!("{key} has not been read yet"));
                }
                Seen::Unknown(_)
                    if release.live.is_forbidden(item) && !release.live.was_ours(key) => {}
                Seen::Unknown(why) => {
                    remaining.notes.polls.push(Read::Object(key.clone()));
                    remaining.notes.unreadable.get_or_insert_with(|| format!("{key}: {why}"));
                    if is_shown && self.deletes(key) {
                        remaining.notes.caveats.losses.extend(self.guard.rule_unseen(item, &why));
                    }
                    remaining.stopped =
                        Some(format!("nothing is removed while {key} cannot be read: {why}"));
                }
                _ => {}
            }
        }
        self.keep_secrets_of_spared_data(revision, &mut leftovers);
        remaining.notes.append(self.find_users(&mut leftovers));
        self.keep_secrets_of_held_data(&mut leftovers);
        leftovers.sort_by_key(|leftover| leftover.order);
        let turn =
            leftovers.iter().find(|leftover| leftover.takes_a_turn()).map(|first| first.order);
        for leftover in leftovers {
            self.plan_removal(revision, leftover, turn, &mut remaining);
        }
        remaining
    }

    /// Decides whether a leftover is kept or deleted. `kept` is the plan to keep it, which is the
    /// default. Returns `None`, and stops the removal, if the guard cannot tell yet.
    fn keep_or_delete<'a>(
        &self,
        revision: &Revision,
        kept: Leftover<'a>,
        remaining: &mut Remaining,
    ) -> Option<Leftover<'a>> {
        let item = kept.item;
        if self.release.spares(&item.key) && kept.live.terminating.is_none() {
            return self.spare(kept, remaining);
        }
        if let Some(why) = self.reason_to_keep(revision, item) {
            return Some(Leftover { note: Some(why.to_owned()), ..kept });
        }
        let is_crd = item.manifest.rules.contains == Contains::Instances;
        if kept.live.terminating.is_some() {
            let order = if is_crd { AHEAD_OF_OPERATOR } else { kept.order };
            return Some(Leftover { verb: Verb::Delete, order, ..kept });
        }
        if let Some(inside) = self.staying_inside(item) {
            return Some(Leftover { note: Some(guard::why_kept_for(item, inside)), ..kept });
        }
        let mark = match self.guard.rule(
            item,
            Verb::Delete,
            Some(&kept.live),
            Cause::Removal(self),
            &mut remaining.notes,
        ) {
            Ruling::Plan(mark) => mark,
            Ruling::Spare(why) | Ruling::Forbid(why) => {
                return Some(Leftover { note: Some(why), ..kept });
            }
            Ruling::Wait(why) => {
                remaining.stopped = Some(format!("{}: {why}", item.key));
                return None;
            }
        };
        let mut order = kept.order;
        if let Some(loss) = mark.loss().filter(|loss| loss.may_strike_others) {
            if !loss.is_allowed() {
                let why = format!("nothing is removed, because it is not allowed to {}", loss.text);
                remaining.stopped.get_or_insert(why);
            } else if is_crd {
                order = AHEAD_OF_OPERATOR;
            }
        }
        Some(Leftover { verb: Verb::Delete, mark, order, ..kept })
    }

    /// Like [`keep_or_delete`](Self::keep_or_delete), for an object of a handover.
    fn spare<'a>(&self, kept: Leftover<'a>, remaining: &mut Remaining) -> Option<Leftover<'a>> {
        let key = &kept.item.key;
        match self.release.disposal(key, &mut remaining.notes) {
            Disposal::Keep(why) => return Some(Leftover { note: Some(why), ..kept }),
            Disposal::PassTo(release) => {
                let (verb, mark) = Mark::of_relabelling();
                let (note, recipient) =
                    (Some(format!("it goes to {release}")), Some(release.clone()));
                return Some(Leftover { verb, mark, note, recipient, ..kept });
            }
            Disposal::Hold(why) => self.hold(kept.item, kept.phase, &why, remaining),
            Disposal::Unknown(why) => remaining.stopped = Some(format!("{key}: {why}")),
        }
        None
    }

    /// Leaves an object with its retiring revision, which does not finish meanwhile.
    fn hold(&self, item: &Item, phase: Arc<str>, why: &str, remaining: &mut Remaining) {
        remaining.left.push((phase, Some(status::detail(item, false, why))));
        remaining.lines.push(format!("{}: {why}", item.key));
        remaining.in_use += 1;
    }

    /// An object of the release that stays, and would go with this Namespace or CRD. The manifests
    /// show those even when the contents cannot be listed.
    fn staying_inside(&self, holder: &Item) -> Option<&Key> {
        let stays = |key: &&Key| {
            let is_ours =
                |verdict: &Verdict| verdict.has_our_entry && verdict.terminating.is_none();
            self.is_wanted(key)
                || !self.deletes(key)
                    && matches!(self.release.live.seen(key), Seen::Present(live) if is_ours(&live))
        };
        self.inside(holder).find(stays)
    }

    /// The objects of the release that would go with this one, if it is a Namespace or a CRD.
    fn inside<'s>(&'s self, holder: &Item) -> impl Iterator<Item = &'s Key> {
        let is_inside = |key: &&Key| match holder.manifest.rules.contains {
            Contains::Namespace => key.namespace() == Some(holder.key.name()),
            _ => holder.defines(key.kind()),
        };
        let revisions = self.wanted.iter().chain(self.retiring);
        let revisions = revisions.filter(|_| {
            matches!(holder.manifest.rules.contains, Contains::Namespace | Contains::Instances)
        });
        revisions
            .flat_map(|revision| revision.content.items())
            .map(|item| &item.key)
            .filter(is_inside)
    }

    /// Why a pause keeps the object from being deleted: its own, or that of an object inside it.
    fn pause(&self, item: &Item, notes: &mut Notes) -> Option<String> {
        let release = self.release;
        if let Some(pause) = release.pause_of(&item.key, notes) {
            return Some(format!("it is paused; {} lets it go", pause.way_out()));
        }
        let is_there = |key: &&Key| matches!(release.live.seen(key), Seen::Present(_));
        self.inside(item).filter(is_there).find_map(|key| {
            let way_out = release.pause_of(key, notes)?.way_out();
            Some(format!("it holds {key}, which is paused; {way_out} lets it go"))
        })
    }

    /// A rollback leaves the data of the workloads and custom resources that it drops, so it leaves
    /// their Secrets too. This rests on manifests alone, since what is left loses its label.
    fn keep_secrets_of_spared_data(&self, revision: &Revision, leftovers: &mut [Leftover<'_>]) {
        let mut secrets = Vec::from_iter(leftovers.iter_mut().filter(|leftover| {
            leftover.verb == Verb::Delete
                && leftover.live.terminating.is_none()
                && leftover.item.manifest.rules.secret_field.is_some()
        }));
        if secrets.is_empty() || !self.guard.spares_all_data() {
            return;
        }
        let keys = Vec::from_iter(secrets.iter().map(|secret| &secret.item.key));
        let dropped = revision.content.items().filter(|item| !self.is_wanted(&item.key));
        let needed = HashSet::<_>::from_iter(
            dropped.flat_map(|item| kinds::secrets_of_data(item.key.kind(), &item.object(), &keys)),
        );
        for secret in secrets.iter_mut().filter(|secret| needed.contains(&secret.item.key)) {
            (secret.verb, secret.mark) = Mark::of_keeping();
            secret.note = Some("it may be needed to open data that the rollback leaves".to_owned());
        }
    }

    /// Holds back the deletion of Secrets while any loss is held. That data may yet be kept for
    /// good, and is of no use without its password.
    fn keep_secrets_of_held_data(&self, leftovers: &mut [Leftover<'_>]) {
        let is_held = leftovers.iter().any(|leftover| leftover.mark.held_loss().is_some());
        // A command goes on only once every loss is allowed.
        if !is_held || self.release.actor == Actor::Preview {
            return;
        }
        for leftover in leftovers.iter_mut().filter(|leftover| {
            leftover.takes_a_turn()
                && leftover.live.terminating.is_none()
                && leftover.item.manifest.rules.secret_field.is_some()
        }) {
            leftover.note = Some("it is kept while a loss of data is held".to_owned());
            leftover.is_in_use = true;
        }
    }

    /// Marks the leftovers that Pods of an earlier template need in order to start again. Returns
    /// the reads that this takes.
    fn find_users(&self, leftovers: &mut [Leftover<'_>]) -> Notes {
        let mut notes = Notes::default();
        let is_preview = self.release.actor == Actor::Preview;
        let mut usable = Vec::from_iter(leftovers.iter_mut().filter(|leftover| {
            leftover.verb == Verb::Delete
                && leftover.live.terminating.is_none()
                && kinds::is_used_by_pods(leftover.item.key.kind())
        }));
        // While a rollout is under way, every workload has old Pods, and nothing is pruned anyway.
        if usable.is_empty() || self.hold.is_some() && !is_preview {
            return notes;
        }
        let workloads = self.wanted.iter().flat_map(|revision| revision.content.items());
        for workload in workloads.filter(|item| item.manifest.rules.with_old_pods.is_some()) {
            let key = &workload.key;
            let Seen::Present(live) = self.release.live.seen(key) else { continue };
            let is_unwritten = live.digest != Some(workload.manifest.digest)
                && (self.hold.is_none() || kinds::keeps_old_pods(&workload.object()));
            let is_near =
                |leftover: &&mut Leftover<'_>| leftover.item.key.namespace() == key.namespace();
            if live.with_old_pods.is_none() && !is_unwritten || !usable.iter().any(is_near) {
                continue;
            }
            // A workload's status changes whenever one of its Pods is replaced. So the Pods need no
            // watch, and are read again when the workload's version changes.
            let Some(pods) =
                self.release.live.pods.get(key).filter(|pods| pods.version == live.version)
            else {
                notes.reads.push(Read::Pods(key.clone()));
                continue;
            };
            notes.polls.extend(pods.outcome.is_err().then(|| Read::Pods(key.clone())));
            for leftover in
                usable.iter_mut().filter(|leftover| !leftover.is_in_use && is_near(leftover))
            {
                let user = match &pods.outcome {
                    Ok(pods) if pods.needs.contains_key(&leftover.item.key) => {
                        format!("Pod {} uses it", pods.needs[&leftover.item.key])
                    }
                    Ok(pods) if pods.count >= live.with_old_pods.unwrap_or_default() => continue,
                    Ok(_) => format!("a Pod of {key} is missing, and may need it"),
                    Err(why) => format!("the Pods of {key} may need it: {why}"),
                };
                leftover.note = Some(format!("it is kept while {user}"));
                leftover.is_in_use = true;
            }
        }
        notes
    }

    /// Adds a leftover's state and its step to `remaining`. `turn` is the order that may be deleted
    /// now.
    fn plan_removal(
        &self,
        revision: &Revision,
        leftover: Leftover<'_>,
        turn: Option<Order>,
        remaining: &mut Remaining,
    ) {
        let (release, key) = (self.release, &leftover.item.key);
        let is_due = !leftover.takes_a_turn() || turn == Some(leftover.order);
        let write_failure = release.live.write_failure(key, leftover.item.manifest.digest);
        let retry_at =
            write_failure.and_then(|failure| failure.retry_at).filter(|time| release.now < *time);
        // Letting go of an object leaves it as it is, so no pause holds that. Another release would
        // write it.
        let pause = (leftover.verb != Verb::Keep)
            .then(|| self.pause(leftover.item, &mut remaining.notes))
            .flatten();
        let is_paused = pause.is_some();
        let held_loss = leftover.mark.held_loss();
        let state = match (&leftover.live.terminating, &leftover.note, held_loss, write_failure) {
            (Some(why), ..) => why.clone(),
            (_, Some(why), ..) if leftover.is_in_use => why.clone(),
            (_, _, Some(loss), _) => format!("it is not allowed to {}", loss.text),
            (.., Some(write_failure)) => write_failure.fault.message.clone(),
            _ => pause.unwrap_or_else(|| NotYet::Removed.message().to_owned()),
        };
        let detail = is_due.then(|| status::detail(leftover.item, !leftover.is_in_use, &state));
        remaining.left.push((Arc::clone(&leftover.phase), detail));
        remaining.lines.extend(is_due.then(|| format!("{key}: {state}")));
        remaining.in_use += usize::from(leftover.is_in_use);
        if leftover.verb == Verb::Delete && leftover.live.terminating.is_some() {
            return;
        }
        remaining.notes.wake_at(retry_at);
        let is_stopped = remaining.stopped.is_some() && held_loss.is_none();
        let hold = (is_paused.then_some(Hold::Paused).or_else(|| self.hold.clone()))
            .or_else(|| leftover.is_in_use.then(|| Hold::Waiting("what may use it".into())))
            .or_else(|| is_stopped.then(|| Hold::Waiting("the teardown to be safe".into())))
            .or_else(|| (!is_due).then(|| Hold::Waiting("the objects written after it".into())))
            .or_else(|| retry_at.map(|_| Hold::Waiting("another try".into())));
        let change = Change {
            verb: leftover.verb,
            item: Arc::clone(leftover.item),
            revision: revision.name().into(),
            phase: Arc::clone(&leftover.phase),
            live: Some(leftover.live),
            repair: None,
            revert_edits: false,
            shrinks: false,
            unblocks: None,
            recipient: leftover.recipient,
            guard: leftover.mark,
            note: leftover.note,
        };
        remaining
            .steps
            .push(Step::new(Work::Change(change)).held(hold).irreversible(release.freshness));
    }
}
