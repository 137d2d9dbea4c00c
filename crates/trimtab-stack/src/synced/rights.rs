//! Seeing to it that a commit gains no rights.
//!
//! Objects are read and written as the sync's account, but records are written by the controller. So a file could
//! name someone else's release, and have its template replaced or its values read. That is refused here.

use k8s_openapi::api::core::v1::Secret;
use trimtab_client::api::{Collection, Query};
use trimtab_release::{Doing, Error, Releases};
use trimtab_rollout::{api::Account, identity::ReleaseId, records::Records};

use super::Syncing;
use crate::{Stack, model::StackRelease, roster::Roster};

/// Gives each release the sync's account. Refuses one that names another, or is outside a StackSync's namespace.
pub(super) fn bind(stack: &mut Stack, sync: &Syncing) -> Result<(), Vec<String>> {
    let (account, mut refusals) = (sync.account(), Vec::new());
    stack.sync_namespace.clone_from(&sync.id.namespace);
    for StackRelease { id, place, renamed_from, account: own, .. } in &mut stack.entries {
        if let Some(home) = sync.id.namespace.as_deref() {
            let outside =
                [&*id].into_iter().chain(&*renamed_from).filter(|id| id.namespace() != Some(home));
            refusals.extend(outside.map(|id| {
                format!("{place}: a StackSync holds only releases of its own namespace. Write {home}/{}", id.name())
            }));
        }
        let Some(account) = &account else { continue };
        if let Some(other) = own.replace(account.clone()).filter(|named| named != account) {
            refusals.push(format!(
                "{place}: {id} names the service account {}/{}, and the sync allows only {}/{}",
                other.namespace, other.name, account.namespace, account.name
            ));
        }
    }
    if refusals.is_empty() { Ok(()) } else { Err(refusals) }
}

/// Whether the sync has stored the release, or its account has all the rights that the release has.
fn is_within_reach(records: &Records, sync: &Syncing, account: &Account) -> bool {
    let mark = records.sync_mark();
    let template =
        records.deployment.iter().map(|deployment| &deployment.record.spec.template.spec);
    let mut specs = records.unfinished().map(|set| &set.spec.content).chain(template);
    mark.is_some_and(|mark| mark.name == sync.id)
        || specs.all(|spec| spec.service_account.as_ref() == Some(account))
}

/// Refuses the releases that exist with other rights than the sync's, unless its spec adopts them.
pub(super) async fn refuse_others_releases(
    releases: &Releases,
    stack: &Stack,
    roster: &mut Roster,
    sync: &Syncing,
) -> Result<(), Error> {
    let Some(account) = &sync.account() else { return Ok(()) };
    roster.read_listed(releases).await?;
    let is_adopted = |id: &ReleaseId| sync.terms.adoption_of(id).is_some();
    let foreign = roster
        .all_records()
        .filter(|(id, records)| !is_adopted(id) && !is_within_reach(records, sync, account));
    let refusals = Vec::from_iter(foreign.map(|(id, _)| {
        format!(
            "{id} is installed with other rights than those of {}/{}. To take it over, list it in the sync's spec.adopt.releases",
            account.namespace, account.name
        )
    }));
    if !refusals.is_empty() {
        return Err(Error::Refused(refusals));
    }

    // The controller reads Helm's records, from the namespace that the file names.
    let is_new = |entry: &&StackRelease| roster.records_of(&entry.id).sets.is_empty();
    for entry in stack.entries.iter().filter(|entry| is_adopted(&entry.id)).filter(is_new) {
        let secrets = Query::new(Collection::of::<Secret>(entry.namespace.as_deref()));
        let secrets = secrets.metadata_only().as_user(Some(&account.user()));
        secrets
            .sample(releases.client(), 1)
            .await
            .doing(format!("look for Helm's records of {}", entry.id))?;
    }
    Ok(())
}
