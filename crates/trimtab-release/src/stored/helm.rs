//! The records that Helm keeps of its own releases.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde_json::Value;
use trimtab_client::{
    api,
    api::{Collection, Query, RawObject},
};
use trimtab_rollout::bundle;

/// The metadata of each revision that Helm keeps of a release, in its default storage. The
/// latest is last.
pub(crate) async fn records(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Vec<RawObject>, api::Error> {
    let query =
        Query::new(Collection::of::<Secret>(Some(namespace))).labels("owner=helm").metadata_only();
    let (mut records, _) = query.list(client).await?;
    records.retain(|record| label(record, "name") == name);
    records.sort_by_key(|record| label(record, "version").parse::<u64>().unwrap_or(0));
    Ok(records)
}

/// A label of one of Helm's records, such as `name`, `version` or `status`. It is empty if missing.
pub fn label<'a>(record: &'a RawObject, key: &str) -> &'a str {
    record.head().labels.get(key).map_or("", String::as_str)
}

/// The release in one of Helm's Secrets. Helm stores gzipped JSON, in base64 of its own beneath the
/// Secret's.
pub fn decode(secret: &Secret) -> Option<Value> {
    let packed = STANDARD.decode(&secret.data.as_ref()?.get("release")?.0).ok()?;
    serde_json::from_slice(&bundle::unpack(&packed).ok()?).ok()
}
