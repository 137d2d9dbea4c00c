//! Deleting a stack's releases, or pruning some: each once those that need it have gone.

use std::collections::{BTreeMap, HashSet};

use tokio::sync::Semaphore;
use trimtab_driver::Surroundings;
use trimtab_object::{key::Key, kinds, kinds::Contains};
use trimtab_release::{
    Deletion, Error, Hooks, Objects, Preview, Releases, TO_ALLOW, TO_KEEP, Verb,
};
use trimtab_rollout::identity::ReleaseId;

use crate::{
    Listener, Options, PreparedStack, ReleaseOutcome, Stack, StackPlan, Stacks,
    journal::Journal,
    members,
    model::StackRelease,
    packaging::all_or_refused,
    planner::{Contest, Departure, Outline, Part, Role, Task},
    prepared::loss_ids,
    roster::Roster,
    schedule,
};

/// The plan of each release that is deleted, by the name of its records.
pub(crate) type Previews = BTreeMap<ReleaseId, Preview>;

fn deletions(preview: &Preview) -> impl Iterator<Item = Key> {
    let changes = preview.changes.iter();
    let deletions = changes.filter(|change| change.action == Verb::Delete && change.held.is_none());
    deletions.map(|change| Key::from(&change.object))
}

/// The releases that are deleted, each with those that must be gone first.
fn deleted(outline: &Outline) -> Vec<(&Part, &[ReleaseId])> {
    let parts = outline.parts.iter().filter_map(|part| match &part.task {
        Task::Delete { after, .. } => Some((part, &after[..])),
        _ => None,
    });
    parts.collect()
}

impl Options {
    pub(crate) fn deletion(&self) -> Deletion {
        let flags = &self.flags;
        Deletion {
            objects: match self.objects {
                Objects::Delete if flags.allow_destroy => Objects::Destroy,
                objects => objects,
            },
            hooks: if flags.no_hooks { Hooks::Skip } else { Hooks::Run },
            allow_losses: flags.allow_losses.clone(),
            ..Deletion::default()
        }
    }
}

impl PreparedStack {
    /// Plans each deletion as if those before it were done.
    pub(crate) async fn plan_deletions(&self, pass: &Releases) -> Result<Previews, Error> {
        let (all, turns) = (deleted(&self.outline), &Semaphore::new(schedule::BUSY));
        let places = BTreeMap::from_iter(all.iter().map(|(part, _)| &part.release).zip(0..));
        let after = Vec::from_iter(all.iter().map(|(_, after)| {
            Vec::from_iter(after.iter().filter_map(|id| places.get(id).copied()))
        }));

        // Each plan comes with the objects that this deletion and those before it delete.
        let planning = schedule::run(&after, |at, earlier: Vec<&(_, HashSet<Key>)>| {
            let (part, mut deleted) =
                (all[at].0, HashSet::from_iter(earlier.iter().flat_map(|(_, keys)| keys).cloned()));
            let renamed_from =
                part.planned.handovers.original().map(|original| original.release.clone());
            let releases = pass.within(Surroundings {
                deleted: deleted.clone(),
                renamed_from,
                ..Surroundings::default()
            });
            let deletion = part.deletion(&self.options.deletion());
            async move {
                let _turn = turns.acquire().await;
                let planned = releases.plan_removal(&part.release, &deletion).await;
                planned.iter().for_each(|preview| deleted.extend(deletions(preview)));
                (planned, deleted)
            }
        });
        let previews =
            all_or_refused(planning.await.into_iter().map(|(planned, _)| planned).collect())?;
        Ok(all.iter().map(|(part, _)| part.release.clone()).zip(previews).collect())
    }
}

impl Stacks {
    /// The deletion of the stack's releases that are installed, enabled and selected.
    async fn prepare_deletion(
        &self,
        stack: &Stack,
        options: &Options,
    ) -> Result<PreparedStack, Error> {
        refuse_partial_prune(stack, options)?;
        let (stacks, all) =
            futures::try_join!(self.for_many(), members::all(self.client(), stack))?;
        members::refuse_other_environment(&all, stack)?;
        let mut roster = Roster::read(&stacks.releases, stack, all).await?;
        roster.read_all(&stacks.releases, stack).await?;
        roster.check_identity(stack, options)?;

        let release_of = |entry: &StackRelease| roster.names.release_of(&entry.id).clone();
        let is_member = |entry: &&StackRelease| {
            let id = release_of(entry);
            !roster.names.is_remnant(&id)
                && roster.members.get(&id).is_some_and(|member| stack.has(member))
        };
        let (active, idle): (Vec<_>, Vec<_>) =
            stack.entries.iter().filter(is_member).partition(|entry| entry.is_active());
        let needs = stack.needs_among(&Vec::from_iter(active.iter().map(|entry| &entry.id)));
        let listed = active.iter().zip(needs).rev().map(|(entry, needs)| {
            let needs = needs.iter().map(|at| release_of(active[*at])).collect();
            roster.member(&entry.id, Role::Deleted { needs })
        });

        let mut members = Vec::from_iter(listed);
        let first = if options.prune { 0 } else { members.len() };
        members.splice(first..first, roster.departed_members(stack, options));
        members.extend(idle.iter().map(|entry| roster.member(&entry.id, Role::Unselected)));
        let outline = stacks.outline(&members, &roster.names, Contest::None).await?;
        let staying = stack.entries.iter().filter(|entry| !entry.is_selected || is_member(entry));
        let listed = Some(staying.map(|entry| entry.id.clone()).collect());
        Ok(PreparedStack { listed, ..PreparedStack::new(stacks, stack, options, outline) })
    }

