//! The connections beneath a client.
//!
//! kube's own leave Nagle's algorithm on, and have no setting for it. The first request on each
//! then waits for the server's delayed acknowledgement of the handshake, which takes 40 ms on
//! Linux, and every watch and every concurrent request opens a connection.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        self,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    core::Status,
};
use tokio::{sync::Mutex, time::Instant};
use tower::{BoxError, Service, ServiceBuilder, util::option_layer};
use trimtab_object::delay::Delay;

use super::{
    ConnectError, Destination, credentials,
    credentials::{Credentials, SHORTEST_USE},
    proxy, task,
};
use crate::api::error::root_cause;

/// A spare connection may die unnoticed, so it is not kept for long.
const SPARE_FOR: Duration = Duration::from_secs(5);

/// Connections that all present the same credentials.
struct Pool {
    credentials: Credentials,
    client: Client,
    /// For requests that name a user to act as. The kubeconfig's `as-groups` must not be added to those.
    unimpersonated: Client,
}

struct Current {
    pool: Arc<Pool>,
    stale_at: Option<Instant>,
    /// Until this time a 401 is no reason to renew the credentials, since they were just renewed
    /// because of one.
    trusted_until: Instant,
}

struct Transport {
    destination: Destination,
    current: Mutex<Current>,
}

pub(super) async fn client(destination: Destination) -> Result<Client, ConnectError> {
    // rustls panics if a program links two providers and chooses none. An earlier choice stands.
    #[expect(deprecated, reason = "kube uses ring, and the other provider doubles the build")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let config = &destination.config;
    let refuse =
        |why: String| kube::Error::Service(format!("cannot use {destination}: {why}").into());
    let (credentials, stale_at) = Credentials::get(&config.auth_info).await.map_err(refuse)?;
    let pool = Pool::new(config, credentials).map_err(|error| refuse(crate::explain(&*error)))?;
    let namespace = config.default_namespace.clone();
    let current = Current { pool: Arc::new(pool), stale_at, trusted_until: Instant::now() };
    let transport = Arc::new(Transport { destination, current: Mutex::new(current) });
    Ok(task::client(namespace, move |request| {
        let transport = Arc::clone(&transport);
        async move {
            let silence = Delay::Silence.length();
            let reply = tokio::time::timeout(silence, transport.send(request)).await;
            let reply = reply.unwrap_or_else(|_| Err(format!("silent for {silence:?}")));
            reply.map_err(|why| BoxError::from(format!("{why}, with {}", transport.route())))
        }
    }))
}

