//! The HTTPS server that the API server calls.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, State},
    http::StatusCode,
    routing::{get, post},
    serve::Listener,
};
use kube::{
    Client,
    core::{
        DynamicObject, Status,
        admission::AdmissionReview,
        conversion::{ConversionRequest, ConversionResponse},
    },
};
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    Webhooks, admission::admit, certificate::provider, conversion::Converter, install::CONVERT,
};

/// The API server sends all the objects of a list in one request to convert them.
const BODY_BYTES: usize = 256 << 20;
const HANDSHAKE: Duration = Duration::from_secs(10);

/// The certificate that new connections get. Until there is one, every handshake fails.
#[derive(Debug, Default)]
pub(super) struct Presented(Mutex<Option<Arc<CertifiedKey>>>);

impl Presented {
    pub(super) fn set(&self, identity: CertifiedKey) {
        *self.0.lock() = Some(Arc::new(identity));
    }
}

impl ResolvesServerCert for Presented {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.lock().clone()
    }
}

/// Handshakes run side by side, so a slow client holds up no other.
struct TlsListener {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, address) = Listener::accept(&mut self.listener) => {
                    // An answer is small, and the API server's own request waits for it.
                    drop(stream.set_nodelay(true));
                    let handshake = tokio::time::timeout(HANDSHAKE, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, address)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

pub(super) async fn serve(
    listener: TcpListener,
    presented: Arc<Presented>,
    webhooks: Webhooks,
    client: Client,
) {
    let config = match ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
    {
        Ok(builder) => builder.with_no_client_auth().with_cert_resolver(presented),
        Err(error) => return tracing::error!(%error, "cannot serve webhooks"),
    };
    if let Ok(address) = listener.local_addr() {
        tracing::info!("serving webhooks on {address}");
    }
    let routes = Router::new()
        .route("/readyz", get(|| async { "ok\n" }))
        .route("/{name}", post(review))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .with_state((Arc::new(webhooks), client));
    let listener =
        TlsListener { listener, acceptor: Arc::new(config).into(), handshakes: JoinSet::new() };
    drop(axum::serve(listener, routes).await);
}

async fn review(
    State((webhooks, client)): State<(Arc<Webhooks>, Client)>,
    Path(name): Path<String>,
    Json(review): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    if let Some(converter) = name.strip_prefix(CONVERT).and_then(|crd| webhooks.converters.get(crd))
    {
        let request = serde_json::from_value(review)
            .ok()
            .and_then(|review| ConversionRequest::from_review(review).ok());
        return Ok(Json(json!(
            convert(converter, request.ok_or(StatusCode::BAD_REQUEST)?).into_review()
        )));
    }
    let hooks = Vec::from_iter(webhooks.hooks.iter().filter(|hook| hook.name() == name));
    if hooks.is_empty() {
        return Err(StatusCode::NOT_FOUND);
    }
    let request = serde_json::from_value(review)
        .ok()
        .and_then(|review: AdmissionReview<DynamicObject>| review.try_into().ok());
    Ok(Json(json!(
        admit(&hooks, request.ok_or(StatusCode::BAD_REQUEST)?, &client).await.into_review()
    )))
}

fn convert(converter: &Converter, mut request: ConversionRequest) -> ConversionResponse {
    let objects = std::mem::take(&mut request.objects).into_iter();
    let converted =
        objects.map(|object| converter.convert(object, &request.desired_api_version)).collect();
    let response = ConversionResponse::for_request(request);
    match converted {
        Ok(objects) => response.success(objects),
        Err(why) => {
            tracing::warn!("{why}");
            response.failure(Status::failure(&why, "ConversionFailed"))
        }
    }
}
