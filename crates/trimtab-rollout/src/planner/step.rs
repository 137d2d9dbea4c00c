//! The steps of a release's plan, as plain data.

use std::{collections::HashSet, sync::Arc};

use futures::future::BoxFuture;
use trimtab_object::{
    json::map_at,
    kinds::StuckPod,
    live::{Damage, Verdict},
    names::mark,
};
use trimtab_plan::{Action, Hold, Policy, Severity};

use super::{
    guard::Mark,
    notes::{Caveats, Loss},
    situation::Freshness,
    verb::Verb,
};
use crate::{
    content::Item,
    identity::ReleaseId,
    knowledge::Fault,
    records::{OpId, RecordOp},
};

/// A write to a managed object.
#[derive(Clone, Debug)]
pub struct Change {
    pub verb: Verb,
    pub item: Arc<Item>,
    /// The revision that writes, and the phase in which it does.
    pub revision: Arc<str>,
    pub phase: Arc<str>,
    /// What the write expects to find. It fails if the object has changed since.
    pub live: Option<Arc<Verdict>>,
    /// What the write undoes, if it is a repair.
    pub repair: Option<Damage>,
    /// Whether the write also removes the fields that were added by hand.
    pub revert_edits: bool,
    /// Whether the manifest asks for a smaller size than before, so that the live size is not kept.
    pub shrinks: bool,
    /// The Pod to delete so that the object's update goes on. The object itself is then not
    /// written.
    pub unblocks: Option<Box<StuckPod>>,
    /// The release that a [`Verb::Relabel`] gives the object to.
    pub recipient: Option<ReleaseId>,
    /// What the write would lose.
    pub guard: Mark,
    /// What a reader of the plan should know about the write.
    pub note: Option<String>,
}

impl Change {
    /// A note on this write, as users read it.
    pub fn warning(&self, note: &str) -> String {
        format!("{} {}: {note}", self.verb.as_str(), self.item.key)
    }

    /// The merge patch by which `release` lets go of an object, or gives it to the recipient. The digest
    /// stays, and with it trimtab's entry in `managedFields`. That entry is how a kept object is
    /// recognised among its Namespace's contents.
    pub fn unmarking(&self, release: &str) -> serde_json::Value {
        if let Some(recipient) = &self.recipient {
            return serde_json::json!({"metadata": {"labels": {mark::GROUP: recipient.label()}}});
        }
        serde_json::json!({"metadata": {
            "labels": {mark::GROUP: null},
            "annotations": {mark::REVISION: format!("{release}{}", mark::KEPT), mark::PHASE: null},
        }})
    }

    /// Adds trimtab's marks to the item's manifest.
    pub fn mark(&self, object: &mut serde_json::Value, release: &str) {
        map_at(object, &["metadata", "labels"]).insert(mark::GROUP.to_owned(), release.into());
        let annotations = map_at(object, &["metadata", "annotations"]);
        annotations.insert(mark::DIGEST.to_owned(), self.item.manifest.digest.to_string().into());
        annotations.insert(mark::REVISION.to_owned(), (*self.revision).into());
        if self.item.manifest.controls.hook.is_some() {
            annotations.insert(mark::PHASE.to_owned(), (*self.phase).into());
        }
    }
}

/// What a step does: a write to a managed object, or an operation on one of trimtab's records.
#[derive(Clone, Debug)]
pub enum Work {
    Change(Change),
    Record(RecordOp),
}

/// One piece of work, and what it waits for.
#[derive(Clone, Debug)]
pub struct Step {
    pub work: Work,
    hold: Option<Hold>,
    /// For a step that cannot be undone: how recent the records are that it was planned on.
    freshness: Option<Freshness>,
}

impl From<RecordOp> for Step {
    fn from(op: RecordOp) -> Self {
        Self::new(Work::Record(op))
    }
}

impl Step {
    pub(super) fn new(work: Work) -> Self {
        Self { work, hold: None, freshness: None }
    }

    /// Holds the step, unless it is held already.
    pub(super) fn held(self, hold: Option<Hold>) -> Self {
        Self { hold: self.hold.or(hold), ..self }
    }

    /// Holds a step that cannot be undone until the records have been read afresh.
    pub(super) fn irreversible(self, freshness: Freshness) -> Self {
        Self { freshness: Some(freshness), ..self }
    }

