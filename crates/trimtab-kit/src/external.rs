//! Resources that each stand for one thing elsewhere, which has a name of its own there.
//!
//! Implement [`External`], and give [`Adapter::new`] of it to an [`Operator`](crate::Operator).
//!
//! The name is kept in the annotation [`EXTERNAL_NAME`]. Setting it by hand adopts something that
//! exists. [`CREATE_PENDING`] is stored before a create, and removed with the storing of the name.
//! If it is found alone, something may have been made whose name is lost, so planning fails until a
//! person has looked.

use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use trimtab_plan::{BoxError, Op, Plan};

pub use crate::marks::{CREATE_PENDING, EXTERNAL_NAME};
use crate::{Context, Reconciler, conditions::time, operator::Basis};

/// How a thing stands to its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Observation {
    /// It does not exist.
    Missing,
    /// It differs from the spec.
    Outdated,
    /// It is as the spec has it.
    Current,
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
    /// The custom resource: see [`Reconciler::Resource`]. An implementation may be generic over it.
    type Resource: DeserializeOwned + Clone + Send + Sync + 'static;
    /// Whatever reaches the system.
    type Connection: Clone + Send + Sync + 'static;

    /// What the thing is called in a plan, such as `bucket`.
    const NOUN: &'static str;

    /// Reaches the system.
    fn connect(
        &self,
        resource: &Self::Resource,
        cx: &Context,
    ) -> impl Future<Output = Result<Self::Connection, BoxError>> + Send;

    /// Compares the thing of this name with the resource.
    fn observe(
        &self,
        connection: &Self::Connection,
        resource: &Self::Resource,
        name: &str,
    ) -> impl Future<Output = Result<Observation, BoxError>> + Send;

    /// Makes the thing, and returns its name.
    fn create(
        &self,
        connection: &Self::Connection,
        resource: &Self::Resource,
    ) -> impl Future<Output = Result<String, CreateError>> + Send;

    /// Brings the thing in line with the resource.
    fn update(
        &self,
        connection: &Self::Connection,
        resource: &Self::Resource,
        name: &str,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Removes the thing.
    fn delete(
        &self,
        connection: &Self::Connection,
        resource: &Self::Resource,
        name: &str,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// The [`Reconciler`] of an [`External`].
pub struct Adapter<E>(Arc<E>);

impl<E: External> Adapter<E> {
    /// Wraps `external`.
    pub fn new(external: E) -> Self {
        Self(Arc::new(external))
    }

    /// The thing's name, and how it stands. `None` if there is no thing.
    async fn find(
        &self,
        resource: &E::Resource,
        connection: &E::Connection,
        cx: &Context,
    ) -> Result<Option<(String, Observation)>, BoxError> {
        match (cx.annotation(EXTERNAL_NAME), cx.annotation(CREATE_PENDING)) {
            (Some(name), _) => {
                let observation = self.0.observe(connection, resource, &name).await?;
                Ok((observation != Observation::Missing).then_some((name, observation)))
            }
            (None, Some(time)) => Err(format!(
                "a {} may have been created at {time}, and its name was not recorded. If it exists, put its name in \
                 the annotation {EXTERNAL_NAME}. If not, remove the annotation {CREATE_PENDING}",
                E::NOUN
            )
            .into()),
            (None, None) => Ok(None),
        }
    }
}

async fn create<E: External>(
    external: &E,
    connection: &E::Connection,
    resource: &E::Resource,
    cx: &Context,
) -> Result<(), BoxError> {
    // This is locked to the resource as it was planned, so a stale view creates nothing.
    let now = time(Timestamp::now()).0.to_string();
    cx.annotate(Basis::Intent, &[(EXTERNAL_NAME, None), (CREATE_PENDING, Some(&now))]).await?;
    match external.create(connection, resource).await {
        Ok(name) => {
            let recorded = cx
                .annotate(Basis::Fact, &[(EXTERNAL_NAME, Some(&name)), (CREATE_PENDING, None)])
                .await;
            recorded.map_err(|error| format!("it was created as {name:?}, but {error}").into())
        }
        Err(CreateError::Refused(error)) => {
            cx.annotate(Basis::Fact, &[(CREATE_PENDING, None)]).await?;
            Err(error)
        }
        Err(CreateError::Unknown(error)) => Err(error),
    }
}

impl<E: External> Reconciler for Adapter<E> {
    type Resource = E::Resource;
    type Connection = E::Connection;

    async fn connect(
        &self,
        resource: &E::Resource,
        cx: &Context,
    ) -> Result<E::Connection, BoxError> {
        self.0.connect(resource, cx).await
    }

    async fn plan(
        &self,
        resource: &E::Resource,
        connection: &E::Connection,
        cx: &Context,
    ) -> Result<Plan, BoxError> {
        let found = self.find(resource, connection, cx).await?;
        let external = Arc::clone(&self.0);
        let resource = resource.clone();
        let connection = connection.clone();
        let cx = cx.clone();
        Ok(Plan::from_iter(match found {
            None => Some(Op::create(E::NOUN, async move {
                create(&*external, &connection, &resource, &cx).await
            })),
            Some((name, Observation::Outdated)) => {
                let target = format!("{} {name:?}", E::NOUN);
                Some(Op::update(target, async move {
                    external.update(&connection, &resource, &name).await
                }))
            }
            Some(_) => None,
        }))
    }

    fn revoke(
        &self,
        resource: &E::Resource,
        connection: &E::Connection,
        cx: &Context,
    ) -> Option<impl Future<Output = Result<Plan, BoxError>> + Send> {
        Some(async {
            let Some((name, _)) = self.find(resource, connection, cx).await? else {
                return Ok(Plan::new());
            };
            let external = Arc::clone(&self.0);
            let resource = resource.clone();
            let connection = connection.clone();
            let target = format!("{} {name:?}", E::NOUN);
            Ok(Plan::from_iter([Op::delete(target, async move {
                external.delete(&connection, &resource, &name).await
            })]))
        })
    }
}
