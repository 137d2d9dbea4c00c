//! Leader election on a Lease.
//!
//! Every write of the Lease carries the `resourceVersion` that was read, so two candidates cannot
//! both win. No clock is compared with another machine's: a candidate takes over once it has seen
//! no renewal for the Lease's whole duration, and the leader stops sending requests well before
//! that, counted from when it *sent* its last good renewal.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::Lease as Stored, apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::Client;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tower::BoxError;
use trimtab_object::delay::Delay;

use crate::{
    api,
    api::{Collection, Event, Failures, Health, Query},
};

const RETRY_EVERY: Duration = Duration::from_secs(1);

/// Holds `<identity>=<level>`. A later holder that does not know it leaves it as it is, so it counts
/// only while the identity is the holder's.
const LEVEL: &str = "trimtab.dev/holder-level";

/// How long a leader acts on a renewal: 10 s of the Lease's 15. The rest is for requests in flight to land.
fn trusted_for() -> Duration {
    Delay::Lease.length() * 2 / 3
}

/// The pause between two renewals: 4 s of the Lease's 15.
fn renew_every() -> Duration {
    Delay::Lease.length() * 4 / 15
}

/// A Lease, by name.
#[derive(Clone)]
pub struct Lease {
    client: Client,
    namespace: String,
    name: String,
}

