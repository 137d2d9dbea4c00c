//! What keeps a process from doing its work, for `/readyz` and the `ready` metric.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use parking_lot::Mutex;

#[derive(Debug, Default)]
struct Problems {
    by_check: BTreeMap<u64, String>,
    checks: u64,
}

/// The problems that a process has now. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Health(Arc<AssertUnwindSafe<Mutex<Problems>>>);

impl Health {
    /// One more thing that can be wrong. It starts out as passing.
    pub fn check(&self) -> HealthCheck {
        let mut problems = self.0.lock();
        problems.checks += 1;
        HealthCheck { health: self.clone(), id: problems.checks }
    }

    /// What each failing check says.
    pub fn problems(&self) -> Vec<String> {
        self.0.lock().by_check.values().cloned().collect()
    }
}

/// One part's say in a process's [`Health`], until it is dropped.
#[derive(Debug)]
pub struct HealthCheck {
    health: Health,
    id: u64,
}

impl HealthCheck {
    /// Makes the process not ready. Returns whether this problem is news.
    pub fn fail(&self, problem: &str) -> bool {
        let old = self.health.0.lock().by_check.insert(self.id, problem.to_owned());
        old.is_none_or(|old| old != problem)
    }

    /// Takes back its problem, if it has one.
    pub fn pass(&self) {
        self.health.0.lock().by_check.remove(&self.id);
    }
}

impl Drop for HealthCheck {
    fn drop(&mut self) {
        self.pass();
    }
}

/// Which of a watch's failures make its process not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failures {
    /// All of them.
    All,
    /// Those in which the server gives no answer. A refusal concerns only the watch's owner.
    Unanswered,
    /// All but that the resource is not served, as before its CRD is installed.
    AllButUnserved,
}
