//! What a rollout would do: the controller's planner on the live cluster, and then dry runs.
//!
//! Nothing is stored, and trimtab's CRDs need not exist.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use trimtab_plan::{Gate, Hold, Plan};

use super::{
    ALL_RECORDS, Error, FieldChange, Flags, ObjectName, Releases, Session, Verb, diff,
    helm::STILL_RECORDED,
    intent::Intent,
    prerequisites,
    survey::{Breadth, Survey},
};
use crate::{
    api::Mode,
    driver::{CONCURRENCY, Effect, Lens, Writer},
    input::Package,
    key::{GroupKind, Key},
    kinds::Holds,
    live::{FaultKind, ownership},
    planner::{self, Change, Deployment, Records, Runner, Step},
};

/// A controller that writes its status between two dry runs makes the second one conflict.
const TRIES: usize = 5;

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
    /// How the object would differ. Secret values are masked.
    pub fields: Vec<FieldChange>,
    /// What trimtab does beyond applying the manifest, and the server's warnings.
    pub notes: Vec<String>,
}

impl Releases {
    /// What [`apply`](Self::apply) would do with this package and these flags.
    pub async fn plan(&self, package: &Package, flags: &Flags) -> Result<Preview, Error> {
        let mut session =
            self.open_near(&package.name, ALL_RECORDS, Some(package.template.spec.home())).await?;
        let intent = Intent::new(&session.records()?, package, flags)?;
        session.loader.seed(package);
        let (mut preview, lens) = session.preview(&intent, Breadth::All).await?;
        preview.problems.extend(prerequisites::missing(&lens).await);
        preview.warnings.extend_from_slice(&package.notes);
        Ok(preview)
    }
}

impl Session {
    /// Also returns a lens on all of the intended content.
    pub(super) async fn preview(
        &mut self,
        intent: &Intent,
        breadth: Breadth,
    ) -> Result<(Preview, Lens), Error> {
        let stored = self.records()?;
        let records = Records {
            deployment: Some(Deployment::new(intent.deployment.clone())),
            ..stored.clone()
        };
        let whole = self.lens(&records, records.lacks_revision()).await?;
        let Survey { lens, decision } =
            self.survey(&records, whole.clone(), breadth, Runner::Preview).await;

        let mut preview = Preview { mode: records.mode(), ..Preview::default() };
        let steps = match decision.proposal {
            Some(proposal) => {
                preview.new_revision = Some(proposal.set.spec.revision);
                preview.plan_hash = decision.plan_hash;
                proposal.steps.into_iter().collect()
            }
            None => decision.changes,
        };
        let unreadable = lens
            .loaded
            .contents()
            .next()
            .and_then(|content| content.problem())
            .map(ToString::to_string);
        preview.warnings.extend(
            decision
                .blind
                .filter(|_| unreadable.is_none())
                .map(|why| format!("the plan is incomplete: {why}")),
        );
        preview.problems.extend(unreadable);
        for remark in decision.remarks {
            if remark.is_fatal { &mut preview.problems } else { &mut preview.warnings }
                .push(remark.text);
        }
        if records.pauses().release.holds_at(Timestamp::now()) {
            preview.warnings.push(format!(
                "the release is paused, so nothing is written until `trimtab resume {}`",
                self.name
            ));
        }
        rehearse(&lens, &steps, &mut preview).await;
        preview.destroys.extend(moves_namespace(&stored, intent, &preview));
        Ok((preview, whole))
    }
}

/// Release names are cluster-wide, so a second install in another namespace reads as an upgrade.
fn moves_namespace(stored: &Records, intent: &Intent, preview: &Preview) -> Option<String> {
    let old = stored.newest()?.spec.content.default_namespace.as_ref()?;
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
            "the release is in the namespace {old}, and release names are cluster-wide: applying it to \
             {new} would remove its {count} objects from {old}. For a second copy, choose another name"
        )
    })
}

