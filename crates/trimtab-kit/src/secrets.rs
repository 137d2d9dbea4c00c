//! Reading one key of a Secret, and noticing when it changes. See [`Context::secret`](crate::Context::secret).
//!
//! No Secret is cached. One watch of metadata, which starts with the first read, reports changes.

use std::{collections::HashMap, sync::Arc};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use parking_lot::Mutex;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::{
    Name,
    api::{self, Collection, Event, Query, ResourceVersion},
};

/// One key of a Secret in the resource's own namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key in its data.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// A key's value. It cannot be displayed or serialised, and `Debug` does not show it.
#[derive(Clone, Debug)]
pub struct SecretValue {
    value: SecretString,
    version: ResourceVersion,
}

impl SecretValue {
    /// The value, exactly as it is stored. One that came from a file may end in a newline.
    pub fn expose(&self) -> &str {
        self.value.expose_secret()
    }

    /// The Secret's `resourceVersion`: a way to tell that the value may have changed, which is safe
    /// to show and to store.
    pub fn version(&self) -> &str {
        self.version.as_str()
    }
}

/// Why a key could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no such Secret.
    #[error("the Secret {0} does not exist")]
    MissingSecret(Name),
    /// The Secret lacks the key.
    #[error("the Secret {0} has no key {1:?}")]
    MissingKey(Name, String),
    /// The key's value is binary.
    #[error("the key {1:?} of the Secret {0} is not UTF-8 text")]
    NotText(Name, String),
    /// The resource has no namespace to read from.
    #[error("a cluster-scoped resource cannot read a Secret")]
    NoNamespace,
    /// The request failed.
    #[error("could not read the Secret {0}: {1}")]
    Request(Name, api::Error),
}

/// 32 hexadecimal digits from the system's source of randomness. See [`Child::once`](crate::Child::once).
pub fn random_password() -> std::io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(std::io::Error::other)?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}

/// Reads one key outside a reconcile. Nothing follows the Secret, or hides its value.
pub async fn read(
    client: &Client,
    namespace: &str,
    reference: &SecretKeyRef,
) -> Result<SecretValue, Error> {
    let name = Name::new(Some(namespace), &reference.name);
    value(fetch(client, &name).await?, name, &reference.key)
}

fn get(secret: &Name) -> api::Call {
    Collection::of::<Secret>(secret.namespace.as_deref()).get(&secret.name)
}

async fn fetch(client: &Client, name: &Name) -> Result<Secret, Error> {
    match get(name).send(client).await.and_then(|reply| reply.json()) {
        Err(error) if error.is_not_found() => Err(Error::MissingSecret(name.clone())),
        secret => secret.map_err(|error| Error::Request(name.clone(), error)),
    }
}

fn version(secret: &Secret) -> ResourceVersion {
    secret.metadata.resource_version.as_deref().unwrap_or_default().into()
}

fn value(secret: Secret, name: Name, key: &str) -> Result<SecretValue, Error> {
    let version = version(&secret);
    let mut data = secret.data.unwrap_or_default();
    let bytes = data.remove(key).ok_or_else(|| Error::MissingKey(name.clone(), key.to_owned()))?;
    let text = String::from_utf8(bytes.0).map_err(|_| Error::NotText(name, key.to_owned()))?;
    Ok(SecretValue { value: text.into(), version })
}

/// What each resource read of each Secret: its version, or that it was missing or being read.
#[derive(Default)]
struct Readers {
    by_secret: HashMap<Name, HashMap<Name, Option<ResourceVersion>>>,
    by_reader: HashMap<Name, Vec<Name>>,
}

pub(crate) struct Tracker {
    client: Client,
    readers: Mutex<Readers>,
    first_read: Notify,
}

impl Tracker {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, readers: Mutex::default(), first_read: Notify::new() }
    }

    fn note(&self, reader: &Name, secret: &Name, version: Option<ResourceVersion>) {
        let mut readers = self.readers.lock();
        if readers
            .by_secret
            .entry(secret.clone())
            .or_default()
            .insert(reader.clone(), version)
            .is_none()
        {
            readers.by_reader.entry(reader.clone()).or_default().push(secret.clone());
        }
    }

    pub(crate) fn forget(&self, reader: &Name) {
        let Readers { by_secret, by_reader } = &mut *self.readers.lock();
        for secret in by_reader.remove(reader).into_iter().flatten() {
            if by_secret
                .get_mut(&secret)
                .is_some_and(|readers| readers.remove(reader).is_some() && readers.is_empty())
            {
                by_secret.remove(&secret);
            }
        }
    }

    pub(crate) async fn read(
        &self,
        reader: &Name,
        reference: &SecretKeyRef,
    ) -> Result<SecretValue, Error> {
        let name = Name::new(
            Some(reader.namespace.as_deref().ok_or(Error::NoNamespace)?),
            &reference.name,
        );
        // A change that comes during the read must not be missed.
        self.note(reader, &name, None);
        let secret = fetch(&self.client, &name).await;
        self.note(reader, &name, secret.as_ref().ok().map(version));
        self.first_read.notify_one();
        value(secret?, name, &reference.key)
    }

    /// The readers of `secret` for whose version `is_outdated` is true.
    fn outdated(
        &self,
        secret: &Name,
        is_outdated: impl Fn(Option<&ResourceVersion>) -> bool,
    ) -> Vec<Name> {
        let readers = self.readers.lock();
        let readers = readers.by_secret.get(secret).into_iter().flatten();
        readers
            .filter(|(_, read)| is_outdated(read.as_ref()))
            .map(|(name, _)| name.clone())
            .collect()
    }

    async fn affected(&self, event: Event) -> Vec<Name> {
        match event {
            Event::Changed(secret) => self.outdated(&Name::of(&secret), |read| {
                read.is_none_or(|version| version.is_before(&secret.head().resource_version))
            }),
            Event::Removed(secret) => self.outdated(&Name::of(&secret), |_| true),
            // The watch has no events from before this.
            Event::Listed(..) => {
                let secrets = Vec::from_iter(self.readers.lock().by_secret.keys().cloned());
                let mut affected = Vec::new();
                for name in secrets {
                    let reply = get(&name).metadata_only().send_opt(&self.client).await;
                    let secret = reply.ok().flatten().and_then(|reply| reply.object().ok());
                    let version = secret.as_ref().map(|secret| &secret.head().resource_version);
                    affected.extend(self.outdated(&name, |read| read != version));
                }
                affected
            }
            Event::Failed(error) => {
                tracing::warn!(%error, "cannot watch Secrets, so a rotation may go unnoticed");
                Vec::new()
            }
        }
    }

    /// Each resource whose Secret has changed since it was read.
    pub(crate) fn rotations(
        self: Arc<Self>,
        namespace: Option<&str>,
    ) -> impl Stream<Item = Name> + use<> {
        let query = Query::new(Collection::of::<Secret>(namespace)).metadata_only().changes_only();
        let watch = async move {
            self.first_read.notified().await;
            query.watch(self.client.clone()).then(move |event| {
                let tracker = Arc::clone(&self);
                async move { stream::iter(tracker.affected(event).await) }
            })
        };
        stream::once(watch).flatten().flatten()
    }
}
