//! The promises, checked against what the simulated server really holds. This shares no logic with
//! the planner.

use serde_json::Value;

use super::{Broken, NAMES, server::Server};
use crate::{
    api::{ClusterObjectSet, ClusterObjectSetStatus, RevisionContent},
    json::Fields,
    names::{mark, record},
    planner::{Change, Records, Verb, Work},
};

fn ensure(holds: bool, broken: impl FnOnce() -> Broken) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(broken()) }
}

fn listing<'a>(content: &'a RevisionContent, name: &str) -> Option<(usize, &'a Value)> {
    content.phases().iter().enumerate().find_map(|(index, phase)| {
        let mut objects = phase.objects.iter().flatten().filter_map(|entry| entry.object.as_ref());
        Some((index, objects.find(|it| it.text("metadata.name") == name)?))
    })
}

pub(super) fn phase_of(content: &RevisionContent, name: &str) -> Option<usize> {
    listing(content, name).map(|(index, _)| index)
}

pub(super) fn is_wanted(records: &Records, name: &str) -> bool {
    records
        .deployment
        .as_ref()
        .is_some_and(|it| phase_of(&it.record.spec.template.spec, name).is_some())
}

fn has_completed(set: &ClusterObjectSet, phase: usize) -> bool {
    set.status
        .as_ref()
        .and_then(|it| it.observed_phases.get(phase))
        .is_some_and(|it| it.completed_at.is_some())
}

/// `known` is what the agent decided on.
pub(super) fn may_decide(known: &Records, server: &Server, work: &Work) -> Result<(), Broken> {
    let Work::Change(Change { verb, item, live, .. }) = work else { return Ok(()) };
    let is_paused = known
        .deployment
        .as_ref()
        .is_some_and(|it| crate::api::annotation(&it.record.metadata, record::PAUSED).is_some());
    ensure(!is_paused, || format!("{verb:?} {} runs in a pause", item.key))?;
    let name = item.key.name();
    let is_taken = *verb == Verb::Update && live.as_ref().is_some_and(|it| it.group.is_none());
    ensure(!is_taken || has_listed(&server.records, name) || !server.is_strangers(name), || {
        format!("a stranger's {name} is taken")
    })?;
    ensure(*verb != Verb::Delete || !is_wanted(&server.records, item.key.name()), || {
        format!("{} is deleted while it is wanted", item.key)
    })
}

pub(super) fn keeps_completions(
    stored: &ClusterObjectSet,
    new: &ClusterObjectSetStatus,
) -> Result<(), Broken> {
    let times = |it: &ClusterObjectSetStatus| {
        Vec::from_iter(
            [it.completed_at.clone()]
                .into_iter()
                .chain(it.observed_phases.iter().map(|it| it.completed_at.clone())),
        )
    };
    let old = stored.status.as_ref().map(times).unwrap_or_default();
    let new = times(new);
    ensure(
        old.iter().enumerate().all(|(at, time)| time.is_none() || new.get(at) == Some(time)),
        || "a completedAt changes".to_owned(),
    )
}

/// For a write that has just succeeded.
pub(super) fn may_write(
    known: &Records,
    server: &mut Server,
    change: &Change,
    before: Option<&Value>,
    after: Option<&Value>,
) -> Result<(), Broken> {
    let name = change.item.key.name();
    let writer = &change.revision;
    ensure(
        !before
            .is_some_and(|it| server.was_made_by_a_stranger(it) && it.label(mark::GROUP).is_none())
            || has_listed(known, name),
        || format!("a stranger's {name} is written"),
    )?;
    let Some(after) = after else {
        ensure(before.is_some_and(|it| it.label(mark::GROUP).is_some()), || {
            format!("{name} is deleted, and is not the group's")
        })?;
        let relies_on_it = |set: &ClusterObjectSet| {
            phase_of(&set.spec.content, name).is_some_and(|phase| has_completed(set, phase))
        };
        return ensure(!server.records.newest().is_some_and(|set| relies_on_it(set)), || {
            format!("{name} is deleted from under the newest revision")
        });
    };
    let number =
        |object: &Value| object.annotation(mark::REVISION)?.rsplit('-').next()?.parse::<i64>().ok();
    let is_stray = before.is_some_and(|it| server.strays.contains(it.text("metadata.uid")));
    // If the later revision was archived or deleted by hand, an earlier one can be the template's.
    let later = before.and_then(|it| server.set(it.annotation(mark::REVISION)?));
    let is_current = known.current().is_some_and(|it| it.metadata.name.as_deref() == Some(writer))
        && later.is_none_or(|it| !it.is_active());
    ensure(is_stray || is_current || before.and_then(number) <= number(after), || {
        format!("{writer} writes over a later revision's {name}")
    })?;

    let is_known =
        |set: &ClusterObjectSet| known.sets.iter().any(|it| it.metadata.uid == set.metadata.uid);
    let Some(set) = server.set(writer).filter(|set| set.is_active() && is_known(set)) else {
        // A create that was decided on before its revision retired can land after the teardown has
        // looked. No request can be conditional on another object, so that is a stated limit.
        server.strays.insert(after.text("metadata.uid").to_owned());
        return Ok(());
    };
    let phase = phase_of(&set.spec.content, name).unwrap_or(0);
    let skips = set.status.as_ref().is_some_and(|it| it.gates_skipped);
    ensure(skips || (0..phase).all(|earlier| has_completed(set, earlier)), || {
        format!("{writer} writes {name} behind a closed gate")
    })
}

/// An unmarked object that a completed phase lists cannot be told from one that was replaced.
fn has_listed(records: &Records, name: &str) -> bool {
    records
        .sets
        .iter()
        .any(|set| phase_of(&set.spec.content, name).is_some_and(|phase| has_completed(set, phase)))
}

pub(super) fn has_converged(server: &Server) -> Result<(), Broken> {
    let records = &server.records;
    let deployment = server.records.deployment.as_ref();
    for name in NAMES {
        let wanted = deployment
            .and_then(|it| listing(&it.record.spec.template.spec, name))
            .map(|(_, it)| it.text("data.value"));
        let ours = server.objects.get(name).filter(|it| it.label(mark::GROUP).is_some());
        let found = ours
            .filter(|it| wanted.is_some() || !server.strays.contains(it.text("metadata.uid")))
            .map(|it| it.text("data.value"));
        ensure(found == wanted, || format!("{name} ends as {found:?}, not {wanted:?}"))?;
    }
    let unfinished = records.sets.iter().filter(|set| !set.is_finished()).count();
    let expected = usize::from(deployment.is_some());
    ensure(unfinished == expected && records.witnesses.len() == expected, || {
        format!("{unfinished} revisions are unfinished")
    })?;
    ensure(deployment.is_none() || records.current().is_some_and(|set| set.is_completed()), || {
        "the rollout never completes".to_owned()
    })
}
