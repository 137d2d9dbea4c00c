//! The plan that waits, where `trimtab sync plan` finds it. It is in a Secret, since it shows manifests.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{
    Compression,
    bufread::{GzDecoder, GzEncoder},
};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde_json::json;
use trimtab_client::api::Collection;
use trimtab_object::names::FIELD_MANAGER;
use trimtab_release::{Doing, Error};
use trimtab_rollout::{api::SyncId, limits};
use trimtab_stack::StackPlan;

use crate::api::StackSync;

const TYPE: &str = "trimtab.dev/sync-plan";
const KEY: &str = "plan.json.gz";
/// A Secret holds 1 MiB.
const BYTES: usize = 1_000_000;

fn name(sync: &SyncId) -> String {
    format!("trimtab-sync-plan-{}", sync.name)
}

fn secrets(sync: &SyncId) -> Collection {
    Collection::of::<Secret>(Some(sync.home()))
}

fn compress(plan: &StackPlan) -> Option<Vec<u8>> {
    let (json, mut packed) = (serde_json::to_vec(plan).ok()?, Vec::new());
    GzEncoder::new(&json[..], Compression::default()).read_to_end(&mut packed).ok()?;
    (packed.len() <= BYTES && json.len() <= limits::INPUT_BYTES).then_some(packed)
}

/// The plan, or if that is too large, its objects without their fields.
fn pack(mut plan: StackPlan) -> Option<Vec<u8>> {
    compress(&plan).or_else(|| {
        for preview in plan.releases.iter_mut().map(|release| &mut release.preview) {
            preview
                .changes
                .iter_mut()
                .chain(&mut preview.hooks)
                .for_each(|change| change.fields.clear());
        }
        let advice =
            "the plan is too large to be stored with its fields. `trimtab stack plan` shows them";
        plan.releases.first_mut()?.preview.warnings.push(advice.to_owned());
        compress(&plan)
    })
}

pub(crate) async fn store(client: &Client, sync: &StackSync, plan: StackPlan) -> Result<(), Error> {
    let (id, resource) = (sync.id(), sync.id().resource());
    let too_large = || Error::Refused(vec!["the plan is too large to be stored".to_owned()]);
    let owner = json!({"apiVersion": resource.api_version, "kind": resource.kind, "name": id.name, "uid": sync.metadata.uid});
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name(&id), "ownerReferences": [owner]},
        "type": TYPE,
        "data": {KEY: STANDARD.encode(pack(plan).ok_or_else(too_large)?)},
    });
    let call = secrets(&id).apply(&name(&id), FIELD_MANAGER, &secret).metadata_only();
    call.send(client).await.map(drop).doing("store the plan that waits")
}

pub(crate) async fn remove(client: &Client, sync: &SyncId) -> Result<(), Error> {
    let call = secrets(sync).delete(&name(sync), &json!({}));
    call.send_opt(client).await.map(drop).doing("delete the plan that has waited")
}

/// The plan that is stored for this sync, if one is.
pub async fn read(client: &Client, sync: &SyncId) -> Result<Option<StackPlan>, Error> {
    let reply = secrets(sync).get(&name(sync)).send_opt(client).await;
    let secret = reply.and_then(|reply| reply.map(|reply| reply.json::<Secret>()).transpose());
    let packed =
        secret.doing("read the plan that waits")?.and_then(|secret| secret.data?.remove(KEY));
    Ok(packed.and_then(|packed| {
        let json = GzDecoder::new(&packed.0[..]).take(limits::INPUT_BYTES as u64);
        serde_json::from_reader(std::io::BufReader::new(json)).ok()
    }))
}
