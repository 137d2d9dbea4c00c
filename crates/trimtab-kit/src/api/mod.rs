//! Requests and watches, on top of [`kube::Client`].
//!
//! They differ from [`kube::Api`] where an unattended controller needs them to: every request has
//! a deadline, names are escaped, warnings are kept, no reply is ever logged or quoted in an error,
//! and an object that cannot be decoded spoils no list.

mod call;
mod connect;
mod error;
mod health;
mod object;
mod patch;

mod query;
mod watch;

pub use call::{Call, Collection, Reply};
pub use connect::{ConnectArgs, ConnectError, Destination, limit_in_flight, read_only};
pub use error::Error;
pub use health::{Health, HealthCheck};
pub use object::{Head, RawObject};
pub use patch::{MetadataPatch, ensure_namespace, write_status};
pub use query::Query;
pub use trimtab_object::ResourceVersion;
pub use watch::{Event, Failures};
