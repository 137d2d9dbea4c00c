//! The I/O around the planner: watching, reading and writing.
//!
//! One task drives each group. Watches and discovery are shared by all of them, so their number
//! depends on the kinds in use, not on the releases.

mod access;
mod bookkeeper;
mod controller;
mod discovery;
mod faults;
mod group;
mod hub;
pub(crate) mod inspect;
mod lens;
mod loader;
mod metrics;
mod observer;
pub(crate) mod order;
pub(crate) mod requests;
mod store;
mod writer;

pub(crate) use bookkeeper::Bookkeeper;
pub use controller::Rollouts;
pub(crate) use discovery::Discovery;
pub(crate) use group::{Driver, Next, Shared};
pub(crate) use lens::{Lens, list_related};
pub(crate) use loader::{Loaded, Loader};
pub(crate) use observer::Observer;
pub(crate) use store::{Scope, Store, collection};
pub(crate) use writer::{Effect, Writer};

/// How many requests one group has in flight. Fewer leave a server idle that is 20 ms away.
pub(crate) const CONCURRENCY: std::num::NonZeroUsize = std::num::NonZeroUsize::new(32).unwrap();
