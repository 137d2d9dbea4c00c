//! What a pool remembers between polls. Only its [`History`] survives a restart.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use trimtab_kit::{Backoff, conditions::time};

use super::{Blame, Inventory, Removal, after};
use crate::api::{Destroyed, History, PoolBackoff, RunnerPool};

const DESTROYED: usize = 10;
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));
/// A runner that has run this long shows that runners work.
const PROVEN_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Waiting {
    pub(super) first_seen: Timestamp,
    /// How many runners have come and gone without taking the job.
    misses: u32,
    pub(super) not_before: Timestamp,
    is_measured: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub(crate) history: History,
    pub(super) jobs: HashMap<u64, Waiting>,
    /// When each runner was first seen to be fenced.
    pub(super) fenced: HashMap<u64, Timestamp>,
}

impl Memory {
    pub(crate) fn new(history: History) -> Self {
        Self { history, ..Self::default() }
    }

    pub(crate) fn observe(&mut self, pool: &RunnerPool, inventory: &Inventory, now: Timestamp) {
        let mut old = std::mem::take(&mut self.jobs);
        let new = || Waiting { first_seen: now, misses: 0, not_before: now, is_measured: false };
        self.jobs = inventory
            .jobs
            .iter()
            .map(|job| (job.id, old.remove(&job.id).unwrap_or_else(new)))
            .collect();
        let fenced = inventory.runners.values().filter_map(|runner| {
            runner.registration.as_ref().filter(|registration| registration.is_fenced)
        });
        self.fenced = fenced
            .map(|registration| {
                (registration.id, self.fenced.get(&registration.id).copied().unwrap_or(now))
            })
            .collect();

        // A runner from before the failures says nothing of whether new ones can start.
        let last_failure =
            self.history.destroyed.iter().flatten().next().map(|destroyed| destroyed.time.0);
        let is_proven = inventory.runners.values().any(|runner| {
            let pod = runner.pod.as_ref().filter(|pod| Some(pod.created) >= last_failure);
            pod.and_then(|pod| pod.running_since())
                .is_some_and(|since| runner.is_busy() || after(since, PROVEN_AFTER) <= now)
        });
        self.history
            .backoff
            .take_if(|backoff| is_proven || backoff.generation != pool.generation());
    }

    pub(crate) fn removed(&mut self, removal: &Removal, generation: i64, now: Timestamp) {
        let Removal { name, reason, message, blame, .. } = removal.clone();
        match blame {
            Blame::Nobody if reason == crate::api::Reason::JobFinished => {
                self.history.backoff = None
            }
            Blame::Nobody => {}
            Blame::Pool => {
                let failures = self
                    .history
                    .backoff
                    .as_ref()
                    .map_or(1, |backoff| backoff.failures.saturating_add(1));
                let message =
                    format!("{name}: {}", message.as_deref().unwrap_or("it did not start"));
                self.history.backoff = Some(PoolBackoff {
                    failures,
                    until: time(after(now, BACKOFF.after(failures))),
                    generation,
                    message,
                });
            }
            Blame::Job(id) => self.jobs.get_mut(&id).into_iter().for_each(|job| {
                job.misses += 1;
                job.not_before = after(now, BACKOFF.after(job.misses));
            }),
        }
        let destroyed = self.history.destroyed.get_or_insert_default();
        destroyed.insert(0, Destroyed { name, reason, message, time: time(now) });
        destroyed.truncate(DESTROYED);
    }

    /// How long a job had been known, the first time that a Pod is made for it.
    pub(crate) fn served(&mut self, job: u64, now: Timestamp) -> Option<Duration> {
        let job = self.jobs.get_mut(&job).filter(|job| !job.is_measured)?;
        job.is_measured = true;
        now.duration_since(job.first_seen).try_into().ok()
    }
}
