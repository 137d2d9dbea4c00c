//! The `trimtab` program against a real control plane. Only the node is simulated.
//!
//! In manifests, commands and expected text, `$N` is the name of the test's release and namespace.
//! `$R` names that release in its scope: `$N`, or `$N/$N`.
#![cfg(test)]

mod browser;
mod budgets;
mod cases;
mod causes;
mod charts;
mod control;
mod docs;
mod faults;
mod forgeries;
mod formats;
mod guard;
mod helm;
mod history;
mod input;
mod install;
mod library;
mod manager;
mod monitoring;
mod namespaced;
mod objects;
mod permissions;
mod plan;
mod relay;
mod requests;
mod review;
mod revisions;
mod roles;
mod rollouts;
mod runners;
mod scopes;
mod settings;
mod soak;
mod stacks;
mod ui;
mod webhook;
mod world;
