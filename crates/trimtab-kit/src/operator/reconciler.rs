//! What the author of a controller writes.

use std::{future::Ready, marker::PhantomData, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use prometheus_client::registry::Registry;
use serde::de::DeserializeOwned;
use trimtab_plan::{BoxError, Plan};

use super::{Context, Name};
use crate::{Child, manager};

/// How to bring something in line with a resource. Only `connect` and `plan` are required.
///
/// No method may change the target: each returns steps, and the [`Operator`](crate::Operator)
/// decides which of them run. Errors and step descriptions reach the resource's status.
pub trait Reconciler: Send + Sync + 'static {
    /// The custom resource. Its CRD needs a [`Mode`](crate::Mode) at `spec.mode`, and a status
    /// subresource that holds a [`Status`](crate::Status).
    type Resource: DeserializeOwned + Send + Sync + 'static;
    /// Whatever reaches the target. It lasts for one reconcile.
    type Connection: Send + Sync;

    /// Reaches the target. An error gives `ConnectionFailed`.
    fn connect(
        &self,
        resource: &Self::Resource,
        cx: &Context,
    ) -> impl Future<Output = Result<Self::Connection, BoxError>> + Send;

    /// Reads the target, and returns the steps that it still needs: none, once it is as wanted.
    ///
    /// It is called again after steps have run, to see whether they did what they were meant to.
    fn plan(
        &self,
        resource: &Self::Resource,
        connection: &Self::Connection,
        cx: &Context,
    ) -> impl Future<Output = Result<Plan, BoxError>> + Send;

    /// The objects that the resource should have, each of a kind that the operator
    /// [owns](crate::Operator::owns). They are created, updated, repaired and pruned as further steps
    /// of the [plan](Self::plan), and the resource is ready when they are.
    ///
    /// Children that need no connection are better given to [`Operator::children`](crate::Operator::children).
    fn children(
        &self,
        _resource: &Self::Resource,
        _connection: &Self::Connection,
        _cx: &Context,
    ) -> impl Future<Output = Result<Vec<Child>, BoxError>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Plans the undoing of what the resource established, if there can be anything to undo.
    ///
    /// The future is polled only once the resource is deleted. Until then, returning one just gives
    /// the resource a finalizer. The deletion waits while a step fails,
    /// [is waiting](trimtab_plan::Op::waiting_for), or is forbidden.
    fn revoke(
        &self,
        _resource: &Self::Resource,
        _connection: &Self::Connection,
        _cx: &Context,
    ) -> Option<impl Future<Output = Result<Plan, BoxError>> + Send> {
        None::<Ready<_>>
    }

    /// Names each thing that the spec establishes. A key that leaves this list is
    /// [pruned](Self::prune), and so is every key when the resource is deleted.
    ///
    /// Keys are stored in `status.owned`, so keep their form stable. All of this controller's
    /// resources share them: include whatever tells two targets apart.
    fn keys(&self, _resource: &Self::Resource) -> Vec<String> {
        Vec::new()
    }

    /// Plans the removal of a key that no resource wants. A key is recorded before it is
    /// established, so what it names may not exist.
    fn prune(
        &self,
        _resource: &Self::Resource,
        _key: &str,
        _connection: &Self::Connection,
        _cx: &Context,
    ) -> impl Future<Output = Result<Plan, BoxError>> + Send {
        async { Err("the controller declares keys, but does not implement `prune`".into()) }
    }

    /// How long a deletion may wait or fail before the resource is let go. By default, for ever.
    fn grace_period(&self, _resource: &Self::Resource) -> Option<GracePeriod> {
        None
    }

    /// The resources to reconcile now, for reasons that the operator cannot see. This is called
    /// each time that the process becomes the leader.
    fn triggers(&self, _cx: &manager::Context) -> BoxStream<'static, Name> {
        futures::stream::empty().boxed()
    }

    /// Adds metrics. The registry has the program's and the controller's names as a prefix.
    fn register(&self, _registry: &mut Registry) {}

    /// Drops whatever is remembered of a resource that is gone.
    fn forget(&self, _name: &Name) {}

    /// Where the resource's outside thing is, if it stands for one.
    #[doc(hidden)]
    fn location(&self, _resource: &Self::Resource) -> Option<String> {
        None
    }
}

/// The [`Reconciler`] of a resource that has [children](Reconciler::children), and nothing else.
pub struct Children<K, F>(F, PhantomData<fn(K)>);

impl<K, F: Fn(&K) -> Result<Vec<Child>, BoxError>> Children<K, F> {
    /// `objects` returns the objects that a resource should have.
    pub fn new(objects: F) -> Self {
        Self(objects, PhantomData)
    }
}

impl<K, F> Reconciler for Children<K, F>
where
    K: DeserializeOwned + Send + Sync + 'static,
    F: Fn(&K) -> Result<Vec<Child>, BoxError> + Send + Sync + 'static,
{
    type Resource = K;
    type Connection = ();

    async fn connect(&self, _: &K, _: &Context) -> Result<(), BoxError> {
        Ok(())
    }

    async fn plan(&self, _: &K, (): &(), _: &Context) -> Result<Plan, BoxError> {
        Ok(Plan::new())
    }

    async fn children(&self, resource: &K, (): &(), _: &Context) -> Result<Vec<Child>, BoxError> {
        (self.0)(resource)
    }
}

/// A bound on how long a deletion waits for its work.
#[derive(Clone, Debug)]
pub struct GracePeriod {
    pub(super) length: Duration,
    pub(super) leaves: String,
}

impl GracePeriod {
    /// After `length`, the finalizer goes, and a warning event says that `leaves` may remain.
    pub fn new(length: Duration, leaves: impl Into<String>) -> Self {
        Self { length, leaves: leaves.into() }
    }
}

/// Marks an error of any method as a failure to reach the target, which gives `ConnectionFailed`.
///
/// It is for targets that have no connection apart from their requests.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Unreachable(BoxError);

impl Unreachable {
    /// Wraps `error`.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self(error.into())
    }
}

/// Marks an error of any method or step as one that trying again cannot mend, such as a spec that
/// makes no sense.
///
/// The resource is next reconciled when something changes, or after the drift interval.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Permanent(BoxError);

impl Permanent {
    /// Wraps `error`.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self(error.into())
    }
}
