//! How git reaches one remote. A credential is for that URL alone, and git follows no redirect.

use std::process::Command;

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::{ExposeSecret, SecretString};
use trimtab_input::program::{Isolation, Network};

use super::{GitHubApp, Url, url::Transport};
use crate::credentials::SecretData;

/// git passes this to a shell, so it has nothing in it that a user chooses. The files are in git's working folder.
const SSH: &str = "ssh -F /dev/null -i \"$HOME/identity\" -o UserKnownHostsFile=\"$HOME/known_hosts\" \
    -o GlobalKnownHostsFile=/dev/null -o StrictHostKeyChecking=yes -o UpdateHostKeys=no -o BatchMode=yes \
    -o IdentitiesOnly=yes -o IdentityAgent=none -o ConnectTimeout=20 -o ServerAliveInterval=10";

enum Authorization {
    None,
    Header(SecretString),
    App(Box<GitHubApp>),
}

pub(crate) struct Access {
    pub(crate) url: Url,
    /// The certificates to trust, in PEM.
    pub(crate) authority: Option<String>,
    authorization: Authorization,
    home: Isolation,
}

fn basic(user: &str, password: &str) -> SecretString {
    format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))).into()
}

impl Access {
    pub(crate) fn new(url: Url, secret: Option<&SecretData>) -> Result<Self, String> {
        let authority = secret.and_then(SecretData::authority).map(str::to_owned);
        let mut access =
            Self { url, authority, authorization: Authorization::None, home: Isolation::new()? };
        if let Some(pem) = &access.authority {
            access.home.write("ca.crt", pem.as_bytes())?;
        }
        match (access.url.transport, secret) {
            (Transport::Ssh, None) => {
                return Err(
                    "an SSH URL needs spec.git.secretRef, with identity and known_hosts".to_owned()
                );
            }
            (Transport::Ssh, Some(secret)) => {
                for key in ["identity", "known_hosts"] {
                    // ssh takes no key whose lines end otherwise.
                    let lines = secret.required(key)?.lines().map(|line| format!("{line}\n"));
                    access.home.write(key, String::from_iter(lines).as_bytes())?;
                }
            }
            (_, Some(secret)) => access.authorization = access.authorization_in(secret)?,
            (_, None) => {}
        }
        Ok(access)
    }

    fn authorization_in(&self, secret: &SecretData) -> Result<Authorization, String> {
        if let Some(app) = GitHubApp::in_secret(secret, self.authority.as_deref())? {
            return Ok(Authorization::App(Box::new(app)));
        }
        Ok(match (secret.account()?, secret.line("bearerToken")?) {
            (Some((user, password)), _) => Authorization::Header(basic(user, password)),
            (None, Some(token)) => Authorization::Header(format!("Bearer {token}").into()),
            (None, None) if self.authority.is_some() => Authorization::None,
            (None, None) => {
                return Err(
                    secret.lacks("username and password, bearerToken, githubAppID or ca.crt")
                );
            }
        })
    }

    /// The GitHub App as which the repository is read, if it is.
    pub(crate) fn app(&self) -> Option<&GitHubApp> {
        if let Authorization::App(app) = &self.authorization { Some(app) } else { None }
    }

    /// git's settings for one request.
    pub(super) async fn settings(&self) -> Result<Vec<(String, String)>, String> {
        let header = match &self.authorization {
            Authorization::None => None,
            Authorization::Header(header) => Some(header.clone()),
            Authorization::App(app) => {
                Some(basic("x-access-token", app.token().await?.expose_secret()))
            }
        };
        let mut settings = vec![
            (format!("protocol.{}.allow", self.url.transport.as_str()), "always".to_owned()),
            ("core.sshCommand".to_owned(), SSH.to_owned()),
            ("ssh.variant".to_owned(), "ssh".to_owned()),
        ];
        settings.extend(header.map(|header| {
            (
                format!("http.{}.extraHeader", self.url.as_str()),
                format!("Authorization: {}", header.expose_secret()),
            )
        }));
        Ok(settings)
    }

    /// Runs a command that has those [`settings`](Self::settings).
    pub(super) async fn run(&self, mut git: Command) -> Result<Vec<u8>, String> {
        git.envs(
            self.authority.as_ref().map(|_| ("GIT_SSL_CAINFO", self.home.home().join("ca.crt"))),
        );
        super::run(&self.home, git, &[], Network::Needed).await.map_err(|why| explain(&why))
    }
}

/// git's error, with what to do about the common ones.
fn explain(why: &str) -> String {
    let why = Vec::from_iter(why.lines().map(str::trim).filter(|line| !line.is_empty())).join(" ");
    if why.contains("terminal prompts disabled") {
        "the server refuses the sync's credentials, or wants some. Check spec.git.secretRef"
            .to_owned()
    } else if why.contains("returned error: 30") {
        format!(
            "{why}. A sync follows no redirect, so give the URL that this leads to. It often ends in .git"
        )
    } else {
        why
    }
}
