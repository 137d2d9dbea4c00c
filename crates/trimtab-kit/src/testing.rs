//! Helpers for an operator's own tests.
//!
//! [`Offline`] tests a plan with no server. The functions wait, with a watch, for what a running
//! operator does. `trimtab-testenv` starts a real API server for that.

use std::{collections::HashMap, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client, Resource,
    client::Body,
    core::{ApiResource, GroupVersionKind, Status, TypeMeta},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use tokio::task::JoinSet;
use trimtab_object::json::Fields;

use crate::{
    BoxError, Context, Ready,
    api::{self, Collection, Query},
    conditions::{Converged, Reason},
    events::Event,
    manager::{self, Controller, Manager, Watched},
    operator::{ChildSource, Conventions, Surroundings},
    secrets::Tracker,
};

/// It is there only to catch a hang.
const PATIENCE: Duration = Duration::from_secs(90);

/// A [`Context`] with no cluster behind it. Every request fails, but for the Secrets given here.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap as Database;
/// use trimtab_kit::{secrets::SecretKeyRef, testing::Offline};
///
/// # #[tokio::main] async fn main() -> Result<(), trimtab_kit::BoxError> {
/// let offline = Offline::new(&Database::default())?.secret("admin", "url", "postgres://db");
/// // Pass this to your reconciler's `plan`, and compare what `Plan::describe` says.
/// let cx = offline.context();
/// let url = cx.secret(&SecretKeyRef { name: "admin".into(), key: "url".into() }).await?;
/// assert_eq!(url.expose(), "postgres://db");
/// # Ok(()) }
/// ```
#[must_use]
pub struct Offline {
    cx: Context,
    secrets: Arc<Mutex<HashMap<String, Secret>>>,
    children: Arc<Mutex<Vec<Value>>>,
}

impl Offline {
    /// For one reconcile of `resource`, which is in the namespace `default` unless it names one. It
    /// must be called inside a Tokio runtime.
    pub fn new<K: Resource<DynamicType = (), Scope: 'static> + Serialize>(
        resource: &K,
    ) -> Result<Self, BoxError> {
        let secrets = Arc::<Mutex<HashMap<String, Secret>>>::default();
        let known = Arc::clone(&secrets);
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let name = request.uri().path().rsplit_once("/secrets/").map(|(_, name)| name);
            let refusal = |code, why| (code, json!(Status::failure(why, "").with_code(code)));
            let (code, body) = match name.filter(|_| request.method() == http::Method::GET) {
                Some(name) => known
                    .lock()
                    .get(name)
                    .map_or_else(|| refusal(404, "not found"), |secret| (200, json!(secret))),
                None => refusal(501, "this context is offline"),
            };
            let mut response = http::Response::new(Body::from(body.to_string().into_bytes()));
            *response.status_mut() = code.try_into().unwrap_or_default();
            async { Ok::<_, Infallible>(response) }
        });
        let client = Client::new(server, "default");
        let mut object = serde_json::to_value(resource)?;
        if matches!(Watched::of::<K>(), Watched::Namespaced(_)) {
            trimtab_object::json::map_at(&mut object, &["metadata"])
                .entry("namespace")
                .or_insert("default".into());
        }
        let children = Arc::default();
        let surroundings = Surroundings {
            tracker: Arc::new(Tracker::new(client.clone())),
            children: ChildSource::Given(Arc::clone(&children)),
            rival: None,
        };
        let cx = Context::new(
            client,
            &ApiResource::erase::<K>(&()),
            serde_json::from_value(object)?,
            &Arc::new(Conventions::new("offline")),
            surroundings,
        );
        Ok(Self { cx: cx.ok_or("the resource's spec or status is not a map")?, secrets, children })
    }

    /// Adds a key to a Secret, for [`Context::secret`].
    pub fn secret(self, name: &str, key: &str, value: &str) -> Self {
        let value = ByteString(value.into());
        self.secrets
            .lock()
            .entry(name.to_owned())
            .or_default()
            .data
            .get_or_insert_default()
            .insert(key.to_owned(), value);
        self
    }

    /// Adds a live child, for [`Context::child`].
    pub fn child(self, child: impl Serialize) -> Result<Self, serde_json::Error> {
        self.children.lock().push(serde_json::to_value(child)?);
        Ok(self)
    }

    /// What to pass to the reconciler.
    pub fn context(&self) -> &Context {
        &self.cx
    }

    /// The fields that have been [reported](Context::report), with any conditions that have been set.
    pub fn status(&self) -> Map<String, Value> {
        self.cx.output().0
    }

    /// The events that have been [published](Context::publish).
    pub fn events(&self) -> Vec<Event> {
        self.cx.output().1
    }
}

/// A controller that runs until this is dropped. It then stops at once, as if it were killed.
#[must_use = "the controller stops when this is dropped"]
pub struct Running(
    #[expect(dead_code, reason = "it aborts its task when it is dropped")] JoinSet<()>,
);

/// Runs a controller in this process, with no Lease.
pub fn start(controller: impl Controller, client: Client) -> Running {
    let cx = manager::Context::new(client, "test");
    Running(JoinSet::from_iter([async move { controller.run(cx).await }]))
}

