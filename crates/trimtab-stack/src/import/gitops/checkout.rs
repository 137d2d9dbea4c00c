//! The git checkout in which an import runs. Every path that a resource gives is confined to it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use trimtab_input::{Error, helm::without_login, program};

use crate::import::paths;

pub(super) struct Checkout {
    pub(super) root: PathBuf,
    /// The folder of the stack file.
    pub(super) base: PathBuf,
    /// The [`identity`] of each of its remotes.
    remotes: Vec<String>,
}

/// What is the same in a repository's URLs for HTTPS and for SSH.
fn identity(url: &str) -> String {
    let (has_scheme, rest) = url.split_once("://").map_or((false, url), |(_, rest)| (true, rest));
    let (authority, path) =
        rest.split_once(if has_scheme { '/' } else { ':' }).unwrap_or((rest, ""));
    let host =
        authority.rsplit('@').next().and_then(|host| host.split(':').next()).unwrap_or_default();
    format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git")).to_lowercase()
}

/// What git prints, if it succeeds.
async fn git(folder: &Path, arguments: &[&str]) -> Option<String> {
    let mut git = Command::new("git");
    git.current_dir(folder).args(arguments);
    let output = program::run(git, Some(&[]), None).await.ok()??;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The files under `folder` that are not hidden, in order.
pub(super) fn files_under(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter();
    let shown = entries.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    });
    shown.flatten().map(walkdir::DirEntry::into_path).filter(|path| path.is_file())
}

impl Checkout {
    /// The one around the current folder, for a stack file in `out` or else here.
    pub(super) async fn find(out: Option<&Path>) -> Result<Self, Error> {
        let real = |path: &Path| {
            paths::real_path(path)
                .map_err(|error| Error(format!("cannot read {}: {error}", path.display())))
        };
        let here = real(Path::new("."))?;
        let root = here
            .ancestors()
            .find(|folder| folder.join(".git").exists())
            .unwrap_or(&here)
            .to_owned();
        let listed = git(&root, &["config", "--local", "--get-regexp", r"^remote\..*\.url$"])
            .await
            .unwrap_or_default();
        let remotes =
            listed.lines().filter_map(|line| Some(identity(line.split_once(' ')?.1))).collect();
        Ok(Self { base: real(out.unwrap_or(&here))?, root, remotes })
    }

    pub(super) fn relative(&self, path: &Path) -> String {
        paths::relative(path, &self.base)
    }

    /// What is at `path`, which starts at `folder`, or with a slash at the root.
    pub(super) fn resolve(&self, folder: &Path, path: &str) -> Result<PathBuf, String> {
        let whole =
            path.strip_prefix('/').map_or_else(|| folder.join(path), |rest| self.root.join(rest));
        let real = whole.canonicalize().ok().filter(|real| real.starts_with(&self.root));
        real.ok_or_else(|| format!("{path} is not in this checkout"))
    }

    /// What the repository at `url` has at `path`, if that is in this checkout as it is in `revision`.
    pub(super) async fn locate(
        &self,
        url: &str,
        revision: &str,
        path: &str,
    ) -> Result<PathBuf, String> {
        if !self.remotes.is_empty() && !self.remotes.contains(&identity(url)) {
            return Err(format!(
                "{path} is in the repository {}, which is no remote of this checkout. Copy it here",
                without_login(url)
            ));
        }
        let found = self.resolve(&self.root, path)?;
        let branch = revision.trim_start_matches("refs/heads/");
        let current = git(&self.root, &["branch", "--show-current"]).await;
        if ["", "HEAD"].contains(&branch) || current.is_none_or(|current| current == branch) {
            return Ok(found);
        }
        for name in [revision, &format!("origin/{branch}")] {
            let arguments =
                ["diff", "--quiet", "--end-of-options", name, "--", &found.to_string_lossy()];
            if git(&self.root, &arguments).await.is_some() {
                return Ok(found);
            }
        }
        Err(format!(
            "it follows {revision}, and {path} is not known to be the same there as in this checkout"
        ))
    }

    /// The file that holds exactly this text, nearest to `folder`.
    pub(super) fn file_with(&self, text: &str, folder: &Path) -> Option<PathBuf> {
        let has_text = |path: &PathBuf| {
            path.metadata().is_ok_and(|file| file.len() == text.len() as u64)
                && fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes())
        };
        let mut elsewhere = files_under(&self.root).filter(has_text);
        files_under(folder)
            .find(has_text)
            .or_else(|| elsewhere.next().filter(|_| elsewhere.next().is_none()))
    }
}

#[test]
fn a_repository_is_the_same_by_any_of_its_urls() {
    let urls = [
        "https://git.example.org/Ops/platform",
        "git@git.example.org:ops/platform.git",
        "ssh://git@git.example.org:2222/ops/platform.git/",
    ];
    assert_eq!(urls.map(identity), ["git.example.org/ops/platform"; 3]);
}
