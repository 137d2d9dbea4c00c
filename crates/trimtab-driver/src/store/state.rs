//! The cached records of every release, and how events change them. Nothing here makes a request.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use tokio::sync::{Notify, mpsc};
use trimtab_client::api::{Error, Event, RawObject};
use trimtab_object::ResourceVersion;
use trimtab_rollout::{
    identity::ReleaseId,
    records::{Record, SetRecord},
};

use super::{
    Scope,
    feed::Feed,
    table::{Name, Row, Table, name},
};

#[derive(Default)]
pub(super) struct CachedRelease {
    pub(super) tables: HashMap<Feed, Table>,
    pub(super) wake: Arc<Notify>,
    /// The Secrets that the release's phases name.
    pub(super) secrets: HashSet<Name>,
}

impl CachedRelease {
    /// Makes the template and the newest revision share one copy of their phases, if those are
    /// equal. Inline objects take several times their size in memory.
    pub(super) fn share_phases(&mut self) {
        let rows = self.tables.values_mut().flat_map(|table| table.rows.values_mut());
        let mut template = None;
        let mut newest = None::<&mut Arc<SetRecord>>;
        for (_, row) in rows {
            match row {
                Row::Deployment(deployment) => template = Some(&mut deployment.record),
                Row::Set(set)
                    if newest
                        .as_ref()
                        .is_none_or(|newest| newest.spec.revision < set.spec.revision) =>
                {
                    newest = Some(set)
                }
                _ => {}
            }
        }
        let (Some(template), Some(set)) = (template, newest) else { return };
        if template.spec.template.spec.phases != set.spec.content.phases {
            return;
        }
        // Only a record that has just been decoded can be changed: a driver shares the others.
        if let Some(set) = Arc::get_mut(set) {
            set.spec.content.phases = template.spec.template.spec.phases.clone();
        } else if let Some(template) = Arc::get_mut(template) {
            template.spec.template.spec.phases = set.spec.content.phases.clone();
        }
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) releases: HashMap<ReleaseId, CachedRelease>,
    /// The feeds that have not been listed yet, and the last error of each.
    pub(super) unlisted: HashMap<(Feed, Scope), Option<Error>>,
    /// The uid of each Secret that a phase could name.
    pub(super) secrets: HashMap<Name, (Feed, String)>,
    /// Gets the id of each release as it appears.
    pub(super) arrivals: Option<mpsc::UnboundedSender<ReleaseId>>,
}

impl State {
    pub(super) fn release(&mut self, id: &ReleaseId) -> &mut CachedRelease {
        if !self.releases.contains_key(id)
            && let Some(arrivals) = &self.arrivals
        {
            drop(arrivals.send(id.clone()));
        }
        self.releases.entry(id.clone()).or_default()
    }

    fn wake(&self, scope: &Scope) {
        for (_, release) in self.releases.iter().filter(|(id, _)| scope.contains(id)) {
            release.wake.notify_one();
        }
    }

    pub(super) fn listed(
        &mut self,
        feed: Feed,
        scope: &Scope,
        objects: &[RawObject],
        version: &ResourceVersion,
    ) {
        let mut routed = HashMap::<(ReleaseId, Feed), Vec<&RawObject>>::new();
        for object in objects {
            if let Some(place) = feed.route(object) {
                routed.entry(place).or_default().push(object);
            }
        }
        let releases: HashSet<ReleaseId> = match scope {
            Scope::One(release) => HashSet::from([release.clone()]),
            _ => routed
                .keys()
                .map(|(release, _)| release)
                .chain(self.releases.keys())
                .filter(|release| scope.contains(release))
                .cloned()
                .collect(),
        };
        let feeds = feed.tables(scope);
        for (release, &feed) in
            releases.iter().flat_map(|release| feeds.iter().map(move |feed| (release, feed)))
        {
            let objects = routed.remove(&(release.clone(), feed)).unwrap_or_default();
            self.release(release).tables.entry(feed).or_default().listed(feed, &objects, version);
        }
    }

    pub(super) fn handle_event(&mut self, feed: Feed, scope: &Scope, event: Event) {
        let is_secret = feed.record() == Record::Bundle;
        let (object, is_gone) = match event {
            Event::Changed(object) => (object, false),
            Event::Removed(object) => (object, true),
            Event::Failed(error) if error.is_not_found() => {
                return self.handle_event(
                    feed,
                    scope,
                    Event::Listed(Vec::new(), ResourceVersion::default()),
                );
            }
            Event::Failed(error) => {
                tracing::warn!(%error, "cannot watch each {}", feed.record().kind(scope.api_scope()));
                let releases = self.releases.iter_mut().filter(|(id, _)| scope.contains(id));
                let tables = releases.flat_map(|(_, release)| &mut release.tables);
                let fed = feed.tables(scope);
                tables
                    .filter(|(table, _)| fed.contains(table))
                    .for_each(|(_, table)| table.forget_versions());
                self.unlisted.entry((feed, scope.clone())).and_modify(|last| *last = Some(error));
                return self.wake(scope);
            }
            Event::Listed(objects, version) => {
                self.secrets.retain(|_, (from, _)| *from != feed);
                let uids = objects
                    .iter()
                    .filter(|_| is_secret)
                    .map(|secret| (name(secret), (feed, secret.head().uid.clone())));
                self.secrets.extend(uids);
                self.listed(feed, scope, &objects, &version);
                self.unlisted.remove(&(feed, scope.clone()));
                return self.wake(scope);
            }
        };
        let name = name(&object);
        let version = &object.head().resource_version;
        if is_secret {
            let uid = (!is_gone).then(|| (feed, object.head().uid.clone()));
            self.secrets.remove(&name);
            self.secrets.extend(uid.map(|uid| (name.clone(), uid)));
            self.releases
                .values()
                .filter(|follower| follower.secrets.contains(&name))
                .for_each(|follower| follower.wake.notify_one());
        }
        let is_followed = |(release, table): &(ReleaseId, Feed)| match scope {
            Scope::One(only) => only == release && *table == feed,
            _ => scope.contains(release),
        };
        let Some((release, feed)) = feed.route(&object).filter(is_followed) else { return };
        let release = self.release(&release);
        let table = release.tables.entry(feed).or_default();
        if is_gone {
            // The last state of a deleted object may carry the version that it had before.
            table.rows.retain(|key, (at, _)| *key != name || version.is_before(at));
        } else {
            table.put(name, version, || Row::new(feed, &object));
        }
        table.advance(version);
        release.wake.notify_one();
    }
}
