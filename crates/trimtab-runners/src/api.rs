//! The `RunnerPool` resource.

#![expect(clippy::duplicated_attributes, reason = "printer columns share types")]

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use trimtab_kit::{Mode, Status, secrets::SecretKeyRef};

/// Where the jobs come from, and what runs them.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[kube(group = "trimtab.dev", version = "v1alpha1", kind = "RunnerPool", namespaced)]
#[kube(doc = "A pool of ephemeral CI runners. Each is a Pod that runs one job.")]
#[kube(status = "RunnerPoolStatus", category = "trimtab")]
#[kube(printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waitingJobs"))]
#[kube(printcolumn(name = "Starting", type_ = "integer", json_path = ".status.starting"))]
#[kube(printcolumn(name = "Idle", type_ = "integer", json_path = ".status.idle"))]
#[kube(printcolumn(name = "Busy", type_ = "integer", json_path = ".status.busy"))]
#[kube(printcolumn(
    name = "Status",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].reason"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Problem", type_ = "string", json_path = ".status.problem"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.conditions[?(@.status=='False')].message"
))]
#[kube(validation = Rule::new("self.metadata.name.size() <= 63").message("use a name of at most 63 characters"))]
#[x_kube(validation = Rule::new("self.minIdle <= self.maxRunners").message("minIdle cannot be more than maxRunners"))]
#[x_kube(validation = Rule::new("has(self.scope) == has(oldSelf.scope) && (!has(self.scope) || self.scope == oldSelf.scope)")
    .message("scope is immutable, since runners are registered there: make a new pool"))]
#[x_kube(validation = Rule::new("self.dockerInDocker || self.labels.all(it, !it.contains(':docker://'))")
    .message("a docker:// label needs dockerInDocker: true"))]
#[x_kube(validation = Rule::new("self.dockerInDocker || !has(self.docker)").message("docker needs dockerInDocker: true"))]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunnerPoolSpec {
    /// Enforce starts and removes runners. Observe only shows what it would do.
    #[serde(default)]
    pub(crate) mode: Mode,
    /// The forge that has the jobs.
    pub(crate) forge: ForgeSpec,
    /// Whose jobs to run. Left out, those of the whole instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scope: Option<Scope>,
    /// The pool runs a job if it has all of the job's labels. Write NAME, NAME:host, or
    /// NAME:docker://IMAGE to run jobs in that image.
    #[schemars(length(min = 1, max = 32))]
    #[schemars(inner(
        length(max = 256),
        regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9_.+-]*(:host|:docker://[^\s,]+)?$")
    ))]
    pub(crate) labels: Vec<String>,
    /// How many runners wait for jobs that have not come yet.
    #[serde(default)]
    #[schemars(range(max = 1000))]
    pub(crate) min_idle: u16,
    /// The most Pods that the pool has at once. With 0, running jobs finish and no others start.
    #[serde(default = "number::<5>")]
    #[schemars(range(max = 1000))]
    pub(crate) max_runners: u16,
    /// How often the forge is asked for jobs.
    #[serde(default = "number::<15>")]
    #[schemars(range(min = 1))]
    pub(crate) poll_interval_seconds: u16,
    /// How long a runner beyond minIdle waits for a job before it is removed.
    #[serde(default = "number::<120>")]
    #[schemars(range(min = 1))]
    pub(crate) idle_timeout_seconds: u16,
    /// How long a Pod may take to start before it is removed.
    #[serde(default = "number::<300>")]
    #[schemars(range(min = 1))]
    pub(crate) start_timeout_seconds: u16,
    /// How long deleting the pool waits for running jobs, or for the forge.
    #[serde(default = "number::<3600>")]
    pub(crate) deletion_grace_seconds: u16,
    /// The secret with which the forge signs its webhooks. Without it, none is accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) webhook_secret_ref: Option<SecretKeyRef>,
    /// Adds a privileged Docker daemon to each Pod. A job can then take over its node.
    #[serde(default)]
    pub(crate) docker_in_docker: bool,
    /// Settings of that Docker daemon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) docker: Option<Docker>,
    /// Settings of the runner program, as in its config.yaml, merged over the defaults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_map")]
    pub(crate) runner_config: Option<Value>,
    /// A Pod template, merged over the defaults. The containers are named runner, install and docker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "pod_template")]
    pub(crate) pod_template: Option<Value>,
}

fn number<const N: u16>() -> u16 {
    N
}

