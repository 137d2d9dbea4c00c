//! Plans that can be read, hashed and gated before they run.
//!
//! A [`Plan`] is a list of [`Step`]s. Building one changes nothing. The [`Gate`] holds back the
//! steps that may not run now, and [`Plan::apply`] runs the rest. There is no way to run a plan
//! around the gate, so a dry run, a policy and an approval cannot be forgotten on some path.
//!
//! This crate knows nothing of Kubernetes, and needs no particular async runtime.
//!
//! ```
//! use trimtab_plan::{Action, Gate, Op, Plan, Policy};
//!
//! # futures::executor::block_on(async {
//! let (register, token) = Op::returning("register", Action::Create, "runner", async { Ok(7) });
//! let store = Op::using(&token, Action::Create, "its credential", |token| async move {
//!     assert_eq!(token, 7);
//!     Ok(())
//! });
//! let plan = Plan::from_iter([register, store, Op::delete("old runner", async { Ok(()) })]);
//! assert_eq!(plan.describe()?, ["create runner", "create its credential", "delete old runner"]);
//!
//! let report = plan.apply(&Gate::open().policy(Policy::ObserveCreateUpdate), &()).await?;
//! assert_eq!((report.applied().count(), report.held().count()), (2, 1));
//! # Ok::<(), trimtab_plan::GraphError>(())
//! # }).unwrap();
//! ```

mod action;
mod gate;
// It is public only for trimtab's own crates.
#[doc(hidden)]
pub mod graph;
mod hash;
mod hold;
mod id;
mod op;
mod plan;
mod report;
mod run;
mod step;

pub use action::{Action, Policy, UnknownPolicy};
pub use gate::Gate;
#[doc(inline)]
pub use graph::GraphError;
pub use hash::PlanHash;
pub use hold::Hold;
pub use id::StepId;
pub use op::{BoxError, MissingOutput, Op, Output};
pub use plan::Plan;
pub use report::{Outcome, Report, Skip};
pub use run::Pace;
pub use step::{Severity, Step};
