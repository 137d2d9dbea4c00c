//! Finding manifests on disk.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::Error;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error(format!("cannot read {}: {error}", path.display()))
}

pub(super) fn open(path: &Path) -> Result<File, Error> {
    File::open(path).map_err(unreadable(path))
}

/// `path` if it is a file, or the manifests under it, in order. Hidden entries are left out: they
/// are a repository's, an editor's, or macOS's.
pub(super) fn find(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !fs::metadata(path).map_err(unreadable(path))?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    let mut folders = vec![path.to_owned()];
    let mut visited = HashSet::new();
    while let Some(folder) = folders.pop() {
        // A link may lead back up.
        if !visited.insert(folder.canonicalize().map_err(unreadable(&folder))?) {
            continue;
        }
        for entry in fs::read_dir(&folder).map_err(unreadable(&folder))? {
            let entry = entry.map_err(unreadable(&folder))?;
            let path = entry.path();
            let extension = path.extension().unwrap_or_default();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
            } else if path.is_dir() {
                folders.push(path);
            } else if EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it)) {
                files.push(path);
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
    files.sort();
    Ok(files)
}
