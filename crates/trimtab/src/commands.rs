//! Each command: one call of the library, and then its result.

use std::{io::IsTerminal, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use jiff::Timestamp;
use trimtab_driver::Rollouts;
use trimtab_kit::{controls::Pause, manager::Manager};
use trimtab_object::names::SYSTEM_NAMESPACE;
use trimtab_release::{Ending, Flags, Preview, Secrets, Status, TestOutcome};
use trimtab_runners::Runners;

use crate::{
    VERSION,
    args::{Cli, Command, Import, OutputArgs, TargetArgs},
    cluster::{Cluster, HelmRelease, client},
    deletion, install, plans,
    show::{self, Subject, listener},
    stacks,
    timeout::{SERVER, Timeout},
    ui,
};

pub(crate) async fn run(Cli { command, cluster, max_in_flight }: Cli) -> Result<ExitCode> {
    let effect = command.effect();
    let timeout = Timeout::start(command.timeout());
    let connect = || {
        timeout.bound(
            "the credential plug-in",
            Cluster::connect(cluster.clone(), max_in_flight, effect, timeout),
        )
    };
    let open = async |release| {
        let cluster = connect().await?;
        let id = cluster.id(release).await?;
        anyhow::Ok((cluster.releases, id))
    };
    let open_near = async |name: &str, namespace: Option<&str>| {
        let cluster = connect().await?;
        let id = cluster.id_near(name, namespace).await?;
        anyhow::Ok((cluster.releases, id))
    };
    match command {
        Command::Apply(args) => Box::pin(plans::apply(connect().await?, *args, timeout)).await,
        Command::Plan(args) => match &args.against {
            Some(file) => plans::against(&cluster, &args, file, timeout).await,
            None => Box::pin(plans::plan(connect().await?, *args, timeout)).await,
        },
        Command::Stack(command) => {
            Box::pin(stacks::run(*command, cluster.clone(), max_in_flight)).await
        }
        Command::Status { release, watch: true, output } => {
            let (releases, name) = open(release).await?;
            let (failed, mut failures) = tokio::sync::mpsc::unbounded_channel();
            let frame =
                |status: &Status| drop(show::frame(output, status).map_err(|it| failed.send(it)));
            tokio::select! {
                Some(error) = failures.recv() => return Err(error),
                () = show::reader_gone() => {}
                outcome = releases.watch(&name, frame) => outcome?,
            }
            failures.try_recv().map_or(Ok(ExitCode::SUCCESS), Err)
        }
        Command::Status { release, watch: false, output } => {
            let (releases, name) = open(release).await?;
            let status = releases.status(&name).await?;
            show::result(output, &status, || show::status(&status))
        }
        Command::List { namespace, all_namespaces, output } => {
            let all = connect().await?.list(namespace.as_deref(), all_namespaces).await?;
            show::result(output, &all, || show::list(&all))
        }
        Command::Ui { port, namespace, no_open } => {
            let browser = if no_open { ui::Browser::Leave } else { ui::Browser::Open };
            ui::run(&cluster, max_in_flight, port, namespace.as_deref(), browser).await
        }
        Command::History { release, output } => {
            let (releases, name) = open(release).await?;
            let revisions = releases.history(&name).await?.revisions;
            show::result(output, &revisions, || show::history(&revisions))
        }
        Command::Get { release, revision, show_secrets, output } => {
            let (releases, name) = open(release).await?;
            show::documents(
                output,
                &releases.manifests(&name, revision, secrets(show_secrets)).await?,
            )
        }
        Command::Values { release, revision, show_secrets, output } => {
            let (releases, name) = open(release).await?;
            show::values(output, &releases.values(&name, revision, secrets(show_secrets)).await?)
        }
        Command::Notes { release, revision, show_secrets, output } => {
            let (releases, name) = open(release).await?;
            let notes = releases.notes(&name, revision, secrets(show_secrets)).await?;
            show::result(output, &serde_json::json!({"notes": notes}), || show::clean_lines(&notes))
        }
        Command::Test { release, output, .. } => {
            let (releases, name) = open(release).await?;
            let results = releases.test(&name, timeout.wait()).await?;
            show::result(output, &results, || show::test_results(&name, &results))?;
            ensure!(
                results.iter().all(|it| it.outcome == TestOutcome::Passed),
                "a test of {name} has failed"
            );
            Ok(ExitCode::SUCCESS)
        }
        Command::Diff { release, from, to, output } => {
            let (releases, name) = open(release).await?;
            let differences = releases.diff(&name, from, to).await?;
            let mut preview = Preview::default();
            preview.changes.extend(differences.iter().cloned().map(Into::into));
            let title = format!("{name}, from revision {from} to {to}");
            show::plan(output, Subject::Difference(&title), &preview, &differences)
        }
        Command::Rollback { release, revision, taking, rollout, dry_run } => {
            let (releases, name) = open(release).await?;
            let flags = rollout.flags(&taking);
            if let Some(output) = dry_run.plan_output() {
                let plan = releases.plan_rollback(&name, revision, &flags);
                return plans::show(
                    output,
                    Subject::Rollout(&name),
                    &timeout.bound(SERVER, plan).await?,
                );
            }
            let rollback = async |wait| {
                releases.rollback(&name, revision, &flags, wait, &mut listener()).await
            };
            conclude(dry_run.output(), rollout.wait.call(timeout, rollback).await)
        }
        Command::Approve { release, hash, wait, output } => {
            let (releases, name) = open(release).await?;
            let approve = async |wait| releases.approve(&name, &hash, wait, &mut listener()).await;
            conclude(output, wait.call(timeout, approve).await)
        }
        Command::Pause { target: TargetArgs { name, object, namespace }, length, output } => {
            let end = length.map(|it| {
                Timestamp::from_second(Timestamp::now().checked_add(it)?.as_second() + 1)
            });
            let pause = end
                .transpose()
                .context("--for is too long")?
                .map_or(Pause::Indefinite, Pause::Until);
            let (releases, name) = open_near(&name, namespace.as_deref()).await?;
            let status = releases
                .pause(&name, object.as_deref(), namespace.as_deref(), pause, &mut |_| {})
                .await?;
            let until = if let Pause::Until(end) = pause {
                end.to_string()
            } else {
                "it is resumed".to_owned()
            };
            show::result(output, &status, || {
                format!("{} is paused until {until}", show::clean(object.unwrap_or(name)))
            })
        }
        Command::Resume { target: TargetArgs { name, object, namespace }, wait, output } => {
            let (releases, name) = open_near(&name, namespace.as_deref()).await?;
            let resume = async |wait| {
                releases
                    .resume(&name, object.as_deref(), namespace.as_deref(), wait, &mut listener())
                    .await
            };
            match wait.call(timeout, resume).await {
                Ok((Ending::Unchanged, status)) => show::result(output, &status, || {
                    format!("{} is resumed", show::clean(object.unwrap_or(name)))
                }),
                outcome => conclude(output, outcome),
            }
        }
        Command::Import(Import::Helm { release, namespace, name, losses, output, .. }) => {
            let (cluster, flags) = (connect().await?, losses.add_to(Flags::default()));
            let HelmRelease { namespace, name, new_id } =
                cluster.helm_release(&release, namespace.as_deref(), name.as_deref()).await?;
            let outcome = cluster
                .releases
                .import_helm(&name, &namespace, &new_id, &flags, timeout.wait(), &mut listener())
                .await;
            conclude(output, outcome.map_err(Into::into))
        }
        Command::Move { name, output, .. } => {
            let releases = connect().await?.releases;
            let outcome = releases.move_to_namespace(&name, timeout.wait(), &mut listener()).await;
            conclude(output, outcome.map_err(Into::into))
        }
        Command::Delete { release, deletion: args, wait, dry_run } => {
            let (releases, name) = open(release).await?;
            deletion::run(&releases, &name, args.deletion(), &wait, dry_run, timeout).await
        }
        Command::Render { input, no_hooks, output, .. } => {
            let flags = Flags { no_hooks, ..Flags::default() };
            let package = plans::offline(&cluster, &input, &flags, timeout).await?;
            if package.has_secrets() {
                show::warning(
                    "the bundles hold the data of Secrets, compressed but not encrypted. Do not commit them as they are",
                );
            }
            if input.own_namespace().is_some() && input.account()?.is_none() {
                show::warning(
                    "a controller rolls a namespaced release out only if it has a --service-account",
                );
            }
            show::documents(output, &package.render())
        }
        Command::Run { namespace: Some(namespace), mut manager, .. } => {
            (manager.cluster, manager.watch_namespace) = (cluster, Some(namespace.clone()));
            let rollouts = Rollouts::new(max_in_flight).in_namespace(&namespace);
            let controllers = Manager::new("trimtab", VERSION).controller(rollouts);
            controllers.lease_namespace(namespace).run(manager).await?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Run { require_service_account, webhook_bind_address, mut manager, .. } => {
            manager.cluster = cluster;
            let mut rollouts = Rollouts::new(max_in_flight);
            let mut runners = Runners::new();
            if require_service_account {
                rollouts = rollouts.require_service_account();
            }
            if let Some(listener) = webhook_bind_address.listen()? {
                runners = runners.webhooks(listener);
            }
            let controllers =
                Manager::new("trimtab", VERSION).controller(rollouts).controller(runners);
            controllers.lease_namespace(SYSTEM_NAMESPACE).run(manager).await?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Install { install, dry_run: true, output } => {
            let settings = install::Settings::default().with(&install);
            show::documents(output, &install::objects(&install, &settings, install.monitoring)?)
        }
        Command::Install { install, dry_run: false, output } => {
            install::install(&client(&cluster, effect).await?, &install).await?;
            let home = install.controller_namespace();
            let text = || {
                match install.no_controller {
                true => "trimtab's CRDs, admission policies and roles are installed. Whoever has edit or admin in a namespace can now run:\n  trimtab apply NAMESPACE/NAME -f FILES".to_owned(),
                false => format!(
                    "trimtab is installed. To wait for its Pods:\n  kubectl rollout status deployment/trimtab -n {home}"
                ),
            }
            };
            show::result(
                output,
                &serde_json::json!({"installed": true, "image": install.image}),
                text,
            )
        }
        Command::Uninstall { controller_in: Some(namespace), releases, output, .. }
            if releases.is_empty() =>
        {
            install::uninstall_team(&client(&cluster, effect).await?, &namespace).await?;
            let text = || format!("the controller of {namespace} is removed. Every release stays");
            show::result(output, &serde_json::json!({"installed": false}), text)
        }
        Command::Uninstall { yes, releases, namespace, output, .. } => {
            ensure!(
                releases.is_empty() && namespace.is_none(),
                "`trimtab uninstall` removes trimtab itself from the whole cluster, with the history of every release. To remove one release: trimtab delete {}",
                releases.first().map_or("NAME", String::as_str)
            );
            let client = client(&cluster, effect).await?;
            if !yes {
                let question = install::what_uninstall_removes(&client).await?;
                ensure!(
                    std::io::stdin().is_terminal(),
                    "nothing was changed, since there is no terminal to ask on. To go ahead, pass --yes\n{question}"
                );
                ensure!(show::confirm(&question)?, "nothing was changed");
            }
            install::uninstall(&client).await?;
            let text = || {
                format!(
                    "trimtab is removed. Every workload keeps running, and the namespace {SYSTEM_NAMESPACE} is left"
                )
            };
            show::result(output, &serde_json::json!({"installed": false}), text)
        }
        Command::Crds { output } => show::documents(output, &crate::crds()),
        #[cfg(all(feature = "demo", unix))]
        Command::Demo { keep } => crate::demo::run(keep).await.map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "trimtab", &mut script);
            show::raw(&String::from_utf8_lossy(&script))
        }
    }
}

/// What `--show-secrets` asks for.
pub(crate) fn secrets(show_secrets: bool) -> Secrets {
    if show_secrets { Secrets::Shown } else { Secrets::Masked }
}

pub(crate) fn conclude(output: OutputArgs, outcome: Result<(Ending, Status)>) -> Result<ExitCode> {
    #[derive(serde::Serialize)]
    struct Concluded<'a> {
        outcome: Ending,
        #[serde(flatten)]
        status: &'a Status,
    }
    let (outcome, status) = outcome?;
    show::result(output, &Concluded { outcome, status: &status }, || show::ending(outcome, &status))
}
