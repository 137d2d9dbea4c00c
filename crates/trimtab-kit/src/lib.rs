//! Parts for Kubernetes controllers that plan, show the plan, and then apply it.

pub mod api;
mod backoff;
pub mod conditions;
pub mod controls;
pub mod events;
pub mod lease;
pub mod manager;
pub mod provenance;

pub use backoff::Backoff;
