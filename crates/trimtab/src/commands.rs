//! Each command: one call of the library, and then its result.

use std::{io::IsTerminal, num::NonZeroUsize, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use jiff::Timestamp;
use trimtab_kit::{
    api::{ConnectArgs, limit_in_flight},
    controls::Pause,
    manager::Manager,
};
use trimtab_rollout::{
    Rollouts, SYSTEM_NAMESPACE,
    input::Package,
    release::{Ending, Error, Flags, Hooks, Objects, Releases, Secrets, Status, TestOutcome},
};
use trimtab_runners::Runners;

use crate::{
    VERSION,
    args::{Cli, Command, Effect, Format, Import, InputArgs, OutputArgs, TargetArgs},
    input, install,
    show::{self, listener},
    timeout::{SERVER, Timeout},
};

/// A connection, and what the commands that use it share.
struct Cluster {
    releases: Releases,
    /// The context's namespace.
    home: String,
}

impl Cluster {
    async fn connect(
        args: ConnectArgs,
        max_in_flight: NonZeroUsize,
        effect: Effect,
    ) -> Result<Self> {
        let client = limit_in_flight(client(&args, effect).await?, max_in_flight);
        let (home, mut releases) =
            (client.default_namespace().to_owned(), Releases::new(client, VERSION));
        if let Some(cache) = dirs::cache_dir() {
            releases = releases.cache_in(cache.join("trimtab/renderings"));
        }
        Ok(Self { home, releases })
    }

    async fn package(&self, input: &InputArgs, flags: &Flags, timeout: Timeout) -> Result<Package> {
        input::package(input, &self.home, Some(&self.releases), flags, timeout).await
    }
}

/// A command that changes a cluster says first which one.
async fn client(args: &ConnectArgs, effect: Effect) -> Result<kube::Client> {
    let destination = args.destination()?;
    if effect == Effect::Changes {
        show::note(format_args!("Using {destination}"));
    }
    Ok(destination.client().await?)
}

pub(crate) async fn run(Cli { command, cluster, max_in_flight }: Cli) -> Result<ExitCode> {
    let effect = command.effect();
    let timeout = Timeout::start(command.timeout());
    let connect = || {
        timeout.bound(
            "the credential plug-in",
            Cluster::connect(cluster.clone(), max_in_flight, effect),
        )
    };
    match command {
        Command::Apply { input, taking, rollout } => {
            let cluster = connect().await?;
            let flags = rollout.flags(&taking);
            let package = cluster.package(&input, &flags, timeout).await?;
            let apply =
                async |wait| cluster.releases.apply(&package, &flags, wait, &mut listener()).await;
            let (output, outcome) = (rollout.wait.output, rollout.wait.call(timeout, apply).await);
            let is_new =
                matches!(outcome, Ok((Ending::RolledOut, _))) && output.format == Format::Text;
            let code = conclude(output, outcome)?;
            match package.chart_notes().filter(|notes| is_new && !notes.trim().is_empty()) {
                Some(notes) => {
                    show::line(&format!("\n{}", show::clean(notes.trim_start_matches('\n'))))
                }
                None => Ok(code),
            }
        }
        Command::Plan { input, taking, exit_code, allow_destroy, output, .. } => {
            let cluster = connect().await?;
            let mut flags = taking.flags();
            flags.allow_destroy = allow_destroy;
            let package = cluster.package(&input, &flags, timeout).await?;
            let preview = timeout.bound(SERVER, cluster.releases.plan(&package, &flags)).await?;
            for warning in &preview.warnings {
                show::warning(warning);
            }
            show::result(output, &preview, || show::plan(&input.name, &preview))?;
            ensure!(
                preview.problems.is_empty(),
                "the rollout would fail:\n  - {}",
                preview.problems.join("\n  - ")
            );
            let would_change = preview.new_revision.is_some()
                || preview.changes.iter().any(|it| it.held.is_none());
            Ok(ExitCode::from(u8::from(exit_code && would_change)))
        }
        Command::Status { name, watch: true, output } => {
            let releases = connect().await?.releases;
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
        Command::Status { name, watch: false, output } => {
            let status = connect().await?.releases.status(&name).await?;
            show::result(output, &status, || show::status(&status))
        }
        Command::List { output } => {
            let all = connect().await?.releases.list().await?;
            show::result(output, &all, || show::list(&all))
        }
        Command::History { name, output } => {
            let revisions = connect().await?.releases.history(&name).await?.revisions;
            show::result(output, &revisions, || show::history(&revisions))
        }
        Command::Get { name, revision, show_secrets, output } => {
            let secrets = if show_secrets { Secrets::Shown } else { Secrets::Masked };
            show::documents(
                output,
                &connect().await?.releases.manifests(&name, revision, secrets).await?,
            )
        }
        Command::Values { name, revision, output } => {
            show::values(output, &connect().await?.releases.values(&name, revision).await?)
        }
        Command::Notes { name, revision, output } => {
            let notes = connect().await?.releases.notes(&name, revision).await?;
            show::result(output, &serde_json::json!({"notes": notes}), || show::clean(&notes))
        }
        Command::Test { name, output, .. } => {
            let results = connect().await?.releases.test(&name, timeout.wait()).await?;
            show::result(output, &results, || show::test_results(&name, &results))?;
            ensure!(
                results.iter().all(|it| it.outcome == TestOutcome::Passed),
                "a test of {name} has failed"
            );
            Ok(ExitCode::SUCCESS)
        }
        Command::Diff { name, from, to, output } => {
            let differences = connect().await?.releases.diff(&name, from, to).await?;
            show::result(output, &differences, || show::differences(&differences))
        }
        Command::Rollback { name, revision, taking, rollout } => {
            let releases = connect().await?.releases;
            let flags = rollout.flags(&taking);
            let rollback = async |wait| {
                releases.rollback(&name, revision, &flags, wait, &mut listener()).await
            };
            conclude(rollout.wait.output, rollout.wait.call(timeout, rollback).await)
        }
        Command::Approve { name, hash, wait } => {
            let releases = connect().await?.releases;
            let approve = async |wait| releases.approve(&name, &hash, wait, &mut listener()).await;
            conclude(wait.output, wait.call(timeout, approve).await)
        }
        Command::Pause { target: TargetArgs { name, object, namespace }, length, output } => {
            let end = length.map(|it| {
                Timestamp::from_second(Timestamp::now().checked_add(it)?.as_second() + 1)
            });
            let pause = end
                .transpose()
                .context("--for is too long")?
                .map_or(Pause::Indefinite, Pause::Until);
            let releases = connect().await?.releases;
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
        Command::Resume { target: TargetArgs { name, object, namespace }, wait } => {
            let releases = connect().await?.releases;
            let resume = async |wait| {
                releases
                    .resume(&name, object.as_deref(), namespace.as_deref(), wait, &mut listener())
                    .await
            };
            match wait.call(timeout, resume).await {
                Ok((Ending::Unchanged, status)) => show::result(wait.output, &status, || {
                    format!("{} is resumed", show::clean(object.unwrap_or(name)))
                }),
                outcome => conclude(wait.output, outcome),
            }
        }
        Command::Import(Import::Helm {
            release, namespace, name, allow_destroy, output, ..
        }) => {
            let (Cluster { releases, home, .. }, mut flags) = (connect().await?, Flags::default());
            flags.allow_destroy = allow_destroy;
            let namespace = namespace.unwrap_or(home);
            let name = name.as_ref().unwrap_or(&release);
            let outcome = releases
                .import_helm(&release, &namespace, name, &flags, timeout.wait(), &mut listener())
                .await;
            conclude(output, outcome.map_err(Into::into))
        }
        Command::Delete { name, orphan, allow_destroy, no_hooks, wait } => {
            let (objects, left) = match (orphan, allow_destroy) {
                (true, _) => (Objects::Orphan, ", and its objects are left running"),
                (_, true) => (Objects::Destroy, ""),
                _ => (Objects::Delete, ""),
            };
            let releases = connect().await?.releases;
            let hooks = if no_hooks { Hooks::Skip } else { Hooks::Run };
            let delete = async |wait| {
                releases.delete_with(&name, objects, hooks, wait, &mut listener()).await
            };
            let ending = wait.call(timeout, delete).await?;
            let is_deleted = ending != Ending::Started;
            let text =
                || format!("{name} is {}deleted{left}", if is_deleted { "" } else { "being " });
            show::result(
                wait.output,
                &serde_json::json!({"name": name, "deleted": is_deleted}),
                text,
            )
        }
        Command::Render { input, no_hooks, output, .. } => {
            // No cluster is needed, but `apply` would take the context's namespace.
            let namespace =
                cluster.config().await.map_or("default".to_owned(), |it| it.default_namespace);
            let mut flags = Flags::default();
            flags.no_hooks = no_hooks;
            let package = input::package(&input, &namespace, None, &flags, timeout).await?;
            if package.has_secrets() {
                show::warning(
                    "the bundles hold the data of Secrets, compressed but not encrypted. Do not commit them as they are",
                );
            }
            show::documents(output, &package.render())
        }
        Command::Run { require_service_account, webhook_bind_address, mut manager } => {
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
            show::documents(output, &install::objects(&install))
        }
        Command::Install { install, dry_run: false, output } => {
            install::install(&client(&cluster, effect).await?, &install::objects(&install)).await?;
            let text = || {
                format!(
                    "trimtab is installed. To wait for its Pods:\n  kubectl rollout status deployment/trimtab -n {SYSTEM_NAMESPACE}"
                )
            };
            show::result(
                output,
                &serde_json::json!({"installed": true, "image": install.image}),
                text,
            )
        }
        Command::Uninstall { yes, releases, namespace, output } => {
            ensure!(
                releases.is_empty() && namespace.is_none(),
                "`trimtab uninstall` removes trimtab itself from the whole cluster, with the history of every release. To remove one release: trimtab delete {}",
                releases.first().map_or("NAME", String::as_str)
            );
            let client = client(&cluster, effect).await?;
            if !yes && std::io::stdin().is_terminal() {
                let question = install::what_uninstall_removes(&client).await?;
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
        #[cfg(feature = "demo")]
        Command::Demo { keep } => crate::demo::run(keep).await.map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "trimtab", &mut script);
            show::raw(&String::from_utf8_lossy(&script))
        }
    }
}

fn conclude(output: OutputArgs, outcome: Result<(Ending, Status)>) -> Result<ExitCode> {
    #[derive(serde::Serialize)]
    struct Concluded<'a> {
        outcome: Ending,
        #[serde(flatten)]
        status: &'a Status,
    }
    let error = outcome.as_ref().err().and_then(anyhow::Error::downcast_ref);
    if let (Some(Error::Stuck { status, .. }), false) = (error, output.format == Format::Text) {
        show::result(output, status, String::new)?;
    }
    let (outcome, status) = outcome?;
    show::result(output, &Concluded { outcome, status: &status }, || show::ending(outcome, &status))
}
