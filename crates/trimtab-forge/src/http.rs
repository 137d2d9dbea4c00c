//! Requests to a forge: with a time-out, a bound on the reply, and retries on 429 and 5xx.
//!
//! No reply is quoted in an error, and no redirect is followed: whoever writes a resource chooses the URL.

use std::time::Duration;

use reqwest::{Certificate, Client, Method, RequestBuilder, StatusCode, header, redirect};
use serde::de::DeserializeOwned;
use trimtab_kit::{Backoff, explain};

const TIMEOUT: Duration = Duration::from_secs(20);
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(4));
const TRIES: u32 = 3;
/// A longer wait is left to the caller's own retry.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);
const REPLY_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the forge answered {status} to {request}{}", advice(*status))]
    Refused { status: StatusCode, request: String },
    #[error("cannot reach the forge: {0}")]
    Unreachable(String),
    #[error(
        "the forge's answer to {0} is not what its API describes. Are forge.type and forge.url right?"
    )]
    Undecodable(String),
    #[error("the Secret with the forge's CA holds no certificate in PEM")]
    NoCertificate,
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 => ". Check the token and its scopes",
        300..=399 | 404 => ". Check forge.url, the scope, and the forge's version",
        _ => "",
    }
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { status: StatusCode::NOT_FOUND, .. })
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(explain(&error.without_url()))
    }
}

pub fn client(ca: Option<&str>) -> Result<Client, Error> {
    // This fails only if a provider is installed already, which serves as well.
    #[expect(deprecated, reason = "kube uses ring, and the other provider doubles the build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let roots = ca.map(|pem| {
        Certificate::from_pem_bundle(pem.as_bytes())
            .ok()
            .filter(|text| !text.is_empty())
            .ok_or(Error::NoCertificate)
    });
    let client =
        Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none()).user_agent("trimtab");
    Ok(client.tls_certs_merge(roots.transpose()?.unwrap_or_default()).build()?)
}

/// An empty reply is read as null.
pub async fn send<T: DeserializeOwned>(
    request: RequestBuilder,
) -> Result<(T, header::HeaderMap), Error> {
    let (client, request) = request.build_split();
    let request = request?;
    let name = format!("{} {}", request.method(), request.url().path());
    let mut tries = 1;
    let mut reply = loop {
        let reply = client
            .execute(request.try_clone().ok_or_else(|| Error::Undecodable(name.clone()))?)
            .await?;
        let status = reply.status();
        if status.is_success() {
            break reply;
        }
        // A POST that failed may have registered a runner. Gitea also answers 500 to a bad credential.
        let may_repeat = status == StatusCode::TOO_MANY_REQUESTS
            || status.is_server_error() && request.method() != Method::POST;
        let asked = reply
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let delay = asked.map_or_else(|| RETRY.after(tries), Duration::from_secs);
        if !may_repeat || tries == TRIES || delay > LONGEST_RETRY_AFTER {
            return Err(Error::Refused { status, request: name });
        }
        tokio::time::sleep(delay).await;
        tries += 1;
    };
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        body.extend(chunk);
        if body.len() > REPLY_BYTES {
            return Err(Error::Undecodable(name));
        }
    }
    let value = serde_json::from_slice(if body.is_empty() { b"null" } else { &body });
    Ok((value.map_err(|_| Error::Undecodable(name))?, reply.headers().clone()))
}
