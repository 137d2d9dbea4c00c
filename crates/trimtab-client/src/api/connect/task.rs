//! Running each request as a task of its own.
//!
//! Requests queue for the lock on the credentials, and for a turn under the limit. A caller may stop
//! polling a request without dropping it, as with a watch that nobody follows for now. If the request
//! stopped with it, it would keep the lock or the turn, and every other request would wait for good.

use http::{Request, Response};
use kube::{Client, client::Body};
use tokio::task::JoinSet;
use tower::BoxError;

/// A client whose requests go on until they are answered or dropped, whether or not they are polled.
pub(super) fn client<Reply>(
    namespace: String,
    send: impl Fn(Request<Body>) -> Reply + Send + 'static,
) -> Client
where
    Reply: Future<Output = Result<Response<Body>, BoxError>> + Send + 'static,
{
    let service = tower::service_fn(move |request| {
        // A `JoinSet` aborts its task when it is dropped.
        let mut task = JoinSet::from_iter([send(request)]);
        async move { task.join_next().await.ok_or("the request was not started")?? }
    });
    Client::new(service, namespace)
}
