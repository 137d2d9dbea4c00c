//! The generic reconciler: a [`Reconciler`], made into a whole controller.

mod claims;
mod context;
mod metrics;
mod pass;
mod permit;
mod queue;
mod reconciler;
mod record;
mod scheduler;
mod status;

use std::{any::TypeId, num::NonZeroUsize, sync::Arc, time::Duration};

pub use context::Context;
use futures::future::BoxFuture;
use kube::{
    Resource,
    core::{ApiResource, ClusterResourceScope},
};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
pub use reconciler::{GracePeriod, Reconciler, Unreachable};
pub(crate) use record::{Basis, Unwritten};
pub use status::{Mode, Ready, Status, with_initial_status};

use crate::{
    Name,
    events::Recorder,
    manager::{self, Controller, Watched},
    secrets::Tracker,
};

const CONCURRENCY: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// A controller that reconciles each resource of one kind with a [`Reconciler`].
///
/// A resource is reconciled when its spec or a control annotation changes, when it is deleted, when
/// a Secret that it read changes, on a [trigger](Reconciler::triggers), and otherwise once in each
/// [drift interval](Self::drift_interval). Failures are retried after a second at first, and after
/// five minutes at most.
///
/// It needs the rights to get, list, watch and patch the resource, to patch its status, and to
/// create events in `events.k8s.io`.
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
    tracker: Arc<Tracker>,
}

impl<R: Reconciler> Operator<R> {
    /// An operator of a typed resource. `name` is for `--controllers`, the Lease and the metrics.
    pub fn new(name: &'static str, reconciler: R) -> Self
    where
        R::Resource: Resource<DynamicType = (), Scope: 'static>,
    {
        let resource = ApiResource::erase::<R::Resource>(&());
        let is_global = TypeId::of::<<R::Resource as Resource>::Scope>()
            == TypeId::of::<ClusterResourceScope>();
        let watched =
            if is_global { Watched::Cluster(resource) } else { Watched::Namespaced(resource) };
        Self::dynamic(name, watched, reconciler)
    }

    /// An operator of a kind that is known only at run time, usually as a
    /// [`DynamicObject`](kube::core::DynamicObject).
    pub fn dynamic(name: &'static str, watched: Watched, reconciler: R) -> Self {
        Self {
            name,
            watched,
            reconciler: Arc::new(reconciler),
            drift_interval: Duration::from_secs(3600),
            concurrency: CONCURRENCY,
            metrics: metrics::Metrics::new(),
        }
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

    fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix(self.name.replace('-', "_"));
        self.metrics.register(registry);
        self.reconciler.register(registry);
    }

    fn run(&self, cx: manager::Context) -> BoxFuture<'_, ()> {
        Box::pin(scheduler::run(self, cx))
    }
}
