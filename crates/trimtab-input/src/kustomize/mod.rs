//! Manifests from the user's own `kustomize`.

mod references;

use std::{path::Path, process::Command};

pub(crate) use self::references::files_of;
use crate::{
    Error, Input, program,
    program::{Bounds, Network, Output},
};

/// Runs `kustomize build`, or `kubectl kustomize` if only that is there.
pub(crate) async fn build(
    folder: &Path,
    flags: &[&str],
    input: Option<&[u8]>,
    bounds: &Bounds,
) -> Result<Output, String> {
    for (name, verb) in [("kustomize", "build"), ("kubectl", "kustomize")] {
        let mut command = Command::new(name);
        command.arg(verb).args(flags).arg("--").arg(folder);
        if let Some(output) = bounds.run(command, input, Network::Unneeded).await? {
            return Ok(output);
        }
    }
    Err("this needs kustomize or kubectl on the PATH".to_owned())
}

impl Input {
    /// What kustomize builds from `folder`, with nothing decrypted or checked.
    pub async fn built_from(folder: &Path) -> Result<Vec<serde_json::Value>, Error> {
        let output = build(folder, &[], None, &Bounds::default()).await.map_err(Error)?;
        Self::documents("the output of kustomize", &*output.stdout)
    }
    /// Adds what kustomize builds from `folder`.
    pub fn add_kustomization(&mut self, folder: &Path) -> Result<(), Error> {
        if self.bounds.sandbox.is_some() {
            files_of(folder, &self.bounds)?;
        }
        let output = program::block_on(build(folder, &[], None, &self.bounds)).map_err(Error)?;
        self.warnings.extend(output.warnings);
        let source = format!("the output of kustomize for {}", folder.display());
        let documents = self.read_documents(&source, &*output.stdout)?;
        // Beside other sources, an empty result would read as "delete what was here".
        if documents.is_empty() {
            return Err(Error(format!(
                "{}: no objects: kustomize builds nothing from it",
                folder.display()
            )));
        }
        self.sources.push(source);
        documents.into_iter().try_for_each(|(origin, manifest)| self.add_built(origin, manifest))
    }
}
