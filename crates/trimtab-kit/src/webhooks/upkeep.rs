//! Keeping the certificate and the `caBundle`s current.
//!
//! Every replica does this, since none may be able to lead until webhooks answer. The Secret's
//! `resourceVersion` settles which one renews.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Client, core::ObjectMeta};
use serde_json::{Value, json};
use trimtab_object::json::Fields;
use trimtab_plan::BoxError;

use super::{Webhooks, certificate, server::Presented};
use crate::{
    Backoff,
    api::{self, Collection, HealthCheck, Query},
    explain,
    manager::{self, webhooks::Site},
};

const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));
/// A timer does not run while its machine is suspended, so none is longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Upkeep {
    client: Client,
    secrets: Collection,
    secret: String,
    /// Whether the Secret is someone else's to make.
    is_given: bool,
    hosts: BTreeSet<String>,
    destination: String,
    holders: Vec<(Collection, String)>,
    presented: Arc<Presented>,
    check: HealthCheck,
}

/// The pointers to the `clientConfig`s of a CRD or of a webhook configuration.
fn client_configs(holder: &Value) -> Vec<String> {
    let of_admission =
        (0..holder.items("webhooks").len()).map(|at| format!("/webhooks/{at}/clientConfig"));
    let mut all =
        Vec::from_iter(of_admission.chain(["/spec/conversion/webhook/clientConfig".to_owned()]));
    all.retain(|pointer| holder.pointer(pointer).is_some());
    all
}

/// The server that a `clientConfig` names, less the webhook's path.
fn destination(config: &Value) -> String {
    let server = config.text("url").rsplit_once('/').map(|(server, _)| server.to_owned());
    server.unwrap_or_else(|| {
        format!("{}/{}", config.text("service.namespace"), config.text("service.name"))
    })
}

impl Upkeep {
    pub(super) fn new(
        webhooks: &Webhooks,
        site: &Site,
        cx: &manager::Context,
    ) -> (Self, Arc<Presented>) {
        let service = format!("{}.{}.svc", site.program, site.namespace);
        let holders = webhooks.bundle_holders(site).into_iter();
        let (presented, check) = (Arc::<Presented>::default(), cx.health.check());
        check.fail("the webhooks have no certificate yet");
        let upkeep = Self {
            client: cx.client.clone(),
            secrets: Collection::of::<Secret>(Some(&site.namespace)),
            secret: webhooks.secret_name(site),
            is_given: webhooks.args.webhook_secret.is_some(),
            hosts: webhooks.args.host().map(str::to_owned).into_iter().chain([service]).collect(),
            destination: destination(&webhooks.client_config(site, "")),
            holders: holders.map(|(kind, name)| (Collection::new(&kind, None), name)).collect(),
            presented: Arc::clone(&presented),
            check,
        };
        (upkeep, presented)
    }

    pub(super) async fn run(self) {
        let watch = |(collection, name): (Collection, String)| {
            let query =
                Query::new(collection).fields(format!("metadata.name={name}")).metadata_only();
            query.watch(self.client.clone()).boxed()
        };
        let watched =
            self.holders.iter().cloned().chain([(self.secrets.clone(), self.secret.clone())]);
        let mut changes = pin!(stream::select_all(watched.map(watch)).ready_chunks(64));
        let mut failures = 0;
        loop {
            let wait = match self.see_to_all().await {
                Ok(renewal) => {
                    failures = 0;
                    self.check.pass();
                    let left = renewal.map(|time| {
                        time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
                    });
                    left.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT)
                }
                Err(error) => {
                    failures += 1;
                    let problem =
                        format!("cannot keep the webhooks' certificate: {}", explain(&*error));
                    // Another replica has been quicker.
                    let is_race = error.downcast_ref().is_some_and(api::Error::is_conflict);
                    if !is_race && self.check.fail(&problem) {
                        tracing::warn!("{problem}");
                    }
                    RETRY.after(failures)
                }
            };
            drop(tokio::time::timeout(wait, changes.next()).await);
        }
    }

    /// Returns when the certificate is next renewed.
    async fn see_to_all(&self) -> Result<Option<Timestamp>, BoxError> {
        let stored = self.secrets.get(&self.secret).send_opt(&self.client).await?;
        let stored: Option<Secret> = stored.map(|reply| reply.json()).transpose()?;
        // A certificate that cannot be renewed may serve for months yet.
        let identity = stored.as_ref().and_then(|secret| certificate::identity(secret).ok());
        identity.into_iter().for_each(|identity| self.presented.set(identity));

        let secret = self.renew(stored).await?;
        self.presented.set(
            certificate::identity(&secret)
                .map_err(|why| format!("the Secret {}: {why}", self.secret))?,
        );
        // With no ca.crt, whoever has given the certificate sees to the bundles.
        if let Some(bundle) = certificate::value(&secret, "ca.crt") {
            let injecting =
                self.holders.iter().map(|(collection, name)| self.inject(collection, name, bundle));
            let mut outcomes = Vec::new();
            for injection in injecting {
                outcomes.push(injection.await);
            }
            outcomes.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(certificate::renewal(&secret).filter(|_| !self.is_given))
    }

    async fn renew(&self, stored: Option<Secret>) -> Result<Secret, BoxError> {
        let now = Timestamp::now();
        let renewed =
            |secret| certificate::renewed(secret, &self.hosts, now).map(|secret| json!(secret));
        let write = match stored {
            None if self.is_given => {
                return Err(format!("the Secret {} does not exist", self.secret).into());
            }
            None => {
                let metadata =
                    ObjectMeta { name: Some(self.secret.clone()), ..ObjectMeta::default() };
                self.secrets.create(&renewed(Secret { metadata, ..Secret::default() })?)
            }
            Some(secret) if self.is_given || !certificate::is_due(&secret, &self.hosts, now) => {
                return Ok(secret);
            }
            Some(secret) => self.secrets.replace(&self.secret, &renewed(secret)?),
        };
        let secret = write.send(&self.client).await?.json()?;
        tracing::info!(secret = self.secret, "made a certificate for the webhooks");
        Ok(secret)
    }

    async fn inject(
        &self,
        collection: &Collection,
        name: &str,
        bundle: &ByteString,
    ) -> Result<(), api::Error> {
        let Some(reply) = collection.get(name).send_opt(&self.client).await? else { return Ok(()) };
        let (holder, bundle): (Value, _) = (reply.json()?, json!(bundle));
        // Another install of the program may share a CRD, and serve its conversion.
        let is_ours = |config: &String| {
            holder.pointer(config).is_some_and(|config| destination(config) == self.destination)
        };
        let paths =
            client_configs(&holder).into_iter().filter(is_ours).map(|config| config + "/caBundle");
        let outdated = paths.filter(|path| holder.pointer(path) != Some(&bundle));
        let mut operations = Vec::from_iter(
            outdated.map(|path| json!({"op": "add", "path": path, "value": bundle})),
        );
        if !operations.is_empty() {
            let version = holder.at("metadata.resourceVersion");
            operations.push(
                json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}),
            );
            collection.patch(name, &operations.into()).metadata_only().send(&self.client).await?;
        }
        Ok(())
    }
}
