//! Running a kubeconfig's credential plug-in. What it prints is a secret, so no error quotes it.

use std::{
    io::{ErrorKind, IsTerminal},
    process::Stdio,
};

use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

#[derive(Deserialize)]
struct Reply {
    status: Issued,
}

/// The `status` of an `ExecCredential`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Issued {
    pub(super) token: Option<String>,
    pub(super) client_certificate_data: Option<String>,
    pub(super) client_key_data: Option<String>,
    pub(super) expiration_timestamp: Option<Timestamp>,
}

pub(super) async fn run(plugin: &ExecConfig) -> Result<Issued, String> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let failure = |why: &str| format!("the credential plug-in {program} {why}");
    let is_interactive = match (&plugin.interactive_mode, std::io::stdin().is_terminal()) {
        (Some(ExecInteractiveMode::Never), _) => false,
        (Some(ExecInteractiveMode::Always), false) => return Err(failure("needs a terminal")),
        (_, has_terminal) => has_terminal,
    };
    let mut spec = json!({"interactive": is_interactive});
    if let Some(cluster) = &plugin.cluster {
        spec["cluster"] = json!(cluster);
    }
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten());
    command.envs(
        plugin
            .env
            .iter()
            .flatten()
            .filter_map(|variable| variable.get("name").zip(variable.get("value"))),
    );
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    // Standard input may hold the manifests.
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });
    let child =
        command.stdout(Stdio::piped()).kill_on_drop(true).spawn().map_err(|error| {
            match (error.kind(), &plugin.install_hint) {
                (ErrorKind::NotFound, Some(hint)) => failure(&format!("is not installed. {hint}")),
                _ => failure(&format!("cannot be run: {error}")),
            }
        })?;
    let output =
        child.wait_with_output().await.map_err(|error| failure(&format!("failed: {error}")))?;
    if !output.status.success() {
        return Err(failure(&format!("failed with {}", output.status)));
    }
    let issued = serde_saphyr::from_slice::<Reply>(&output.stdout).ok().map(|reply| reply.status);
    issued
        .filter(|issued| issued.token.is_some() || issued.client_certificate_data.is_some())
        .ok_or_else(|| failure("printed no ExecCredential with a token or a certificate"))
}
