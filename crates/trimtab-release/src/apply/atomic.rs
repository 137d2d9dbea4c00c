//! Undoing a first install that has failed.

use std::collections::HashSet;

use trimtab_input::Package;
use trimtab_object::key::Key;
use trimtab_rollout::planner::Verb;

use crate::{
    call::{Error, Flags, Listener, Progress},
    delete,
    delete::{
        Deletion, Hooks, keep_data,
        keep_data::{kept_ids, with_their_secrets},
    },
    session::{Session, limit::Limit},
    survey,
};

/// What a first install is about to do.
pub(crate) struct FirstInstall {
    /// The objects that do not exist yet.
    created: HashSet<Key>,
    adopts: bool,
}

/// What a first install of `package` would create and adopt. `None` if the release has been applied
/// before.
pub(crate) async fn first_install(
    session: &mut Session,
    package: &Package,
    flags: &Flags,
) -> Result<Option<FirstInstall>, Error> {
    let records = session.records()?;
    if records.deployment.is_some() || !records.sets.is_empty() {
        return Ok(None);
    }
    let changes = survey::changes(session, package, flags).await?;
    let (created, taken): (Vec<_>, Vec<_>) =
        changes.iter().partition(|change| change.verb == Verb::Create);
    let adopts = taken.iter().any(|change| !change.item.manifest.controls.shared);
    Ok(Some(FirstInstall {
        created: created.iter().map(|change| change.item.key.clone()).collect(),
        adopts,
    }))
}

/// Deletes the release. Like a rollback it loses no data, so it leaves what `--keep-data` would.
pub(crate) async fn undo(
    mut session: Session,
    install: FirstInstall,
    limit: Limit,
    listen: Listener<'_>,
) -> Result<(), Error> {
    listen(Progress::Note("the install has failed, so it is being undone"));
    let client = session.shared.client.clone();
    let keeps =
        limit.bound(&client, "finding what to leave", find_kept(&mut session, &install)).await?;
    // If the install adopted objects, skip the delete hooks: they could harm what was there before.
    let hooks = if install.adopts { Hooks::Skip } else { Hooks::Run };
    delete::tear_down(session, &Deletion { hooks, ..Deletion::default() }, keeps, limit, listen)
        .await
        .map(drop)
}

async fn find_kept(session: &mut Session, install: &FirstInstall) -> Result<Vec<String>, Error> {
    let records = session.records()?;
    let (with_data, reader) = keep_data::data_holders(session, &records).await?;
    let listed = reader.loaded.contents().flat_map(|content| content.items()).map(|item| &item.key);
    let mut kept = kept_ids(listed.filter(|key| !install.created.contains(key)))?;
    if !with_data.is_empty() {
        kept.extend(with_their_secrets(&records, &with_data, &reader).await?);
    }
    Ok(kept)
}
