//! What runner pools and syncs both need of a forge: requests to it, and webhooks from it.
//!
//! This crate is internal, and may change in any release.

#![allow(missing_docs, reason = "only trimtab's own crates use this one")]

pub mod http;
pub mod webhook;
