//! From the write that an object needs to the step that is planned for it, if any: after pauses,
//! failed writes, recurring drift and the guard have had their say.

use trimtab_object::{
    controls::DeletionPolicy,
    kinds::Contains,
    live::{Damage, Verdict},
};
use trimtab_plan::{Action, Hold};

use super::{Purpose, RevisionPass};
use crate::{
    content::Item,
    knowledge::{FaultKind, Seen, WriteFailure},
    planner::{
        blocker::Blocker,
        finding::{Finding, Place, WantedWrite},
        guard::Ruling,
        harm::Cause,
        not_yet::NotYet,
        notes::Remark,
        verb::Verb,
    },
};

/// What to do about a write that the server has refused.
enum Remedy {
    Replace,
    /// Leave the object as it is, with this note.
    Leave(String),
    /// Report it, followed by this advice.
    Report(&'static str),
}

impl RevisionPass<'_> {
    /// Checks the write that `finding` wants, as part of the rollout or to repair the object. The
    /// write may come back held, changed or dropped.
    pub(super) fn vet(&mut self, item: &Item, place: Place<'_>, finding: Finding) -> Finding {
        let Some(want) = &finding.want else { return finding };
        let content = &*self.revision.content;
        let is_repair = want.verb != Verb::Adopt
            && (place.completed || matches!(want.repair, Some(Damage::Drifted(_))));
        let is_another_crd = item.manifest.defines.is_some()
            && want.live.as_ref().is_some_and(|live| live.digest != Some(item.manifest.digest));
        if self.purpose == Purpose::ROLLBACK && is_another_crd {
            return self.leave(item, "a rollback leaves CRDs as they are".to_owned());
        }
        let cause = if is_repair { Cause::Repair(content) } else { Cause::Rollout(content) };
        self.vet_for(cause, item, place, finding)
    }

    /// Like [`vet`](Self::vet), where the cause of the write is known.
    pub(super) fn vet_for(
        &mut self,
        cause: Cause<'_>,
        item: &Item,
        place: Place<'_>,
        finding: Finding,
    ) -> Finding {
        let mut finding = self.back_off(cause, item, place, finding);
        let Some(want) = &mut finding.want else { return finding };
        let mark =
            match self.guard.rule(item, want.verb, want.live.as_deref(), cause, &mut self.notes) {
                Ruling::Plan(mark) => mark,
                // A hook that has ended is not waited for any more.
                Ruling::Spare(why) if matches!(cause, Cause::CleanUp) => {
                    return Finding { note: Some(why), ..Finding::done() };
                }
                Ruling::Spare(why) => return self.leave(item, why),
                Ruling::Forbid(why) => {
                    if self.makes_remarks() {
                        let text = format!("{}: {why}", item.key);
                        self.notes.caveats.remarks.push(Remark { text, is_fatal: true });
                    }
                    return Finding::default().blocked(Blocker::Precondition, why);
                }
                Ruling::Wait(why) => return Finding::default().blocked(Blocker::Unknown, why),
            };
        // A later command withdraws a permission, and the cached records may not show that yet.
        // So they are read afresh before any loss.
        want.irreversible |= mark.loss().is_some();
        if let Some(loss) = mark.held_loss().filter(|_| want.hold != Some(Hold::Paused)) {
            let blocker = if loss.is_certain { Blocker::Loss } else { Blocker::Unknown };
            finding = finding.blocked(blocker, format!("it is not allowed to {}", loss.text));
        }
        Finding { mark: Some(mark), ..finding }
    }

    /// Leaves the object unwritten. It is judged by its health alone, with a note on why.
    fn leave(&mut self, item: &Item, note: String) -> Finding {
        let health = match self.release.live.seen(&item.key) {
            Seen::Present(live) => {
                live.readiness_of(item.target()).map(|readiness| self.health(readiness))
            }
            _ => None,
        };
        Finding { note: Some(note), ..health.unwrap_or_else(Finding::done) }
    }

