//! One Kubernetes object: what it is, whether it is as wanted, whether it is ready, and what a change
//! to it would lose. Nothing here does I/O.
//!
//! The modules are in layers, and none uses a layer that comes after its own:
//!
//! 1. Text, JSON, names and API types, which know no kind: `text`, `json`, `key`, `digest`, `mask`,
//!    `names`, `controls`, `conditions`, `api`, `catalog` and the other small modules.
//! 2. `managed_fields`: who set which field.
//! 3. `kinds`: what is special about each kind.
//! 4. `manifest`: one object as it should be.
//! 5. `live`: how an object in the cluster stands to its manifest.
//! 6. `loss`, `owners`, `harm` and `repairs`: what a change would lose, and when to repeat a repair.
//!
//! This crate is internal, and may change in any release. `trimtab-kit` offers its stable parts.

pub mod api;
pub mod backoff;
pub mod conditions;
pub mod controls;
pub mod crd;
pub mod event;
pub mod external;
pub mod provenance;
mod text;
mod version;

#[doc(hidden)]
pub mod catalog;
#[doc(hidden)]
pub mod delay;
#[doc(hidden)]
pub mod digest;
#[doc(hidden)]
pub mod fault;
#[doc(hidden)]
pub mod harm;
#[doc(hidden)]
pub mod invalid;
#[doc(hidden)]
pub mod json;
#[doc(hidden)]
pub mod key;
#[doc(hidden)]
pub mod kinds;
#[doc(hidden)]
pub mod live;
#[doc(hidden)]
pub mod loss;
#[doc(hidden)]
pub mod managed_fields;
#[doc(hidden)]
pub mod manifest;
#[doc(hidden)]
pub mod mask;
#[doc(hidden)]
pub mod names;
#[doc(hidden)]
pub mod owners;
#[doc(hidden)]
pub mod repairs;

pub use text::shorten;
#[doc(hidden)]
pub use text::{NAMED, escape, some_of};
pub use version::ResourceVersion;
