//! Installing, running and monitoring the controller.

pub(crate) mod install;
mod manager;
mod monitoring;
mod versions;
mod watches;
