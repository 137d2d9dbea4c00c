//! Following every release that a user can read, for the web view. Nothing here can write.
//!
//! - `mirror` gives each release a driver that plans on the shared watches, and acts on nothing. So a
//!   view is right with no controller, and an idle cluster costs no request but the watches.
//! - `leases` follows which controllers run.
//! - `view` is one release as a page shows it, and `inspector` adds its causes and Pods.
//! - `triggers` watches the objects that no release labels.
//!
//! This module is public only for the `trimtab` program, and may change in any release.

mod inspector;
mod leases;
mod mirror;
mod triggers;
mod view;

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::Client;
use parking_lot::Mutex;
use tokio::{sync::watch, task::JoinSet};
use trimtab_client::{api, api::Health};
use trimtab_driver::{Scope, Shared, Store};
pub use trimtab_rollout::records::Membership;
use trimtab_rollout::{
    identity::ReleaseId,
    records::{Record, Records},
};

pub use self::{
    inspector::Inspector,
    view::{Basis, ObjectView, ReleaseView, Standing},
};
use self::{leases::Leases, mirror::Snapshot};
pub use crate::diagnose::{PodEvent, PodReport, Workload};
use crate::{
    call::{Doing, Error},
    diff::Difference,
    plan,
    preview::Preview,
    releases::Releases,
    session::{ALL_RECORDS, PUBLIC_RECORDS},
};

/// How often the monitor checks whether a watch has failed or a Lease has run out. That takes no
/// request.
const TICK: Duration = Duration::from_millis(500);

/// Some of the releases, and how much of them the user may read.
struct Source {
    scope: Scope,
    shared: Arc<Shared>,
    /// Whether their bundles can be read. If not, only what a driver has stored is known.
    has_manifests: bool,
}

/// What the tasks that follow the cluster share with its readers.
#[derive(Default)]
struct MonitorState {
    /// By release: the mirror's latest plan, or why it has none.
    snapshots: Mutex<HashMap<ReleaseId, Result<Arc<Snapshot>, String>>>,
    leases: Leases,
    health: Health,
    changes: watch::Sender<()>,
}

/// The releases of one cluster, kept current until it is dropped.
pub struct Monitor {
    releases: Releases,
    sources: Vec<Source>,
    state: Arc<MonitorState>,
    limits: Vec<String>,
    _tasks: JoinSet<()>,
}

/// The records of `scope` that the user may follow.
async fn readable(client: &Client, scope: &Scope) -> Result<Option<&'static [Record]>, Error> {
    for records in [ALL_RECORDS, PUBLIC_RECORDS] {
        match Store::probe(client, scope, records).await {
            Err(error) if error.is_forbidden() => {}
            outcome => return outcome.map(|()| Some(records)).doing("list the releases"),
        }
    }
    Ok(None)
}

