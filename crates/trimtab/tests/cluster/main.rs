//! The `trimtab` program against a real control plane. Only the node is simulated.
//!
//! In manifests, commands and expected text, `$N` is the name of the test's release and namespace.
//! `$R` names that release in its scope: `$N`, or `$N/$N`.
#![cfg(test)]

// The tests, by feature.
mod budgets;
mod charts;
mod commands;
mod controller;
mod data;
mod docs;
mod formats;
mod gitops;
mod input;
mod library;
mod recovery;
mod review;
mod rollouts;
mod runners;
mod soak;
mod stacks;
mod strict;
mod syncs;
mod teams;
mod ui;

// What the tests share.
mod browser;
#[path = "../support/chart_files.rs"]
mod chart_files;
#[path = "../support/objects.rs"]
mod objects;
mod planes;
mod relay;
mod repository;
mod requests;
#[path = "../support/run.rs"]
mod run;
mod scopes;
mod webhook;
#[path = "../support/workdir.rs"]
mod workdir;
mod world;
