//! The commands that print what a release has, or would have.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use trimtab_release::{Flags, Preview, RevisionStatus, Secrets, Status};

use crate::{
    args::{InputArgs, OutputArgs, PlanOutput, ReleaseArgs},
    cluster::Connector,
    plans, show,
    show::Subject,
};

pub(super) async fn watch(
    connector: &Connector,
    release: ReleaseArgs,
    output: OutputArgs,
) -> Result<ExitCode> {
    let (releases, name) = connector.open(release).await?;
    let (failed, mut failures) = tokio::sync::mpsc::unbounded_channel();
    let frame =
        |status: &Status| drop(show::frame(output, status).map_err(|error| failed.send(error)));
    tokio::select! {
        Some(error) = failures.recv() => return Err(error),
        () = show::reader_gone() => {}
        outcome = releases.watch(&name, frame) => outcome?,
    }
    failures.try_recv().map_or(Ok(ExitCode::SUCCESS), Err)
}

pub(super) async fn status(
    connector: &Connector,
    release: ReleaseArgs,
    output: OutputArgs,
) -> Result<ExitCode> {
    let (releases, name) = connector.open(release).await?;
    let status = releases.status(&name).await?;
    show::result(output, &status, || show::status(&status))
}

#[derive(Serialize)]
struct HistoryEntry<'a> {
    #[serde(flatten)]
    revision: &'a RevisionStatus,
    state: String,
}

pub(super) async fn history(
    connector: &Connector,
    release: ReleaseArgs,
    output: OutputArgs,
) -> Result<ExitCode> {
    let (releases, name) = connector.open(release).await?;
    let status = releases.status(&name).await?;
    let state = status.assess().state;
    let revisions = status.revisions.iter().map(|revision| HistoryEntry {
        revision,
        state: show::releases::revision_state(&status, state, revision).to_string(),
    });
    show::result(output, &Vec::from_iter(revisions), || show::history(&status))
}

pub(super) async fn get(
    connector: &Connector,
    release: ReleaseArgs,
    revision: Option<i64>,
    secrets: Secrets,
    output: OutputArgs,
) -> Result<ExitCode> {
    let (releases, name) = connector.open(release).await?;
    show::documents(output, &releases.manifests(&name, revision, secrets).await?)
}

pub(super) async fn values(
    connector: &Connector,
    release: ReleaseArgs,
    revision: Option<i64>,
    secrets: Secrets,
    output: OutputArgs,
) -> Result<ExitCode> {
    let (releases, name) = connector.open(release).await?;
    show::values(output, &releases.values(&name, revision, secrets).await?)
}

pub(super) async fn notes(
    connector: &Connector,
    release: ReleaseArgs,
    revision: Option<i64>,
    secrets: Secrets,
    output: OutputArgs,
) -> Result<ExitCode> {
    let (releases, name) = connector.open(release).await?;
    let notes = releases.notes(&name, revision, secrets).await?;
    show::result(output, &serde_json::json!({"notes": notes}), || show::clean_lines(&notes))
}

pub(super) async fn diff(
    connector: &Connector,
    release: ReleaseArgs,
    from: i64,
    to: i64,
    output: PlanOutput,
) -> Result<ExitCode> {
    let (releases, name) = connector.open(release).await?;
    let differences = releases.diff(&name, from, to).await?;
    let mut preview = Preview::default();
    preview.changes.extend(differences.iter().cloned().map(Into::into));
    let title = format!("{name}, from revision {from} to {to}");
    show::plan(output, Subject::Difference(&title), &preview, &differences)
}

pub(super) async fn render(
    connector: &Connector,
    input: Box<InputArgs>,
    no_hooks: bool,
    output: OutputArgs,
) -> Result<ExitCode> {
    let flags = Flags { no_hooks, ..Flags::default() };
    let package = plans::offline(&connector.args, &input, &flags, connector.timeout).await?;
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
