//! The generic reconciler: a [`Reconciler`], made into a whole controller.

mod additions;
mod children;
mod claims;
mod context;
mod conventions;
mod index;
mod metrics;
mod outline;
mod pass;
mod permit;
mod queue;
mod reconciler;
mod record;
mod related;
mod rights;
mod scheduler;
mod share;
mod status;
mod task;

use std::{
    any::Any,
    num::NonZeroUsize,
    sync::{Arc, Once},
    time::Duration,
};

pub use context::Context;
pub(crate) use context::{ChildSource, Surroundings};
pub(crate) use conventions::Conventions;
use futures::future::BoxFuture;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::{Resource, core::ApiResource};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
pub use reconciler::{Children, GracePeriod, Permanent, Reconciler, Unreachable};
pub(crate) use record::{Basis, Unwritten};
use related::{Direction, Relation};
use rights::Right;
use serde::de::DeserializeOwned;
pub(crate) use share::Thing;
pub use status::{Mode, Ready, Status};

use crate::{
    BoxError, Child, Name,
    events::Recorder,
    manager::{self, Controller, Shutdown, Watched, rbac::rule_for},
    secrets::Tracker,
};

const CONCURRENCY: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// The function of [`Operator::children`]. Its first argument is the reconciler's resource.
type Listing = Arc<dyn Fn(&dyn Any, &Context) -> Result<Vec<Child>, BoxError> + Send + Sync>;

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
    conventions: Conventions,
    watched: Watched,
    listings: Vec<Listing>,
    owned: Vec<Watched>,
    relations: Vec<Relation>,
    allowed: Vec<Right>,
    reconciler: Arc<R>,
    drift_interval: Duration,
    concurrency: NonZeroUsize,
    metrics: metrics::Metrics,
}

/// What all the reconciles of one term as leader share.
struct Shared<R> {
    reconciler: Arc<R>,
    listings: Vec<Listing>,
    conventions: Arc<Conventions>,
    /// The warning that the CRD is older than the kit.
    old_crd: Once,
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
            conventions: Conventions::new(name),
            watched,
            listings: Vec::new(),
            owned: Vec::new(),
            relations: Vec::new(),
            allowed: Vec::new(),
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

    /// Gives each resource the objects that `children` returns, beside any of the reconciler's. They
    /// need no connection, so they are made and changed even while the target cannot be reached.
    pub fn children(
        mut self,
        children: impl Fn(&R::Resource, &Context) -> Result<Vec<Child>, BoxError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.listings.push(Arc::new(move |resource, cx| {
            children(resource.downcast_ref().ok_or("the resource is of another type")?, cx)
        }));
        self
    }

    /// Reconciles a resource when this label of it is set, changed or removed.
    pub fn reconciles_on_label(mut self, key: &'static str) -> Self {
        self.conventions.watched_labels.push(key);
        self
    }

    /// Reconciles a resource when this annotation of it is set, changed or removed.
    pub fn reconciles_on_annotation(mut self, key: &'static str) -> Self {
        self.conventions.watched_annotations.push(key);
        self
    }

    /// Takes one more value of `spec.mode`, such as Approve. Steps run as in Enforce mode, so the reconciler has to
    /// [hold](crate::Op::waiting_for) those that must wait.
    pub fn own_mode(mut self, mode: &'static str) -> Self {
        self.conventions.own_modes.push(mode);
        self
    }

    /// Puts the resources' finalizer and annotations in this domain, as in `example.org/paused`. Those
    /// in `trimtab.dev` are still read.
    pub fn domain(mut self, domain: &'static str) -> Self {
        self.conventions.domain = domain;
        self
    }

    /// Names the finalizer, so that the one which an earlier operator has left on its resources is honoured.
    pub fn finalizer(mut self, finalizer: &'static str) -> Self {
        self.conventions.finalizer = Some(finalizer);
        self
    }

    /// Leaves `Ready`, `Converged` and the status's own fields to another controller of the same kind.
    /// Without this, the first controller that reconciles a resource has them.
    pub fn auxiliary(mut self) -> Self {
        self.conventions.is_auxiliary = true;
        self
    }

    /// Takes over what the controller has recorded in statuses under an earlier name.
    pub fn formerly(mut self, name: &'static str) -> Self {
        self.conventions.former_names.push(name);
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
    pub fn allow<K: Resource<DynamicType = (), Scope: 'static>>(mut self, verbs: &[&str]) -> Self {
        self.allowed.push(Right::where_is(&Watched::of::<K>(), rule_for::<K>(verbs)));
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
        self.conventions.controller
    }

    fn resources(&self) -> Vec<Watched> {
        vec![self.watched.clone()]
    }

    fn rules(&self) -> Vec<PolicyRule> {
        self.rights()
            .into_iter()
            .map(|(Right::Namespaced(rule) | Right::Cluster(rule))| rule)
            .collect()
    }

    fn cluster_rules(&self) -> Vec<PolicyRule> {
        let of_cluster = |right| match right {
            Right::Cluster(rule) => Some(rule),
            Right::Namespaced(_) => None,
        };
        self.rights().into_iter().filter_map(of_cluster).collect()
    }

    fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix(self.name().replace('-', "_"));
        self.metrics.register(registry);
        self.reconciler.register(registry);
    }

    fn run(&self, cx: manager::Context) -> BoxFuture<'_, ()> {
        Box::pin(scheduler::run(self, cx))
    }
}
