//! Who gets an answer, and the headers that every answer has.
//!
//! Any program on the machine can reach loopback, and so can any site that the user visits. The
//! token keeps out other programs. The check of `Host` keeps out a site whose name is made to
//! resolve to loopback.
//!
//! There is no cookie, because a browser sends one to every port of a host. Each request has the
//! token in its address, and the page's script keeps the token in the browser's storage, which is
//! for one port alone.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Result, anyhow};
use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use parking_lot::Mutex;
use serde::Deserialize;
use sha2::{Digest, Sha256};

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// The files that need no token. They are the same in every run, and say nothing of the cluster.
const PUBLIC: [&str; 5] = ["/app.css", "/app.js", "/icon.svg", "/favicon.ico", "/login.js"];

/// The page for a request with no valid token. If the browser has stored the token, this page's
/// script asks again with it.
const REFUSAL: &str = r#"<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>trimtab</title><script src="/login.js"></script><p>Open the address that <code>trimtab ui</code> has printed.</p></html>"#;

pub(super) struct Guard {
    listening: SocketAddr,
    token: String,
    /// A token that works once, for the browser's command line, which other users of the machine
    /// can read.
    for_one_use: Mutex<Option<String>>,
}

fn token() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot get a random number: {error}"))?;
    Ok(hex::encode(bytes))
}

/// Compares digests, so that the time taken reveals nothing of either token.
fn is_same(a: &str, b: &str) -> bool {
    Sha256::digest(a) == Sha256::digest(b)
}

impl Guard {
    pub(super) fn new(listening: SocketAddr) -> Result<Self> {
        Ok(Self { listening, token: token()?, for_one_use: Mutex::default() })
    }

    pub(super) fn address(&self) -> String {
        format!("http://{}/?token={}", self.listening, self.token)
    }

    pub(super) fn address_for_one_use(&self) -> Result<String> {
        Ok(format!("http://{}/?token={}", self.listening, self.for_one_use.lock().insert(token()?)))
    }

    /// The refusal or redirect that a request gets. `None` if the request may have its page.
    fn intercept(&self, request: &Request) -> Option<Response> {
        #[derive(Deserialize)]
        struct Login {
            token: String,
        }
        // A browser leaves port 80 out.
        let port =
            Some(self.listening.port()).filter(|port| *port != 80).map(|port| format!(":{port}"));
        let host = request.headers().get(header::HOST);
        let is_own = |name: &str| {
            host.is_some_and(|host| {
                *host == format!("{name}{}", port.as_deref().unwrap_or_default())
            })
        };
        // No site can make `localhost` its own name.
        if !is_own(&self.listening.ip().to_string()) && !is_own("localhost") {
            let advice = format!(
                "trimtab ui answers only at http://{0}/. If you forward it, use the same port on both sides.\n",
                self.listening
            );
            return Some((StatusCode::MISDIRECTED_REQUEST, advice).into_response());
        }
        let login = serde_urlencoded::from_str(request.uri().query().unwrap_or_default());
        let token = login.map_or(String::new(), |Login { token }| token);
        if is_same(&token, &self.token) || PUBLIC.contains(&request.uri().path()) {
            return None;
        }
        if self.for_one_use.lock().take_if(|own| is_same(own, &token)).is_some() {
            return Some(Redirect::to(&format!("/?token={}", self.token)).into_response());
        }
        Some((StatusCode::UNAUTHORIZED, Html(REFUSAL)).into_response())
    }
}

pub(super) async fn check(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match guard.intercept(&request) {
        Some(response) => response,
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_that_a_browser_is_started_with_works_once() {
        let guard = Guard::new("127.0.0.1:1".parse().unwrap()).unwrap();
        let address = guard.address_for_one_use().unwrap();
        let request =
            Request::get(address).header("host", "127.0.0.1:1").body(Default::default()).unwrap();
        let statuses = [(); 2].map(|()| guard.intercept(&request).unwrap().status());
        assert_eq!(statuses, [StatusCode::SEE_OTHER, StatusCode::UNAUTHORIZED]);
    }
}
