//! `/healthz`, `/readyz` and `/metrics`. Answering them costs no request to the API server.

use std::{pin::pin, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, header},
    routing::get,
};
use futures::StreamExt;
use kube::{Client, core::ApiResource};
use prometheus_client::{encoding::text::encode, metrics::gauge::Gauge, registry::Registry};

use crate::api::{Collection, Error, Event, Failures, Health, Query};

/// Follows whether `resource` can be watched. This needs no permission on CRDs.
pub(super) fn check_resource(
    health: &Health,
    client: Client,
    resource: &ApiResource,
    namespace: Option<&str>,
) -> impl Future<Output = ()> + use<> {
    let (check, crd) = (health.check(), format!("{}.{}", resource.plural, resource.group));
    check.fail(&format!("{crd} has not been listed yet"));
    // No object has this name, so the watch stays empty.
    let query = Query::new(Collection::new(resource, namespace)).fields("metadata.name=-");
    let events = query.metadata_only().report_to(health, Failures::Unanswered).watch(client);
    async move {
        let mut events = pin!(events);
        while let Some(event) = events.next().await {
            let problem = match event {
                Event::Failed(error) if error.is_not_found() => {
                    format!("the CRD {crd} is not installed")
                }
                // The watch reports this itself, until it has shown that it works again.
                Event::Failed(Error::Unreachable(_)) => continue,
                Event::Failed(error) => format!("cannot watch {crd}: {error}"),
                _ => {
                    check.pass();
                    continue;
                }
            };
            if check.fail(&problem) {
                tracing::warn!("not ready: {problem}");
            }
        }
    }
}

pub(super) fn probes(health: Health) -> Router {
    let ready = move || async move {
        let text: String = health.problems().iter().flat_map(|line| [line, "\n"]).collect();
        if text.is_empty() {
            (StatusCode::OK, "ok\n".to_owned())
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, text)
        }
    };
    Router::new().route("/healthz", get(|| async { "ok\n" })).route("/readyz", get(ready))
}

pub(super) fn metrics(mut registry: Registry, health: Health) -> Router {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let ready = Gauge::<i64>::default();
    registry.register(
        "ready",
        "1 while /readyz passes, and 0 while the process is blind or cannot work",
        ready.clone(),
    );
    let registry = Arc::new(registry);
    let metrics = move || async move {
        ready.set(health.problems().is_empty().into());
        let mut text = String::new();
        encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
    };
    Router::new().route("/metrics", get(metrics))
}

/// Makes `text` safe as the value of a metric's label. The encoder escapes nothing.
pub fn label(text: &str) -> String {
    let is_safe =
        |character: char| character.is_ascii_alphanumeric() || "-_./:".contains(character);
    text.chars()
        .take(253)
        .map(|character| if is_safe(character) { character } else { '_' })
        .collect()
}
