//! What commands plan, report and print, and how they reach the cluster.

mod connecting;
mod output;
mod plan;
mod reporting;
mod timeouts;
