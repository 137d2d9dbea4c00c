//! Hiding secret values in objects, changes and statuses before they are shown.
//!
//! The release's [`Concealer`] hides what came from encrypted values. The data of Secrets is hidden too.

use kube::Client;
use serde_json::{Value, json};
use trimtab_input::secrecy::{Concealer, MASK, Vault};
use trimtab_object::{json::map_at, key::GroupKind, kinds};
use trimtab_rollout::{planner::Verb, records::Records};

use crate::{
    diff,
    diff::{Difference, FieldChange, effects::Effects, roles},
    status::{ObjectName, Status},
};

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

/// The revisions whose stored errors may quote an encrypted value, since they do not record which values
/// were encrypted. The errors of other revisions were concealed before they were stored.
pub(crate) fn untraced(records: &Records) -> Vec<i64> {
    let untraced = records.sets.iter().filter(|set| {
        !set.is_completed() && records.source(set).is_some_and(|source| source.encrypted.is_none())
    });
    untraced.map(|set| set.spec.revision).collect()
}

/// Conceals the errors of the [`untraced`] revisions.
pub(crate) async fn status(client: &Client, records: &Records, status: &mut Status) {
    let numbers = untraced(records);
    if !numbers.is_empty() {
        let concealer = Vault::of_revisions(records, &numbers).open(client).await;
        errors(status, &numbers, |text| concealer.text(text));
    }
}

/// Passes each message that may tell of these revisions through `conceal`.
pub(crate) fn errors(status: &mut Status, numbers: &[i64], conceal: impl Fn(&str) -> String) {
    let revisions =
        status.revisions.iter_mut().filter(|revision| numbers.contains(&revision.revision));
    let of_revisions = revisions.flat_map(|revision| {
        let of_phases = revision.phases.iter_mut().flat_map(|phase| {
            phase
                .object_details
                .iter_mut()
                .map(|detail| &mut detail.message)
                .chain([&mut phase.message])
        });
        of_phases.chain(&mut revision.failure).chain([&mut revision.detail])
    });
    for text in
        of_revisions.chain(status.conditions.iter_mut().map(|condition| &mut condition.message))
    {
        *text = conceal(text);
    }
}

impl Difference {
    /// For manifests that no encrypted value can have reached, such as those of a plan with no cluster.
    pub(crate) fn new(object: ObjectName, before: &Value, after: &Value) -> Self {
        Self::concealed(object, before, after, &Concealer::default())
    }

    /// One of the two manifests may be null.
    pub(crate) fn concealed(
        object: ObjectName,
        before: &Value,
        after: &Value,
        concealer: &Concealer,
    ) -> Self {
        let action = match (before, after) {
            (Value::Null, _) => Verb::Create,
            (_, Value::Null) => Verb::Delete,
            _ => Verb::Update,
        };
        let mut changes = diff::unmasked(before, after);
        if roles::is_role(&GroupKind::of(after)) {
            changes = roles::compared_as_sets(before, after, changes);
        }
        let effects = effects(action, [before, after], &changes, concealer);
        Self { action, fields: fields(&object, changes, concealer), object, effects }
    }
}
