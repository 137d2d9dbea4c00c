//! Workloads that do not replace their Pods when their template changes.
//!
//! Such a workload is ready while its Pods run the old version, so plans and statuses say so.

use serde::Serialize;
use serde_json::Value;

use crate::json::Fields;

/// The words that every note on held Pods has, and no other note. A stored status keeps only the
/// note's text, so the note is recognised by them.
const NOTE: &str = "of an earlier template will stay until";

/// What keeps a Deployment, a StatefulSet or a DaemonSet from replacing its Pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub enum PodHold {
    /// The workload's `updateStrategy` is `OnDelete`.
    OnDelete,
    /// A StatefulSet updates only the Pods from its partition on.
    Partition,
    /// A Deployment has `spec.paused`.
    Paused,
}

fn partition(workload: &Value) -> i64 {
    workload.count("spec.updateStrategy.rollingUpdate.partition")
}

/// How many of a workload's Pods are not of its template, by its status.
fn outdated(workload: &Value) -> i64 {
    let status = &workload["status"];
    let running = status.count("replicas").max(status.count("currentNumberScheduled"));
    running
        .saturating_sub(status.count("updatedReplicas").max(status.count("updatedNumberScheduled")))
}

impl PodHold {
    pub fn of(workload: &Value) -> Option<Self> {
        if workload.text("spec.updateStrategy.type") == "OnDelete" {
            Some(Self::OnDelete)
        } else if *workload.at("spec.paused") == true {
            Some(Self::Paused)
        } else {
            (partition(workload) > 0).then_some(Self::Partition)
        }
    }

    /// Completes "its Pods stay until".
    pub fn until(self) -> &'static str {
        match self {
            Self::OnDelete => "they are deleted (updateStrategy is OnDelete)",
            Self::Partition => "the partition is lowered",
            Self::Paused => "spec.paused is taken off",
        }
    }

    /// How many Pods a workload replaces by itself when its template changes.
    fn replaced(workload: &Value) -> i64 {
        match Self::of(workload) {
            None => i64::MAX,
            Some(Self::Partition) => {
                let replicas = workload.at("spec.replicas").as_i64().unwrap_or(1);
                replicas.saturating_sub(partition(workload))
            }
            Some(Self::OnDelete | Self::Paused) => 0,
        }
    }

    /// Whether a change of this workload's template replaces any Pod.
    pub fn replaces_any(workload: &Value) -> bool {
        Self::replaced(workload) > 0
    }

    /// Whether a change lets go of Pods that were held at an earlier template, so that they restart.
    pub fn is_lifted(live: &Value, changed: &Value) -> bool {
        let is_looser = match (Self::of(live), Self::of(changed)) {
            (None, _) => false,
            (Some(Self::Partition), Some(Self::Partition)) => partition(changed) < partition(live),
            (Some(_), _) => true,
        };
        is_looser && outdated(live) > 0 && Self::replaces_any(changed)
    }

    /// What to say of a live workload, if it has Pods that it will not update.
    pub(crate) fn note(workload: &Value) -> Option<String> {
        let until = Self::of(workload)?.until();
        let count = Some(outdated(workload)).filter(|count| *count > 0)?;
        Some(format!("Pods {NOTE} {until}. It has {count} of them"))
    }

    /// Whether a message in a status is such a note, or has one among others.
    pub fn is_noted_in(message: &str) -> bool {
        message.contains(NOTE)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn partitioned(partition: u8, updated: u8) -> Value {
        let strategy = json!({"rollingUpdate": {"partition": partition}});
        json!({"spec": {"replicas": 3, "updateStrategy": strategy}, "status": {"replicas": 3, "updatedReplicas": updated}})
    }

    #[test]
    fn only_pods_that_will_not_be_updated_get_a_note() {
        let daemons = |updated: u8| json!({"spec": {"updateStrategy": {"type": "OnDelete"}}, "status": {"currentNumberScheduled": 2, "updatedNumberScheduled": updated}});
        let paused = json!({"spec": {"paused": true}, "status": {"replicas": 1}});
        for (workload, ending) in [
            (daemons(0), "they are deleted (updateStrategy is OnDelete). It has 2 of them"),
            (partitioned(1, 2), "the partition is lowered. It has 1 of them"),
            (paused, "spec.paused is taken off. It has 1 of them"),
        ] {
            let note = PodHold::note(&workload).unwrap();
            assert!(note.ends_with(ending) && PodHold::is_noted_in(&note), "{note}");
        }
        for workload in [daemons(2), partitioned(1, 3), partitioned(0, 1)] {
            assert_eq!(PodHold::note(&workload), None);
        }
    }

    #[test]
    fn a_partition_replaces_the_pods_from_it_on_and_lowering_it_restarts_old_ones() {
        assert!(PodHold::replaces_any(&partitioned(2, 3)));
        assert!(!PodHold::replaces_any(&partitioned(3, 3)));
        assert!(PodHold::is_lifted(&partitioned(2, 1), &partitioned(1, 1)));
        assert!(PodHold::is_lifted(&partitioned(2, 1), &partitioned(0, 1)));
        assert!(!PodHold::is_lifted(&partitioned(2, 1), &partitioned(2, 1)));
        assert!(!PodHold::is_lifted(&partitioned(2, 3), &partitioned(0, 3)));
    }
}
