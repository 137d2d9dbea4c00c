//! Dry runs that were denied by rules which the same rollout changes.
//!
//! A dry run is judged by the cluster as it is now. If the rollout first changes the policy, its
//! parameters or the namespace, the denial says nothing of the real write.

use std::collections::HashMap;

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use serde_json::Value;
use trimtab_client::api::Collection;
use trimtab_driver::{Effect, ObjectReader};
use trimtab_object::{key::Key, kinds::Denial};
use trimtab_rollout::{
    knowledge::FaultKind,
    planner::{Change, Step},
};

use crate::survey::Breadth;

/// Marks each such denial as transient, so that the write counts as unchecked and not as refused.
pub(crate) async fn reconsider(
    reader: &ObjectReader,
    steps: &[Step],
    effects: &mut HashMap<Key, (Change, Effect)>,
    breadth: Breadth,
) {
    let changes = steps.iter().filter_map(Step::change);
    let writes = Vec::from_iter(changes.filter(|change| !change.verb.is_removal()));
    let mut policies = HashMap::new();
    for (at, denied) in writes.iter().enumerate() {
        let Some((_, Effect::Failed(fault))) = effects.get_mut(&denied.item.key) else { continue };
        let Some(denial) =
            Denial::in_message(&fault.message).filter(|_| fault.kind == FaultKind::Refused)
        else {
            continue;
        };
        let mut rules = &Default::default();
        if let Denial::Policy { policy, binding } = denial {
            if !policies.contains_key(binding) {
                policies.insert(binding.to_owned(), read_policy(reader, policy, binding).await);
            }
            rules = &policies[binding];
        }
        let (policy, binding) = rules;
        let mut relevant = writes.iter().enumerate().filter(|(other, change)| {
            *other != at && denial.rests_on(&change.item.key, &denied.item.key, policy, binding)
        });
        let is_in_time = |(other, change): &(usize, &&Change)| {
            *other < at || change.phase == denied.phase && change.item.rank == denied.item.rank
        };
        let why = match (relevant.clone().find(is_in_time), relevant.next()) {
            (Some((_, first)), _) => format!("{} changes first", first.item.key),
            // A webhook may ask for anything that comes earlier, and none of that exists yet.
            _ if breadth == Breadth::FirstInstall
                && matches!(denial, Denial::Webhook(_))
                && at > 0 =>
            {
                "the objects before it do not exist yet".to_owned()
            }
            (None, Some((_, later))) => {
                let advice = format!(
                    ". {} changes too, but later. Give it an earlier trimtab.dev/wave",
                    later.item.key
                );
                fault.message += &advice;
                continue;
            }
            (None, None) => continue,
        };
        fault.message = format!("{why}, and for now it is denied: {}", fault.message);
        fault.kind = FaultKind::Transient;
    }
}

/// Reads an admission policy and its binding. Each is null if it cannot be read, as by a team.
async fn read_policy(reader: &ObjectReader, policy: &str, binding: &str) -> (Value, Value) {
    if reader.release.namespace().is_some() {
        return Default::default();
    }
    let get = async |from: Collection, name| {
        let reply = from.get(name).send(&reader.client).await;
        reply.and_then(|reply| reply.json::<Value>()).unwrap_or_default()
    };
    futures::join!(
        get(Collection::of::<ValidatingAdmissionPolicy>(None), policy),
        get(Collection::of::<ValidatingAdmissionPolicyBinding>(None), binding)
    )
}
