//! What a rollout would do: the controller's planner on the live cluster, and then dry runs.
//!
//! Nothing is stored, and trimtab's CRDs need not exist.
//!
//! - `dry_run` asks the server about each write, and `denials` sets aside the answers that rest on rules
//!   which the same rollout changes.
//! - `describe` turns the steps into changes, and `basis` notes the live state that each rests on.
//! - `adoption` finds what an adoption would change, and `invalidated` the resources that a CRD would make invalid.
//! - `settings` adds what the call changes besides objects, and `generated` what a chart draws at random.

mod adoption;
pub(crate) mod basis;
pub(crate) mod denials;
pub(crate) mod describe;
pub(crate) mod dry_run;
mod generated;
mod invalidated;
pub(crate) mod settings;

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trimtab_driver::{Effect, Load, ObjectReader};
use trimtab_input::secrecy::Concealer;
use trimtab_rollout::{
    api::{ChartSource, LossId, Mode, annotation},
    names::record,
    planner,
    planner::{Actor, Allowance, Loss, Verb},
    records::Records,
};

use self::{basis::Basis, describe::describe_all};
use crate::{
    apply::room::Room,
    call::Error,
    conceal,
    diff::{Difference, FieldChange, effects::Effects},
    intent::Intent,
    session::Session,
    status::ObjectName,
    stored::helm::{HelmHistory, Owner},
    survey,
    survey::Breadth,
};

/// What `apply` would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preview {
    /// The release's mode, once it is applied.
    pub mode: Mode,
    /// The number of the revision that would be made, if one would.
    pub new_revision: Option<i64>,
    /// What `trimtab approve` and `apply --plan-hash` take. There is none if the plan is incomplete.
    pub plan_hash: Option<String>,
    /// A hash that does not depend on what the chart has drawn at random, if `plan_hash` would.
    #[serde(skip)]
    pub repeatable_hash: Option<String>,
    /// The release's chart, once it is applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartSource>,
    /// The writes to objects, in order.
    pub changes: Vec<PlannedChange>,
    /// The settings and rules that change, and the chart if that or its version does.
    pub settings: Vec<FieldChange>,
    /// The delete and test hooks that change, each with its event as its phase. They are only stored.
    pub hooks: Vec<PlannedChange>,
    /// The steps that act on whole releases, or on another tool's records.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
    /// What a stack's adoption would change of what another tool wrote, so that it needs `--allow-changes`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub adoption_changes: Vec<String>,
    /// Why the rollout would fail.
    pub problems: Vec<String>,
    /// What would be lost, so that `apply` needs `--allow-destroy`.
    pub destroys: Vec<String>,
    /// The ids of those losses, for `--allow-loss`.
    pub loss_ids: Vec<LossId>,
    /// What would be lost with no further permission: its id is allowed, or `guardData` is false.
    pub allowed_losses: Vec<String>,
    /// What else the user should know.
    pub warnings: Vec<String>,
    /// Every loss, allowed or not.
    #[serde(skip)]
    pub losses: Vec<Arc<Loss>>,
    /// The revisions that one of `steps` drops from the history.
    #[serde(skip)]
    pub dropped_revisions: Vec<String>,
}

impl Preview {
    /// Whether `apply` would write anything that the plan shows.
    pub fn has_changes(&self) -> bool {
        self.new_revision.is_some()
            || self.changes.iter().any(|change| change.held.is_none())
            || !self.settings.is_empty()
            || !self.hooks.is_empty()
            || !self.steps.is_empty()
    }

    /// What stands for the losses in a plan's hash, if there are any.
    pub fn digest_of_losses(&self) -> Option<String> {
        let ids = BTreeSet::from_iter(self.losses.iter().map(|loss| loss.id.as_str()));
        (!ids.is_empty()).then(|| Vec::from_iter(ids).join(","))
    }

    /// Leaves out every loss, for a teardown that deletes nothing.
    pub(crate) fn clear_losses(&mut self) {
        (self.destroys, self.loss_ids, self.allowed_losses, self.losses) = Default::default();
        for change in &mut self.changes {
            (change.loses, change.loss_id) = (None, None);
        }
    }

    /// Hides the secrets in the messages. The losses only name objects.
    fn conceal_messages(&mut self, concealer: &Concealer) {
        let notes = self.changes.iter_mut().flat_map(|change| &mut change.notes);
        let messages =
            self.problems.iter_mut().chain(&mut self.warnings).chain(&mut self.adoption_changes);
        for text in messages.chain(notes) {
            *text = concealer.text(text);
        }
    }

