//! A release's records, and the planner that decides every step of its rollout.
//!
//! [`api`] has the custom resources, and [`records`] is what they store of one release. [`planner`] takes
//! those, their [`content`] and the [`knowledge`] of the live objects, and returns steps and statuses.
//! Nothing here does I/O, and no dependency can.
//!
//! This crate is internal, and may change in any release.

#![allow(missing_docs, reason = "only trimtab's own crates use this one")]

pub mod api;
pub mod bundle;
pub mod content;
pub mod identity;
pub mod knowledge;
pub mod limits;
pub mod names;
pub mod planner;
pub mod records;
