//! What the checkers of both kinds of promise need.

use serde_json::Value;
use trimtab_object::json::Fields;
use trimtab_rollout::{
    api::RevisionContent,
    planner::{Change, Decision},
    records::Records,
};

use crate::server::Server;

/// A promise that was broken.
pub(crate) type Broken = String;

/// A change that the server has just taken.
pub(crate) struct Write<'a> {
    pub(crate) change: &'a Change,
    /// The records as its driver knows them.
    pub(crate) known: &'a Records,
    pub(crate) before: Option<&'a Value>,
    pub(crate) after: Option<&'a Value>,
    /// Where its effects begin in the server's log.
    pub(crate) logged: usize,
}

/// What a driver's work is checked by. `known` are the records that the driver has decided on.
pub(crate) trait Checker {
    /// What held when a step was let through.
    type Terms;

    fn note_decision(&mut self, _known: &Records, _: &Decision) {}

    fn note_idle_driver(&mut self, _: &Records) {}

    /// `seen` is how long the log was when the driver began to read for its decision. `others_read_at` is
    /// the server's version when it last read another release's records.
    fn terms(&self, server: &Server, seen: usize, others_read_at: u64) -> Self::Terms;

    fn may_decide(
        &mut self,
        known: &Records,
        server: &Server,
        change: &Change,
    ) -> Result<(), Broken>;

    fn may_write(
        &mut self,
        server: &Server,
        terms: &Self::Terms,
        write: &Write<'_>,
    ) -> Result<(), Broken>;
}

pub(crate) fn ensure(holds: bool, broken: impl FnOnce() -> Broken) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(broken()) }
}

pub(crate) fn listing<'a>(content: &'a RevisionContent, name: &str) -> Option<(usize, &'a Value)> {
    content.phases().iter().enumerate().find_map(|(index, phase)| {
        let mut objects = phase.objects.iter().flatten().filter_map(|entry| entry.object.as_ref());
        Some((index, objects.find(|object| object.text("metadata.name") == name)?))
    })
}

pub(crate) fn phase_of(content: &RevisionContent, name: &str) -> Option<usize> {
    listing(content, name).map(|(index, _)| index)
}

pub(crate) fn is_listed(content: &RevisionContent, name: &str) -> bool {
    listing(content, name).is_some()
}
