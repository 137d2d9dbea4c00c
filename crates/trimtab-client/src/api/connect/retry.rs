//! Repeating a request whose answer was an error of the server's, or was lost.
//!
//! A controller needs none of this, since it plans again after any failure. A command reads and
//! stores many things once, on its way to a rollout, and one bad moment should not end it.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, request::Parts};
use kube::{Client, client::Body};
use tower::BoxError;
use trimtab_object::backoff::Backoff;

use super::{is_watch, task};

const TRIES: u32 = 4;
const BETWEEN_TRIES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));

/// Marks a write that does no harm if it arrives twice, because it has a precondition.
#[derive(Clone, Copy)]
pub(in crate::api) struct Repeatable;

/// A client that repeats reads, dry runs and [repeatable](crate::api::Call::repeatable) writes.
#[doc(hidden)]
pub fn retrying(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    task::client(namespace, move |request| send(client.clone(), request))
}

async fn send(client: Client, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let mut query = request.uri().query().unwrap_or_default().split('&');
    let may_repeat = request.method() == Method::GET && !is_watch(request.uri())
        || query.any(|parameter| parameter == "dryRun=All")
        || request.extensions().get::<Repeatable>().is_some();
    if !may_repeat {
        return Ok(client.send(request).await?);
    }
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    for failures in 1..TRIES {
        match exchange(&client, &head, &body).await {
            Ok(reply) if !reply.status().is_server_error() => return Ok(reply),
            _ => tokio::time::sleep(BETWEEN_TRIES.after(failures)).await,
        }
    }
    exchange(&client, &head, &body).await
}

/// Reads the whole reply, since a connection can also break halfway through it.
async fn exchange(client: &Client, head: &Parts, body: &Bytes) -> Result<Response<Body>, BoxError> {
    let request = Request::from_parts(head.clone(), Body::from(body.clone()));
    let (head, body) = client.send(request).await?.into_parts();
    Ok(Response::from_parts(head, Body::from(body.collect_bytes().await?)))
}
