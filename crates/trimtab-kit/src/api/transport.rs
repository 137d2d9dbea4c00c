//! The connections beneath a client.
//!
//! kube's own leave Nagle's algorithm on, and have no setting for it. The first request on each
//! then waits for the server's delayed acknowledgement of the handshake, which takes 40 ms on
//! Linux, and every watch and every concurrent request opens a connection.

use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use tower::{BoxError, ServiceBuilder};

/// A client that sends each request at once.
pub(super) fn client(config: Config) -> Result<Client, kube::Error> {
    // kube knows three kinds of proxy, which are not worth a second implementation.
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    // rustls panics if a program links two providers and chooses none. An earlier choice stands.
    #[expect(deprecated, reason = "kube uses ring, and the other provider doubles the build")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp())?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    let pool =
        legacy::Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, config.default_namespace))
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector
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
}
