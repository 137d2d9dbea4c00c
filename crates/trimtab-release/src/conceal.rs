//! Hiding secret values in objects, changes, plans and statuses before they are shown.
//!
//! The release's [`Concealer`] hides what came from encrypted values. The data of Secrets is hidden too.

use std::sync::Arc;

use kube::Client;
use serde_json::{Value, json};
use trimtab_input::secrecy::{Concealer, MASK, Vault};
use trimtab_object::{json::map_at, key::GroupKind, kinds};
use trimtab_rollout::records::Records;

use crate::{Effects, FieldChange, ObjectName, PlannedChange, Preview, Session, Status, Verb};

/// Whether a top-level field may hold a Secret's data. Every field but a few harmless ones counts, since
/// a misspelt `data` holds the same values.
fn is_secret_data(kind: &GroupKind, field: &str) -> bool {
    kinds::of(kind).secret_field.is_some()
        && !["apiVersion", "kind", "metadata", "type", "immutable"].contains(&field)
}

/// A manifest, with its keys and no secret value.
pub(crate) fn object(object: &Value, concealer: &Concealer) -> Value {
    let (kind, mut shown) = (GroupKind::of(object), concealer.object(object));
    for (_, value) in
        map_at(&mut shown, &[]).iter_mut().filter(|(field, _)| is_secret_data(&kind, field))
    {
        match value {
            Value::Object(values) => values.values_mut().for_each(|value| *value = MASK.into()),
            value => *value = MASK.into(),
        }
    }
    shown
}

/// The changed fields of one object, with no secret value.
pub(crate) fn fields(
    name: &ObjectName,
    changes: Vec<FieldChange>,
    concealer: &Concealer,
) -> Vec<FieldChange> {
    let object =
        json!({"apiVersion": name.api_version, "kind": name.kind, "metadata": {"name": name.name}});
    let kind = GroupKind::of(&object);
    let conceal = |mut change: FieldChange| {
        let is_data =
            change.path.split(['.', '[']).next().is_some_and(|field| is_secret_data(&kind, field));
        if !concealer.is_empty() {
            let sides = [&change.before, &change.after].map(Option::as_ref);
            let (path, [before, after]) = concealer.change(&object, &change.path, sides);
            change = FieldChange { path, before, after };
        }
        let values = [&mut change.before, &mut change.after].into_iter().flatten();
        values.filter(|_| is_data).for_each(|value| *value = MASK.into());
        change
    };
    changes.into_iter().map(conceal).collect()
}

/// Hides all that a change overwrites or removes, for an object whose secret fields are unknown.
pub(crate) fn old_values(change: &mut PlannedChange) {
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

/// What a change means, with no image and no right that a secret names. `fields` are not concealed yet.
pub(crate) fn effects(
    verb: Verb,
    [before, after]: [&Value; 2],
    fields: &[FieldChange],
    concealer: &Concealer,
) -> Effects {
    let mut effects = Effects::of(verb, before, after, fields);
    if concealer.is_empty() || effects.images.is_empty() && effects.gains.is_empty() {
        return effects;
    }
    let [before, after] = [before, after].map(|side| concealer.object(side));
    let [old, new] = [&before, &after].map(Value::to_string);
    for change in &mut effects.images {
        let sides =
            change.before.iter_mut().map(|image| (image, &old)).chain([(&mut change.after, &new)]);
        sides
            .filter(|(image, shown)| !shown.contains(&**image))
            .for_each(|(image, _)| *image = MASK.to_owned());
    }
    let gains = Effects::of(verb, &before, &after, fields).gains;
    if gains != effects.gains && !effects.gains.is_empty() {
        effects.gains = if gains.is_empty() { vec![MASK.to_owned()] } else { gains };
    }
    effects
}

/// The messages of a plan. Its losses only name objects.
pub(crate) fn messages(preview: &mut Preview, concealer: &Concealer) {
    let notes = preview.changes.iter_mut().flat_map(|change| &mut change.notes);
    for text in preview.problems.iter_mut().chain(&mut preview.warnings).chain(notes) {
        *text = concealer.text(text);
    }
}

/// Conceals the stored errors of the revisions that do not record which values were encrypted. The
/// errors of other revisions were concealed before they were stored.
pub(crate) async fn status(client: &Client, records: &Records, status: &mut Status) {
    let failed = status.revisions.iter().filter(|revision| revision.completed_at.is_none());
    let untraced = failed.map(|revision| revision.revision).filter(|number| {
        let set = records.sets.iter().find(|set| set.spec.revision == *number);
        set.and_then(|set| records.source(set)).is_some_and(|source| source.encrypted.is_none())
    });
    let numbers = Vec::from_iter(untraced);
    if numbers.is_empty() {
        return;
    }
    let concealer = Vault::of_revisions(records, &numbers).open(client).await;
    let revisions =
        status.revisions.iter_mut().filter(|revision| numbers.contains(&revision.revision));
    let of_revisions = revisions.flat_map(|revision| {
        let details = revision.phases.iter_mut().flat_map(|phase| &mut phase.object_details);
        details
            .map(|detail| &mut detail.message)
            .chain(&mut revision.failure)
            .chain([&mut revision.detail])
    });
    for text in
        of_revisions.chain(status.conditions.iter_mut().map(|condition| &mut condition.message))
    {
        *text = concealer.text(text);
    }
}

impl Preview {
    /// Hides the secrets of other releases too, which a chart may have looked up.
    pub fn conceal(&mut self, concealer: &Concealer) {
        messages(self, concealer);
        for change in self.changes.iter_mut().chain(&mut self.hooks) {
            let shown = std::mem::take(&mut change.fields);
            change.fields = fields(&change.object, shown, concealer);
            let images = change.effects.images.iter_mut();
            let images = images.flat_map(|image| image.before.iter_mut().chain([&mut image.after]));
            let quoting = images.chain(&mut change.effects.gains);
            quoting
                .filter(|text| concealer.holds_secret(text))
                .for_each(|text| *text = concealer.text(text));
        }
    }
}

impl Session {
    /// The concealer for the live objects, and for the revisions and the template in `records`.
    pub(crate) async fn concealer(&mut self, records: &Records) -> Arc<Concealer> {
        self.loader.vault(records).open(&self.shared.client).await
    }
}
