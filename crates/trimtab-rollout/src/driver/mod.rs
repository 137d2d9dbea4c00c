//! The I/O around the planner: watching, reading and writing.
//!
//! One task drives each group. Watches and discovery are shared by all of them, so their number
//! depends on the kinds in use, not on the releases.

mod access;
mod controller;
mod discovery;
mod errands;
mod faults;
mod group;
mod hub;
mod loader;
mod metrics;
mod observer;
mod reader;
mod store;
mod writer;

pub use controller::Rollouts;
pub(crate) use discovery::Discovery;
pub(crate) use group::{Driver, Next, Shared};
pub(crate) use loader::{Loaded, Loader};
pub(crate) use observer::Observer;
pub(crate) use reader::{Lens, list_related};
pub(crate) use store::{Scope, Store, collection};
pub(crate) use writer::{Effect, Writer};

/// How many requests one group has in flight.
pub(crate) const CONCURRENCY: std::num::NonZeroUsize = std::num::NonZeroUsize::new(16).unwrap();
