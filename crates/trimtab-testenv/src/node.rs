//! A stand-in for a kubelet. It runs no container: it only writes Pod statuses.
//!
//! Pods get no IP address, so that no Service ever has an endpoint for the API server to dial.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    api::Patch,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinHandle};

/// What a [`SimulatedNode`] reports of a Pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PodState {
    /// Not started. The node leaves it alone.
    Pending,
    /// Running and ready.
    Ready,
    /// Running, and failing its readiness probe.
    NotReady,
    /// Finished with exit code 0. This is final.
    Succeeded,
    /// Finished with exit code 1. This is final.
    Failed,
}

impl PodState {
    /// What a healthy Pod does: it finishes if it is meant to, and otherwise becomes ready.
    pub fn healthy(pod: &Pod) -> Self {
        match pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()) {
            Some("Never" | "OnFailure") => Self::Succeeded,
            _ => Self::Ready,
        }
    }

    /// The Pod's `status.message`: it says that the status is simulated, and which one it is.
    fn message(self) -> String {
        format!("{self:?}, as reported by a simulated node. No container ran.")
    }
}

type Rule = Arc<dyn Fn(&Pod) -> PodState + Send + Sync>;

/// Writes the status of Pods by a rule, until it is dropped.
pub struct SimulatedNode {
    rule: watch::Sender<Rule>,
    task: JoinHandle<()>,
}

impl SimulatedNode {
    /// Looks after the Pods that `pods` reaches: those of one namespace, or all.
    pub fn start(pods: Api<Pod>, rule: impl Fn(&Pod) -> PodState + Send + Sync + 'static) -> Self {
        let (rule, mut rules) = watch::channel::<Rule>(Arc::new(rule));
        let task = tokio::spawn(async move {
            loop {
                let rule = rules.borrow_and_update().clone();
                tokio::select! {
                    _ = rules.changed() => {}
                    () = follow(&pods, rule) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Self { rule, task }
    }

    /// Changes the rule, for the Pods that exist too.
    pub fn set(&self, rule: impl Fn(&Pod) -> PodState + Send + Sync + 'static) {
        self.rule.send_replace(Arc::new(rule));
    }
}

impl Drop for SimulatedNode {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Returns on an error, so that the caller lists again and misses no Pod.
async fn follow(pods: &Api<Pod>, rule: Rule) {
    let client: Client = pods.clone().into_client();
    let mut events = pin!(watcher(pods.clone(), Default::default()).applied_objects());
    while let Some(Ok(pod)) = events.next().await {
        let Some(status) = next_status(&pod, rule(&pod)) else { continue };
        let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        let patch =
            json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status});
        match pods.patch_status(&pod.name_any(), &Default::default(), &Patch::Merge(patch)).await {
            // The Pod has changed or gone, and the watch will say so.
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
            Err(_) => return,
            Ok(_) => {}
        }
    }
}

fn next_status(pod: &Pod, state: PodState) -> Option<Value> {
    let status = pod.status.as_ref()?;
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"))
        || status.message == Some(state.message())
    {
        return None;
    }
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let exited = |code| json!({"terminated": {"exitCode": code, "startedAt": now, "finishedAt": now, "message": state.message()}});
    let (phase, container_state) = match state {
        PodState::Pending => return None,
        PodState::Ready | PodState::NotReady => ("Running", json!({"running": {"startedAt": now}})),
        PodState::Succeeded => ("Succeeded", exited(0)),
        PodState::Failed => ("Failed", exited(1)),
    };
    let ready = state == PodState::Ready;
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": ready,
            "restartCount": 0,
            "state": container_state,
        })
    });
    let conditions = ["Ready", "ContainersReady"].map(|name| {
        json!({"type": name, "status": if ready { "True" } else { "False" }, "lastTransitionTime": now})
    });
    Some(json!({
        "phase": phase,
        "message": state.message(),
        "conditions": conditions,
        "containerStatuses": containers.collect::<Vec<_>>(),
    }))
}
