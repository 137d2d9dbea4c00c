//! What keeps one Pod from being ready.

use serde_json::Value;

use super::{Log, Outlook, Problem, Trouble, explain, has_reason, last_seen, latest, time};
use crate::{
    json::Fields,
    key::Key,
    kinds::pod_spec::{runs_once, used_by},
};

/// The exit codes of a process that was asked to stop, or was killed.
const STOPPED: [i64; 3] = [0, 137, 143];

/// A claim, with its events.
pub struct Claim {
    pub object: Value,
    pub events: Vec<Value>,
}

/// The claims that may keep a Pod from being scheduled.
pub fn unscheduled_claims(pod: &Value) -> Vec<Key> {
    if !pod.text("spec.nodeName").is_empty() || !pod.items("status.containerStatuses").is_empty() {
        return Vec::new();
    }
    let mut claims = used_by(pod.clone());
    claims.retain(|key| &*key.kind().kind == "PersistentVolumeClaim");
    claims
}

/// The Secrets whose values a Pod's containers can read.
pub fn secrets_of(pod: &Value) -> Vec<Key> {
    let mut pod = pod.clone();
    crate::json::map_at(&mut pod, &["spec"]).remove("imagePullSecrets");
    let mut secrets = used_by(pod);
    secrets.retain(|key| &*key.kind().kind == "Secret");
    secrets.sort();
    secrets.dedup();
    secrets
}

/// The most telling problem. With no events and no claims, it is what the Pod's status shows.
pub fn of_pod(pod: &Value, events: &[Value], claims: &[Claim]) -> Option<Problem> {
    let lists = [("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")];
    let containers = lists.into_iter().flat_map(|(specs, statuses)| {
        pod["status"].items(statuses).iter().map(move |status| {
            let spec = pod["spec"].items(specs).iter().find(|spec| spec["name"] == status["name"]);
            let is_init = specs == "initContainers";
            Container { pod, spec: spec.unwrap_or(&Value::Null), status, is_init, events }
        })
    });
    let of_claims = claims.iter().filter_map(|claim| {
        let problem = of_claim(claim)?;
        let name = claim.object.text("metadata.name");
        let summary = problem.summary.replacen("it", &format!("its claim {name}"), 1);
        Some(Problem { summary, ..problem })
    });
    // An eviction kills the containers, so their exit codes say nothing.
    ended(pod).or_else(|| {
        let problems = containers.filter_map(|container| container.problem());
        let problems = problems.chain(of_claims).chain(setup(pod, events));
        // Of equals, the first container's wins.
        problems.chain(scheduling(pod, events)).rev().max_by_key(|problem| problem.trouble)
    })
}

/// Why a claim is not bound. `None` if it is bound, or waits for a Pod to use it.
pub fn of_claim(Claim { object, events }: &Claim) -> Option<Problem> {
    let waits = ["WaitForFirstConsumer", "WaitForPodScheduled"];
    let event =
        latest(events, |event| event["type"] == "Warning").or_else(|| latest(events, |_| true));
    let event = event
        .filter(|event| object.text("status.phase") == "Pending" && !has_reason(event, &waits))?;
    let summary = format!("it is not bound: {}", explain(event));
    Some(Problem::new(Trouble::Claim, Outlook::MayPass, summary))
}

fn ended(pod: &Value) -> Option<Problem> {
    let has_reason = pod.text("status.phase") == "Failed" && !pod.text("status.reason").is_empty();
    has_reason.then(|| Problem::new(Trouble::Ended, Outlook::MayPass, explain(&pod["status"])))
}

fn scheduling(pod: &Value, events: &[Value]) -> Option<Problem> {
    let condition =
        Some(pod.condition("PodScheduled")).filter(|condition| condition["status"] == "False")?;
    // A node is being added for it, or room is being made, or something else holds it on purpose.
    let is_seen_to =
        events.iter().any(|event| has_reason(event, &["TriggeredScaleUp", "Nominated"]))
            || !pod.text("status.nominatedNodeName").is_empty()
            || condition["reason"] == "SchedulingGated";
    let outlook = if is_seen_to { Outlook::Open } else { Outlook::MayPass };
    let summary = format!("it cannot be scheduled: {}", explain(condition));
    Some(Problem::new(Trouble::Scheduling, outlook, summary))
}

