//! One test's namespace on the shared control plane.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{Pod, Secret},
    events::v1::Event as StoredEvent,
};
use kube::{
    Api, Client, CustomResourceExt, Resource,
    core::{ApiResource, GroupVersionKind, TypeMeta},
};
use serde_json::{Value, json};
use tokio::{sync::OnceCell, task::JoinSet};
use trimtab_kit::{
    api::{self, Collection, Event, Query},
    manager::{Context, Controller},
};
use trimtab_testenv::{Audit, ControlPlane, PodState, SimulatedNode, User};

use crate::{
    postgres_access::PostgresAccess,
    things::{Gadget, Thing},
    web_app::WebApp,
};

/// Only catches a hang.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) struct Site {
    pub(crate) plane: Arc<ControlPlane>,
    /// Whom operators run as. It is named like the namespace.
    pub(crate) user: User,
    pub(crate) client: Client,
    pub(crate) resources: Collection,
    kind: String,
}

impl Site {
    pub(crate) async fn new<K: Resource<DynamicType = ()>>() -> Self {
        static PLANE: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let start = || async {
            let crds = [Thing::crd(), PostgresAccess::crd(), WebApp::crd(), Gadget::crd()];
            Arc::new(ControlPlane::with_crds(&crds).await.unwrap())
        };
        let plane = Arc::clone(PLANE.get_or_init(start).await);
        Self::on::<K>(plane, format!("site-{}", NEXT.fetch_add(1, Ordering::Relaxed))).await
    }

    /// In the namespace `default` of a control plane of its own, which has no CRDs.
    pub(crate) async fn alone<K: Resource<DynamicType = ()>>() -> Self {
        Self::on::<K>(Arc::new(ControlPlane::start().await.unwrap()), "default".to_owned()).await
    }

    async fn on<K: Resource<DynamicType = ()>>(plane: Arc<ControlPlane>, name: String) -> Self {
        let client = plane.admin("someone").unwrap().client().await.unwrap();
        api::ensure_namespace(&client, &name).await.unwrap();
        let resources = Collection::of::<K>(Some(&name));
        let kind = K::kind(&()).into_owned();
        Self { user: plane.admin(&name).unwrap(), plane, client, resources, kind }
    }

    pub(crate) fn node(
        &self,
        rule: impl Fn(&Pod) -> PodState + Send + Sync + 'static,
    ) -> SimulatedNode {
        SimulatedNode::start(Api::namespaced(self.client.clone(), self.user.name()), rule)
    }

    /// The controller runs until the result is dropped.
    pub(crate) async fn start(
        &self,
        controller: impl Controller,
        version: &'static str,
    ) -> JoinSet<()> {
        self.start_as(&self.user, controller, version).await
    }

    pub(crate) async fn start_as(
        &self,
        user: &User,
        controller: impl Controller,
        version: &'static str,
    ) -> JoinSet<()> {
        let mut cx = Context::new(user.client().await.unwrap(), version);
        cx.namespace = Some(self.user.name().to_owned());
        JoinSet::from_iter([async move { controller.run(cx).await }])
    }

    pub(crate) async fn audit(&self) -> Audit {
        self.plane.audit(&self.user).await.unwrap()
    }

    pub(crate) async fn put(&self, name: &str, annotations: Value, spec: Value) {
        let metadata = json!({"name": name, "annotations": annotations});
        let object = json!({"apiVersion": "example.org/v1", "kind": self.kind, "metadata": metadata, "spec": spec});
        self.resources.apply(name, "someone", &object).send(&self.client).await.unwrap();
    }

    pub(crate) async fn patch(&self, name: &str, patch: Value) {
        let call = self.resources.merge(name, &patch);
        let call = if patch.get("status").is_some() { call.subresource("status") } else { call };
        call.send(&self.client).await.unwrap();
    }

    pub(crate) async fn put_secret(&self, name: &str, data: Value) {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        let secrets = Collection::of::<Secret>(Some(self.user.name()));
        secrets.apply(name, "someone", &secret).send(&self.client).await.unwrap();
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.resources.delete(name, &json!({})).send(&self.client).await.unwrap();
    }

