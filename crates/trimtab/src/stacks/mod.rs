//! The commands of `trimtab stack`.

mod selection;

use std::{num::NonZeroUsize, process::ExitCode};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use trimtab_kit::api::ConnectArgs;
use trimtab_stack::{
    Action, Draft, EnvironmentOutcome, GitOpsTool, Imported, Options, Plans, ReleaseEnding,
    ReleaseState, Stack, Update, in_environment,
};

use self::selection::{Connector, read_file, read_one, select};
use crate::{
    args::{
        DryRunArgs, Effect, Format, OutputArgs, PlanOutput, secrets,
        stack::{ImportArgs, StackArgs, StackCommand},
    },
    deletion, plans,
    show::{self, stack::Board},
};

/// A release's name, after that of its environment if there are several.
fn qualified(environment: Option<&String>, count: usize, name: impl std::fmt::Display) -> String {
    environment
        .filter(|_| count > 1)
        .map_or(name.to_string(), |environment| format!("{environment}: {name}"))
}

/// Prints a plan, and fails if a rollout would.
fn show_plan(output: PlanOutput, plans: &Plans, options: &Options) -> Result<ExitCode> {
    let (code, mut problems) = (show::stack_plan::plans(output, plans)?, Vec::new());
    for plan in plans.environments.iter().filter(|_| !options.flags.skip_gates) {
        for release in &plan.releases {
            let name =
                qualified(plan.environment.as_ref(), plans.environments.len(), &release.name);
            problems.extend(release.preview.problems.iter().map(|why| format!("{name}: {why}")));
        }
    }
    ensure!(problems.is_empty(), "the rollout would fail:{}", show::bullets(&problems));
    Ok(code)
}

fn conclude(output: OutputArgs, board: Board, outcomes: &[EnvironmentOutcome]) -> Result<ExitCode> {
    drop(board);
    match outcomes {
        [only] => show::result(output, &json!({"releases": only.releases}), || {
            show::stack::outcomes(&only.releases)
        }),
        several => show::result(output, &json!({"environments": several}), || {
            show::stack::outcomes_of_each(several)
        }),
    }?;
    let failed = Vec::from_iter(outcomes.iter().flat_map(|own| {
        let failed = own.releases.iter().filter(|release| release.outcome == ReleaseEnding::Failed);
        failed.map(|release| qualified(own.environment.as_ref(), outcomes.len(), &release.name))
    }));
    // The failure is not returned as an error, because that would be printed as a second result.
    if !failed.is_empty() {
        show::error(&anyhow!("these releases have failed: {}", failed.join(", ")));
    }
    Ok(EnvironmentOutcome::exit_status(outcomes).into())
}

fn effect(dry_run: DryRunArgs) -> Effect {
    if dry_run.dry_run { Effect::None } else { Effect::Changes }
}

/// Prints the state of each environment. Returns whether all of the file's releases are ready.
async fn status(connector: &Connector, args: &StackArgs, output: OutputArgs) -> Result<bool> {
    let (opened, mut all) = (connector.open(args, Effect::None).await?, Vec::new());
    for (stack, cluster) in &opened {
        let named = |error| in_environment(stack.environment().filter(|_| opened.len() > 1), error);
        all.push((
            stack.environment().unwrap_or_default(),
            cluster.status(stack).await.map_err(named)?,
        ));
    }
    match &all[..] {
        [(_, only)] => {
            show::result(output, &json!({"releases": only}), || show::stack::states(only))
        }
        several => {
            let each = several
                .iter()
                .map(|(name, states)| json!({"environment": name, "releases": states}));
            let tables = several
                .iter()
                .map(|(name, states)| show::stack::section(name, &show::stack::states(states)));
            show::result(output, &json!({"environments": Vec::from_iter(each)}), || {
                tables.collect()
            })
        }
    }?;
    let is_ready = |release: &ReleaseState| {
        release
            .status
            .as_ref()
            .is_some_and(|status| status.assess().state == trimtab_release::State::Ready)
    };
    Ok(all.iter().flat_map(|(_, states)| states).filter(|release| release.is_in_file).all(is_ready))
}

async fn delete(
    connector: &Connector,
    args: &StackArgs,
    mut options: Options,
    dry_run: DryRunArgs,
) -> Result<ExitCode> {
    let (stack, board) = (read_one(args)?, Board::new());
    let stacks = connector.connect(stack.context(), effect(dry_run)).await?;
    if let Some(output) = dry_run.plan_output() {
        return show_plan(
            output,
            &Plans::new(vec![stacks.plan_deletion(&stack, &options).await?]),
            &options,
        );
    }
    if deletion::may_ask(options.objects) {
        let plan = stacks.plan_deletion(&stack, &options).await?;
        let names = Vec::from_iter(plan.releases.iter().map(|release| release.name.to_string()));
        let previews = names
            .iter()
            .zip(&plan.releases)
            .map(|(name, release)| (name.as_str(), &release.preview));
        options.flags.allow_losses.extend(deletion::ask(previews)?);
    }
    let releases = stacks.delete(&stack, &options, &|name, event| board.take(name, event)).await?;
    conclude(
        dry_run.output(),
        board,
        &[EnvironmentOutcome { environment: None, releases, message: None }],
    )
}

