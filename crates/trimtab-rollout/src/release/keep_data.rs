//! Finding what a teardown must leave in order to lose no data.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use serde_json::Value;
use trimtab_kit::objects::{contents::Detail, lists};
use trimtab_object::{
    key::{GroupKind, Key},
    kinds,
};

use super::{
    Error, Session,
    survey::{Breadth, Survey},
};
use crate::{
    content::Item,
    driver::ObjectReader,
    limits,
    names::record,
    planner::{
        Actor,
        teardown::{self, Options},
    },
    records::Records,
};

impl Session {
    /// The objects whose deletion would lose data, whatever `guardData` says, and a reader of all objects.
    pub(super) async fn data_holders(
        &mut self,
        records: &Records,
    ) -> Result<(HashSet<Key>, ObjectReader), Error> {
        let mut guarded = teardown::foreseen(records, false, &Options::default());
        for set in guarded.sets.iter_mut().map(Arc::make_mut) {
            set.annotations_mut().remove(record::GUARD);
        }
        let reader = self.reader(&guarded, false).await?;
        let Survey { decision, reader, .. } =
            self.survey(&guarded, reader, Breadth::All, Actor::Preview).await;
        if let Some(why) = &decision.notes.unreadable {
            return Err(Error::Refused(vec![format!("it is not known what holds data: {why}")]));
        }
        Ok((decision.losses().iter().map(|loss| loss.key.clone()).collect(), reader))
    }

    /// The ids of what `--keep-data` leaves: what holds data, and the Secrets that may be needed to open it.
    pub(super) async fn kept_with_data(&mut self, records: &Records) -> Result<Vec<String>, Error> {
        let (holders, reader) = self.data_holders(records).await?;
        let items = reader.loaded.contents().flat_map(|content| content.items());
        let (secrets, others): (Vec<&Item>, Vec<_>) =
            items.map(Arc::as_ref).partition(|item| item.manifest.rules.secret_field.is_some());

        let mut used = HashSet::new();
        for item in others {
            if item.manifest.rules.has_pods() {
                used.extend(kinds::secrets_beside_claims(item.key.kind(), &item.object()));
            } else if holders.contains(&item.key) && !item.manifest.rules.built_in {
                let resource = item.object();
                let named =
                    secrets.iter().filter(|secret| names(&resource["spec"], secret.key.name()));
                used.extend(named.map(|secret| secret.key.clone()));
            }
        }
        // An operator's Pods are in no manifest. Where they cannot be listed, they may use any Secret.
        let mut unknown = HashSet::new();
        for namespace in
            BTreeSet::from_iter(secrets.iter().filter_map(|secret| secret.key.namespace()))
        {
            let pods = kinds::pods_in(namespace);
            let kind = GroupKind::new(&pods.resource.group, &pods.resource.kind);
            let visit = |pod| used.extend(kinds::secrets_beside_claims(&kind, &pod));
            if lists::for_each(&reader.client, &pods, Detail::Whole, None, visit).await.is_err() {
                unknown.insert(Some(namespace));
            }
        }
        let secrets = secrets.iter().map(|secret| &secret.key);
        let secrets =
            secrets.filter(|key| used.contains(key) || unknown.contains(&key.namespace()));
        kept_ids(holders.iter().chain(secrets))
    }
}

/// Whether any text in `value` is `name`.
fn names(value: &Value, name: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| names(item, name)),
        Value::Object(fields) => fields.values().any(|field| names(field, name)),
        scalar => scalar == name,
    }
}

/// What [`Options::keeps`] takes. It must fit an annotation.
pub(super) fn kept_ids<'a>(keys: impl Iterator<Item = &'a Key>) -> Result<Vec<String>, Error> {
    let ids = BTreeSet::from_iter(keys.map(teardown::kept_id));
    if ids.len() > limits::ALLOWED_LOSSES {
        let why = format!("more than {} objects would have to be left", limits::ALLOWED_LOSSES);
        return Err(Error::Refused(vec![why]));
    }
    Ok(Vec::from_iter(ids))
}