/// Installs a whole program's CRDs and webhooks, and runs it in this process, with no Lease. It returns
/// once the API server, which must be on this machine, serves the CRDs and calls the webhooks on loopback.
///
/// To upgrade the program, drop the result and deploy the next version.
pub async fn deploy(manager: Manager, client: Client) -> Result<Running, BoxError> {
    let (objects, tasks) = manager.start_for_test(client.clone())?;
    let apply = async |object: &Value| {
        let kind =
            ApiResource::from_gvk(&GroupVersionKind::try_from(TypeMeta::deserialize(object)?)?);
        let apply =
            Collection::new(&kind, None).apply(object.text("metadata.name"), "test", object);
        Ok::<Value, BoxError>(apply.send(&client).await?.json()?)
    };
    let (configurations, crds): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| object["webhooks"].is_array());
    let mut bundle = Value::Null;
    for configuration in &configurations {
        apply(configuration).await?;
    }
    if let Some(configuration) = configurations.first() {
        poll("the webhooks", async || crate::webhooks::answer(&client).await).await?;
        bundle = apply(configuration).await?["webhooks"][0]["clientConfig"]["caBundle"].take();
    }
    for mut crd in crds {
        // Nothing would tell when the API server has taken up a bundle that came later.
        if let Some(config) = crd.pointer_mut("/spec/conversion/webhook/clientConfig") {
            config["caBundle"] = bundle.clone();
        }
        apply(&crd).await?;
        for version in crd.items("spec.versions") {
            let all = Query::new(Collection::new(
                &trimtab_object::kinds::resources_of(&crd, version.text("name")),
                None,
            ));
            let list =
                async || all.list(&client).await.map(drop).map_err(|error| error.to_string());
            poll(crd.text("metadata.name"), list).await?;
        }
    }
    Ok(Running(tasks))
}

/// Tries until it works. No watch tells when the API server has taken up a configuration.
async fn poll(name: &str, attempt: impl AsyncFn() -> Result<(), String>) -> Result<(), TimedOut> {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    while let Err(last_seen) = attempt().await {
        if tokio::time::Instant::now() > deadline {
            return Err(TimedOut { name: name.to_owned(), last_seen });
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// What was waited for has not happened in 90 seconds.
#[derive(thiserror::Error)]
#[error("gave up waiting for {name}: {last_seen}")]
pub struct TimedOut {
    name: String,
    last_seen: String,
}

/// A test prints an error in this form.
impl std::fmt::Debug for TimedOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// Waits until `test` returns something. An object that does not exist is null.
async fn watch<K: Resource + Clone, T>(
    api: &Api<K>,
    name: &str,
    mut test: impl FnMut(&Value) -> Option<T>,
) -> Result<T, TimedOut> {
    let query = Query::new(Collection::behind(api)).fields(format!("metadata.name={name}"));
    let mut events =
        pin!(query.watch(api.clone().into_client()).take_until(tokio::time::sleep(PATIENCE)));
    let mut last_seen = "the server has not answered".to_owned();
    while let Some(event) = events.next().await {
        let object = match event {
            api::Event::Listed(mut all, _) => all.pop(),
            api::Event::Changed(object) => Some(object),
            api::Event::Removed(_) => None,
            api::Event::Failed(error) => {
                last_seen = error.to_string();
                continue;
            }
        };
        let object: Value = object.and_then(|object| object.decode().ok()).unwrap_or_default();
        if let Some(outcome) = test(&object) {
            return Ok(outcome);
        }
        last_seen = match object {
            Value::Null => "it does not exist".to_owned(),
            object => format!("its status is {:#}", object["status"]),
        };
    }
    Err(TimedOut { name: name.to_owned(), last_seen })
}

fn has<R: Reason>(object: &Value, reason: R) -> bool {
    let conditions = Vec::deserialize(object.at("status.conditions")).unwrap_or_default();
    reason.holds(&conditions, object.at("metadata.generation").as_i64())
}

/// Waits until an object of any kind exists and passes `test`.
pub async fn until<K>(
    api: &Api<K>,
    name: &str,
    mut test: impl FnMut(&K) -> bool,
) -> Result<K, TimedOut>
where
    K: Resource + Clone + DeserializeOwned,
{
    watch(api, name, |object| K::deserialize(object).ok().filter(&mut test)).await
}

/// Waits until a condition has this reason, at the resource's current generation.
pub async fn reaches<K>(api: &Api<K>, name: &str, reason: impl Reason) -> Result<K, TimedOut>
where
    K: Resource + Clone + DeserializeOwned,
{
    watch(api, name, |object| K::deserialize(object).ok().filter(|_| has(object, reason))).await
}

/// Waits until a resource's current generation is applied, with no step pending and its children ready.
pub async fn ready<K>(api: &Api<K>, name: &str) -> Result<K, TimedOut>
where
    K: Resource + Clone + DeserializeOwned,
{
    let is_ready =
        |object: &Value| has(object, Ready::Applied) && has(object, Converged::Converged);
    watch(api, name, |object| K::deserialize(object).ok().filter(|_| is_ready(object))).await
}

/// Waits until an object of any kind does not exist.
pub async fn gone<K: Resource + Clone>(api: &Api<K>, name: &str) -> Result<(), TimedOut> {
    watch(api, name, |object| object.as_null()).await
}
