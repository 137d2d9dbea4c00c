//! What earlier revisions hold.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use serde_json::Value;
use trimtab_input::{
    Package,
    secrecy::{Concealer, Vault},
};
use trimtab_rollout::{
    api::{Template, TemplateMetadata},
    content::Content,
    identity::ReleaseId,
    names::record,
    records::{Part, Records, SetRecord},
};

use crate::{
    Effects, Error, FieldChange, ObjectName, PUBLIC_RECORDS, Releases, Session, Verb, conceal,
    plan::diff,
};

/// Whether the values of Secrets, and what came from encrypted values, are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrets {
    /// Only the keys are given.
    Masked,
    /// The values are given.
    Shown,
}

/// How one object differs between two revisions.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// Create, update or delete.
    pub action: Verb,
    /// The object.
    #[serde(flatten)]
    pub object: ObjectName,
    /// Its fields that differ. Secret values are masked.
    pub fields: Vec<FieldChange>,
    /// What that means.
    #[serde(flatten)]
    pub effects: Effects,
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
        let fields = diff::unmasked(before, after);
        let effects = conceal::effects(action, [before, after], &fields, concealer);
        Self { action, fields: conceal::fields(&object, fields, concealer), object, effects }
    }
}

fn numbered<'a>(
    records: &'a Records,
    name: &str,
    number: i64,
) -> Result<&'a Arc<SetRecord>, Error> {
    records.sets.iter().find(|set| set.spec.revision == number).ok_or_else(|| {
        let known: Vec<_> = records.sets.iter().map(|set| set.spec.revision.to_string()).collect();
        Error::NotFound(format!(
            "{name} has no revision {number}. Its history holds: {}",
            known.join(", ")
        ))
    })
}

/// The revision of this number, or the newest.
pub(crate) fn chosen<'a>(
    records: &'a Records,
    name: &str,
    number: Option<i64>,
) -> Result<&'a Arc<SetRecord>, Error> {
    let newest = records.newest().or(records.sets.last()).map_or(1, |set| set.spec.revision);
    numbered(records, name, number.unwrap_or(newest))
}

/// The template of a revision: by default, of the last that completed before the newest template.
pub(crate) fn earlier(
    records: &Records,
    id: &ReleaseId,
    revision: Option<i64>,
) -> Result<Package, Error> {
    let name = &id.to_string();
    // A rollback undoes the newest revision, so that is no target. But if a template still waits, for
    // approval say, the rollback undoes the template, and the newest revision is a target.
    let undone = usize::from(!records.lacks_revision());
    let before = &records.sets[..records.sets.len().saturating_sub(undone)];
    let set = match revision {
        Some(number) => numbered(records, name, number)?,
        None => before.iter().rfind(|set| set.is_completed()).ok_or_else(|| {
            Error::NotFound(format!("no revision of {name} completed before the newest. `trimtab history {name}` shows them"))
        })?,
    };
    let ours = [
        record::TEMPLATE_HASH,
        record::OPERATION,
        record::ROLLBACK_TO,
        record::MESSAGE,
        record::UID,
        record::MODE,
        record::PAUSED,
        record::PAUSED_OBJECTS,
        record::ALLOW_DESTROY,
        record::ALLOWED_LOSSES,
        record::ALLOW_LOSSES,
        record::GUARD,
        record::INHERITS,
        record::SOURCE,
        record::FAILURE,
        record::DELETE_HOOKS,
        record::KEEPS,
        record::OWNER,
        record::TEARDOWN,
        record::AUTHOR,
        record::STACK,
    ];
    // `delete --orphan` sets these two annotations, and they stay if the delete then fails.
    let flag = [record::ORPHAN_FLAG, record::DELETION_POLICY];
    let flag = if set.annotations().contains_key(record::ORPHAN_FLAG) { &flag[..] } else { &[] };
    let ours = [&ours[..], flag].concat();
    let theirs = |map: &BTreeMap<String, String>| {
        let map: BTreeMap<_, _> =
            map.clone().into_iter().filter(|(key, _)| !ours.contains(&key.as_str())).collect();
        Some(map).filter(|map| !map.is_empty())
    };
    let metadata =
        TemplateMetadata { labels: theirs(set.labels()), annotations: theirs(set.annotations()) };
    let bare = Template { metadata: None, spec: set.spec.content.clone() };
    // Labels that others have put on the set since were no part of its template.
    let is_bare =
        set.template_hash() == Some(&bare.hash()) || metadata == TemplateMetadata::default();
    let template = if is_bare { bare } else { Template { metadata: Some(metadata), ..bare } };
    let source = records.source(set).unwrap_or_default();
    let all = records.sets.iter().map(|set| &**set);
    Ok(Package {
        authorship: records.authorship(all, &Part::all(&template.spec, &source)),
        source,
        rollback_to: Some(set.spec.revision),
        ..Package::rollback(id, template)
    })
}

impl Session {
    pub(crate) async fn content(&mut self, set: &SetRecord) -> Result<Arc<Content>, Error> {
        let catalog = self.catalog().await?;
        let content = self.loader.content(&self.shared.client, &set.spec.content, &catalog).await;
        match content.problem() {
            Some(problem) => {
                Err(Error::NotFound(format!("{} cannot be read: {problem}", set.name())))
            }
            None => Ok(content),
        }
    }
}

impl Releases {
    /// The manifests of a revision, in the order of writing. The default is the newest.
    pub async fn manifests(
        &self,
        name: &str,
        revision: Option<i64>,
        secrets: Secrets,
    ) -> Result<Vec<Value>, Error> {
        let mut session = self.open(name, PUBLIC_RECORDS).await?;
        let records = session.existing()?;
        let set = chosen(&records, name, revision)?;
        let content = session.content(set).await?;
        let items = content.items().filter(|item| {
            content.find(&item.key).is_some_and(|(_, first)| Arc::ptr_eq(first, item))
        });
        let manifests = items.map(|item| item.object());
        if secrets == Secrets::Shown {
            return Ok(manifests.collect());
        }
        let concealer =
            Vault::of_revisions(&records, &[set.spec.revision]).open(&self.client).await;
        Ok(manifests.map(|object| conceal::object(&object, &concealer)).collect())
    }

    /// What changed from one revision to another.
    pub async fn diff(&self, name: &str, from: i64, to: i64) -> Result<Vec<Difference>, Error> {
        let mut session = self.open(name, PUBLIC_RECORDS).await?;
        let records = session.existing()?;
        let old = session.content(numbered(&records, name, from)?).await?;
        let new = session.content(numbered(&records, name, to)?).await?;
        let concealer = Vault::of_revisions(&records, &[from, to]).open(&self.client).await;
        let mut seen = std::collections::HashSet::new();
        let differences = new
            .items()
            .chain(old.items())
            .filter(|item| seen.insert(&item.key))
            .filter_map(|item| {
                let [before, after] =
                    [&old, &new].map(|content| content.find(&item.key).map(|(_, found)| found));
                if before.map(|item| item.manifest.digest) == after.map(|item| item.manifest.digest)
                {
                    return None;
                }
                let [before, after] = [before, after]
                    .map(|side| side.map(|manifest| manifest.object()).unwrap_or_default());
                Some(Difference::concealed(ObjectName::of(item), &before, &after, &concealer))
            });
        Ok(differences.collect())
    }
}
