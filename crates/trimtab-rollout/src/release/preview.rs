//! What a rollout would do: the controller's planner on the live cluster, and then dry runs.
//!
//! Nothing is stored, and trimtab's CRDs need not exist.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use trimtab_object::{key::Key, live::ownership};
use trimtab_plan::Hold;

use super::{
    Error, FieldChange, ObjectName, Session, Verb, diff, intent::Intent, rehearsal, survey::Breadth,
};
use crate::{
    api::Mode,
    driver::{CONCURRENCY, Effect, ObjectReader},
    knowledge::FaultKind,
    planner::{Actor, Change, Loss, Step},
    records::Records,
};

/// What `apply` would do.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Preview {
    /// The release's mode, once it is applied.
    pub mode: Mode,
    /// The number of the revision that would be made, if one would.
    pub new_revision: Option<i64>,
    /// What `trimtab approve` takes, for a new revision.
    pub plan_hash: Option<String>,
    /// The writes to objects, in order.
    pub changes: Vec<PlannedChange>,
    /// Why the rollout would fail.
    pub problems: Vec<String>,
    /// What would be lost, so that `apply` needs `--allow-destroy`.
    pub destroys: Vec<String>,
    /// What else its user should know.
    pub warnings: Vec<String>,
}

/// One write to an object.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PlannedChange {
    /// The phase that makes it, or that listed an object which goes.
    pub phase: String,
    /// What is done.
    pub action: Verb,
    /// To which object.
    #[serde(flatten)]
    pub object: ObjectName,
    /// Why it will not be made, if a policy or a pause forbids it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    /// What it would lose, so that it needs `--allow-destroy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loses: Option<String>,
    /// How the object would differ. Secret values are masked.
    pub fields: Vec<FieldChange>,
    /// What trimtab does beyond applying the manifest, and the server's warnings.
    pub notes: Vec<String>,
}

/// A preview, and what a call that goes on from it needs.
pub(super) struct Findings {
    pub(super) preview: Preview,
    /// On all of the intended content.
    pub(super) reader: ObjectReader,
    /// The planner's marks, which `preview.destroys` has as text.
    pub(super) losses: Vec<Arc<Loss>>,
    /// What else needs `--allow-destroy`, and is in `preview.destroys` too.
    pub(super) hazards: Vec<String>,
}

impl Session {
    pub(super) async fn preview(
        &mut self,
        intent: &Intent,
        breadth: Breadth,
    ) -> Result<Findings, Error> {
        let stored = self.records()?;
        let records = intent.records(&stored);
        let whole = self.reader(&records, records.lacks_revision()).await?;
        let mut survey = self.survey(&records, whole.clone(), breadth, Actor::Preview).await;

        let mut preview = Preview { mode: records.mode(), ..Preview::default() };
        if let Some(proposal) = &survey.decision.proposal {
            preview.new_revision = Some(proposal.set.spec.revision);
            // From before the dry runs, since a controller makes none.
            preview.plan_hash = survey.decision.plan_hash.clone();
        }
        let effects = rehearsal::rehearse(&survey.reader, survey.decision.steps(), breadth).await;
        let failures = effects.values().filter_map(|(change, effect)| match effect {
            Effect::Failed(fault) => Some((change, fault)),
            _ => None,
        });
        survey.plan_after(&records, failures.collect::<Vec<_>>().into_iter()).await;
        let (reader, decision) = (&survey.reader, &survey.decision);
        let unreadable = reader
            .loaded
            .contents()
            .next()
            .and_then(|content| content.problem())
            .map(ToString::to_string);
        preview.warnings.extend(
            decision
                .notes
                .unreadable
                .as_ref()
                .filter(|_| unreadable.is_none())
                .map(|why| format!("the plan is incomplete: {why}")),
        );
        preview.problems.extend(unreadable);
        for remark in &decision.notes.stepless.remarks {
            if remark.is_fatal { &mut preview.problems } else { &mut preview.warnings }
                .push(remark.text.clone());
        }
        if records.pauses().release.holds_at(Timestamp::now()) {
            preview.warnings.push(format!(
                "the release is paused, so nothing is written until `trimtab resume {}`",
                self.id
            ));
        }
        let adopted_from = describe_all(reader, decision.steps(), &effects, &mut preview).await;
        if !intent.is_import {
            preview.warnings.extend(helm_warnings(&reader.client, adopted_from).await);
        }
        let losses = decision.losses();
        let hazards =
            moves_namespace(&stored, intent, &preview).into_iter().chain(self.unspared(decision));
        let hazards = Vec::from_iter(hazards);
        preview.destroys =
            losses.iter().map(|loss| loss.text.clone()).chain(hazards.clone()).collect();
        Ok(Findings { preview, reader: whole, losses, hazards })
    }
}

