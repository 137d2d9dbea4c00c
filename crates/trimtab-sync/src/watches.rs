//! The changes in the cluster that concern syncs. Only metadata is watched.

use std::collections::HashMap;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Client, core::ObjectMeta};
use serde::Deserialize;
use trimtab_client::api::{Collection, Event, Query, RawObject};
use trimtab_driver::RecordCollections;
use trimtab_rollout::{
    api::{RevisionSource, SyncId, annotation},
    identity::{ApiScope, ReleaseId},
    names::record,
    records::{Membership, Record},
};

pub(crate) enum Change {
    Secret {
        namespace: String,
        name: String,
    },
    ConfigMap {
        name: String,
    },
    /// Changes to Secrets or ConfigMaps may have been missed.
    UnknownData,
    Release {
        sync: SyncId,
        name: String,
        /// Whether someone else has rolled it back, applied it, paused it, resumed it or deleted it.
        is_news: bool,
    },
}

/// What others can do to a synced release. A sync's own writes leave it as it is, or put it back to the default.
#[derive(Clone, Default, PartialEq)]
struct Interference {
    /// The annotation that describes its template, if that is not the one which the sync stored.
    other_source: Option<String>,
    is_applied_by_hand: bool,
    pause: Option<String>,
}

/// The synced releases of one scope, as they were last seen.
#[derive(Default)]
struct Releases(HashMap<ReleaseId, (SyncId, Interference)>);

impl Releases {
    fn put(&mut self, object: &RawObject) -> Option<Change> {
        #[derive(Deserialize)]
        struct Deployment {
            metadata: ObjectMeta,
        }
        let metadata = object.decode::<Deployment>().ok()?.metadata;
        let id = id_of(object);
        let Some(mark) = Membership::annotated(&metadata).and_then(|membership| membership.sync)
        else {
            return self.remove(&id);
        };
        let source = annotation(&metadata, record::SOURCE).unwrap_or_default();
        let now = Interference {
            other_source: RevisionSource::of(&metadata, &mark.template)
                .is_none()
                .then(|| source.to_owned()),
            is_applied_by_hand: mark.input.is_none(),
            pause: annotation(&metadata, record::PAUSED).map(str::to_owned),
        };
        let before =
            self.0.insert(id.clone(), (mark.name.clone(), now.clone())).map(|(_, before)| before);
        Some(Change::Release {
            sync: mark.name,
            name: id.to_string(),
            is_news: before.unwrap_or_default() != now,
        })
    }

    fn remove(&mut self, id: &ReleaseId) -> Option<Change> {
        Some(Change::Release { sync: self.0.remove(id)?.0, name: id.to_string(), is_news: true })
    }

    fn take(&mut self, event: Event) -> Vec<Change> {
        match event {
            Event::Changed(object) => self.put(&object).into_iter().collect(),
            Event::Removed(object) => self.remove(&id_of(&object)).into_iter().collect(),
            Event::Listed(objects, _) => {
                let listed = std::collections::HashSet::<_>::from_iter(objects.iter().map(id_of));
                let gone = Vec::from_iter(self.0.keys().filter(|id| !listed.contains(id)).cloned());
                let mut changes = Vec::from_iter(gone.iter().filter_map(|id| self.remove(id)));
                changes.extend(objects.iter().filter_map(|object| self.put(object)));
                changes
            }
            Event::Failed(_) => Vec::new(),
        }
    }
}

fn id_of(object: &RawObject) -> ReleaseId {
    ReleaseId::new(object.head().namespace.as_deref(), &object.head().name)
}

fn of_data(
    client: &Client,
    collection: Collection,
    change: fn(&RawObject) -> Change,
) -> stream::BoxStream<'static, Change> {
    let events = Query::new(collection).metadata_only().changes_only().watch(client.clone());
    let changes = events.filter_map(move |event| {
        std::future::ready(match event {
            Event::Changed(object) | Event::Removed(object) => Some(change(&object)),
            Event::Listed(..) => Some(Change::UnknownData),
            Event::Failed(_) => None,
        })
    });
    changes.boxed()
}

/// The changes in one namespace, or in the whole cluster.
pub(crate) fn changes(
    client: &Client,
    namespace: Option<&str>,
) -> impl Stream<Item = Change> + use<> {
    let scopes = ApiScope::BOTH
        .into_iter()
        .filter(|scope| namespace.is_none() || *scope == ApiScope::Namespaced);
    let of_releases = scopes.map(|scope| {
        let mut known = Releases::default();
        let events = Query::new(Record::Deployment.collection(scope, namespace))
            .metadata_only()
            .watch(client.clone());
        events.flat_map(move |event| stream::iter(known.take(event))).boxed()
    });
    let of_secrets =
        of_data(client, Collection::of::<Secret>(namespace), |secret| Change::Secret {
            namespace: secret.head().namespace.clone().unwrap_or_default(),
            name: secret.head().name.clone(),
        });
    let of_maps = of_data(client, Collection::of::<ConfigMap>(namespace), |map| {
        Change::ConfigMap { name: map.head().name.clone() }
    });
    stream::select_all(of_releases.chain([of_secrets, of_maps]))
}
