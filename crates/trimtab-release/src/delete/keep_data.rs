//! Finding what a teardown must leave in order to lose no data.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use trimtab_client::objects::{contents::Detail, lists};
use trimtab_driver::{Load, ObjectReader};
use trimtab_object::{
    json::Fields,
    key::{GroupKind, Key},
    kinds,
};
use trimtab_rollout::{
    api::{annotation, object_id},
    content::Item,
    limits,
    names::record,
    planner::{Actor, teardown, teardown::Options},
    records::{RecordOp, Records},
};

use crate::{
    call::{Doing, Error},
    session::Session,
    survey,
    survey::{Breadth, Survey},
};

/// The objects whose deletion would lose data, whatever `guardData` says, and a reader of all objects.
pub(crate) async fn data_holders(
    session: &mut Session,
    records: &Records,
) -> Result<(HashSet<Key>, ObjectReader), Error> {
    let mut guarded = teardown::foreseen(records, teardown::Losses::Held, &Options::default());
    for set in guarded.sets.iter_mut().map(Arc::make_mut) {
        set.annotations_mut().remove(record::GUARD);
    }
    let reader = survey::reader(session, &guarded, Load::Revisions).await?;
    let Survey { decision, reader, .. } =
        survey::run(session, &guarded, reader, Breadth::All, Actor::Preview).await;
    if let Some(why) = &decision.notes.unreadable {
        return Err(Error::Refused(vec![format!("it is not known what holds data: {why}")]));
    }
    Ok((decision.losses().iter().map(|loss| loss.key.clone()).collect(), reader))
}

/// The ids of what `--keep-data` leaves: what holds data, and the Secrets that may be needed to open it.
pub(crate) async fn kept_with_data(
    session: &mut Session,
    records: &Records,
) -> Result<Vec<String>, Error> {
    let (holders, reader) = data_holders(session, records).await?;
    with_their_secrets(records, &holders, &reader).await
}

/// The ids of what a prune leaves: the Secrets of each StatefulSet whose claims outlive it. A chart that has drawn
/// a database's password could not open that data again without them.
pub(crate) async fn secrets_of_retained_claims(
    session: &mut Session,
    records: &Records,
) -> Result<Vec<String>, Error> {
    let reader = survey::reader(session, records, Load::Revisions).await?;
    let items = Vec::from_iter(reader.loaded.contents().flat_map(|content| content.items()));
    let mut used = HashSet::new();
    for item in items.iter().filter(|item| item.manifest.rules.deletes_claims_when_scaled.is_some())
    {
        let set = item.object();
        if !set.items("spec.volumeClaimTemplates").is_empty()
            && !(item.manifest.rules.deletes_claims)(&set)
        {
            used.extend(kinds::secrets_beside_claims(item.key.kind(), &set));
        }
    }
    kept_ids(items.iter().map(|item| &item.key).filter(|key| used.contains(*key)))
}

/// Stores what `--keep-data` leaves, ahead of the teardown. The Pods that show a Secret to be needed
/// may be another release's, and be gone by then. The note has no effect until a teardown begins.
pub(crate) async fn note(session: &mut Session) -> Result<(), Error> {
    let found = session.records()?;
    let ids = kept_with_data(session, &found).await?.join(",");
    let records = session.records()?;
    if ids.is_empty() || records.live_deployment().is_none() {
        return Ok(());
    }
    for set in records.unfinished() {
        let noting = RecordOp::annotate(set, vec![(record::KEEPS, Some(ids.clone()))]);
        if let Some(noting) = noting.if_needed() {
            let doing = format!("note what {} keeps", session.id);
            session.bookkeeper().send(&noting).await.doing(doing)?;
        }
    }
    Ok(())
}

/// The ids of `holders`, and of the Secrets that may be needed to open their data.
pub(crate) async fn with_their_secrets(
    records: &Records,
    holders: &HashSet<Key>,
    reader: &ObjectReader,
) -> Result<Vec<String>, Error> {
    let items = reader.loaded.contents().flat_map(|content| content.items());
    let (secrets, others): (Vec<&Item>, Vec<_>) =
        items.map(Arc::as_ref).partition(|item| item.manifest.rules.secret_field.is_some());

    let secrets = Vec::from_iter(secrets.iter().map(|secret| &secret.key));
    let mut used = HashSet::new();
    for item in others {
        if item.manifest.rules.has_pods() || holders.contains(&item.key) {
            used.extend(kinds::secrets_of_data(item.key.kind(), &item.object(), &secrets));
        }
    }
    // An operator's Pods are in no manifest. Where they cannot be listed, they may use any Secret.
    let mut unknown = HashSet::new();
    for namespace in BTreeSet::from_iter(secrets.iter().filter_map(|secret| secret.namespace())) {
        let pods = kinds::pods_in(namespace);
        let kind = GroupKind::new(&pods.resource.group, &pods.resource.kind);
        let visit = |pod| used.extend(kinds::secrets_beside_claims(&kind, &pod));
        if lists::for_each(&reader.client, &pods, Detail::Whole, None, visit).await.is_err() {
            unknown.insert(Some(namespace));
        }
    }
    let noted = records.unfinished().filter_map(|set| annotation(&set.metadata, record::KEEPS));
    let noted = HashSet::<_>::from_iter(noted.flat_map(|ids| ids.split(',')));
    let secrets = secrets.into_iter().filter(|key| {
        used.contains(*key)
            || unknown.contains(&key.namespace())
            || noted.contains(&*object_id(key))
    });
    kept_ids(holders.iter().chain(secrets))
}

/// The ids of `keys`, for [`Options::keeps`]. Their number is limited, since they must fit in an
/// annotation.
pub(crate) fn kept_ids<'a>(keys: impl Iterator<Item = &'a Key>) -> Result<Vec<String>, Error> {
    let ids = BTreeSet::from_iter(keys.map(object_id));
    if ids.len() > limits::ALLOWED_LOSSES {
        let why = format!("more than {} objects would have to be left", limits::ALLOWED_LOSSES);
        return Err(Error::Refused(vec![why]));
    }
    Ok(Vec::from_iter(ids))
}
