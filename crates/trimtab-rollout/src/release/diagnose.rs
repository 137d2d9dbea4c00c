//! Why an object is not ready, from its Pods and events.
//!
//! This is read with the user's own rights and stored nowhere, since a log may hold secrets.

use k8s_openapi::api::core::v1::{Event, Pod};
use serde_json::Value;
use trimtab_kit::{
    api::{Collection, Query},
    conditions::shorten,
};
use trimtab_object::{
    json::Fields,
    key::{GroupKind, split_api_version},
    kinds::{self, PodProblem},
};

use super::{Cause, ObjectName, Status};
use crate::{
    api::PhaseStatus,
    driver::{Shared, list_related},
};

const OBJECTS: usize = 5;
const LOG_LINES: usize = 15;
/// What a line of a log may take on average.
const LINE_BYTES: usize = 273;

/// A cause that cannot be read is left out.
pub(super) async fn causes(shared: &Shared, status: &Status) -> Vec<Cause> {
    // In a teardown, the last revision has the hooks.
    let phases = status
        .newest()
        .or(status.revisions.last())
        .into_iter()
        .flat_map(|revision| &revision.phases)
        .filter(|phase| phase.status != PhaseStatus::Pending);
    let blocking =
        phases.flat_map(|phase| &phase.object_details).filter(|it| it.blocking).take(OBJECTS);
    let causes =
        futures::future::join_all(blocking.map(|detail| cause(shared, detail.into()))).await;
    causes.into_iter().flatten().collect()
}

/// The Pods of a workload, or the object itself if it is one.
pub(super) async fn pods(shared: &Shared, object: &Value) -> Vec<Value> {
    let rules = kinds::of(&GroupKind::of(object));
    match kinds::pods_of(object).filter(|_| rules.pod_labels(object).is_some()) {
        Some(related) => list_related(&shared.client, &related, None).await.unwrap_or_default(),
        None => Vec::from_iter((!object.at("spec.containers").is_null()).then(|| object.clone())),
    }
}

async fn cause(shared: &Shared, name: ObjectName) -> Option<Cause> {
    let ((group, version), client) = (split_api_version(&name.api_version), &shared.client);
    let kind = GroupKind::new(group, &name.kind);
    let rules = kinds::of(&kind);
    rules.readiness?;
    let resource = shared.discovery.catalog(None).await.ok()?.get(&kind)?.nearest(version);
    let call = Collection::new(&resource, name.namespace.as_deref()).get(&name.name);
    let object: Value = call.send(client).await.ok()?.json().ok()?;
    let mut pods = pods(shared, &object).await;
    pods.retain(|pod| {
        pod.condition("Ready")["status"] != "True" && pod.at("metadata.deletionTimestamp").is_null()
    });
    pods.sort_by(|a, b| {
        b.text("metadata.creationTimestamp").cmp(a.text("metadata.creationTimestamp"))
    });

    if let Some((pod, PodProblem { cause, lasting, log })) =
        pods.iter().find_map(|pod| Some((pod, kinds::pod_problem(pod)?)))
    {
        let log = match log {
            Some((container, previous)) => tail(shared, pod, &container, previous, LOG_LINES).await,
            None => None,
        };
        // A Pod of an earlier template may be on its way out.
        let is_current = |pod: &Value| {
            trimtab_object::json::contains(pod.at("spec.containers"), &images(&object))
        };
        let text = format!("Pod {}: {cause}", pod.text("metadata.name"));
        return Some(Cause { object: name, text, log, is_lasting: lasting && is_current(pod) });
    }
    for subject in pods.first().into_iter().chain([&object]) {
        if let Some(text) = last_warning(shared, subject).await {
            return Some(Cause { object: name, text, log: None, is_lasting: false });
        }
    }
    None
}

fn images(workload: &Value) -> Value {
    let containers =
        [workload.items("spec.template.spec.containers"), workload.items("spec.containers")]
            .concat();
    containers.iter().map(|it| serde_json::json!({"image": it["image"]})).collect()
}

pub(super) async fn tail(
    shared: &Shared,
    pod: &Value,
    container: &str,
    previous: bool,
    lines: usize,
) -> Option<String> {
    let pods = Collection::of::<Pod>(Some(pod.text("metadata.namespace")));
    let call = pods.get(pod.text("metadata.name")).subresource("log").param("container", container);
    let call = call.param("tailLines", &lines.to_string()).param("previous", &previous.to_string());
    let log = call.send(&shared.client).await.map(|reply| reply.text()).unwrap_or_default();
    // The kubelet keeps a container's last words in its status, where they outlast the node.
    let statuses = pod
        .items("status.containerStatuses")
        .iter()
        .chain(pod.items("status.initContainerStatuses"));
    let states = statuses
        .filter(|status| status["name"] == container)
        .flat_map(|status| [&status["state"], &status["lastState"]]);
    let mut texts =
        [log.as_str()].into_iter().chain(states.map(|it| it.text("terminated.message")));
    texts
        .find(|text| !text.trim().is_empty())
        .map(|text| shorten(text.trim_end(), lines * LINE_BYTES))
}

async fn last_warning(shared: &Shared, object: &Value) -> Option<String> {
    let events =
        Collection::of::<Event>(object.at("metadata.namespace").as_str().or(Some("default")));
    let query = Query::new(events)
        .fields(format!("involvedObject.uid={},type=Warning", object.text("metadata.uid")));
    let (events, _) = query.list(&shared.client).await.ok()?;
    let events = events.iter().filter_map(|event| event.decode::<Value>().ok());
    let last =
        events.max_by_key(|it| it.text("lastTimestamp").max(it.text("eventTime")).to_owned())?;
    Some(format!("{}: {}", last.text("reason"), last.text("message")))
}