    /// Whether the last completed revision had the same manifest, and no later one has written
    /// another. A rollback must undo what a failed upgrade has written.
    fn has_no_change_for(&self, item: &Item, live: Option<&Verdict>) -> bool {
        let Some(last) = self.release.last_completed else { return false };
        let digest = item.manifest.digest;
        let is_overwritten = live.is_some_and(|live| {
            live.digest != Some(digest) && self.release.last_writer(live) > Some(last.number())
        });
        let before = last.content.find(&item.key);
        !is_overwritten && before.is_some_and(|(_, listed)| listed.manifest.digest == digest)
    }

    /// Takes account of pauses, of failed writes and of drift that keeps coming back.
    fn back_off(
        &mut self,
        cause: Cause<'_>,
        item: &Item,
        place: Place<'_>,
        mut finding: Finding,
    ) -> Finding {
        let release = self.release;
        let key = &item.key;
        let manifest = &item.manifest;
        let Some(want) = &mut finding.want else { return finding };
        if !manifest.controls.policy.allows(Action::Update) {
            return finding;
        }
        if let Some(pause) = release.pause_of_write(item, &mut self.notes) {
            want.hold = Some(Hold::Paused);
            let unchanged = place.completed || self.has_no_change_for(item, want.live.as_deref());
            let (why, way_out) = ("it is paused, and not as its manifest has it", pause.way_out());
            // A pause for a hotfix should not stop a rollout that has no change for the object.
            return if unchanged {
                finding
                    .blocked(Blocker::Precondition, why)
                    .excused(&format!("{way_out} repairs it"))
            } else {
                finding.blocked(Blocker::Precondition, format!("{why}; {way_out} goes on"))
            };
        }
        // What could not change in the old object says nothing of the one that replaces it.
        let is_relevant = |failure: &&WriteFailure| {
            failure.fault.kind != FaultKind::Immutable
                || want.live.is_some() && want.verb != Verb::Delete
        };
        if let Some(write_failure) =
            release.live.write_failure(key, manifest.digest).filter(is_relevant)
        {
            let fault = &write_failure.fault;
            let advice = match self.remedy(cause, item, want.live.as_deref(), write_failure) {
                Remedy::Replace => {
                    let want = WantedWrite::new(Verb::Replace, want.live.as_ref());
                    return Finding {
                        note: Some(fault.message.clone()),
                        ..finding.wanting(want, NotYet::Replaced.message())
                    };
                }
                Remedy::Leave(why) => {
                    return self.leave(item, format!("{why}: {}", fault.message));
                }
                Remedy::Report(advice) => advice,
            };
            if write_failure.retry_at.is_none_or(|time| release.now < time) {
                want.hold = Some(Hold::Waiting("another try".into()));
                self.notes.wake_at(write_failure.retry_at);
            }
            let message = format!("{}{advice}", fault.message);
            if self.makes_remarks() && fault.kind == FaultKind::Immutable {
                self.notes
                    .caveats
                    .remarks
                    .push(Remark { text: format!("{key}: {message}"), is_fatal: true });
            }
            return finding.blocked(blocker(&fault.kind), message);
        }
        let delayed_until = want
            .repair
            .as_ref()
            .and_then(|cause| release.live.repair_delayed_until(key, manifest.digest, cause));
        let Some(until) = delayed_until else { return finding };
        let way_out = want.repair.as_ref().map(Damage::way_out).unwrap_or_default();
        if release.now < until {
            want.hold = Some(Hold::Waiting("the back-off after recurring drift".into()));
            self.notes.wake_at(until);
        }
        let cause =
            finding.obstacle.as_ref().map(|obstacle| obstacle.message.clone()).unwrap_or_default();
        finding.blocked(
            Blocker::Retrying,
            format!("{cause} after each repair, so repairs are slowed. {way_out}"),
        )
    }

