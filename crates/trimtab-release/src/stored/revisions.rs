//! Finding a revision by its number, and making the package that rolls back to one.

use std::sync::Arc;

use trimtab_input::Package;
use trimtab_rollout::{
    identity::ReleaseId,
    records::{Part, Records, SetRecord},
};

use crate::call::Error;

pub(crate) fn numbered<'a>(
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
    let template = set.template();
    let source = records.source(set).unwrap_or_default();
    let all = records.sets.iter().map(|set| &**set);
    Ok(Package {
        authorship: records.authorship(all, &Part::all(&template.spec, &source)),
        source,
        rollback_to: Some(set.spec.revision),
        ..Package::rollback(id, template)
    })
}
