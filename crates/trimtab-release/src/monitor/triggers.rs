//! Watches of objects that no release labels, so that reading them again can wait for news of them.

use std::collections::HashSet;

use futures::{
    StreamExt, future,
    stream::{BoxStream, SelectAll},
};
use kube::Client;
use trimtab_client::api::{Collection, Event, Query};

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
    collections: HashSet<Collection>,
    events: SelectAll<BoxStream<'static, News>>,
}

impl Triggers {
    /// Watches these collections and no others. One that the user may not watch gives no news.
    pub(super) fn set(&mut self, client: &Client, collections: HashSet<Collection>) {
        if collections == self.collections {
            return;
        }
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
            query.watch(client.clone()).take_while(is_allowed).filter_map(news).boxed()
        };
        self.events = collections.iter().map(watch).collect();
        self.collections = collections;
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
