//! The webhook receiver. A signed delivery asks for a poll, and its body is never parsed, so a
//! repeated one is harmless.
//!
//! It asks through an annotation on the pool, so a delivery may reach any replica.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};
use trimtab_kit::{api::Collection, controls::RECONCILE, manager::Context, secrets};

use crate::api::RunnerPool;

const BODY_BYTES: usize = 1 << 20;
/// Bounds the memory, and the requests to the API server, that strangers can cause.
const AT_ONCE: usize = 16;
const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) async fn serve(listener: TcpListener, cx: Context) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!("serving webhooks on {address}");
    }
    let routes = Router::new().route("/webhooks/{namespace}/{name}", post(receive));
    drop(axum::serve(listener, routes.with_state(Arc::new((cx, Semaphore::new(AT_ONCE))))).await);
}

async fn receive(
    State(state): State<Arc<(Context, Semaphore)>>,
    Path((namespace, name)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> StatusCode {
    let handle = async {
        let signature = headers
            .get("x-hub-signature-256")
            .and_then(|value| hex::decode(value.as_bytes().strip_prefix(b"sha256=")?).ok());
        let signature = signature.ok_or(StatusCode::UNAUTHORIZED)?;
        let cx = &state.0;
        let _permit = state.1.acquire().await;
        let body = to_bytes(body, BODY_BYTES).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
        // A stranger learns nothing of which pools exist.
        verify(cx, &namespace, &name, &body, &signature).await.ok_or(StatusCode::UNAUTHORIZED)?;
        let patch =
            json!({"metadata": {"annotations": {RECONCILE: jiff::Timestamp::now().to_string()}}});
        let call =
            Collection::of::<RunnerPool>(Some(&namespace)).merge(&name, &patch).metadata_only();
        call.send(&cx.client)
            .await
            .map(|_| StatusCode::ACCEPTED)
            .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
    };
    timeout(DEADLINE, handle)
        .await
        .map_or(StatusCode::SERVICE_UNAVAILABLE, |answer| answer.unwrap_or_else(|refusal| refusal))
}

async fn verify(
    cx: &Context,
    namespace: &str,
    name: &str,
    body: &[u8],
    signature: &[u8],
) -> Option<()> {
    cx.namespace.as_ref().is_none_or(|watched| watched == namespace).then_some(())?;
    let pool: RunnerPool = Collection::of::<RunnerPool>(Some(namespace))
        .get(name)
        .send(&cx.client)
        .await
        .ok()?
        .json()
        .ok()?;
    let secret = secrets::read(&cx.client, namespace, &pool.spec.webhook_secret_ref?).await.ok()?;
    let key = Some(secret.expose().trim()).filter(|key| !key.is_empty())?;
    // This compares in constant time.
    Hmac::<Sha256>::new_from_slice(key.as_bytes())
        .ok()?
        .chain_update(body)
        .verify_slice(signature)
        .ok()
}
