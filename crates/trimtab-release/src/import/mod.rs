//! Taking over objects that run already.
//!
//! - `helm` imports a release from Helm, and `retire` takes Helm's records from it.
//! - `gitops` knows the resources of Argo CD and Flux, and `letting_go` stops one.
//! - `rename` gives a release another name or scope, and `translate` its bundles.

pub mod gitops;
pub(crate) mod helm;
pub(crate) mod letting_go;
pub(crate) mod rename;
pub(crate) mod retire;
pub(crate) mod translate;
