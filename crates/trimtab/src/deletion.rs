//! `delete`, and the question that it and `stack delete` ask before they lose data.

use std::{io::IsTerminal, process::ExitCode};

use anyhow::{Result, ensure};
use trimtab_release::{Deletion, Ending, Objects, Preview, Releases};
use trimtab_rollout::api::LossId;

use crate::{
    args::{DryRunArgs, WaitArgs},
    plans,
    show::{self, Subject, listener},
    timeout::{SERVER, Timeout},
};

/// Whether to ask before losing data: no flag has decided that, and someone is at the terminal.
pub(crate) fn may_ask(objects: Objects) -> bool {
    objects == Objects::Delete && std::io::stdin().is_terminal()
}

/// Shows what deleting these releases would lose, if anything. A yes allows exactly those losses.
pub(crate) fn ask<'a>(plans: impl Iterator<Item = (&'a str, &'a Preview)>) -> Result<Vec<LossId>> {
    let (mut lines, mut ids) = (String::new(), Vec::new());
    for (name, plan) in plans {
        lines.extend(plan.destroys.iter().map(|loss| format!("\n  - {name}: {loss}")));
        ids.extend_from_slice(&plan.loss_ids);
    }
    ensure!(
        ids.is_empty() || show::confirm(&format!("This loses data, for good:{lines}"))?,
        "nothing was changed. To delete the rest and leave what holds data, pass --keep-data"
    );
    Ok(ids)
}

pub(crate) async fn run(
    releases: &Releases,
    name: &str,
    mut deletion: Deletion,
    wait: &WaitArgs,
    dry_run: DryRunArgs,
    mut timeout: Timeout,
) -> Result<ExitCode> {
    if let Some(output) = dry_run.plan_output() {
        let plan = timeout.bound(SERVER, releases.plan_delete(name, &deletion)).await?;
        return plans::show(output, Subject::Deletion(name), &plan);
    }
    // If the deletion cannot be planned, nothing is asked, and the deletion itself reports why.
    if may_ask(deletion.objects)
        && let Ok(plan) = timeout.bound(SERVER, releases.plan_delete(name, &deletion)).await
    {
        deletion.allow_losses.extend(ask([(name, &plan)].into_iter())?);
        timeout = timeout.restarted();
    }
    let delete = async |wait| releases.delete(name, &deletion, wait, &mut listener()).await;
    let is_deleted = wait.call(timeout, delete).await? != Ending::Started;
    let left = match deletion.objects {
        Objects::Orphan => ", and its objects are left running",
        Objects::KeepData => ", and what holds data is left",
        Objects::Delete | Objects::Destroy => "",
    };
    let text = || format!("{name} is {}deleted{left}", if is_deleted { "" } else { "being " });
    show::result(dry_run.output(), &serde_json::json!({"name": name, "deleted": is_deleted}), text)
}
