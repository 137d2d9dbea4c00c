//! The generic reconciler: a [`Reconciler`], made into a whole controller.

mod children;
mod claims;
mod context;
mod index;
mod metrics;
mod pass;
mod permit;
mod queue;
mod reconciler;
mod record;
mod related;
mod scheduler;
mod status;
mod task;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

pub use context::Context;
use futures::future::BoxFuture;
use k8s_openapi::api::{events::v1::Event, rbac::v1::PolicyRule};
use kube::{Resource, core::ApiResource};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
pub use reconciler::{Children, GracePeriod, Permanent, Reconciler, Unreachable};
pub(crate) use record::{Basis, Unwritten};
use related::{Direction, Relation};
use serde::de::DeserializeOwned;
pub use status::{Mode, Ready, Status};

use crate::{
    Name,
    events::Recorder,
    manager::{
        self, Controller, Shutdown, Watched,
        rbac::{rule, rule_for},
    },
    secrets::Tracker,
};

const CONCURRENCY: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// A controller that reconciles each resource of one kind with a [`Reconciler`].
///
/// A resource is reconciled when its spec or a control annotation changes, when it is deleted, when
/// a child, a related object or a Secret that it read changes, on a [trigger](Reconciler::triggers), and otherwise once in each
/// [drift interval](Self::drift_interval). Failures are retried after a second at first, and after
/// five minutes at most.
///
/// [`Manager::rbac`](manager::Manager::rbac) gives the rights that it needs.
///
/// ```
/// # use std::time::Duration;
/// # use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
/// # use trimtab_kit::{BoxError, Context, Op, Operator, Plan, Reconciler, manager::{Controller, Watched}};
/// struct Greeter;
///
/// impl Reconciler for Greeter {
///     type Resource = DynamicObject;
///     type Connection = ();
///
///     async fn connect(&self, _: &DynamicObject, _: &Context) -> Result<(), BoxError> {
///         Ok(())
///     }
///
///     async fn plan(&self, _: &DynamicObject, _: &(), cx: &Context) -> Result<Plan, BoxError> {
///         let greet = Op::create(format!("a greeting for {}", cx.name()), async { Ok(()) });
///         Ok(Plan::from_iter([greet.waiting_for("the morning")]))
///     }
/// }
///
/// let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.org", "v1", "Guest"));
/// let operator = Operator::dynamic("guests", Watched::Namespaced(kind), Greeter);
/// assert_eq!(operator.drift_interval(Duration::from_secs(600)).name(), "guests");
/// ```
#[must_use]
pub struct Operator<R> {
    name: &'static str,
    watched: Watched,
    owned: Vec<Watched>,
    relations: Vec<Relation>,
    rules: Vec<PolicyRule>,
    reconciler: Arc<R>,
    drift_interval: Duration,
    concurrency: NonZeroUsize,
    metrics: metrics::Metrics,
}

/// What all the reconciles of one term as leader share.
struct Shared<R> {
    reconciler: Arc<R>,
    resource: ApiResource,
    client: kube::Client,
    version: &'static str,
    recorder: Recorder,
    metrics: metrics::Metrics,
    claims: Mutex<claims::Claims>,
    children: Arc<children::Children>,
    tracker: Arc<Tracker>,
    shutdown: Shutdown,
}

