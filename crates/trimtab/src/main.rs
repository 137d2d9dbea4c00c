//! The `trimtab` command: arguments, terminal output and wiring. It decides nothing that the
//! controller also decides.

mod args;
mod cluster;
mod commands;
mod deletion;
#[cfg(all(feature = "demo", unix))]
mod demo;
mod input;
mod install;
mod plans;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod released;
mod show;
mod stacks;
mod syncs;
mod timeout;
mod ui;

use std::process::ExitCode;

use clap::Parser;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

/// musl's own allocator gives freed memory straight back to the kernel, and then has to ask for it again.
/// That makes the static program about 1.4 times as slow as one with glibc, which mimalloc keeps up with.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What `--version` prints, and provenance records.
const VERSION: &str = match option_env!("TRIMTAB_VERSION") {
    Some(version) => version,
    None => env!("CARGO_PKG_VERSION"),
};

fn crds() -> Vec<CustomResourceDefinition> {
    trimtab_rollout::api::crds()
        .into_iter()
        .chain([trimtab_runners::crd()])
        .chain(trimtab_sync::api::crds())
        .collect()
}

/// Lets a test replace the long delays. A release build has no such switch.
#[cfg(debug_assertions)]
fn replace_delays() -> anyhow::Result<()> {
    use anyhow::Context;
    use trimtab_object::delay;

    if let Ok(json) = std::env::var(delay::VARIABLE) {
        delay::replace(serde_json::from_str(&json).context(delay::VARIABLE)?);
    }
    Ok(())
}

fn main() -> ExitCode {
    let cli = match args::Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return show::usage_error(error),
    };
    let (on_error, output) = (cli.command.error_status(), cli.command.outcome_output());
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        #[cfg(debug_assertions)]
        replace_delays()?;
        let outcome = runtime.block_on(commands::run(cli));
        // A thread may be stuck in a lookup of a name, or in reading standard input.
        runtime.shutdown_timeout(std::time::Duration::from_secs(1));
        outcome
    });
    outcome.unwrap_or_else(|error| {
        if let Some(output) = output {
            drop(show::result(output, &show::Failure::new(&error), String::new));
        }
        show::error(&error);
        on_error
    })
}
