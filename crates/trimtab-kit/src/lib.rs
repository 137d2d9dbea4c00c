//! Kubernetes controllers that plan, show the plan, and then apply it.
//!
//! For a resource that owns other objects, return them from one function: see [`Children`]. For anything
//! else, write how to [connect](Reconciler::connect) and how to [plan](Reconciler::plan). An [`Operator`]
//! adds status, modes, policies, pruning, finalizers, retries, events and metrics, and a
//! [`Manager`](manager::Manager) adds flags, probes and leader election.
//!
//! ```no_run
//! use trimtab_kit::{BoxError, Context, Mode, Op, Operator, Plan, Reconciler, Status, manager::Manager};
//!
//! #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
//! #[kube(group = "example.org", version = "v1", kind = "Folder", namespaced, status = "Status")]
//! struct FolderSpec {
//!     #[serde(default)]
//!     mode: Mode,
//! }
//!
//! struct Folders;
//!
//! impl Reconciler for Folders {
//!     type Resource = Folder;
//!     type Connection = std::path::PathBuf;
//!
//!     async fn connect(&self, _: &Folder, cx: &Context) -> Result<Self::Connection, BoxError> {
//!         Ok(std::env::temp_dir().join(cx.name().to_string()))
//!     }
//!
//!     async fn plan(&self, _: &Folder, path: &Self::Connection, _: &Context) -> Result<Plan, BoxError> {
//!         let (mut plan, path) = (Plan::new(), path.clone());
//!         if !path.try_exists()? {
//!             plan.push(Op::create("the folder", async { Ok(std::fs::create_dir_all(path)?) }));
//!         }
//!         Ok(plan)
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> std::process::ExitCode {
//!     Manager::new("folders", "1.0.0").controller(Operator::new("folders", Folders)).main().await
//! }
//! ```
//!
//! The modules are the parts that an [`Operator`] is made of, for controllers of another shape.

pub mod api;
mod backoff;
mod child;
pub mod conditions;
pub mod events;
pub mod external;
pub mod lease;
pub mod manager;
mod marks;
mod name;
#[doc(hidden)]
pub mod objects;
mod operator;
pub mod provenance;
pub mod secrets;
pub mod testing;

pub use backoff::Backoff;
pub use child::Child;
pub use name::Name;
pub use operator::{
    Children, Context, GracePeriod, Mode, Operator, Permanent, Ready, Reconciler, Status,
    Unreachable, with_initial_status,
};
pub use trimtab_object::controls;
pub use trimtab_plan::{
    Action, BoxError, Op, Plan, {self as plan},
};

/// An error and its causes, on one line.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |it| it.source()).map(ToString::to_string);
    // Some errors repeat their cause.
    causes.fold(
        error.to_string(),
        |all, it| if all.contains(&it) { all } else { format!("{all}: {it}") },
    )
}
