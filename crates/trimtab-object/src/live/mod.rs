//! How an object in the cluster stands to its manifest.
//!
//! A whole object is looked at once, to reach a [`Verdict`], and is then dropped.

mod cel;
mod others;
pub mod ownership;
mod probes;
mod sync;
pub mod tracking;
mod verdict;

pub use others::{Kept, Others};
pub use probes::{Checks, Probes};
pub use verdict::{Damage, Drift, Owner, SyncState, Target, Verdict, judge};

pub use crate::{
    kinds::PodHold,
    managed_fields::{FieldPath, Managers},
};
