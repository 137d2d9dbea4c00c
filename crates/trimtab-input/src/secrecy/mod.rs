//! What came from encrypted input, and keeping it out of all that is shown.
//!
//! 1. [`Places`] says which of a chart's values, and which fields of manifests, were encrypted or read from a Secret.
//! 2. `decoy` builds the release again with other values there, and `trace` compares the two results.
//!    What differs came from a secret, however short it is and whatever the chart made of it.
//! 3. The answer is a [`Secrecy`], which is stored in the revision's details.
//! 4. `vault` reads those of a release's revisions, and makes the [`Concealer`] that every view of an
//!    object and every message goes through.

mod concealer;
mod decoy;
#[cfg(test)]
mod tests;
mod trace;
mod vault;

pub use self::{
    concealer::{Concealer, MASK},
    vault::Vault,
};
pub use crate::details::{Places, Secrecy, fields::parts};