    async fn watch(&self, query: Query, test: impl Fn(&Value) -> bool) -> Value {
        let mut events = pin!(query.watch(self.client.clone()));
        let mut last = Value::Null;
        let deadline = tokio::time::Instant::now() + PATIENCE;
        while let Ok(Some(event)) = tokio::time::timeout_at(deadline, events.next()).await {
            let states = match event {
                Event::Listed(all, _) if !all.is_empty() => {
                    all.iter().map(|it| it.decode().unwrap()).collect()
                }
                Event::Changed(object) => vec![object.decode().unwrap()],
                _ => vec![Value::Null],
            };
            for state in states {
                last = state;
                if test(&last) {
                    return last;
                }
            }
        }
        panic!("it never passed: {} {}", last["metadata"]["annotations"], last["status"]);
    }

    /// Watches until a resource passes `test`. One that does not exist is null.
    pub(crate) async fn until(&self, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        self.watch(Query::new(self.resources.clone()).fields(format!("metadata.name={name}")), test)
            .await
    }

    /// The objects of another kind, in this namespace.
    pub(crate) fn all<K: Resource<DynamicType = ()>>(&self) -> Collection {
        Collection::of::<K>(Some(self.user.name()))
    }

    /// Like `until`, for an object of another kind.
    pub(crate) async fn object<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        test: impl Fn(&Value) -> bool,
    ) -> Value {
        self.named(self.all::<K>(), name, test).await
    }

    pub(crate) async fn named(
        &self,
        all: Collection,
        name: &str,
        test: impl Fn(&Value) -> bool,
    ) -> Value {
        self.watch(Query::new(all).fields(format!("metadata.name={name}")), test).await
    }

    /// An object of another kind, as it is now.
    pub(crate) async fn get<K: Resource<DynamicType = ()>>(&self, name: &str) -> Value {
        self.send(self.all::<K>().get(name)).await
    }

    pub(crate) async fn annotate(&self, name: &str, key: &str, value: Option<&str>) {
        self.patch(name, json!({"metadata": {"annotations": {key: value}}})).await;
    }

    pub(crate) async fn send(&self, call: api::Call) -> Value {
        call.send(&self.client).await.unwrap().json().unwrap()
    }

    pub(crate) async fn gone(&self, name: &str) {
        self.until(name, Value::is_null).await;
    }

    /// Waits for the reasons of Ready and Converged, at the current generation.
    pub(crate) async fn reaches(&self, name: &str, ready: &str, converged: &str) -> Value {
        self.until(name, |resource| {
            let conditions =
                [&resource["status"]["conditions"][0], &resource["status"]["conditions"][1]];
            let is_current = conditions.iter().all(|condition| {
                condition["observedGeneration"] == resource["metadata"]["generation"]
            });
            is_current
                && conditions.map(|it| it["reason"].as_str()) == [Some(ready), Some(converged)]
        })
        .await
    }

    pub(crate) async fn converged(&self, name: &str) -> Value {
        self.reaches(name, "Applied", "Converged").await
    }

    pub(crate) async fn event(&self, reason: &str) -> Value {
        let events = Query::new(Collection::of::<StoredEvent>(None));
        let events = events.fields(format!("regarding.namespace={}", self.user.name()));
        self.watch(events, |it| it["reason"] == reason).await
    }
}

pub(crate) fn collection_of(object: &Value) -> Collection {
    let kind =
        GroupVersionKind::try_from(serde_json::from_value::<TypeMeta>(object.clone()).unwrap());
    Collection::new(
        &ApiResource::from_gvk(&kind.unwrap()),
        object["metadata"]["namespace"].as_str(),
    )
}

pub(crate) fn uid(object: &Value) -> String {
    object["metadata"]["uid"].as_str().unwrap().to_owned()
}

/// The condition of this type, or null.
pub(crate) fn condition<'a>(resource: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = resource["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == type_).unwrap_or(&Value::Null)
}

pub(crate) fn ready_message(resource: &Value) -> &str {
    resource["status"]["conditions"][0]["message"].as_str().unwrap()
}

pub(crate) fn converged_message(resource: &Value) -> &str {
    resource["status"]["conditions"][1]["message"].as_str().unwrap()
}
