//! Revisions that are archived or deleted: what becomes of their objects, and when they are done.

use std::{collections::HashSet, sync::Arc};

use jiff::SignedDuration;
use kube::ResourceExt;

use super::{
    guard::Guard,
    notes::Notes,
    revision::Revision,
    situation::{Freshness, Group},
    status,
    status::Draft,
    step::Step,
    sweep::{Rest, Sweep},
    teardown::{Fate, fate},
};
use crate::{
    api::{ClusterObjectSet, PhaseStatus, Ready},
    text::some_of,
};

const RECHECK_INSTALLATION: SignedDuration = SignedDuration::from_secs(60);

#[derive(Default)]
pub(super) struct Retirement {
    /// The uids of the revisions that have nothing left to remove.
    pub(super) done: HashSet<String>,
    pub(super) steps: Vec<Step>,
    pub(super) statuses: Vec<Draft>,
    /// Whether a teardown should check that trimtab is not being removed, though it has no step.
    pub(super) suspicious: bool,
    pub(super) notes: Notes,
}

pub(super) fn plan(group: &Group<'_>) -> Retirement {
    let retiring: Vec<_> = group.revisions.iter().filter(|it| !it.set.is_active()).collect();
    let sweep = Sweep {
        group,
        guard: Guard::of_removal(group),
        wanted: &group.active,
        retiring: &retiring,
        hold: None,
    };
    let mut retirement = Retirement::default();
    let mut busy = None::<&Revision>;
    let mut rests = Vec::new();
    for (index, revision) in retiring.iter().enumerate() {
        let set = &revision.set;
        // An older revision's resources may need the operator that this one holds.
        let older = busy.filter(|_| set.is_terminating());
        let mut rest = Rest::default();
        if fate(group, set) == Fate::Abandon {
            // It is done as it is.
        } else if group.records.lacks_revision() {
            rest.stopped = Some("waiting for a revision of the deployment's template".to_owned());
        } else if let Some(older) = older {
            rest.stopped = Some(format!("waiting for the teardown of {}", older.name()));
        } else {
            rest = sweep.revision(index, &mut retirement.notes);
        }
        let is_busy = rest.stopped.is_some() || !rest.left.is_empty();
        if is_busy {
            busy = busy.or(Some(revision));
        }
        let is_done = !is_busy && !rest.defers;
        if is_done {
            retirement.done.extend(set.uid());
        } else if set.is_terminating() {
            retirement.suspicious |= group.freshness == Freshness::Cached;
            retirement
                .notes
                .wake_at(group.now.saturating_add(RECHECK_INSTALLATION).unwrap_or(group.now));
        }
        retirement.steps.append(&mut rest.steps);
        rests.extend((!(is_done && set.is_terminating())).then_some((set, rest)));
    }
    let is_any_in_use = rests.iter().any(|(_, rest)| rest.in_use > 0);
    for (set, rest) in rests {
        retirement.statuses.push(report(group, set, &rest, is_any_in_use));
    }
    // One that was archived before it was ever recorded holds nothing.
    for set in group.records.sets.iter().filter(|set| set.is_finished() && !set.is_terminating()) {
        retirement.statuses.push(report(group, set, &Rest::default(), false));
    }
    retirement
}

/// `is_any_in_use` is whether any retiring revision has an object that Pods still need.
fn report(
    group: &Group<'_>,
    set: &Arc<ClusterObjectSet>,
    rest: &Rest,
    is_any_in_use: bool,
) -> Draft {
    let mut status = set.status.clone().unwrap_or_default();
    let is_waiting = rest.stopped.is_some() || rest.left.is_empty() && rest.defers;
    status::withdraw(
        &mut status,
        if is_waiting { PhaseStatus::Archiving } else { PhaseStatus::Archived },
    );
    for (index, (phase, detail)) in rest.left.iter().enumerate() {
        if let Some(phase) = status.observed_phases.iter_mut().find(|it| it.name == **phase) {
            phase.status = PhaseStatus::Archiving;
            phase.object_details.extend(detail.clone().filter(|_| index < 50));
        }
    }
    let left = match rest.left.len() {
        1 => "1 object is left to remove".to_owned(),
        count => format!("{count} objects are left to remove"),
    };
    let is_only_in_use = is_any_in_use && rest.in_use == rest.left.len();
    let waiting = if is_only_in_use { Ready::ObjectsInUse } else { Ready::Archiving };
    let (ready, message) = match (&rest.stopped, &group.closed) {
        (Some(why), _) => (Ready::Archiving, why.clone()),
        // Another driver may have let the later one finish, while this one still wanted them.
        _ if is_waiting => {
            (waiting, "waiting for a later revision to remove what both hold".to_owned())
        }
        _ if rest.left.is_empty() => (Ready::Archived, "archived".to_owned()),
        (_, Some(hold)) => (waiting, format!("{left}: {hold}")),
        _ => (waiting, format!("{left}: {}", some_of(&rest.lines))),
    };
    status::conclude(&mut status, set, ready, &message, group.now);
    (Arc::clone(set), status)
}
