//! The `trimtab` command: arguments, terminal output and wiring. It decides nothing that the
//! controller also decides.

mod args;
mod commands;
#[cfg(feature = "demo")]
mod demo;
mod input;
mod install;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod released;
mod show;

use std::process::ExitCode;

use clap::Parser;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

/// What `--version` prints, and provenance records.
const VERSION: &str = match option_env!("TRIMTAB_VERSION") {
    Some(version) => version,
    None => env!("CARGO_PKG_VERSION"),
};

fn crds() -> Vec<CustomResourceDefinition> {
    trimtab_rollout::api::crds().into_iter().chain([trimtab_runners::crd()]).collect()
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = args::Cli::parse();
    let on_error = cli.command.error_status();
    commands::run(cli).await.unwrap_or_else(|error| {
        show::error(&error);
        on_error
    })
}
