//! Histories of a stack: commits, runs that overlap or are cut off, holds, and hotfixes.
//!
//! The stack's planner, its steps and their order are the real ones, and so is all that a single release
//! decides. `planning` and `calls` stand in for the requests around them. `promises` is the checker.

mod calls;
mod cases;
mod cluster;
mod commit;
mod history;
mod planning;
mod promises;
mod succession;
mod world;
