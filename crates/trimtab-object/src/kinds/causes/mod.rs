//! Why a workload does not come up, from its Pods, its claims and their events.
//!
//! Several things are often true at once: a container that crashes also fails its probe, and backs
//! off. So each [`Problem`] has a rank, and the most telling wins, not the newest.

mod pod;
#[cfg(test)]
mod tests;
mod workload;

use jiff::Timestamp;
pub use pod::{Claim, of_claim, of_pod, secrets_of, unscheduled_claims};
use serde_json::Value;
pub use workload::{Family, Quota, Template, replica_sets_of};

use super::explain;
use crate::json::Fields;

/// The type of a problem. The variants run from the least telling to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// A warning that no rule here knows.
    Warning,
    /// The Pod was evicted, or has passed its deadline.
    Ended,
    /// A container runs, and its readiness or startup probe fails.
    Probe,
    /// A container has been restarted, and the kubelet has not said why yet.
    Restart,
    Scheduling,
    /// The API server refuses to create a Pod.
    Creation,
    /// A Pod that is not the workload's has a name that it needs.
    NameTaken,
    Claim,
    /// A volume, the network or a container cannot be set up.
    Setup,
    Image,
    /// A Secret, a ConfigMap or a key is missing.
    Reference,
    Exit,
    /// The kubelet kills a container, since its liveness or startup probe fails.
    Killed,
    OutOfMemory,
}

/// What waiting may do for a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    /// The cluster is dealing with the problem, or it may be no problem at all.
    Open,
    /// Healthy Pods go through this too, for a while.
    MayPass,
    /// The problem passes only if something else changes.
    Poor,
    /// Waiting cannot help.
    Hopeless,
}

/// One thing that keeps a workload, a Pod or a claim from being ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub trouble: Trouble,
    pub outlook: Outlook,
    /// Holds only trimtab's words and the control plane's, so it may be stored in a status.
    pub summary: String,
    /// What a probe, a runtime or an operator has said. It may hold secrets.
    pub output: Option<String>,
    pub log: Option<Log>,
}

/// The log that may say more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    pub container: String,
    /// Whether to read the log of the container's previous run, as `kubectl logs --previous` does.
    pub previous: bool,
}

impl Problem {
    fn new(trouble: Trouble, outlook: Outlook, summary: String) -> Self {
        Self { trouble, outlook, summary, output: None, log: None }
    }

    fn with_output(self, output: &str) -> Self {
        Self { output: Some(output.trim().to_owned()).filter(|text| !text.is_empty()), ..self }
    }
}

/// The latest warning among an object's events.
pub fn last_warning(events: &[Value]) -> Option<Problem> {
    let event = latest(events, |event| event["type"] == "Warning")?;
    let summary = format!("its latest warning is {}", event.text("reason"));
    Some(Problem::new(Trouble::Warning, Outlook::Open, summary).with_output(event.text("message")))
}

fn time(object: &Value, path: &str) -> Option<Timestamp> {
    object.text(path).parse().ok()
}

/// When an event last occurred. The kubelet and the scheduler use different versions of the events'
/// API, and so different fields.
pub fn last_seen(event: &Value) -> Option<Timestamp> {
    ["lastTimestamp", "series.lastObservedTime", "eventTime"]
        .iter()
        .find_map(|path| time(event, path))
}

fn latest(events: &[Value], is_wanted: impl Fn(&Value) -> bool) -> Option<&Value> {
    events.iter().filter(|event| is_wanted(event)).max_by_key(|event| last_seen(event))
}

fn has_reason(event: &Value, reasons: &[&str]) -> bool {
    reasons.contains(&event.text("reason"))
}
