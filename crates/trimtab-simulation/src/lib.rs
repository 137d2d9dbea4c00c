//! A deterministic simulation of the planner: random histories, two drivers, and faults.
//!
//! The planner, the verdicts, the gate, the driver's order and what commands decide are the real
//! ones. The API server and all I/O are simulated. `TRIMTAB_HISTORIES` sets how many histories run,
//! and `TRIMTAB_SEED` the first seed.
//!
//! It is only for tests, and is not published. The simulated server is public for the test that compares
//! it with a real one.

#![allow(
    missing_docs,
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "it is a test"
)]

/// A history spends a third of its time in the system's allocator.
#[cfg(test)]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub mod objects;
pub mod server;

#[cfg(test)]
mod agent;
#[cfg(test)]
mod cases;
#[cfg(test)]
mod checks;
#[cfg(test)]
mod commands;
#[cfg(test)]
mod event;
#[cfg(test)]
mod history;
#[cfg(test)]
mod ledger;
#[cfg(test)]
mod promises;
#[cfg(test)]
mod random_histories;
#[cfg(test)]
mod rare;
#[cfg(test)]
mod records;
#[cfg(test)]
mod stacks;
#[cfg(test)]
mod world;
