//! A child that runs once for a key.

use serde_json::Value;
use trimtab_client::objects::lists::list_related;
use trimtab_object::{json::Fields, kinds};

use super::{Children, Parent, decide::Subject, survey::has_reference};

/// An annotation: the key that a Job or a Pod runs for. It is no part of the digest, so that a Job which
/// has run before its author gave it a key does not run again.
pub(super) const ONCE_FOR: &str = "trimtab.dev/once-for";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Completed,
    /// What is there is not as wanted, but is at work, and is left to end.
    Busy,
    /// What is there has run for another key.
    Superseded,
    /// It is a child like any other.
    Open,
}

#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) key: String,
    pub(super) progress: Progress,
}

impl Children {
    pub(super) async fn run(
        &self,
        parent: &Parent<'_>,
        child: &Subject,
        key: &str,
    ) -> Result<Run, String> {
        let run = |progress| Ok(Run { key: key.to_owned(), progress });
        let recorded = parent.facts.completed.get(&child.key.id()).map(String::as_str);
        if recorded == Some(key) || self.has_gone_completed(parent, child, key) {
            return run(Progress::Completed);
        }
        let Some(live) = child.live.as_ref().filter(|live| live.is_ours) else {
            return run(Progress::Open);
        };
        let is_current = live.verdict.digest == Some(child.manifest.digest);
        let ran_for = live.object.annotation(ONCE_FOR).or(recorded).or(is_current.then_some(key));
        let is_for_key = ran_for == Some(key);
        match &live.verdict.ending {
            Some(Ok(())) if is_for_key => run(Progress::Completed),
            None if !(is_for_key && is_current) && self.is_at_work(child, &live.object).await? => {
                run(Progress::Busy)
            }
            _ if !is_for_key && ran_for.is_some() => run(Progress::Superseded),
            _ => run(Progress::Open),
        }
    }

    /// A Job with a time to live may be gone before any reconcile has seen it complete.
    fn has_gone_completed(&self, parent: &Parent<'_>, child: &Subject, key: &str) -> bool {
        let last = self
            .recall(&self.owner(parent.name), |memory| memory.last_runs.get(&child.key).cloned());
        last.flatten().is_some_and(|last: Value| {
            // It may have been the child of an earlier resource of this name.
            let is_ours = has_reference(parent.uid, &last)
                || last.items("metadata.ownerReferences").is_empty();
            let ending = child.manifest.rules.ending.and_then(|ending| ending(&last));
            is_ours && last.annotation(ONCE_FOR) == Some(key) && ending == Some(Ok(()))
        })
    }

    async fn is_at_work(&self, child: &Subject, live: &Value) -> Result<bool, String> {
        let pods = match kinds::pods_of(live) {
            Some(list) if !child.manifest.rules.is_pod() => list_related(&self.client, &list, None)
                .await
                .map_err(|why| format!("cannot list the Pods of {}: {why}", child.key))?,
            _ => vec![live.clone()],
        };
        // A Pod that has succeeded shows a moment before its Job says so.
        Ok(pods.iter().any(|pod| kinds::is_at_work(pod) || pod.text("status.phase") == "Succeeded"))
    }
}
