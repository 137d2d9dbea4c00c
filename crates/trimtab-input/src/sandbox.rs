//! What input from a repository may reach: its own files, and the keys that its sync has been given.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
};

use secrecy::SecretString;
use tempfile::TempDir;

use crate::{
    helm::{Login, unwritable},
    program::Isolation,
};

/// A temporary folder that only its owner can read.
pub fn private_folder() -> Result<TempDir, String> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("trimtab-").tempdir().map_err(unwritable)
}

/// What a repository's programs may use.
#[derive(Clone, Default)]
pub struct Keys {
    /// age identities, one on each line.
    pub age: Option<SecretString>,
    pub logins: Vec<Login>,
}

/// The files of one commit, and a home for the programs that read them.
pub struct Sandbox {
    /// It has no link in it.
    root: PathBuf,
    pub(crate) isolation: Isolation,
    pub(crate) keys: Keys,
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox").field("root", &self.root).finish_non_exhaustive()
    }
}

/// Whether a relative path climbs above the folder in which it starts, on its way or at its end.
fn climbs_out(path: &Path) -> bool {
    let step = |depth: usize, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    path.components().try_fold(0, step).is_none()
}

impl Sandbox {
    /// The caller must [check](Self::confine_link) each link under `root`, since folders are read whole.
    pub fn new(root: &Path, keys: Keys) -> Result<Self, String> {
        let root = root.canonicalize().map_err(unwritable)?;
        Ok(Self { root, isolation: Isolation::new()?, keys })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// `text`, with each path as it is in the repository.
    pub fn shorten_paths(&self, text: &str) -> String {
        let root = self.root.display().to_string();
        text.replace(&format!("{root}/"), "").replace(&root, ".")
    }

    /// Refuses a path that leads out of the root, as it is written or through a link.
    pub fn confine(&self, path: &Path) -> Result<(), String> {
        // What is missing now may appear later, so such a path counts as far as it exists.
        let real = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
        let is_inside = path.strip_prefix(&self.root).is_ok_and(|rest| !climbs_out(rest))
            && real.is_some_and(|real| real.starts_with(&self.root));
        match is_inside {
            true => Ok(()),
            false => Err(format!("{} is outside the repository", path.display())),
        }
    }

    /// Refuses a link that leads out of the root, even to nothing. `link` is relative to the root.
    pub fn confine_link(&self, link: &Path) -> Result<(), String> {
        let path = self.root.join(link);
        let target = path.read_link().map_err(|error| format!("{}: {error}", link.display()))?;
        let resolved = path.parent().unwrap_or(&self.root).join(&target);
        match target.is_relative() && self.confine(&resolved).is_ok() {
            true => Ok(()),
            false => Err(format!("the link {} leads outside the repository", link.display())),
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_path_and_no_link_leads_out() {
        let scratch = private_folder().unwrap();
        std::fs::create_dir_all(scratch.path().join("tree/apps")).unwrap();
        std::fs::write(scratch.path().join("secret"), "").unwrap();
        let sandbox = Sandbox::new(&scratch.path().join("tree"), Keys::default()).unwrap();
        let root = sandbox.root();
        for (link, target, is_inside) in [
            ("here", ".", true),
            ("apps/up", "..", true),
            ("apps/dangling", "../nothing", true),
            ("apps/out", "../../secret", false),
            ("nowhere", "../nothing", false),
            ("indirect", "here/../secret", false),
            ("later", "here/../not/yet", false),
            ("absolute", root.to_str().unwrap(), false),
        ] {
            symlink(target, root.join(link)).unwrap();
            assert_eq!(sandbox.confine_link(Path::new(link)).is_ok(), is_inside, "{link}");
        }
        for (path, is_inside) in [
            ("apps/../missing.yaml", true),
            ("apps/up/apps", true),
            ("../secret", false),
            ("../missing", false),
            ("../tree/apps", false),
            ("here/../secret", false),
            ("/etc/passwd", false),
        ] {
            assert_eq!(sandbox.confine(&root.join(path)).is_ok(), is_inside, "{path}");
        }
    }
}