    /// Whether a fresh read of the records is all that the step waits for. `gate_hold` is what the
    /// gate says of the step.
    pub(super) fn waits_only_for_fresh_records(&self, gate_hold: Option<&Hold>) -> bool {
        // The gate's own holds are of other kinds, and come first.
        matches!(gate_hold, Some(Hold::Waiting(_)))
            && self.hold.is_none()
            && self.freshness == Some(Freshness::Cached)
    }

    /// Whether a loss that is certain, and not allowed, is all that holds the step.
    pub(super) fn waits_only_for_permission(&self) -> bool {
        let loss = self.change().and_then(|change| change.guard.held_loss());
        self.hold.is_none() && loss.is_some_and(|loss| loss.is_certain)
    }

    /// The step as a dry run takes it: only a pause still holds it, and its own policy.
    pub fn rehearsal(&self) -> Self {
        Self::new(self.work.clone()).held(self.hold.clone().filter(|hold| *hold == Hold::Paused))
    }

    pub fn change(&self) -> Option<&Change> {
        match &self.work {
            Work::Change(change) => Some(change),
            Work::Record(_) => None,
        }
    }

    pub fn record_op(&self) -> Option<&RecordOp> {
        match &self.work {
            Work::Change(_) => None,
            Work::Record(op) => Some(op),
        }
    }
}

/// Whatever steps are carried out on: an API server, or a dry run on one.
pub trait Cluster: Sync {
    fn perform<'a>(&'a self, work: &'a Work) -> BoxFuture<'a, Result<(), Fault>>;
}

impl trimtab_plan::Step for Step {
    type Context = dyn Cluster;
    type Error = Fault;

    fn action(&self) -> Action {
        match &self.work {
            Work::Record(op) => op.id().action,
            Work::Change(change) => change.verb.action(),
        }
    }

    fn target(&self) -> String {
        match &self.work {
            Work::Change(change) => change.item.key.to_string(),
            Work::Record(op) => {
                let OpId { record, scope, name, .. } = op.id();
                format!("{} {name}", record.kind(scope))
            }
        }
    }

    fn describe(&self) -> String {
        let verb = self.change().map_or(self.action().as_str(), |change| change.verb.as_str());
        format!("{verb} {}", self.target())
    }

    /// A stored format, since people approve plans by their hash.
    fn fingerprint(&self) -> String {
        match &self.work {
            Work::Change(Change { verb, item, .. }) => {
                format!("{} {} {}", verb.as_str(), item.key.id(), item.manifest.digest)
            }
            Work::Record(op) => {
                format!("{} {}", op.id().name, op.template_hash().unwrap_or_default())
            }
        }
    }

    fn policy(&self) -> Policy {
        // Removing or replacing our label is always allowed.
        let change =
            self.change().filter(|change| !matches!(change.verb, Verb::Keep | Verb::Relabel));
        change.map_or(Policy::Default, |change| change.item.manifest.controls.policy)
    }

    fn losses(&self) -> &[String] {
        self.change().and_then(|change| change.guard.loss()).map_or(&[], |loss| &loss.ids)
    }

    fn hold(&self) -> Option<Hold> {
        self.hold.clone().or_else(|| match self.freshness? {
            Freshness::Cached => Some(Hold::Waiting("a fresh read of the release".into())),
            Freshness::Confirmed(_) => None,
            Freshness::Removing => {
                Some(Hold::Waiting("trimtab's CRDs, which are being removed".into()))
            }
        })
    }

    /// Steps that run together are independent, so one failure stops no other.
    fn severity(&self, _: &Fault) -> Severity {
        Severity::BestEffort
    }

    async fn run(&mut self, cluster: &Self::Context) -> Result<(), Fault> {
        cluster.perform(&self.work).await
    }
}

/// The losses of `steps`, and those of the unreadable objects that have no step, allowed or not.
pub(super) fn losses(steps: &[Step], caveats: &Caveats) -> Vec<Arc<Loss>> {
    let mut seen = HashSet::new();
    let marks = steps.iter().filter_map(|step| step.change()?.guard.loss());
    // A hook may have a step in two phases.
    marks.chain(&caveats.losses).filter(|loss| seen.insert(&loss.ids)).cloned().collect()
}
