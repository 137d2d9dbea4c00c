//! Verifying that a commit is signed with an allowed key.

use std::process::Command;

use trimtab_input::program::{Isolation, Network};

use super::{Repository, run};
use crate::{api::short, credentials::SecretData};

const PGP_KEY: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";

/// The public keys of a Secret.
#[derive(Clone)]
pub(crate) struct Signers {
    /// In the format of ssh-keygen's allowed signers.
    ssh: String,
    pgp: String,
}

impl Signers {
    pub(crate) fn in_secret(secret: &SecretData) -> Result<Self, String> {
        let (pgp, others): (Vec<_>, Vec<_>) =
            secret.values().partition(|text| text.contains(PGP_KEY));
        let is_key_type =
            |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
        let lines = others.iter().flat_map(|text| text.lines()).map(str::trim);
        let lines =
            lines.filter(|line| !line.starts_with('#') && line.split_whitespace().any(is_key_type));
        // A line of a `.pub` file has no principal before its key.
        let ssh = String::from_iter(
            lines.map(|line| format!("{}{line}\n", if is_key_type(line) { "* " } else { "" })),
        );
        match ssh.is_empty() && pgp.is_empty() {
            true => Err(secret.lacks("an SSH or OpenPGP public key")),
            false => Ok(Self { ssh, pgp: pgp.join("\n") }),
        }
    }

    /// Why the commit is not to be trusted. An error means that this could not be found out.
    pub(super) async fn refusal(
        &self,
        repository: &Repository,
        commit: &str,
    ) -> Result<Option<String>, String> {
        let home = Isolation::new()?;
        let allowed = home.write("allowed_signers", self.ssh.as_bytes())?;
        if !self.pgp.is_empty() {
            let mut import = Command::new("gpg");
            import.args(["--batch", "--no-autostart", "--import"]);
            run(&home, import, self.pgp.as_bytes(), Network::Unneeded).await?;
        }
        let mut verify = repository
            .git(&[("gpg.ssh.allowedSignersFile".to_owned(), allowed.display().to_string())]);
        verify.args(["verify-commit", commit]);
        let verified = run(&home, verify, &[], Network::Unneeded).await;
        Ok(verified.err().map(|why| {
            let said = why
                .strip_prefix("git failed:")
                .unwrap_or(&why)
                .lines()
                .last()
                .unwrap_or_default()
                .trim();
            let reason = if said.is_empty() { "it has no signature" } else { said };
            format!(
                "the commit {} is not signed with a key of spec.git.verify: {reason}",
                short(commit)
            )
        }))
    }
}
