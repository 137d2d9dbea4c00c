//! A real Argo CD, as three processes beside a control plane.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::{
    Process, User,
    error::{Doing, Error},
    process::free_port,
};

/// The folder that has the programs `argocd` and `redis-server`.
#[doc(hidden)]
pub struct ArgoCd(PathBuf);

impl ArgoCd {
    pub const NAMESPACE: &str = "argocd";

    /// It fails outside a network namespace that has only loopback, since Argo CD listens on every address.
    pub fn in_folder(folder: &Path) -> Result<Self, Error> {
        let doing = "run Argo CD";
        let interfaces = fs::read_to_string("/proc/net/dev").doing(doing)?;
        if !interfaces.lines().skip(2).all(|line| line.trim_start().starts_with("lo:")) {
            return Err("it listens on every address, so it needs a network namespace that has only loopback").doing(doing);
        }
        Ok(Self(folder.canonicalize().doing(doing)?))
    }

    /// Its CRDs, with no schema.
    pub fn crds() -> Result<Vec<CustomResourceDefinition>, Error> {
        let crd = |kind: &str| {
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            let crd = json!({
                "metadata": {"name": format!("{plural}.argoproj.io")},
                "spec": {
                    "group": "argoproj.io",
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
                },
            });
            serde_json::from_value(crd).doing("describe a CRD")
        };
        ["Application", "ApplicationSet", "AppProject"].into_iter().map(crd).collect()
    }

    /// What has to be applied, in this order, before it starts.
    pub fn settings() -> [Value; 4] {
        let named = |name| json!({"name": name, "namespace": Self::NAMESPACE, "labels": {"app.kubernetes.io/part-of": "argocd"}});
        let anything = json!({
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        });
        [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": Self::NAMESPACE}}),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": named("argocd-cm")}),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": named("argocd-secret"), "stringData": {"server.secretkey": "unused"}}),
            json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": named("default"), "spec": anything}),
        ]
    }

    /// An Application that syncs by itself into the namespace of its name.
    pub fn application(name: &str, source: &Value) -> Value {
        json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": name, "namespace": Self::NAMESPACE},
            "spec": {
                "project": "default",
                "source": source,
                "destination": {"server": "https://kubernetes.default.svc", "namespace": name},
                "syncPolicy": {"automated": {"prune": true, "selfHeal": true}, "syncOptions": ["CreateNamespace=true"]},
            },
        })
    }

    /// Whether an Application is synced and healthy at this commit.
    pub fn is_at(application: &Value, commit: &str) -> bool {
        let status = &application["status"];
        status["sync"]["revision"] == commit
            && status["sync"]["status"] == "Synced"
            && status["health"]["status"] == "Healthy"
            && status["operationState"]["phase"] == "Succeeded"
    }

    /// Starts Redis, the repository server and the controller, with their default settings and their files in `home`.
    /// `path` has helm, kustomize and git, and `certificate` is that of a git server on 127.0.0.1.
    pub async fn start(
        &self,
        home: &Path,
        user: &User,
        path: &str,
        certificate: &str,
    ) -> Result<Vec<Process>, Error> {
        let doing = "prepare Argo CD's folder";
        ["tls", "empty"]
            .iter()
            .try_for_each(|folder| fs::create_dir_all(home.join(folder)))
            .doing(doing)?;
        fs::write(home.join("tls/127.0.0.1"), certificate).doing(doing)?;
        let (redis_port, server_port) = (free_port()?.to_string(), free_port()?.to_string());
        let part = |name: &str, flags: &[&str]| {
            let mut command = Command::new(self.0.join("argocd"));
            command.args(flags).args(["--redis", &format!("127.0.0.1:{redis_port}")]);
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
                ("HOME", home.to_owned()),
                ("TMPDIR", home.to_owned()),
                ("KUBECONFIG", user.kubeconfig().into()),
            ]);
            Process::spawn(&command, &home.join(format!("{name}.log")))
        };

        let mut redis = Command::new(self.0.join("redis-server"));
        redis.args(["--bind", "127.0.0.1", "--port", &redis_port, "--save", ""]);
        let redis = Process::spawn(&redis, &home.join("redis.log"))?;
        redis.printed("Ready to accept connections").await?;
        let repo_server = part(
            "argocd-repo-server",
            &["--address=127.0.0.1", "--metrics-address=127.0.0.1", "--port", &server_port],
        )?;
        repo_server.printed("argocd-repo-server is listening").await?;
        let address = format!("127.0.0.1:{server_port}");
        let controller = part(
            "argocd-application-controller",
            &["-n", Self::NAMESPACE, "--repo-server", &address],
        )?;
        controller.printed("Starting secretInformer forcluster").await?;
        Ok(vec![redis, repo_server, controller])
    }
}