    /// Hides the secrets of other releases too, which a chart may have looked up.
    pub fn conceal(&mut self, concealer: &Concealer) {
        self.conceal_messages(concealer);
        for change in self.changes.iter_mut().chain(&mut self.hooks) {
            let shown = std::mem::take(&mut change.fields);
            change.fields = conceal::fields(&change.object, shown, concealer);
            let images = change.effects.images.iter_mut();
            let images = images.flat_map(|image| image.before.iter_mut().chain([&mut image.after]));
            let quoting = images.chain(&mut change.effects.gains);
            quoting
                .filter(|text| concealer.holds_secret(text))
                .for_each(|text| *text = concealer.text(text));
        }
    }
}

/// One write to an object.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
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
    /// The id of that loss, for `--allow-loss`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss_id: Option<LossId>,
    /// How the object would differ. Secret values are masked.
    pub fields: Vec<FieldChange>,
    /// The paths of the fields that the chart draws at random, anew with each rendering.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generated: Vec<String>,
    /// What trimtab does beyond applying the manifest, and the server's warnings.
    pub notes: Vec<String>,
    /// What it means.
    #[serde(flatten)]
    pub effects: Effects,
    /// The live state that the change rests on, if the plan is to be saved or compared with a saved one.
    #[serde(skip)]
    pub(crate) basis: Option<Basis>,
    /// Whether the object exists, and trimtab has never written it.
    #[serde(skip)]
    pub(crate) is_foreign: bool,
}

impl From<Difference> for PlannedChange {
    fn from(Difference { action, object, fields, effects }: Difference) -> Self {
        let (phase, held, loses, loss_id, generated, notes, basis) = Default::default();
        Self {
            phase,
            action,
            object,
            held,
            loses,
            loss_id,
            fields,
            generated,
            notes,
            effects,
            basis,
            is_foreign: false,
        }
    }
}

/// A preview, and what a call that goes on from it needs.
pub(crate) struct DetailedPreview {
    pub(crate) preview: Preview,
    /// A reader of all the intended manifests, even if the survey looked at only some.
    pub(crate) reader: ObjectReader,

    /// What else needs `--allow-destroy`, and is in `preview.destroys` too.
    pub(crate) hazards: Vec<String>,
    /// The namespace and the name of each Helm release that an object is adopted from.
    pub(crate) helm_releases: BTreeSet<(String, String)>,
    /// The history that goes first, to make room under a quota.
    pub(crate) room: Option<Room>,
}

/// What a driver would do once the deployment of `intent` is stored.
pub(crate) async fn of_intent(
    session: &mut Session,
    intent: &Intent,
    breadth: Breadth,
) -> Result<DetailedPreview, Error> {
    let stored = session.records()?;
    let mut detailed = of_records(session, &intent.records(&stored), breadth).await?;
    detailed.room = Room::plan(session, &stored, intent, &detailed.preview.changes).await;
    if let Some(room) = &detailed.room {
        detailed.preview.problems.retain(|problem| !room.answers(problem));
        detailed.preview.steps.push(room.describe());
        detailed.preview.dropped_revisions = room.revisions();
    }
    if !intent.is_import {
        let mut adopted_from = std::mem::take(&mut detailed.helm_releases);
        adopted_from.retain(|release| Some(release) != intent.retires.as_ref());
        detailed.preview.warnings.extend(helm_warnings(&session.shared.client, adopted_from).await);
    }
    let is_tracked = |change: &PlannedChange| {
        change.notes.iter().any(|note| note == describe::LOSES_TRACKING_MARKS)
    };
    if intent.adoption_differences.is_none() && detailed.preview.changes.iter().any(is_tracked) {
        let warning = "Argo CD or Flux has deployed these objects, and may take them back and delete them. `trimtab stack apply --adopt` stops that tool first";
        detailed.preview.warnings.push(warning.to_owned());
    }
    if let Some(differences) = &intent.adoption_differences {
        detailed.preview.note_adoption(differences);
        detailed.preview.conceal_messages(&*session.concealer(&intent.records(&stored)).await);
    }
    if let Some(hazard) = moves_namespace(&stored, intent, &detailed.preview) {
        detailed.preview.destroys.push(hazard.clone());
        detailed.hazards.push(hazard);
    }
    Ok(detailed)
}

