//! Checking an object whose namespace does not exist yet.
//!
//! There, the server refuses a dry run before it has validated anything. Validation is the same in
//! every namespace, so the dry run is made in `default`, and counts only if it finds the object invalid.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use trimtab_client::{
    api::{Collection, Error},
    objects::{Effect, faults},
};
use trimtab_object::{digest::Digest, names::FIELD_MANAGER};
use trimtab_rollout::knowledge::{Fault, FaultKind};

use super::PendingWrite;

const STAND_IN: &str = "default";

/// The namespaces that exist, and the results of the dry runs that were made in `default` in place
/// of a missing one.
#[derive(Debug)]
pub struct StandIn {
    existing: HashSet<String>,
    /// The result of each dry run, by the manifest's digest: one manifest may be meant for many
    /// namespaces.
    refusals: Mutex<HashMap<Digest, Arc<OnceCell<Option<Error>>>>>,
}

impl StandIn {
    /// `existing` are the names of the cluster's namespaces.
    pub fn new(existing: HashSet<String>) -> Self {
        Self { existing, refusals: Mutex::default() }
    }
}

impl PendingWrite<'_> {
    /// Checks the creation of an object whose namespace is missing, with a dry run in `default`.
    /// `None` if the ordinary dry run would tell as much.
    pub(super) async fn create_in_stand_in(&self) -> Result<Option<Effect>, Error> {
        let (manifest, is_cluster_wide) =
            (&self.change.item.manifest, self.reader.release.namespace().is_none());
        let stand_in = self.reader.surroundings.stand_in.as_ref().filter(|_| is_cluster_wide);
        let lacking = stand_in
            .zip(self.write.key.namespace())
            .filter(|(stand_in, own)| !stand_in.existing.contains(*own));
        let Some((stand_in, namespace)) = lacking else { return Ok(None) };
        let attempt = async || {
            let mut object = self.write.wanted().await?;
            object["metadata"]["namespace"] = STAND_IN.into();
            object["metadata"]["resourceVersion"] = "1".into();
            let objects =
                Collection::new(&self.write.served.resource(manifest.version()), Some(STAND_IN));
            let apply =
                objects.apply(self.write.key.name(), FIELD_MANAGER, &object).metadata_only();
            Ok::<_, Error>(self.write.send(apply).await.err())
        };
        let refusal = Arc::clone(stand_in.refusals.lock().entry(manifest.digest).or_default());
        let refusal = refusal.get_or_try_init(attempt).await?.as_ref();
        let fault = match refusal.map(|error| faults::classify(error, &manifest.api_version)) {
            None => Fault {
                kind: FaultKind::Missing,
                message: format!("the namespace {namespace} does not exist yet"),
            },
            Some(fault @ Fault { kind: FaultKind::Invalid | FaultKind::Malformed, .. }) => fault,
            Some(_) => return Ok(None),
        };
        Ok(Some(Effect::Failed(fault)))
    }
}
