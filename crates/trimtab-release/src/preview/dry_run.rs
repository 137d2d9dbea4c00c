//! Checking a plan's writes with server-side dry runs. They pass the gate like any other run.

use std::collections::{HashMap, HashSet};

use futures::future::BoxFuture;
use trimtab_driver::{CONCURRENCY, Effect, ObjectReader, Writer};
use trimtab_object::key::{GroupKind, Key};
use trimtab_plan::{Gate, Hold, Pace, Plan, Step as _};
use trimtab_rollout::{
    knowledge::{Fault, FaultKind},
    planner::{Change, Cluster, Step, Verb, Work},
};

use super::denials;
use crate::survey::Breadth;

/// A controller that writes its status between two dry runs makes the second one conflict.
const TRIES: usize = 5;
/// A first install does not dry-run a CRD larger than this many bytes. The dry run would take as long as
/// the create, and so large a CRD is generated, and is written before all else.
const LARGE_CRD: usize = 8 << 10;

/// The steps as dry runs, and the gate that holds those which a policy or a pause forbids.
fn dry(steps: &[Step]) -> (Plan<Step>, Gate) {
    // A dry run loses nothing.
    let losses = steps.iter().flat_map(|step| step.losses().to_vec());
    (steps.iter().map(Step::rehearsal).collect(), Gate::open().allow_losses(losses))
}

/// Each change, with the policy or the pause that forbids it.
pub(crate) fn holds(steps: &[Step]) -> Vec<(&Change, Option<Hold>)> {
    let (plan, gate) = dry(steps);
    let holds = plan.preview(&gate).into_iter().flatten().map(|(_, hold)| hold);
    steps.iter().zip(holds).filter_map(|(step, hold)| Some((step.change()?, hold))).collect()
}

struct DryRunCluster {
    writer: Writer,
    /// The kinds whose CRDs change too. The server would judge them by the CRDs that it has now.
    redefined: HashSet<GroupKind>,
    breadth: Breadth,
}

impl Cluster for DryRunCluster {
    fn perform<'a>(&'a self, work: &'a Work) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let Work::Change(Change { verb, item, .. }) = work else { return Ok(()) };
            let is_costly = self.breadth == Breadth::FirstInstall
                && item.manifest.defines.is_some()
                && item.manifest.size() > LARGE_CRD;
            if verb.is_removal() || self.redefined.contains(item.key.kind()) || is_costly {
                return Ok(());
            }
            for _ in 1..TRIES {
                match self.writer.perform(work).await {
                    Err(fault) if fault.kind == FaultKind::Stale && *verb != Verb::Create => {}
                    outcome => return outcome,
                }
            }
            self.writer.perform(work).await
        })
    }
}

/// Dry-runs the steps, and returns the server's answer to each write that it could judge.
pub(crate) async fn run(
    reader: &ObjectReader,
    steps: &[Step],
    breadth: Breadth,
) -> HashMap<Key, (Change, Effect)> {
    let defined = steps.iter().filter_map(|step| step.change()?.item.manifest.defines.as_ref());
    let redefined = defined
        .map(|definition| &definition.kind)
        .chain(&reader.surroundings.kinds)
        .cloned()
        .collect();
    let cluster = DryRunCluster { writer: Writer::dry_run(reader.clone()), redefined, breadth };
    let (plan, gate) = dry(steps);
    drop(plan.apply_at(Pace::concurrent(CONCURRENCY), &gate, &cluster).await);
    let effects = cluster.writer.into_effects().into_iter();
    let mut effects =
        effects.map(|(change, effect)| (change.item.key.clone(), (change, effect))).collect();
    denials::reconsider(reader, steps, &mut effects, breadth).await;
    effects
}
