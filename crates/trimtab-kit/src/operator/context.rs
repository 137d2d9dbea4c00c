//! What a reconciler can ask of the operator.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Client, Resource, core::ApiResource};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;
use trimtab_object::{key::GroupKind, mask::Masker};
use trimtab_plan::BoxError;

use super::{
    Basis, Conventions, Name, Ready, Unwritten,
    additions::Additions,
    children::Children,
    outline::Outline,
    permit::Permit,
    record::Record,
    share::{Facts, Thing},
    status::Obstacle,
};
use crate::{
    api::{Collection, RawObject},
    conditions::Reason,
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
    /// The resource as it was when the reconcile began.
    pub(super) start: Outline,
    pub(super) record: Record,
    /// Once it is cancelled, no further step starts.
    pub(super) interrupted: CancellationToken,
    surroundings: Surroundings,
    pub(super) wishes: Mutex<Wishes>,
    /// What is to be stored with the next status.
    pub(super) facts: Mutex<Facts>,
}

/// What a reconcile knows of other objects.
pub(crate) struct Surroundings {
    pub(crate) tracker: Arc<Tracker>,
    pub(crate) children: ChildSource,
    /// The resource that has a better claim to this one's outside thing.
    pub(crate) rival: Option<Name>,
}

pub(crate) enum ChildSource {
    Watched(Arc<Children>),
    /// A test has given these.
    Given(Arc<Mutex<Vec<Value>>>),
}

/// What the reconciler has asked for during one reconcile.
#[derive(Default)]
pub(super) struct Wishes {
    pub(super) additions: Additions,
    pub(super) again_in: Option<Duration>,
    /// Like `again_in`, but this holds even after a failure.
    pub(super) at_latest_in: Option<Duration>,
    pub(super) events: Vec<Event>,
    /// Why the resource is not ready, if the latest call of `plan` has said so.
    pub(super) obstacle: Option<Obstacle>,
    /// Whether a deletion ends only once `revoke` returns no step.
    pub(super) confirms_removal: bool,
    /// Whether a Secret that it asked for does not exist.
    pub(super) lacks_secret: bool,
    hidden: Vec<SecretString>,
}

impl Context {
    /// `None` if the object's spec or status is no map.
    pub(crate) fn new(
        client: Client,
        resource: &ApiResource,
        object: RawObject,
        conventions: &Arc<Conventions>,
        surroundings: Surroundings,
    ) -> Option<Self> {
        let (name, start) = (Name::of(&object), Outline::read(&object, conventions).ok()?);
        let collection = Collection::new(resource, name.namespace.as_deref());
        Some(Self(Arc::new(Inner {
            record: Record::new(client.clone(), collection, object, start.clone()),
            facts: Mutex::new(start.facts()),
            resource: resource.clone(),
            interrupted: CancellationToken::new(),
            wishes: Mutex::default(),
            client,
            name,
            start,
            surroundings,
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
        let value = self.0.surroundings.tracker.read(self.name(), reference).await;
        match &value {
            Ok(value) => self.hide(value.expose().trim()),
            Err(secrets::Error::MissingSecret(_)) => self.0.wishes.lock().lacks_secret = true,
            Err(_) => {}
        }
        value
    }

    /// The resource's child of this kind and name as it is now, status included, if it exists. It
    /// comes from the cache, and the resource is reconciled when it changes.
    ///
    /// The data of Secrets and ConfigMaps is not cached, so asking for one is an error. Read a Secret
    /// with [`secret`](Self::secret).
    pub fn child<K>(&self, name: &str) -> Result<Option<K>, BoxError>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let kind = GroupKind::new(&K::group(&()), &K::kind(&()));
        let object = match &self.0.surroundings.children {
            ChildSource::Watched(children) => children.cached(self.name(), &kind, name)?,
            ChildSource::Given(children) => {
                let is_it = |child: &&Value| {
                    GroupKind::of(child) == kind && child["metadata"]["name"] == name
                };
                children.lock().iter().find(is_it).cloned()
            }
        };
        Ok(object.map(serde_json::from_value).transpose()?)
    }

    /// The name of the [outside thing](crate::external) that the resource stands for, once it has one.
    pub fn external_name(&self) -> Option<String> {
        self.0.record.state.lock().outline.external_name().filter(|_| self.rival().is_none())
    }

    /// Keeps `secret` out of this reconcile's status, events and logs, even if an error quotes it.
    pub fn hide(&self, secret: &str) {
        self.0.wishes.lock().hidden.push(secret.into());
    }

    /// Sets fields of the controller's own in the status, when the reconcile ends, even if it fails.
    ///
    /// Other fields keep their values, and null removes one. Declare them in the CRD beside a
    /// flattened [`Status`](crate::Status). A list `conditions` sets each of its conditions, and
    /// leaves the others. To change a field or a condition of the kit's is an error.
    pub fn report(&self, fields: &impl Serialize) -> Result<(), serde_json::Error> {
        let fields = serde_json::from_value(serde_json::to_value(fields)?)?;
        self.0.wishes.lock().additions.add(fields, &self.0.start)
    }

    /// Sets a condition of the controller's own, as [`report`](Self::report) does. Declare it with
    /// [`reasons!`](crate::reasons).
    pub fn set_condition<R: Reason>(
        &self,
        reason: R,
        message: &str,
    ) -> Result<(), serde_json::Error> {
        let status = reason.truth().as_str();
        let condition = json!({"type": R::TYPE, "status": status, "reason": reason.as_str(), "message": message});
        self.report(&json!({"conditions": [condition]}))
    }

    /// Gives `Ready` this reason, though the reconcile succeeds. Call it from [`plan`](crate::Reconciler::plan), for
    /// work that goes on in the background. Nothing is retried for it, so send a
    /// [trigger](crate::Reconciler::triggers) when there is news.
    pub fn not_ready(&self, reason: Ready, message: impl Into<String>) {
        self.0.wishes.lock().obstacle =
            Some(Obstacle { reason, message: message.into(), is_watched: true });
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
        let Additions { mut fields, conditions } = wishes.additions.clone();
        fields
            .extend((!conditions.is_empty()).then(|| ("conditions".to_owned(), json!(conditions))));
        (fields, wishes.events.clone())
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

    pub(crate) fn rival(&self) -> Option<&Name> {
        self.0.surroundings.rival.as_ref()
    }

    /// What the status says of the outside thing, or is about to.
    pub(crate) fn thing(&self) -> Option<Thing> {
        self.0.facts.lock().external.clone()
    }

    /// A resource that only observes keeps the thing that it has, and gains none.
    pub(crate) fn set_thing(&self, thing: Option<Thing>) {
        let takes_it = Permit::of(&self.0.start, jiff::Timestamp::now()).0.will_take_ownership();
        let external = &mut self.0.facts.lock().external;
        if takes_it {
            *external = thing;
        } else {
            external.take_if(|old| thing.is_none_or(|new| new.name != old.name));
        }
    }

    /// The key of one of the kit's annotations, as this controller's users know it.
    pub(crate) fn key(&self, key: &str) -> String {
        self.0.record.state.lock().outline.key(key)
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
        self.0.record.annotate(basis, annotations).await
    }

    pub(crate) fn clean(&self, text: &str) -> String {
        let wishes = self.0.wishes.lock();
        Masker::new(wishes.hidden.iter().map(ExposeSecret::expose_secret)).mask(text)
    }
}
