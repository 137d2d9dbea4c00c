//! From the input flags to a package.

use anyhow::{Result, ensure};
use trimtab_kit::api::ConnectArgs;
use trimtab_rollout::{
    input::{Chart, HelmContext, Input, Package},
    release::Releases,
};

use crate::{
    args::InputArgs,
    show,
    timeout::{SERVER, Timeout},
};

/// The cluster that a chart is rendered against.
pub(crate) struct Target<'a> {
    pub(crate) cluster: &'a ConnectArgs,
    pub(crate) releases: &'a Releases,
    /// Adoption counts as an upgrade.
    pub(crate) adopting: bool,
}

pub(crate) async fn package(
    args: &InputArgs,
    context_namespace: &str,
    target: Option<Target<'_>>,
    timeout: Timeout,
) -> Result<Package> {
    let namespace = args.namespace.as_deref().unwrap_or(context_namespace);
    let is_label = |it: u8| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-';
    let is_valid = (1..=63).contains(&namespace.len())
        && namespace.bytes().all(is_label)
        && namespace.trim_matches('-') == namespace;
    ensure!(
        is_valid,
        "{namespace:?} cannot name a namespace: use at most 63 lower-case letters, digits and hyphens"
    );

    let mut cluster = None;
    if let (Some(target), Some(_)) = (target, &args.helm) {
        let is_upgrade = target.adopting
            || timeout.bound(SERVER, target.releases.is_installed(&args.name)).await?;
        cluster = Some((target.cluster.clone(), is_upgrade));
    }
    let (args, namespace) = (args.clone(), namespace.to_owned());
    // Standard input or a named pipe may never end, so it is read where it can be left behind.
    let reading = tokio::task::spawn_blocking(move || {
        let context = match &cluster {
            None => HelmContext::Offline,
            Some((cluster, true)) => HelmContext::Upgrade(cluster),
            Some((cluster, false)) => HelmContext::Install(cluster),
        };
        read(&args, &namespace, context, timeout)
    });
    let package = timeout.bound("the input", reading).await??;
    for warning in package.warnings() {
        show::warning(warning);
    }
    Ok(package)
}

fn read(
    args: &InputArgs,
    namespace: &str,
    context: HelmContext<'_>,
    timeout: Timeout,
) -> Result<Package> {
    let mut input = Input::new();
    input.set_deadline(timeout.deadline());
    for path in &args.files {
        match path.to_str() {
            Some("-") => input.add_reader("standard input", std::io::stdin().lock())?,
            _ => input.add_path(path)?,
        }
    }
    if let Some(folder) = &args.kustomize {
        input.add_kustomization(folder)?;
    }
    if let Some(reference) = &args.helm {
        let mut chart = Chart::default();
        chart.reference = reference.clone();
        chart.version = args.chart_version.clone();
        chart.values = args.values.clone();
        chart.set = args.set.clone();
        input.add_chart(
            args.helm_release.as_ref().unwrap_or(&args.name),
            namespace,
            &chart,
            context,
        )?;
    }
    if let Some(rules) = &args.rules {
        input.set_rules(rules)?;
    }
    if let Some(account) = &args.service_account {
        input.set_account(account.clone());
    }
    if args.create_namespace {
        input.add_namespace(namespace);
    }
    Ok(input.package(&args.name, namespace)?)
}