/// A second install of a cluster-wide release in another namespace reads as an upgrade.
fn moves_namespace(stored: &Records, intent: &Intent, preview: &Preview) -> Option<String> {
    let is_rollback = intent.directive.as_ref().is_some_and(|it| it.rollback);
    let old = stored.newest().filter(|_| !is_rollback)?.spec.content.default_namespace.as_ref()?;
    let new = intent
        .deployment
        .spec
        .template
        .spec
        .default_namespace
        .as_ref()
        .filter(|new| *new != old)?;
    let leaves = |it: &&PlannedChange| {
        matches!(it.action, Verb::Delete | Verb::Keep) && it.object.namespace.as_ref() == Some(old)
    };
    let count = preview.changes.iter().filter(leaves).count();
    (count > 0).then(|| {
        format!(
            "the release is in the namespace {old}, and its name is cluster-wide: applying it to \
             {new} would remove its {count} objects from {old}. For a second copy, choose another name, \
             or make it a namespaced release: {new}/NAME"
        )
    })
}

/// Returns the namespace and the name of each Helm release that an object is adopted from.
async fn describe_all(
    reader: &ObjectReader,
    steps: &[Step],
    effects: &HashMap<Key, (Change, Effect)>,
    preview: &mut Preview,
) -> BTreeSet<(String, String)> {
    let changes = rehearsal::holds(steps);
    // These may give up a value that another object asks for.
    let written: HashSet<&Key> = changes
        .iter()
        .filter(|(change, held)| held.is_none() && change.verb == Verb::Update)
        .map(|(change, _)| &change.item.key)
        .collect();
    let effect = |change: &Change| effects.get(&change.item.key).map(|(_, effect)| effect);
    // Where no dry run has read the live object, its fields are compared here.
    let reads = changes.iter().map(|&(change, _)| async move {
        let is_write = !matches!(change.verb, Verb::Delete | Verb::Keep) && change.live.is_some();
        match effect(change) {
            Some(Effect::Stored { .. }) => None,
            _ if is_write => reader.get(&change.item.key).await.ok().flatten(),
            _ => None,
        }
    });
    let mut reads = stream::iter(Vec::from_iter(reads)).buffered(CONCURRENCY.get());
    let mut helm_releases = BTreeSet::new();
    for (change, held) in &changes {
        let live = reads.next().await.flatten();
        let before = match effect(change) {
            Some(Effect::Stored { before, .. }) => before.as_ref(),
            _ => live.as_ref(),
        };
        helm_releases.extend(
            before.filter(|_| change.verb == Verb::Adopt).and_then(ownership::helm_release),
        );
        let planned = describe(change, held.as_ref(), effect(change), live, &written, preview);
        preview.changes.push(planned);
    }
    helm_releases
}

async fn helm_warnings(client: &kube::Client, releases: BTreeSet<(String, String)>) -> Vec<String> {
    let mut warnings = Vec::new();
    for (namespace, name) in releases {
        if super::helm::records(client, &namespace, &name).await.is_ok_and(|it| !it.is_empty()) {
            warnings.push(format!(
                "Helm still has a record of {name} in {namespace}, so `helm uninstall` would delete these \
                 objects. `trimtab import helm` retires it, as does: kubectl delete secret -n {namespace} -l owner=helm,name={name}"
            ));
        }
    }
    warnings
}

fn describe(
    change: &Change,
    held: Option<&Hold>,
    effect: Option<&Effect>,
    live: Option<Value>,
    written: &HashSet<&Key>,
    preview: &mut Preview,
) -> PlannedChange {
    let item = &change.item;
    let key = &change.item.key;
    let rules = change.item.manifest.rules;
    let mut planned = PlannedChange {
        phase: change.phase.to_string(),
        action: change.verb,
        object: ObjectName::of(item),
        held: held.map(ToString::to_string),
        loses: change.guard.loss().map(|loss| loss.text.clone()),
        fields: Vec::new(),
        notes: change.note.iter().cloned().collect(),
    };
    match effect {
        Some(Effect::Stored { object, before: Some(before), notes, .. }) => {
            planned.notes.extend_from_slice(notes);
            return PlannedChange { fields: diff::fields(before, object, rules), ..planned };
        }
        Some(Effect::Stored { notes, .. }) => planned.notes.extend_from_slice(notes),
        Some(Effect::Failed(fault)) => match &fault.kind {
            // The planner has said what becomes of it.
            FaultKind::Immutable => {}
            // What it lacks arrives first, or `prerequisites` reports it.
            FaultKind::Missing => {}
            FaultKind::Allocated(holder) if written.contains(holder) => {}
            FaultKind::Transient => {
                planned.notes.push(format!("the server could not check it: {}", fault.message))
            }
            _ => preview.problems.push(format!("{key}: {}", fault.message)),
        },
        Some(Effect::Gone | Effect::Stale) | None => {}
    }
    if !matches!(change.verb, Verb::Delete | Verb::Keep) {
        // Without the server's word, what it has defaulted cannot be told from what is dropped.
        planned.fields = diff::fields(&live.unwrap_or_default(), &item.object(), rules);
        planned.fields.retain(|field| field.after.is_some());
    }
    planned
}
