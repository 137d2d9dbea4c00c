//! The commands that act on a release that is there, or take one over.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use trimtab_kit::controls::Pause;
use trimtab_release::{Ending, Flags, TestOutcome};

use crate::{
    args::{
        DryRunArgs, LossArgs, OutputArgs, ReleaseArgs, RolloutArgs, TakingArgs, TargetArgs,
        WaitArgs,
    },
    cluster::{Connector, HelmRelease},
    plans, show,
    show::{Subject, listener},
    timeout::SERVER,
};

pub(super) async fn test(
    connector: &Connector,
    release: ReleaseArgs,
    output: OutputArgs,
) -> Result<ExitCode> {
    let (releases, name) = connector.open(release).await?;
    let results = releases.test(&name, connector.timeout.wait()).await?;
    show::result(output, &results, || show::test_results(&name, &results))?;
    ensure!(
        results.iter().all(|result| result.outcome == TestOutcome::Passed),
        "a test of {name} has failed"
    );
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn rollback(
    connector: &Connector,
    release: ReleaseArgs,
    revision: Option<i64>,
    taking: TakingArgs,
    rollout: RolloutArgs,
    dry_run: DryRunArgs,
) -> Result<ExitCode> {
    let (releases, name) = connector.open(release).await?;
    let flags = rollout.flags(&taking);
    if let Some(output) = dry_run.plan_output() {
        let plan = releases.plan_rollback(&name, revision, &flags);
        return plans::show(
            output,
            Subject::Rollout(&name),
            &connector.timeout.bound(SERVER, plan).await?,
        );
    }
    let rollback =
        async |wait| releases.rollback(&name, revision, &flags, wait, &mut listener()).await;
    show::conclude(dry_run.output(), rollout.wait.call(connector.timeout, rollback).await)
}

pub(super) async fn approve(
    connector: &Connector,
    release: ReleaseArgs,
    hash: String,
    wait: WaitArgs,
    output: OutputArgs,
) -> Result<ExitCode> {
    let (releases, name) = connector.open(release).await?;
    let approve = async |wait| releases.approve(&name, &hash, wait, &mut listener()).await;
    show::conclude(output, wait.call(connector.timeout, approve).await)
}

pub(super) async fn pause(
    connector: &Connector,
    TargetArgs { name, object, namespace }: TargetArgs,
    length: Option<Duration>,
    output: OutputArgs,
) -> Result<ExitCode> {
    let end = length.map(|length| {
        Timestamp::from_second(Timestamp::now().checked_add(length)?.as_second() + 1)
    });
    let pause =
        end.transpose().context("--for is too long")?.map_or(Pause::Indefinite, Pause::Until);
    let (releases, name) = connector.open_near(&name, namespace.as_deref()).await?;
    let status =
        releases.pause(&name, object.as_deref(), namespace.as_deref(), pause, &mut |_| {}).await?;
    let until =
        if let Pause::Until(end) = pause { end.to_string() } else { "it is resumed".to_owned() };
    show::result(output, &status, || {
        format!("{} is paused until {until}", show::clean(object.unwrap_or(name)))
    })
}

pub(super) async fn resume(
    connector: &Connector,
    TargetArgs { name, object, namespace }: TargetArgs,
    wait: WaitArgs,
    output: OutputArgs,
) -> Result<ExitCode> {
    let (releases, name) = connector.open_near(&name, namespace.as_deref()).await?;
    let resume = async |wait| {
        releases.resume(&name, object.as_deref(), namespace.as_deref(), wait, &mut listener()).await
    };
    match wait.call(connector.timeout, resume).await {
        Ok((Ending::Unchanged, status)) => show::result(output, &status, || {
            format!("{} is resumed", show::clean(object.unwrap_or(name)))
        }),
        outcome => show::conclude(output, outcome),
    }
}

pub(super) async fn import_helm(
    connector: &Connector,
    release: String,
    namespace: Option<String>,
    name: Option<String>,
    losses: LossArgs,
    dry_run: DryRunArgs,
) -> Result<ExitCode> {
    let (cluster, flags) = (connector.connect().await?, losses.add_to(Flags::default()));
    let HelmRelease { namespace, name, new_id } =
        cluster.helm_release(&release, namespace.as_deref(), name.as_deref()).await?;
    if let Some(output) = dry_run.plan_output() {
        let planning = cluster.releases.plan_import(&name, &namespace, &new_id, &flags);
        return plans::show(
            output,
            Subject::Steps(&new_id),
            &connector.timeout.bound(SERVER, planning).await?,
        );
    }
    let outcome = cluster
        .releases
        .import_helm(&name, &namespace, &new_id, &flags, connector.timeout.wait(), &mut listener())
        .await;
    show::conclude(dry_run.output(), outcome.map_err(Into::into))
}

pub(super) async fn move_to_namespace(
    connector: &Connector,
    name: String,
    dry_run: DryRunArgs,
) -> Result<ExitCode> {
    let (releases, timeout) = (connector.connect().await?.releases, connector.timeout);
    let rename = timeout.bound(SERVER, releases.find_move(&name)).await?;
    if let Some(output) = dry_run.plan_output() {
        let preview = timeout.bound(SERVER, releases.plan_rename(&rename)).await?;
        return plans::show(output, Subject::Steps(&name), &preview);
    }
    let outcome = releases.rename(&rename, None, timeout.wait(), &mut listener()).await;
    show::conclude(dry_run.output(), outcome.map_err(Into::into))
}
