//! A commit's files, in a folder that has no `.git`.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::TempDir;
use trimtab_input::{Keys, Sandbox, private_folder, program::Network};

use super::{Commit, run};

const FILES: usize = 200_000;
const BYTES: u64 = 1 << 30;
const LINK_MODE: &str = "120000";
const SUBMODULE_MODE: &str = "160000";
/// A link to nothing, in the folder of each submodule. An empty folder among a release's manifests or in its chart would
/// read as "delete what was here". This one fails whatever reads the folder, and says why.
const SUBMODULE_MARK: &str = "a-sync-fetches-no-submodule.yaml";

/// The files of one commit after another. Only those that differ are written.
pub(crate) struct Checkout {
    files: TempDir,
    /// Has git's index of them.
    beside: TempDir,
    /// The marks that are in the folders of submodules.
    marks: Vec<PathBuf>,
}

/// The entries of a tree that are no plain files.
#[derive(Debug, Default, PartialEq)]
struct Special<'a> {
    links: Vec<&'a Path>,
    submodules: Vec<&'a Path>,
}

#[cfg(unix)]
fn mark(path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink("nothing", path)
}

#[cfg(not(unix))]
fn mark(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Reads the output of `git ls-tree -r -l -z`, and refuses a tree that is too large.
fn special_in(listing: &[u8]) -> Result<Special<'_>, String> {
    let (mut special, mut files, mut bytes) = (Special::default(), 0, 0_u64);
    for entry in listing.split(|byte| *byte == 0).filter(|entry| !entry.is_empty()) {
        let mut parts = entry.splitn(2, |byte| *byte == b'\t');
        let head = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let size = head.split_whitespace().nth(3).and_then(|size| size.parse().ok());
        (files, bytes) = (files + 1, bytes.saturating_add(size.unwrap_or(0)));
        let list = match head.split(' ').next() {
            Some(LINK_MODE) => &mut special.links,
            Some(SUBMODULE_MODE) => &mut special.submodules,
            _ => continue,
        };
        let path = str::from_utf8(parts.next().unwrap_or_default());
        list.push(Path::new(path.map_err(|_| "the name of a link or a submodule is not UTF-8")?));
    }
    match files > FILES || bytes > BYTES {
        true => {
            Err(format!("the commit has more than {FILES} files, or more than {} GiB", BYTES >> 30))
        }
        false => Ok(special),
    }
}

impl Checkout {
    /// Gives `slot` the files of `commit`, and returns a sandbox around them. The slot is left empty if this fails or
    /// is dropped, since git may have been stopped halfway.
    pub(crate) async fn update(
        slot: &mut Option<Self>,
        commit: &Commit,
        keys: Keys,
    ) -> Result<Arc<Sandbox>, String> {
        let repository = &commit.repository;
        let listing = repository.run(["ls-tree", "-r", "-l", "-z", &commit.id]).await?;
        let Special { links, submodules } = special_in(&listing)?;
        let mut checkout = match slot.take() {
            Some(earlier) => earlier,
            None => Self { files: private_folder()?, beside: private_folder()?, marks: Vec::new() },
        };
        let unmarkable = |error| format!("cannot mark a submodule: {error}");
        checkout.marks.drain(..).try_for_each(std::fs::remove_file).map_err(unmarkable)?;
        // `git archive` would leave out the files that `.gitattributes` tells it to.
        let mut git = repository.git(&[]);
        git.env("GIT_WORK_TREE", checkout.files.path())
            .env("GIT_INDEX_FILE", checkout.beside.path().join("index"));
        git.args(["read-tree", "-u", "--reset", &commit.id]);
        run(&repository.home, git, &[], Network::Unneeded).await?;

        let sandbox = Sandbox::new(checkout.files.path(), keys)?;
        links.into_iter().try_for_each(|link| sandbox.confine_link(link))?;
        checkout.marks = submodules
            .iter()
            .map(|folder| sandbox.root().join(folder).join(SUBMODULE_MARK))
            .collect();
        checkout.marks.iter().try_for_each(|path| mark(path)).map_err(unmarkable)?;
        *slot = Some(checkout);
        Ok(Arc::new(sandbox))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_that_is_too_large_is_refused_before_a_file_is_written() {
        let entry =
            |mode: &str, size: u64| format!("{mode} blob {} {size:7}\ta b\0", "0".repeat(40));
        let small = entry("100644", BYTES - 1) + &entry(LINK_MODE, 1);
        assert_eq!(special_in(small.as_bytes()).unwrap().links, [Path::new("a b")]);
        assert!(special_in((small + &entry("100644", 1)).as_bytes()).is_err());
        assert!(special_in(entry("100644", 0).repeat(FILES + 1).as_bytes()).is_err());
    }
}
