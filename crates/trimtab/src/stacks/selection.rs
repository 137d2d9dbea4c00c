//! From a stack command's flags to its environments, and to the cluster of each.

use std::{num::NonZeroUsize, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use trimtab_kit::api::ConnectArgs;
use trimtab_stack::{Environments, Options, SavedPlans, Stack, StackFile, Stacks, in_environment};

use crate::{
    args::{
        Effect,
        stack::{FileArgs, StackArgs},
    },
    cluster,
    show::stack::Board,
    timeout::Timeout,
};

pub(super) fn read_file(args: &FileArgs) -> Result<StackFile> {
    let cache = dirs::cache_dir().map(|cache| cache.join("trimtab/charts"));
    Ok(StackFile::read(&args.file, &args.variables, cache)?)
}

/// The stack in each environment that the flags name, with its releases selected.
pub(super) fn select(file: &StackFile, args: &StackArgs) -> Result<Vec<Stack>> {
    let mut stacks = file.stacks(&args.environments)?;
    Stack::select(&mut stacks, &args.selectors)?;
    stacks.iter_mut().filter(|_| args.include_needs).for_each(Stack::include_needs);
    Ok(stacks)
}

/// For a command that takes one environment at most.
pub(super) fn read_one(args: &StackArgs) -> Result<Stack> {
    match <[Stack; 1]>::try_from(select(&read_file(&args.file)?, args)?) {
        Ok([only]) => Ok(only),
        Err(_) => bail!("this command takes one -e. Only plan, apply and status take several"),
    }
}

fn read_saved(path: &Path) -> Result<SavedPlans> {
    if path == "-" {
        return Ok(SavedPlans::read("standard input", std::io::stdin().lock())?);
    }
    let name = path.display().to_string();
    Ok(SavedPlans::read(
        &name,
        std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?,
    )?)
}

pub(super) struct Connector {
    pub(super) args: ConnectArgs,
    pub(super) max_in_flight: NonZeroUsize,
}

impl Connector {
    /// Connects. If `context` is given, any other context is refused.
    pub(super) async fn connect(&self, context: Option<&str>, effect: Effect) -> Result<Stacks> {
        let destination = self.args.destination()?;
        if let Some(wanted) = context.filter(|wanted| destination.context() != Some(wanted)) {
            bail!(
                "this environment is for the context {wanted}, and not for {destination}. Pass --context {wanted}"
            );
        }
        let timeout = Timeout::start(Duration::from_secs(300));
        let (args, max_in_flight) = (self.args.clone(), self.max_in_flight);
        let connector = cluster::Connector { args, max_in_flight, effect, timeout };
        Ok(Stacks::new(connector.connect().await?.releases, destination.to_string()))
    }

    /// Connects for each of these environments, which come with their contexts. Several are each reached through
    /// their own.
    async fn connect_each(
        &self,
        environments: Vec<(Option<&str>, Option<&str>)>,
        effect: Effect,
    ) -> Result<Vec<Stacks>> {
        if let [(_, context)] = environments[..] {
            return Ok(vec![self.connect(context, effect).await?]);
        }
        ensure!(
            self.args.context.is_none(),
            "with several environments, each is reached through its own context. Leave out --context"
        );
        let mut all = Vec::new();
        for (name, context) in environments {
            let name = name.unwrap_or_default();
            let context = context.with_context(|| {
                format!("with several environments each needs a context, and {name} has none")
            })?;
            let mut own = Self { args: self.args.clone(), ..*self };
            own.args.context = Some(context.to_owned());
            all.push(
                own.connect(None, effect)
                    .await
                    .with_context(|| format!("the environment {name}"))?,
            );
        }
        Ok(all)
    }

    /// Reads the file, and connects for each environment.
    pub(super) async fn open(
        &self,
        args: &StackArgs,
        effect: Effect,
    ) -> Result<Vec<(Stack, Stacks)>> {
        let stacks = select(&read_file(&args.file)?, args)?;
        let environments =
            stacks.iter().map(|stack| (stack.environment(), stack.context())).collect();
        let clusters = self.connect_each(environments, effect).await?;
        Ok(stacks.into_iter().zip(clusters).collect())
    }

    pub(super) async fn prepare(
        &self,
        args: &StackArgs,
        options: &Options,
        effect: Effect,
        board: &Board,
    ) -> Result<Environments> {
        let (all, mut prepared) = (self.open(args, effect).await?, Vec::new());
        for (stack, cluster) in &all {
            let environment = stack.environment().filter(|_| all.len() > 1);
            let listen = &|name: &str, event: trimtab_stack::Event<'_>| {
                board.take_in(environment, name, event)
            };
            prepared.push(
                cluster
                    .prepare(stack, options, listen)
                    .await
                    .map_err(|error| in_environment(environment, error))?,
            );
        }
        Ok(Environments::new(prepared))
    }

    /// Opens the saved plan at `path`, unless it is stale in any of its environments.
    pub(super) async fn open_saved(
        &self,
        path: &Path,
        args: &StackArgs,
        options: &Options,
        effect: Effect,
    ) -> Result<Environments> {
        let saved = read_saved(path)?;
        let own = Vec::from_iter(
            saved.environments.iter().map(|plan| plan.environment().unwrap_or("none")),
        );
        let are_several = own.len() > 1;
        ensure!(
            args.environments.is_empty()
                || saved
                    .environments
                    .iter()
                    .map(|plan| plan.environment())
                    .eq(args.environments.iter().map(|name| Some(&**name))),
            "the plan is for the environment {}",
            own.join(", and then ")
        );
        options.flags.plan_hash.iter().try_for_each(|wanted| saved.check_hash(wanted))?;
        let environments =
            saved.environments.iter().map(|plan| (plan.environment(), plan.context())).collect();
        let (clusters, mut prepared) = (self.connect_each(environments, effect).await?, Vec::new());
        for (plan, cluster) in saved.environments.into_iter().zip(clusters) {
            let environment = plan.environment().filter(|_| are_several).map(str::to_owned);
            prepared.push(
                cluster
                    .open_plan(plan, options)
                    .await
                    .map_err(|error| in_environment(environment.as_deref(), error))?,
            );
        }
        Ok(Environments::new(prepared))
    }
}
