//! Describing what a call changes besides objects: settings, rules, and the hooks of later events.

use std::collections::HashMap;

use serde_json::{Value, json};
use trimtab_input::Package;
use trimtab_object::manifest::Occasion;
use trimtab_rollout::{api::RevisionContent, records::Records};

use super::PlannedChange;
use crate::{
    call::Error,
    conceal,
    diff::{Difference, FieldChange, effects::Effects},
    intent::configuration::{Configuration, Reconfiguration, changed_fields},
    session::Session,
    status::ObjectName,
    stored,
};

/// The settings and rules that change. `package` has the new rules, unless they are stored.
pub(crate) async fn describe_settings(
    session: &Session,
    change: &Reconfiguration,
    package: Option<&Package>,
) -> Result<Vec<FieldChange>, Error> {
    let Reconfiguration { before, after } = change;
    let mut fields = change.all_changed_settings();
    if change.changes_rules() {
        let read = async |side: &Configuration| {
            let stored =
                stored::rules(&session.shared.client, side.content(), &side.source).await?;
            let lost = || json!({"rules": "(their bundle is lost)"});
            Ok::<_, Error>(stored.unwrap_or_else(lost))
        };
        let new = match package.and_then(|package| package.rules.clone()) {
            Some(given) => given,
            None => read(after).await?,
        };
        let old = if before.is_installed { read(before).await? } else { Value::Null };
        let [old, new] = [old, new]
            .map(|all| json!({"keepGenerated": all["keepGenerated"], "rules": all["rules"]}));
        fields.extend(changed_fields(old, new));
    }
    Ok(fields)
}

/// The hooks of a release for one occasion, with their manifests.
async fn hooks_of(
    session: &mut Session,
    release: &Configuration,
    occasion: Occasion,
) -> Result<Vec<(ObjectName, Value)>, Error> {
    let phase = release.source.phase(occasion, release.content().home());
    let phases = Some(Vec::from_iter(phase).into());
    let spec = RevisionContent { phases, ..release.content().clone() };
    let catalog = session.catalog().await?;
    let content = session.loader.content(&session.shared.client, &spec, &catalog).await;
    Ok(content.items().map(|item| (ObjectName::of(item), item.object())).collect())
}

/// The delete and test hooks that are added, changed or dropped. None of them runs in a rollout.
/// `records` are the release's once the change is stored.
pub(crate) async fn describe_hooks(
    session: &mut Session,
    change: &Reconfiguration,
    records: &Records,
) -> Result<Vec<PlannedChange>, Error> {
    let occasions = Vec::from_iter(change.changed_occasions());
    if occasions.is_empty() {
        return Ok(Vec::new());
    }
    // Conceal with both the old and the new secrets. Hooks can be replaced with no new revision, and
    // then the new records no longer know the old hooks' secrets.
    let (earlier, later) =
        (session.concealer(&session.records()?).await, session.concealer(records).await);
    let mut changes = Vec::new();
    for occasion in occasions {
        let old = hooks_of(session, &change.before, occasion).await?;
        let new = hooks_of(session, &change.after, occasion).await?;
        let [before, after] = [&old, &new]
            .map(|hooks| HashMap::<_, _>::from_iter(hooks.iter().map(|(name, hook)| (name, hook))));
        let dropped = old.iter().filter(|(name, _)| !after.contains_key(name));
        for (name, _) in new.iter().chain(dropped) {
            let [old, new] =
                [&before, &after].map(|side| side.get(name).copied().unwrap_or(&Value::Null));
            if old != new {
                let mut difference = Difference::concealed(name.clone(), old, new, &later);
                difference.fields = conceal::fields(name, difference.fields, &earlier);
                let effects = Effects { is_hook: true, ..Effects::default() };
                let phase = occasion.as_str().to_owned();
                changes.push(PlannedChange { phase, effects, ..difference.into() });
            }
        }
    }
    Ok(changes)
}
