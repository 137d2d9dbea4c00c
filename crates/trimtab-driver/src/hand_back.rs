//! Leaving an orphaned chart's objects as Helm would have written them.
//!
//! Helm 4 applies on the server. While our entry in `managedFields` stands, its first change to a field
//! is a conflict, and a field that the chart drops is never removed.

use serde_json::json;
use std::sync::Arc;
use trimtab_object::{json::Fields, live::Managers, names::mark};
use trimtab_plan::{Gate, Op, Pace, Plan};
use trimtab_rollout::content::Item;

use crate::{CONCURRENCY, ObjectReader};

/// Gives Helm our fields in the objects that the release has let go. Returns what went wrong.
pub async fn to_helm(reader: &ObjectReader) -> Vec<String> {
    let newest =
        reader.loaded.revisions.last().into_iter().flat_map(|revision| revision.content.items());
    let regular = newest
        .filter(|item| item.manifest.controls.hook.is_none() && !item.manifest.controls.shared);
    let step = |item: &Arc<Item>| {
        let (reader, item) = (reader.clone(), Arc::clone(item));
        Op::update(item.key.to_string(), async move { Ok(hand_back(&reader, &item).await?) })
            .best_effort()
    };
    let plan = Plan::from_iter(regular.map(step));
    match plan.apply_at(Pace::concurrent(CONCURRENCY), &Gate::open(), &()).await {
        Ok(report) => report.warnings(ToString::to_string),
        Err(error) => vec![error.to_string()],
    }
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
