//! A proxy on loopback that delays, refuses or loses requests to the API server.

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{StatusCode, header};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinHandle};

use crate::{
    User,
    error::{Doing, Error},
};

/// What a [`Proxy`] does with one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It is passed on.
    Pass,
    /// It is passed on after this long.
    Delay(Duration),
    /// It is not passed on, and gets this status. A 429 asks for a retry after a second.
    Refuse(u16),
    /// It is passed on, and the connection breaks before the reply is whole.
    LoseReply,
    /// It is passed on, and the reply's body never comes, though the connection stays open.
    Withhold,
}

/// Passes requests on as one user, by a rule, until it is dropped.
pub struct Proxy {
    user: User,
    task: JoinHandle<()>,
}

impl Proxy {
    /// `rule` is given each request's method, and its path and query.
    pub async fn start(
        user: &User,
        rule: impl Fn(&str, &str) -> Fate + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let doing = "start a proxy";
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.doing(doing)?;
        let address = listener.local_addr().doing(doing)?;
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{address}")}}],
            "users": [{"name": "proxy", "user": {}}],
        });
        let kubeconfig = user.kubeconfig.with_extension(address.port().to_string());
        std::fs::write(&kubeconfig, config.to_string()).doing(doing)?;

        let client = user.client().await?;
        let rule = Arc::new(rule);
        let routes = axum::Router::new().fallback(move |request: Request| {
            let fate = rule(request.method().as_str(), &request.uri().to_string());
            handle(client.clone(), fate, request)
        });
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        let task = tokio::spawn(async move { drop(axum::serve(listener, routes).await) });
        Ok(Self { user: User { name: user.name.clone(), kubeconfig }, task })
    }

    /// The same user, through the proxy.
    pub fn user(&self) -> &User {
        &self.user
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn handle(client: kube::Client, fate: Fate, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let Ok(body) = body.collect().await else { return refusal(400) };
    match fate {
        Fate::Refuse(code) => return refusal(code),
        Fate::Delay(delay) => tokio::time::sleep(delay).await,
        Fate::Pass | Fate::LoseReply | Fate::Withhold => {}
    }
    head.headers.remove(header::HOST);
    match client.send(Request::from_parts(head, body.to_bytes().into())).await {
        Ok(_) if fate == Fate::LoseReply => {
            let broken = Err::<Vec<u8>, _>(io::Error::other("the proxy lost the reply"));
            Body::from_stream(futures::stream::iter([broken])).into_response()
        }
        Ok(reply) if fate == Fate::Withhold => {
            reply.map(|_| Body::from_stream(futures::stream::pending::<io::Result<Vec<u8>>>()))
        }
        Ok(reply) => reply.map(Body::new),
        Err(_) => refusal(502),
    }
}

fn refusal(code: u16) -> Response {
    let message = format!("a simulated {code} from the test proxy");
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message});
    let retry = (code == 429).then_some([(header::RETRY_AFTER, "1")]);
    let code = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (code, retry, [(header::CONTENT_TYPE, "application/json")], status.to_string()).into_response()
}
