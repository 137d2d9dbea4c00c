//! A runner's Pod.

use serde_json::{Value, json};

use super::{
    GENERATION, HANDLE, RUNNER_ID, TEMPLATE,
    merge::merge,
    metadata,
    secret::{CA_BUNDLE, CA_VARIABLES, JOB_IMAGE, grace_seconds, runner_labels},
    template_hash,
};
use crate::api::{Docker, ForgeType, RunnerPool};

const GITEA_IMAGE: &str = "docker.io/gitea/runner:3.3.0";
const FORGEJO_IMAGE: &str = "data.forgejo.org/forgejo/runner:12";
const DOCKER_IMAGE: &str = "docker.io/library/docker:29-dind";
const DOCKER_HOST: &str = "unix:///run/docker/docker.sock";
/// Most overlay networks carry less than Docker's 1500, and large packets then vanish.
const MTU: u16 = 1400;

/// The CPU and the memory that a container asks for if jobs run in it.
const FOR_JOBS: [&str; 2] = ["500m", "1Gi"];

/// A volume for the copy of the runner's program, and for the [`CA_BUNDLE`].
const TOOLS: &str = "/opt/trimtab";
/// Both programs are linked statically, so they run in any image.
const INSTALL_SCRIPT: &str = r#"cp "$(command -v gitea-runner || command -v act_runner || command -v forgejo-runner)" /opt/trimtab/"#;
/// The runner rewrites its file, so it needs a copy. Its program has had two names.
const GITEA_SCRIPT: &str = r#"cp /credential/.runner /data/.runner && exec "$(command -v gitea-runner || command -v act_runner)" daemon --config /credential/config.yaml"#;
/// `one-job` cancels its job on SIGTERM, whatever `shutdown_timeout` says. So a shell stays in front
/// of it and takes the signal, and the job has the Pod's grace period.
const FORGEJO_SCRIPT: &str = r#"trap : TERM; "$@"; exit"#;

/// Kubernetes would expand `$(NAME)` in a command.
fn literal(argument: &str) -> String {
    argument.replace('$', "$$")
}

fn command(pool: &RunnerPool, uuid: &str, handle: Option<&str>) -> Vec<String> {
    let mut script = format!(r#"PATH="{TOOLS}:$PATH"; "#);
    if pool.spec.forge.ca_secret_ref.is_some() {
        let roots = "/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt";
        let variables =
            CA_VARIABLES.map(|name| format!(r#"{name}="${{{name}:-{CA_BUNDLE}}}""#)).join(" ");
        script += &format!(
            "cat {roots} /credential/ca.crt >{CA_BUNDLE} 2>/dev/null; export {variables}; "
        );
    }
    if pool.spec.forge.r#type == ForgeType::Gitea {
        return vec!["sh".to_owned(), "-c".to_owned(), script + GITEA_SCRIPT];
    }
    let shell = ["sh".to_owned(), "-c".to_owned(), script + FORGEJO_SCRIPT, "sh".to_owned()];
    let program = ["forgejo-runner", "one-job", "--config", "/credential/config.yaml"];
    let identity =
        ["--url", &pool.spec.forge.url, "--uuid", uuid, "--token-url", "file:/credential/token"];
    let labels = runner_labels(pool);
    let labels = labels.iter().flat_map(|label| ["--label", label]);
    // A runner for one job exits by itself if it cannot have it. A spare polls for ever.
    let purpose = handle.map_or(vec!["--wait"], |handle| vec!["--handle", handle]);
    let arguments = program.into_iter().chain(identity).chain(labels).chain(purpose);
    shell.into_iter().chain(arguments.map(literal)).collect()
}

fn runner_image(pool: &RunnerPool) -> &'static str {
    match pool.spec.forge.r#type {
        ForgeType::Gitea => GITEA_IMAGE,
        ForgeType::Forgejo => FORGEJO_IMAGE,
    }
}

fn unprivileged(name: &str, image: &str, command: Value) -> Value {
    json!({
        "name": name,
        "image": image,
        "command": command,
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "trimtab", "mountPath": TOOLS}],
    })
}

/// The template's entry for a container, or null.
fn in_template<'a>(pool: &'a RunnerPool, list: &str, name: &str) -> &'a Value {
    let containers =
        pool.spec.pod_template.as_ref().and_then(|template| template["spec"][list].as_array());
    containers
        .into_iter()
        .flatten()
        .find(|container| container["name"] == name)
        .unwrap_or(&Value::Null)
}

/// Whether the runner's program is copied into an image that is made for jobs. An image that the
/// template names has its own copy, unless the template names the container `install` too.
fn needs_install(pool: &RunnerPool) -> bool {
    let runner = in_template(pool, "containers", "runner");
    let is_custom = !runner["image"].is_null() || !runner["command"].is_null();
    runs_jobs_itself(pool) && !is_custom
        || !in_template(pool, "initContainers", "install").is_null()
}

