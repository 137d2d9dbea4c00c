//! Writing to the user's cache, which other commands may be reading.

use std::{io::Write, path::Path};

/// Replaces `file` in one step, and makes its folder if that is missing.
pub fn write(file: &Path, content: &[u8]) -> std::io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.persist(file)?;
    Ok(())
}
