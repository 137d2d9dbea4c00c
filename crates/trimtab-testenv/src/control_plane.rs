//! Starting etcd, kube-apiserver and kube-controller-manager. All of them stay on loopback.

use std::{
    collections::BTreeMap,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{
    api::core::v1::ServiceAccount,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, ResourceExt,
    runtime::{conditions::is_crd_established, wait::Condition},
};
use tokio::sync::Mutex;

use crate::{
    Audit, Process, Program, User, audit,
    error::{Doing, Error},
    packages::http_client,
    process::{Scratch, on_a_free_port, run},
    users::{Authority, new_key},
};

const ADMINS: &str = "system:masters";

/// A running control plane with no node. It takes a few seconds to start, and about 400 MB.
///
/// It is tied to no async runtime, so tests can share one from a `static`.
pub struct ControlPlane {
    // Dropped in this order: the servers, and then their folder.
    manager: Mutex<Option<Process>>,
    servers: Mutex<Vec<Process>>,
    scratch: Scratch,
    authority: Authority,
    ports: Ports,
    users: AtomicUsize,
}

#[derive(Clone, Copy)]
struct Ports {
    etcd: u16,
    etcd_peer: u16,
    api: u16,
}

impl Ports {
    fn free() -> std::io::Result<Self> {
        let bind = || TcpListener::bind("127.0.0.1:0");
        let etcd = bind()?;
        let etcd_peer = bind()?;
        let api = bind()?;
        let port = |listener: &TcpListener| listener.local_addr().map(|address| address.port());
        Ok(Self { etcd: port(&etcd)?, etcd_peer: port(&etcd_peer)?, api: port(&api)? })
    }
}

impl ControlPlane {
    /// Starts an empty control plane.
    pub async fn start() -> Result<Self, Error> {
        Self::with_crds(&[]).await
    }

    /// Starts one whose garbage collector knows `crds` from the start. It takes up to 30 seconds
    /// to notice a CRD that is added later.
    pub async fn with_crds(crds: &[CustomResourceDefinition]) -> Result<Self, Error> {
        let empty = BTreeMap::new();
        on_a_free_port(|| Self::try_start(crds, &empty)).await
    }

    /// Starts one whose etcd holds these keys, such as `/registry/namespaces/shop`, before the API
    /// server first reads it. Unlike objects that are created, these keep their uids.
    pub async fn with_keys(keys: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        on_a_free_port(|| Self::try_start(&[], keys)).await
    }

    /// Kills etcd and the API server, and starts them again on the same data and ports.
    pub async fn restart(&self) -> Result<(), Error> {
        let mut servers = self.servers.lock().await;
        servers.clear();
        *servers = self.start_servers(&BTreeMap::new()).await?.into();
        Ok(())
    }

    /// Backs etcd up, in place of any earlier backup.
    pub async fn back_up(&self) -> Result<(), Error> {
        let servers = self.servers.lock().await;
        servers.iter().try_for_each(Process::freeze)?;
        let copied = self.copy("etcd", "backup").await;
        servers.iter().try_for_each(Process::thaw).and(copied)
    }

    /// Starts the whole control plane again from the [backup](Self::back_up), so that versions go back.
    pub async fn restore(&self) -> Result<(), Error> {
        let (mut servers, mut manager) = (self.servers.lock().await, self.manager.lock().await);
        *manager = None;
        servers.clear();
        self.copy("backup", "etcd").await?;
        *servers = self.start_servers(&BTreeMap::new()).await?.into();
        let program = Program::ControllerManager.locate().await?;
        let command = self.controller_manager(program, &self.admin(audit::UNLOGGED_USER)?);
        *manager = Some(self.spawn(Program::ControllerManager, &command)?);
        Ok(())
    }

    async fn copy(&self, from: &str, to: &str) -> Result<(), Error> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", r#"rm -rf "$2" && cp -R "$1" "$2""#, "sh", from, to])
            .current_dir(self.folder());
        run(command).await.map(drop)
    }

    /// A user who may do anything.
    pub fn admin(&self, name: &str) -> Result<User, Error> {
        self.member(name, ADMINS)
    }

    /// A user who may do only what RBAC grants to `name`.
    pub fn user(&self, name: &str) -> Result<User, Error> {
        self.member(name, "trimtab:testenv")
    }

    /// Follows the requests that `user`'s name makes from now on.
    pub async fn audit(&self, user: &User) -> Result<Audit, Error> {
        let marker = self.admin(audit::MARKER_USER)?.client().await?;
        Audit::open(self.folder().join("audit.log"), user.name(), marker).await
    }

    /// The folder with the servers' logs and data. It is removed with the control plane.
    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    fn member(&self, name: &str, group: &str) -> Result<User, Error> {
        let server = format!("https://127.0.0.1:{}", self.ports.api);
        let config = self.authority.kubeconfig(&server, &self.authority.issue(name, group)?);
        let file = format!("kubeconfig-{}", self.users.fetch_add(1, Ordering::Relaxed));
        Ok(User { name: name.to_owned(), kubeconfig: self.scratch.write(&file, &config)? })
    }

    /// Writes through etcd's JSON gateway.
    async fn put_keys(&self, keys: &BTreeMap<String, Vec<u8>>) -> Result<(), Error> {
        let url = format!("http://127.0.0.1:{}/v3/kv/put", self.ports.etcd);
        let client = http_client().no_proxy().tls_certs_only([]).build().doing("make a client")?;
        for (key, value) in keys {
            let body =
                serde_json::json!({"key": STANDARD.encode(key), "value": STANDARD.encode(value)});
            let reply = client.post(&url).body(body.to_string()).send().await;
            reply.and_then(reqwest::Response::error_for_status).doing("write to etcd")?;
        }
        Ok(())
    }

    /// Returns the API server and etcd, which is given `keys` first.
    async fn start_servers(&self, keys: &BTreeMap<String, Vec<u8>>) -> Result<[Process; 2], Error> {
        let etcd = Program::Etcd.locate().await?;
        let api_server = Program::ApiServer.locate().await?;
        let mut etcd = self.spawn(Program::Etcd, &self.etcd(etcd))?;
        let log = self.log(Program::Etcd);
        // An open port would not prove that it is this etcd that listens there.
        let serving =
            || std::fs::read_to_string(&log).is_ok_and(|text| text.contains("ready to serve"));
        etcd.until(|| async { serving() }).await?;
        self.put_keys(keys).await?;

        let client = self.admin(audit::UNLOGGED_USER)?.client().await?;
        let mut api_server = self.spawn(Program::ApiServer, &self.api_server(api_server))?;
        let readyz = || client.request_text(audit::get("/readyz"));
        api_server.until(|| async { readyz().await.is_ok() }).await?;
        Ok([api_server, etcd])
    }

    async fn try_start(
        crds: &[CustomResourceDefinition],
        keys: &BTreeMap<String, Vec<u8>>,
    ) -> Result<Self, Error> {
        let manager = Program::ControllerManager.locate().await?;
        let mut plane = Self {
            manager: Mutex::default(),
            servers: Mutex::default(),
            scratch: Scratch::new()?,
            authority: Authority::new()?,
            ports: Ports::free().doing("find free ports")?,
            users: AtomicUsize::new(0),
        };
        plane.write_files()?;
        let internal = plane.admin(audit::UNLOGGED_USER)?;
        let client = internal.client().await?;
        let [mut api_server, etcd] = plane.start_servers(keys).await?;
        let definitions = Api::<CustomResourceDefinition>::all(client.clone());
        for crd in crds {
            let name = definitions.create(&Default::default(), crd).await?.name_any();
            let established = || async {
                is_crd_established().matches_object(definitions.get(&name).await.ok().as_ref())
            };
            api_server.until(established).await?;
        }

        let manager = plane.controller_manager(manager, &internal);
        let mut manager = plane.spawn(Program::ControllerManager, &manager)?;
        let accounts = Api::<ServiceAccount>::namespaced(client, "default");
        manager.until(|| async { accounts.get("default").await.is_ok() }).await?;
        plane.manager = Mutex::new(Some(manager));
        plane.servers = Mutex::new(vec![api_server, etcd]);
        Ok(plane)
    }

    fn write_files(&self) -> Result<(), Error> {
        let serving = self.authority.issue("kube-apiserver", "servers")?;
        let accounts = new_key().doing("make a service account key")?;
        for (name, content) in [
            ("ca.crt", self.authority.pem()),
            ("serving.crt", serving.certificate),
            ("serving.key", serving.key),
            ("accounts.key", accounts.serialize_pem()),
            ("accounts.pub", accounts.public_key_pem()),
            ("audit-policy.json", audit::policy()),
        ] {
            self.scratch.write(name, &content)?;
        }
        Ok(())
    }

    fn log(&self, program: Program) -> PathBuf {
        self.folder().join(format!("{}.log", program.name()))
    }

    fn spawn(&self, program: Program, command: &Command) -> Result<Process, Error> {
        Process::spawn(command, &self.log(program))
    }

    fn command(&self, program: PathBuf, files: &[(&str, &str)]) -> Command {
        let mut command = Command::new(program);
        for (flag, file) in files {
            command.arg(flag).arg(self.folder().join(file));
        }
        command
    }

    fn etcd(&self, program: PathBuf) -> Command {
        let Ports { etcd, etcd_peer, .. } = self.ports;
        let mut command = self.command(program, &[("--data-dir", "etcd")]);
        command.args([
            format!("--listen-client-urls=http://127.0.0.1:{etcd}"),
            format!("--advertise-client-urls=http://127.0.0.1:{etcd}"),
            format!("--listen-peer-urls=http://127.0.0.1:{etcd_peer}"),
        ]);
        command
    }

    fn api_server(&self, program: PathBuf) -> Command {
        let files = [
            ("--client-ca-file", "ca.crt"),
            ("--tls-cert-file", "serving.crt"),
            ("--tls-private-key-file", "serving.key"),
            ("--service-account-key-file", "accounts.pub"),
            ("--service-account-signing-key-file", "accounts.key"),
            ("--audit-policy-file", "audit-policy.json"),
            ("--audit-log-path", "audit.log"),
        ];
        let mut command = self.command(program, &files);
        command.arg(format!("--etcd-servers=http://127.0.0.1:{}", self.ports.etcd));
        command.arg(format!("--secure-port={}", self.ports.api)).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--allow-privileged",
            // In megabytes. A rotated log would lose requests.
            "--audit-log-maxsize=100000",
            // Without this, a webhook that names a Service makes the server dial its cluster IP.
            "--enable-aggregator-routing",
        ]);
        command
    }

    fn controller_manager(&self, program: PathBuf, user: &User) -> Command {
        let files =
            [("--service-account-private-key-file", "accounts.key"), ("--root-ca-file", "ca.crt")];
        let mut command = self.command(program, &files);
        command.arg("--kubeconfig").arg(user.kubeconfig());
        // By default it makes this folder under /usr.
        command.arg("--flex-volume-plugin-dir").arg(self.folder().join("volume-plugins")).args([
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]);
        command
    }
}
