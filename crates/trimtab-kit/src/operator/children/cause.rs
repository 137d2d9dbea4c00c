//! Why a child's Pods do not come up.
//!
//! Pods are not watched. They are listed only for the one child that a status names, once it has been
//! in the way for a while, and then ever more seldom.

use std::time::Duration;

use jiff::Timestamp;
use trimtab_client::objects::lists::list_related;
use trimtab_object::{
    json::Fields,
    key::Key,
    kinds::{
        self,
        causes::{self, Family},
    },
};

use super::{Children, Parent, decide::Subject};
use crate::Backoff;

const LOOKS: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));

#[derive(Clone)]
pub(super) struct Search {
    /// The child, and its generation.
    about: (Key, i64),
    looks: u32,
    next_look: Timestamp,
    cause: Option<String>,
}

impl Search {
    fn new(about: (Key, i64), looks: u32, cause: Option<String>, now: Timestamp) -> Self {
        let next_look = now.saturating_add(LOOKS.after(looks + 1)).unwrap_or(now);
        Self { about, looks, next_look, cause }
    }
}

impl Children {
    /// Adds the cause to `message`, if one is known. Returns when to look again.
    pub(super) async fn explain(
        &self,
        parent: &Parent<'_>,
        child: &Subject,
        message: String,
        now: Timestamp,
    ) -> (String, Option<Timestamp>) {
        let Some(live) = child.live.as_ref().filter(|_| child.manifest.rules.has_pods()) else {
            return (message, None);
        };
        let owner = self.owner(parent.name);
        let about = (child.key.clone(), live.object.count("metadata.generation"));
        let mut search = match self.recall(&owner, |memory| memory.cause.take()).flatten() {
            Some(search) if search.about == about => search,
            Some(_) => Search::new(about, 0, None, now),
            // A restart forgets no cause, and so writes no status.
            None => {
                let stored = parent.stored_message.strip_prefix(&format!("{message}. "));
                Search::new(about, 0, stored.map(str::to_owned), now)
            }
        };
        if search.next_look <= now {
            let cause = self.cause(child, &live.object).await;
            search = Search::new(search.about, search.looks.saturating_add(1), cause, now);
        }
        let message =
            search.cause.iter().fold(message, |message, cause| format!("{message}. {cause}"));
        let next_look = search.next_look;
        self.recall(&owner, |memory| memory.cause = Some(search));
        (message, Some(next_look))
    }

    async fn cause(&self, child: &Subject, workload: &serde_json::Value) -> Option<String> {
        let pods = match child.manifest.rules.is_pod() {
            true => vec![workload.clone()],
            false => list_related(&self.client, &kinds::pods_of(workload)?, None).await.ok()?,
        };
        let family = Family { workload: workload.clone(), replica_sets: None, pods };
        let unready = family.unready_pods().into_iter();
        let problems = unready.filter_map(|(pod, _)| Some((pod, causes::of_pod(pod, &[], &[])?)));
        // Only a summary may be stored: a container's output may hold secrets.
        let (pod, problem) = problems.rev().max_by_key(|(_, problem)| problem.trouble)?;
        Some(format!("Pod {}: {}", pod.text("metadata.name"), problem.summary))
    }
}
