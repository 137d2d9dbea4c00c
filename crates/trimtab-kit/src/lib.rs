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

mod child;
pub mod external;
mod name;
mod operator;
pub mod secrets;
pub mod testing;
pub mod webhooks;

pub use child::Child;
pub use name::Name;
pub use operator::{
    Children, Context, GracePeriod, Mode, Operator, Permanent, Ready, Reconciler, Status,
    Unreachable,
};
#[doc(inline)]
pub use trimtab_client::{api, events, explain, lease, manager};
/// ```
/// # use kube::CustomResourceExt;
/// use trimtab_kit::{Mode, Status};
///
/// #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// #[kube(group = "example.org", version = "v1", kind = "Bucket", status = "Status")]
/// struct BucketSpec {
///     mode: Mode,
/// }
/// let crd = serde_json::json!(trimtab_kit::with_initial_status(Bucket::crd()));
/// assert!(crd.to_string().contains(r#""default":{"observedGeneration":0}"#));
/// ```
#[doc(inline)]
pub use trimtab_object::crd::with_initial_status;
/// ```
/// use trimtab_kit::conditions::{Reason, Truth};
///
/// trimtab_kit::reasons! {
///     enum Synced { UpToDate = True, Lagging = False }
/// }
/// assert_eq!((Synced::TYPE, Synced::Lagging.as_str()), ("Synced", "Lagging"));
/// assert_eq!(Synced::UpToDate.truth(), Truth::True);
/// ```
#[doc(inline)]
pub use trimtab_object::reasons;
#[doc(inline)]
pub use trimtab_object::{backoff::Backoff, conditions, controls, provenance};
pub use trimtab_plan::{
    Action, BoxError, Op, Plan, {self as plan},
};