fn any_map(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn pod_template(_: &mut SchemaGenerator) -> Schema {
    let strings = json_schema!({"type": "object", "description": "They are added to trimtab's own.", "additionalProperties": {"type": "string"}});
    json_schema!({"type": "object", "properties": {
        "metadata": {"type": "object", "description": "Labels and annotations for each Pod.", "properties": {"labels": strings, "annotations": strings}},
        "spec": {"type": "object", "description": "Any fields of a Pod's spec.", "x-kubernetes-preserve-unknown-fields": true},
    }})
}

/// Settings of a runner's Docker daemon.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Docker {
    /// The MTU of its networks, which must not be above the Pod's own. The default is 1400.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 576))]
    pub(crate) mtu: Option<u16>,
    /// The URLs of mirrors of Docker Hub.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 8),
        inner(length(max = 512), regex(pattern = r"^https?://[^\s/?#@]+(/[^\s?#]*)?$"))
    )]
    pub(crate) registry_mirrors: Vec<String>,
}

/// A forge, and how to reach it.
#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("self.type == oldSelf.type && self.url == oldSelf.url")
    .message("type and url are immutable, since runners are registered there: make a new pool"))]
#[serde(rename_all = "camelCase")]
pub(crate) struct ForgeSpec {
    /// Gitea 1.25 or later, or Forgejo 15 or later.
    pub(crate) r#type: ForgeType,
    /// Its address, as both the controller and the runners reach it.
    #[schemars(length(max = 512), regex(pattern = r"^https?://[^\s/?#@]+(/[^\s?#]*)?$"))]
    pub(crate) url: String,
    /// An API token that may manage the scope's runners. It never reaches a Pod.
    pub(crate) token_secret_ref: SecretKeyRef,
    /// Certificates in PEM to trust for the forge, beside the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ca_secret_ref: Option<SecretKeyRef>,
}

/// The kind of a forge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ForgeType {
    Gitea,
    Forgejo,
}

/// Whose jobs a pool runs.
#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("[has(self.organization), has(self.repository), has(self.user) && self.user].exists_one(it, it)")
    .message("set one of organization, repository and user: true. For the whole instance, leave scope out"))]
pub(crate) struct Scope {
    /// An organization's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255), regex(pattern = r"^\w[\w.-]*$"))]
    pub(crate) organization: Option<String>,
    /// A repository, as OWNER/NAME.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255), regex(pattern = r"^\w[\w.-]*/[\w.-]*[\w-][\w.-]*$"))]
    pub(crate) repository: Option<String>,
    /// The repositories of the token's owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<bool>,
}

/// What the controller last found and did.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RunnerPoolStatus {
    #[serde(flatten)]
    pub(crate) kit: Status,
    #[serde(flatten)]
    pub(crate) counts: Counts,
    #[serde(flatten)]
    pub(crate) history: History,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Counts {
    /// The jobs that could run now, and whose labels the pool has.
    pub(crate) waiting_jobs: Option<u32>,
    /// The runners whose Pods are not running yet.
    pub(crate) starting: Option<u32>,
    /// The runners that wait for a job.
    pub(crate) idle: Option<u32>,
    /// The runners that have a job.
    pub(crate) busy: Option<u32>,
    /// Why runners are not starting.
    pub(crate) problem: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct History {
    /// The last ten runners that were removed, the latest first.
    pub(crate) destroyed: Option<Vec<Destroyed>>,
    /// Set while runners fail, and new ones are started slowly.
    pub(crate) backoff: Option<PoolBackoff>,
}

/// A runner that was removed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Destroyed {
    /// The name of its Pod and of its registration.
    pub(crate) name: String,
    /// Why it was removed.
    pub(crate) reason: Reason,
    /// What its Pod last said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
    /// When it was removed.
    pub(crate) time: Time,
}

/// Why a runner is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Reason {
    JobFinished,
    Exited,
    NeverStarted,
    IdleTimeout,
    ScaledDown,
    NoPod,
    NoRegistration,
    PoolDeleted,
}

/// How long the next runner waits.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PoolBackoff {
    /// How many runners in a row have failed.
    pub(crate) failures: u32,
    /// When the next may start.
    pub(crate) until: Time,
    /// The pool's generation then. A change to the spec ends the back-off.
    pub(crate) generation: i64,
    /// Why the last one failed.
    pub(crate) message: String,
}

pub(crate) fn seconds(count: u16) -> Duration {
    Duration::from_secs(count.into())
}

impl RunnerPoolSpec {
    /// The labels as jobs name them.
    pub(crate) fn label_names(&self) -> Vec<&str> {
        self.labels.iter().filter_map(|label| label.split(':').next()).collect()
    }
}

impl RunnerPool {
    /// Tells this pool from any other, in any cluster. It is a stored format.
    pub(crate) fn identity(&self) -> String {
        hex::encode(&Sha256::digest(self.uid().unwrap_or_default())[..5])
    }

    /// How the name of each of its runners starts. It is a stored format.
    pub(crate) fn prefix(&self) -> String {
        let name: String = self.name_any().replace('.', "-").chars().take(40).collect();
        format!("{name}-{}-", self.identity())
    }

    pub(crate) fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }
}
