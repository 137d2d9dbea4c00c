//! Which losses have been allowed.
//!
//! A permission is the id of one loss in one operation. It comes in two ways:
//!
//! 1. A command stores the ids of the losses that it showed: in its directive for a rollout, and on
//!    the sets for a teardown that has begun.
//! 2. Someone annotates a record with the hash of the held losses. That hash stops fitting once the
//!    first of them is gone, so their ids are stored on the sets before any of them runs.
//!
//! A [`LossId`], as in `--allow-loss`, belongs to no operation, and is not handled here. `guard`
//! looks for it in the records itself.

use std::collections::{BTreeSet, HashSet};

use kube::core::ObjectMeta;
use trimtab_object::digest::Digest;

use crate::{
    api::{GuardLevel, LossId, annotation},
    names::record,
    records::{Deployment, Records, SetRecord},
};

/// The losses that one rollout or teardown has been allowed.
pub(super) struct Permissions {
    ids: HashSet<String>,
    /// Whether every loss is allowed. That is so for a command that allows losses and names none:
    /// one of format 1, or one that is still finding them out.
    covers_any: bool,
}

pub(super) fn stored_ids(set: &ObjectMeta) -> impl Iterator<Item = &str> {
    annotation(set, record::ALLOWED_LOSSES).unwrap_or_default().split_terminator(',')
}

impl Permissions {
    fn on_sets(records: &Records) -> HashSet<String> {
        records.unfinished().flat_map(|set| stored_ids(&set.metadata)).map(str::to_owned).collect()
    }

    pub(super) fn of_rollout(records: &Records, set: &SetRecord) -> Self {
        let directive = records.directive(set).unwrap_or_default();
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

    pub(super) fn is_empty(&self) -> bool {
        !self.covers_any && self.ids.is_empty()
    }

    pub(super) fn names(&self, id: &str) -> bool {
        self.ids.contains(id)
    }

    pub(super) fn cover(&self, ids: &[String]) -> bool {
        self.covers_any || ids.iter().all(|id| self.names(id))
    }
}

/// The records on which a hash can be annotated.
pub(super) fn annotated(records: &Records) -> impl Iterator<Item = &ObjectMeta> {
    let deployment = records.deployment.iter().map(|deployment| &deployment.record.metadata);
    deployment.chain(records.unfinished().map(|set| &set.metadata))
}

/// A digest that changes with the operation and with whatever allows a loss. By it a command can
/// tell whether a stored status has taken the command's permission into account.
pub fn observed_permissions(records: &Records) -> String {
    let keys = [record::ALLOW_DESTROY, record::ALLOWED_LOSSES, record::KEEPS];
    let by_id = records.losses_allowed_by_id();
    let values =
        annotated(records).flat_map(|metadata| keys.map(|key| annotation(metadata, key))).flatten();
    let is_off = records.guard_level() != GuardLevel::Everywhere;
    let values = values.chain(by_id.iter().map(LossId::as_str)).chain(is_off.then_some("off"));
    let deployment = records.live_deployment();
    let operation = (
        deployment.map(|deployment| &deployment.hash),
        records.newest().map(|set| set.spec.revision),
    );
    let directive = deployment.and_then(Deployment::directive).map(|directive| directive.id);
    Digest::of_json(&(operation, directive, BTreeSet::from_iter(values))).to_string()
}
