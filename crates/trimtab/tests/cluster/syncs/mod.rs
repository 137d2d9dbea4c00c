//! Syncs, which pull from a real Gitea over HTTPS and SSH.

mod argocd;
mod commits;
mod holds;
mod install;
mod remotes;
mod reports;
mod soak;
mod untrusted;

use std::{ops::Deref, path::Path};

use serde_json::{Value, json};
use tokio::sync::OnceCell;
use trimtab_testenv::{Gitea, Process, Secured};

use crate::{
    charts::{chart, probe, probed, script},
    objects::*,
    scopes::ApiScope,
    world::*,
};

/// The test's own StackSync.
pub(crate) const SYNC: &str = "StackSync/$N";

async fn gitea() -> &'static Gitea {
    static GITEA: OnceCell<Gitea> = OnceCell::const_new();
    GITEA.get_or_init(async || Gitea::start_secured().await.unwrap()).await
}

async fn secured() -> &'static Secured {
    gitea().await.secured().unwrap()
}

/// A world whose folder is the checkout of a private repository.
pub(crate) struct Team {
    w: World,
    controller: Option<Process>,
}

impl Deref for Team {
    type Target = World;

    fn deref(&self) -> &World {
        &self.w
    }
}

impl Team {
    /// A team with `edit` in its namespace, and its own controller. It has no sync yet.
    pub(crate) async fn new() -> Self {
        let mut team =
            Self::with_repository(World::new().await.served_in(ApiScope::Namespaced).await, "$N")
                .await;
        team.start_controller().await;
        team
    }

    /// The Secret `git` in `home` has the repository's credentials.
    async fn with_repository(mut w: World, home: &str) -> Self {
        let (gitea, certificate) = (gitea().await, &secured().await.certificate);
        gitea.call("POST", "/user/repos", &json!({"name": w.name, "private": true})).await.unwrap();
        let login = json!({"username": "root", "password": format!("{}\n", gitea.token()), "ca.crt": certificate});
        w.put(&secret("git", login).with("metadata.namespace", home)).await;
        w.file("local/ca.crt", certificate);
        w.file(".gitignore", "*.log\n*.tgz\nscript.sh\nlocal\n.c*\n.kube\n.gnupg\n");
        let noting = format!(
            "echo \"$1\" >>{}/local/helm-runs\nexec {} \"$@\"",
            w.folder.display(),
            w.helm.display()
        );
        w.helm = script(&w, "local/bin/helm", &noting);
        let team = Self { w, controller: None };
        let remote = team.url().await.replace("://", &format!("://root:{}@", gitea.token()));
        team.git(&format!("git init -qb main; git remote add origin {remote}; git config http.sslCAInfo local/ca.crt")).await;
        team
    }

    async fn url(&self) -> String {
        format!("{}/root/{}.git", gitea().await.url(), self.name)
    }

    /// Runs a script with git, ssh-keygen and gpg at hand. Returns what it prints.
    async fn git(&self, script: &str) -> String {
        let who = "GIT_AUTHOR_NAME=test GIT_COMMITTER_NAME=test EMAIL=test@example.org";
        let path = std::env::var("PATH").unwrap();
        self.shell(&format!("export PATH=\"$PATH:{path}\" {who}\n{script}"))
            .await
            .ok()
            .stdout
            .trim()
            .to_owned()
    }

    /// Commits all files, pushes, and returns the commit.
    pub(crate) async fn commit(&self) -> String {
        self.git("git add -A; git commit -q --allow-empty -m change; git push -qf origin main; git rev-parse HEAD").await
    }

    /// Starts a controller with these flags, and with the programs that the image for syncs has.
    async fn spawn_controller(&self, flags: &str) -> Process {
        let addresses =
            "--metrics-bind-address=127.0.0.1:0 --health-probe-bind-address=127.0.0.1:0";
        let command = self
            .command(&TRIMTAB, self.user.kubeconfig(), &format!("run {addresses} {flags}"))
            .await;
        let mut command = command.into_std();
        let own = command
            .get_envs()
            .find(|(name, _)| *name == "PATH")
            .and_then(|(_, path)| path)
            .unwrap();
        command.env("PATH", format!("{}:{}", own.display(), std::env::var("PATH").unwrap()));
        let controller =
            Process::spawn(&command, &self.folder.join(format!("{}.log", next()))).unwrap();
        for name in ["rollouts", "syncs"] {
            controller.printed(&format!("leading controller=\"{name}\"")).await.unwrap();
        }
        controller
    }

    async fn start_controller(&mut self) {
        self.controller =
            Some(self.spawn_controller("-n $N --sync-webhook-bind-address=127.0.0.1:0").await);
    }

    pub(crate) async fn stop_controller(&mut self) {
        self.controller.take().unwrap().terminate().await.unwrap();
    }

    fn controller(&self) -> &Process {
        self.controller.as_ref().unwrap()
    }

    /// Writes the stack file.
    pub(crate) fn stack(&self, releases: &[Value]) {
        let releases = String::from_iter(releases.iter().map(|release| format!("- {release}\n")));
        self.file(
            "trimtab.yaml",
            &format!("name: $N\ndefaults: {{timeout: 90s}}\nreleases:\n{releases}"),
        );
    }

    /// A release of these objects, which are in a file of its name.
    pub(crate) fn release(&self, name: &str, objects: &[Value]) -> Value {
        let file = format!("{name}.yaml");
        self.file(
            &file,
            &String::from_iter(objects.iter().map(|object| format!("---\n{object}\n"))),
        );
        json!({"name": format!("$N/{name}"), "files": [file]})
    }

    /// Commits, makes the sync, and follows it. It polls too seldom to matter.
    pub(crate) async fn create(&self, flags: &str) -> Run {
        self.commit().await;
        let own = format!(
            "--url {} --secret git --service-account deployer --interval 1h",
            self.url().await
        );
        self.trimtab(&format!("sync create $R {own} {flags}")).await
    }

    /// Commits, has the sync fetch, and follows it.
    pub(crate) async fn push(&self) -> Run {
        self.commit().await;
        self.now().await
    }

    pub(crate) async fn now(&self) -> Run {
        self.trimtab("sync now $R").await
    }

    async fn status(&self) -> Value {
        self.get(SYNC).await["status"].clone()
    }

    async fn until_state(&self, state: &str) -> Value {
        self.until(SYNC, |sync| {
            sync.text("status.state") == state && sync.condition("Ready").is_object()
        })
        .await
    }

    /// How often Helm has run since the last call.
    fn take_helm_runs(&self) -> usize {
        let file = self.folder.join("local/helm-runs");
        let runs = std::fs::read_to_string(&file).unwrap_or_default().lines().count();
        std::fs::write(file, "").unwrap();
        runs
    }

    async fn revision(&self, release: &str) -> Value {
        self.get(&format!("ObjectDeployment/{release}")).await["status"]["revision"].clone()
    }

    fn read(&self, file: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.folder.join(file)).unwrap()
    }
}

/// A release of the chart that `charts::chart` writes.
fn of_chart(name: &str, helm: Value) -> Value {
    json!({"name": format!("$N/{name}"), "helm": helm.with("chart", "./chart")})
}
