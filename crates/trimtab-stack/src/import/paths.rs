//! Paths, as a stack file has them.

use std::path::{Path, PathBuf};

/// The path from the root, with no link in the part of it that exists.
pub(super) fn real_path(path: &Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|part| part.exists()).unwrap_or(&path);
    Ok(existing
        .canonicalize()?
        .components()
        .chain(path.components().skip(existing.components().count()))
        .collect())
}

/// `path` for a file in the folder `base`, which is a real path.
pub(super) fn relative(path: &Path, base: &Path) -> String {
    let real = real_path(path).unwrap_or_else(|_| path.to_owned());
    let relative = pathdiff::diff_paths(&real, base).unwrap_or(real);
    let from_here =
        if relative.starts_with("..") { relative } else { Path::new(".").join(relative) };
    from_here.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}
