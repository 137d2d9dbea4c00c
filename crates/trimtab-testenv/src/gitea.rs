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
}

impl Gitea {
    /// Starts an empty forge.
    pub async fn start() -> Result<Self, Error> {
        on_a_free_port(Self::try_start).await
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
        let client = http_client().no_proxy().build().doing(&doing)?;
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

    async fn try_start() -> Result<Self, Error> {
        let program = Program::Gitea.locate().await?;
        let scratch = Scratch::new()?;
        let port = free_port()?;
        let url = format!("http://127.0.0.1:{port}");
        let folder = scratch.path().display();
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = {}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
OFFLINE_MODE = true
DISABLE_SSH = true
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
        let client = http_client().no_proxy().build().doing("make a client")?;
        let user = || client.get(format!("{url}/api/v1/user")).bearer_auth(&token).send();
        server
            .until(|| async { user().await.is_ok_and(|reply| reply.status().is_success()) })
            .await?;
        Ok(Self { _server: server, _scratch: scratch, url, token })
    }
}