/// Only events tell why a Pod stays in `ContainerCreating`.
fn setup(pod: &Value, events: &[Value]) -> Option<Problem> {
    let failures = ["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"];
    let went_on = latest(events, |event| has_reason(event, &["Pulling", "Pulled", "Started"]));
    let is_current = |event: &Value| {
        has_reason(event, &failures)
            && went_on.is_none_or(|progress| last_seen(progress) < last_seen(event))
    };
    let is_reference = |event: &Value| {
        let message = event.text("message");
        let names_it = message.contains(" secret \"") || message.contains(" configmap \"");
        names_it && message.ends_with("not found") || message.contains("references non-existent")
    };
    if pod.text("status.phase") != "Pending" {
        return None;
    }
    Some(match latest(events, |event| is_current(event) && is_reference(event)) {
        Some(event) => Problem::new(Trouble::Reference, Outlook::Poor, explain(event)),
        None => {
            Problem::new(Trouble::Setup, Outlook::MayPass, explain(latest(events, is_current)?))
        }
    })
}

/// One run of a container.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Run {
    Latest,
    Previous,
}

struct Container<'a> {
    pod: &'a Value,
    spec: &'a Value,
    status: &'a Value,
    is_init: bool,
    /// The events of the whole Pod.
    events: &'a [Value],
}

