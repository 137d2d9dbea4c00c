//! Following a sync until its controller has answered a change, as `stack apply` follows its releases.

use std::{collections::HashMap, pin::pin, process::ExitCode};

use anyhow::{Result, anyhow, bail};
use futures::StreamExt;
use trimtab_kit::api::{Event, Query};
use trimtab_sync::api::{ReleaseState, StackSync, SyncState, SyncedRelease};

use super::{Handle, create};
use crate::{args::sync::FollowArgs, show};

/// Whether the status is about the sync as it is now, and the controller has nothing more to do for that.
fn has_settled(sync: &StackSync) -> bool {
    let report = sync.report();
    sync.is_observed()
        && report.handled_request.as_deref() == sync.request()
        && report.state.is_some_and(|state| state != SyncState::Progressing)
}

impl Handle {
    /// Prints the progress of each release meanwhile. `changed` is the sync as the caller has left it.
    pub(crate) async fn until_settled(&self, changed: &StackSync) -> Result<StackSync> {
        let query = Query::new(self.collection()).fields(format!("metadata.name={}", self.id.name));
        let (mut events, mut shown) = (pin!(query.watch(self.client.clone())), HashMap::new());
        while let Some(event) = events.next().await {
            let object = match event {
                Event::Changed(object) => Some(object),
                Event::Listed(mut objects, _) => objects.pop(),
                Event::Removed(_) => None,
                Event::Failed(error) if error.is_forbidden() => return Err(error.into()),
                Event::Failed(_) => continue,
            };
            let sync = object.map(|object| object.decode::<StackSync>()).transpose()?;
            let Some(sync) = sync.filter(|sync| sync.metadata.uid == changed.metadata.uid) else {
                bail!("the sync {} has been deleted", self.id);
            };
            if has_settled(&sync) {
                return Ok(sync);
            }
            let report = sync.report();
            let is_new = |release: &&SyncedRelease| release.state != ReleaseState::Pending;
            for release in report
                .releases
                .iter()
                .filter(is_new)
                .filter(|_| report.state == Some(SyncState::Progressing))
            {
                if shown.insert(release.name.clone(), release.clone()).as_ref() != Some(release) {
                    show::sync::progress(release);
                }
            }
        }
        bail!("the watch of the sync {} has ended", self.id)
    }
}

/// `changed` is the sync as the command has left it. The exit status is that of `stack apply`.
pub(super) async fn follow(
    handle: &Handle,
    changed: &StackSync,
    args: FollowArgs,
) -> Result<ExitCode> {
    let id = &handle.id;
    if args.no_wait {
        let text = || format!("To see what becomes of it: trimtab sync status {id}");
        return show::result(args.output, &show::sync::Summary::of(changed), text);
    }
    // A controller that runs with no Lease cannot be seen, so this is no reason to stop.
    create::absent_controller(handle).await.inspect(|why| show::warning(why));
    let settled = tokio::time::timeout(args.timeout, handle.until_settled(changed)).await;
    let sync = settled
        .map_err(|_| anyhow!("timed out, and the sync goes on. See: trimtab sync status {id}"))??;

    let report = sync.report();
    show::result(args.output, &show::sync::Summary::of(&sync), || show::sync::outcome(&sync))?;
    let awaits_approval =
        report.waiting.as_ref().is_some_and(|held| held.reason.yields_to_approval())
            || report
                .releases
                .first()
                .is_some_and(|release| release.state == ReleaseState::AwaitingApproval);
    let is_observed = report
        .waiting
        .as_ref()
        .is_some_and(|held| held.reason == trimtab_sync::api::Restraint::Observe);
    match report.state {
        Some(SyncState::Synced | SyncState::Differs) => Ok(ExitCode::SUCCESS),
        Some(SyncState::Waiting) if is_observed => Ok(ExitCode::SUCCESS),
        Some(SyncState::Waiting) if awaits_approval => Ok(ExitCode::from(3)),
        // The failure is not returned as an error, because the result has been printed.
        _ => {
            show::error(&anyhow!("the sync {id} has not applied its latest commit"));
            Ok(ExitCode::FAILURE)
        }
    }
}
