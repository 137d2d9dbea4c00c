//! Tokens of a GitHub App's installation.

use std::time::{Duration, Instant};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use trimtab_forge::http;

use crate::credentials::SecretData;

const API: &str = "https://api.github.com";
/// GitHub's tokens last an hour.
const TOKEN_USE: Duration = Duration::from_mins(45);

pub(crate) struct GitHubApp {
    id: String,
    key: RsaKeyPair,
    /// Where tokens are asked for.
    endpoint: String,
    client: reqwest::Client,
    token: Mutex<Option<(SecretString, Instant)>>,
}

fn key_in(pem: &str) -> Option<RsaKeyPair> {
    match PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        PrivateKeyDer::Pkcs8(key) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    }
}

impl GitHubApp {
    /// `None` if the Secret names no app.
    pub(super) fn in_secret(
        secret: &SecretData,
        authority: Option<&str>,
    ) -> Result<Option<Self>, String> {
        let Some(id) = secret.line("githubAppID")? else { return Ok(None) };
        let installation: u64 = secret
            .required("githubAppInstallationID")?
            .parse()
            .map_err(|_| secret.lacks("a number in githubAppInstallationID"))?;
        let api = secret.line("githubAppBaseURL")?.unwrap_or(API).trim_end_matches('/');
        Ok(Some(Self {
            id: id.to_owned(),
            key: key_in(secret.required("githubAppPrivateKey")?)
                .ok_or_else(|| secret.lacks("an RSA key in PEM in githubAppPrivateKey"))?,
            endpoint: format!("{api}/app/installations/{installation}/access_tokens"),
            client: http::client(authority).map_err(|error| error.to_string())?,
            token: Mutex::default(),
        }))
    }

    /// A JSON web token that proves the app's identity. It allows for a clock that is a minute off.
    fn proof(&self) -> Result<String, String> {
        let now = jiff::Timestamp::now().as_second();
        let parts = [
            json!({"alg": "RS256", "typ": "JWT"}),
            json!({"iat": now - 60, "exp": now + 480, "iss": self.id}),
        ];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(
                &RSA_PKCS1_SHA256,
                &ring::rand::SystemRandom::new(),
                signed.as_bytes(),
                &mut signature,
            )
            .map_err(|_| "cannot sign with the GitHub App's key")?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    pub(crate) async fn token(&self) -> Result<SecretString, String> {
        #[derive(Deserialize)]
        struct Grant {
            token: String,
        }
        let mut kept = self.token.lock().await;
        if let Some((token, _)) = kept.as_ref().filter(|(_, since)| since.elapsed() < TOKEN_USE) {
            return Ok(token.clone());
        }
        let request = self.client.post(&self.endpoint).bearer_auth(self.proof()?);
        let reply =
            http::send::<Grant>(request.header("accept", "application/vnd.github+json")).await;
        let token = reply
            .map_err(|error| format!("cannot get a token for the GitHub App: {error}"))?
            .0
            .token;
        Ok(kept.insert((token.into(), Instant::now())).0.clone())
    }
}
