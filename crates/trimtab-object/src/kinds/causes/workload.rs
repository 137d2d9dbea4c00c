//! Which Pods are a workload's, which of them are new, and why some are missing.

use k8s_openapi::api::apps::v1::ReplicaSet;
use serde_json::Value;

use super::{Outlook, Problem, Trouble, has_reason, last_seen, latest, time};
use crate::{
    json::Fields,
    kinds::{
        Related,
        replicas::{self, pods_of},
    },
};

const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";

/// Where a Deployment's ReplicaSets are listed. Other kinds own their Pods themselves.
pub fn replica_sets_of(workload: &Value) -> Option<Related> {
    let labels = pods_of(workload).filter(|_| workload["kind"] == "Deployment")?.labels;
    Some(Related {
        labels,
        ..Related::all::<ReplicaSet>(workload.at("metadata.namespace").as_str())
    })
}

/// Which of its workload's templates a Pod was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Template {
    Earlier,
    /// The workload's controller has not said yet, or its ReplicaSets cannot be read.
    Unknown,
    Current,
}

/// A workload or a Pod, and what its selector selects.
pub struct Family {
    pub workload: Value,
    /// `None` if the workload has no ReplicaSets, or they cannot be read.
    pub replica_sets: Option<Vec<Value>>,
    pub pods: Vec<Value>,
}

fn is_owned_by(object: &Value, owner: &Value) -> bool {
    let owners = object.items("metadata.ownerReferences");
    owners.iter().any(|reference| reference["uid"] == *owner.at("metadata.uid"))
}

impl Family {
    /// The workload's Pods that are neither ready nor being deleted, the newest first.
    pub fn unready_pods(&self) -> Vec<(&Value, Template)> {
        let mut pods = self.own_pods();
        let newest = pods.first().map(|(pod, _)| pod.text("metadata.uid"));
        pods.retain(|(pod, _)| match pod.text("status.phase") {
            // A failed Pod stays after another has taken its place, so only the newest counts.
            "Failed" => newest == Some(pod.text("metadata.uid")),
            "Succeeded" => false,
            _ => pod.condition("Ready")["status"] != "True",
        });
        pods.retain(|(pod, _)| pod.at("metadata.deletionTimestamp").is_null());
        pods
    }

    /// The Pods that the workload owns, the newest first. A selector often selects other Pods too,
    /// such as those of a chart's Jobs.
    pub fn own_pods(&self) -> Vec<(&Value, Template)> {
        let mut pods =
            Vec::from_iter(self.pods.iter().filter_map(|pod| Some((pod, self.template(pod)?))));
        pods.sort_by_key(|(pod, _)| std::cmp::Reverse(time(pod, "metadata.creationTimestamp")));
        pods
    }

    /// `None` if the Pod is not the workload's.
    fn template(&self, pod: &Value) -> Option<Template> {
        let workload = &self.workload;
        let is_current = match (workload.text("kind"), &self.replica_sets) {
            ("Pod", _) => return Some(Template::Current),
            ("Deployment", None) => return Some(Template::Unknown),
            ("Deployment", Some(sets)) => {
                let set =
                    sets.iter().find(|set| is_owned_by(pod, set) && is_owned_by(set, workload))?;
                self.current_set() == Some(set)
            }
            _ if !is_owned_by(pod, workload) => return None,
            ("StatefulSet", _) => {
                pod.label("controller-revision-hash")
                    == Some(workload.text("status.updateRevision"))
            }
            ("DaemonSet", _) => {
                pod.label("pod-template-generation")
                    == workload.annotation("deprecated.daemonset.template.generation")
            }
            _ => return Some(Template::Current),
        };
        Some(match is_current {
            _ if !replicas::is_seen(workload) => Template::Unknown,
            true => Template::Current,
            false => Template::Earlier,
        })
    }

    fn current_set(&self) -> Option<&Value> {
        let own = self.replica_sets.iter().flatten().filter(|set| is_owned_by(set, &self.workload));
        own.max_by_key(|set| {
            set.annotation(DEPLOYMENT_REVISION).and_then(|revision| revision.parse::<u64>().ok())
        })
    }

    /// Whether the workload has fewer Pods than it wants, so that its events may say why.
    pub fn lacks_pods(&self) -> bool {
        let mut pods = self.own_pods();
        pods.retain(|(pod, _)| !matches!(pod.text("status.phase"), "Succeeded" | "Failed"));
        let wanted = replicas::wanted_pods(&self.workload);
        usize::try_from(wanted).is_ok_and(|wanted| pods.len() < wanted)
    }

