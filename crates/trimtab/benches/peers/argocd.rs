//! A real Argo CD, as three processes beside a test control plane.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use trimtab_testenv::Process;

use crate::cluster::{Cluster, apply_all};

pub(crate) const NAMESPACE: &str = "argocd";
/// Nothing else listens in the benchmark's own network namespace.
const REDIS_PORT: &str = "16379";
const REPO_SERVER_PORT: &str = "18081";

/// The folder that has the programs `argocd` and `redis-server`.
pub(crate) struct ArgoCd(PathBuf);

impl ArgoCd {
    pub(crate) fn in_folder(folder: &Path) -> Result<Self> {
        let interfaces = fs::read_to_string("/proc/net/dev")?;
        ensure!(
            interfaces.lines().skip(2).all(|line| line.trim_start().starts_with("lo:")),
            "Argo CD listens on every address, so run it in a network namespace that has only loopback"
        );
        Ok(Self(folder.canonicalize()?))
    }

    /// Its CRDs, with no schema, which spares the API server some work on its behalf.
    pub(crate) fn crds() -> Result<Vec<CustomResourceDefinition>> {
        let crd = |kind: &str| {
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            Ok(serde_json::from_value(json!({
                "metadata": {"name": format!("{plural}.argoproj.io")},
                "spec": {
                    "group": "argoproj.io",
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
                },
            }))?)
        };
        ["Application", "AppProject"].into_iter().map(crd).collect()
    }

    /// Starts Redis, the repository server and the controller, with their default settings.
    /// `path` has helm and git, and `certificate` is that of a git server on 127.0.0.1.
    pub(crate) async fn start(
        &self,
        cluster: &Cluster,
        path: &str,
        certificate: &str,
    ) -> Result<Vec<Process>> {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
        apply_all(&cluster.client, [namespace].into_iter()).await?;
        apply_all(&cluster.client, settings().into_iter()).await?;
        let home = cluster.plane.folder().join("argocd");
        fs::create_dir_all(home.join("tls"))?;
        fs::create_dir_all(home.join("empty"))?;
        fs::write(home.join("tls/127.0.0.1"), certificate)?;
        let part = |name: &str, flags: &[&str]| {
            let mut command = Command::new(self.0.join("argocd"));
            command.args(flags).args(["--redis", &format!("127.0.0.1:{REDIS_PORT}")]);
            command.envs([
                ("ARGOCD_BINARY_NAME", name),
                ("ARGOCD_FAKE_IN_CLUSTER", "true"),
                ("ARGOCD_GPG_ENABLED", "false"),
                ("PATH", path),
            ]);
            command.envs([
                ("ARGOCD_TLS_DATA_PATH", home.join("tls")),
                ("ARGOCD_SSH_DATA_PATH", home.join("empty")),
                ("ARGOCD_PLUGINSOCKFILEPATH", home.join("empty")),
                ("HOME", home.clone()),
                ("TMPDIR", home.clone()),
                ("KUBECONFIG", cluster.user.kubeconfig().into()),
            ]);
            Process::spawn(&command, &home.join(format!("{name}.log")))
        };

        let mut redis = Command::new(self.0.join("redis-server"));
        redis.args(["--bind", "127.0.0.1", "--port", REDIS_PORT, "--save", ""]);
        let redis = Process::spawn(&redis, &home.join("redis.log"))?;
        redis.printed("Ready to accept connections").await?;
        let flags =
            ["--address=127.0.0.1", "--metrics-address=127.0.0.1", "--port", REPO_SERVER_PORT];
        let repo_server = part("argocd-repo-server", &flags)?;
        repo_server.printed("argocd-repo-server is listening").await?;
        let address = format!("127.0.0.1:{REPO_SERVER_PORT}");
        let controller =
            part("argocd-application-controller", &["-n", NAMESPACE, "--repo-server", &address])?;
        controller.printed("Starting secretInformer forcluster").await?;
        Ok(vec![redis, repo_server, controller])
    }
}

/// What it needs in its namespace to start.
fn settings() -> [Value; 3] {
    let named = |name| json!({"name": name, "namespace": NAMESPACE, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    let anything = json!({
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    });
    [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": named("argocd-cm")}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": named("argocd-secret"), "stringData": {"server.secretkey": "unused"}}),
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": named("default"), "spec": anything}),
    ]
}

/// An Application of the repository's chart, with the values file and the namespace of its name.
pub(crate) fn application(name: &str, url: &str) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {
            "project": "default",
            "source": {"repoURL": url, "targetRevision": "main", "path": "chart", "helm": {"valueFiles": [format!("/values/{name}.yaml")]}},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": name},
            "syncPolicy": {"automated": {"prune": true, "selfHeal": true}, "syncOptions": ["CreateNamespace=true"]},
        },
    })
}

/// Whether an Application is synced and healthy at this commit.
pub(crate) fn is_at(application: &Value, commit: &str) -> bool {
    let status = &application["status"];
    status["sync"]["revision"] == commit
        && status["sync"]["status"] == "Synced"
        && status["health"]["status"] == "Healthy"
        && status["operationState"]["phase"] == "Succeeded"
}
