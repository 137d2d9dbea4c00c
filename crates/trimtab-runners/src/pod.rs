//! A runner's Pod and Secret: how they are written, and what is read back.
//!
//! The Secret holds the runner's own credential and the forge's CA. The Pod gets nothing else.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    api::{ForgeType, RunnerPool},
    forge::Credential,
};

/// Labels: the pool's name, and its identity.
pub(crate) const POOL: &str = "trimtab.dev/pool";
pub(crate) const POOL_ID: &str = "trimtab.dev/pool-id";
const RUNNER_ID: &str = "trimtab.dev/runner-id";
const HANDLE: &str = "trimtab.dev/job-handle";
const GENERATION: &str = "trimtab.dev/pool-generation";
const TEMPLATE: &str = "trimtab.dev/template-hash";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

const GITEA_IMAGE: &str = "docker.io/gitea/act_runner:0.2.13";
const FORGEJO_IMAGE: &str = "data.forgejo.org/forgejo/runner:12";
const DOCKER_IMAGE: &str = "docker.io/library/docker:28-dind";
const JOB_IMAGE: &str = "docker.io/library/node:22-bookworm";
const DOCKER_HOST: &str = "unix:///run/docker/docker.sock";
/// The runner rewrites its file, so it needs a copy. Its program has had two names.
const GITEA_SCRIPT: &str = r#"cp /credential/.runner /data/.runner && exec "$(command -v act_runner || command -v gitea-runner)" daemon --config /credential/config.yaml"#;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Starting,
    /// Since this time.
    Running(Timestamp),
    Ended,
    Terminating,
}

/// What the planner needs to know of a Pod.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pod {
    pub(crate) phase: Phase,
    pub(crate) created: Timestamp,
    pub(crate) runner_id: Option<u64>,
    /// The job that it is bound to.
    pub(crate) handle: Option<String>,
    /// The pool's generation and template when it was made.
    pub(crate) generation: i64,
    pub(crate) template: String,
    pub(crate) is_protected: bool,
    /// Why it does not run.
    pub(crate) problem: Option<String>,
}

impl Pod {
    pub(crate) fn read(pod: &core::Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let annotation = |key| pod.annotations().get(key);
        let created = pod.creation_timestamp().map(|it| it.0).unwrap_or_default();
        let runner = status.container_statuses.iter().flatten().find(|it| it.name == "runner");
        let state = runner.and_then(|it| it.state.clone()).unwrap_or_default();
        let phase = match status.phase.as_deref() {
            _ if pod.metadata.deletion_timestamp.is_some() => Phase::Terminating,
            Some("Succeeded" | "Failed") => Phase::Ended,
            // Another container of the template may outlive the runner, or start before it.
            _ if state.terminated.is_some() => Phase::Ended,
            Some("Running") if state.waiting.is_none() => Phase::Running(
                state.running.and_then(|running| running.started_at).map_or(created, |time| time.0),
            ),
            _ => Phase::Starting,
        };
        Self {
            phase,
            created,
            runner_id: annotation(RUNNER_ID).and_then(|id| id.parse().ok()),
            handle: annotation(HANDLE).cloned(),
            generation: annotation(GENERATION)
                .and_then(|text| text.parse().ok())
                .unwrap_or_default(),
            template: annotation(TEMPLATE).cloned().unwrap_or_default(),
            is_protected: annotation(SAFE_TO_EVICT).is_some(),
            problem: problem(&status),
        }
    }

    pub(crate) fn running_since(&self) -> Option<Timestamp> {
        if let Phase::Running(since) = self.phase { Some(since) } else { None }
    }
}

fn problem(status: &core::PodStatus) -> Option<String> {
    let explain = |reason: &Option<String>, message: &Option<String>| {
        trimtab_kit::conditions::shorten(
            &Vec::from_iter(reason.iter().chain(message).cloned()).join(": "),
            256,
        )
    };
    let mut containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let container = containers.find_map(|it| match it.state.as_ref()? {
        core::ContainerState { terminated: Some(end), .. } if end.exit_code != 0 => {
            Some(format!("{} exited with code {}", it.name, end.exit_code))
        }
        core::ContainerState { waiting: Some(wait), .. }
            if !matches!(
                wait.reason.as_deref(),
                None | Some("ContainerCreating" | "PodInitializing")
            ) =>
        {
            Some(format!("{}: {}", it.name, explain(&wait.reason, &wait.message)))
        }
        _ => None,
    });
    let unscheduled = status
        .conditions
        .iter()
        .flatten()
        .find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let evicted = || status.reason.as_ref().map(|_| explain(&status.reason, &status.message));
    container.or_else(|| unscheduled.map(|it| explain(&it.reason, &it.message))).or_else(evicted)
}

