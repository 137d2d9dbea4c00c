//! What is to be done to a stack's releases. It is pure.
//!
//! 1. [`Names::resolve`] finds the release that each name in the file stands for.
//! 2. The caller renders those releases, and describes each as a [`Member`].
//! 3. [`Contest::of`] says whether any object may change its release. If so, the caller finds what every
//!    member lists, and [`Names::imply`] may send it back to step 2.
//! 4. The caller reads the labels of the [`contested`] objects.
//! 5. [`plan`] returns the [`Outline`], whose [steps](Outline::steps) are shown, hashed and run.
//!
//! What happens to each object is for the releases' own planners: see `trimtab_rollout::planner::handover`.

mod member;
mod moves;
mod names;
mod outline;
mod stages;
mod steps;
mod succession;

use std::collections::BTreeMap;

use jiff::Timestamp;
use trimtab_object::key::Key;
use trimtab_release::Rename;
use trimtab_rollout::{
    identity::ReleaseId,
    planner::{rename, why_held},
    records::{Membership, Snapshot},
};

use self::moves::{Deferred, Transfers};
pub use self::{
    member::{Application, Contest, Member, Role},
    moves::contested,
    names::{Listed, Names},
    outline::{Departure, Held, Move, Outline, Part, Stages, Task},
    steps::{Step, Work},
    succession::Succession,
};
use crate::schedule;

/// The release whose label each contested object has. An object with none is left out.
pub type Labels = BTreeMap<Key, ReleaseId>;

/// All that a stack is planned on.
pub struct Situation<'a> {
    pub members: &'a [Member],
    pub names: &'a Names,
    /// `None` if no object can change its release: see [`Contest`].
    pub labels: Option<&'a Labels>,
    pub now: Timestamp,
}

/// The outline of a run, or why the stack is refused.
pub fn plan(situation: &Situation<'_>) -> Result<Outline, Vec<String>> {
    let Situation { members, names, now, .. } = *situation;
    let transfers = Transfers::find(situation, Deferred::MayWantAnything)?;
    let has_deferred = members.iter().any(|member| matches!(member.role, Role::Deferred { .. }));
    let certain = has_deferred.then(|| Transfers::find(situation, Deferred::WantsWhatItHas));
    let certain = certain.transpose()?;
    let mut dependents = dependents_among_deleted(members);

    let (mut parts, mut refusals) = (Vec::new(), Vec::new());
    for member in members {
        let handovers = stages::of(member, members, &transfers);
        refusals.extend(handovers.excess(&member.name));
        refusals.extend(refusals_of_rename(member));
        let after = dependents.remove(&member.id).unwrap_or_default();
        let skips_hooks = member.held.keys().any(|key| handovers.rolling_out.giving(key).is_some());
        let task = match &member.role {
            Role::Applied(application) => Task::Apply {
                application: application.clone(),
                retires: None,
                succession: None,
                rename_held: hold_on_rename(member, now),
            },
            Role::Deferred { needs } => Task::Defer { needs: needs.clone() },
            Role::Pruned => Task::Delete { after, departure: Departure::Pruned, skips_hooks },
            Role::Deleted { .. } => {
                Task::Delete { after, departure: Departure::Deleted, skips_hooks }
            }
            Role::Left => Task::Leave,
            Role::Unselected | Role::Disabled if transfers.takes_from(&member.id) => Task::Consult,
            Role::Unselected | Role::Disabled => continue,
        };
        parts.push(Part {
            release: member.id.clone(),
            name: member.name.clone(),
            task,
            planned: Snapshot::of(&member.records),
            shown: certain.as_ref().map(|certain| stages::of(member, members, certain).rolling_out),
            handovers,
            losses: Default::default(),
            notes: transfers.notes(&member.id),
        });
    }
    if !refusals.is_empty() {
        return Err(refusals);
    }

    // A rename that was cut off is left alone if its release is.
    let is_idle =
        |id: &ReleaseId| members.iter().any(|member| member.id == *id && member.is_idle());
    let due = |renames: &[Rename]| {
        let is_due = |rename: &&Rename| !is_idle(&rename.from) || !is_idle(&rename.to);
        Vec::from_iter(renames.iter().filter(is_due).cloned())
    };
    Ok(Outline {
        parts,
        moves: transfers.moves(now),
        unfinished_renames: due(&names.unfinished),
        spare_copies: due(&names.spare),
    })
}

fn hold_on_rename(member: &Member, now: Timestamp) -> Option<Held> {
    let hold = rename::hold(&member.records, now).filter(|_| member.id != member.name)?;
    Some(Held::new(&hold, why_held(&member.id, &hold, &member.records)))
}

/// A line for each object that cannot go along with a release that moves into a namespace.
fn refusals_of_rename(member: &Member) -> Vec<String> {
    let Some(rename) = member.rename() else { return Vec::new() };
    let refusals =
        member.wanted.iter().flatten().filter_map(|(key, listing)| rename.refusal_of(key, listing));
    refusals.map(|why| format!("{}: {why}", member.name)).collect()
}

/// For each release that is deleted, those that must be gone first. The releases that have left the file
/// go before those in it.
fn dependents_among_deleted(members: &[Member]) -> BTreeMap<ReleaseId, Vec<ReleaseId>> {
    let pruned =
        Vec::from_iter(members.iter().filter(|member| matches!(member.role, Role::Pruned)));
    let places = BTreeMap::from_iter(pruned.iter().map(|member| member.id.to_string()).zip(0..));
    let needs = Vec::from_iter(pruned.iter().map(|member| {
        let stored = Membership::of(&member.records).map(|stack| stack.needs).unwrap_or_default();
        Vec::from_iter(stored.iter().filter_map(|need| places.get(need).copied()))
    }));

    let mut dependents = BTreeMap::<_, Vec<_>>::new();
    // The releases may have been applied from different versions of the file, so their needs may form
    // a cycle. They are then deleted in no order.
    if schedule::order(&needs).is_ok() {
        for (member, own) in pruned.iter().zip(schedule::reversed(&needs)) {
            dependents
                .insert(member.id.clone(), own.iter().map(|at| pruned[*at].id.clone()).collect());
        }
    }
    for member in members {
        let Role::Deleted { needs } = &member.role else { continue };
        let first = pruned.iter().map(|pruned| pruned.id.clone());
        dependents.entry(member.id.clone()).or_default().extend(first);
        for need in needs {
            dependents.entry(need.clone()).or_default().push(member.id.clone());
        }
    }
    dependents
}
