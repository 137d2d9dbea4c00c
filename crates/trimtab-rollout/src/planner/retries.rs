//! The chores that have failed, and when each is tried again. None of it is stored.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use trimtab_kit::Backoff;
use trimtab_plan::{Plan, Step as _};

use super::Step;

const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));

#[derive(Clone, Debug)]
pub(super) struct Stumble {
    pub(super) message: String,
    pub(super) retry_at: Timestamp,
    failures: u32,
}

/// By the chore's description.
#[derive(Debug, Default)]
pub(crate) struct Stumbles(pub(super) BTreeMap<String, Stumble>);

impl Stumbles {
    /// `random` is from 0 to 1.
    pub(crate) fn failed(&mut self, chore: &Step, message: String, now: Timestamp, random: f64) {
        let chore = chore.describe();
        let failures = self.0.get(&chore).map_or(1, |earlier| earlier.failures + 1);
        let retry_at = now.saturating_add(RETRY.after_with(failures, random)).unwrap_or(now);
        self.0.insert(chore, Stumble { message, retry_at, failures });
    }

    /// Forgets the chores that are no longer needed.
    pub(crate) fn retain(&mut self, planned: &Plan<Step>) {
        self.0.retain(|chore, _| planned.steps().iter().any(|step| step.describe() == *chore));
    }
}
