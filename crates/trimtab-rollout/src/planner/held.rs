//! The losses that have not been allowed: reporting them, and taking in the hash that allows them.

use std::{collections::BTreeSet, sync::Arc};

use sha2::{Digest as _, Sha256};
use trimtab_object::some_of;

use super::{
    notes::{Allowance, Loss},
    permission::{annotated, observed_permissions, stored_ids},
    situation::Release,
    step::Step,
};
use crate::{
    api::{HeldLosses, annotation},
    names::record,
    records::{RecordOp, SetRecord},
};

const SHOWN: usize = 50;

fn ids<'a>(losses: impl IntoIterator<Item = &'a Loss>) -> BTreeSet<&'a str> {
    losses.into_iter().flat_map(|loss| &loss.ids).map(String::as_str).collect()
}

/// The hash that allows exactly these losses. It is a stored format, since people keep it in git.
fn hash(ids: &BTreeSet<&str>) -> String {
    let digest = Sha256::digest(Vec::from_iter(ids.iter().copied()).join(","));
    hex::encode(&digest[..16])
}

/// The losses that wait to be allowed.
pub(super) struct Report {
    pub(super) status: HeldLosses,
    /// The names of the revisions that can go no further until the losses are allowed.
    pub(super) stopped: Vec<String>,
    /// How to allow the losses, as users read it.
    pub(super) advice: String,
}

impl Report {
    pub(super) fn message(&self) -> String {
        let losses = some_of(&self.status.steps);
        format!("{}. Held, because data would be lost: {losses}", self.advice)
    }
}

pub(super) struct HeldPlan {
    pub(super) report: Option<Report>,
    /// The steps that store a permission on the revisions.
    pub(super) allowing: Vec<Step>,
}

/// Reports the held losses, or stores the permission for them. `due` are the changes that could run
/// now.
pub(super) fn plan(release: &Release<'_>, losses: &[Arc<Loss>], due: &[Step]) -> HeldPlan {
    let records = release.records;
    let losses = || losses.iter().map(Arc::as_ref);
    let held = Vec::from_iter(losses().filter(|loss| !loss.is_allowed()));
    let hash = hash(&ids(held.iter().copied()));
    let has_hash = |metadata| {
        annotation(metadata, record::ALLOW_DESTROY).is_some_and(|given| given.trim() == hash)
    };
    let is_allowed_by_hash = annotated(records).any(has_hash);
    // The ids that a hash allows are stored before any of those steps runs. Otherwise:
    // 1. Someone allows two losses by their hash.
    // 2. The first step runs, which leaves one loss, with another hash.
    // 3. The second step would be held again.
    // The same goes for the id of a Namespace's loss, which changes once an earlier step has
    // deleted a claim in that Namespace.
    let to_store = ids(losses().filter(|loss| match loss.allowance {
        Allowance::Held => is_allowed_by_hash,
        Allowance::ById => loss.ids.len() > 1 && !due.is_empty(),
        Allowance::ForOperation | Allowance::Unguarded => false,
    }));
    let store = |set: &Arc<SetRecord>| {
        let stored = BTreeSet::from_iter(stored_ids(&set.metadata));
        let all = (!to_store.is_subset(&stored)).then(|| &stored | &to_store)?;
        let allowed = (record::ALLOWED_LOSSES, Some(Vec::from_iter(all).join(",")));
        Some(Step::from(RecordOp::annotate(set, vec![allowed])))
    };
    HeldPlan {
        allowing: records.unfinished().filter_map(store).collect(),
        report: (!held.is_empty() && !is_allowed_by_hash)
            .then(|| report(release, &held, hash, due)),
    }
}

fn report(release: &Release<'_>, held: &[&Loss], hash: String, due: &[Step]) -> Report {
    let records = release.records;
    let due = due.iter().filter(|step| step.waits_only_for_permission());
    let target = match records.live_deployment() {
        Some(_) => "the deployment",
        None => "the revision",
    };
    Report {
        stopped: due.filter_map(|step| Some(step.change()?.revision.to_string())).collect(),
        advice: format!(
            "To allow it, run `trimtab approve {} {hash}`, annotate {target} with {}={hash}, or pass --allow-destroy",
            release.id,
            record::ALLOW_DESTROY
        ),
        status: HeldLosses {
            steps: held.iter().take(SHOWN).map(|loss| loss.line()).collect(),
            count: held.len().try_into().unwrap_or(i32::MAX),
            observed_permissions: observed_permissions(records),
            hash,
        },
    }
}
