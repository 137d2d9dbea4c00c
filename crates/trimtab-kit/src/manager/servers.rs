//! `/healthz`, `/readyz` and `/metrics`. Answering them costs no request to the API server.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, header},
    routing::get,
};
use futures::StreamExt;
use kube::{Client, core::ApiResource};
use parking_lot::Mutex;
use prometheus_client::{encoding::text::encode, registry::Registry};

use crate::api::{Collection, Event, Query};

/// What keeps the process from being ready, by CRD name.
#[derive(Clone, Default)]
pub(super) struct Obstacles(Arc<Mutex<BTreeMap<String, String>>>);

impl Obstacles {
    /// Follows whether `resource` can be watched. This needs no permission on CRDs.
    pub(super) fn follow(
        &self,
        client: Client,
        resource: &ApiResource,
        namespace: Option<&str>,
    ) -> impl Future<Output = ()> + use<> {
        let obstacles = self.clone();
        let crd = format!("{}.{}", resource.plural, resource.group);
        obstacles.0.lock().insert(crd.clone(), format!("{crd} has not been listed yet"));
        // No object has this name, so the watch stays empty.
        let query = Query::new(Collection::new(resource, namespace)).fields("metadata.name=-");
        async move {
            let mut events = pin!(query.metadata_only().watch(client));
            while let Some(event) = events.next().await {
                let Event::Failed(error) = event else {
                    obstacles.0.lock().remove(&crd);
                    continue;
                };
                let obstacle = if error.is_not_found() {
                    format!("the CRD {crd} is not installed")
                } else {
                    format!("cannot watch {crd}: {error}")
                };
                if obstacles.0.lock().insert(crd.clone(), obstacle.clone()).as_ref()
                    != Some(&obstacle)
                {
                    tracing::warn!("not ready: {obstacle}");
                }
            }
        }
    }
}

pub(super) fn probes(obstacles: Obstacles) -> Router {
    let ready = move || async move {
        let text: String = obstacles.0.lock().values().flat_map(|line| [line, "\n"]).collect();
        if text.is_empty() {
            (StatusCode::OK, "ok\n".to_owned())
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, text)
        }
    };
    Router::new().route("/healthz", get(|| async { "ok\n" })).route("/readyz", get(ready))
}

pub(super) fn metrics(registry: Registry) -> Router {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let registry = Arc::new(registry);
    let metrics = move || async move {
        let mut text = String::new();
        encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
    };
    Router::new().route("/metrics", get(metrics))
}

/// Makes `text` safe as the value of a metric's label. The encoder escapes nothing.
pub fn label(text: &str) -> String {
    let is_safe = |it: char| it.is_ascii_alphanumeric() || "-_./:".contains(it);
    text.chars().take(253).map(|it| if is_safe(it) { it } else { '_' }).collect()
}
