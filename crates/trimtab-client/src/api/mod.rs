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

pub use trimtab_object::ResourceVersion;

pub use self::{
    call::{Call, Collection, Reply},
    connect::{ConnectArgs, ConnectError, Destination, limit_in_flight, read_only, retrying},
    error::Error,
    health::{Failures, Health, HealthCheck},
    object::{Head, RawObject},
    patch::{MetadataPatch, ensure_namespace, write_status},
    query::Query,
    watch::Event,
};
