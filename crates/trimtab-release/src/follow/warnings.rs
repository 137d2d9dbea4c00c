//! What the API server has said of a controller's writes, which reaches a command only as events.

use k8s_openapi::api::core::v1::Event;
use trimtab_client::api::{Collection, Query};
use trimtab_driver::Shared;
use trimtab_rollout::{identity::ReleaseId, names::OBJECT_WARNING};

/// The server's warnings about the newest revision. `None` if they cannot be read.
pub(crate) async fn of_controller(shared: &Shared, id: &ReleaseId) -> Option<Vec<String>> {
    let records = shared.store.records(id).ok()?;
    let (subject, lead) = (records.subject()?, format!("{}: ", records.current()?.name()));
    let events = Collection::of::<Event>(subject.namespace.as_deref().or(Some("default")));
    let selector = format!("involvedObject.uid={},reason={OBJECT_WARNING}", subject.uid?);
    let (events, _) = Query::new(events).fields(selector).list(&shared.client).await.ok()?;
    let messages = events.iter().filter_map(|event| event.decode::<Event>().ok()?.message);
    Some(messages.filter_map(|message| Some(message.strip_prefix(&lead)?.to_owned())).collect())
}
