//! Revisions that are archived or deleted: what becomes of their objects, and when they are done.

use std::{collections::HashSet, sync::Arc};

use jiff::SignedDuration;
use trimtab_object::{conditions::Reason, some_of};

use super::{
    delete_hooks,
    guard::Guard,
    not_yet::removal_message,
    notes::{Notes, Visibility},
    revision::Revision,
    situation::{Freshness, Release},
    status,
    status::Draft,
    step::Step,
    sweep::{Remaining, Sweep},
    teardown::{Fate, fate},
};
use crate::{
    api::{PhaseStatus, Ready},
    records::{RecordOp, SetRecord},
};

const RECHECK_INSTALLATION: SignedDuration = SignedDuration::from_secs(60);

#[derive(Default)]
pub(super) struct Retirement {
    /// The uids of the revisions that have nothing left to remove.
    pub(super) done: HashSet<String>,
    pub(super) steps: Vec<Step>,
    pub(super) statuses: Vec<Draft>,
    pub(super) record_ops: Vec<RecordOp>,
    /// Whether a teardown should check that trimtab is not being removed, though it has no step.
    pub(super) needs_crd_check: bool,
    pub(super) notes: Notes,
}

pub(super) fn plan(release: &Release<'_>) -> Retirement {
    let retiring: Vec<_> =
        release.revisions.iter().filter(|revision| !revision.set.is_active()).collect();
    let sweep = Sweep {
        release,
        guard: Guard::of_removal(release),
        wanted: &release.active,
        retiring: &retiring,
        hold: None,
        // Nothing is swept while the template lacks its revision, so never beside a proposal.
        visibility: Visibility::Shown,
    };
    let mut retirement = Retirement::default();
    let hooks = delete_hooks::plan(release);
    let waits_for_hooks = hooks.is_some();
    let mut running_hooks = None;
    if let Some(hooks) = hooks {
        (retirement.steps, retirement.record_ops) = (hooks.steps, hooks.record_ops);
        (retirement.notes, running_hooks) = (hooks.notes, hooks.status);
    }
    let mut busy = None::<&Revision>;
    let mut remainders = Vec::new();
    for (index, revision) in retiring.iter().enumerate() {
        let set = &revision.set;
        // An older revision's resources may need the operator that this one holds.
        let older = busy.filter(|_| set.is_terminating());
        let mut remaining = Remaining::default();
        if fate(release, set) == Fate::Abandon {
            // The objects are not touched, so nothing remains to be done.
        } else if release.records.lacks_revision() {
            remaining.stopped =
                Some("waiting for a revision of the deployment's template".to_owned());
        } else if waits_for_hooks {
            remaining.stopped = Some("waiting for the delete hooks".to_owned());
        } else if let Some(older) = older {
            remaining.stopped = Some(format!("waiting for the teardown of {}", older.name()));
        } else {
            remaining = sweep.revision(index);
            retirement.notes.append(std::mem::take(&mut remaining.notes));
        }
        let is_busy = remaining.stopped.is_some() || !remaining.left.is_empty();
        if is_busy {
            busy = busy.or(Some(revision));
        }
        let mut is_done = !is_busy && !remaining.defers;
        if is_done && delete_hooks::has_more(release, revision) {
            (is_done, running_hooks) = (false, Some(delete_hooks::begin_post_delete(revision)));
        }
        if is_done {
            retirement.done.extend(set.uid());
        } else if set.is_terminating() {
            retirement.needs_crd_check |= release.freshness == Freshness::Cached;
            retirement
                .notes
                .wake_at(release.now.saturating_add(RECHECK_INSTALLATION).unwrap_or(release.now));
        }
        retirement.steps.append(&mut remaining.steps);

        remainders.extend((!(is_done && set.is_terminating())).then_some((revision, remaining)));
    }
    let is_any_in_use = remainders.iter().any(|(_, remaining)| remaining.in_use > 0);
    for (revision, remaining) in remainders {
        let of_hooks = running_hooks.take_if(|(set, _)| Arc::ptr_eq(set, &revision.set));
        let is_only_in_use = is_any_in_use && remaining.in_use == remaining.left.len();
        let waiting = if is_only_in_use { Ready::ObjectsInUse } else { Ready::Archiving };
        let of_removal = || report(release, &revision.set, &remaining, revision.caveat(), waiting);
        retirement.statuses.push(of_hooks.unwrap_or_else(of_removal));
    }
    // A revision that was archived with no clean-up, or before it was ever recorded, is finished
    // with no status that says so, and gets one here. Any other finished revision keeps the message
    // that it was archived with.
    let is_unreported = |set: &SetRecord| {
        !set.status.as_ref().is_some_and(|status| {
            Ready::Archived.holds(&status.conditions, set.metadata.generation)
        })
    };
    for set in release
        .records
        .sets
        .iter()
        .filter(|set| set.is_finished() && !set.is_terminating() && is_unreported(set))
    {
        let nothing = Remaining::default();
        retirement.statuses.push(report(release, set, &nothing, None, Ready::Archiving));
    }
    retirement
}

/// The status of a retiring revision. `waiting` is the reason of `Ready` while objects are left.
fn report(
    release: &Release<'_>,
    set: &Arc<SetRecord>,
    remaining: &Remaining,
    caveat: Option<String>,
    waiting: Ready,
) -> Draft {
    let mut status = set.status.clone().unwrap_or_default();
    let is_waiting = remaining.stopped.is_some() || remaining.left.is_empty() && remaining.defers;
    status::withdraw(
        &mut status,
        if is_waiting { PhaseStatus::Archiving } else { PhaseStatus::Archived },
    );
    for (index, (phase, detail)) in remaining.left.iter().enumerate() {
        if let Some(phase) =
            status.observed_phases.iter_mut().find(|observed| observed.name == **phase)
        {
            phase.status = PhaseStatus::Archiving;
            phase.object_details.extend(detail.clone().filter(|_| index < 50));
        }
    }
    let left = |why: &str| removal_message(remaining.left.len(), why);
    let (ready, message) = match (&remaining.stopped, &release.closed) {
        (Some(why), _) => (Ready::Archiving, why.clone()),
        // The revision does not count as archived yet, because of this race:
        // 1. This revision and a later one both list an object, so this one leaves it.
        // 2. Another driver, for which this one is still active, archives the later one and leaves it too.
        // 3. If this one now counted as archived, no revision would ever remove the object.
        _ if is_waiting => {
            (waiting, "waiting for a later revision to remove what both hold".to_owned())
        }
        _ if remaining.left.is_empty() => (Ready::Archived, "archived".to_owned()),
        (_, Some(hold)) => (waiting, left(&hold.to_string())),
        _ => (waiting, left(&some_of(&remaining.lines))),
    };
    let message = match caveat {
        Some(caveat) => format!("{message}. Note that {caveat}"),
        None => message,
    };
    status::conclude(&mut status, set, ready, &message, release.now);
    (Arc::clone(set), status)
}
