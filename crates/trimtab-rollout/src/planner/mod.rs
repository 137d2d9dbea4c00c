//! The planner of one group: a pure function from what is known to what should be done.
//!
//! It returns every step that the group needs, held or not, and every status. It acts only on
//! stored statuses, so nothing is written on the strength of a fact that a crash would lose. It
//! names no kind of object.

mod chores;
mod decision;
mod deployment;
mod finding;
mod guard;
mod harm;
mod permission;
mod records;
mod remedy;
mod retire;
mod retries;
mod revision;
mod rollout;
mod runs;
mod status;
mod step;
mod sweep;
pub(crate) mod teardown;

use std::sync::Arc;

pub(crate) use chores::{Chore, copied_controls, due as chores_due};
pub(crate) use decision::{Decision, Proposal, Read, Remark, Update};
pub(crate) use guard::Loss;
use jiff::Timestamp;
use kube::ResourceExt;
pub(crate) use permission::observed_permissions;
pub(crate) use records::{Attempt, Deployment, Record, Records};
pub(crate) use retries::Stumbles;
pub(crate) use revision::Revision;
pub(crate) use status::some_of;
pub use step::Verb;
pub(crate) use step::{Change, Cluster, Step, Work};
use trimtab_object::{key::Key, live::Verdict};
use trimtab_plan::Hold;

use crate::{
    api::{ClusterObjectSet, Mode, Pauses, annotation},
    content::Content,
    knowledge::Live,
    names::record,
};

/// How recent the records are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// They come from watches, which lag. Nothing that cannot be undone runs.
    Cached,
    /// They were read after every verdict, and trimtab's CRDs were there, the deployment's since
    /// this time.
    Confirmed(Timestamp),
    /// They were just read, and a CRD is missing or terminating: trimtab is being removed.
    Removing,
}

/// Who runs the plan, which decides the provenance that it records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    Controller {
        version: &'static str,
    },
    Command {
        version: &'static str,
    },
    /// Nobody: a new revision is only proposed.
    Preview,
}

/// Everything that a decision rests on.
pub(crate) struct Situation<'a> {
    pub(crate) group: &'a str,
    pub(crate) records: &'a Records,
    /// The sets of `records` that are not finished, in ascending order.
    pub(crate) revisions: &'a [Revision],
    /// The template's objects, while it has no revision and none can be made unasked.
    pub(crate) template: Option<&'a Arc<Content>>,
    pub(crate) live: &'a Live,
    pub(crate) stumbles: &'a Stumbles,
    pub(crate) freshness: Freshness,
    pub(crate) runner: Runner,
    pub(crate) now: Timestamp,
}

/// The situation, and what several parts of the planner derive from it.
struct Group<'a> {
    situation: &'a Situation<'a>,
    pauses: Pauses,
    mode: Mode,
    active: Vec<&'a Revision>,
    last_completed: Option<&'a Revision>,
}

impl<'a> std::ops::Deref for Group<'a> {
    type Target = Situation<'a>;

    fn deref(&self) -> &Self::Target {
        self.situation
    }
}

impl Group<'_> {
    /// Whether a live object is the group's: it has the label, and our entry or a digest of ours.
    /// Some controllers copy labels to objects of their own.
    fn owns(&self, key: &Key, verdict: &Verdict) -> bool {
        let holds = |it: &Revision| {
            it.content.find(key).is_some_and(|(_, it)| Some(it.manifest.digest) == verdict.digest)
        };
        verdict.group.as_deref() == Some(self.group)
            && (verdict.has_our_entry || self.revisions.iter().any(holds))
    }

    /// The number of the revision that last wrote an object, if that is one of this group.
    fn stamp(&self, verdict: &Verdict) -> Option<i64> {
        verdict.revision.as_deref()?.strip_prefix(self.group)?.strip_prefix('-')?.parse().ok()
    }

    /// Whether the set's deployment is gone or going, so that the set is about to be deleted.
    fn is_doomed(&self, set: &ClusterObjectSet) -> bool {
        chores::owner(set).is_some() && self.records.live_deployment().is_none()
    }

    /// Whether the set has all that must be stored before any of its objects.
    fn is_established(&self, set: &ClusterObjectSet) -> bool {
        set.has_finalizer()
            && annotation(&set.metadata, record::UID) == set.uid().as_deref()
            && chores::witness(self.records, set).is_some()
    }
}

pub(crate) fn plan(situation: &Situation<'_>) -> Decision {
    let active: Vec<_> = situation.revisions.iter().filter(|it| it.set.is_active()).collect();
    let group = Group {
        situation,
        pauses: situation.records.pauses(),
        mode: situation.records.mode(),
        last_completed: active.iter().rfind(|it| it.set.is_completed()).copied(),
        active,
    };
    let mut decision = Decision::default();
    decision.wake_at(group.pauses.next_end(group.now));
    // Without its deployment, an observed group may still let go of its objects.
    let tearing_down = group.records.live_deployment().is_none() && group.active.is_empty();
    decision.closed = match group.mode {
        _ if group.pauses.release.holds_at(group.now) => Some(Hold::Paused),
        Mode::Observe if !tearing_down => Some(Hold::Observing),
        _ => None,
    };

    let health = rollout::plan(&group, &mut decision);
    let retired = retire::plan(&group, &mut decision);
    let progress = deployment::plan(&group, &health, &mut decision);
    let held = permission::plan(&group, &mut decision);
    status::offer_drafts(held.as_ref(), &mut decision);
    deployment::report(&group, &health, progress, held, &mut decision);
    chores::plan(&group, &retired, &mut decision);
    decision.renew_reads();
    decision
}
