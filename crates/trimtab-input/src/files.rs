//! Finding manifests on disk.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::Error;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error(format!("cannot read {}: {error}", path.display()))
}

pub(crate) fn open(path: &Path) -> Result<File, Error> {
    File::open(path).map_err(unreadable(path))
}

/// All of a file, within the limit of input.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    crate::reading::read(&path.display().to_string(), open(path)?, &mut Default::default())
}

/// `path` if it is a file, or the manifests under it, in order. Hidden entries are left out: they
/// are a repository's, an editor's, or macOS's.
pub(crate) fn find(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !fs::metadata(path).map_err(unreadable(path))?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut visited = HashSet::new();
    // Two links may lead to one folder.
    let mut is_first_visit =
        |folder: &Path| visited.insert(folder.canonicalize().unwrap_or_else(|_| folder.to_owned()));
    let entries =
        WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(
            |entry| {
                (entry.depth() == 0 || !is_hidden(entry.path()))
                    && (!entry.file_type().is_dir() || is_first_visit(entry.path()))
            },
        );
    let mut files = Vec::new();
    for entry in entries {
        match entry {
            Ok(entry) if !entry.file_type().is_dir() && is_manifest(entry.path()) => {
                files.push(entry.into_path())
            }
            Ok(_) => {}
            Err(error) => {
                let at = error.path().unwrap_or(path).to_owned();
                // An editor's lock is a link to nothing.
                let is_stray_link = !at.exists() && (is_hidden(&at) || !is_manifest(&at));
                // A link that leads back up is no I/O error.
                if let Some(cause) = error.into_io_error().filter(|_| !is_stray_link) {
                    return Err(unreadable(&at)(cause));
                }
            }
        }
    }
    // An empty folder among several sources would otherwise read as "delete what was here".
    if files.is_empty() {
        return Err(Error(format!(
            "{}: no objects: it holds no .yaml, .yml or .json file",
            path.display()
        )));
    }
    Ok(files)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_once_and_files_come_in_order() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join(".manifests");
        for file in ["b.yaml", "a/z.JSON", "a.yml", "notes.txt", ".git/x.yaml", "../base/c.yaml"] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), "").unwrap();
        }
        for (link, target) in [
            ("a/up", ".."),
            ("base", "../base"),
            ("base-again", "../base"),
            ("d.yaml", "notes.txt"),
            (".#b.yaml", "nothing"),
            ("result", "nothing"),
        ] {
            symlink(target, root.join(link)).unwrap();
        }
        let expected = ["a/z.JSON", "a.yml", "b.yaml", "base/c.yaml", "d.yaml"];
        assert_eq!(find(&root).unwrap(), expected.map(|file| root.join(file)));

        // Left out, its objects would be pruned.
        symlink("nothing", root.join("e.yaml")).unwrap();
        let error = find(&root).unwrap_err().to_string();
        assert!(error.contains("cannot read") && error.contains("e.yaml"), "{error}");
    }
}
