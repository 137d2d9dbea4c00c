//! The commands of `trimtab stack`.

use std::{num::NonZeroUsize, path::Path, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use trimtab_kit::api::ConnectArgs;
use trimtab_stack::{
    Action, Imported, Options, PreparedStack, ReleaseEnding, ReleaseOutcome, SavedStackPlan, Stack,
    StackPlan, Stacks,
};

use crate::{
    args::{
        Effect, Format, OutputArgs, PlanOutput, secrets,
        stack::{StackArgs, StackCommand},
    },
    cluster, deletion, plans,
    show::{self, stack::Board},
    timeout::Timeout,
};

fn read(args: &StackArgs) -> Result<Stack> {
    let mut stack = Stack::read(&args.file, args.environment.as_deref())?;
    args.selector.iter().try_for_each(|selector| stack.select(selector))?;
    Ok(stack)
}

fn read_saved(path: &Path) -> Result<SavedStackPlan> {
    if path == "-" {
        return Ok(SavedStackPlan::read("standard input", std::io::stdin().lock())?);
    }
    let name = path.display().to_string();
    Ok(SavedStackPlan::read(
        &name,
        std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?,
    )?)
}

struct Connector {
    args: ConnectArgs,
    max_in_flight: NonZeroUsize,
}

impl Connector {
    /// Connects. If `context` is given, any other context is refused.
    async fn connect(&self, context: Option<&str>, effect: Effect) -> Result<Stacks> {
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

    async fn prepare(
        &self,
        args: &StackArgs,
        options: &Options,
        effect: Effect,
        board: &Board,
    ) -> Result<PreparedStack> {
        let stack = read(args)?;
        let stacks = self.connect(stack.context(), effect).await?;
        Ok(stacks.prepare(&stack, options, &|name, event| board.take(name, event)).await?)
    }
}

/// Prints a plan, and fails if a rollout would.
fn show_plan(output: PlanOutput, plan: &StackPlan, options: &Options) -> Result<ExitCode> {
    let code = show::stack::plan(output, plan)?;
    let problems = plan.releases.iter().flat_map(|release| {
        release.preview.problems.iter().map(|why| format!("{}: {why}", release.name))
    });
    let problems = Vec::from_iter(problems.filter(|_| !options.flags.skip_gates));
    ensure!(problems.is_empty(), "the rollout would fail:{}", show::bullets(&problems));
    Ok(code)
}

fn conclude(output: OutputArgs, board: Board, outcomes: &[ReleaseOutcome]) -> Result<ExitCode> {
    drop(board);
    show::result(output, &serde_json::json!({"releases": outcomes}), || {
        show::stack::outcomes(outcomes)
    })?;
    let failed = Vec::from_iter(
        outcomes
            .iter()
            .filter(|release| release.outcome == ReleaseEnding::Failed)
            .map(|release| release.name.to_string()),
    );
    // The failure is not returned as an error, because that would be printed as a second result.
    if !failed.is_empty() {
        show::error(&anyhow!("these releases have failed: {}", failed.join(", ")));
    }
    Ok(ReleaseOutcome::exit_status(outcomes).into())
}

pub(crate) async fn run(
    command: StackCommand,
    args: ConnectArgs,
    max_in_flight: NonZeroUsize,
) -> Result<ExitCode> {
    let (options, connector, board) =
        (command.options(), Connector { args, max_in_flight }, Board::new());
    match command {
        StackCommand::Plan { stack, out, check, exit_code, output, .. } => {
            let mut prepared = connector.prepare(&stack, &options, Effect::None, &board).await?;
            let (plan, saved) = match out {
                Some(path) => {
                    prepared.save().await.map(|(plan, saved)| (plan, Some((path, saved))))?
                }
                None => (prepared.plan().await?, None),
            };
            show_plan(output, &plan, &options)?;
            if check {
                prepared.check().await.context("apply would be refused")?;
            }
            if let Some((path, saved)) = saved {
                ensure!(plan.plan_hash.is_some(), "the plan is incomplete, so it is not saved");
                plans::save(&path, &saved.to_json(), "stack apply")?;
            }
            let would_change = plan.releases.iter().any(|release| {
                matches!(release.action, Action::Delete | Action::Defer)
                    || release.preview.has_changes()
            });
            Ok(ExitCode::from(u8::from(exit_code && would_change)))
        }
        StackCommand::Apply { stack, plan, dry_run, .. } => {
            let effect = if dry_run.dry_run { Effect::None } else { Effect::Changes };
            let mut prepared = match plan {
                None => connector.prepare(&stack, &options, effect, &board).await?,
                Some(path) => {
                    let saved = read_saved(&path)?;
                    let (own, given) = (saved.environment(), stack.environment.as_deref());
                    ensure!(
                        given.is_none() || given == own,
                        "the plan is for the environment {}",
                        own.unwrap_or("none")
                    );
                    let stacks = connector.connect(saved.context(), effect).await?;
                    stacks.open_plan(saved, &options).await?
                }
            };
            if let Some(output) = dry_run.plan_output() {
                return show_plan(output, &prepared.plan().await?, &options);
            }
            let outcomes = prepared.apply(&|name, event| board.take(name, event)).await?;
            conclude(dry_run.output(), board, &outcomes)
        }
        StackCommand::Status { stack, output } => {
            let stack = read(&stack)?;
            let states =
                connector.connect(stack.context(), Effect::None).await?.status(&stack).await?;
            show::result(output, &serde_json::json!({"releases": states}), || {
                show::stack::states(&states)
            })
        }
        StackCommand::Render { stack, show_secrets, capabilities, output, .. } => {
            let home = connector
                .args
                .config()
                .await
                .map_or("default".to_owned(), |config| config.default_namespace);
            let mut stack = read(&stack)?;
            stack.assume_cluster(capabilities.kube_version.as_deref(), &capabilities.api_versions);
            let packages = stack
                .package(&home, &options.flags, secrets(show_secrets), &|name, event| {
                    board.take(name, event)
                })
                .await?;
            show::warning(
                "the bundles hold all manifests, with their Secrets, compressed but not encrypted. A controller rolls the releases out in no order",
            );
            show::documents(
                output,
                &Vec::from_iter(packages.iter().flat_map(|package| package.render())),
            )
        }
        StackCommand::Delete { stack, dry_run, .. } => {
            let mut options = options;
            let (stack, effect) =
                (read(&stack)?, if dry_run.dry_run { Effect::None } else { Effect::Changes });
            let stacks = connector.connect(stack.context(), effect).await?;
            if let Some(output) = dry_run.plan_output() {
                return show_plan(output, &stacks.plan_deletion(&stack, &options).await?, &options);
            }
            if deletion::may_ask(options.objects) {
                let plan = stacks.plan_deletion(&stack, &options).await?;
                let names =
                    Vec::from_iter(plan.releases.iter().map(|release| release.name.to_string()));
                let previews = names
                    .iter()
                    .zip(&plan.releases)
                    .map(|(name, release)| (name.as_str(), &release.preview));
                options.flags.allow_losses.extend(deletion::ask(previews)?);
            }
            let outcomes =
                stacks.delete(&stack, &options, &|name, event| board.take(name, event)).await?;
            conclude(dry_run.output(), board, &outcomes)
        }
        StackCommand::Import { helmfile, namespace } => {
            let imported = match helmfile {
                Some(path) => Imported::from_helmfile(&path)?,
                None => {
                    namespace
                        .iter()
                        .try_for_each(|namespace| crate::args::check_namespace(namespace))
                        .map_err(anyhow::Error::msg)?;
                    let imported = connector
                        .connect(None, Effect::None)
                        .await?
                        .import(namespace.as_deref())
                        .await?;
                    show::warning(
                        "the file has each release's values, which may be secret. Move those to helm.secrets before you commit it",
                    );
                    imported
                }
            };
            imported
                .omissions
                .iter()
                .for_each(|part| show::warning(&format!("not carried over: {part}")));
            show::raw(&imported.text)
        }
        StackCommand::Schema => {
            show::result(OutputArgs { format: Format::Json }, &Stack::schema(), String::new)
        }
    }
}
