//! The statuses and events of each state, as a kubelet of Kubernetes 1.34 with containerd writes them.

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{PodState, SimulatedNode};

const NO_SUCH_HOST: &str = "failed to resolve reference: dial tcp: lookup registry: no such host";
const NO_SUCH_COMMAND: &str = "failed to create containerd task: unable to start container process: \
                               exec: no such file or directory";
const REFUSED: &str = "dial tcp: connect: connection refused";

/// What the node writes when a Pod enters a state.
pub(super) struct Report {
    pub(super) status: Value,
    pub(super) events: Vec<Value>,
}

/// `None` if there is nothing new to write.
pub(super) fn next(pod: &Pod, state: PodState) -> Option<Report> {
    let status = pod.status.as_ref()?;
    let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
    if has_ended || status.message == Some(state.message()) || state == PodState::Pending {
        return None;
    }
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let reporter = Reporter { pod, spec: json!(pod.spec), state, now };
    Some(Report { status: reporter.status(), events: reporter.events() })
}

struct Reporter<'a> {
    pod: &'a Pod,
    spec: Value,
    state: PodState,
    now: String,
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"waiting": {"reason": reason, "message": message}})
}

impl Reporter<'_> {
    fn status(&self) -> Value {
        use PodState::*;
        let phase = match self.state {
            Succeeded => "Succeeded",
            Failed => "Failed",
            Pending | InitCrashLoop | ImageMissing | KeyMissing | VolumeMissing | Unschedulable
            | ClaimUnbound => "Pending",
            _ => "Running",
        };
        let mut status = json!({"phase": phase, "message": self.state.message()});
        let mut conditions = vec![];
        if let Some(why) = self.why_unschedulable() {
            conditions.push(json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why}));
        } else {
            let ready = if self.state == Ready { "True" } else { "False" };
            conditions.extend(["Ready", "ContainersReady"].map(
                |name| json!({"type": name, "status": ready, "lastTransitionTime": self.now}),
            ));
            let statuses = |list: &str| -> Value {
                let containers = self.spec[list].as_array().into_iter().flatten();
                containers.map(|spec| self.container(spec, list == "initContainers")).collect()
            };
            status["containerStatuses"] = statuses("containers");
            status["initContainerStatuses"] = statuses("initContainers");
        }
        status["conditions"] = conditions.into();
        status
    }

    fn why_unschedulable(&self) -> Option<&'static str> {
        match self.state {
            PodState::Unschedulable => Some("0/1 nodes are available: 1 Insufficient cpu."),
            PodState::ClaimUnbound => Some(
                "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found",
            ),
            _ => None,
        }
    }

    fn container(&self, spec: &Value, is_init: bool) -> Value {
        use PodState::*;
        let (now, none) = (&self.now, || json!({}));
        let output = self
            .pod
            .annotations()
            .get(SimulatedNode::OUTPUT)
            .cloned()
            .unwrap_or(self.state.message());
        let ended = |code, reason: &str, message: &str| json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": now, "finishedAt": now, "message": message}});
        let running = json!({"running": {"startedAt": now}});
        let backing_off = waiting("CrashLoopBackOff", "back-off 20s restarting failed container");
        let (state, last, restarts) = match (self.state, is_init) {
            (InitCrashLoop, true) | (CrashLoop, false) => {
                (backing_off, ended(1, "Error", &output), 2)
            }
            (InitCrashLoop, false) | (VolumeMissing, true) => {
                (waiting("PodInitializing", ""), none(), 0)
            }
            (_, true) | (Succeeded, _) => (ended(0, "Completed", &output), none(), 0),
            (Failed | Crashed, _) => (ended(1, "Error", &output), none(), 0),
            (Restarted, _) => (running, ended(1, "Error", &output), 2),
            (OutOfMemory, _) => (backing_off, ended(137, "OOMKilled", &output), 2),
            (KilledByProbe, _) => (running, ended(137, "Error", &output), 2),
            (CommandMissing, _) => (backing_off, ended(128, "StartError", NO_SUCH_COMMAND), 2),
            (ImageMissing, _) => {
                let message = format!(
                    "Back-off pulling image {}: ErrImagePull: {NO_SUCH_HOST}",
                    spec["image"]
                );
                (waiting("ImagePullBackOff", &message), none(), 0)
            }
            (KeyMissing, _) => {
                (waiting("CreateContainerConfigError", &self.missing_key()), none(), 0)
            }
            (VolumeMissing, _) => (waiting("ContainerCreating", ""), none(), 0),
            _ => (running, none(), 0),
        };
        json!({
            "name": spec["name"],
            "image": spec["image"],
            "imageID": "",
            "ready": if is_init { state["terminated"].is_object() } else { self.state == Ready },
            "started": state["running"].is_object(),
            "restartCount": restarts,
            "state": state,
            "lastState": last,
        })
    }

    fn text(&self, pointer: &str) -> &str {
        self.spec.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn missing_key(&self) -> String {
        let [key, name] = ["key", "name"]
            .map(|field| self.text(&format!("/containers/0/env/0/valueFrom/secretKeyRef/{field}")));
        format!(
            "couldn't find key {key} in Secret {}/{name}",
            self.pod.namespace().unwrap_or_default()
        )
    }

    /// The state's events. The last is often the least telling, as on a real node.
    fn events(&self) -> Vec<Value> {
        use PodState::*;
        let main = self.text("/containers/0/name");
        let unready = ("Unhealthy", format!("Readiness probe failed: {REFUSED}"));
        let back_off = ("BackOff", format!("Back-off restarting failed container {main}"));
        let events = match self.state {
            NotReady | Crashed => vec![unready],
            CrashLoop | OutOfMemory | Restarted => vec![back_off, unready],
            InitCrashLoop | CommandMissing => vec![back_off],
            KilledByProbe => vec![
                ("Unhealthy", format!("Liveness probe failed: {REFUSED}")),
                ("Killing", format!("Container {main} failed liveness probe, will be restarted")),
                unready,
            ],
            ImageMissing => vec![("Failed", "Error: ImagePullBackOff".to_owned())],
            KeyMissing => vec![("Failed", format!("Error: {}", self.missing_key()))],
            VolumeMissing => {
                let (volume, secret) =
                    (self.text("/volumes/0/name"), self.text("/volumes/0/secret/secretName"));
                vec![(
                    "FailedMount",
                    format!(
                        "MountVolume.SetUp failed for volume {volume:?} : secret {secret:?} not found"
                    ),
                )]
            }
            _ => Vec::from_iter(
                self.why_unschedulable().map(|why| ("FailedScheduling", why.to_owned())),
            ),
        };
        let (pod, now) = (self.pod, &self.now);
        let event = |(reason, message)| {
            json!({
                "metadata": {"generateName": format!("{}-", pod.name_any())},
                "involvedObject": {
                    "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace(), "name": pod.name_any(),
                    "uid": pod.uid(), "fieldPath": format!("spec.containers{{{main}}}"),
                },
                "type": if reason == "Killing" { "Normal" } else { "Warning" },
                "reason": reason,
                "message": message,
                "lastTimestamp": now,
                "source": {"component": "simulated-node"},
            })
        };
        events.into_iter().map(event).collect()
    }
}
