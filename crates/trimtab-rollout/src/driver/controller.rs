//! The rollout controller, as `trimtab run` runs it.

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;
use trimtab_kit::{
    api::limit_in_flight,
    manager::{Context, Controller, Watched},
};

use super::{Discovery, Driver, Loader, Scope, Shared, metrics::Metrics};
use crate::{planner::Actor, records::Record};

const RESTART_DELAY: Duration = Duration::from_secs(10);

/// The controller of ClusterObjectDeployments and ClusterObjectSets.
pub struct Rollouts {
    in_flight: NonZeroUsize,
    requires_account: bool,
    metrics: Metrics,
}

impl Rollouts {
    /// A controller that has at most `in_flight` requests waiting for an answer, watches aside.
    pub fn new(in_flight: NonZeroUsize) -> Self {
        Self { in_flight, requires_account: false, metrics: Metrics::default() }
    }

    /// Refuses revisions that name no service account.
    #[must_use]
    pub fn require_service_account(self) -> Self {
        Self { requires_account: true, ..self }
    }

    async fn supervise(&self, shared: &Arc<Shared>) {
        let mut arrivals = shared.store.arrivals();
        let mut drivers = JoinSet::new();
        let mut releases = HashMap::new();
        let mut following = std::pin::pin!(shared.store.follow());
        loop {
            let (release, delay) = tokio::select! {
                _ = &mut following => return,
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
                        (release, RESTART_DELAY)
                    }
                },
            };
            let driver = Driver::new(
                Arc::clone(shared),
                release.clone(),
                Loader::new(self.requires_account),
            );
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
        [Record::Deployment, Record::Set].map(|it| Watched::Cluster(it.resource())).into()
    }

    fn level(&self) -> u32 {
        crate::names::GUARDING_LEVEL
    }

    fn register(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }

    fn run(&self, cx: Context) -> BoxFuture<'_, ()> {
        let client = limit_in_flight(cx.client, self.in_flight);
        let actor = Actor::Controller { version: cx.version };
        let discovery = Arc::new(Discovery::new(client.clone()));
        let shared = Shared::new(client, discovery, Scope::All, actor, &cx.identity, &cx.health)
            .measured(self.metrics.clone());
        Box::pin(async move { self.supervise(&Arc::new(shared)).await })
    }
}
