//! Rolling a prepared stack out.

use trimtab_driver::{InstallCheck, Surroundings};
use trimtab_input::{Package, helm::Cluster};
use trimtab_object::some_of;
use trimtab_release::{Doing, Ending, Error, Progress};

use crate::{
    Event, Listener, PreparedStack, ReleaseEnding, ReleaseOutcome, deleting,
    prepared::{Origin, PreparedRelease},
    schedule,
};

impl ReleaseOutcome {
    /// The exit status of a command with these outcomes: 1 if a release has failed, 3 if none has and
    /// one was skipped all the same, because another awaits approval, and otherwise 0.
    pub fn exit_status(outcomes: &[Self]) -> u8 {
        let has = |outcome| outcomes.iter().any(|release| release.outcome == outcome);
        match (has(ReleaseEnding::Failed), has(ReleaseEnding::Skipped)) {
            (true, _) => 1,
            (false, true) => 3,
            (false, false) => 0,
        }
    }
}

impl PreparedStack {
    /// Checks the stack, and rolls each release out once its needs are ready. One that fails stops those
    /// that need it, and the pruning. An error means that no release was begun.
    pub async fn apply(mut self, listen: Listener<'_>) -> Result<Vec<ReleaseOutcome>, Error> {
        self.check().await?;
        let moving = schedule::each(
            self.moves.iter().map(|handover| handover.hand_over(&self.stacks.releases)),
        );
        moving.await.into_iter().collect::<Result<(), _>>()?;
        let checked = Surroundings { install_check: InstallCheck::Done, ..Surroundings::default() };
        self.members.iter_mut().for_each(|member| member.surroundings = checked.clone());

        let (this, dependents) = (&self, &schedule::reversed(&self.needs));
        // Each outcome comes with whether the release, or anything that it needs, has changed the
        // cluster.
        let rolling = schedule::run(&self.needs, |at, needed: Vec<&(ReleaseOutcome, bool)>| {
            let obstacle = needed
                .iter()
                .map(|(outcome, _)| outcome)
                .find(|outcome| !outcome.unblocks_others())
                .cloned();
            let needs_have_changed = needed.iter().any(|(_, has_changed)| *has_changed);
            async move {
                let waits = !this.options.no_wait || !dependents[at].is_empty();
                let outcome = this
                    .roll_out_or_skip(
                        &this.members[at],
                        obstacle,
                        needs_have_changed,
                        waits,
                        listen,
                    )
                    .await;
                listen(&outcome.name, Event::Finished(&outcome));
                let has_changed = needs_have_changed
                    || matches!(
                        outcome.outcome,
                        ReleaseEnding::RolledOut | ReleaseEnding::Repaired
                    );
                (outcome, has_changed)
            }
        });
        let mut outcomes = Vec::from_iter(rolling.await.into_iter().map(|(outcome, _)| outcome));
        let unfinished = outcomes.iter().find(|outcome| !outcome.unblocks_others());
        let obstacle = unfinished
            .map(|outcome| format!("nothing is pruned, since {} has not rolled out", outcome.name));
        outcomes.extend(
            self.stacks.remove_all(&self.prunes, &self.options, obstacle.as_deref(), listen).await,
        );
        outcomes.extend(self.left.iter().map(deleting::left_outcome));
        Ok(outcomes)
    }

    async fn roll_out_or_skip(
        &self,
        member: &PreparedRelease,
        obstacle: Option<ReleaseOutcome>,
        needs_have_changed: bool,
        waits: bool,
        listen: Listener<'_>,
    ) -> ReleaseOutcome {
        let name = member.package.id.to_string();
        if let Some(ReleaseOutcome { name: need, outcome, .. }) = obstacle {
            let state = match outcome {
                ReleaseEnding::Failed => "has failed",
                ReleaseEnding::AwaitingApproval => "awaits approval",
                _ => "was skipped",
            };
            return ReleaseOutcome::new(
                name,
                ReleaseEnding::Skipped,
                Some(format!("it needs {need}, which {state}")),
            );
        }
        listen(&name, Event::Started);
        let rolled_out = self.roll_out(member, needs_have_changed, waits, listen).await;
        rolled_out.unwrap_or_else(|error| {
            ReleaseOutcome::new(
                name,
                ReleaseEnding::Failed,
                Some(self.redactor.text(&error.to_string())),
            )
        })
    }

