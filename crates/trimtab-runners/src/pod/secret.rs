//! A runner's Secret, with the configuration file in it.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1 as core;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{merge::merge, metadata};
use crate::{
    api::{ForgeType, RunnerPool},
    forge::Credential,
};

/// An image with Node and git, which most actions need.
pub(super) const JOB_IMAGE: &str = "docker.io/library/node:22-bookworm";
/// The system's roots and the forge's CA in one file, since git takes no more than one.
pub(super) const CA_BUNDLE: &str = "/opt/trimtab/ca.crt";
/// Where git, Node, curl, and Go and OpenSSL look for that file.
pub(super) const CA_VARIABLES: [&str; 4] =
    ["GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "SSL_CERT_FILE"];
/// The longest that a job may take on both forges, by default.
const JOB_SECONDS: i64 = 3 * 3600;
/// For a runner to report that it has cancelled its job.
const REPORT_SECONDS: i64 = 30;

/// The labels as the runner takes them, each with where its jobs run.
pub(super) fn runner_labels(pool: &RunnerPool) -> Vec<String> {
    let label = |label: &String| match pool.spec.docker_in_docker {
        _ if label.contains(':') => label.clone(),
        true => format!("{label}:docker://{JOB_IMAGE}"),
        false => format!("{label}:host"),
    };
    pool.spec.labels.iter().map(label).collect()
}

/// The Pod's `terminationGracePeriodSeconds`. Whichever of it and the runner's `shutdown_timeout` the
/// pool sets, the other follows.
pub(super) fn grace_seconds(pool: &RunnerPool) -> i64 {
    let of_pod = pool
        .spec
        .pod_template
        .as_ref()
        .and_then(|template| template["spec"]["terminationGracePeriodSeconds"].as_i64());
    let of_runner = || {
        pool.spec.runner_config.as_ref()?["runner"]["shutdown_timeout"]
            .as_str()?
            .parse::<SignedDuration>()
            .ok()
    };
    of_pod.unwrap_or_else(|| {
        of_runner().map_or(JOB_SECONDS, |timeout| timeout.as_secs()).saturating_add(REPORT_SECONDS)
    })
}

pub(super) fn config(pool: &RunnerPool) -> Value {
    let spec = &pool.spec;
    let timeout = grace_seconds(pool).saturating_sub(REPORT_SECONDS).max(0);
    let mut config = json!({"runner": {"shutdown_timeout": format!("{timeout}s")}});
    let (defaults, fixed) = match spec.forge.r#type {
        ForgeType::Gitea => (
            json!({"cache": {"enabled": false}}),
            json!({"runner": {"file": "/data/.runner", "capacity": 1, "labels": runner_labels(pool)}}),
        ),
        // Gitea's runner gives a job the Docker socket unasked.
        ForgeType::Forgejo if spec.docker_in_docker => {
            (json!({"container": {"docker_host": "automount"}}), json!({}))
        }
        ForgeType::Forgejo => (json!({}), json!({})),
    };
    for layer in [Some(defaults), spec.runner_config.clone(), Some(fixed)].into_iter().flatten() {
        merge(&mut config, layer);
    }
    if spec.docker_in_docker && spec.forge.ca_secret_ref.is_some() {
        let own = &config["container"];
        let variables = CA_VARIABLES.map(|name| format!("--env {name}={CA_BUNDLE}")).join(" ");
        let options = format!(
            "--volume {CA_BUNDLE}:{CA_BUNDLE}:ro {variables} {}",
            own["options"].as_str().unwrap_or_default()
        );
        let mut volumes = own["valid_volumes"].as_array().cloned().unwrap_or_default();
        volumes.push(CA_BUNDLE.into());
        merge(
            &mut config,
            json!({"container": {"options": options.trim_end(), "valid_volumes": volumes}}),
        );
    }
    config
}

pub(crate) fn secret(
    pool: &RunnerPool,
    name: &str,
    credential: &Credential,
    ca: Option<&str>,
) -> Value {
    let Credential { id, uuid, token } = credential;
    let mut data = json!({"id": id.to_string(), "uuid": uuid, "token": token.expose_secret()});
    data["config.yaml"] = config(pool).to_string().into();
    if pool.spec.forge.r#type == ForgeType::Gitea {
        let address = pool.spec.forge.url.trim_end_matches('/');
        let labels = runner_labels(pool);
        let file = json!({"id": id, "uuid": uuid, "name": name, "token": data["token"], "address": address, "labels": labels, "ephemeral": true});
        data[".runner"] = file.to_string().into();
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
