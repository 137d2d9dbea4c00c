//! `plan` and `apply`, and the file that goes from one to the other.

use std::{io::Write, path::Path, process::ExitCode};

use anyhow::{Context, Result, ensure};
use trimtab_input::{Input, Package};
use trimtab_kit::api::ConnectArgs;
use trimtab_release::{Ending, Flags, Preview, SavedPlan};

use crate::{
    args::{ApplyArgs, Format, InputArgs, PlanArgs, PlanOutput},
    cluster::Cluster,
    input::{self, aside},
    show::{self, Subject, conclude, listener},
    timeout::{SERVER, Timeout},
};

/// Prints a plan, and fails if its rollout would.
pub(crate) fn show(
    output: PlanOutput,
    subject: Subject<'_>,
    preview: &Preview,
) -> Result<ExitCode> {
    let code = show::plan(output, subject, preview, preview)?;
    ensure!(
        preview.problems.is_empty(),
        "the rollout would fail:{}",
        show::bullets(&preview.problems)
    );
    Ok(code)
}

fn exit_code(args: &PlanArgs, preview: &Preview) -> ExitCode {
    ExitCode::from(u8::from(args.exit_code && preview.has_changes()))
}

pub(crate) async fn plan(
    cluster: Cluster,
    mut args: PlanArgs,
    timeout: Timeout,
) -> Result<ExitCode> {
    let releases = &cluster.releases;
    if !args.input.has_source() {
        let name = cluster.id_near(&args.input.name, args.input.namespace.as_deref()).await?;
        let preview = timeout.bound(SERVER, releases.plan_waiting(&name)).await?;
        show(args.output, Subject::Waiting(&name), &preview)?;
        return Ok(exit_code(&args, &preview));
    }
    let mut flags = args.losses.add_to(args.taking.flags());
    flags.prune_first = args.prune_first;
    let package = cluster.package(&mut args.input, &flags).await?;
    let (preview, saved) = match &args.out {
        Some(path) => {
            let (preview, saved) =
                timeout.bound(SERVER, releases.save_plan(&package, &flags)).await?;
            (preview, Some((path, saved)))
        }
        None => (timeout.bound(SERVER, releases.plan(&package, &flags)).await?, None),
    };
    let subject = Subject::Rollout(&args.input.name);
    // With this flag, apply goes past the problems.
    if flags.skip_gates && (args.check || saved.is_some()) {
        show::plan(args.output, subject, &preview, &preview)?;
    } else {
        show(args.output, subject, &preview)?;
    }
    if args.check {
        releases.check(&package, &flags, timeout.wait()).await.context("apply would be refused")?;
    }
    if let Some((path, saved)) = saved {
        ensure!(preview.plan_hash.is_some(), "the plan is incomplete, so it is not saved");
        save(path, &saved.to_json(), &format!("apply {}", saved.release()))?;
    }
    Ok(exit_code(&args, &preview))
}

/// Saves a plan to a file. `command` is the command that applies the plan.
pub(crate) fn save(path: &Path, plan: &str, command: &str) -> Result<()> {
    let name = path.display();
    SavedPlan::check_size(&name.to_string(), plan)?;
    write_privately(path, plan).with_context(|| format!("cannot write {name}"))?;
    show::warning(&format!(
        "{name} holds the values of Secrets, and is not encrypted. Only you can read it. To apply it: trimtab {command} --plan {name}"
    ));
    Ok(())
}