    fn remedy(
        &self,
        cause: Cause<'_>,
        item: &Item,
        live: Option<&Verdict>,
        write_failure: &WriteFailure,
    ) -> Remedy {
        let manifest = &item.manifest;
        let is_rollback = self.purpose == Purpose::ROLLBACK;
        let live = match (&write_failure.fault.kind, live) {
            (FaultKind::Immutable, Some(live)) => live,
            (FaultKind::Malformed | FaultKind::Invalid | FaultKind::Missing, _)
                if is_rollback && self.has_another_crd(item) =>
            {
                return Remedy::Leave(
                    "it is left as it is, since a rollback leaves its CRD".to_owned(),
                );
            }
            _ => return Remedy::Report(""),
        };
        let holds_data = manifest.rules.contains != Contains::Nothing;
        let may_delete = !is_kept(item, live)
            && manifest.controls.policy.allows(Action::Delete)
            && !(manifest.rules.permanent)(&manifest.name);
        // A rollback may replace an object that lacks `trimtab.dev/replace`, since nobody can
        // annotate a stored revision. But an operator may keep data for a custom resource, so a
        // custom resource is replaced only if the revision that is being undone allowed it.
        let was_replaceable = || {
            let mut listings =
                self.release.active.iter().filter_map(|revision| revision.content.find(&item.key));
            listings.any(|(_, listed)| listed.manifest.controls.replace)
        };
        let is_repair = matches!(cause, Cause::Repair(_));
        let rolls_back_by_replacing = is_rollback
            && !is_repair
            && !holds_data
            && (manifest.rules.built_in || was_replaceable());
        if may_delete && (manifest.controls.replace || rolls_back_by_replacing) {
            Remedy::Replace
        } else if is_rollback && (!is_repair || !manifest.rules.built_in || !may_delete)
            || is_repair && holds_data
        {
            Remedy::Leave(
                "it is left as it is, since it could only be deleted and made again".to_owned(),
            )
        } else if !may_delete {
            Remedy::Report(". Its policy forbids deleting it, so trimtab.dev/replace cannot help")
        } else if holds_data {
            Remedy::Report(
                ". trimtab.dev/replace: \"true\" would delete it and make it again, and all that it holds would be lost",
            )
        } else if manifest.rules.built_in {
            Remedy::Report(
                ". To delete it and make it again, annotate it with trimtab.dev/replace: \"true\"",
            )
        } else {
            Remedy::Report(
                ". trimtab.dev/replace: \"true\" would delete it and make it again, and any data that its operator keeps for it may be lost",
            )
        }
    }

    /// Whether the revision has a CRD for the item, and the live one is not that.
    fn has_another_crd(&self, item: &Item) -> bool {
        self.revision.content.crd_of(item.key.kind()).is_some_and(|crd| {
            matches!(self.release.live.seen(&crd.key), Seen::Present(live) if live.digest != Some(crd.manifest.digest))
        })
    }
}

/// Whether a mark keeps the object from being deleted in order to make it again. A Job or a Pod
/// that runs once is exempt, since it could otherwise never run again.
pub(super) fn is_kept(item: &Item, live: &Verdict) -> bool {
    let manifest = &item.manifest;
    is_marked(item, live) && !(manifest.runs_once && manifest.rules.ending.is_some())
}

/// Whether the manifest or the live object says that the object is not to be deleted.
pub(super) fn is_marked(item: &Item, live: &Verdict) -> bool {
    item.manifest.controls.deletion != DeletionPolicy::Delete
        || live.is_marked_to_keep(&item.manifest)
}

fn blocker(kind: &FaultKind) -> Blocker {
    match kind {
        FaultKind::Transient | FaultKind::Stale => Blocker::Retrying,
        FaultKind::Missing => Blocker::Precondition,
        FaultKind::Refused => Blocker::Failed,
        FaultKind::Invalid
        | FaultKind::Allocated(_)
        | FaultKind::Malformed
        | FaultKind::Immutable => Blocker::Invalid,
    }
}
