//! Deleting a stack's releases, or pruning some: each once those that need it have gone.

use std::{collections::HashSet, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use trimtab_driver::Surroundings;
use trimtab_object::{key::Key, kinds, kinds::Contains};
use trimtab_release::{
    Deletion, Error, Guarding, Hooks, Objects, Preview, Progress, TO_ALLOW, TO_KEEP, Verb, Wait,
};

use crate::{
    Action, Event, Listener, Options, ReleaseEnding, ReleaseOutcome, ReleasePlan, Stack, StackPlan,
    Stacks, members,
    members::Members,
    model::TIMEOUT,
    packaging::{Packager, all_or_refused},
    schedule,
};

/// One release to delete. A stored format, in saved plans.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Removal {
    pub(crate) name: String,
    /// The indexes of the removals that must finish first.
    after: Vec<usize>,
    timeout: Duration,
    /// Whether the release has left the file, so that its data is guarded as in an upgrade.
    is_pruned: bool,
    /// The ids of the losses that the plan found. The deletion may lose no more.
    losses: Vec<String>,
}

/// The removals of the releases that have left the file, each after those that needed it.
pub(crate) fn prunes(departed: &Members) -> Vec<Removal> {
    let names = Vec::from_iter(departed.keys().map(ToString::to_string));
    let needs = departed.values().map(|member| {
        Vec::from_iter(
            member.needs.iter().filter_map(|need| names.iter().position(|name| name == need)),
        )
    });
    // The releases may have been applied from different versions of the file, so their needs may
    // form a cycle. They are then deleted in no order.
    let needs = Some(Vec::from_iter(needs)).filter(|needs| schedule::order(needs).is_ok());
    let after = schedule::reversed(&needs.unwrap_or_else(|| vec![Vec::new(); names.len()]));
    let removal = |(name, after)| Removal {
        name,
        after,
        timeout: TIMEOUT,
        is_pruned: true,
        losses: Vec::new(),
    };
    names.into_iter().zip(after).map(removal).collect()
}

pub(crate) fn left_outcome(name: impl ToString) -> ReleaseOutcome {
    ReleaseOutcome::new(
        name,
        ReleaseEnding::Left,
        Some("it has left the file. --prune deletes it".to_owned()),
    )
}

pub(crate) fn leave_plan(name: impl ToString) -> ReleasePlan {
    ReleasePlan { name: name.to_string(), action: Action::Leave, preview: Preview::default() }
}

fn deletions(preview: &Preview) -> impl Iterator<Item = Key> {
    let changes = preview.changes.iter();
    let deletions = changes.filter(|change| change.action == Verb::Delete && change.held.is_none());
    deletions.map(|change| Key::from(&change.object))
}

impl Options {
    fn deletion(&self) -> Deletion {
        let flags = &self.flags;
        Deletion {
            objects: match self.objects {
                Objects::Delete if flags.allow_destroy => Objects::Destroy,
                objects => objects,
            },
            hooks: if flags.no_hooks { Hooks::Skip } else { Hooks::Run },
            allow_losses: flags.allow_losses.clone(),
        }
    }
}

impl Removal {
    fn guarding(&self) -> Guarding {
        if self.is_pruned { Guarding::Always } else { Guarding::AsStored }
    }
}

impl Stacks {
    /// Plans each removal as if those before it were done, and stores its losses in it.
    pub(crate) async fn plan_removals(
        &self,
        removals: &mut [Removal],
        options: &Options,
        surroundings: &Surroundings,
    ) -> Result<Vec<ReleasePlan>, Error> {
        let after = Vec::from_iter(removals.iter().map(|removal| removal.after.clone()));
        let (all, turns) = (&*removals, &Semaphore::new(schedule::BUSY));
        // Each plan comes with the objects that this removal and those before it delete.
        let planning = schedule::run(&after, |at, earlier: Vec<&(_, HashSet<Key>)>| {
            let mut deleted =
                HashSet::from_iter(earlier.iter().flat_map(|(_, keys)| keys).cloned());
            let releases = self
                .releases
                .within(Surroundings { deleted: deleted.clone(), ..surroundings.clone() });
            let (removal, deletion) = (&all[at], options.deletion());
            async move {
                let _turn = turns.acquire().await;
                let planned =
                    releases.plan_removal(&removal.name, &deletion, removal.guarding()).await;
                deleted.extend(planned.iter().flat_map(|(preview, _)| deletions(preview)));
                (planned, deleted)
            }
        });
        let planned = Vec::from_iter(planning.await.into_iter().map(|(planned, _)| planned));
        let plan = |(removal, (preview, losses)): (&mut Removal, _)| {
            removal.losses = losses;
            ReleasePlan { name: removal.name.clone(), action: Action::Delete, preview }
        };
        Ok(removals.iter_mut().zip(all_or_refused(planned)?).map(plan).collect())
    }

