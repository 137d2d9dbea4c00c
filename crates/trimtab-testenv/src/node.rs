//! A stand-in for a kubelet. It runs no container: it only writes Pod statuses and events.
//!
//! Pods get no IP address, so that no Service ever has an endpoint for the API server to dial.

mod reports;

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::Patch,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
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
    /// Its containers have exited with code 1, and are about to be restarted.
    Crashed,
    /// Its containers have been restarted twice, and wait for the next time.
    CrashLoop,
    /// Its containers have been restarted twice, and are running for the moment.
    Restarted,
    /// Like `CrashLoop`, for its init containers.
    InitCrashLoop,
    /// Like `CrashLoop`, for want of memory.
    OutOfMemory,
    /// Like `Restarted`, because of a liveness probe.
    KilledByProbe,
    /// Its images cannot be pulled.
    ImageMissing,
    /// Its images lack the command.
    CommandMissing,
    /// The Secret of its first variable lacks the key.
    KeyMissing,
    /// The Secret of its first volume does not exist.
    VolumeMissing,
    /// No node has enough CPU for it.
    Unschedulable,
    /// It cannot be scheduled until its claims are bound.
    ClaimUnbound,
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
    /// An annotation for Pods. The node serves no logs, but gives this text as the termination
    /// message of each container that ends.
    pub const OUTPUT: &str = "testenv.trimtab.dev/output";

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
        let Some(reports::Report { status, events }) = reports::next(&pod, rule(&pod)) else {
            continue;
        };
        let namespace = pod.namespace().unwrap_or_default();
        // Events go first, so that whoever has seen the status finds them. A kubelet may lose some
        // too.
        for event in events.into_iter().filter_map(|event| serde_json::from_value(event).ok()) {
            let api = Api::<Event>::namespaced(client.clone(), &namespace);
            drop(api.create(&Default::default(), &event).await);
        }
        let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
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
