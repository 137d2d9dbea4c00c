//! Digests of input, which are worked out with no program and no key. They do not depend on where the files are.

use std::path::Path;

use trimtab_object::digest::Digest;

use crate::{Error, Input, files, kustomize, program::Bounds, sops};

/// The digest of what the documents of a file say, or those of a folder's manifests. Comments and layout do not
/// count, and neither do the recipients of a file that trimtab decrypts.
pub fn of_documents(path: &Path) -> Result<String, Error> {
    let mut digests = Vec::new();
    for file in files::find(path)? {
        for mut document in Input::documents(&file.display().to_string(), files::open(&file)?)? {
            if sops::is_to_decrypt(&document)
                && let Some(fields) = document.as_object_mut()
            {
                fields.remove("sops");
            }
            digests.push(Digest::of_json(&document).to_string());
        }
    }
    Ok(Digest::of_json(&digests).to_string())
}

/// The digest of each file that kustomize reads to build `folder`.
pub fn of_kustomization(folder: &Path, bounds: &Bounds) -> Result<String, Error> {
    let digest = |path: &std::path::PathBuf| Ok(Digest::of(files::read(path)?).to_string());
    let files = kustomize::files_of(folder, bounds)?;
    let digests = files.iter().map(digest).collect::<Result<Vec<_>, Error>>()?;
    Ok(Digest::of_json(&digests).to_string())
}