    async fn remove(
        &self,
        removal: &Removal,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<(), Error> {
        let (Removal { name, losses, .. }, deletion) = (removal, options.deletion());
        let wait = Wait::For(options.timeout.unwrap_or(removal.timeout));
        let limit = wait.begin();
        let guarding = async {
            if deletion.objects == Objects::Destroy {
                let (_, now) =
                    self.releases.plan_removal(name, &deletion, removal.guarding()).await?;
                if !HashSet::<&String>::from_iter(losses).is_superset(&now.iter().collect()) {
                    return Err(Error::Refused(vec![
                        "it would lose more than was planned".to_owned(),
                    ]));
                }
            }
            self.releases.store_guarding(name, removal.guarding(), limit).await
        };
        limit.bound(self.client(), "checking its losses", Box::pin(guarding)).await?;
        let listen = &mut |progress: Progress<'_>| listen(name, Event::Progress(progress));
        match Box::pin(self.releases.delete(name, &deletion, wait, listen)).await {
            Err(Error::NotFound(_)) | Ok(_) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Runs the removals in their order. With an `obstacle`, all are skipped, with that as the
    /// reason.
    pub(crate) async fn remove_all(
        &self,
        removals: &[Removal],
        options: &Options,
        obstacle: Option<&str>,
        listen: Listener<'_>,
    ) -> Vec<ReleaseOutcome> {
        let after = Vec::from_iter(removals.iter().map(|removal| removal.after.clone()));
        let removing = schedule::run(&after, |at, earlier: Vec<&ReleaseOutcome>| {
            let staying = earlier.iter().find(|outcome| !outcome.unblocks_others());
            let obstacle =
                obstacle.map(str::to_owned).or(staying
                    .map(|dependent| format!("{} needs it, and is still there", dependent.name)));
            async move {
                let name = &removals[at].name;
                let (outcome, message) = match obstacle {
                    Some(why) => (ReleaseEnding::Skipped, Some(why)),
                    None => {
                        listen(name, Event::Started);
                        let removed = self.remove(&removals[at], options, listen).await;
                        removed.map_or_else(
                            |error| (ReleaseEnding::Failed, Some(error.to_string())),
                            |()| (ReleaseEnding::Deleted, None),
                        )
                    }
                };
                let outcome = ReleaseOutcome::new(name, outcome, message);
                listen(name, Event::Finished(&outcome));
                outcome
            }
        });
        removing.await
    }

    /// The removals of a `delete`, and their plan. The plan also lists the releases that have left
    /// the file and stay.
    async fn prepare_deletion(
        &self,
        stack: &Stack,
        options: &Options,
    ) -> Result<(Vec<Removal>, StackPlan), Error> {
        refuse_partial_prune(stack, options)?;
        let members = members::all(self.client(), stack).await?;
        members::refuse_other_environment(&members, stack)?;
        let departed = members::departed(&members, stack);
        let mut removals = if options.prune { prunes(&departed) } else { Vec::new() };
        let is_member = |id| members.get(id).is_some_and(|member| stack.has(member));
        let entries = Vec::from_iter(
            stack.entries.iter().filter(|entry| entry.is_active() && is_member(&entry.id)),
        );
        let needs = Packager::new(stack, "")
            .needs_among(&Vec::from_iter(entries.iter().map(|entry| &entry.id)));
        let first = removals.len();
        for (entry, dependents) in entries.iter().zip(schedule::reversed(&needs)) {
            let after = (0..first).chain(dependents.into_iter().map(|at| first + at)).collect();
            removals.push(Removal {
                name: entry.id.to_string(),
                after,
                timeout: entry.timeout,
                is_pruned: false,
                losses: Vec::new(),
            });
        }
        let mut releases =
            self.plan_removals(&mut removals, options, &Surroundings::default()).await?;
        releases[first..].reverse();
        releases.extend(departed.keys().filter(|_| !options.prune).map(leave_plan));
        Ok((removals, StackPlan { name: stack.name.clone(), plan_hash: None, releases }))
    }

    /// What [`delete`](Self::delete) would do.
    pub async fn plan_deletion(
        &self,
        stack: &Stack,
        options: &Options,
    ) -> Result<StackPlan, Error> {
        Ok(self.for_many().await?.prepare_deletion(stack, options).await?.1)
    }

    /// Deletes the stack's releases that are installed, enabled and selected, in the reverse of their order.
    pub async fn delete(
        &self,
        stack: &Stack,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<Vec<ReleaseOutcome>, Error> {
        let many = self.for_many().await?;
        let (removals, plan) = many.prepare_deletion(stack, options).await?;
        refuse_losses(&removals, &plan.releases, options)?;
        let versions = removals.iter().map(|removal| many.releases.check_versions(&removal.name));
        schedule::each(versions).await.into_iter().collect::<Result<(), _>>()?;
        // What each release keeps is worked out three times, and no answer can stand in for another:
        // 1. The plan takes the earlier removals as done, to show and refuse what would be lost.
        // 2. The note here is of the cluster before any removal. The Pods that show a Secret to be
        //    needed may be another release's, and be gone by this release's turn.
        // 3. The release's own teardown looks again, since data may have appeared while it waited.
        if options.objects == Objects::KeepData {
            let notes = removals.iter().map(|removal| many.releases.note_kept_data(&removal.name));
            schedule::each(notes).await.into_iter().collect::<Result<(), _>>()?;
        }
        let mut outcomes = many.remove_all(&removals, options, None, listen).await;
        outcomes.reverse();
        outcomes.extend(
            plan.releases
                .iter()
                .filter(|release| release.action == Action::Leave)
                .map(|release| left_outcome(&release.name)),
        );
        Ok(outcomes)
    }
}

pub(crate) fn refuse_partial_prune(stack: &Stack, options: &Options) -> Result<(), Error> {
    if options.prune && stack.has_selector {
        let why = "--prune is for the whole stack, since a release that has left the file has no labels to select it by. Leave out -l";
        return Err(Error::Refused(vec![why.to_owned()]));
    }
    Ok(())
}

/// Refuses removals that would lose data which nobody has allowed them to lose.
///
/// The loss of a CRD's resources is not refused here if other releases are removed first. The
/// resources may go with those, so that loss is checked when the removal runs.
pub(crate) fn refuse_losses(
    removals: &[Removal],
    plans: &[ReleasePlan],
    options: &Options,
) -> Result<(), Error> {
    let mut refusals = Vec::new();
    for plan in plans.iter().filter(|_| options.deletion().objects == Objects::Delete) {
        let is_late =
            removals.iter().any(|removal| removal.name == plan.name && !removal.after.is_empty());
        let crds = plan.preview.changes.iter().filter(|change| {
            is_late && kinds::of(Key::from(&change.object).kind()).contains == Contains::Instances
        });
        let may_pass = HashSet::<_>::from_iter(crds.filter_map(|change| change.loss_id.as_ref()));
        let losses = plan.preview.destroys.iter().zip(&plan.preview.loss_ids);
        let losses = losses.filter(|(_, id)| !may_pass.contains(id));
        refusals.extend(losses.map(|(loss, _)| format!("{}: {loss}", plan.name)));
    }
    if refusals.is_empty() {
        return Ok(());
    }
    refusals.push(TO_ALLOW.to_owned());
    refusals.extend(removals.iter().any(|removal| !removal.is_pruned).then(|| TO_KEEP.to_owned()));
    Err(Error::Refused(refusals))
}

/// A message for each removal that would now lose something that it was not planned to.
pub(crate) fn new_losses(planned: &[Removal], now: &[Removal]) -> Vec<String> {
    let grown = planned
        .iter()
        .zip(now)
        .filter(|(old, new)| !new.losses.iter().all(|loss| old.losses.contains(loss)));
    grown
        .map(|(removal, _)| {
            format!("{}: deleting it would lose more than was planned", removal.name)
        })
        .collect()
}

/// Whether every index in `after` exists, and there is no cycle. A saved plan that was made by hand
/// may break either rule.
pub(crate) fn is_ordered(removals: &[Removal]) -> bool {
    let after = Vec::from_iter(removals.iter().map(|removal| removal.after.clone()));
    after.iter().flatten().all(|at| *at < after.len()) && schedule::order(&after).is_ok()
}