    /// Why the API server refuses the workload's next Pod. `events` are the workload's.
    pub fn refusal(&self, events: &[Value]) -> Option<Problem> {
        let message = match self.workload.text("kind") {
            "Deployment" | "ReplicaSet" | "ReplicationController" => {
                let failure =
                    self.current_set().unwrap_or(&self.workload).condition("ReplicaFailure");
                Some(failure).filter(|condition| condition["status"] == "True")?.text("message")
            }
            _ => {
                let event = latest(events, |event| has_reason(event, &["FailedCreate"]))?;
                let newest = self
                    .own_pods()
                    .first()
                    .and_then(|(pod, _)| time(pod, "metadata.creationTimestamp"));
                Some(event)
                    .filter(|event| last_seen(event) >= newest && self.lacks_pods())?
                    .text("message")
            }
        };
        // Drop the start of the message: it names a Pod that was never made, and differs with each
        // try.
        let why = message.split_once("is forbidden: ").map_or(message, |(_, why)| why);
        Some(Problem::new(
            Trouble::Creation,
            Outlook::MayPass,
            format!("a Pod cannot be created: {why}"),
        ))
    }

    /// The problem to report when the quota that refused a Pod has changed since. No controller
    /// watches for that change, so the workload waits for its next retry.
    pub fn awaits_retry(&self, quota: &Quota<'_>) -> Problem {
        let refused = self.current_set().unwrap_or(&self.workload);
        let kind = if self.current_set().is_some() { "ReplicaSet" } else { refused.text("kind") };
        let summary = format!(
            "the quota {} refused a Pod, and has changed since. The {kind} tries again after a delay \
             that grows to 17 minutes. To have it try now: kubectl annotate --overwrite -n {} {}/{} retry=$RANDOM",
            quota.name,
            refused.text("metadata.namespace"),
            kind.to_lowercase(),
            refused.text("metadata.name"),
        );
        Problem::new(Trouble::Creation, Outlook::Open, summary)
    }

    /// The name of the first Pod that a StatefulSet lacks.
    pub fn missing_pod(&self) -> Option<String> {
        let set = Some(&self.workload).filter(|workload| workload["kind"] == "StatefulSet")?;
        let ordinals =
            (0..replicas::wanted_pods(set)).map(|index| index + set.count("spec.ordinals.start"));
        let mut names = ordinals.map(|ordinal| format!("{}-{ordinal}", set.text("metadata.name")));
        names.find(|name| !self.pods.iter().any(|pod| pod.text("metadata.name") == name))
    }

    /// The problem of a StatefulSet whose [missing Pod](Self::missing_pod) has the name of `pod`.
    pub fn name_taken_by(&self, pod: &Value) -> Option<Problem> {
        let (name, namespace) = (pod.text("metadata.name"), pod.text("metadata.namespace"));
        let stays =
            pod.at("metadata.deletionTimestamp").is_null() && !is_owned_by(pod, &self.workload);
        let summary = format!(
            "Pod {name} is in the way: it has a name that the StatefulSet needs, and the selector does \
             not select it. Delete it: kubectl delete pod -n {namespace} {name}"
        );
        stays.then(|| Problem::new(Trouble::NameTaken, Outlook::Poor, summary))
    }
}

/// What the API server says of a quota when it refuses an object.
#[derive(Debug, PartialEq, Eq)]
pub struct Quota<'a> {
    pub name: &'a str,
    /// Each a list such as `pods=1,requests.cpu=2`.
    used: &'a str,
    limited: &'a str,
}

impl<'a> Quota<'a> {
    pub fn in_message(message: &'a str) -> Option<Self> {
        let (name, rest) = message.split_once("exceeded quota: ")?.1.split_once(", requested: ")?;
        let (used, limited) = rest.split_once(", used: ")?.1.split_once(", limited: ")?;
        Some(Self { name, used, limited: limited.split_whitespace().next()? })
    }

    pub fn problem(&self) -> Problem {
        let summary = format!("the quota {} has no room for it", self.name);
        Problem::new(Trouble::Creation, Outlook::MayPass, summary)
    }

    /// Whether the refusal is out of date, by the live ResourceQuota or null.
    pub fn has_changed(&self, live: &Value) -> bool {
        [("used", self.used), ("hard", self.limited)].iter().any(|(field, amounts)| {
            let mut amounts = amounts.split(',').filter_map(|pair| pair.split_once('='));
            amounts.any(|(resource, amount)| live["status"][field][resource] != amount)
        })
    }
}
