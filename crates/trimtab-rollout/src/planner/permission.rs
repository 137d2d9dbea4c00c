//! Which losses have been allowed, and reporting those that have not.
//!
//! A permission is the id of one loss in one operation. It comes in two ways:
//!
//! 1. A command stores the ids of the losses that it showed: in its directive for a rollout, and on
//!    the sets for a teardown that has begun.
//! 2. Someone annotates a record with the hash of the held losses. That hash stops fitting once the
//!    first of them is gone, so their ids are stored on the sets before any of them runs.

use std::collections::{BTreeSet, HashSet};

use kube::core::ObjectMeta;
use sha2::{Digest as _, Sha256};
use trimtab_kit::{api::MetadataPatch, conditions::shorten};
use trimtab_object::digest::Digest;

use super::{Chore, Decision, Deployment, Group, Loss, Record, Records, chores, some_of};
use crate::{
    api::{ClusterObjectSet, HeldLosses, annotation},
    names::record,
};

const SHOWN: usize = 50;
const TEXT_BYTES: usize = 1024;

pub(super) struct Permissions {
    ids: HashSet<String>,
    /// A command of format 1 names no losses, and neither does one that is still finding them out.
    covers_any: bool,
}

fn stored_ids(set: &ObjectMeta) -> impl Iterator<Item = &str> {
    annotation(set, record::ALLOWED_LOSSES).unwrap_or_default().split_terminator(',')
}

impl Permissions {
    fn on_sets(records: &Records) -> HashSet<String> {
        records.unfinished().flat_map(|set| stored_ids(&set.metadata)).map(str::to_owned).collect()
    }

    pub(super) fn of_rollout(records: &Records, set: &ClusterObjectSet) -> Self {
        let directive = chores::directive(records, set).unwrap_or_default();
        let covers_any = directive.allow_destroy && directive.allowed_losses.is_none();
        let mut ids = Self::on_sets(records);
        ids.extend(directive.allowed_losses.into_iter().flatten());
        Self { ids, covers_any }
    }

    pub(super) fn of_teardown(records: &Records) -> Self {
        let covers_any = records.unfinished().any(|set| {
            annotation(&set.metadata, record::ALLOW_DESTROY) == Some("true")
                && annotation(&set.metadata, record::ALLOWED_LOSSES).is_none()
        });
        Self { ids: Self::on_sets(records), covers_any }
    }

    pub(super) fn names(&self, id: &str) -> bool {
        self.ids.contains(id)
    }

    pub(super) fn cover(&self, ids: &[String]) -> bool {
        self.covers_any || ids.iter().all(|id| self.names(id))
    }
}

/// The records on which a hash can be annotated.
fn annotated(records: &Records) -> impl Iterator<Item = &ObjectMeta> {
    let deployment = records.deployment.iter().map(|it| &it.record.metadata);
    deployment.chain(records.unfinished().map(|set| &set.metadata))
}

/// Changes with the operation and with whatever allows a loss, so that a command can tell whether a
/// stored status has taken its own permission into account.
pub(crate) fn observed_permissions(records: &Records) -> String {
    let keys = [record::ALLOW_DESTROY, record::ALLOWED_LOSSES];
    let values = annotated(records).flat_map(|it| keys.map(|key| annotation(it, key))).flatten();
    let deployment = records.live_deployment();
    let operation = (deployment.map(|it| &it.hash), records.newest().map(|it| it.spec.revision));
    let directive = deployment.and_then(Deployment::directive).map(|it| it.id);
    Digest::of_json(&(operation, directive, BTreeSet::from_iter(values))).to_string()
}

fn ids<'a>(losses: impl IntoIterator<Item = &'a Loss>) -> BTreeSet<&'a str> {
    losses.into_iter().flat_map(|loss| &loss.ids).map(String::as_str).collect()
}

/// A stored format, since people keep it in git.
fn hash(ids: &BTreeSet<&str>) -> String {
    let digest = Sha256::digest(Vec::from_iter(ids.iter().copied()).join(","));
    digest[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The losses that wait to be allowed.
pub(super) struct Report {
    pub(super) status: HeldLosses,
    /// The revisions that can go no further for it.
    pub(super) stopped: Vec<String>,
    /// How to allow them.
    pub(super) advice: String,
}

impl Report {
    pub(super) fn message(&self) -> String {
        let losses = some_of(&self.status.steps);
        format!("{}. Held, because data would be lost: {losses}", self.advice)
    }
}

/// Reports the held losses, unless their hash has been annotated. Then it stores their ids.
pub(super) fn plan(group: &Group<'_>, out: &mut Decision) -> Option<Report> {
    let losses = out.losses();
    let held = Vec::from_iter(losses.iter().map(|it| &**it).filter(|loss| !loss.is_allowed));
    let ids = Some(ids(held.iter().copied())).filter(|ids| !ids.is_empty())?;
    let hash = hash(&ids);
    let records = group.records;
    let is_allowed = |it| annotation(it, record::ALLOW_DESTROY).is_some_and(|it| it.trim() == hash);
    if annotated(records).any(is_allowed) {
        for set in records.unfinished() {
            let all = BTreeSet::from_iter(stored_ids(&set.metadata).chain(ids.iter().copied()));
            let patch = MetadataPatch::new(&set.metadata)
                .annotation(record::ALLOWED_LOSSES, Some(&Vec::from_iter(all).join(",")));
            if let Some(chore) = Chore::update(Record::Set, patch, &set.metadata) {
                let step = chores::patiently(group, chore.step(), out);
                out.chores.push(step);
            }
        }
        return None;
    }
    let is_open = out.closed.is_none() && out.proposal.is_none();
    let due = out.changes.steps().iter().filter(|step| is_open && step.waits_only_for_permission());
    let target = match records.live_deployment() {
        Some(_) => "the deployment",
        None => "the revision",
    };
    Some(Report {
        stopped: due.filter_map(|step| Some(step.change()?.revision.to_string())).collect(),
        advice: format!(
            "To allow it, run `trimtab approve {} {hash}`, annotate {target} with {}={hash}, or pass --allow-destroy",
            group.group,
            record::ALLOW_DESTROY
        ),
        status: HeldLosses {
            steps: held.iter().take(SHOWN).map(|it| shorten(&it.text, TEXT_BYTES)).collect(),
            count: held.len().try_into().unwrap_or(i32::MAX),
            observed_permissions: observed_permissions(records),
            hash,
        },
    })
}
