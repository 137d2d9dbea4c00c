//! From the planner's steps and their dry runs to the changes that a plan shows.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, stream};
use serde_json::Value;
use trimtab_driver::{CONCURRENCY, Effect, ObjectReader};
use trimtab_input::secrecy::{Concealer, MASK};
use trimtab_object::{
    key::Key,
    live::{ownership, tracking},
    names::mark,
};
use trimtab_rollout::{
    knowledge::FaultKind,
    planner::{Change, Step, Verb},
};

use super::{PlannedChange, Preview, basis::Basis, dry_run};
use crate::{
    conceal, diff,
    diff::{FieldChange, effects::Effects, roles},
    status::ObjectName,
};

/// The note of each object that is adopted from Helm.
pub(crate) const LOSES_HELMS_MARKS: &str = "it loses Helm's marks";
/// That of each object that is adopted from one of these.
pub(crate) const LOSES_TRACKING_MARKS: &str = "it loses the marks of Argo CD or Flux";

/// Adds a change to `preview` for each step that writes an object. Returns the namespace and the name of
/// each Helm release that an object is adopted from.
pub(crate) async fn describe_all(
    reader: &ObjectReader,
    steps: &[Step],
    effects: &HashMap<Key, (Change, Effect)>,
    notes_basis: bool,
    concealer: &Concealer,
    preview: &mut Preview,
) -> BTreeSet<(String, String)> {
    let changes = dry_run::holds(steps);
    // An updated object may give up an allocated value that another object asks for.
    let written: HashSet<&Key> = changes
        .iter()
        .filter(|(change, held)| held.is_none() && change.verb == Verb::Update)
        .map(|(change, _)| &change.item.key)
        .collect();
    let effect = |change: &Change| effects.get(&change.item.key).map(|(_, effect)| effect);
    // Where no dry run has read the live object, its fields are compared here.
    let reads = changes.iter().map(|&(change, _)| async move {
        let is_write = !change.verb.is_removal() && change.live.is_some();
        match effect(change) {
            Some(Effect::Stored { .. }) => None,
            _ if is_write || notes_basis && change.verb == Verb::Delete => {
                reader.get(&change.item.key).await.ok().flatten()
            }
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
        let mut planned = PlannedChange {
            phase: change.phase.to_string(),
            action: change.verb,
            object: ObjectName::of(&change.item),
            held: held.as_ref().map(ToString::to_string),
            loses: change.guard.loss().map(|loss| loss.text.clone()),
            loss_id: change.guard.loss().map(|loss| loss.id.clone()),
            fields: Vec::new(),
            generated: Vec::new(),
            notes: change.note.iter().cloned().collect(),
            effects: Effects::default(),
            basis: None,
            is_foreign: change
                .live
                .as_ref()
                .is_some_and(|live| live.revision.is_none() && live.release.is_none()),
        };
        match effect(change) {
            Some(Effect::Stored { notes, .. }) => planned.notes.extend_from_slice(notes),
            Some(Effect::Failed(fault)) => match &fault.kind {
                // The planner has already decided what to do about an immutable field.
                FaultKind::Immutable => {}
                // The rollout creates what is missing first, or else `prerequisites` reports it.
                FaultKind::Missing => {}
                FaultKind::Allocated(holder) if written.contains(holder) => {}
                FaultKind::Transient => {
                    planned.notes.push(format!("the server could not check it: {}", fault.message))
                }
                _ => preview.problems.push(format!("{}: {}", change.item.key, fault.message)),
            },
            Some(Effect::Gone | Effect::Stale) | None => {}
        }
        let (mut fields, effects) = compare(reader, change, effect(change), before, concealer);
        planned.basis = notes_basis.then(|| Basis::new(change, &fields, before));
        if change.verb == Verb::Adopt
            && fields.extract_if(.., |field| drops_helms_mark(field)).count() > 0
        {
            planned.notes.push(LOSES_HELMS_MARKS.to_owned());
        }
        if let Some(live) = before.filter(|_| change.verb == Verb::Adopt)
            && fields.extract_if(.., |field| tracking::is_mark(live, &field.path)).count() > 0
        {
            planned.notes.push(LOSES_TRACKING_MARKS.to_owned());
        }
        if let Some(before) =
            before.filter(|_| !fields.is_empty() && roles::is_role(change.item.key.kind()))
        {
            fields = roles::compared_as_sets(before, &change.item.object(), fields);
            planned.notes.extend(
                fields.is_empty().then(|| "it has the same rules, in another order".to_owned()),
            );
        }
        planned.fields = conceal::fields(&planned.object, fields, concealer);
        planned.effects = effects;
        if is_inherited(reader, change) {
            conceal_old_values(&mut planned);
        }
        preview.changes.push(planned);
    }
    helm_releases
}

/// Whether a change only takes away one of the marks that Helm puts on all of its objects, also as Flux runs it.
pub(crate) fn drops_helms_mark(FieldChange { path, before, after }: &FieldChange) -> bool {
    let is_label =
        path == "metadata.labels.app.kubernetes.io/managed-by" && *before == Some("Helm".into());
    let is_of_flux = path
        .strip_prefix("metadata.labels.")
        .is_some_and(|key| tracking::OF_HELM_RELEASE.contains(&key));
    after.is_none()
        && (is_label
            || is_of_flux
            || path.starts_with("metadata.annotations.meta.helm.sh/release-"))
}

/// Whether the live object was written by another release, or by one that has let go of it. The
/// revisions that say which of its fields are secret are then not this release's, and may be gone.
fn is_inherited(reader: &ObjectReader, change: &Change) -> bool {
    let Some(writer) = change.live.as_ref().and_then(|live| live.revision.as_deref()) else {
        return false;
    };
    let key = &change.item.key;
    let live = change.live.as_deref();
    // A rename leaves the former name on the objects, and a revision of ours still has their manifest.
    let is_of_our_manifest = reader.loaded.revisions.iter().any(|revision| {
        let listed = revision.content.find(key).filter(|_| revision.set.is_completed());
        listed.is_some_and(|(_, item)| {
            Some(item.manifest.digest) == live.and_then(|live| live.digest)
        })
    });
    let is_own = (is_of_our_manifest
        || writer.rsplit_once('-').is_some_and(|(name, _)| name == reader.release.name()))
        && live
            .and_then(|live| live.release.as_deref())
            .is_none_or(|label| label == reader.release.label())
        && change.verb != Verb::Adopt
        && !writer.ends_with(mark::KEPT);
    !is_own && !reader.surroundings.without_secrets.contains(key)
}

/// The fields that a change writes or removes, with no value masked.
fn compare(
    reader: &ObjectReader,
    change: &Change,
    effect: Option<&Effect>,
    live: Option<&Value>,
    concealer: &Concealer,
) -> (Vec<FieldChange>, Effects) {
    let Change { verb, item, .. } = change;
    let is_hook = item.manifest.controls.hook.is_some();
    let between = |before: &Value, after: &Value, fields: Vec<FieldChange>| {
        let effects = conceal::effects(*verb, [before, after], &fields, concealer);
        (fields, Effects { is_hook, ..effects })
    };
    let earlier = || {
        let revisions = reader.loaded.revisions.iter().rev();
        let mut others = revisions.filter(|revision| revision.set.name() != &*change.revision);
        others.find_map(|revision| Some(revision.content.find(&item.key)?.1.object()))
    };
    match (effect, live) {
        _ if verb.is_removal() => (Vec::new(), Effects { is_hook, ..Effects::default() }),
        (Some(Effect::Stored { object, before: Some(before), .. }), _) => {
            between(before, object, diff::unmasked(before, object))
        }
        // A hook is made again in each rollout, and what is of interest is how it differs from the last.
        // A Job that has deleted itself is new, but its image may not be.
        (_, None) => {
            let is_repeated = is_hook || item.manifest.runs_once;
            let (before, after) =
                (is_repeated.then(earlier).flatten().unwrap_or_default(), item.object());
            between(
                &before,
                &after,
                diff::unmasked(if is_hook { &before } else { &Value::Null }, &after),
            )
        }
        // With no dry run, a live field that the manifest lacks may be dropped or merely defaulted. Only
        // the last manifest tells which.
        (_, Some(live)) => {
            let after = item.object();
            let dropped =
                earlier().map(|manifest| diff::unmasked(&manifest, &after)).unwrap_or_default();
            let dropped = HashSet::<_>::from_iter(dropped.iter().map(|field| &field.path));
            let mut fields = diff::unmasked(live, &after);
            fields.retain(|field| field.after.is_some() || dropped.contains(&field.path));
            between(live, &after, fields)
        }
    }
}

/// Hides all that a change overwrites or removes, for an object whose secret fields are unknown.
fn conceal_old_values(change: &mut PlannedChange) {
    let mut has_hidden = false;
    for field in &mut change.fields {
        let sides = [field.before.as_ref(), None];
        let (_, [hidden, _]) = Concealer::blind().change(&Value::Null, &field.path, sides);
        has_hidden |= hidden != field.before;
        field.before = hidden;
    }
    let images = change.effects.images.iter_mut().flat_map(|image| &mut image.before);
    images.for_each(|image| *image = MASK.to_owned());
    let why = "its old values are hidden: the release that wrote them may have had secrets";
    change.notes.extend(has_hidden.then(|| why.to_owned()));
}