    /// Renders the release again, if its needs have changed something that its chart asked the
    /// cluster for. `None` if the first rendering still holds.
    ///
    /// A saved plan or `--plan-hash` allows no second rendering, so the release is then stale.
    async fn rendered_again(
        &self,
        package: &Package,
        listen: Listener<'_>,
    ) -> Result<Option<Package>, Error> {
        let cluster =
            Cluster::read(self.stacks.client()).await.doing("discover the cluster's kinds")?;
        let Some(why) = package.asked.change(&cluster).await else { return Ok(None) };
        let entry = match &self.origin {
            Origin::File(packager) if self.options.flags.plan_hash.is_none() => {
                let entry = packager.stack.entries.iter().find(|entry| entry.id == package.id);
                entry.map(|entry| (packager, entry))
            }
            Origin::File(_) | Origin::SavedPlan => None,
        };
        let Some((packager, entry)) = entry else {
            return Err(Error::Stale(vec![format!(
                "its chart would render otherwise, now that its needs are there: {why}"
            )]));
        };
        Ok(Some(
            packager
                .package(entry, Some((&self.stacks.releases, &cluster)), &self.flags(), listen)
                .await?
                .0,
        ))
    }

    async fn roll_out(
        &self,
        member: &PreparedRelease,
        needs_have_changed: bool,
        waits: bool,
        listen: Listener<'_>,
    ) -> Result<ReleaseOutcome, Error> {
        let (mut releases, flags) = (self.releases_for(member), self.flags());
        let mut again = None;
        if needs_have_changed {
            // The needs may have added kinds that this release uses.
            let since = tokio::time::Instant::now();
            releases.catalog(Some(since)).await.doing("discover the cluster's kinds")?;
            if !member.package.asked.is_empty() {
                again = Box::pin(self.rendered_again(&member.package, listen)).await?;
            }
        }
        if again.is_some() {
            // The stack's check was of the earlier rendering.
            releases = self.stacks.releases.clone();
        }
        let package = again.as_ref().unwrap_or(&member.package);
        let (name, mut repaired) = (package.id.to_string(), Vec::new());
        let tell = &mut |progress: Progress<'_>| match progress {
            Progress::Warning(text) => {
                listen(&name, Event::Progress(Progress::Warning(&self.redactor.text(text))))
            }
            Progress::Note(text) => {
                listen(&name, Event::Progress(Progress::Note(&self.redactor.text(text))))
            }
            Progress::Repaired(object) => repaired.push(object.to_string()),
            progress => listen(&name, Event::Progress(progress)),
        };
        // Adopting a Helm release always waits: Helm's records may be retired only once the release
        // has rolled out, and no controller does that.
        let waits = waits || flags.adopt && package.details.is_some();
        let wait = if waits { self.wait(member) } else { self.wait(member).for_writes() };
        let (ending, status) = releases.apply(package, &flags, wait, tell).await?;
        if flags.adopt && matches!(ending, Ending::RolledOut | Ending::Unchanged) {
            Box::pin(releases.retire_helm_release(package, &flags)).await?;
        }
        let held_pods = Some(status.held_pods()).filter(|lines| !lines.is_empty());
        let (outcome, message) = match ending {
            Ending::Unchanged if !repaired.is_empty() => {
                (ReleaseEnding::Repaired, Some(some_of(&repaired)))
            }
            Ending::AwaitingApproval => (
                ReleaseEnding::AwaitingApproval,
                status.plan_hash.map(|hash| format!("to go ahead: trimtab approve {name} {hash}")),
            ),
            ending => (ending.into(), held_pods.map(|lines| some_of(&lines))),
        };
        Ok(ReleaseOutcome {
            revision: status.revision,
            ..ReleaseOutcome::new(name, outcome, message)
        })
    }
}
