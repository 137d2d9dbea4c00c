//! How an object in the cluster stands to its manifest.
//!
//! A whole object is looked at once, to reach a [`Verdict`], and is then dropped.

mod cel;
mod fields;
mod old_pods;
pub mod ownership;
mod probes;
mod sync;
mod verdict;

pub use fields::{FieldPath, Managers};
pub use old_pods::PodHold;
pub use probes::{Checks, Probes};
pub use verdict::{Damage, Drift, Owner, SyncState, Target, Verdict, judge};
