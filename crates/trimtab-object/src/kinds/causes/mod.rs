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

/// From the least telling to the most.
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
    /// It is being seen to, or may be no problem at all.
    Open,
    /// Healthy Pods go through this too, for a while.
    MayPass,
    /// It passes only if something else changes.
    Poor,
    /// Waiting cannot help.
    Hopeless,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub trouble: Trouble,
    pub outlook: Outlook,
    /// In our words and the control plane's, so it may be stored.
    pub summary: String,
    /// What a probe, a runtime or an operator has said. It may hold secrets.
    pub output: Option<String>,
    pub log: Option<Log>,
}

/// The log that may say more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    pub container: String,
    /// Whether it is that of the run before the latest.
    pub previous: bool,
}

impl Problem {
    fn new(trouble: Trouble, outlook: Outlook, summary: String) -> Self {
        Self { trouble, outlook, summary, output: None, log: None }
    }

    fn with_output(self, output: &str) -> Self {
        Self { output: Some(output.trim().to_owned()).filter(|it| !it.is_empty()), ..self }
    }
}

/// The latest warning among an object's events.
pub fn last_warning(events: &[Value]) -> Option<Problem> {
    let event = latest(events, |it| it["type"] == "Warning")?;
    let summary = format!("its latest warning is {}", event.text("reason"));
    Some(Problem::new(Trouble::Warning, Outlook::Open, summary).with_output(event.text("message")))
}

fn time(object: &Value, path: &str) -> Option<Timestamp> {
    object.text(path).parse().ok()
}

/// The kubelet and the scheduler use different versions of the events' API.
pub fn last_seen(event: &Value) -> Option<Timestamp> {
    ["lastTimestamp", "series.lastObservedTime", "eventTime"].iter().find_map(|it| time(event, it))
}

fn latest(events: &[Value], is_wanted: impl Fn(&Value) -> bool) -> Option<&Value> {
    events.iter().filter(|it| is_wanted(it)).max_by_key(|it| last_seen(it))
}

fn has_reason(event: &Value, reasons: &[&str]) -> bool {
    reasons.contains(&event.text("reason"))
}
