//! A real Kubernetes control plane on loopback, for tests and demos.
//!
//! [`ControlPlane`] runs etcd, kube-apiserver and kube-controller-manager, so garbage collection,
//! namespace deletion and the Deployment and Job controllers are real. There is no kubelet: a
//! [`SimulatedNode`] writes the Pod statuses that one would.
//!
//! The programs come from `KUBEBUILDER_ASSETS` if that is set. Otherwise pinned conda-forge builds
//! are fetched once into the user's cache. No process outlives the one that started it.
//!
//! ```no_run
//! # async fn example() -> Result<(), trimtab_testenv::Error> {
//! let plane = trimtab_testenv::ControlPlane::start().await?;
//! let user = plane.admin("my-test")?;
//! let mut audit = plane.audit(&user).await?;
//! user.client().await?.apiserver_version().await?;
//! assert_eq!(audit.take().await?.len(), 1);
//! # Ok(())
//! # }
//! ```

mod argocd;
mod audit;
mod control_plane;
mod error;
mod git;
mod gitea;
mod node;
mod packages;
mod postgres;
mod process;
mod programs;
mod proxy;
mod users;

pub use argocd::ArgoCd;
pub use audit::{Audit, Request, Verb};
pub use control_plane::ControlPlane;
pub use error::Error;
pub use git::GitServer;
pub use gitea::{Gitea, Secured};
pub use node::{PodState, SimulatedNode};
pub use postgres::Postgres;
pub use process::Process;
pub use programs::Program;
pub use proxy::{Fate, Proxy};
pub use users::User;
