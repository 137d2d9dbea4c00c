//! Reading and writing the objects that a release or a resource manages. What `trimtab-object`
//! decides without I/O, this carries out, for rollouts and for [children](crate::Child) alike.
//!
//! It is public only for `trimtab-rollout`, and may change in any release.

pub mod contents;
mod discovery;
pub mod faults;
pub mod lists;
pub mod owners;
mod repairs;
mod write;

pub use discovery::Discovery;
pub use faults::{Fault, FaultKind};
pub use repairs::Repairs;
pub use write::{Effect, Update, Write};
