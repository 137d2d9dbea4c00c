//! Resources that each stand for one thing elsewhere, which has a name of its own there.
//!
//! Implement [`External`], and give [`Adapter::new`] of it to an [`Operator`](crate::Operator).
//!
//! The name is kept in the annotation [`EXTERNAL_NAME`]. Setting it by hand adopts something that
//! exists. A create goes in these steps, so that no thing is made twice or forgotten:
//!
//! 1. [`CREATE_PENDING`] is stored. An earlier name stays, in case that thing only looked missing.
//! 2. The thing is made.
//! 3. One write stores its name and [`LAST_CREATED`], and removes the mark of step 1.
//!
//! If the mark is found and no thing is, something may have been made whose name is lost. Planning
//! then fails until a person has looked.
//!
//! The status repeats the name, so a resource that loses its annotations gets them back. A thing has one
//! owner: another resource that names it, such as a copy, stops and deletes nothing.

mod adapter;
mod secret;
mod standing;

use std::time::Duration;

pub use adapter::Adapter;
use serde::de::DeserializeOwned;
pub use trimtab_object::external::{CREATE_PENDING, EXTERNAL_NAME, LAST_CREATED, SECRET_PENDING};
use trimtab_plan::BoxError;

use crate::{Context, GracePeriod, Name};

/// The id of the step that creates or updates the thing, for [`Child::after`](crate::Child::after).
pub const STEP: &str = "external";

/// How a thing stands to its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Observation {
    /// The thing does not exist.
    Missing,
    /// The thing differs from the spec.
    Outdated,
    /// The thing is as the spec has it.
    Current,
    /// The thing is being removed. It is waited for, and not deleted again.
    Deleting,
}

/// A new thing, and what was returned only once, such as its password.
#[must_use]
pub struct Created {
    name: String,
    secret: Option<secret::Unstored>,
}

impl Created {
    /// The thing of this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), secret: None }
    }

    /// Stores these keys and values in a new Secret, which goes when the thing does, if it is in the
    /// resource's namespace. A name with no namespace is. This needs the rights to get, create and update Secrets.
    pub fn with_secret(
        self,
        secret: Name,
        data: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let data = data.into_iter().map(|(key, value)| (key.into(), value.into().into())).collect();
        Self { secret: Some(secret::Unstored { name: secret, data }), ..self }
    }
}

/// Why a create failed.
///
/// `?` gives [`Unknown`](Self::Unknown), the safe choice.
///
/// ```
/// # use trimtab_kit::external::CreateError;
/// let timed_out = std::io::Error::from(std::io::ErrorKind::TimedOut);
/// assert!(matches!(timed_out.into(), CreateError::Unknown(_)));
/// ```
#[derive(Debug)]
pub enum CreateError {
    /// Nothing was made, so it is tried again.
    Refused(BoxError),
    /// Something may have been made, as after a time-out. It is not tried again unasked.
    Unknown(BoxError),
}

impl<E: Into<BoxError>> From<E> for CreateError {
    fn from(error: E) -> Self {
        Self::Unknown(error.into())
    }
}

/// The four things that can be done to one thing in another system.
pub trait External: Send + Sync + 'static {
    /// The custom resource: see [`Reconciler::Resource`](crate::Reconciler::Resource). An implementation may be generic over it.
    type Resource: DeserializeOwned + Clone + Send + Sync + 'static;
    /// Whatever reaches the system.
    type Connection: Clone + Send + Sync + 'static;

    /// What the thing is called in a plan, such as `bucket`.
    const NOUN: &'static str;

    /// For how long after a create the system may still say that the thing is missing. Until then, it
    /// is not made again, and its resource is not let go.
    const MAX_LAG: Duration = Duration::from_secs(30);

    /// Reaches the system.
    fn connect(
        &self,
        resource: &Self::Resource,
        cx: &Context,
    ) -> impl Future<Output = Result<Self::Connection, BoxError>> + Send;

    /// Whatever tells apart two systems in which things may have the same name, such as a server's
    /// address. Of the resources that name one thing in one location, only one manages it.
    fn location(&self, _resource: &Self::Resource) -> String {
        String::new()
    }

    /// How long a deletion may wait or fail before the resource is let go. By default, for ever.
    fn grace_period(&self, _resource: &Self::Resource) -> Option<GracePeriod> {
        None
    }

    /// Compares the thing of this name with the resource.
    fn observe(
        &self,
        connection: &Self::Connection,
        resource: &Self::Resource,
        name: &str,
    ) -> impl Future<Output = Result<Observation, BoxError>> + Send;

    /// Makes the thing, and returns its name. Implement this or [`create_with_secret`](Self::create_with_secret).
    fn create(
        &self,
        _connection: &Self::Connection,
        _resource: &Self::Resource,
    ) -> impl Future<Output = Result<String, CreateError>> + Send {
        async { Err(CreateError::Refused("the controller does not implement `create`".into())) }
    }

    /// Makes the thing, in a system that then returns a secret which cannot be read again.
    fn create_with_secret(
        &self,
        connection: &Self::Connection,
        resource: &Self::Resource,
    ) -> impl Future<Output = Result<Created, CreateError>> + Send {
        let create = self.create(connection, resource);
        async { create.await.map(Created::new) }
    }

    /// Brings the thing in line with the resource.
    fn update(
        &self,
        connection: &Self::Connection,
        resource: &Self::Resource,
        name: &str,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Removes the thing, or starts to. It is called again for as long as `observe` finds the thing,
    /// and does not say that it is [being deleted](Observation::Deleting).
    fn delete(
        &self,
        connection: &Self::Connection,
        resource: &Self::Resource,
        name: &str,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;
}
