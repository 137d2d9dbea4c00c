//! Phased, revisioned rollouts of Kubernetes manifests.
//!
//! [`input`] turns manifests into a template. [`Rollouts`] is the controller, and [`release`] is
//! what the command line does, with or without one. Both run one pure planner. Nothing here prints.

pub mod api;
mod bundle;
mod content;
mod details;
mod driver;
#[cfg(test)]
mod fuzz;
mod helm;
mod identity;
pub mod input;
mod knowledge;
mod limits;
mod names;
mod planner;
mod program;
mod records;
pub mod release;
mod secrecy;
#[cfg(test)]
mod simulation;
mod text;

pub use driver::Rollouts;
pub use trimtab_object::names::SYSTEM_NAMESPACE;
