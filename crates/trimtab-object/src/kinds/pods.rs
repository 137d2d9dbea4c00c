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
