//! The hooks of a teardown, which are those of its last revision.
//!
//! 1. The other revisions are marked to skip their hooks, since one of them may outlast the last.
//! 2. The pre-delete hooks run, and nothing is removed until they have succeeded.
//! 3. Once all objects are gone, the post-delete phase is added to the revision's status. From then
//!    on its content is that phase alone: see [`SetRecord::content`](crate::records::SetRecord).
//! 4. Those hooks run, and are removed as any object is.

use std::sync::Arc;

use trimtab_object::manifest::Occasion;

use super::{
    notes::Notes,
    revision::Revision,
    rollout::occasions::{self, HookPass},
    situation::Release,
    status::{self, Draft},
    step::Step,
    teardown::{Fate, fate},
};
use crate::{
    api::{ObservedPhase, PhaseStatus, Ready},
    content::Problem,
    names::record,
    records::{RecordOp, SetStatus},
};

/// What has to happen before a teardown removes anything more.
#[derive(Default)]
pub(super) struct Pending {
    pub(super) steps: Vec<Step>,
    pub(super) record_ops: Vec<RecordOp>,
    /// The status of the revision whose hooks are running.
    pub(super) status: Option<Draft>,
    pub(super) notes: Notes,
}

/// The last revision, if the release is being deleted with its objects.
fn last<'a>(release: &'a Release<'_>) -> Option<&'a Revision> {
    release.revisions.last().filter(|last| {
        release.records.live_deployment().is_none()
            && (last.set.is_terminating() || release.has_lost_deployment(&last.set))
            && fate(release, &last.set) == Fate::Delete
    })
}

/// Returns `None` if no hook stands in the way of removing objects.
pub(super) fn plan(release: &Release<'_>) -> Option<Pending> {
    let last = last(release)?;
    let earlier = release.revisions.iter().filter(|revision| revision.number() < last.number());
    let skip = |revision: &Revision| {
        RecordOp::annotate(
            &revision.set,
            vec![(record::DELETE_HOOKS, Some(record::SKIP.to_owned()))],
        )
    };
    let record_ops =
        Vec::from_iter(earlier.filter(|revision| revision.set.has_delete_hooks()).map(skip));
    if !record_ops.is_empty() || last.set.has_delete_hooks() && !last.set.is_terminating() {
        return Some(Pending { record_ops, ..Pending::default() });
    } else if !last.set.has_delete_hooks() {
        return None;
    }
    let occasion = if last.set.has_begun(Occasion::PostDelete) {
        Occasion::PostDelete
    } else {
        Occasion::PreDelete
    };
    let index = last.content.phases.iter().rposition(|phase| *phase.name == *occasion.as_str())?;
    // Hooks whose bundle is lost can never run.
    if matches!(last.problem(index), Some(Problem::Missing(_))) {
        return None;
    }
    let HookPass { mut status, ready, message, steps, notes } =
        occasions::run(release, last, index, occasion)?;
    let way_out = format!("`trimtab delete {} --no-hooks` goes on without the hooks", release.id);
    let (ready, message) = match ready {
        // In a teardown nothing will supply what is missing, such as the hook's namespace.
        Ready::PreconditionsNotMet => (Ready::ObjectsFailed, format!("{message}. {way_out}")),
        _ if Ready::HOPELESS.contains(&ready) => (ready, format!("{message}. {way_out}")),
        Ready::AllObjectsReady => {
            (Ready::Archiving, format!("the {} hooks have run", occasion.as_str()))
        }
        _ => (Ready::Archiving, message),
    };
    // The run of the hooks has already set `Ready` once. Start again from the stored conditions, so
    // that the time of the last transition is the stored one.
    status.conditions =
        last.set.status.iter().flat_map(|stored| stored.conditions.clone()).collect();
    status::conclude(&mut status, &last.set, ready, &message, release.now);
    // A stale driver must not run a hook against a later installation.
    let steps =
        steps.steps().iter().map(|step| step.clone().irreversible(release.freshness)).collect();
    Some(Pending { steps, status: Some((Arc::clone(&last.set), status)), notes, record_ops })
}

/// Whether `revision` has post-delete hooks still to begin.
pub(super) fn has_more(release: &Release<'_>, revision: &Revision) -> bool {
    let set = &revision.set;
    last(release).is_some_and(|last| last.number() == revision.number())
        && set.has_delete_hooks()
        && set.source().is_some_and(|source| source.has_hooks(Occasion::PostDelete))
        && !set.has_begun(Occasion::PostDelete)
}

/// The status with which the post-delete hooks begin.
pub(super) fn begin_post_delete(revision: &Revision) -> Draft {
    let mut status: SetStatus = revision.set.status.clone().unwrap_or_default();
    let name = Occasion::PostDelete.as_str().to_owned();
    status.observed_phases.push(ObservedPhase {
        name,
        status: PhaseStatus::Pending,
        ..ObservedPhase::default()
    });
    (Arc::clone(&revision.set), status)
}
