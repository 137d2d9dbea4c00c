//! Situations that break other deployment tools. Each test is one kind of fault, with its number in
//! `docs/behaviour.md`, and tries more than one example where there is one.

mod changes;
mod deleting;
mod input;
mod jobs;
mod readiness;
mod sharing;
