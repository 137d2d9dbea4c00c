//! What a reconciler can ask of the operator.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Client, core::ApiResource};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use trimtab_object::mask::Masker;

use super::{Basis, Name, Unwritten, record::Record};
use crate::{
    api::{Collection, RawObject},
    events::Event,
    secrets::{self, SecretKeyRef, SecretValue, Tracker},
};

/// One reconcile of one resource. It is cheap to clone into a step.
#[derive(Clone)]
pub struct Context(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) client: Client,
    pub(super) name: Name,
    resource: ApiResource,
    pub(super) record: Record,
    /// Once it is cancelled, no further step starts.
    pub(super) interrupted: CancellationToken,
    pub(super) tracker: Arc<Tracker>,
    pub(super) wishes: Mutex<Wishes>,
}

/// What the reconciler has asked for during one reconcile.
#[derive(Default)]
pub(super) struct Wishes {
    pub(super) status: Map<String, Value>,
    pub(super) again_in: Option<Duration>,
    /// Like `again_in`, but this holds even after a failure.
    pub(super) at_latest_in: Option<Duration>,
    pub(super) events: Vec<Event>,
    /// Whether a deletion ends only once `revoke` returns no step.
    pub(super) confirms_removal: bool,
    hidden: Vec<SecretString>,
}

impl Context {
    /// `None` if the object's spec or status is no map.
    pub(crate) fn new(
        client: Client,
        resource: &ApiResource,
        object: RawObject,
        tracker: Arc<Tracker>,
    ) -> Option<Self> {
        let (name, outline) = (Name::of(&object), object.decode().ok()?);
        let collection = Collection::new(resource, name.namespace.as_deref());
        Some(Self(Arc::new(Inner {
            record: Record::new(client.clone(), collection, object, outline),
            resource: resource.clone(),
            interrupted: CancellationToken::new(),
            wishes: Mutex::default(),
            client,
            name,
            tracker,
        })))
    }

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
        self.0.wishes.lock().hidden.push(secret.into());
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
        *again_in = Some(again_in.map_or(delay, |earlier| earlier.min(delay)));
    }

    /// Publishes an event about the resource, when the reconcile ends, even if it fails.
    ///
    /// Every reconcile plans, so news of a change belongs in the step that makes it.
    pub fn publish(&self, event: Event) {
        let events = &mut self.0.wishes.lock().events;
        if !events.contains(&event) {
            events.push(event);
        }
    }

    /// What has been reported and published so far.
    pub(crate) fn output(&self) -> (Map<String, Value>, Vec<Event>) {
        let wishes = self.0.wishes.lock();
        (wishes.status.clone(), wishes.events.clone())
    }

    /// For a system that removes things in its own time: a deletion is planned again after its steps.
    pub(crate) fn confirm_removal(&self) {
        self.0.wishes.lock().confirms_removal = true;
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.0.resource.api_version.clone()),
            kind: Some(self.0.resource.kind.clone()),
            namespace: self.name().namespace.clone(),
            name: Some(self.name().name.clone()),
            uid: self.0.record.state.lock().outline.metadata.uid.clone(),
            ..ObjectReference::default()
        }
    }

    /// When the resource was deleted, if it has been.
    pub(crate) fn deleted_at(&self) -> Option<jiff::Timestamp> {
        Some(self.0.record.state.lock().outline.metadata.deletion_timestamp.as_ref()?.0)
    }

    /// Whether the resource says that what it makes outlives it.
    pub(crate) fn never_removes(&self) -> bool {
        self.0.record.outline().permit().is_ok_and(super::permit::Permit::never_removes)
    }

    /// An annotation of the resource, as this reconcile has last seen or written it.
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

    pub(crate) fn clean(&self, text: &str) -> String {
        let wishes = self.0.wishes.lock();
        Masker::new(wishes.hidden.iter().map(ExposeSecret::expose_secret)).mask(text)
    }
}