/// Has a container ask for this much, except of a resource for which the template has a limit, which may be lower.
fn request(pool: &RunnerPool, list: &str, name: &str, [cpu, memory]: [&str; 2]) -> Value {
    let limits = &in_template(pool, list, name)["resources"]["limits"];
    let requests = [("cpu", cpu), ("memory", memory)]
        .into_iter()
        .filter(|(resource, _)| limits[resource].is_null());
    json!({list: [{"name": name, "resources": {"requests": Value::from_iter(requests)}}]})
}

fn runs_jobs_itself(pool: &RunnerPool) -> bool {
    runner_labels(pool).iter().any(|label| label.ends_with(":host"))
}

fn install(pool: &RunnerPool) -> Value {
    let mut install =
        unprivileged("install", runner_image(pool), json!(["sh", "-c", INSTALL_SCRIPT]));
    // A quota that asks for limits asks them of every container.
    if let resources @ Value::Object(_) = &in_template(pool, "containers", "runner")["resources"] {
        merge(&mut install["resources"], resources.clone());
    }
    json!({"initContainers": [install], "containers": [{"name": "runner", "image": JOB_IMAGE}]})
}

/// A native sidecar: the runner starts only once Docker answers, and the Pod ends with the runner.
fn docker(pool: &RunnerPool) -> Value {
    let Docker { mtu, registry_mirrors } = pool.spec.docker.clone().unwrap_or_default();
    let mtu = mtu.unwrap_or(MTU);
    let mut args = vec![
        "dockerd".to_owned(),
        format!("--host={DOCKER_HOST}"),
        "--group=1000".to_owned(),
        format!("--mtu={mtu}"),
        // Each job gets a network of its own, to which `--mtu` does not apply.
        format!("--default-network-opt=bridge=com.docker.network.driver.mtu={mtu}"),
    ];
    args.extend(registry_mirrors.iter().map(|url| format!("--registry-mirror={}", literal(url))));
    let env = json!([{"name": "DOCKER_HOST", "value": DOCKER_HOST}]);
    let socket = json!({"name": "docker", "mountPath": "/run/docker"});
    let mut sidecar = json!({
        "name": "docker",
        "image": DOCKER_IMAGE,
        "restartPolicy": "Always",
        "args": args,
        "env": env,
        "securityContext": {"privileged": true, "runAsUser": 0, "runAsGroup": 0, "runAsNonRoot": false},
        "startupProbe": {"exec": {"command": ["docker", "info"]}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 120},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        // What a job's container mounts is looked up in this one.
        "volumeMounts": [socket, {"name": "data", "mountPath": "/data"}, {"name": "trimtab", "mountPath": TOOLS}],
    });
    if pool.spec.forge.ca_secret_ref.is_some() {
        let mount = json!({"name": "credential", "mountPath": "/etc/forge-ca/ca.crt", "subPath": "ca.crt", "readOnly": true});
        let env = json!({"name": "SSL_CERT_DIR", "value": "/etc/ssl/certs:/etc/forge-ca"});
        merge(&mut sidecar, json!({"env": [env], "volumeMounts": [mount]}));
    }
    json!({
        "initContainers": [sidecar],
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
    let mut runner = unprivileged("runner", runner_image(pool), json!(command(pool, uuid, handle)));
    let mounts = json!([{"name": "credential", "mountPath": "/credential", "readOnly": true}, {"name": "data", "mountPath": "/data"}]);
    merge(
        &mut runner,
        json!({"workingDir": "/data", "env": [{"name": "HOME", "value": "/data"}], "volumeMounts": mounts}),
    );
    if pool.spec.forge.ca_secret_ref.is_some() {
        merge(
            &mut runner,
            json!({"env": [{"name": "SSL_CERT_DIR", "value": "/etc/ssl/certs:/credential"}, {"name": "NODE_EXTRA_CA_CERTS", "value": "/credential/ca.crt"}]}),
        );
    }
    let mut pod = json!({"spec": {
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": grace_seconds(pool),
        "securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [runner],
        "volumes": [{"name": "credential", "secret": {"secretName": name}}, {"name": "data", "emptyDir": {}}, {"name": "trimtab", "emptyDir": {}}],
    }});
    let parts = [
        pool.spec.docker_in_docker.then(|| docker(pool)),
        pool.spec.docker_in_docker.then(|| request(pool, "initContainers", "docker", FOR_JOBS)),
        runs_jobs_itself(pool).then(|| request(pool, "containers", "runner", FOR_JOBS)),
        needs_install(pool).then(|| install(pool)),
    ];
    parts.into_iter().flatten().for_each(|part| merge(&mut pod["spec"], part));
    if let Some(template) = &pool.spec.pod_template {
        merge(&mut pod, template.clone());
    }
    let annotations = json!({RUNNER_ID: id.to_string(), HANDLE: handle, GENERATION: pool.generation().to_string(), TEMPLATE: template_hash(pool)});
    merge(&mut pod, json!({"metadata": metadata(pool, name), "spec": {"restartPolicy": "Never"}}));
    merge(&mut pod["metadata"], json!({"annotations": annotations}));
    pod
}
