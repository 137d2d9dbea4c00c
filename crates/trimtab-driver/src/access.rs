//! Which objects a revision's account may not read.
//!
//! Watches run with the controller's rights, so their verdicts reach the status of a revision with
//! an account only once that account has been seen to read the object itself.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use trimtab_client::api::Error;
use trimtab_rollout::{content::Item, knowledge::Denials};

use crate::{CONCURRENCY, ObjectReader};

async fn read(reader: &ObjectReader, item: &Item, name: &str) -> Result<(), Error> {
    let Ok(collection) = reader.collection(&item.key, item.manifest.version()) else {
        return Ok(());
    };
    collection
        .get(name)
        .metadata_only()
        .as_user(item.user.as_deref())
        .send_opt(&reader.client)
        .await
        .map(drop)
}

/// Finds the objects that their revision's account may not read. This takes one request for each
/// account, kind and namespace, and where that is refused, one for each object.
pub(crate) async fn denials(reader: &ObjectReader) -> Denials {
    let mut scopes = HashMap::<_, Vec<&Arc<Item>>>::new();
    for item in reader
        .loaded
        .contents()
        .flat_map(|content| content.items())
        .filter(|item| item.user.is_some())
    {
        scopes.entry((&item.user, item.key.kind(), item.key.namespace())).or_default().push(item);
    }
    // No role names this random object, so only the right to read all objects can allow the GET.
    let any = format!("trimtab-{:016x}", fastrand::u64(..));
    let mut denials = Denials::new();
    for items in scopes.into_values() {
        let Some(first) = items.first() else { continue };
        if read(reader, first, &any).await.is_ok() {
            continue;
        }
        let reads = Vec::from_iter(items.iter().map(|item| read(reader, item, item.key.name())));
        let outcomes: Vec<_> = stream::iter(reads).buffered(CONCURRENCY.get()).collect().await;
        for (item, error) in
            items.iter().zip(outcomes).filter_map(|(item, outcome)| Some((item, outcome.err()?)))
        {
            denials.insert(
                (item.user.clone(), item.key.clone()),
                trimtab_client::objects::faults::classify(&error, &item.manifest.api_version),
            );
        }
    }
    denials
}