impl Container<'_> {
    fn problem(&self) -> Option<Problem> {
        if self.status["ready"] == true {
            return None;
        }
        self.waiting().or_else(|| self.exit()).or_else(|| self.restart()).or_else(|| self.probe())
    }

    fn name(&self) -> String {
        let init = if self.is_init { "init " } else { "" };
        format!("{init}container {}", self.status.text("name"))
    }

    fn log(&self, run: Run) -> Option<Log> {
        let previous = run == Run::Previous;
        Some(Log { container: self.status.text("name").to_owned(), previous })
    }

    fn event(&self, reason: &str, text: &str) -> Option<&Value> {
        let path = format!("{{{}}}", self.status.text("name"));
        latest(self.events, |event| {
            event["reason"] == reason
                && event.text("message").contains(text)
                && event
                    .at("involvedObject.fieldPath")
                    .as_str()
                    .is_none_or(|field_path| field_path.ends_with(&path))
        })
    }

    /// What the probe of this name said when it last failed.
    fn probe_output(&self, probe: &str) -> Option<&str> {
        let lead = format!("{probe} probe failed:");
        self.event("Unhealthy", &lead)?.text("message").strip_prefix(&lead)
    }

    fn waiting(&self) -> Option<Problem> {
        let (name, waiting) = (self.name(), self.status.at("state.waiting"));
        let (reason, message) = (waiting.text("reason"), waiting.text("message"));
        let pull = |outlook, why: &str| {
            let image = self.spec["image"].as_str().unwrap_or(self.status.text("image"));
            let summary = format!("{name} cannot pull the image {image}: {reason}: {why}");
            Problem::new(Trouble::Image, outlook, summary)
        };
        Some(match reason {
            "" | "ContainerCreating" | "PodInitializing" | "CrashLoopBackOff" => return None,
            "InvalidImageName" | "ErrImageNeverPull" => pull(Outlook::Hopeless, message),
            "ErrImagePull" => pull(Outlook::Poor, message),
            "ImagePullBackOff" => {
                // An older kubelet gives the reason only in an event.
                let event = || self.event("Failed", "Failed to pull image");
                let why = message.split_once("ErrImagePull: ").map(|(_, why)| why);
                pull(Outlook::Poor, why.or_else(|| event()?["message"].as_str()).unwrap_or(message))
            }
            "CreateContainerConfigError" => {
                let summary = format!("{name} cannot be configured: {reason}: {message}");
                Problem::new(Trouble::Reference, Outlook::Poor, summary)
            }
            // A runtime may quote the command, with the values of its variables.
            _ => Problem::new(
                Trouble::Setup,
                Outlook::Poor,
                format!("{name} cannot start ({reason})"),
            )
            .with_output(message),
        })
    }

    fn exit(&self) -> Option<Problem> {
        let previous = self.status.at("state.terminated").is_null();
        let exit =
            self.status.at(if previous { "lastState.terminated" } else { "state.terminated" });
        let code = exit["exitCode"].as_i64()?;
        let is_meant_to_end =
            self.spec["restartPolicy"] != "Always" && (self.is_init || runs_once(self.pod));
        if code == 0 && is_meant_to_end {
            return None;
        }
        let (name, restart_note) = (self.name(), self.restart_note());
        let is_running = !self.status.at("state.running").is_null();
        // One crash, as for want of a database that was still starting, may be the only one.
        let is_retrying = is_running && self.status.count("restartCount") < 2;
        let outlook = if is_retrying { Outlook::MayPass } else { Outlook::Poor };
        let problem = |trouble, summary| Problem {
            log: self.log(if previous { Run::Previous } else { Run::Latest }),
            ..Problem::new(trouble, outlook, summary)
        };
        Some(match (exit.text("reason"), self.fatal_probe(exit)) {
            ("OOMKilled", _) => {
                let limit = self.spec.at("resources.limits.memory").as_str();
                let limit =
                    limit.map(|memory| format!(" at its limit of {memory}")).unwrap_or_default();
                let summary = format!(
                    "{name} ran out of memory{limit} (OOMKilled), and exited with code {code}{restart_note}"
                );
                problem(Trouble::OutOfMemory, summary)
            }
            ("StartError", _) => Problem::new(
                Trouble::Setup,
                Outlook::Poor,
                format!("{name} cannot start (StartError)"),
            )
            .with_output(exit.text("message")),
            (_, Some(probe)) => {
                let lower = probe.to_lowercase();
                let summary = format!(
                    "{name} exited with code {code}{restart_note}. It was killed because its {lower} probe failed"
                );
                problem(Trouble::Killed, summary)
                    .with_output(self.probe_output(probe).unwrap_or_default())
            }
            ("" | "Error", None) => {
                problem(Trouble::Exit, format!("{name} exited with code {code}{restart_note}"))
            }
            (reason, None) => problem(
                Trouble::Exit,
                format!("{name} exited with code {code} ({reason}){restart_note}"),
            ),
        })
    }

    fn restart_note(&self) -> String {
        let restarts = match self.status.count("restartCount") {
            0 => String::new(),
            1 => ", after 1 restart".to_owned(),
            count => format!(", after {count} restarts"),
        };
        match self.status.text("state.waiting.reason") {
            "" => restarts,
            reason => format!("{restarts} ({reason})"),
        }
    }

    /// The probe for whose failure the kubelet has ended this run.
    fn fatal_probe(&self, exit: &Value) -> Option<&'static str> {
        ["Liveness", "Startup"].into_iter().find(|probe| {
            let killing = self.event("Killing", &format!("failed {} probe", probe.to_lowercase()));
            // The kubelet drops events that come too often, so that of an earlier run counts too.
            killing.is_some_and(|event| {
                STOPPED.contains(&exit.count("exitCode"))
                    || last_seen(event) >= time(exit, "startedAt")
            })
        })
    }

    /// The problem of a restarted container whose last exit is unknown. The kubelet sometimes
    /// forgets how a run ended.
    fn restart(&self) -> Option<Problem> {
        let is_backing_off = self.status.text("state.waiting.reason") == "CrashLoopBackOff";
        let is_running = !self.status.at("state.running").is_null();
        (is_backing_off || is_running && self.status.count("restartCount") > 0).then(|| {
            let summary = format!("{} is not ready{}", self.name(), self.restart_note());
            let outlook = if is_backing_off { Outlook::Poor } else { Outlook::MayPass };
            Problem {
                log: self.log(Run::Previous),
                ..Problem::new(Trouble::Restart, outlook, summary)
            }
        })
    }

    fn probe(&self) -> Option<Problem> {
        self.status.at("state.running").as_object()?;
        // A startup probe is expected to fail, until the time that it grants is up.
        let is_starting = self.status["started"] == false && self.spec["startupProbe"].is_object();
        let (probe, outlook) = match is_starting {
            true => ("Startup", Outlook::Open),
            false => ("Readiness", Outlook::MayPass),
        };
        let output = self.probe_output(probe)?;
        let summary = format!("{} runs, but its {} probe fails", self.name(), probe.to_lowercase());
        Some(
            Problem {
                log: self.log(Run::Latest),
                ..Problem::new(Trouble::Probe, outlook, summary)
            }
            .with_output(output),
        )
    }
}