/// Writes a file that only its owner can ever read, by renaming a temporary file over the old one.
fn write_privately(path: &Path, text: &str) -> Result<()> {
    ensure!(
        path.symlink_metadata().ok().is_none_or(|metadata| metadata.is_file()),
        "it is not a regular file"
    );
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let mut file = tempfile::NamedTempFile::new_in(folder.unwrap_or(Path::new(".")))?;
    file.write_all(text.as_bytes())?;
    file.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

/// The package that `render` prints.
pub(crate) async fn offline(
    cluster: &ConnectArgs,
    input: &InputArgs,
    flags: &Flags,
    timeout: Timeout,
) -> Result<Package> {
    // No cluster is needed, but `apply` would take the context's namespace.
    let namespace =
        cluster.config().await.map_or("default".to_owned(), |config| config.default_namespace);
    input::package(input, &namespace, None, flags, timeout).await
}

pub(crate) async fn against(
    cluster: &ConnectArgs,
    args: &PlanArgs,
    file: &Path,
    timeout: Timeout,
) -> Result<ExitCode> {
    let package = offline(cluster, &args.input, &args.taking.flags(), timeout).await?;
    let file = file.to_owned();
    let compare = move || {
        let mut earlier = Input::new();
        input::add(&mut earlier, &file)?;
        Ok(trimtab_release::plan_against(&package, earlier)?)
    };
    let preview = aside(timeout, compare).await?;
    show(args.output, Subject::Difference(&args.input.name), &preview)?;
    Ok(exit_code(args, &preview))
}

async fn read_saved(
    cluster: &Cluster,
    input: &InputArgs,
    path: &Path,
    timeout: Timeout,
) -> Result<SavedPlan> {
    let path = path.to_owned();
    let read = move || match path.to_str() {
        Some("-") => Ok(SavedPlan::read("standard input", std::io::stdin().lock())?),
        _ => {
            let name = path.display().to_string();
            let file = std::fs::File::open(&path).with_context(|| format!("cannot read {name}"))?;
            Ok(SavedPlan::read(&name, file)?)
        }
    };
    let saved = aside(timeout, read).await?;
    let name = cluster.id_near(&input.name, input.namespace.as_deref()).await?;
    ensure!(
        saved.release() == name,
        "the plan is for the release {}, and not for {name}",
        saved.release()
    );
    let other =
        saved.namespace().filter(|own| input.namespace.as_ref().is_some_and(|given| given != own));
    ensure!(other.is_none(), "the plan is for the namespace {}", other.unwrap_or_default());
    Ok(saved)
}

pub(crate) async fn apply(
    cluster: Cluster,
    mut args: ApplyArgs,
    timeout: Timeout,
) -> Result<ExitCode> {
    let (releases, wait) = (&cluster.releases, &args.rollout.wait);
    let mut flags = args.rollout.flags(&args.taking);
    flags.plan_hash = args.plan_hash;
    let (outcome, notes) = if let Some(path) = &args.plan {
        let saved = read_saved(&cluster, &args.input, path, timeout).await?;
        if let Some(output) = args.dry_run.plan_output() {
            let preview = timeout.bound(SERVER, releases.check_saved(&saved, &flags)).await?;
            return show(output, Subject::Rollout(saved.release()), &preview);
        }
        let apply = async |wait| releases.apply_saved(&saved, &flags, wait, &mut listener()).await;
        (wait.call(timeout, apply).await, saved.package().chart_notes().map(str::to_owned))
    } else {
        let package = cluster.package(&mut args.input, &flags).await?;
        if let Some(output) = args.dry_run.plan_output() {
            let preview = timeout.bound(SERVER, releases.plan(&package, &flags)).await?;
            let code = show(output, Subject::Rollout(&args.input.name), &preview)?;
            let other = flags.plan_hash.filter(|hash| preview.plan_hash.as_ref() != Some(hash));
            ensure!(
                other.is_none(),
                "the plan no longer has the hash {}",
                other.unwrap_or_default()
            );
            return Ok(code);
        }
        let apply = async |wait| releases.apply(&package, &flags, wait, &mut listener()).await;
        (wait.call(timeout, apply).await, package.chart_notes().map(str::to_owned))
    };
    let output = args.dry_run.output();
    let is_new = matches!(outcome, Ok((Ending::RolledOut, _))) && output.format == Format::Text;
    let code = conclude(output, outcome)?;
    match notes.filter(|notes| is_new && !notes.trim().is_empty()) {
        Some(notes) => {
            show::line(&format!("\n{}", show::clean_lines(notes.trim_start_matches('\n'))))
        }
        None => Ok(code),
    }
}
