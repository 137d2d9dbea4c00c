//! What one revision makes of one object: whether it is as wanted, and if not, what to write.

use std::sync::Arc;

use trimtab_object::{
    delay::Delay,
    kinds::{self, Contains, Health, Readiness},
    live::{Damage, SyncState, Verdict},
    manifest::Operation,
    some_of,
};
use trimtab_plan::{Action, Hold};

use super::RevisionPass;
use crate::{
    api::CollisionProtection,
    content::Item,
    identity::ReleaseId,
    knowledge::Seen,
    planner::{
        blocker::Blocker,
        finding::{Finding, Place, WantedWrite},
        not_yet::NotYet,
        notes::Read,
        revision::Revision,
        verb::Verb,
    },
};

/// Whose a live object is.
enum Owner<'a> {
    Us,
    /// The object is ours, but has lost trimtab's label.
    Stripped,
    /// The release has left the object alone, and may take it back by adopting it.
    Kept,
    Release(&'a str),
    Controller(&'a str),
    Nobody,
}

impl RevisionPass<'_> {
    pub(super) fn assess(&mut self, item: &Item, place: Place<'_>) -> Finding {
        if let Some(fault) = self.release.live.denial(item) {
            self.notes.unreadable.get_or_insert_with(|| format!("{}: {}", item.key, fault.message));
            let is_forbidden = self.release.live.is_forbidden(item);
            return match is_forbidden {
                true => Finding::default().blocked(Blocker::Failed, &fault.message),
                false => Finding::unchecked(&fault.message),
            };
        }
        if !self.status.taken.is_empty() && self.status.taken.contains(&item.key.id()) {
            let why =
                "another release has taken it. Drop it from this one, or take it back with --adopt";
            return Finding { present: true, ..Finding::default() }
                .blocked(Blocker::Collision, why);
        }
        let seen = self.release.live.seen(&item.key);
        // Taking an object over raises its generation. Kubernetes' own controllers answer that at once.
        let is_settling = item.manifest.rules.built_in
            && matches!(&seen, Seen::Present(verdict) if verdict.readiness.is_unseen());
        let run = item.manifest.runs_once.then(|| self.assess_run(item, place, &seen)).flatten();
        let finding = run.unwrap_or_else(|| self.assess_seen(item, place, seen));
        let finding = match finding.want {
            Some(_) => self.vet(item, place, finding),
            None => finding,
        };
        let controls = &item.manifest.controls;
        let is_health = finding.obstacle.as_ref().is_some_and(|obstacle| {
            finding.want.is_none()
                && matches!(obstacle.blocker, Blocker::NotReady | Blocker::Failed)
        });
        match controls.policy.allows(Action::Update) {
            false if item.checks.is_none() => {
                Finding { down: false, ..finding.excused("it is only observed") }
            }
            _ if is_health && (!controls.wait || self.flags.as_found && !is_settling) => {
                Finding { down: false, ..finding.excused("it is not waited for") }
            }
            _ => finding,
        }
    }

    fn assess_seen(&mut self, item: &Item, place: Place<'_>, seen: Seen) -> Finding {
        let key = &item.key;
        let may_create = item.manifest.controls.policy.allows(Action::Create);
        match seen {
            Seen::Present(verdict) => self.assess_present(item, place, &verdict),
            Seen::Unread => self.unread(item),
            // A create cannot overwrite anything, so the usual one goes ahead with no read.
            Seen::Unlabelled(last)
                if last.is_some()
                    || place.completed
                    || self.reads_before_creating
                    || !may_create =>
            {
                self.unread(item)
            }
            Seen::Absent(Some(last)) if self.is_with_taker(item, &last) && place.completed => {
                Finding::done()
            }
            Seen::Unlabelled(_) | Seen::Absent(_) => {
                if self.reads_before_creating || !may_create {
                    self.notes.polls.push(Read::Object(key.clone()));
                }
                // The records are read afresh before such a create, because of this race:
                // 1. Another driver rolls out a later revision, which deletes the object.
                // 2. This driver sees the object go before it sees that revision.
                // 3. It would bring the object back, or run a Job for the second time.
                let irreversible = place.completed || item.manifest.runs_once;
                let repair = place.completed.then_some(Damage::Deleted);
                let hold = self.await_backends(item, place);
                let why = match &hold {
                    Some(hold) => hold.to_string(),
                    None if place.completed || !may_create => "missing".to_owned(),
                    None => NotYet::Created.message().to_owned(),
                };
                Finding::missing().wanting(
                    WantedWrite {
                        irreversible,
                        repair,
                        hold,
                        ..WantedWrite::new(Verb::Create, None)
                    },
                    why,
                )
            }
            Seen::Unknown(why) => {
                self.notes.polls.push(Read::Object(key.clone()));
                self.notes.unreadable.get_or_insert_with(|| format!("{key}: {why}"));
                Finding::unchecked(&why)
            }
            Seen::NoKind => {
                let hold = Some(Hold::Waiting(format!("the kind {}", key.kind()).into()));
                let why = format!(
                    "the cluster does not serve the kind {}. Is its CRD installed?",
                    key.kind()
                );
                let finding = Finding::missing()
                    .wanting(WantedWrite { hold, ..WantedWrite::new(Verb::Create, None) }, "");
                finding.blocked(Blocker::Precondition, why)
            }
        }
    }

    /// Asks for the object to be read, and returns the finding that stands until then.
    pub(super) fn unread(&mut self, item: &Item) -> Finding {
        self.notes.reads.push(Read::Object(item.key.clone()));
        Finding::unchecked(NotYet::Read.message())
    }

    fn await_backends(&mut self, item: &Item, place: Place<'_>) -> Option<Hold> {
        item.backends.iter().filter(|_| !place.completed && !self.flags.skip_gates).find_map(
            |backend| {
                let Seen::Present(verdict) = self.release.live.seen(backend) else { return None };
                let deadline = verdict
                    .created
                    .max(self.opened)
                    .saturating_add(Delay::WebhookBackend.length())
                    .ok()?;
                (verdict.readiness != Readiness::Ready && self.release.now < deadline).then(|| {
                    self.notes.wake_at(deadline);
                    Hold::Waiting(format!("{backend}, which serves its requests").into())
                })
            },
        )
    }

    fn owner<'v>(&self, item: &Item, verdict: &'v Verdict) -> Owner<'v> {
        let release = self.release;
        let mut completed = release.revisions.iter().filter(|revision| {
            revision.content.find(&item.key).is_some_and(|(phase, listed)| {
                let controls = &listed.manifest.controls;
                let written = controls.policy.allows(Action::Update)
                    && !controls.shared
                    && controls.hook.is_none();
                written && revision.is_phase_completed(phase)
            })
        });
        // A completed phase usually proves that the object was written. A rollback is the
        // exception: it completes even if it has left someone else's Secret as it was.
        let has_written = |revision: &Revision| {
            item.manifest.rules.secret_field.is_none()
                || revision.set.operation() != Some(Operation::Rollback)
        };
        match (verdict.release.as_deref(), verdict.controller.as_deref()) {
            _ if release.owns(&item.key, verdict) => Owner::Us,
            (Some(other), _) if other != release.id.label() => Owner::Release(other),
            (_, Some(controller)) => Owner::Controller(controller),
            _ if verdict.was_kept => Owner::Kept,
            _ if release.last_writer(verdict).is_some() || completed.clone().any(has_written) => {
                Owner::Stripped
            }
            _ if completed.next().is_some() => Owner::Kept,
            _ => Owner::Nobody,
        }
    }

    fn assess_present(&mut self, item: &Item, place: Place<'_>, verdict: &Arc<Verdict>) -> Finding {
        let key = &item.key;
        let controls = &item.manifest.controls;
        let owner = self.owner(item, verdict);
        // No watch reports on an object that lacks our label.
        let is_unwatched = verdict.release.as_deref() != Some(self.release.id.label());
        let poll = is_unwatched.then(|| Read::Object(key.clone()));
        if let Some(why) = &verdict.terminating {
            self.notes.polls.extend(poll);
            let hold = Some(Hold::Waiting("the old one to go".into()));
            let finding = Finding::missing()
                .wanting(WantedWrite { hold, ..WantedWrite::new(Verb::Create, None) }, "");
            return finding.blocked(Blocker::Retrying, why);
        }
        let sync = verdict.sync(&item.manifest, self.release.id.label());
        let (Some(readiness), false) =
            (verdict.readiness_of(item.target()), sync == SyncState::Unjudged)
        else {
            self.notes.polls.extend(poll);
            return self.unread(item);
        };
        // Whether it passes with no status depends on the others of its kind, which a read looks at.
        if matches!(readiness, Readiness::Silent(until) if *until <= self.release.now) {
            self.notes.polls.extend(poll);
            return self.unread(item);
        }
        let health = self.health(readiness);
        if !matches!(owner, Owner::Us)
            && let Some(finding) = self.assess_handover(item, place, verdict)
        {
            return finding;
        }
        let update = WantedWrite::new(Verb::Update, Some(verdict));
        // A shared Namespace is only there to hold the release, so no flag takes one that exists.
        let takes_shared = self.flags.adopt
            && !self.flags.leave_shared
            && item.manifest.rules.contains != Contains::Namespace;
        let is_borrowed = controls.shared && !(takes_shared && matches!(owner, Owner::Nobody));
        let is_only_used = is_borrowed
            && controls.policy.allows(Action::Update)
            && !matches!(owner, Owner::Us | Owner::Stripped | Owner::Kept);
        // Someone else's object that is ready costs nothing while the cluster is idle.
        self.notes.polls.extend(poll.filter(|_| !is_only_used || health.obstacle.is_some()));
        match owner {
            Owner::Us => self.assess_ours(item, place, verdict, sync, health),
            _ if !controls.policy.allows(Action::Update) => match sync {
                SyncState::Same => health,
                _ => Finding { want: Some(update), synced: false, ..health },
            },
            // Only the records say that the object is ours, so they are read afresh. Otherwise:
            // 1. `delete --orphan` takes our label off, and deletes the records.
            // 2. This driver sees the label go before it sees the records go.
            // 3. It would put the label back, on an object that no release has.
            Owner::Stripped => health.wanting(
                WantedWrite { repair: Some(Damage::Unmarked), irreversible: true, ..update },
                "it has lost trimtab's label",
            ),
            Owner::Kept => health.wanting(
                WantedWrite { irreversible: true, ..WantedWrite::new(Verb::Adopt, Some(verdict)) },
                NotYet::TakenBack.message(),
            ),
            _ if is_only_used => {
                let way_out = match owner {
                    Owner::Nobody
                        if !self.flags.adopt
                            && item.manifest.rules.contains != Contains::Namespace =>
                    {
                        ". `apply --adopt` takes it over and updates it"
                    }
                    _ => "",
                };
                let note = (sync != SyncState::Same).then(|| {
                    format!("it is shared and not this release's, so it is left as it is{way_out}")
                });
                Finding { note, ..health }
            }
            Owner::Release(other)
                if self.release.live.was_ours(key) || place.completed && !self.flags.adopt =>
            {
                // If the status has no room left, the object is not recorded. It is still found to
                // be taken, for as long as it exists.
                if let Some(room) = self.room.checked_sub(key.id().len()) {
                    self.room = room;
                    self.status.taken.push(key.id());
                }
                let other = ReleaseId::of_object(key.namespace(), other);
                health.blocked(Blocker::Collision, format!("the release {other} has taken it"))
            }
            // Helm and Argo CD delete or overwrite the hook that an earlier release left, whatever is in it.
            Owner::Nobody if verdict.is_hook && controls.hook.is_some() => {
                self.delete_earlier_run(item, verdict, health)
            }
            Owner::Nobody if verdict.is_pristine && self.owns_namespace_of(item) => health
                .wanting(WantedWrite::new(Verb::Adopt, Some(verdict)), NotYet::TakenOver.message()),
            owner => match self.refusal(item, verdict, &owner) {
                Some(why) => Finding { synced: false, ..health.blocked(Blocker::Collision, why) },
                None => health.wanting(
                    WantedWrite::new(Verb::Adopt, Some(verdict)),
                    NotYet::Adopted.message(),
                ),
            },
        }
    }

    fn owns_namespace_of(&self, item: &Item) -> bool {
        item.key.namespace().map(kinds::namespace).is_some_and(|key| {
            matches!(self.release.live.seen(&key), Seen::Present(live) if self.release.owns(&key, &live))
        })
    }

    /// Why an object that is not ours may not be taken.
    fn refusal(&self, item: &Item, verdict: &Verdict, owner: &Owner<'_>) -> Option<String> {
        const SHARE: &str = "share it with the annotation trimtab.dev/management-policy: observe";
        match (owner, verdict.controller.as_deref(), item.protection) {
            (_, _, CollisionProtection::None) => None,
            (&Owner::Controller(controller), ..) | (_, Some(controller), _) => {
                Some(format!("it exists, and {controller} controls it. Rename it, or {SHARE}"))
            }
            _ if self.flags.adopt => None,
            (Owner::Release(other), ..) => Some(format!(
                "it belongs to the release {}. Move it here with --adopt, or {SHARE}",
                ReleaseId::of_object(item.key.namespace(), other)
            )),
            (_, _, CollisionProtection::IfNoController) => None,
            _ => Some(format!(
                "it exists, and is not this release's. Take it with --adopt, or {SHARE}"
            )),
        }
    }

    /// Whether a later revision wrote the object last.
    pub(super) fn is_newer(&self, verdict: &Verdict) -> bool {
        self.release.last_writer(verdict).is_some_and(|writer| writer > self.revision.number())
    }

    fn assess_ours(
        &self,
        item: &Item,
        place: Place<'_>,
        verdict: &Arc<Verdict>,
        sync: SyncState<'_>,
        health: Finding,
    ) -> Finding {
        let release = self.release;
        let is_newer = self.is_newer(verdict);
        if is_newer && !self.may_overwrite {
            return health;
        }
        let update =
            WantedWrite { irreversible: is_newer, ..WantedWrite::new(Verb::Update, Some(verdict)) };
        // An object that is as wanted is still written once, if only an unfinished revision had it:
        // 1. Another driver, which has not seen this revision, plans to prune the object.
        // 2. This driver finds it in sync, and would count it as rolled out.
        // 3. The delete arrives. It fails only if the object's version has changed.
        let needs_claim = || {
            let listed =
                release.last_completed.is_some_and(|revision| revision.content.lists(&item.key));
            !listed
                && !self.status.restored
                && verdict.revision.as_deref() != Some(self.revision.name())
        };
        let finding = match sync {
            SyncState::Drifted(drift) => health.wanting(
                WantedWrite { repair: Some(Damage::Drifted(drift.clone())), ..update },
                drift.to_string(),
            ),
            SyncState::Outdated if place.completed => health.wanting(
                WantedWrite { repair: Some(Damage::Unmarked), ..update },
                "it holds another manifest",
            ),
            SyncState::Outdated | SyncState::Unjudged => {
                health.wanting(update, NotYet::Updated.message())
            }
            SyncState::Same if self.flags.revert_edits && !verdict.edits.is_empty() => {
                health.wanting(update, "edited by hand")
            }
            SyncState::Same if !place.completed && needs_claim() => {
                health.wanting(update, NotYet::Claimed.message())
            }
            SyncState::Same => match verdict.readiness_of(item.target()) {
                Some(Readiness::Blocked(pod))
                    if !place.completed && item.manifest.controls.wait =>
                {
                    let unblocks = Some(pod.clone());
                    let why =
                        format!("Pod {} holds up its update, and is not deleted yet", pod.name);
                    health.wanting(WantedWrite { unblocks, irreversible: true, ..update }, why)
                }
                _ => health,
            },
        };
        let edits = (!verdict.edits.is_empty()).then(|| {
            format!("added by hand: {}. --revert-edits removes them", some_of(&verdict.edits))
        });
        let grown = verdict.grown.clone().filter(|_| finding.want.is_none());
        let held_pods = verdict.held_pods.clone().filter(|_| finding.want.is_none());
        let notes = held_pods.into_iter().chain(edits.or(grown).or(finding.note));
        Finding {
            note: notes.reduce(|first, second| format!("{first}. Also, {second}")),
            ..finding
        }
    }

    pub(super) fn health(&mut self, readiness: &Readiness) -> Finding {
        let down = || Finding { down: true, ..Finding::done() };
        let (health, changes_at) = readiness.at(self.release.now);
        self.notes.wake_at(changes_at);
        match health {
            Health::Ready(note) => Finding {
                note,
                is_assumed: matches!(readiness, Readiness::Assumed(_)),
                ..Finding::done()
            },
            Health::Changing(why) => Finding::done().blocked(Blocker::NotReady, why),
            Health::Down(why) => down().blocked(Blocker::NotReady, why),
            Health::Failed(why) => down().blocked(Blocker::Failed, why),
        }
    }
}
