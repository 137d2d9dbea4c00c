//! The webhook receiver. A signed delivery asks for a poll, and its body is never parsed, so a
//! repeated one is harmless.
//!
//! It asks through an annotation on the resource, so a delivery may reach any replica. The resource names its
//! secret in `spec.webhookSecretRef`.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use hmac::{Hmac, KeyInit, Mac};
use kube::core::ApiResource;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::Sha256;
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};
use trimtab_kit::{
    api::Collection,
    controls::RECONCILE,
    manager::Context,
    secrets::{self, SecretKeyRef},
};

/// How the value of `trimtab.dev/reconcile` begins, if a webhook has set it.
pub const REQUEST_PREFIX: &str = "webhook ";

const BODY_BYTES: usize = 1 << 20;
/// Bounds the memory, and the requests to the API server, that strangers can cause.
const AT_ONCE: usize = 16;
const DEADLINE: Duration = Duration::from_secs(5);

/// The deliveries for one kind of resource.
pub struct Route {
    /// It is followed by `/NAMESPACE/NAME`, or for a cluster-scoped kind by `/NAME`.
    pub prefix: &'static str,
    pub resource: ApiResource,
    pub home: Home,
}

/// Where a resource's Secret is.
#[derive(Clone, Copy)]
pub enum Home {
    /// In its own namespace.
    Own,
    /// In this one, since the kind is cluster-scoped.
    Fixed(&'static str),
}

struct Receiver {
    route: Route,
    cx: Context,
    turns: Semaphore,
}

#[derive(Deserialize)]
struct Target {
    namespace: Option<String>,
    name: String,
}

/// How a delivery shows that its sender knows the secret.
enum Proof {
    /// The HMAC of the body, as Gitea, Forgejo and GitHub send it.
    Signature(Vec<u8>),
    /// The secret itself, as GitLab sends it.
    Token(Vec<u8>),
}

impl Proof {
    fn in_headers(headers: &HeaderMap) -> Option<Self> {
        match (headers.get("x-hub-signature-256"), headers.get("x-gitlab-token")) {
            (Some(value), _) => {
                hex::decode(value.as_bytes().strip_prefix(b"sha256=")?).ok().map(Self::Signature)
            }
            (None, token) => Some(Self::Token(token?.as_bytes().to_vec())),
        }
    }

    /// Both comparisons take constant time.
    fn holds(&self, secret: &[u8], body: &[u8]) -> bool {
        let Ok(mac) = Hmac::<Sha256>::new_from_slice(secret) else { return false };
        let verified = match self {
            Self::Signature(signature) => mac.chain_update(body).verify_slice(signature),
            Self::Token(token) => {
                let expected = mac.clone().chain_update(secret).finalize().into_bytes();
                mac.chain_update(token).verify_slice(&expected)
            }
        };
        !secret.is_empty() && verified.is_ok()
    }
}

pub async fn serve(listener: TcpListener, route: Route, cx: Context) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!("serving {} on {address}", route.prefix.trim_start_matches('/'));
    }
    let path = match route.home {
        Home::Own => format!("{}/{{namespace}}/{{name}}", route.prefix),
        Home::Fixed(_) => format!("{}/{{name}}", route.prefix),
    };
    let receiver = Arc::new(Receiver { route, cx, turns: Semaphore::new(AT_ONCE) });
    drop(
        axum::serve(listener, Router::new().route(&path, post(receive)).with_state(receiver)).await,
    );
}

async fn receive(
    State(receiver): State<Arc<Receiver>>,
    Path(target): Path<Target>,
    headers: HeaderMap,
    body: Body,
) -> StatusCode {
    let handle = async {
        let proof = Proof::in_headers(&headers).ok_or(StatusCode::UNAUTHORIZED)?;
        let _permit = receiver.turns.acquire().await;
        let body = to_bytes(body, BODY_BYTES).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
        // A stranger learns nothing of which resources exist.
        let secret = receiver.secret(&target).await;
        if !secret.is_some_and(|secret| proof.holds(secret.expose().trim().as_bytes(), &body)) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let request = format!("{REQUEST_PREFIX}{}", jiff::Timestamp::now());
        let patch = json!({"metadata": {"annotations": {RECONCILE: request}}});
        let call = receiver.collection(&target).merge(&target.name, &patch).metadata_only();
        call.send(&receiver.cx.client)
            .await
            .map(|_| StatusCode::ACCEPTED)
            .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
    };
    timeout(DEADLINE, handle)
        .await
        .map_or(StatusCode::SERVICE_UNAVAILABLE, |answer| answer.unwrap_or_else(|refusal| refusal))
}

impl Receiver {
    fn collection(&self, target: &Target) -> Collection {
        Collection::new(&self.route.resource, target.namespace.as_deref())
    }

    async fn secret(&self, target: &Target) -> Option<secrets::SecretValue> {
        let Context { client, namespace: watched, .. } = &self.cx;
        let home = match self.route.home {
            Home::Own => target
                .namespace
                .as_ref()
                .filter(|own| watched.as_ref().is_none_or(|only| only == *own))?,
            Home::Fixed(namespace) => namespace,
        };
        let resource: Value =
            self.collection(target).get(&target.name).send(client).await.ok()?.json().ok()?;
        let reference = SecretKeyRef::deserialize(&resource["spec"]["webhookSecretRef"]).ok()?;
        secrets::read(client, home, &reference).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(header: &'static str, value: &str, secret: &str) -> bool {
        let mut headers = HeaderMap::new();
        headers.insert(header, value.parse().unwrap());
        let body = b"what do ya want for nothing?";
        Proof::in_headers(&headers).is_some_and(|proof| proof.holds(secret.as_bytes(), body))
    }

    /// The signature is the second test case of RFC 4231.
    #[test]
    fn a_delivery_needs_a_signature_or_a_token_of_the_secret() {
        let signature = "sha256=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
        assert!(holds("x-hub-signature-256", signature, "Jefe"));
        assert!(!holds("x-hub-signature-256", signature, "other"));
        assert!(holds("x-gitlab-token", "Jefe", "Jefe"));
        assert!(!holds("x-gitlab-token", "Jef", "Jefe"));
        assert!(!holds("x-gitlab-token", "", ""));
        assert!(!holds("authorization", "Jefe", "Jefe"));
    }
}
