//! A collection other than the releases' records, kept current from a watch.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
};

use futures::{StreamExt, future::join_all};
use kube::Client;
use parking_lot::Mutex;
use trimtab_client::api::{Event, Failures, Query, RawObject};
use trimtab_object::names::SYSTEM_NAMESPACE;

use super::{Monitor, MonitorState};

struct Contents<T> {
    /// By namespace and name.
    objects: BTreeMap<(Option<String>, String), Arc<T>>,
    /// The namespaces that have been listed. `None` stands for all.
    listed: BTreeSet<Option<String>>,
    /// How many watches have neither been listed nor refused.
    starting: usize,
}

/// The objects of one collection that the user may list.
pub struct Listing<T> {
    contents: Mutex<Contents<T>>,
    decode: fn(&RawObject) -> Option<T>,
}

/// Why a watch has ended.
#[derive(PartialEq)]
enum End {
    Forbidden,
    /// The cluster has no such kind.
    Unserved,
}

impl<T> Listing<T> {
    pub fn all(&self) -> Vec<Arc<T>> {
        self.contents.lock().objects.values().cloned().collect()
    }

    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Arc<T>> {
        self.contents.lock().objects.get(&(namespace.map(str::to_owned), name.to_owned())).cloned()
    }

    /// Whether the first lists are over.
    pub fn is_loaded(&self) -> bool {
        self.contents.lock().starting == 0
    }

    /// Whether an object of this namespace would be known, if it existed.
    pub fn covers(&self, namespace: Option<&str>) -> bool {
        let listed = &self.contents.lock().listed;
        listed.contains(&None) || listed.contains(&namespace.map(str::to_owned))
    }

    /// Returns if that is forbidden. Asking again and again for a missing kind would keep an idle page busy, so
    /// that waits for a hint.
    async fn follow(
        &self,
        client: &Client,
        query: Query,
        place: Option<&str>,
        state: &MonitorState,
    ) {
        let (mut hints, mut is_starting) = (state.hints.subscribe(), true);
        while self
            .watch(client, query.clone(), place, std::mem::take(&mut is_starting), state)
            .await
            == Some(End::Unserved)
        {
            _ = hints.changed().await;
        }
    }

    async fn watch(
        &self,
        client: &Client,
        query: Query,
        place: Option<&str>,
        mut is_starting: bool,
        state: &MonitorState,
    ) -> Option<End> {
        let key =
            |object: &RawObject| (object.head().namespace.clone(), object.head().name.clone());
        let mut events =
            pin!(query.report_to(&state.health, Failures::Unanswered).watch(client.clone()));
        let place = place.map(str::to_owned);
        loop {
            let event = events.next().await?;
            let mut contents = self.contents.lock();
            let (mut changed, mut end) = (Vec::new(), None);
            match event {
                Event::Failed(error) if error.is_forbidden() => end = Some(End::Forbidden),
                Event::Failed(error) if error.is_not_found() => end = Some(End::Unserved),
                Event::Failed(_) => continue,
                Event::Removed(object) => drop(contents.objects.remove(&key(&object))),
                Event::Changed(object) => changed.push(object),
                Event::Listed(all, _) => {
                    contents.objects.retain(|(own, _), _| place.is_some() && *own != place);
                    changed = all;
                }
            }
            for object in &changed {
                contents.objects.remove(&key(object));
                contents
                    .objects
                    .extend((self.decode)(object).map(|decoded| (key(object), Arc::new(decoded))));
            }
            if end.is_some() {
                contents.objects.retain(|(own, _), _| place.is_some() && *own != place);
            }
            match end {
                Some(End::Forbidden) => contents.listed.remove(&place),
                _ => contents.listed.insert(place.clone()),
            };
            contents.starting -= usize::from(std::mem::take(&mut is_starting));
            state.changes.send_replace(());
            if end.is_some() {
                return end;
            }
        }
    }
}

impl Monitor {
    /// Asks once more for the kinds that the cluster did not have.
    pub fn look_for_kinds(&self) {
        self.state.hints.send_replace(());
    }
    /// Follows what `query` gives for all namespaces. If that is forbidden, it follows what `query` gives for the
    /// user's namespace and for trimtab's, which for a cluster-scoped kind is nothing.
    pub fn follow<T: Send + Sync + 'static>(
        &mut self,
        query: fn(Option<&str>) -> Option<Query>,
        decode: fn(&RawObject) -> Option<T>,
    ) -> Arc<Listing<T>> {
        let contents = Contents { objects: BTreeMap::new(), listed: BTreeSet::new(), starting: 1 };
        let listing = Arc::new(Listing { contents: Mutex::new(contents), decode });
        let (own, client, state) =
            (Arc::clone(&listing), self.client().clone(), Arc::clone(&self.state));
        let home = self.home.clone();
        self.tasks.spawn(async move {
            let Some(everywhere) = query(None) else { return };
            own.follow(&client, everywhere, None, &state).await;
            let places = BTreeSet::from([&*home, SYSTEM_NAMESPACE]).into_iter().map(Some);
            let watches = Vec::from_iter(
                places.filter_map(|place| Some(own.follow(&client, query(place)?, place, &state))),
            );
            own.contents.lock().starting += watches.len();
            join_all(watches).await;
        });
        listing
    }
}
