//! The rollout controller, as `trimtab run` runs it.

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc, time::Duration};

use futures::future::{BoxFuture, FutureExt, OptionFuture};
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;
use trimtab_client::{
    api::limit_in_flight,
    manager::{Context, Controller, Watched},
};
use trimtab_object::delay::Delay;
use trimtab_rollout::{identity::ApiScope, planner::Actor, records::Record};

use crate::{Discovery, Driver, Loader, Scope, Shared, metrics::Metrics, teams::Teams};

/// The controller of deployments and sets, cluster-wide and namespaced.
pub struct Rollouts {
    in_flight: NonZeroUsize,
    requires_account: bool,
    namespace: Option<String>,
    metrics: Metrics,
}

impl Rollouts {
    /// A controller that has at most `in_flight` requests waiting for an answer, watches aside.
    pub fn new(in_flight: NonZeroUsize) -> Self {
        Self { in_flight, requires_account: false, namespace: None, metrics: Metrics::default() }
    }

    /// Refuses revisions that name no service account.
    #[must_use]
    pub fn require_service_account(self) -> Self {
        Self { requires_account: true, ..self }
    }

    /// Serves only the namespaced releases of this namespace, and needs no right outside it. Give its
    /// [`Manager`](trimtab_client::manager::Manager) the same namespace to watch and to keep its Lease in:
    /// by that Lease, the cluster's controller knows to leave the namespace alone.
    #[must_use]
    pub fn in_namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    async fn supervise(&self, shared: &Arc<Shared>) {
        let teams = self.namespace.is_none().then(|| Teams::new(shared, self.in_flight));
        let mut leases =
            std::pin::pin!(OptionFuture::from(teams.as_ref().map(Teams::follow)).fuse());
        let mut arrivals = shared.store.arrivals();
        let mut drivers = JoinSet::new();
        let mut releases = HashMap::new();
        let mut following = std::pin::pin!(shared.store.follow());
        loop {
            let (release, delay) = tokio::select! {
                _ = &mut following => return,
                _ = &mut leases => continue,
                Some(release) = arrivals.recv() => (release, Duration::ZERO),
                Some(ended) = drivers.join_next_with_id() => match ended {
                    Ok((id, ())) => {
                        releases.remove(&id);
                        continue;
                    }
                    // One release's fault must not stop the others.
                    Err(error) => {
                        let Some(release) = releases.remove(&error.id()) else { continue };
                        tracing::error!(group = %release, %error, "a release's driver crashed, and starts again");
                        (release, Delay::DriverRestart.length())
                    }
                },
            };
            let shared = match teams.as_ref().zip(release.namespace()) {
                Some((teams, namespace)) => teams.shared(namespace),
                None => Arc::clone(shared),
            };
            let memory =
                shared.team.as_ref().map(|team| team.memory.new_sibling()).unwrap_or_default();
            let requires_account = self.requires_account || release.namespace().is_some();
            let driver =
                Driver::new(shared, release.clone(), Loader::new(requires_account, memory));
            let task = drivers.spawn(async move {
                tokio::time::sleep(delay).await;
                driver.run().await;
            });
            releases.insert(task.id(), release);
        }
    }
}

impl Controller for Rollouts {
    fn name(&self) -> &str {
        "rollouts"
    }

    fn resources(&self) -> Vec<Watched> {
        let watched = |record: Record| match self.namespace {
            None => Watched::Cluster(record.resource(ApiScope::Cluster)),
            Some(_) => Watched::Namespaced(record.resource(ApiScope::Namespaced)),
        };
        [Record::Deployment, Record::Set].map(watched).into()
    }

    fn level(&self) -> u32 {
        trimtab_rollout::names::LEVEL
    }

    fn register(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }

    fn run(&self, cx: Context) -> BoxFuture<'_, ()> {
        let client = limit_in_flight(cx.client, self.in_flight);
        let actor = Actor::Controller { version: cx.version };
        let discovery = Arc::new(Discovery::new(client.clone()));
        let scope = self
            .namespace
            .clone()
            .map_or(Scope::All, |namespace| Scope::Namespaced(Some(namespace)));
        let shared = Shared::new(client, discovery, scope, actor, &cx.identity, &cx.health)
            .with_metrics(self.metrics.clone());
        Box::pin(async move { self.supervise(&Arc::new(shared)).await })
    }
}
