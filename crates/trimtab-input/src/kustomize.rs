//! Manifests from the user's own `kustomize`.

use std::{path::Path, process::Command};

use crate::{Error, Input, program};

impl Input {
    /// Adds what `kustomize build` prints for `folder`, or `kubectl kustomize` if only that is there.
    pub fn add_kustomization(&mut self, folder: &Path) -> Result<(), Error> {
        let attempt = |name, verb| {
            let mut command = Command::new(name);
            command.args([verb, "--"]).arg(folder);
            program::block_on(program::run(command, None, self.deadline)).map_err(Error)
        };
        let output = match attempt("kustomize", "build")? {
            Some(output) => Some(output),
            None => attempt("kubectl", "kustomize")?,
        };
        let output =
            output.ok_or_else(|| Error("-k needs kustomize or kubectl on the PATH".to_owned()))?;
        self.warnings.extend(output.warnings);
        let source = format!("the output of kustomize for {}", folder.display());
        self.add_reader(&source, &*output.stdout)
    }
}