/// The patch that asks node autoscalers to leave a Pod alone.
pub(crate) fn protection() -> Value {
    json!({"metadata": {"annotations": {SAFE_TO_EVICT: "false", "karpenter.sh/do-not-disrupt": "true"}}})
}

/// Stands for the part of the spec that an idle runner is replaced for.
pub(crate) fn template_hash(pool: &RunnerPool) -> String {
    let mut fields = json!([pool.spec.labels, pool.spec.docker_in_docker, pool.spec.pod_template]);
    fields.sort_all_objects();
    hex::encode(&Sha256::digest(fields.to_string())[..8])
}

/// The labels as the runner takes them, each with where its jobs run.
fn runner_labels(pool: &RunnerPool) -> Vec<String> {
    let label = |label: &String| match pool.spec.docker_in_docker {
        _ if label.contains(':') => label.clone(),
        true => format!("{label}:docker://{JOB_IMAGE}"),
        false => format!("{label}:host"),
    };
    pool.spec.labels.iter().map(label).collect()
}

fn metadata(pool: &RunnerPool, name: &str) -> Value {
    json!({"name": name, "labels": {POOL: pool.name_any(), POOL_ID: pool.identity()}})
}

pub(crate) fn secret(
    pool: &RunnerPool,
    name: &str,
    credential: &Credential,
    ca: Option<&str>,
) -> Value {
    let Credential { id, uuid, token } = credential;
    let mut data = json!({"id": id.to_string(), "uuid": uuid, "token": token.expose_secret()});
    if pool.spec.forge.r#type == ForgeType::Gitea {
        let address = pool.spec.forge.url.trim_end_matches('/');
        let labels = runner_labels(pool);
        let file = json!({"id": id, "uuid": uuid, "name": name, "token": data["token"], "address": address, "labels": labels, "ephemeral": true});
        let config = json!({
            "runner": {"file": "/data/.runner", "capacity": 1, "labels": labels, "shutdown_timeout": "3h"},
            "cache": {"enabled": false},
        });
        data[".runner"] = file.to_string().into();
        data["config.yaml"] = config.to_string().into();
    }
    if let Some(ca) = ca {
        data["ca.crt"] = ca.into();
    }
    json!({"metadata": metadata(pool, name), "immutable": true, "stringData": data})
}

pub(crate) fn credential(secret: core::Secret) -> Option<Credential> {
    let mut data = secret.data?;
    let mut text = |key| String::from_utf8(data.remove(key)?.0).ok();
    Some(Credential {
        id: text("id")?.parse().ok()?,
        uuid: text("uuid")?,
        token: text("token")?.into(),
    })
}

fn runner(pool: &RunnerPool, uuid: &str, handle: Option<&str>) -> Value {
    let (image, command) = match pool.spec.forge.r#type {
        ForgeType::Gitea => (GITEA_IMAGE, ["sh", "-c", GITEA_SCRIPT].map(str::to_owned).into()),
        ForgeType::Forgejo => {
            let url = &pool.spec.forge.url;
            let fixed = [
                "forgejo-runner",
                "one-job",
                "--url",
                url,
                "--uuid",
                uuid,
                "--token-url",
                "file:/credential/token",
            ];
            let labels = runner_labels(pool);
            let labels = labels.iter().flat_map(|label| ["--label", label]);
            // A runner for one job exits by itself if it cannot have it. A spare polls for ever.
            let purpose = handle.map_or(vec!["--wait"], |handle| vec!["--handle", handle]);
            // Kubernetes would expand `$(NAME)`.
            (
                FORGEJO_IMAGE,
                Vec::from_iter(
                    fixed.into_iter().chain(labels).chain(purpose).map(|it| it.replace('$', "$$")),
                ),
            )
        }
    };
    json!({
        "name": "runner",
        "image": image,
        "command": command,
        "workingDir": "/data",
        "env": [{"name": "HOME", "value": "/data"}],
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "credential", "mountPath": "/credential", "readOnly": true}, {"name": "data", "mountPath": "/data"}],
    })
}

