//! The commands that install, run and remove trimtab itself.

use std::{io::IsTerminal, process::ExitCode};

use anyhow::{Result, ensure};
use trimtab_driver::Rollouts;
use trimtab_kit::manager::{BindAddress, Manager, ManagerArgs};
use trimtab_object::names::SYSTEM_NAMESPACE;
use trimtab_runners::Runners;
use trimtab_sync::{Accounts, Settings, Syncs};

use crate::{
    VERSION,
    args::{InstallArgs, OutputArgs},
    cluster::{Connector, client},
    install, show,
};

/// Where each controller receives webhooks.
pub(super) struct Webhooks {
    pub(super) runners: BindAddress,
    pub(super) syncs: BindAddress,
}

pub(super) async fn run(
    connector: &Connector,
    settings: Settings,
    webhooks: Webhooks,
    mut manager: ManagerArgs,
) -> Result<ExitCode> {
    manager.cluster = connector.args.clone();
    let (program, mut rollouts) =
        (Manager::new("trimtab", VERSION), Rollouts::new(connector.max_in_flight));
    let program = match &settings.namespace {
        Some(namespace) => {
            manager.watch_namespace = Some(namespace.clone());
            program.controller(rollouts.in_namespace(namespace)).lease_namespace(namespace)
        }
        None => {
            if settings.accounts == Accounts::Required {
                rollouts = rollouts.require_service_account();
            }
            let runners =
                webhooks.runners.listen()?.into_iter().fold(Runners::new(), Runners::webhooks);
            program.controller(rollouts).controller(runners).lease_namespace(SYSTEM_NAMESPACE)
        }
    };
    program.controller(Syncs::new(settings, webhooks.syncs.listen()?)).run(manager).await?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn show_install(install: Box<InstallArgs>, output: OutputArgs) -> Result<ExitCode> {
    let settings = install::Settings::default().with(&install);
    show::documents(output, &install::objects(&install, &settings, install.monitoring)?)
}

pub(super) async fn install(
    connector: &Connector,
    install: Box<InstallArgs>,
    output: OutputArgs,
) -> Result<ExitCode> {
    install::install(&client(&connector.args, connector.effect).await?, &install).await?;
    let home = install.controller_namespace();
    let text = || {
        match install.no_controller {
                true => "trimtab's CRDs, admission policies and roles are installed. Whoever has edit or admin in a namespace can now run:\n  trimtab apply NAMESPACE/NAME -f FILES".to_owned(),
                false => format!(
                    "trimtab is installed. To wait for its Pods:\n  kubectl rollout status deployment/trimtab -n {home}\nSyncs need the image whose tag ends in -sync, which has git, Helm, kustomize and sops. All else runs on the small one too."
                ),
            }
    };
    show::result(output, &serde_json::json!({"installed": true, "image": install.image}), text)
}

pub(super) async fn uninstall_team(
    connector: &Connector,
    namespace: String,
    output: OutputArgs,
) -> Result<ExitCode> {
    install::uninstall_team(&client(&connector.args, connector.effect).await?, &namespace).await?;
    let text = || format!("the controller of {namespace} is removed. Every release stays");
    show::result(output, &serde_json::json!({"installed": false}), text)
}

pub(super) async fn uninstall(
    connector: &Connector,
    yes: bool,
    releases: Vec<String>,
    namespace: Option<String>,
    output: OutputArgs,
) -> Result<ExitCode> {
    ensure!(
        releases.is_empty() && namespace.is_none(),
        "`trimtab uninstall` removes trimtab itself from the whole cluster, with the history of every release. To remove one release: trimtab delete {}",
        releases.first().map_or("NAME", String::as_str)
    );
    let client = client(&connector.args, connector.effect).await?;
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