impl<R: Reconciler> Operator<R> {
    /// An operator of a typed resource. `name` is for `--controllers`, the Lease and the metrics.
    pub fn new(name: &'static str, reconciler: R) -> Self
    where
        R::Resource: Resource<DynamicType = (), Scope: 'static>,
    {
        Self::dynamic(name, Watched::of::<R::Resource>(), reconciler)
    }

    /// An operator of a kind that is known only at run time, usually as a
    /// [`DynamicObject`](kube::core::DynamicObject).
    pub fn dynamic(name: &'static str, watched: Watched, reconciler: R) -> Self {
        Self {
            name,
            watched,
            owned: Vec::new(),
            relations: Vec::new(),
            rules: Vec::new(),
            reconciler: Arc::new(reconciler),
            drift_interval: Duration::from_secs(3600),
            concurrency: CONCURRENCY,
            metrics: metrics::Metrics::new(),
        }
    }

    /// Declares a kind of [children](Reconciler::children), and watches those.
    ///
    /// Children are pruned only while their kind is declared, so keep a kind here for a release or
    /// two after its last use.
    pub fn owns<K: Resource<DynamicType = (), Scope: 'static>>(self) -> Self {
        self.owns_dynamic(Watched::of::<K>())
    }

    /// Like [`owns`](Self::owns), for a kind that has no Rust type.
    pub fn owns_dynamic(mut self, kind: Watched) -> Self {
        self.owned.push(kind);
        self
    }

    /// When an object of the kind `K` appears, changes or goes, reconciles the resources that
    /// `resources` names for it, and those that it named before the change.
    pub fn watches<K>(mut self, resources: impl Fn(&K) -> Vec<Name> + Send + Sync + 'static) -> Self
    where
        K: Resource<DynamicType = (), Scope: 'static> + DeserializeOwned,
    {
        self.relations.push(Relation::new(Watched::of::<K>(), Direction::FromObject, resources));
        self
    }

    /// Reconciles a resource when one of the objects of the kind `K` that `objects` names for it
    /// appears, changes or goes. No such object is cached.
    pub fn refers_to<K>(
        mut self,
        objects: impl Fn(&R::Resource) -> Vec<Name> + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = (), Scope: 'static>,
    {
        self.relations.push(Relation::new(Watched::of::<K>(), Direction::FromResource, objects));
        self
    }

    /// Adds to the [generated roles](manager::Manager::rbac) what the reconciler's own requests need.
    /// [`Context::secret`] takes `get`, `list` and `watch` on Secrets.
    pub fn allow<K: Resource<DynamicType = ()>>(mut self, verbs: &[&str]) -> Self {
        self.rules.push(rule_for::<K>(verbs));
        self
    }

    /// How often an idle resource is planned, less up to a quarter at random. The default is an hour.
    pub fn drift_interval(self, drift_interval: Duration) -> Self {
        Self { drift_interval, ..self }
    }

    /// How many resources are reconciled at once. The default is 8.
    pub fn concurrency(self, concurrency: NonZeroUsize) -> Self {
        Self { concurrency, ..self }
    }
}

impl<R: Reconciler> Controller for Operator<R> {
    fn name(&self) -> &str {
        self.name
    }

    fn resources(&self) -> Vec<Watched> {
        vec![self.watched.clone()]
    }

    fn rules(&self) -> Vec<PolicyRule> {
        let ApiResource { group, plural, .. } = self.watched.resource();
        let read = |resource: &ApiResource| {
            rule(&resource.group, &resource.plural, &["get", "list", "watch"])
        };
        let mut rules = vec![
            rule(group, plural, &["get", "list", "watch", "patch"]),
            rule(group, &format!("{plural}/status"), &["patch"]),
            rule_for::<Event>(&["create"]),
        ];
        // Some clusters ask for this right of whoever sets `blockOwnerDeletion`.
        rules.extend(
            self.owned.first().map(|_| rule(group, &format!("{plural}/finalizers"), &["update"])),
        );
        rules.extend(self.owned.iter().flat_map(|owned| children::rights(owned.resource())));
        rules.extend(self.relations.iter().map(|relation| read(relation.watched.resource())));
        rules.extend_from_slice(&self.rules);
        rules
    }

    fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix(self.name.replace('-', "_"));
        self.metrics.register(registry);
        self.reconciler.register(registry);
    }

    fn run(&self, cx: manager::Context) -> BoxFuture<'_, ()> {
        Box::pin(scheduler::run(self, cx))
    }
}
