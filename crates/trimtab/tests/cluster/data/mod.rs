//! Nothing that holds data is lost, unless that loss was allowed.

pub(crate) mod claims;
mod crds;
mod deleting;
pub(crate) mod guard;
mod keeping;
mod permission;
