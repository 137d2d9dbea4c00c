//! Credentials that change: token files, client certificates in files, and those of a plug-in.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use kube::config::AuthInfo;
use tokio::time::Instant;

use super::plugin;

/// Files are read again after this long. A plug-in is run no more often, unless a request is refused.
pub(super) const SHORTEST_USE: Duration = Duration::from_secs(5);

/// What a user's files or plug-in give at one moment.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Credentials {
    token: Option<String>,
    certificate: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
}

pub(super) fn can_change(user: &AuthInfo) -> bool {
    let files = [&user.token_file, &user.client_certificate, &user.client_key];
    user.exec.is_some() || files.iter().any(|file| file.is_some())
}

impl Credentials {
    /// The user's credentials, and the time at which to get them again, if there is one.
    pub(super) async fn get(user: &AuthInfo) -> Result<(Self, Option<Instant>), String> {
        let Some(exec) = &user.exec else {
            return Ok((
                Self::read(user)?,
                can_change(user).then(|| Instant::now() + SHORTEST_USE),
            ));
        };
        let issued = plugin::run(exec).await?;
        let stale_at = issued.expiration_timestamp.and_then(|expiry| {
            let left: Duration =
                expiry.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            Instant::now().checked_add(left.max(SHORTEST_USE))
        });
        let credentials = Self {
            token: issued.token,
            certificate: issued.client_certificate_data.map(String::into_bytes),
            key: issued.client_key_data.map(String::into_bytes),
        };
        Ok((credentials, stale_at))
    }

    /// As in kubectl, a token's file wins over the token, and a certificate's data over its file.
    fn read(user: &AuthInfo) -> Result<Self, String> {
        let read = |path: Option<&String>| {
            let text = |path| {
                std::fs::read_to_string(path)
                    .map_err(|error| format!("cannot read {path}: {error}"))
            };
            path.map(text).transpose()
        };
        let certificate =
            user.client_certificate.as_ref().filter(|_| user.client_certificate_data.is_none());
        let key = user.client_key.as_ref().filter(|_| user.client_key_data.is_none());
        let token = match read(user.token_file.as_ref()) {
            Err(_) if user.token.is_some() => None,
            token => token?,
        };
        Ok(Self {
            token: token.map(|token| token.trim().to_owned()),
            certificate: read(certificate)?.map(String::into_bytes),
            key: read(key)?.map(String::into_bytes),
        })
    }

    /// `user`, with these credentials in place of its files and plug-in.
    pub(super) fn given_to(&self, user: &AuthInfo) -> Result<AuthInfo, String> {
        let encode = |pem: &Option<Vec<u8>>| pem.as_ref().map(|pem| STANDARD.encode(pem));
        let user = user.clone();
        let user = AuthInfo {
            token: self.token.clone().map(Into::into).or(user.token),
            client_certificate_data: encode(&self.certificate).or(user.client_certificate_data),
            client_key_data: encode(&self.key).map(Into::into).or(user.client_key_data),
            token_file: None,
            client_certificate: None,
            client_key: None,
            exec: None,
            ..user
        };
        // kube would panic on a token that is no valid header value.
        let token = user.token.as_ref().map_or("", secrecy::ExposeSecret::expose_secret);
        http::HeaderValue::from_str(token)
            .map_err(|_| "the token has a line break or a control character")?;
        Ok(user)
    }
}
