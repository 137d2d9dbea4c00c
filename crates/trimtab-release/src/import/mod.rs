//! Taking over objects that run already.
//!
//! - `helm` imports a release from Helm, and retires Helm's records.
//! - `moving` makes a cluster-wide release a namespaced one.

pub(crate) mod helm;
pub(crate) mod moving;