    /// What [`delete`](Self::delete) would do.
    pub async fn plan_deletion(
        &self,
        stack: &Stack,
        options: &Options,
    ) -> Result<StackPlan, Error> {
        let mut prepared = self.prepare_deletion(stack, options).await?;
        let plan = prepared.assemble(&prepared.for_one_pass(), Vec::new()).await?;
        Ok(StackPlan { plan_hash: None, ..plan })
    }

    /// Deletes the stack's releases that are installed, enabled and selected, in the reverse of their order.
    pub async fn delete(
        &self,
        stack: &Stack,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<Vec<ReleaseOutcome>, Error> {
        let mut prepared = self.prepare_deletion(stack, options).await?;
        let previews = prepared.plan_deletions(&prepared.for_one_pass()).await?;
        refuse_losses(&prepared.outline, &previews, options)?;
        prepared.fix_losses(
            previews.iter().map(|(id, preview)| (id.clone(), loss_ids(preview))).collect(),
        );

        let (names, releases) =
            (Vec::from_iter(previews.keys().map(ToString::to_string)), prepared.for_turns());
        let versions = Vec::from_iter(names.iter().map(|name| releases.check_versions(name)));
        schedule::each(versions).await.into_iter().collect::<Result<(), _>>()?;

        // What each release keeps is worked out three times, and no answer can stand in for another:
        // 1. The plan takes the earlier deletions as done, to show and refuse what would be lost.
        // 2. The note here is of the cluster before any deletion. The Pods that show a Secret to be
        //    needed may be another release's, and be gone by this release's turn.
        // 3. The release's own teardown looks again, since data may have appeared while it waited.
        if options.objects == Objects::KeepData {
            let notes = Vec::from_iter(names.iter().map(|name| releases.note_kept_data(name)));
            schedule::each(notes).await.into_iter().collect::<Result<(), _>>()?;
        }
        let journal =
            Journal::open(self.client().clone(), prepared.name.clone(), prepared.homes()).await;
        Box::pin(prepared.carry_out(journal, listen)).await
    }
}

pub(crate) fn refuse_partial_prune(stack: &Stack, options: &Options) -> Result<(), Error> {
    if options.prune && stack.has_selector {
        let why = "--prune is for the whole stack, since a release that has left the file has no labels to select it by. Leave out -l";
        return Err(Error::Refused(vec![why.to_owned()]));
    }
    Ok(())
}

/// Refuses deletions that would lose data which nobody has allowed them to lose.
///
/// The loss of a CRD's resources is not refused here if other releases are deleted first. The
/// resources may go with those, so that loss is checked when the deletion runs.
pub(crate) fn refuse_losses(
    outline: &Outline,
    previews: &Previews,
    options: &Options,
) -> Result<(), Error> {
    let mut refusals = Vec::new();
    for (part, after) in
        deleted(outline).into_iter().filter(|_| options.deletion().objects == Objects::Delete)
    {
        let Some(preview) = previews.get(&part.release) else { continue };
        let crds = preview.changes.iter().filter(|change| {
            !after.is_empty()
                && kinds::of(Key::from(&change.object).kind()).contains == Contains::Instances
        });
        let may_pass = HashSet::<_>::from_iter(crds.filter_map(|change| change.loss_id.as_ref()));
        let losses = preview.destroys.iter().zip(&preview.loss_ids);
        let losses = losses.filter(|(_, id)| !may_pass.contains(id));
        refusals.extend(losses.map(|(loss, _)| format!("{}: {loss}", part.name)));
    }
    if refusals.is_empty() {
        return Ok(());
    }
    refusals.push(TO_ALLOW.to_owned());
    let can_keep =
        |part: &Part| matches!(part.task, Task::Delete { departure: Departure::Deleted, .. });
    refusals.extend(outline.parts.iter().any(can_keep).then(|| TO_KEEP.to_owned()));
    Err(Error::Refused(refusals))
}
