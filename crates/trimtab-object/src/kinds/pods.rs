//! Whether a Pod is ready, and how it has ended.

use serde_json::Value;

use super::{
    Ending, Readiness,
    causes::{Outlook, Problem, of_pod},
};
use crate::json::Fields;

pub(super) fn ending(pod: &Value) -> Option<Ending> {
    match pod.text("status.phase") {
        "Succeeded" => Some(Ok(())),
        "Failed" => Some(Err(
            of_pod(pod, &[], &[]).map_or("it failed".to_owned(), |problem| problem.summary)
        )),
        _ => None,
    }
}

/// Whether a container of the Pod runs, and none is kept from starting.
pub fn is_at_work(pod: &Value) -> bool {
    let containers = || {
        pod.items("status.initContainerStatuses")
            .iter()
            .chain(pod.items("status.containerStatuses"))
    };
    let is_stuck = |container: &Value| {
        !matches!(
            container.text("state.waiting.reason"),
            "" | "PodInitializing" | "ContainerCreating"
        )
    };
    let has_started = pod.text("status.phase") == "Running"
        || containers().any(|container| container.at("state.running").is_object());
    has_started && !containers().any(is_stuck)
}

pub(super) fn readiness(pod: &Value) -> Readiness {
    match (ending(pod), of_pod(pod, &[], &[])) {
        (Some(Ok(())), _) => Readiness::Ready,
        (Some(Err(cause)), _) => Readiness::Failed(cause),
        _ if pod.condition("Ready")["status"] == "True" => Readiness::Ready,
        _ if !pod.items("spec.schedulingGates").is_empty() => {
            Readiness::Excused("it has scheduling gates".to_owned())
        }
        (_, Some(Problem { summary, outlook: Outlook::Hopeless, .. })) => {
            Readiness::Failed(summary)
        }
        (_, Some(Problem { summary, .. })) => Readiness::Waiting(summary),
        _ => Readiness::Waiting(format!("{}, and not ready", pod.text("status.phase"))),
    }
}
