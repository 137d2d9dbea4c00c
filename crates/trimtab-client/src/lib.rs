//! Talking to the API server: requests, watches, the write of one object, events, the Lease, and the
//! entry point of a controller.
//!
//! This crate is internal, and may change in any release. `trimtab-kit` offers its stable parts.

pub mod api;
pub mod events;
pub mod lease;
pub mod manager;
#[doc(hidden)]
pub mod objects;

/// An error and its causes, on one line.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes =
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    // Some errors repeat their cause.
    causes.fold(error.to_string(), |all, cause| {
        if all.contains(&cause) { all } else { format!("{all}: {cause}") }
    })
}
