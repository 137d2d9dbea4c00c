//! The losses that have not been allowed: reporting them, and taking in the hash that allows them.

use std::{collections::BTreeSet, sync::Arc};

use sha2::{Digest as _, Sha256};
use trimtab_kit::conditions::shorten;

use super::{
    notes::Loss,
    permission::{annotated, observed_permissions, stored_ids},
    situation::Release,
    step::Step,
};
use crate::{
    api::{HeldLosses, annotation},
    names::record,
    records::{RecordOp, SetRecord},
    text::some_of,
};

const SHOWN: usize = 50;
const TEXT_BYTES: usize = 1024;

fn ids<'a>(losses: impl IntoIterator<Item = &'a Loss>) -> BTreeSet<&'a str> {
    losses.into_iter().flat_map(|loss| &loss.ids).map(String::as_str).collect()
}

/// A stored format, since people keep it in git.
fn hash(ids: &BTreeSet<&str>) -> String {
    let digest = Sha256::digest(Vec::from_iter(ids.iter().copied()).join(","));
    hex::encode(&digest[..16])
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

pub(super) enum Outcome {
    NoneHeld,
    Held(Report),
    /// Their hash has been annotated, and these steps store their ids.
    Allowed(Vec<Step>),
}

/// `due` are the changes that could run now.
pub(super) fn plan(release: &Release<'_>, losses: &[Arc<Loss>], due: &[Step]) -> Outcome {
    let held = Vec::from_iter(losses.iter().map(|it| &**it).filter(|loss| !loss.is_allowed));
    let ids = ids(held.iter().copied());
    if ids.is_empty() {
        return Outcome::NoneHeld;
    }
    let hash = hash(&ids);
    let records = release.records;
    let is_allowed = |metadata| {
        annotation(metadata, record::ALLOW_DESTROY).is_some_and(|given| given.trim() == hash)
    };
    if annotated(records).any(is_allowed) {
        let store = |set: &Arc<SetRecord>| {
            let all = BTreeSet::from_iter(stored_ids(&set.metadata).chain(ids.iter().copied()));
            let allowed = (record::ALLOWED_LOSSES, Some(Vec::from_iter(all).join(",")));
            RecordOp::annotate(set, vec![allowed]).if_needed().map(Step::from)
        };
        return Outcome::Allowed(records.unfinished().filter_map(store).collect());
    }
    let due = due.iter().filter(|step| step.waits_only_for_permission());
    let target = match records.live_deployment() {
        Some(_) => "the deployment",
        None => "the revision",
    };
    Outcome::Held(Report {
        stopped: due.filter_map(|step| Some(step.change()?.revision.to_string())).collect(),
        advice: format!(
            "To allow it, run `trimtab approve {} {hash}`, annotate {target} with {}={hash}, or pass --allow-destroy",
            release.id,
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