impl Transport {
    fn route(&self) -> String {
        match &self.destination.config.proxy_url {
            Some(url) => {
                format!("{} through the proxy {}", self.destination, proxy::without_login(url))
            }
            None => self.destination.to_string(),
        }
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Body>, String> {
        let can_change = credentials::can_change(&self.destination.config.auth_info);
        let (head, body) = request.into_parts();
        let copy = body
            .try_clone()
            .filter(|_| can_change)
            .map(|body| Request::from_parts(head.clone(), body));
        let pool = self.pool(None).await?;
        let mut reply = pool.send(Request::from_parts(head, body)).await?;
        // A 401 promises that nothing was done, so any request may be repeated.
        if let (StatusCode::UNAUTHORIZED, Some(copy)) = (reply.status(), copy) {
            let renewed = self.pool(Some(&pool)).await?;
            if !Arc::ptr_eq(&renewed, &pool) {
                reply = renewed.send(copy).await?;
            }
        }
        Ok(if reply.status() == StatusCode::UNAUTHORIZED { self.unauthorized() } else { reply })
    }

    /// A 401 that names the context. The server's own message is only "Unauthorized".
    fn unauthorized(&self) -> Response<Body> {
        let message = format!(
            "Unauthorized: the server does not accept the credentials of {}",
            self.destination
        );
        let status = Status::failure(&message, "Unauthorized").with_code(401);
        let mut reply = Response::new(serde_json::to_vec(&status).unwrap_or_default().into());
        *reply.status_mut() = StatusCode::UNAUTHORIZED;
        reply
    }

    /// The pool to use now. `refused` is one whose credentials have just got a 401.
    async fn pool(&self, refused: Option<&Arc<Pool>>) -> Result<Arc<Pool>, String> {
        let mut current = self.current.lock().await;
        let (config, now) = (&self.destination.config, Instant::now());
        let is_refused = refused.is_some_and(|pool| Arc::ptr_eq(pool, &current.pool))
            && current.trusted_until <= now;
        if !is_refused && current.stale_at.is_none_or(|time| now < time) {
            return Ok(Arc::clone(&current.pool));
        }
        let renewed =
            Credentials::get(&config.auth_info).await.and_then(|(credentials, stale_at)| {
                if credentials != current.pool.credentials {
                    let pool =
                        Pool::new(config, credentials).map_err(|error| crate::explain(&*error))?;
                    current.pool = Arc::new(pool);
                }
                Ok(stale_at)
            });
        let soon = Instant::now() + SHORTEST_USE;
        current.stale_at = *renewed.as_ref().unwrap_or(&Some(soon));
        if is_refused {
            current.trusted_until = soon;
        }
        match renewed {
            Err(why) if is_refused || config.auth_info.exec.is_some() => Err(why),
            // A file may be half-way through its rotation, and what it held still works.
            _ => Ok(Arc::clone(&current.pool)),
        }
    }
}

impl Pool {
    fn new(config: &Config, credentials: Credentials) -> Result<Self, BoxError> {
        let mut config = config.clone();
        config.auth_info = credentials.given_to(&config.auth_info)?;
        let unimpersonated = match &config.proxy_url {
            None => connect(tcp(), &config)?,
            Some(url) if matches!(url.scheme_str(), Some("socks5" | "socks5h")) => {
                connect(socks(url)?, &config)?
            }
            // This speaks TLS only to a proxy whose URL asks for it.
            Some(url) => connect(
                tunnel(url, config.rustls_https_connector_with_connector(tcp())?)?,
                &config,
            )?,
        };
        let inner = unimpersonated.clone();
        let service =
            ServiceBuilder::new().layer(config.extra_headers_layer()?).service_fn(move |request| {
                let inner = inner.clone();
                async move { inner.send(request).await }
            });
        Ok(Self {
            credentials,
            client: Client::new(service, config.default_namespace),
            unimpersonated,
        })
    }

    async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, String> {
        const AGENT: &str = concat!("trimtab/", env!("CARGO_PKG_VERSION"));
        request.headers_mut().entry(header::USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        let names_user = request.headers().contains_key("impersonate-user");
        let client = if names_user { &self.unimpersonated } else { &self.client };
        client.send(request).await.map_err(|error| root_cause(&error))
    }
}

fn connect<C>(connector: C, config: &Config) -> Result<Client, kube::Error>
where
    C: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
{
    let mut connector =
        TimeoutConnector::new(config.rustls_https_connector_with_connector(connector)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let pool = legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(SPARE_FOR)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(option_layer(config.auth_layer()?))
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, &config.default_namespace))
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector
}

fn tunnel<C>(url: &Uri, connector: C) -> Result<Tunnel<C>, BoxError> {
    let tunnel = Tunnel::new(url.clone(), connector);
    let Some((user, password)) = proxy::login(url) else { return Ok(tunnel) };
    Ok(tunnel
        .with_auth(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))).parse()?))
}

fn socks(url: &Uri) -> Result<SocksV5<HttpConnector>, BoxError> {
    let address =
        format!("socks5://{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(1080));
    let socks = SocksV5::new(address.parse()?, tcp());
    Ok(match proxy::login(url) {
        Some((user, password)) => socks.with_auth(user, password),
        None => socks,
    })
}

#[cfg(test)]
mod tests {
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn a_connection_holds_no_write_back() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let uri = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();
        assert!(tcp().oneshot(uri).await.unwrap().inner().nodelay().unwrap());
    }

    /// A request that stopped with its caller could keep the lock on the credentials.
    #[tokio::test]
    async fn a_request_goes_on_when_its_caller_stops_polling_it() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let uri = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let client = client(Destination { context: None, config: Config::new(uri) }).await.unwrap();
        let mut request = Box::pin(client.send(Request::get("/").body(Body::empty()).unwrap()));
        assert!(futures::poll!(&mut request).is_pending());
        tokio::time::timeout(Duration::from_secs(30), listener.accept()).await.unwrap().unwrap();
    }
}
