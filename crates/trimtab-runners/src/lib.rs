//! Pools of ephemeral Forgejo and Gitea CI runners: one Pod for each job.
//!
//! Demand is read from the forge at each poll, and a webhook only brings the next poll forward. This
//! crate uses nothing of `trimtab-kit` that other controllers cannot.

mod api;
mod forge;
mod metrics;
mod planner;
mod pod;
mod reconciler;
mod steps;

use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, core::ApiResource};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use trimtab_forge::webhook::{self, Home, Route};
use trimtab_kit::{
    Operator,
    manager::{Context, Controller, Watched},
};

/// The definition of `RunnerPool`.
pub fn crd() -> CustomResourceDefinition {
    trimtab_kit::with_initial_status(api::RunnerPool::crd())
}

/// The controller of RunnerPools.
#[must_use]
pub struct Runners {
    operator: Operator<reconciler::Pools>,
    webhooks: Mutex<Option<TcpListener>>,
}

impl Runners {
    /// A controller that only polls.
    pub fn new() -> Self {
        Self {
            operator: Operator::new("runners", reconciler::Pools::default()),
            webhooks: Mutex::default(),
        }
    }

    /// Also receives webhooks, at `/webhooks/NAMESPACE/POOL`.
    pub fn webhooks(self, listener: TcpListener) -> Self {
        Self { webhooks: Mutex::new(Some(listener)), ..self }
    }
}

impl Default for Runners {
    fn default() -> Self {
        Self::new()
    }
}

impl Controller for Runners {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn resources(&self) -> Vec<Watched> {
        self.operator.resources()
    }

    fn register(&self, registry: &mut Registry) {
        self.operator.register(registry);
    }

    fn serve(&self, cx: Context) -> BoxFuture<'static, ()> {
        match self.webhooks.lock().take() {
            Some(listener) => {
                let route = Route {
                    prefix: "/webhooks",
                    resource: ApiResource::erase::<api::RunnerPool>(&()),
                    home: Home::Own,
                };
                Box::pin(webhook::serve(listener, route, cx))
            }
            None => Box::pin(async {}),
        }
    }

    fn run(&self, cx: Context) -> BoxFuture<'_, ()> {
        self.operator.run(cx)
    }
}
