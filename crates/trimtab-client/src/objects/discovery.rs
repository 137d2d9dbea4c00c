//! The catalog of kinds, read once and again only when someone doubts it.

use std::sync::Arc;

use kube::{
    Client,
    core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList},
};
use tokio::{sync::Mutex, time::Instant};
use trimtab_object::catalog::Catalog;

use crate::api::{Call, Error};

/// Reads the cluster's catalog of kinds, and caches it.
pub struct Discovery {
    client: Client,
    /// The cached catalog, with the time at which it was asked for.
    latest: Mutex<Option<(Arc<Catalog>, Instant)>>,
}

impl Discovery {
    pub fn new(client: Client) -> Self {
        Self { client, latest: Mutex::new(None) }
    }

    /// A catalog that was asked for after `since`, or any. An unchanged one keeps its address.
    pub async fn catalog(&self, since: Option<Instant>) -> Result<Arc<Catalog>, Error> {
        let mut latest = self.latest.lock().await;
        if let Some((catalog, _)) =
            latest.as_ref().filter(|(_, asked)| since.is_none_or(|since| *asked >= since))
        {
            return Ok(Arc::clone(catalog));
        }
        let asked = Instant::now();
        let (core, groups) = futures::try_join!(self.read("/api"), self.read("/apis"))?;
        let new = Arc::new(Catalog::new([core, groups]));
        let catalog = latest.take().map(|(old, _)| old).filter(|old| *old == new).unwrap_or(new);
        *latest = Some((Arc::clone(&catalog), asked));
        Ok(catalog)
    }

    async fn read(&self, path: &str) -> Result<APIGroupDiscoveryList, Error> {
        let reply =
            Call::get(path).accept(ACCEPT_AGGREGATED_DISCOVERY_V2).send(&self.client).await?;
        // A server that answers in the old form would otherwise seem to serve no kind at all.
        Some(reply.json::<APIGroupDiscoveryList>()?)
            .filter(|list| !list.items.is_empty())
            .ok_or(Error::Undecodable("aggregated discovery document"))
    }
}
