//! What is known of the objects in the cluster. Everything here is pure.
//!
//! A whole object is looked at once, to reach a [`Verdict`], and is then dropped.

mod cel;
mod contents;
mod fields;
mod knowledge;
pub(crate) mod ownership;
mod probes;
mod sync;
mod verdict;

pub(crate) use contents::{Held, Impact, Inspection, Misfit, Pods};
pub(crate) use fields::{FieldPath, Managers};
pub(crate) use knowledge::{Denials, Fault, FaultKind, Live, Seen, Setback, Unreadable};
pub(crate) use probes::{Checks, Probes};
pub(crate) use verdict::{Damage, Sync, Verdict, judge};
