//! Watches of objects that no release labels, so that reading them again can wait for news of them.

use std::collections::{HashMap, HashSet};

use futures::{
    StreamExt, future,
    stream::{self, AbortHandle, BoxStream, SelectAll},
};
use k8s_openapi::api::core::v1;
use kube::Client;
use trimtab_client::api::{Collection, Event, Query};

use crate::status::ObjectName;

/// The name of a Pod, a claim or an event contains at least this many characters of its workload's name.
const NAME_PART: usize = 40;

/// The Pods and events of the namespaces of these objects.
pub(super) fn collections_about<'a>(
    objects: impl IntoIterator<Item = &'a ObjectName>,
) -> HashSet<Collection> {
    objects
        .into_iter()
        .filter_map(|object| object.namespace.as_deref())
        .flat_map(collections_in)
        .collect()
}

fn collections_in(namespace: &str) -> [Collection; 2] {
    [Collection::of::<v1::Pod>(Some(namespace)), Collection::of::<v1::Event>(Some(namespace))]
}

/// Whether the news may be of this object's Pods or events.
pub(super) fn is_about((collection, changed): &News, object: &ObjectName) -> bool {
    let is_named = match changed {
        Changed::One(name) => {
            name.contains(&String::from_iter(object.name.chars().take(NAME_PART)))
        }
        Changed::Any => true,
    };
    is_named
        && object.namespace.as_deref().is_some_and(|own| collections_in(own).contains(collection))
}

/// A collection, and what has changed in it.
pub(super) type News = (Collection, Changed);

pub(super) enum Changed {
    /// The object of this name.
    One(String),
    /// The collection was listed, so any of its objects may have changed.
    Any,
}

#[derive(Default)]
pub(super) struct Triggers {
    watches: HashMap<Collection, AbortHandle>,
    events: SelectAll<BoxStream<'static, News>>,
}

impl Triggers {
    /// Watches these collections and no others. One that the user may not watch gives no news.
    pub(super) fn set(&mut self, client: &Client, collections: HashSet<Collection>) {
        self.watches
            .extract_if(|watched, _| !collections.contains(watched))
            .for_each(|(_, watch)| watch.abort());
        let watch = |collection: &Collection| {
            let query = Query::new(collection.clone()).metadata_only().changes_only();
            let is_allowed = |event: &Event| {
                future::ready(!matches!(event, Event::Failed(error) if error.is_forbidden()))
            };
            let collection = collection.clone();
            let news = move |event| {
                future::ready(match event {
                    Event::Listed(..) => Some((collection.clone(), Changed::Any)),
                    Event::Changed(object) | Event::Removed(object) => {
                        Some((collection.clone(), Changed::One(object.head().name.clone())))
                    }
                    Event::Failed(_) => None,
                })
            };
            query.watch(client.clone()).take_while(is_allowed).filter_map(news)
        };
        for collection in collections {
            self.watches.entry(collection).or_insert_with_key(|collection| {
                let (events, handle) = stream::abortable(watch(collection));
                self.events.push(events.boxed());
                handle
            });
        }
    }

    /// Waits for the next news. Dropping the future loses none.
    pub(super) async fn next(&mut self) -> News {
        match self.events.next().await {
            Some(news) => news,
            None => future::pending().await,
        }
    }

    /// The news that has come already.
    pub(super) fn waiting(&mut self) -> impl Iterator<Item = News> {
        std::iter::from_fn(|| future::FutureExt::now_or_never(self.events.next()).flatten())
    }
}
