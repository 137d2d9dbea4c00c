//! What a manager runs, and what it gives that to run with.

use std::any::TypeId;

use futures::future::BoxFuture;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::{
    Client, Resource,
    core::{ApiResource, ClusterResourceScope},
};
use prometheus_client::registry::Registry;

use super::Shutdown;
use crate::api::Health;

/// Something that a [`Manager`](super::Manager) runs while it leads.
pub trait Controller: Send + Sync + 'static {
    /// The name for `--controllers`, and the end of the Lease's name.
    fn name(&self) -> &str;

    /// The custom resources that it watches. `/readyz` fails while one cannot be watched.
    fn resources(&self) -> Vec<Watched>;

    /// The rights that it needs, for [`Manager::rbac`](super::Manager::rbac).
    fn rules(&self) -> Vec<PolicyRule> {
        Vec::new()
    }

    /// Those of its [rules](Self::rules) that a role in one namespace cannot give. With
    /// `--watch-namespace`, only these are given for the whole cluster.
    fn cluster_rules(&self) -> Vec<PolicyRule> {
        Vec::new()
    }

    /// A number to raise whenever the controller learns something that a client must not rely on
    /// while an older one leads. Clients read it with [`Lease::holder_level`](crate::lease::Lease::holder_level).
    fn level(&self) -> u32 {
        0
    }

    /// Adds its metrics. The registry already has the program's name as a prefix.
    fn register(&self, _registry: &mut Registry) {}

    /// Runs on every replica, whether it leads or not, as a server behind a Service must.
    fn serve(&self, _cx: Context) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Does the work until the future is dropped, which must stop all of it. It is called again
    /// each time that this process becomes the leader.
    fn run(&self, cx: Context) -> BoxFuture<'_, ()>;
}

/// A resource that a [`Controller`] watches.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Watched {
    /// A cluster-scoped resource.
    Cluster(ApiResource),
    /// A namespaced resource, to which `--watch-namespace` applies.
    Namespaced(ApiResource),
}

impl Watched {
    /// A typed resource, in its own scope.
    pub fn of<K: Resource<DynamicType = (), Scope: 'static>>() -> Self {
        let resource = ApiResource::erase::<K>(&());
        let is_global = TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>();
        if is_global { Self::Cluster(resource) } else { Self::Namespaced(resource) }
    }

    #[doc(hidden)]
    pub fn resource(&self) -> &ApiResource {
        let (Self::Cluster(resource) | Self::Namespaced(resource)) = self;
        resource
    }

    /// The one namespace in which the resource is watched, if `--watch-namespace` applies.
    #[doc(hidden)]
    pub fn namespace<'a>(&self, cx: &'a Context) -> Option<&'a str> {
        cx.namespace.as_deref().filter(|_| matches!(self, Self::Namespaced(_)))
    }
}

/// What a [`Controller`] runs with.
#[derive(Clone)]
#[non_exhaustive]
pub struct Context {
    /// A client that fails every request once the Lease may have passed on.
    pub client: Client,
    /// The value of `--watch-namespace`.
    pub namespace: Option<String>,
    /// The program's version.
    pub version: &'static str,
    /// The name of this replica.
    pub identity: String,
    /// What `/readyz` reports. See [`Query::report_to`](crate::api::Query::report_to).
    pub health: Health,
    #[doc(hidden)]
    pub shutdown: Shutdown,
}

impl Context {
    /// For running a controller without a manager, as a test does.
    pub fn new(client: Client, version: &'static str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "local".to_owned());
        let identity = format!("{host}-{:08x}", fastrand::u32(..));
        Self {
            client,
            namespace: None,
            version,
            identity,
            health: Health::default(),
            shutdown: Shutdown::default(),
        }
    }
}
