//! The Gateway API, whose routes and policies have conditions for each parent.

use serde_json::Value;

use super::{Readiness, describe, stale_status, unseen};
use crate::json::Fields;

/// Each condition with its bad status.
const FAULTS: [(&str, &str); 5] = [
    ("Accepted", "False"),
    ("Accepted", "Unknown"),
    ("ResolvedRefs", "False"),
    ("Programmed", "False"),
    ("Conflicted", "True"),
];

/// `None` if the object is no route and no policy, and has no listener at fault.
pub(super) fn readiness(object: &Value) -> Option<Readiness> {
    let listeners = object.items("status.listeners").iter();
    let of_listeners = listeners.filter_map(|listener| {
        fault(object, listener, &format!("the listener {}", listener.text("name")))
    });
    let ancestors = object.items("status.ancestors");
    let of_ancestors = ancestors.iter().filter_map(|ancestor| {
        // A policy names no ancestor, so an entry that lags may be one that nobody has removed.
        let is_current = generation(ancestor) == ancestors.iter().map(generation).max()?;
        fault(object, ancestor, &name(&ancestor["ancestorRef"])).filter(|_| is_current)
    });
    let parents = object.items("spec.parentRefs");
    let entries = parents.iter().map(|parent| (parent, entry_for(object, parent)));
    let of_parents =
        entries.clone().filter_map(|(parent, entry)| fault(object, entry?, &name(parent)));
    let unanswered = entries
        .filter(|(_, entry)| entry.is_none())
        .map(|(parent, _)| Readiness::Assumed(format!("{} has not reported on it", name(parent))));
    let is_attached = !ancestors.is_empty() || !object.items("status.parents").is_empty();
    let fault = of_listeners.chain(of_ancestors).chain(of_parents).next();
    fault.or_else(|| unanswered.chain([Readiness::Ready]).next().filter(|_| is_attached))
}

fn fault(object: &Value, entry: &Value, whose: &str) -> Option<Readiness> {
    let conditions = entry.items("conditions");
    if !conditions.is_empty()
        && conditions.iter().all(|condition| stale_status(object, condition).is_some())
    {
        return Some(unseen());
    }
    let condition = FAULTS.iter().find_map(|(type_, status)| {
        conditions
            .iter()
            .find(|condition| condition["type"] == *type_ && condition["status"] == *status)
    })?;
    Some(Readiness::Waiting(format!("for {whose}, {}", describe(condition))))
}

fn generation(entry: &Value) -> i64 {
    entry
        .items("conditions")
        .iter()
        .map(|condition| condition.count("observedGeneration"))
        .max()
        .unwrap_or(0)
}

/// The latest entry in a route's status for `parent`. There may be several, since a controller that
/// was uninstalled leaves its entries behind.
fn entry_for<'a>(route: &'a Value, parent: &Value) -> Option<&'a Value> {
    let identity = |reference: &Value| {
        let namespace = reference["namespace"].as_str().unwrap_or(route.text("metadata.namespace"));
        (name(reference), namespace.to_owned(), reference.text("sectionName").to_owned())
    };
    let entries = route.items("status.parents").iter();
    entries
        .filter(|entry| identity(&entry["parentRef"]) == identity(parent))
        .max_by_key(|entry| generation(entry))
}

fn name(reference: &Value) -> String {
    format!("{} {}", reference["kind"].as_str().unwrap_or("Gateway"), reference.text("name"))
}
