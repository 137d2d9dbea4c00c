//! The tour's sync: its stack is put into a repository, and a commit to that rolls out.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};
use serde_json::json;
use trimtab_input::program;
use trimtab_sync::api::SyncState;
use trimtab_testenv::GitServer;

use crate::{show, syncs::Handle};

pub(super) const NAME: &str = "back-office";

/// Runs git in `folder`, with none of the user's settings. Returns whether git is installed.
async fn git(folder: &Path, arguments: &[&str]) -> Result<bool> {
    let mut git = Command::new("git");
    git.env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1");
    git.current_dir(folder)
        .args(["-c", "user.name=trimtab demo", "-c", "user.email=demo@example.org"])
        .args(arguments);
    Ok(program::run(git, Some(&[]), None).await.map_err(anyhow::Error::msg)?.is_some())
}

/// A repository with the stack in it, and its server.
pub(super) struct Repository<'a> {
    folder: &'a Path,
    server: GitServer,
    sync: Handle,
}

impl<'a> Repository<'a> {
    /// Commits the files in `folder`. `None` if there is no git.
    pub(super) async fn of(folder: &'a Path, client: kube::Client) -> Result<Option<Self>> {
        if !git(folder, &["init", "--quiet"]).await? {
            return Ok(None);
        }
        git(folder, &["add", "."]).await?;
        git(folder, &["commit", "--quiet", "--message", "Add the back office"]).await?;
        let sync = Handle { client, id: NAME.parse().map_err(anyhow::Error::msg)? };
        Ok(Some(Self { folder, server: GitServer::start(folder).await?, sync }))
    }

    pub(super) fn url(&self) -> &str {
        self.server.url()
    }

    pub(super) async fn create_sync(&self) -> Result<()> {
        let spec = json!({"git": {"url": self.url(), "plainHttp": true}});
        let manifest = json!({"apiVersion": "trimtab.dev/v1alpha1", "kind": "ClusterStackSync", "metadata": {"name": NAME}, "spec": spec});
        self.sync.collection().create(&manifest).send(&self.sync.client).await?;
        self.follow().await
    }

    /// Commits a new image for one release, and follows its rollout.
    pub(super) async fn upgrade_mailer(&self) -> Result<()> {
        let file = self.folder.join("mailer.yaml");
        std::fs::write(&file, std::fs::read_to_string(&file)?.replace("mailer:1.0", "mailer:1.1"))?;
        git(self.folder, &["commit", "--quiet", "--all", "--message", "Upgrade the mailer"])
            .await?;
        self.follow().await
    }

    async fn follow(&self) -> Result<()> {
        let asked = self.sync.request(json!({})).await?;
        let sync = tokio::time::timeout(super::PATIENCE, self.sync.until_settled(&asked)).await??;
        show::line(&show::sync::outcome(&sync))?;
        ensure!(sync.report().state == Some(SyncState::Synced), "the sync has failed");
        Ok(())
    }
}