/// The widest scopes that the user may follow, and what that leaves out.
async fn scopes(
    client: &Client,
    name: &str,
) -> Result<(Vec<(Scope, &'static [Record])>, Vec<String>), Error> {
    let (cluster, everywhere) = (Scope::Cluster, Scope::Namespaced(None));
    let (wide, narrow) =
        futures::try_join!(readable(client, &cluster), readable(client, &everywhere))?;
    if let Some(records) = wide.filter(|_| wide == narrow) {
        return Ok((vec![(Scope::All, records)], Vec::new()));
    }
    let mut limits = Vec::from_iter(
        wide.is_none().then(|| "You may not list the cluster-wide releases.".to_owned()),
    );
    let mut namespaced = (everywhere, narrow);
    if narrow.is_none() {
        let home = Scope::Namespaced(Some(name.to_owned()));
        namespaced = (home.clone(), readable(client, &home).await?);
        limits.push(match namespaced.1 {
            Some(_) => format!("You may not list releases in all namespaces, so only those in {name} are shown."),
            None => format!("You may not list the releases in {name}. That takes the role view there. To see another namespace, start trimtab ui with -n."),
        });
    }
    let scopes = [(cluster, wide), namespaced]
        .into_iter()
        .filter_map(|(scope, records)| Some((scope, records?)));
    Ok((scopes.collect(), limits))
}

impl Monitor {
    /// Finds out what the user may read, and starts to follow that. Its client refuses every write.
    ///
    /// Someone who may not list the releases of all namespaces gets those of `namespace`, or of their context's.
    pub async fn start(client: Client, namespace: Option<&str>) -> Result<Self, Error> {
        let releases = Releases::new(api::read_only(client), "");
        let client = &releases.client;
        let namespace = namespace.unwrap_or(client.default_namespace());
        let (scopes, limits) = scopes(client, namespace).await?;
        let (state, mut tasks) = (Arc::<MonitorState>::default(), JoinSet::new());
        let mut sources = Vec::new();
        for (scope, records) in scopes {
            let discovery = Arc::clone(&releases.discovery);
            let shared = Arc::new(Shared::viewing(
                client.clone(),
                discovery,
                scope.clone(),
                records,
                &state.health,
            ));
            let has_manifests = records.contains(&Record::Bundle);
            tasks.spawn(mirror::supervise(Arc::clone(&shared), has_manifests, Arc::clone(&state)));
            sources.push(Source { scope, shared, has_manifests });
        }
        tasks.spawn(leases::follow(client.clone(), namespace.to_owned(), Arc::clone(&state)));
        let stores = sources.iter().map(|source| Arc::clone(&source.shared.store)).collect();
        tasks.spawn(tick(Arc::clone(&state), stores));
        Ok(Self { releases, sources, state, limits, _tasks: tasks })
    }

    /// A receiver that is notified whenever anything here may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.state.changes.subscribe()
    }

    /// Whether the first lists are over. Until then, a release that is not known may exist.
    pub fn is_loaded(&self) -> bool {
        self.sources.iter().all(|source| source.shared.store.is_listed())
    }

    /// Why the monitor's view may be out of date.
    pub fn outage(&self) -> Option<String> {
        self.state.health.problems().into_iter().next()
    }

    /// The releases that the user may not see, as sentences.
    pub fn limits(&self) -> &[String] {
        &self.limits
    }

    /// Whether a release of this name is in a scope that the monitor follows.
    pub fn follows(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    fn find(&self, name: &str) -> Option<(&Source, ReleaseId)> {
        let id = name.parse().ok()?;
        Some((self.sources.iter().find(|source| source.scope.contains(&id))?, id))
    }

    fn view(&self, source: &Source, id: &ReleaseId) -> Option<Result<ReleaseView, String>> {
        let records = match source.shared.store.records(id) {
            Ok(records) => Some(records).filter(exists)?,
            Err(why) => {
                return source.shared.store.is_listed().then(|| Err(format!("{id}: {why}")));
            }
        };
        let snapshot = self.state.snapshots.lock().get(id).cloned();
        let controller = self.state.leases.controller(id);
        Some(Ok(ReleaseView::new(id, records, snapshot, controller, source.has_manifests)))
    }

    /// Every release by name, or why one cannot be read.
    pub fn all(&self) -> Vec<Result<ReleaseView, String>> {
        let ids = self.sources.iter().flat_map(|source| {
            source.shared.store.releases().into_iter().map(move |id| (source, id))
        });
        let mut ids = Vec::from_iter(ids);
        ids.sort_by(|(_, a), (_, b)| a.cmp(b));
        ids.iter().filter_map(|(source, id)| self.view(source, id)).collect()
    }

    /// `None` if there is no such release, as far as the user may see.
    pub fn release(&self, name: &str) -> Option<Result<ReleaseView, String>> {
        self.find(name).and_then(|(source, id)| self.view(source, &id))
    }

    /// An inspector of the causes and the Pods of one release, which are read only while someone looks
    /// at them.
    pub fn inspector(&self, name: &str) -> Option<Inspector> {
        self.find(name).map(|(source, _)| Inspector::new(&source.shared))
    }

    /// See [`Releases::diff`].
    pub async fn diff(&self, name: &str, from: i64, to: i64) -> Result<Vec<Difference>, Error> {
        self.releases.diff(name, from, to).await
    }

    /// Like [`Releases::plan_waiting`], with no dry run.
    pub async fn plan_waiting(&self, name: &str) -> Result<Preview, Error> {
        let mut session = self.releases.open(name, ALL_RECORDS).await?;
        session.makes_dry_runs = false;
        plan::waiting(&mut session).await
    }
}

/// Bundles alone make no release.
fn exists(records: &Records) -> bool {
    records.deployment.is_some() || !records.sets.is_empty()
}

/// Signals the changes that no event of a release announces: of the watches' health, the Leases and the
/// first lists.
async fn tick(state: Arc<MonitorState>, stores: Vec<Arc<Store>>) {
    let mut last = None;
    loop {
        let current = (
            state.health.problems(),
            state.leases.held(),
            stores.iter().all(|store| store.is_listed()),
        );
        if last.as_ref() != Some(&current) {
            state.changes.send_replace(());
        }
        last = Some(current);
        tokio::time::sleep(TICK).await;
    }
}
