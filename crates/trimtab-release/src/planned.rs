//! What a stack's plan has found of one release, to which a call on that release is held.

use std::{collections::BTreeSet, sync::Arc};

use trimtab_rollout::{
    planner::{Allowance, Loss},
    records::{Expected, Records},
};

/// The precondition of a call, and the most that it may lose.
#[derive(Clone, Debug, Default)]
pub struct Planned {
    pub expected: Expected,
    /// The ids of all that the plan showed to be lost. `--allow-destroy` allows no more.
    pub losses: BTreeSet<String>,
}

impl Planned {
    /// How the release has changed since the plan, if it has.
    pub fn difference(&self, records: &Records) -> Option<String> {
        self.expected.difference(records).map(|why| format!("{why} since it was planned"))
    }

    /// A line for each of these losses that needs permission, and that the plan did not show.
    pub fn new_losses(&self, losses: &[Arc<Loss>]) -> Vec<String> {
        let is_new = |loss: &&Arc<Loss>| {
            matches!(loss.allowance, Allowance::Held | Allowance::ForOperation)
                && !loss.ids.iter().all(|id| self.losses.contains(id))
        };
        let line = |loss: &Arc<Loss>| format!("it would lose more than was planned: {}", loss.text);
        losses.iter().filter(is_new).map(line).collect()
    }
}