impl Lease {
    /// Names a Lease, which need not exist.
    pub fn new(client: Client, namespace: &str, name: &str) -> Self {
        Self { client, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    fn collection(&self) -> Collection {
        Collection::of::<Stored>(Some(&self.namespace))
    }

    /// The [level](crate::manager::Controller::level) of the controller that seems to hold the Lease now.
    ///
    /// A holder that has just died still seems to, so it is a hint. [`vacant`](Self::vacant) corrects
    /// a wrong yes, and [`renewed`](Self::renewed) confirms a right one.
    pub async fn holder_level(&self) -> Result<Option<u32>, api::Error> {
        let reply = self.collection().get(&self.name).send_opt(&self.client).await?;
        let Some(reply) = reply else { return Ok(None) };
        let lease: Stored = reply.json()?;
        // The API server has set both times. `renewTime` is by the holder's clock, which may be wrong.
        let writes = lease.metadata.managed_fields.iter().flatten();
        let written = writes.filter_map(|entry| Some(entry.time.as_ref()?.0)).max();
        let age = reply
            .date()
            .zip(written)
            .map_or(0.0, |(now, then)| now.duration_since(then).as_secs_f64());
        let is_held = term(&lease).is_some_and(|term| age < term.as_secs_f64());
        Ok(is_held.then(|| level(&lease).unwrap_or(0)))
    }

    /// Waits until nobody holds the Lease, or its holder has stopped renewing it.
    pub async fn vacant(&self) {
        self.vacancy(&Health::default()).await;
    }

    /// Waits until a holder renews the Lease, which shows that it is alive.
    pub async fn renewed(&self) {
        let mut events = pin!(self.query().watch(self.client.clone()));
        while let Some(event) = events.next().await {
            if matches!(event, Event::Changed(lease) if lease.decode().is_ok_and(|stored| holder(&stored).is_some()))
            {
                return;
            }
        }
    }

    fn query(&self) -> Query {
        Query::new(self.collection()).fields(format!("metadata.name={}", self.name))
    }

    async fn read(&self) -> Result<Option<Stored>, api::Error> {
        let reply = self.collection().get(&self.name).send_opt(&self.client).await?;
        reply.map(|reply| reply.json()).transpose()
    }

    /// Returns the Lease as it was last seen, if it exists.
    async fn vacancy(&self, health: &Health) -> Option<Stored> {
        let mut events =
            pin!(self.query().report_to(health, Failures::All).watch(self.client.clone()));
        let mut held: Option<(Stored, Instant)> = None;
        loop {
            let event = match &held {
                Some((lease, expiry)) => match timeout_at(*expiry, events.next()).await {
                    Ok(event) => event,
                    Err(_) => return Some(lease.clone()),
                },
                None => events.next().await,
            };
            let lease = match event? {
                Event::Listed(mut objects, _) => objects.pop(),
                Event::Changed(object) => Some(object),
                Event::Removed(_) => None,
                Event::Failed(error) => {
                    tracing::warn!(lease = self.name, %error, "cannot watch the Lease");
                    continue;
                }
            };
            let Some(lease) = lease.and_then(|lease| lease.decode::<Stored>().ok()) else {
                // The holder of a deleted Lease goes on until it next tries to renew.
                if let Some((_, expiry)) = held {
                    sleep_until(expiry).await;
                }
                return None;
            };
            let Some(term) = term(&lease) else { return Some(lease) };
            // A new list may show a renewal that has been counted already.
            held =
                held.filter(|(known, _)| *known == lease).or(Some((lease, Instant::now() + term)));
        }
    }

    /// Waits for the Lease, and takes it as `identity`.
    pub(crate) async fn acquire(&self, identity: &str, level: u32, health: &Health) -> Tenure {
        let check = health.check();
        loop {
            let old = self.vacancy(health).await;
            let sent = Instant::now();
            match self.take(old, identity, level).await {
                Ok(stored) => {
                    let until = Arc::new(Mutex::new(sent + trusted_for()));
                    return Tenure {
                        lease: self.clone(),
                        identity: identity.to_owned(),
                        stored,
                        until,
                    };
                }
                Err(error) if error.is_conflict() => check.pass(),
                Err(error) => {
                    check.fail(&format!("cannot take the Lease {}: {error}", self.name));
                    tracing::warn!(lease = self.name, %error, "cannot take the Lease");
                    sleep(RETRY_EVERY).await;
                }
            }
        }
    }

    async fn take(
        &self,
        old: Option<Stored>,
        identity: &str,
        level: u32,
    ) -> Result<Stored, api::Error> {
        let now = MicroTime(Timestamp::now());
        let transitions = old.as_ref().and_then(|old| old.spec.as_ref()?.lease_transitions);
        let spec = json!({
            "holderIdentity": identity,
            "leaseDurationSeconds": Delay::Lease.length().as_secs(),
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": transitions.map_or(0, |count| count.saturating_add(1)),
        });
        let annotations = json!({LEVEL: format!("{identity}={level}")});
        let mut lease =
            json!({"metadata": {"name": self.name, "annotations": annotations}, "spec": spec});
        if let Some(old) = old {
            lease["metadata"]["resourceVersion"] = json!(old.metadata.resource_version);
            return self.collection().merge(&self.name, &lease).send(&self.client).await?.json();
        }
        let create = self.collection().create(&lease);
        match create.clone().send(&self.client).await {
            Err(error) if error.is_not_found() => {
                api::ensure_namespace(&self.client, &self.namespace).await?;
                create.send(&self.client).await?.json()
            }
            reply => reply?.json(),
        }
    }

    async fn write(&self, old: &Stored, spec: serde_json::Value) -> Result<Stored, api::Error> {
        let patch =
            json!({"metadata": {"resourceVersion": old.metadata.resource_version}, "spec": spec});
        self.collection().merge(&self.name, &patch).send(&self.client).await?.json()
    }
}

fn holder(lease: &Stored) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// Whether the Lease's version has gone back. If so, etcd has been restored, and nothing that the
/// leader knows can be trusted.
fn is_earlier(read: &Stored, known: &Stored) -> bool {
    let [read, known] = [read, known].map(|lease| {
        api::ResourceVersion::from(lease.metadata.resource_version.as_deref().unwrap_or_default())
    });
    read.is_before(&known)
}

fn level(lease: &Stored) -> Option<u32> {
    let (identity, level) = lease.metadata.annotations.as_ref()?.get(LEVEL)?.rsplit_once('=')?;
    level.parse().ok().filter(|_| holder(lease) == Some(identity))
}

/// How long a renewal lasts, if anyone holds the Lease.
fn term(lease: &Stored) -> Option<Duration> {
    let seconds =
        lease.spec.as_ref()?.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
    holder(lease).map(|_| seconds.map_or(Delay::Lease.length(), Duration::from_secs))
}

/// The holding of a Lease.
pub(crate) struct Tenure {
    lease: Lease,
    identity: String,
    stored: Stored,
    until: Arc<Mutex<Instant>>,
}

impl Tenure {
    /// A client that refuses every request once the tenure may be over. A process that was frozen
    /// wakes with its tasks in any order, so stopping them would not be enough.
    pub(crate) fn fenced_client(&self) -> Client {
        let inner = self.lease.client.clone();
        let until = Arc::clone(&self.until);
        let service = tower::service_fn(move |request| {
            let inner = inner.clone();
            let expired = Instant::now() >= *until.lock();
            async move {
                if expired {
                    return Err(BoxError::from("this replica is no longer the leader"));
                }
                Ok(inner.send(request).await?)
            }
        });
        Client::new(service, self.lease.client.default_namespace())
    }

    /// Renews the Lease, and returns when it is lost.
    pub(crate) async fn keep(&mut self) {
        let mut pause = renew_every();
        loop {
            let until = *self.until.lock();
            sleep_until(until.min(Instant::now() + pause)).await;
            let sent = Instant::now();
            if sent >= until {
                return;
            }
            let renewal = json!({"renewTime": MicroTime(Timestamp::now())});
            match timeout_at(until, self.update(renewal)).await {
                Ok(Ok(true)) => (*self.until.lock(), pause) = (sent + trusted_for(), renew_every()),
                Ok(Err(error)) => {
                    tracing::warn!(lease = self.lease.name, %error, "cannot renew the Lease");
                    pause = RETRY_EVERY;
                }
                Ok(Ok(false)) | Err(_) => return,
            }
        }
    }

    /// Gives the Lease up, so that the next leader need not wait.
    pub(crate) async fn release(mut self) {
        *self.until.lock() = Instant::now();
        // If this fails, the Lease runs out instead.
        let _ = timeout(renew_every(), self.update(json!({"holderIdentity": null}))).await;
    }

    /// Patches the Lease's spec. Returns whether the Lease was still ours.
    async fn update(&mut self, spec: serde_json::Value) -> Result<bool, api::Error> {
        loop {
            match self.lease.write(&self.stored, spec.clone()).await {
                Ok(stored) => {
                    self.stored = stored;
                    return Ok(true);
                }
                // The change may be a renewal of our own, whose reply was lost.
                Err(error) if error.is_conflict() || error.is_not_found() => {
                    match self.lease.read().await? {
                        Some(stored)
                            if holder(&stored) == Some(&self.identity)
                                && !is_earlier(&stored, &self.stored) =>
                        {
                            self.stored = stored
                        }
                        _ => return Ok(false),
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        *self.until.lock() = Instant::now();
    }
}
