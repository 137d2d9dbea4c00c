//! Storing a package: its bundles, and then the deployment that names them.

use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde_json::json;
use trimtab_kit::api::MetadataPatch;
use trimtab_object::json::map_at;

use super::{
    Doing, Error, Session,
    intent::{ANNOTATIONS, Intent},
};
use crate::{
    SYSTEM_NAMESPACE,
    driver::collection,
    input::Package,
    names::{RECORD_MANAGER, stored},
    planner::{Deployment, Record, Records},
};

const BUNDLES_AT_ONCE: usize = 4;

/// What is done to a bundle that is stored already.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Existing {
    Leave,
    /// Take it back from an earlier revision that let go of it, which fails a collection in flight.
    Claim,
}

impl Session {
    pub(super) async fn store(
        &self,
        package: &Package,
        records: &Records,
        intent: &Intent,
    ) -> Result<(), Error> {
        self.store_bundles(package, records, Existing::Leave).await?;
        if self.store_deployment(records, intent).await? && !package.bundles.is_empty() {
            // One may have been collected before the deployment named it.
            self.shared.store.refresh_bundles(&self.id).await.doing("check the bundles")?;
            self.store_bundles(package, &self.records()?, Existing::Claim).await?;
        }
        Ok(())
    }

    /// Creates the bundles that are missing.
    async fn store_bundles(
        &self,
        package: &Package,
        records: &Records,
        existing: Existing,
    ) -> Result<(), Error> {
        let home = package.template.spec.home();
        let bundles = collection(Record::Bundle, Some(home));
        let shared = &self.shared;
        let writes = package.bundles.iter().map(|bundle| {
            let bundles = &bundles;
            async move {
                let call = match records.bundles.iter().find(|it| {
                    it.name.as_ref() == Some(&bundle.name) && it.namespace.as_deref() == Some(home)
                }) {
                    Some(_) if existing == Existing::Leave => return Ok(()),
                    Some(stored) => {
                        let claim = MetadataPatch::new(stored).annotation(stored::RELEASED, None);
                        let Some(patch) = claim.finalizer(stored::BUNDLE_FINALIZER, true).json()
                        else {
                            return Ok(());
                        };
                        bundles.merge(&bundle.name, &patch)
                    }
                    None => {
                        let mut secret = bundle.secret(self.id.name(), home);
                        secret["metadata"]["finalizers"] = json!([stored::BUNDLE_FINALIZER]);
                        bundles.create(&secret)
                    }
                };
                let reply = match call.metadata_only().send(&shared.client).await {
                    Err(error) if error.is_conflict() => return Ok(()),
                    Err(error) if error.is_not_found() && home == SYSTEM_NAMESPACE => {
                        trimtab_kit::api::ensure_namespace(&shared.client, SYSTEM_NAMESPACE)
                            .await?;
                        bundles
                            .create(&bundle.secret(self.id.name(), home))
                            .metadata_only()
                            .send(&shared.client)
                            .await?
                    }
                    reply => reply?,
                };
                shared.store.wrote(Record::Bundle, &reply.object()?);
                Ok(())
            }
        });
        let writes = stream::iter(writes.collect::<Vec<_>>()).buffer_unordered(BUNDLES_AT_ONCE);
        writes.try_collect::<()>().await.doing("store a bundle")
    }

    /// Returns whether there was anything to write. The write fails if the spec has changed since it
    /// was checked, unless to the same template.
    async fn store_deployment(&self, records: &Records, intent: &Intent) -> Result<bool, Error> {
        let new = &intent.deployment;
        let deployments = collection(Record::Deployment, None);
        let mut old = records.deployment.clone();
        loop {
            let call = match &old {
                None => {
                    let mut object = json!(new);
                    // As for managed objects: this creates or fails, with no wait for a new CRD.
                    object["metadata"]["resourceVersion"] = "1".into();
                    deployments.apply(self.id.name(), RECORD_MANAGER, &object)
                }
                Some(Deployment { record: old, .. }) => {
                    if intent.is_stored_in(old) {
                        return Ok(false);
                    }
                    let mut annotations = old.annotations().clone();
                    annotations.retain(|key, _| !ANNOTATIONS.contains(&key.as_str()));
                    annotations.extend(
                        new.annotations()
                            .clone()
                            .into_iter()
                            .filter(|(key, _)| ANNOTATIONS.contains(&key.as_str())),
                    );
                    let mut operations = vec![
                        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": old.metadata.resource_version}),
                        json!({"op": "add", "path": "/metadata/annotations", "value": annotations}),
                    ];
                    // Field by field, so that one which only a newer trimtab knows stays.
                    for (field, value) in map_at(&mut json!(new.spec), &[]) {
                        operations.push(
                            json!({"op": "add", "path": format!("/spec/{field}"), "value": value}),
                        );
                    }
                    deployments.patch(self.id.name(), &operations.into())
                }
            };
            match call.send(&self.shared.client).await.and_then(|reply| reply.object()) {
                Ok(stored) => {
                    self.shared.store.wrote(Record::Deployment, &stored);
                    return Ok(true);
                }
                Err(error) if error.is_conflict() => {}
                Err(error) => {
                    return Err(error).doing(format!("store the deployment {}", self.id));
                }
            }
            self.shared
                .store
                .read_once(&[Record::Deployment])
                .await
                .doing("read the deployment again")?;
            let generation = |it: &Option<Deployment>| {
                it.as_ref().map(|it| (it.record.uid(), it.record.metadata.generation))
            };
            let latest = self.records()?.deployment;
            let is_same_template =
                latest.as_ref().is_some_and(|it| it.record.spec.template == new.spec.template);
            if generation(&latest) != generation(&old) && !is_same_template {
                return Err(Error::Superseded(self.id.to_string()));
            }
            old = latest;
        }
    }
}