/// A native sidecar: the runner starts only once Docker answers, and the Pod ends with the runner.
fn docker() -> Value {
    let env = json!([{"name": "DOCKER_HOST", "value": DOCKER_HOST}]);
    let socket = json!({"name": "docker", "mountPath": "/run/docker"});
    json!({
        "initContainers": [{
            "name": "docker",
            "image": DOCKER_IMAGE,
            "restartPolicy": "Always",
            // Most overlay networks carry less than Docker's 1500, and large packets then vanish.
            "args": ["dockerd", format!("--host={DOCKER_HOST}"), "--group=1000", "--mtu=1400", "--default-network-opt=bridge=com.docker.network.driver.mtu=1400"],
            "env": env,
            "securityContext": {"privileged": true, "runAsUser": 0, "runAsGroup": 0, "runAsNonRoot": false},
            "startupProbe": {"exec": {"command": ["docker", "info"]}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 120},
            "volumeMounts": [socket, {"name": "data", "mountPath": "/data"}],
        }],
        "containers": [{"name": "runner", "env": env, "volumeMounts": [socket]}],
        "volumes": [{"name": "docker", "emptyDir": {}}],
    })
}

pub(crate) fn pod(
    pool: &RunnerPool,
    name: &str,
    id: u64,
    uuid: &str,
    handle: Option<&str>,
) -> Value {
    let mut pod = json!({"spec": {
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [runner(pool, uuid, handle)],
        "volumes": [{"name": "credential", "secret": {"secretName": name}}, {"name": "data", "emptyDir": {}}],
    }});
    if pool.spec.docker_in_docker {
        merge(&mut pod["spec"], docker());
    }
    if pool.spec.forge.ca_secret_ref.is_some() {
        let env = json!([{"name": "SSL_CERT_DIR", "value": "/etc/ssl/certs:/credential"}, {"name": "NODE_EXTRA_CA_CERTS", "value": "/credential/ca.crt"}]);
        merge(&mut pod["spec"], json!({"containers": [{"name": "runner", "env": env}]}));
    }
    if let Some(template) = &pool.spec.pod_template {
        merge(&mut pod, template.clone());
    }
    let annotations = json!({RUNNER_ID: id.to_string(), HANDLE: handle, GENERATION: pool.generation().to_string(), TEMPLATE: template_hash(pool)});
    merge(&mut pod, json!({"metadata": metadata(pool, name), "spec": {"restartPolicy": "Never"}}));
    merge(&mut pod["metadata"], json!({"annotations": annotations}));
    pod
}

/// Maps merge by key, and lists by `mountPath` or `name`. Anything else is replaced, and null removes.
fn merge(base: &mut Value, over: Value) {
    let id = |item: &Value| item.get("mountPath").or(item.get("name")).cloned();
    match (base, over) {
        (base, Value::Object(over)) => {
            // A probe has one handler, a volume one source, and a variable one value.
            let is_choice = [
                "exec",
                "httpGet",
                "tcpSocket",
                "grpc",
                "valueFrom",
                "emptyDir",
                "ephemeral",
                "persistentVolumeClaim",
                "hostPath",
            ];
            let keeps = !is_choice.iter().any(|key| over.contains_key(*key));
            let mut map =
                base.as_object_mut().filter(|_| keeps).map(std::mem::take).unwrap_or_default();
            for (key, value) in over {
                merge(map.entry(key).or_insert(Value::Null), value);
            }
            map.retain(|_, value| !value.is_null());
            *base = map.into();
        }
        (Value::Array(base), Value::Array(over))
            if !over.is_empty() && over.iter().all(|item| id(item).is_some()) =>
        {
            for item in over {
                match base.iter_mut().find(|known| id(known) == id(&item)) {
                    Some(same) => merge(same, item),
                    None => base.push(item),
                }
            }
        }
        (base, over) => *base = over,
    }
}
