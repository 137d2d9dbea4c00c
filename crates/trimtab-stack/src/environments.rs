//! One command on one or more environments: one plan for all, and then each in turn.

use serde::Serialize;
use sha2::{Digest, Sha256};
use trimtab_release::Error;

use crate::{
    Event, PreparedStack, ReleaseEnding, ReleaseOutcome, SavedPlans, StackPlan, planner::Task,
};

/// A stack that has been prepared for each of some environments, in the order in which they are applied.
pub struct Environments {
    stacks: Vec<PreparedStack>,
    /// The hash that the whole plan must have, if there are several.
    wanted_hash: Option<String>,
}

/// The plans of some environments.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plans {
    /// What `--plan-hash` takes. There is none if a plan is incomplete.
    pub plan_hash: Option<String>,
    pub environments: Vec<StackPlan>,
}

/// What has become of one environment.
#[derive(Serialize)]
pub struct EnvironmentOutcome {
    pub environment: Option<String>,
    pub releases: Vec<ReleaseOutcome>,
    /// Why none of its releases was begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// A callback for events, with the environment and the name of the release.
type EnvironmentListener<'a> = &'a (dyn Fn(Option<&str>, &str, Event<'_>) + Sync);

/// The hash of the plans of these environments. That of a single one is its own.
pub(crate) fn combined_hash(parts: &[(Option<&str>, Option<&String>)]) -> Option<String> {
    if let [(_, only)] = parts {
        return only.cloned();
    }
    let lines = parts
        .iter()
        .map(|(name, hash)| Some(format!("{} {}\n", name.unwrap_or_default(), (*hash)?)));
    Some(hex::encode(&Sha256::digest(lines.collect::<Option<String>>()?)[..16]))
}

impl Plans {
    pub fn new(environments: Vec<StackPlan>) -> Self {
        let parts = Vec::from_iter(
            environments.iter().map(|plan| (plan.environment.as_deref(), plan.plan_hash.as_ref())),
        );
        Self { plan_hash: combined_hash(&parts), environments }
    }
}

impl EnvironmentOutcome {
    /// The first release that keeps the next environment from starting.
    fn obstacle(&self) -> Option<&ReleaseOutcome> {
        let is_settled = |release: &&ReleaseOutcome| {
            release.has_rolled_out()
                || [ReleaseEnding::Deleted, ReleaseEnding::Left].contains(&release.outcome)
        };
        self.releases.iter().find(|release| !is_settled(release))
    }

    /// As [`ReleaseOutcome::exit_status`], where an environment that was not begun counts as a skipped release.
    pub fn exit_status(all: &[Self]) -> u8 {
        let releases = Vec::from_iter(
            all.iter().take_while(|own| own.message.is_none()).flat_map(|own| own.releases.clone()),
        );
        let stopper = all.iter().take_while(|own| own.message.is_none()).find_map(Self::obstacle);
        match ReleaseOutcome::exit_status(&releases) {
            0 if all.iter().all(|own| own.message.is_none()) => 0,
            0 if stopper
                .is_some_and(|release| release.outcome == ReleaseEnding::AwaitingApproval) =>
            {
                3
            }
            0 => 1,
            status => status,
        }
    }
}

/// Names the environment in an error, where there are several.
pub fn in_environment(name: Option<&str>, error: Error) -> Error {
    let Some(name) = name else { return error };
    let named =
        |reasons: Vec<String>| Vec::from_iter(reasons.iter().map(|why| format!("{name}: {why}")));
    match error {
        Error::Refused(reasons) => Error::Refused(named(reasons)),
        Error::Stale(reasons) => Error::Stale(named(reasons)),
        other => Error::Refused(named(vec![other.to_string()])),
    }
}

impl Environments {
    /// The `plan_hash` in the stacks' options is that of the whole.
    pub fn new(mut stacks: Vec<PreparedStack>) -> Self {
        let (mut wanted_hash, are_several) = (None, stacks.len() > 1);
        for stack in stacks.iter_mut().filter(|_| are_several) {
            wanted_hash = stack.options.flags.plan_hash.take();
        }
        Self { stacks, wanted_hash }
    }

    /// Does `work` for each environment in turn, up to the first error.
    async fn each<T>(
        &mut self,
        work: impl AsyncFn(&mut PreparedStack) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let (mut results, are_several) = (Vec::new(), self.stacks.len() > 1);
        for stack in &mut self.stacks {
            let name = stack.name.environment.clone().filter(|_| are_several);
            results.push(
                Box::pin(work(stack))
                    .await
                    .map_err(|error| in_environment(name.as_deref(), error))?,
            );
        }
        Ok(results)
    }

    /// What [`apply`](Self::apply) would do.
    pub async fn plan(&mut self) -> Result<Plans, Error> {
        Ok(Plans::new(self.each(PreparedStack::plan).await?))
    }

    /// Like [`plan`](Self::plan), and returns what can be applied later.
    pub async fn save(&mut self) -> Result<(Plans, SavedPlans), Error> {
        let (plans, environments) = self.each(PreparedStack::save).await?.into_iter().unzip();
        Ok((Plans::new(plans), SavedPlans { environments }))
    }

    /// Fails with what `apply` would be refused for, before it has written anything.
    pub async fn check(&mut self) -> Result<(), Error> {
        if let Some(wanted) = self.wanted_hash.take() {
            let plans = self.plan().await?;
            if plans.plan_hash.as_ref() != Some(&wanted) {
                let why = format!(
                    "the plan no longer has the hash {wanted}. Review `trimtab stack plan` again"
                );
                return Err(Error::Refused(vec![why]));
            }
            // Each must still have its own part of that hash at its turn.
            for (stack, plan) in self.stacks.iter_mut().zip(plans.environments) {
                stack.options.flags.plan_hash = plan.plan_hash;
            }
        }
        self.each(PreparedStack::check).await.map(drop)
    }

    /// Checks all environments, and applies each once the one before it is ready. An error means that no release
    /// was begun.
    pub async fn apply(
        mut self,
        listen: EnvironmentListener<'_>,
    ) -> Result<Vec<EnvironmentOutcome>, Error> {
        let count = self.stacks.len();
        if count > 1 {
            self.check().await?;
        }
        let (mut outcomes, mut stop) = (Vec::<EnvironmentOutcome>::new(), None);
        for (position, mut stack) in self.stacks.into_iter().enumerate() {
            let (environment, skipped) = (stack.name.environment.clone(), stack.all_skipped());
            let name = environment.as_deref().filter(|_| count > 1);
            stack.options.no_wait &= position + 1 == count;
            let applying = async {
                // What was read for the plan is as old as the rollouts before this one took.
                if position > 0 {
                    stack.stacks = stack.stacks.for_many().await?;
                }
                stack.apply(&|release, event| listen(name, release, event)).await
            };
            let applied = match stop.clone() {
                Some(why) => Err(why),
                None => match Box::pin(applying).await {
                    Err(error) if position == 0 => return Err(in_environment(name, error)),
                    applied => applied.map_err(|error| error.to_string()),
                },
            };
            let (releases, message) =
                applied.map_or_else(|why| (skipped, Some(why)), |releases| (releases, None));
            let outcome =
                EnvironmentOutcome { environment: environment.clone(), releases, message };
            if stop.is_none() && (outcome.message.is_some() || outcome.obstacle().is_some()) {
                stop = Some(format!("{} has not become ready", name.unwrap_or_default()));
            }
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }
}

impl PreparedStack {
    /// The outcomes of a run that is not begun.
    fn all_skipped(&self) -> Vec<ReleaseOutcome> {
        let parts = self
            .outline
            .parts
            .iter()
            .filter(|part| !matches!(part.task, Task::Leave | Task::Consult));
        parts.map(|part| ReleaseOutcome::new(&part.name, ReleaseEnding::Skipped, None)).collect()
    }
}
