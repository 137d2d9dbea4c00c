//! A runner's Pod and Secret: how they are written, and what is read back.
//!
//! The Secret holds the runner's own credential, its configuration and the forge's CA. The Pod gets nothing else.

mod merge;
mod secret;
mod spec;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
pub(crate) use secret::{credential, secret};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
pub(crate) use spec::pod;
use trimtab_kit::conditions::shorten;

use crate::api::RunnerPool;

/// Labels: the pool's name, and its identity.
pub(crate) const POOL: &str = "trimtab.dev/pool";
pub(crate) const POOL_ID: &str = "trimtab.dev/pool-id";
const RUNNER_ID: &str = "trimtab.dev/runner-id";
const HANDLE: &str = "trimtab.dev/job-handle";
const GENERATION: &str = "trimtab.dev/pool-generation";
const TEMPLATE: &str = "trimtab.dev/template-hash";
/// Set once the runner has been seen with a job.
const BUSY: &str = "trimtab.dev/busy";

/// How Forgejo's runner ends if it cannot have its job.
const NO_JOB: &str = "no task received";
/// Both forges' tokens are 40 hexadecimal digits.
const SHORTEST_TOKEN: usize = 32;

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
    /// Whether it has been seen with a job, and is marked as not to be evicted.
    pub(crate) is_protected: bool,
    /// If it has ended: whether for a fault of its own, and not for want of its job.
    pub(crate) has_crashed: bool,
    /// Why it does not run.
    pub(crate) problem: Option<String>,
}

impl Pod {
    pub(crate) fn read(pod: &core::Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let annotation = |key| pod.annotations().get(key);
        let created = pod.creation_timestamp().map(|time| time.0).unwrap_or_default();
        let runner =
            status.container_statuses.iter().flatten().find(|container| container.name == "runner");
        let state = runner.and_then(|container| container.state.clone()).unwrap_or_default();
        let is_protected = annotation(BUSY).is_some();
        // A Pod that has ended before its runner did has failed in another container, or been evicted.
        let has_crashed = state.terminated.as_ref().is_none_or(is_crash);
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
            is_protected,
            has_crashed,
            problem: problem(&status, if is_protected { Log::Withheld } else { Log::Quoted }),
        }
    }

    pub(crate) fn running_since(&self) -> Option<Timestamp> {
        if let Phase::Running(since) = self.phase { Some(since) } else { None }
    }
}

fn is_crash(end: &core::ContainerStateTerminated) -> bool {
    let log = end.message.as_deref().unwrap_or_default();
    // A Pod that keeps no log cannot be told from one that found no job.
    let says_nothing = log.is_empty() && end.reason.as_deref() == Some("Error");
    end.exit_code != 0 && !says_nothing && !log.contains(NO_JOB)
}

/// The last line of a log, without anything that may be a token.
fn last_log_line(log: &str) -> Option<String> {
    let line =
        log.lines().map(str::trim).rfind(|line| !line.is_empty())?.replace(char::is_control, " ");
    let tokens = line
        .split(|character: char| !character.is_ascii_hexdigit())
        .filter(|word| word.len() >= SHORTEST_TOKEN);
    Some(shorten(&tokens.fold(line.clone(), |line, token| line.replace(token, "***")), 256))
}

/// Whether a Pod's log may be quoted in a status.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Log {
    Quoted,
    /// The runner has had a job, whose secrets may be in the log.
    Withheld,
}

/// Why a Pod does not run.
fn problem(status: &core::PodStatus, log: Log) -> Option<String> {
    let may_quote = log == Log::Quoted;
    let explain = |reason: &Option<String>, message: &Option<String>| {
        shorten(&Vec::from_iter(reason.iter().chain(message).cloned()).join(": "), 256)
    };
    let mut containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let container = containers.find_map(|container| match container.state.as_ref()? {
        core::ContainerState { terminated: Some(end), .. } if end.exit_code != 0 => {
            let reason = end.reason.clone().filter(|reason| reason != "Error");
            let log = end.message.as_deref().filter(|_| may_quote).and_then(last_log_line);
            let exit = format!("{} exited with code {}", container.name, end.exit_code);
            Some(reason.into_iter().chain(log).fold(exit, |all, more| format!("{all}: {more}")))
        }
        core::ContainerState { waiting: Some(wait), .. }
            if !matches!(
                wait.reason.as_deref(),
                None | Some("ContainerCreating" | "PodInitializing")
            ) =>
        {
            Some(format!("{}: {}", container.name, explain(&wait.reason, &wait.message)))
        }
        _ => None,
    });
    let unscheduled = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let evicted = || status.reason.as_ref().map(|_| explain(&status.reason, &status.message));
    container
        .or_else(|| unscheduled.map(|condition| explain(&condition.reason, &condition.message)))
        .or_else(evicted)
}

/// The patch that asks node autoscalers to leave a Pod alone.
pub(crate) fn protection() -> Value {
    json!({"metadata": {"annotations": {
        BUSY: "true",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }}})
}

/// Stands for the part of the spec that an idle runner is replaced for.
pub(crate) fn template_hash(pool: &RunnerPool) -> String {
    let spec = &pool.spec;
    let mut fields = json!([spec.labels, spec.docker_in_docker, spec.pod_template]);
    // It is a stored format, so a pool that sets neither of these hashes as if they did not exist.
    if spec.docker.is_some() || spec.runner_config.is_some() {
        fields = json!([fields, spec.docker, spec.runner_config]);
    }
    fields.sort_all_objects();
    hex::encode(&Sha256::digest(fields.to_string())[..8])
}

fn metadata(pool: &RunnerPool, name: &str) -> Value {
    json!({"name": name, "labels": {POOL: pool.name_any(), POOL_ID: pool.identity()}})
}
