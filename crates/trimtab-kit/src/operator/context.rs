//! What a reconciler can ask of the operator.

use std::{sync::Arc, time::Duration};

use kube::Client;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Basis, Name, Unwritten, record::Record};
use crate::secrets::{self, SecretKeyRef, SecretValue, Tracker};

/// Hiding a shorter value would garble messages, and show what it is.
const SHORTEST_HIDDEN: usize = 4;

/// One reconcile of one resource. It is cheap to clone into a step.
#[derive(Clone)]
pub struct Context(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) client: Client,
    pub(super) name: Name,
    pub(super) record: Record,
    pub(super) tracker: Arc<Tracker>,
    pub(super) wishes: Mutex<Wishes>,
}

#[derive(Default)]
pub(super) struct Wishes {
    pub(super) status: Map<String, Value>,
    pub(super) again_in: Option<Duration>,
    /// This holds even after a failure.
    pub(super) at_latest_in: Option<Duration>,
    hidden: Vec<SecretString>,
}

impl Context {
    /// A client for the cluster. It stops working once another replica may be the leader.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// The resource's namespace and name.
    pub fn name(&self) -> &Name {
        &self.0.name
    }

    /// Reads one key of a Secret in the resource's own namespace. No other namespace can be read.
    ///
    /// When the Secret appears, changes or goes, the resource is reconciled. The value is
    /// [hidden](Self::hide). This needs the right to get, list and watch Secrets.
    pub async fn secret(&self, reference: &SecretKeyRef) -> Result<SecretValue, secrets::Error> {
        let value = self.0.tracker.read(self.name(), reference).await?;
        self.hide(value.expose().trim());
        Ok(value)
    }

    /// Keeps `secret` out of this reconcile's status, events and logs, even if an error quotes it.
    pub fn hide(&self, secret: &str) {
        if secret.len() >= SHORTEST_HIDDEN {
            self.0.wishes.lock().hidden.push(secret.into());
        }
    }

    /// Sets fields of the controller's own in the status, when the reconcile ends, even if it fails.
    ///
    /// Other fields keep their values, and null removes one. Declare them in the CRD beside a
    /// flattened [`Status`](crate::Status).
    pub fn report(&self, fields: &impl Serialize) -> Result<(), serde_json::Error> {
        let fields: Map<_, _> = serde_json::from_value(serde_json::to_value(fields)?)?;
        self.0.wishes.lock().status.extend(fields);
        Ok(())
    }

    /// Reconciles the resource again after `delay` at the latest, unless this reconcile fails.
    pub fn look_again_in(&self, delay: Duration) {
        let again_in = &mut self.0.wishes.lock().again_in;
        *again_in = Some(again_in.map_or(delay, |it| it.min(delay)));
    }

    /// As this reconcile has last seen or written it.
    pub(crate) fn annotation(&self, key: &str) -> Option<String> {
        self.0.record.state.lock().outline.annotation(key).map(str::to_owned)
    }

    pub(crate) async fn annotate(
        &self,
        basis: Basis,
        annotations: &[(&str, Option<&str>)],
    ) -> Result<(), Unwritten> {
        self.0
            .record
            .patch(basis, |patch| {
                annotations.iter().fold(patch, |patch, (key, value)| patch.annotation(key, *value))
            })
            .await
    }

    pub(super) fn clean(&self, text: &str) -> String {
        let wishes = self.0.wishes.lock();
        let mut secrets: Vec<_> = wishes.hidden.iter().map(ExposeSecret::expose_secret).collect();
        // One may hold another.
        secrets.sort_by_key(|it| std::cmp::Reverse(it.len()));
        secrets.iter().fold(text.to_owned(), |text, secret| {
            text.replace(secret, "***").replace(&secret.escape_debug().to_string(), "***")
        })
    }
}
