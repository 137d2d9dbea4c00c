//! The I/O around the planner: watching, reading and writing.
//!
//! One task drives each release. Watches and discovery are shared by all of them, so their number
//! depends on the kinds in use, not on the releases.

mod access;
mod bookkeeper;
mod collections;
mod controller;
pub(crate) mod hand_back;
mod hub;
pub(crate) mod inspect;
mod loader;
mod metrics;
mod observer;
mod reader;
mod requests;
pub(crate) mod search;

mod shared;
mod store;
mod surroundings;
mod task;
mod teams;
mod writer;

pub(crate) use bookkeeper::{Bookkeeper, remove_leftovers};
pub(crate) use collections::RecordCollections;
pub use controller::Rollouts;
pub(crate) use loader::{Loaded, Loader};
pub(crate) use observer::Observer;
pub(crate) use reader::ObjectReader;
pub(crate) use requests::{RecordRequest, creation_probe};
pub(crate) use shared::Shared;
pub(crate) use store::{Scope, Store};
pub(crate) use surroundings::{InstallCheck, Surroundings};
pub(crate) use task::{Driver, Journal, Look, Next};
pub(crate) use trimtab_client::objects::{Discovery, Effect, lists::list_related};
pub(crate) use writer::{Writer, authority, stand_in::StandIn};

/// How many requests one release has in flight. Fewer leave a server idle that is 20 ms away.
pub(crate) const CONCURRENCY: std::num::NonZeroUsize = std::num::NonZeroUsize::new(32).unwrap();