/// What a driver would do if these were the records.
pub(crate) async fn of_records(
    session: &mut Session,
    records: &Records,
    breadth: Breadth,
) -> Result<DetailedPreview, Error> {
    let whole = survey::reader(session, records, Load::for_next_plan(records)).await?;
    let mut survey = survey::run(session, records, whole.clone(), breadth, Actor::Preview).await;

    let mut preview = Preview { mode: records.mode(), ..Preview::default() };
    if let Some(proposal) = &survey.decision.proposal {
        preview.new_revision = Some(proposal.set.spec.revision);
        // Take the hash before the dry runs change the plan, since a controller makes no dry runs.
        preview.plan_hash = survey.decision.plan_hash.clone();
    } else if survey.decision.notes.unreadable.is_none() {
        preview.plan_hash = Some(planner::hash_of_repairs(survey.decision.steps()));
    }
    let checked = if session.makes_dry_runs { survey.decision.steps() } else { &[] };
    let effects = dry_run::run(&survey.reader, checked, breadth).await;
    let failures = effects.values().filter_map(|(change, effect)| match effect {
        Effect::Failed(fault) => Some((change, fault)),
        _ => None,
    });
    survey.plan_after(records, failures.collect::<Vec<_>>().into_iter()).await;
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
    for remark in &decision.notes.caveats.remarks {
        if remark.is_fatal { &mut preview.problems } else { &mut preview.warnings }
            .push(remark.text.clone());
    }
    if records.pauses().release.holds_at(Timestamp::now()) {
        preview.warnings.push(format!(
            "the release is paused, so nothing is written until `trimtab resume {}`",
            session.id
        ));
    }
    preview.warnings.extend(invalidated::warnings(reader, decision.steps(), &effects).await);
    let (steps, notes_basis) = (decision.steps(), session.notes_basis);
    let has_news = steps.iter().any(|step| step.change().is_some())
        || !(preview.problems.is_empty() && preview.warnings.is_empty());
    let concealer = if has_news { session.concealer(records).await } else { Arc::default() };
    let helm_releases =
        describe_all(reader, steps, &effects, notes_basis, &concealer, &mut preview).await;
    preview.conceal_messages(&concealer);
    preview.losses = decision.losses();
    for loss in &preview.losses {
        if matches!(loss.allowance, Allowance::ById | Allowance::Unguarded) {
            preview.allowed_losses.push(loss.line());
        } else {
            preview.destroys.push(loss.line());
            preview.loss_ids.push(loss.id.clone());
        }
    }
    Ok(DetailedPreview { preview, reader: whole, hazards: Vec::new(), helm_releases, room: None })
}

/// Explains the hazard if the call would move a cluster-wide release to another namespace. The user may
/// mean a second install, but under the same name that is an upgrade.
fn moves_namespace(stored: &Records, intent: &Intent, preview: &Preview) -> Option<String> {
    let is_rollback = intent.directive.as_ref().is_some_and(|directive| directive.rollback);
    let old = stored.newest().filter(|_| !is_rollback)?.spec.content.default_namespace.as_ref()?;
    let new = intent
        .deployment
        .spec
        .template
        .spec
        .default_namespace
        .as_ref()
        .filter(|new| *new != old)?;
    let leaves = |change: &&PlannedChange| {
        matches!(change.action, Verb::Delete | Verb::Keep)
            && change.object.namespace.as_ref() == Some(old)
    };
    let count = preview.changes.iter().filter(leaves).count();
    let is_of_stack = annotation(&intent.deployment.metadata, record::STACK).is_some();
    let remedy =
        if is_of_stack { format!("give it the namespace {old}") } else { format!("pass -n {old}") };
    (count > 0).then(|| {
        format!(
            "the release is in the namespace {old}, and its name is cluster-wide: applying it to \
             {new} would remove its {count} objects from {old}. If you have forgotten it, {remedy}. For a second copy, choose another name, \
             or make it a namespaced release: {new}/NAME"
        )
    })
}

async fn helm_warnings(client: &kube::Client, releases: BTreeSet<(String, String)>) -> Vec<String> {
    let mut warnings = Vec::new();
    for (namespace, name) in releases {
        if HelmHistory::read(client, &namespace, &name, Owner::Helm)
            .await
            .is_ok_and(|history| history.is_installed())
        {
            warnings.push(format!(
                "Helm still has a record of {name} in {namespace}, so `helm uninstall` would delete these \
                 objects. `trimtab import helm` retires it, as does: kubectl delete secret -n {namespace} -l owner=helm,name={name}"
            ));
        }
    }
    warnings
}
