//! Leaving an orphaned chart's objects as Helm would have written them.
//!
//! Helm 4 applies on the server. While our entry in `managedFields` stands, its first change to a field
//! is a conflict, and a field that the chart drops is never removed.

use futures::{StreamExt, stream};
use serde_json::json;
use trimtab_object::{json::Fields, live::Managers, names::mark};
use trimtab_rollout::content::Item;

use crate::{CONCURRENCY, ObjectReader};

/// Gives Helm our fields in the objects that the release has let go. Returns what went wrong.
pub async fn to_helm(reader: &ObjectReader) -> Vec<String> {
    let newest =
        reader.loaded.revisions.last().into_iter().flat_map(|revision| revision.content.items());
    let regular = newest
        .filter(|item| item.manifest.controls.hook.is_none() && !item.manifest.controls.shared);
    let failure = async |item: &Item| {
        hand_back(reader, item).await.err().map(|why| format!("{}: {why}", item.key))
    };
    let all = stream::iter(Vec::from_iter(regular.map(|item| failure(item))));
    all.buffered(CONCURRENCY.get()).filter_map(std::future::ready).collect().await
}

async fn hand_back(reader: &ObjectReader, item: &Item) -> Result<(), String> {
    let kept = format!("{}{}", reader.release.label(), mark::KEPT);
    while let Some(live) = reader.get(&item.key).await? {
        let mut managers = Managers::of(&live);
        if live.annotation(mark::REVISION) != Some(&kept) || !managers.yield_to_helm(&item.object())
        {
            break;
        }
        let version = live.at("metadata.resourceVersion");
        let patch = json!({"metadata": {"managedFields": managers, "resourceVersion": version}});
        let call =
            reader.collection(&item.key, item.manifest.version())?.merge(item.key.name(), &patch);
        match call.metadata_only().as_user(item.user.as_deref()).send(&reader.client).await {
            Err(error) if error.is_conflict() => {}
            outcome => return outcome.map(drop).map_err(|error| error.to_string()),
        }
    }
    Ok(())
}