async fn rehearse(lens: &Lens, steps: &Plan<Step>, preview: &mut Preview) {
    let lasting =
        |hold: Option<Hold>| hold.filter(|it| matches!(it, Hold::Policy(_) | Hold::Paused));
    let steps = steps.preview(&Gate::open()).into_iter().flatten();
    let changes: Vec<_> =
        steps.filter_map(|(step, hold)| Some((step.change()?, lasting(hold)))).collect();
    // These may give up a value that another object asks for.
    let written: HashSet<&Key> = changes
        .iter()
        .filter(|(it, held)| held.is_none() && it.verb == Verb::Update)
        .map(|(it, _)| &it.item.key)
        .collect();
    let defined = changes.iter().filter_map(|(change, _)| change.item.manifest.defines.as_ref());
    let redefined: HashSet<&GroupKind> = defined.map(|it| &it.kind).collect();

    let writer = Writer::dry_run(lens.clone());
    let trials = changes.iter().map(|(change, held)| {
        let is_write = !matches!(change.verb, Verb::Delete | Verb::Keep);
        // The server would judge it by the CRD that it has now.
        let is_checkable =
            is_write && held.is_none() && !redefined.contains(change.item.key.kind());
        let writer = &writer;
        async move {
            let mut effect = None;
            for _ in 0..TRIES {
                if is_checkable && matches!(effect, None | Some(Effect::Stale)) {
                    effect = Some(writer.carry_out(change).await);
                }
            }
            let live = match &effect {
                Some(Effect::Stored { .. }) => None,
                _ if is_write && change.live.is_some() => {
                    lens.get(&change.item.key).await.ok().flatten()
                }
                _ => None,
            };
            (effect, live)
        }
    });
    let mut trials = stream::iter(trials.collect::<Vec<_>>()).buffered(CONCURRENCY.get());
    let mut helm_releases = BTreeSet::new();
    for (change, held) in &changes {
        let Some((effect, live)) = trials.next().await else { break };
        let before = if let Some(Effect::Stored { before, .. }) = &effect {
            before.as_ref()
        } else {
            live.as_ref()
        };
        helm_releases.extend(
            before.filter(|_| change.verb == Verb::Adopt).and_then(ownership::helm_release),
        );
        let planned = describe(change, held.as_ref(), effect, live, &written, preview);
        preview.destroys.extend(loss(change, &planned).filter(|_| held.is_none()));
        preview.changes.push(planned);
    }
    for (namespace, name) in helm_releases {
        if super::helm::records(&lens.client, &namespace, &name)
            .await
            .is_ok_and(|it| !it.is_empty())
        {
            preview.warnings.push(format!(
                "{STILL_RECORDED} of {name} in {namespace}, so `helm uninstall` would delete these \
                 objects. `trimtab import helm` retires it, as does: kubectl delete secret -n {namespace} -l owner=helm,name={name}"
            ));
        }
    }
}

fn describe(
    change: &Change,
    held: Option<&Hold>,
    effect: Option<Effect>,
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
        fields: Vec::new(),
        notes: change.note.iter().cloned().collect(),
    };
    match effect {
        Some(Effect::Stored { object, before: Some(before), notes, .. }) => {
            planned.notes.extend(notes);
            return PlannedChange { fields: diff::fields(&before, &object, rules), ..planned };
        }
        Some(Effect::Stored { notes, .. }) => planned.notes.extend(notes),
        Some(Effect::Failed(fault)) => match (&fault.kind, planner::may_replace(item)) {
            (FaultKind::Immutable, Ok(())) => {
                planned.action = Verb::Replace;
                planned.notes.push(fault.message);
            }
            (FaultKind::Immutable, Err(advice)) => {
                preview.problems.push(format!("{key}: {}{advice}", fault.message))
            }
            // What it lacks arrives first, or `prerequisites` reports it.
            (FaultKind::Missing, _) => {}
            (FaultKind::Allocated(holder), _) if written.contains(holder) => {}
            (FaultKind::Transient, _) => {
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

/// What the change would destroy.
fn loss(change: &Change, planned: &PlannedChange) -> Option<String> {
    let key = &change.item.key;
    let rules = change.item.manifest.rules;
    match planned.action {
        Verb::Delete | Verb::Replace if rules.holds != Holds::Nothing => {
            let note = change
                .note
                .as_ref()
                .filter(|_| planned.action == Verb::Delete)
                .map(|it| format!(": {it}"));
            Some(format!(
                "{} {key}, with all that it holds{}",
                planned.action.as_str(),
                note.unwrap_or_default()
            ))
        }
        // A chart that generates a password makes a new one whenever it cannot look the old one up.
        Verb::Adopt => {
            let lost = planned
                .fields
                .iter()
                .filter(|it| it.before.is_some() && diff::is_secret(it, rules));
            let lost: Vec<_> = lost.map(|it| &it.path).collect();
            (!lost.is_empty())
                .then(|| format!("adopting {key} would overwrite {}", planner::some_of(&lost)))
        }
        _ => None,
    }
}