async fn import(
    connector: &Connector,
    ImportArgs { helmfile, argocd, flux, environments, namespace, out }: ImportArgs,
) -> Result<ExitCode> {
    let draft = match helmfile {
        Some(path) => Draft::of_helmfile(&path, &environments, out.as_deref()).await?,
        None => {
            namespace
                .iter()
                .try_for_each(|namespace| crate::args::check_namespace(namespace))
                .map_err(anyhow::Error::msg)?;
            let (stacks, namespace) =
                (connector.connect(None, Effect::None).await?, namespace.as_deref());
            match argocd.then_some(GitOpsTool::ArgoCd).or(flux.then_some(GitOpsTool::Flux)) {
                Some(tool) => Box::pin(stacks.import_from(tool, namespace, out.as_deref())).await?,
                None => stacks.import(namespace).await?,
            }
        }
    };
    let Imported { text, files, todo, warnings } = draft.finish(out.as_deref()).await?;
    warnings.iter().for_each(|warning| show::warning(warning));
    todo.iter().for_each(|line| show::warning(&format!("todo for {line}")));
    match out {
        Some(_) => show::raw(&String::from_iter(
            files.iter().map(|file| format!("wrote {}\n", file.display())),
        )),
        None => show::raw(&text),
    }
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
            let (plans, saved) = match out {
                Some(path) => {
                    prepared.save().await.map(|(plans, saved)| (plans, Some((path, saved))))?
                }
                None => (prepared.plan().await?, None),
            };
            show_plan(output, &plans, &options)?;
            if check {
                prepared.check().await.context("apply would be refused")?;
            }
            if let Some((path, saved)) = saved {
                ensure!(plans.plan_hash.is_some(), "the plan is incomplete, so it is not saved");
                plans::save(&path, &saved.to_json(), "stack apply")?;
            }
            let would_change =
                plans.environments.iter().flat_map(|plan| &plan.releases).any(|release| {
                    matches!(release.action, Action::Delete | Action::Defer | Action::Hold)
                        || release.preview.has_changes()
                });
            Ok(ExitCode::from(u8::from(exit_code && would_change)))
        }
        StackCommand::Apply { stack, plan, dry_run, .. } => {
            let mut prepared = match plan {
                None => connector.prepare(&stack, &options, effect(dry_run), &board).await?,
                Some(path) => {
                    connector.open_saved(&path, &stack, &options, effect(dry_run)).await?
                }
            };
            if let Some(output) = dry_run.plan_output() {
                let plans = prepared.plan().await?;
                let code = show_plan(output, &plans, &options)?;
                let other =
                    options.flags.plan_hash.filter(|hash| plans.plan_hash.as_ref() != Some(hash));
                return other.map_or(Ok(code), |hash| {
                    Err(anyhow!("the plan no longer has the hash {hash}"))
                });
            }
            let outcomes = prepared
                .apply(&|environment, name, event| board.take_in(environment, name, event))
                .await?;
            conclude(dry_run.output(), board, &outcomes)
        }
        StackCommand::Status { stack, exit_code, output } => {
            let is_ready = status(&connector, &stack, output).await?;
            Ok(ExitCode::from(u8::from(exit_code && !is_ready)))
        }
        StackCommand::Test { stack, output, .. } => {
            let stack = read_one(&stack)?;
            let all = connector
                .connect(stack.context(), Effect::Changes)
                .await?
                .test(&stack, options.timeout)
                .await?;
            let code =
                show::result(output, &json!({"releases": all}), || show::stack::tests(&all))?;
            let failed = Vec::from_iter(
                all.iter()
                    .filter(|release| !release.has_passed())
                    .map(|release| release.name.to_string()),
            );
            ensure!(
                failed.is_empty(),
                "the tests of these releases have not passed: {}",
                failed.join(", ")
            );
            Ok(code)
        }
        StackCommand::Lock { file, update, output } => {
            let update = match update {
                None => Update::None,
                Some(names) if names.is_empty() => Update::All,
                Some(names) => Update::Releases(names),
            };
            let locked = read_file(&file)?.lock(&update).await?;
            locked.warnings.iter().for_each(|warning| show::warning(warning));
            show::result(output, &locked, || show::stack::pins(&locked.charts))
        }
        StackCommand::Outdated { stack, output } => {
            let (file, is_narrowed) = (
                read_file(&stack.file)?,
                !stack.environments.is_empty() || !stack.selectors.is_empty(),
            );
            let charts =
                file.outdated(is_narrowed.then(|| select(&file, &stack)).transpose()?).await?;
            show::result(output, &json!({"charts": charts}), || show::stack::outdated(&charts))
        }
        StackCommand::Render { stack, show_secrets, capabilities, output, .. } => {
            let home = connector
                .args
                .config()
                .await
                .map_or("default".to_owned(), |config| config.default_namespace);
            let mut stack = read_one(&stack)?;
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
            delete(&connector, &stack, options, dry_run).await
        }
        StackCommand::Import(args) => import(&connector, args).await,
        StackCommand::Schema => {
            show::result(OutputArgs { format: Format::Json }, &Stack::schema(), String::new)
        }
    }
}
