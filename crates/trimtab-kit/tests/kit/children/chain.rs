//! A reconciler whose children and steps are the items of its resource, and which fails as a test asks.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{Namespace, PersistentVolumeClaim, Secret},
};
use tokio::sync::watch;
use trimtab_kit::{
    BoxError, Child, Context, Op, Operator, Plan, Reconciler, secrets::random_password,
};

use super::*;
use crate::things::{Gadget, Thing};

#[derive(Default)]
pub(super) struct State {
    /// The outside steps that have run.
    pub(super) done: Vec<String>,
    /// The call that fails: `connect`, `plan`, `children`, or a step's name. With `hang`, `connect` never returns.
    pub(super) failing: &'static str,
    pub(super) is_hanging: bool,
}

/// Each item is a child's JSON, or the name of an outside step. Each waits for the one before, unless
/// there is a `-` between them. In a child, `RANDOM` becomes a new password, and `kit` asks for a call.
#[derive(Clone, Default)]
pub(super) struct Chain(pub(super) watch::Sender<State>);

fn child(mut object: Value) -> Child {
    let kit = object.as_object_mut().unwrap().remove("kit").unwrap_or_default();
    let child = Child::new(object).unwrap();
    match (kit.as_str(), kit["onceFor"].as_str()) {
        (Some("once"), _) => child.once(),
        (Some("disposable"), _) => child.disposable(),
        (_, Some(key)) => child.once_for(key),
        _ => child,
    }
}

impl Chain {
    fn parts(&self, thing: &Thing) -> (Plan, Vec<Child>) {
        let (mut plan, mut children, mut last) = (Plan::new(), Vec::new(), None);
        for item in thing.spec.items.clone() {
            if item == "-" {
                last = None;
            } else if let Ok(object) =
                serde_json::from_str(&item.replace("RANDOM", &random_password().unwrap()))
            {
                let child = last.into_iter().fold(child(object), Child::after);
                last = Some(trimtab_kit::plan::StepId::from(&child));
                children.push(child);
            } else {
                let (chain, name, earlier) =
                    (self.clone(), item.clone(), last.replace(item.clone().into()));
                let step = Op::create(&item, async move {
                    chain.check(&name)?;
                    chain.0.send_modify(|it| it.done.push(name));
                    Ok(())
                });
                let step = earlier.into_iter().fold(step.named(&*item), Op::after);
                plan.extend((!self.0.borrow().done.contains(&item)).then_some(step));
            }
        }
        (plan, children)
    }

    pub(super) fn operator(&self) -> Operator<Self> {
        Operator::new("chains", self.clone())
            .owns::<ConfigMap>()
            .owns::<Secret>()
            .owns::<Service>()
            .owns::<Pod>()
            .owns::<Job>()
            .owns::<StatefulSet>()
            .owns::<PersistentVolumeClaim>()
            .owns::<Namespace>()
            .owns::<Gadget>()
    }

    pub(super) fn fail(&self, call: &'static str) {
        self.0.send_modify(|it| it.failing = call);
    }

    fn check(&self, call: &str) -> Result<(), BoxError> {
        if self.0.borrow().failing == call {
            Err(format!("{call} answers 503").into())
        } else {
            Ok(())
        }
    }
}

impl Reconciler for Chain {
    type Resource = Thing;
    type Connection = ();

    async fn connect(&self, _: &Thing, _: &Context) -> Result<(), BoxError> {
        if self.check("hang").is_err() {
            self.0.send_modify(|it| it.is_hanging = true);
            std::future::pending::<()>().await;
        }
        self.check("connect")
    }

    async fn plan(&self, thing: &Thing, (): &(), _: &Context) -> Result<Plan, BoxError> {
        self.check("plan").map(|()| self.parts(thing).0)
    }

    async fn children(&self, thing: &Thing, (): &(), _: &Context) -> Result<Vec<Child>, BoxError> {
        self.check("children").map(|()| self.parts(thing).1)
    }
}

pub(super) fn object(kind: &str, name: &str, mut more: Value) -> Value {
    let api_version = match kind {
        "Job" => "batch/v1",
        "StatefulSet" => "apps/v1",
        "Gadget" => "example.org/v1",
        _ => "v1",
    };
    more["metadata"]["name"] = name.into();
    with(with(more, "apiVersion", api_version), "kind", kind)
}

pub(super) fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][format!("trimtab.dev/{key}")] = value.into();
    object
}

pub(super) fn claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    annotated(object("PersistentVolumeClaim", name, json!({"spec": spec})), "wait", "false")
}

pub(super) fn password(name: &str) -> Value {
    object("Secret", name, json!({"stringData": {"password": "RANDOM"}, "kit": "once"}))
}

/// A StatefulSet named `db`, whose Pods have claims and use the Secret `login`.
pub(super) fn database(image: &str, replicas: u8) -> Value {
    let container =
        json!({"name": "db", "image": image, "envFrom": [{"secretRef": {"name": "login"}}]});
    let labels = json!({"app": "db"});
    let spec = json!({
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}],
    });
    object("StatefulSet", "db", json!({"spec": spec}))
}

/// A Job named `migrate`. See [`by_image`].
pub(super) fn migration(image: &str, key: &str) -> Value {
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "migrate", "image": image}]});
    object(
        "Job",
        "migrate",
        json!({"spec": {"backoffLimit": 0, "template": {"spec": pod}}, "kit": {"onceFor": key}}),
    )
}

/// A Pod does what its image says.
pub(super) fn by_image(pod: &Pod) -> PodState {
    match pod.spec.as_ref().unwrap().containers[0].image.as_deref() {
        Some("fails") => PodState::Failed,
        Some("slow") => PodState::Ready,
        Some("typo") => PodState::ImageMissing,
        _ => PodState::healthy(pod),
    }
}

pub(super) fn items(items: &[Value]) -> Value {
    json!({"items": Vec::from_iter(items.iter().map(|it| it.as_str().map_or(it.to_string(), str::to_owned)))})
}

pub(super) fn is_released(child: &Value) -> bool {
    child.is_object() && child["metadata"]["ownerReferences"].is_null()
}

pub(super) async fn start() -> (Site, Chain, JoinSet<()>) {
    let (site, chain) = (Site::new::<Thing>().await, Chain::default());
    let running = site.start(chain.operator(), "1").await;
    (site, chain, running)
}
