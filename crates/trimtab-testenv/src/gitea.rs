//! A real Gitea on loopback, on SQLite. It calls nobody, and sends webhooks only to loopback.

use std::process::Command;

use serde_json::Value;

use crate::{
    Process, Program,
    error::{Doing, Error},
    packages::http_client,
    process::{Scratch, free_port, on_a_free_port, run},
};

/// A running Gitea with Actions turned on, and one administrator, `root`. It needs git.
pub struct Gitea {
    _server: Process,
    _scratch: Scratch,
    url: String,
    token: String,
    secured: Option<Secured>,
}

/// How a forge is reached over HTTPS and SSH.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Secured {
    /// The certificate to trust for it, in PEM.
    pub certificate: String,
    /// `ssh://git@HOST:PORT`
    pub ssh_url: String,
    /// Its line for `known_hosts`.
    pub known_host: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transports {
    Http,
    HttpsAndSsh,
}

/// Makes a certificate and a host key. Returns them, with the lines of the `[server]` section that use them.
async fn secure(scratch: &Scratch) -> Result<(Secured, String), Error> {
    let pair =
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).doing("make a certificate")?;
    let certificate = pair.cert.pem();
    scratch.write("tls.crt", &certificate)?;
    scratch.write("tls.key", &pair.signing_key.serialize_pem())?;
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(scratch.path().join("host"));
    run(keygen).await?;
    let key =
        std::fs::read_to_string(scratch.path().join("host.pub")).doing("read the host key")?;
    let (port, folder) = (free_port()?, scratch.path().display());
    let settings = format!(
        "PROTOCOL = https
CERT_FILE = {folder}/tls.crt
KEY_FILE = {folder}/tls.key
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {port}
SSH_SERVER_HOST_KEYS = {folder}/host"
    );
    let (ssh_url, known_host) =
        (format!("ssh://git@127.0.0.1:{port}"), format!("[127.0.0.1]:{port} {key}"));
    Ok((Secured { certificate, ssh_url, known_host }, settings))
}

fn client(secured: Option<&Secured>) -> reqwest::Result<reqwest::Client> {
    let root =
        secured.map(|secured| reqwest::Certificate::from_pem(secured.certificate.as_bytes()));
    http_client().no_proxy().tls_certs_only(root.transpose()?).build()
}

impl Gitea {
    /// Starts an empty forge.
    pub async fn start() -> Result<Self, Error> {
        on_a_free_port(|| Self::try_start(Transports::Http)).await
    }

    /// Starts one that serves HTTPS, with a certificate of its own, and SSH. This needs ssh-keygen.
    pub async fn start_secured() -> Result<Self, Error> {
        on_a_free_port(|| Self::try_start(Transports::HttpsAndSsh)).await
    }

    /// How to trust it, if it serves HTTPS and SSH.
    pub fn secured(&self) -> Option<&Secured> {
        self.secured.as_ref()
    }

    /// Its address, with no slash at the end.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The administrator's token, with every scope.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Calls `path` under `/api/v1` as the administrator. A reply that is no success is an error.
    pub async fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, Error> {
        let doing = format!("{method} {path} on Gitea");
        let client = client(self.secured()).doing(&doing)?;
        let request =
            client.request(method.parse().doing(&doing)?, format!("{}/api/v1{path}", self.url));
        let request = request.bearer_auth(&self.token).header("content-type", "application/json");
        let reply = request.body(body.to_string()).send().await.doing(&doing)?;
        let status = reply.status();
        let text = reply.text().await.doing(&doing)?;
        if status.is_success() {
            Ok(serde_json::from_str(&text).unwrap_or_default())
        } else {
            Err(format!("{status}: {text}")).doing(doing)
        }
    }

    async fn try_start(transports: Transports) -> Result<Self, Error> {
        let program = Program::Gitea.locate().await?;
        let scratch = Scratch::new()?;
        let port = free_port()?;
        let (scheme, secured, server) = match transports {
            Transports::Http => ("http", None, "DISABLE_SSH = true".to_owned()),
            Transports::HttpsAndSsh => {
                let (secured, server) = secure(&scratch).await?;
                ("https", Some(secured), server)
            }
        };
        let url = format!("{scheme}://127.0.0.1:{port}");
        let folder = scratch.path().display();
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = {}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
OFFLINE_MODE = true
{server}
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
",
            rustix::process::geteuid().is_root()
        );
        let settings = scratch.write("app.ini", &settings)?;
        let gitea = |args: &str| {
            let mut command = Command::new(&program);
            command.arg("--config").arg(&settings).arg("--work-path").arg(scratch.path());
            command.args(args.split(' ')).env("HOME", scratch.path());
            command
        };
        run(gitea("migrate")).await?;
        run(gitea("admin user create --admin --username root --email root@example.org --random-password --must-change-password=false")).await?;
        let printed =
            run(gitea("admin user generate-access-token --username root --scopes all --raw"))
                .await?;
        // Gitea's log goes to the same output, before the token or after it.
        let is_token =
            |line: &&str| line.len() == 40 && line.bytes().all(|byte| byte.is_ascii_hexdigit());
        let token =
            printed.lines().find(is_token).ok_or(&*printed).doing("find Gitea's token")?.to_owned();

        let mut server = Process::spawn(&gitea("web"), &scratch.path().join("gitea.log"))?;
        let client = client(secured.as_ref()).doing("make a client")?;
        let user = || client.get(format!("{url}/api/v1/user")).bearer_auth(&token).send();
        server
            .until(|| async { user().await.is_ok_and(|reply| reply.status().is_success()) })
            .await?;
        Ok(Self { _server: server, _scratch: scratch, url, token, secured })
    }
}
