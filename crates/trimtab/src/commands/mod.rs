//! From a parsed command line to the function that runs the command.

mod changing;
mod operating;
mod reading;

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use trimtab_sync::{Accounts, Settings};

use crate::{
    args::{Cli, Command, Import, secrets},
    cluster::Connector,
    deletion, plans, show, stacks, syncs,
    timeout::Timeout,
    ui,
};

pub(crate) async fn run(Cli { command, cluster, max_in_flight }: Cli) -> Result<ExitCode> {
    let (effect, timeout) = (command.effect(), Timeout::start(command.timeout()));
    let connector = Connector { args: cluster, max_in_flight, effect, timeout };
    let release = command.existing_release();
    match (Box::pin(dispatch(command, &connector)).await, release) {
        (Err(error), Some(release)) => Err(connector.explain_absence(error, release).await),
        (outcome, _) => outcome,
    }
}

async fn dispatch(command: Command, connector: &Connector) -> Result<ExitCode> {
    let Connector { max_in_flight, timeout, .. } = *connector;
    match command {
        Command::Apply(args) => {
            Box::pin(plans::apply(connector.connect().await?, *args, timeout)).await
        }
        Command::Plan(args) => match &args.against {
            Some(file) => plans::against(&connector.args, &args, file, timeout).await,
            None => Box::pin(plans::plan(connector.connect().await?, *args, timeout)).await,
        },
        Command::Stack(command) => {
            Box::pin(stacks::run(*command, connector.args.clone(), max_in_flight)).await
        }
        Command::Sync(command) => Box::pin(syncs::run(*command, connector)).await,
        Command::Status { release, watch: true, output } => {
            reading::watch(connector, release, output).await
        }
        Command::Status { release, watch: false, output } => {
            reading::status(connector, release, output).await
        }
        Command::List { namespace, all_namespaces, output } => {
            let all = connector.connect().await?.list(namespace.as_deref(), all_namespaces).await?;
            show::result(output, &all, || show::list(&all))
        }
        Command::Ui { port, namespace, no_open } => {
            let browser = if no_open { ui::Browser::Leave } else { ui::Browser::Open };
            ui::run(&connector.args, max_in_flight, port, namespace.as_deref(), browser).await
        }
        Command::History { release, output } => reading::history(connector, release, output).await,
        Command::Get { release, revision, show_secrets, output } => {
            reading::get(connector, release, revision, secrets(show_secrets), output).await
        }
        Command::Values { release, revision, show_secrets, output } => {
            reading::values(connector, release, revision, secrets(show_secrets), output).await
        }
        Command::Notes { release, revision, show_secrets, output } => {
            reading::notes(connector, release, revision, secrets(show_secrets), output).await
        }
        Command::Test { release, output, .. } => changing::test(connector, release, output).await,
        Command::Diff { release, from, to, output } => {
            reading::diff(connector, release, from, to, output).await
        }
        Command::Rollback { release, revision, taking, rollout, dry_run } => {
            changing::rollback(connector, release, revision, taking, rollout, dry_run).await
        }
        Command::Approve { release, hash, wait, output } => {
            changing::approve(connector, release, hash, wait, output).await
        }
        Command::Pause { target, length, output } => {
            changing::pause(connector, target, length, output).await
        }
        Command::Resume { target, wait, output } => {
            changing::resume(connector, target, wait, output).await
        }
        Command::Import(Import::Helm { release, namespace, name, losses, dry_run, .. }) => {
            changing::import_helm(connector, release, namespace, name, losses, dry_run).await
        }
        Command::Move { name, dry_run, .. } => {
            changing::move_to_namespace(connector, name, dry_run).await
        }
        Command::Delete { release, deletion: args, wait, dry_run } => {
            let (releases, name) = connector.open(release).await?;
            deletion::run(&releases, &name, args.deletion(), &wait, dry_run, timeout).await
        }
        Command::Render { input, no_hooks, output, .. } => {
            reading::render(connector, input, no_hooks, output).await
        }
        Command::Run {
            namespace,
            require_service_account,
            webhook_bind_address,
            sync_webhook_bind_address,
            manager,
        } => {
            let accounts =
                if require_service_account { Accounts::Required } else { Accounts::Optional };
            let settings = Settings { namespace, accounts, max_in_flight };
            let webhooks = operating::Webhooks {
                runners: webhook_bind_address,
                syncs: sync_webhook_bind_address,
            };
            operating::run(connector, settings, webhooks, manager).await
        }
        Command::Install { install, dry_run: true, output } => {
            operating::show_install(install, output)
        }
        Command::Install { install, dry_run: false, output } => {
            operating::install(connector, install, output).await
        }
        Command::Uninstall { controller_in: Some(namespace), releases, output, .. }
            if releases.is_empty() =>
        {
            operating::uninstall_team(connector, namespace, output).await
        }
        Command::Uninstall { yes, releases, namespace, output, .. } => {
            operating::uninstall(connector, yes, releases, namespace, output).await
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
