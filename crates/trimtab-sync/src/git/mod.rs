//! Asking a repository for commits, with the program `git`.
//!
//! A repository is not trusted, and neither is whoever writes a sync. So `url` and `reference` check all that becomes an
//! argument, `access` gives git its credentials for one host, and `checkout` exports a commit's files from a bare
//! repository. `signers` verifies a commit, and `github_app` gets a token.

mod access;
mod checkout;
mod github_app;
mod reference;
mod signers;
mod url;

use std::{
    ffi::OsStr,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use trimtab_input::program::{Isolation, Network};
use trimtab_object::shorten;

pub use self::url::check_url;
pub(crate) use self::{
    access::Access, checkout::Checkout, github_app::GitHubApp, reference::Reference,
    signers::Signers, url::Url,
};

/// How long one run of git may take.
const DEADLINE: Duration = Duration::from_secs(300);
/// Each fetch adds a pack. After this many, starting afresh bounds the disk.
const FETCHES_PER_REPOSITORY: usize = 50;
/// Where a fetch leaves what it has got.
const FETCHED: &str = "refs/trimtab/fetched";
const SUBJECT_BYTES: usize = 200;

const SETTINGS: [(&str, &str); 8] = [
    ("protocol.allow", "never"),
    ("http.followRedirects", "false"),
    // A server that has stopped sending is given up on soon.
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "30"),
    // All that is fetched is then one file, whose size is bounded.
    ("fetch.unpackLimit", "1"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    // Mapped packs and threads count against the bound on memory.
    ("pack.threads", "1"),
];

/// git, with no settings but ours and these. They are in its environment, where no other user can read them.
fn git(settings: &[(String, String)]) -> Command {
    let mut git = Command::new("git");
    git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_TERMINAL_PROMPT", "0"), ("LC_ALL", "C")]);
    let all = Vec::from_iter(
        SETTINGS.into_iter().chain(settings.iter().map(|(key, value)| (&**key, &**value))),
    );
    for (at, (key, value)) in all.iter().enumerate() {
        git.env(format!("GIT_CONFIG_KEY_{at}"), key).env(format!("GIT_CONFIG_VALUE_{at}"), value);
    }
    git.env("GIT_CONFIG_COUNT", all.len().to_string());
    git
}

/// Runs one of the programs that a sync needs, and returns what it prints.
async fn run(
    home: &Isolation,
    command: Command,
    input: &[u8],
    network: Network,
) -> Result<Vec<u8>, String> {
    let program = command.get_program().display().to_string();
    let output = home.run(command, input, network, Some(Instant::now() + DEADLINE)).await?;
    let missing = || {
        format!(
            "the controller has no {program}. Syncs need the image whose tag ends in -sync: pass it to `trimtab install --image`"
        )
    };
    Ok(output.ok_or_else(missing)?.stdout)
}

/// A bare repository that holds some commits, without their history.
pub(crate) struct Repository {
    folder: TempDir,
    home: Isolation,
}

/// A commit that has been fetched.
#[derive(Clone)]
pub(crate) struct Commit {
    pub(crate) id: String,
    pub(crate) subject: String,
    /// Why it must not be applied, if it is not signed as the sync demands.
    pub(crate) refusal: Option<String>,
    repository: Arc<Repository>,
}

impl Repository {
    /// `like` is the id of one of the remote's objects, which tells its hash function.
    async fn new(like: &str) -> Result<Self, String> {
        let repository = Self { folder: trimtab_input::private_folder()?, home: Isolation::new()? };
        let format =
            if like.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        repository.run(["init", "--quiet", "--bare", "--template=", format]).await?;
        Ok(repository)
    }

    fn git(&self, settings: &[(String, String)]) -> Command {
        let mut command = git(settings);
        command.env("GIT_DIR", self.folder.path());
        command
    }

    async fn run(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Vec<u8>, String> {
        let mut command = self.git(&[]);
        command.args(arguments);
        run(&self.home, command, &[], Network::Unneeded).await
    }
}

/// Follows one reference of one remote.
pub(crate) struct Remote {
    access: Arc<Access>,
    reference: Reference,
    signers: Option<Signers>,
    /// With the number of fetches into it.
    repository: Option<(Arc<Repository>, usize)>,
    latest: Option<Arc<Commit>>,
}

impl Remote {
    pub(crate) fn new(access: Arc<Access>, reference: Reference, signers: Option<Signers>) -> Self {
        Self { access, reference, signers, repository: None, latest: None }
    }

    /// The commit that the reference stands for now. It is fetched only if it is new.
    pub(crate) async fn latest(&mut self) -> Result<Arc<Commit>, String> {
        let listing = match self.reference.patterns() {
            patterns if patterns.is_empty() => Vec::new(),
            patterns => {
                let mut command = git(&self.access.settings().await?);
                command.args(["ls-remote", "--", self.access.url.as_str()]).args(patterns);
                self.access.run(command).await?
            }
        };
        let (name, id) = self.reference.choose(&String::from_utf8_lossy(&listing))?;
        let mut commit = match self.latest.as_ref().filter(|known| known.id == id) {
            Some(known) if known.refusal.is_none() => return Ok(Arc::clone(known)),
            // Its check may have failed for a reason that has passed.
            Some(refused) => Commit::clone(refused),
            None => self.fetch(&name, &id).await?,
        };
        if let Some(signers) = &self.signers {
            commit.refusal = signers.refusal(&commit.repository, &commit.id).await?;
        }
        let commit = Arc::new(commit);
        self.latest = Some(Arc::clone(&commit));
        Ok(commit)
    }

    /// Fetches what `name` stands for, which may have moved on from `id`.
    async fn fetch(&mut self, name: &str, id: &str) -> Result<Commit, String> {
        // A fetch that fails may leave locks behind, so its repository is not used again.
        let (repository, fetches) =
            match self.repository.take().filter(|(_, count)| *count < FETCHES_PER_REPOSITORY) {
                Some(used) => used,
                None => (Arc::new(Repository::new(id).await?), 0),
            };
        let mut command = repository.git(&self.access.settings().await?);
        command.args([
            "fetch",
            "--quiet",
            "--depth=1",
            "--no-tags",
            "--no-recurse-submodules",
            "--",
        ]);
        command.arg(self.access.url.as_str()).arg(format!("+{name}:{FETCHED}"));
        self.access.run(command).await?;

        let shown = repository
            .run(["log", "-1", "--format=%H%n%s", &format!("{FETCHED}^{{commit}}"), "--"])
            .await?;
        let shown = String::from_utf8_lossy(&shown);
        let (id, subject) = shown.split_once('\n').unwrap_or((&shown, ""));
        self.repository = Some((Arc::clone(&repository), fetches + 1));
        let subject = shorten(&trimtab_object::key::one_line(subject.trim()), SUBJECT_BYTES);
        Ok(Commit { id: id.to_owned(), subject, refusal: None, repository })
    }
}
