//! Following every release that a user can read, for the web view. Nothing here can write.
//!
//! - `mirror` gives each release a driver that plans on the shared watches, and acts on nothing. So a
//!   view is right with no controller, and an idle cluster costs no request but the watches.
//! - `causes` finds out why the objects that are in a release's way are not ready, and `pods` reads a
//!   workload that someone has opened. `triggers` tells both when to read again.
//! - `leases` follows which controllers run, and `listing` any other collection, such as the syncs.
//! - `view` is one release as a page shows it.
//!
//! This module is public only for the `trimtab` program, and may change in any release.

mod causes;
mod leases;
mod listing;
mod mirror;
mod pods;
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
    api::SyncId,
    identity::ReleaseId,
    names,
    records::{Record, Records},
};

use self::{causes::Findings, leases::Leases, mirror::Snapshot};
pub use self::{
    listing::Listing,
    pods::PodsRead,
    view::{Basis, ObjectView, ReleaseView, Standing, Version},
};
pub use crate::diagnose::{PodEvent, PodReport, Workload};
use crate::{
    call::{Doing, Error},
    diff::Difference,
    leader::Controller,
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
struct MonitorState {
    sources: Vec<Source>,
    /// By release: the mirror's latest plan, or why it has none.
    snapshots: Mutex<HashMap<ReleaseId, Result<Arc<Snapshot>, String>>>,
    findings: Mutex<HashMap<ReleaseId, Findings>>,
    leases: Leases,
    sync_leases: Leases,
    health: Health,
    changes: watch::Sender<()>,
    /// Notified when a kind that was missing may have been installed.
    hints: watch::Sender<()>,
}

/// The releases of one cluster, kept current until it is dropped.
pub struct Monitor {
    releases: Releases,
    state: Arc<MonitorState>,
    /// The namespace that is followed for a user who may not list all.
    home: String,
    limits: Vec<String>,
    tasks: JoinSet<()>,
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
            None => format!("You may not list the releases in {name}. That takes the role view there, once an admin has run trimtab install. To see another namespace, start trimtab ui with -n."),
        });
    }
    let scopes = [(cluster, wide), namespaced]
        .into_iter()
        .filter_map(|(scope, records)| Some((scope, records?)));
    Ok((scopes.collect(), limits))
}

impl MonitorState {
    fn source(&self, id: &ReleaseId) -> Option<&Source> {
        self.sources.iter().find(|source| source.scope.contains(id))
    }

    fn is_loaded(&self) -> bool {
        self.sources.iter().all(|source| source.shared.store.is_listed())
    }

    fn outage(&self) -> Option<String> {
        self.health.problems().into_iter().next()
    }

    fn view(&self, id: &ReleaseId) -> Option<Result<ReleaseView, String>> {
        let source = self.source(id)?;
        let records = match source.shared.store.records(id) {
            Ok(records) => Some(records).filter(exists)?,
            Err(why) => {
                return source.shared.store.is_listed().then(|| Err(format!("{id}: {why}")));
            }
        };
        Some(Ok(ReleaseView::new(self, source, id, records)))
    }

    fn all(&self) -> Vec<Result<ReleaseView, String>> {
        let mut ids =
            Vec::from_iter(self.sources.iter().flat_map(|source| source.shared.store.releases()));
        ids.sort();
        ids.iter().filter_map(|id| self.view(id)).collect()
    }
}

impl Monitor {
    /// Finds out what the user may read, and starts to follow that. Its client refuses every write.
    ///
    /// Someone who may not list the releases of all namespaces gets those of `namespace`, or of their context's.
    pub async fn start(client: Client, namespace: Option<&str>) -> Result<Self, Error> {
        let releases = Releases::new(api::read_only(client), "");
        let client = &releases.client;
        let home = namespace.unwrap_or(client.default_namespace()).to_owned();
        let (scopes, limits) = scopes(client, &home).await?;
        let health = Health::default();
        let source = |(scope, records): (Scope, &'static [Record])| {
            let discovery = Arc::clone(&releases.discovery);
            let shared =
                Shared::viewing(client.clone(), discovery, scope.clone(), records, &health);
            Source {
                scope,
                shared: Arc::new(shared),
                has_manifests: records.contains(&Record::Bundle),
            }
        };
        let state = Arc::new(MonitorState {
            sources: scopes.into_iter().map(source).collect(),
            snapshots: Mutex::default(),
            findings: Mutex::default(),
            leases: Leases::new(names::LEASE),
            sync_leases: Leases::new(names::SYNC_LEASE),
            health,
            changes: watch::Sender::default(),
            hints: watch::Sender::default(),
        });

        let mut tasks = JoinSet::new();
        for Source { shared, has_manifests, .. } in &state.sources {
            tasks.spawn(mirror::supervise(Arc::clone(shared), *has_manifests, Arc::clone(&state)));
        }
        tasks.spawn(causes::follow(client.clone(), Arc::clone(&state)));
        tasks.spawn(leases::follow(client.clone(), home.clone(), Arc::clone(&state)));
        tasks.spawn(tick(Arc::clone(&state)));
        Ok(Self { releases, state, home, limits, tasks })
    }

    /// A client that refuses every write.
    pub fn client(&self) -> &Client {
        &self.releases.client
    }

    /// A receiver that is notified whenever anything here may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.state.changes.subscribe()
    }

    /// Whether the first lists are over. Until then, a release that is not known may exist.
    pub fn is_loaded(&self) -> bool {
        self.state.is_loaded()
    }

    /// Why the monitor's view may be out of date.
    pub fn outage(&self) -> Option<String> {
        self.state.outage()
    }

    /// The releases that the user may not see, as sentences.
    pub fn limits(&self) -> &[String] {
        &self.limits
    }

    /// The namespace of `-n`, or of the user's context.
    pub fn home(&self) -> &str {
        &self.home
    }

    /// Whether the user may list the releases of this namespace, or with `None` the cluster-wide ones.
    pub fn follows(&self, namespace: Option<&str>) -> bool {
        self.state.source(&ReleaseId::new(namespace, "")).is_some()
    }

    /// Whether the user may also read their manifests, which are in Secrets.
    pub fn has_manifests(&self, namespace: Option<&str>) -> bool {
        self.state.source(&ReleaseId::new(namespace, "")).is_some_and(|source| source.has_manifests)
    }

    /// Whether the Lease shows that no controller serves this sync.
    pub fn is_unserved(&self, sync: &SyncId) -> bool {
        self.state.sync_leases.holder(sync.home()) == Controller::Absent
    }

    /// Every release by name, or why one cannot be read.
    pub fn all(&self) -> Vec<Result<ReleaseView, String>> {
        self.state.all()
    }

    /// `None` if there is no such release, as far as the user may see.
    pub fn release(&self, id: &ReleaseId) -> Option<Result<ReleaseView, String>> {
        self.state.view(id)
    }

    /// See [`Releases::diff`].
    pub async fn diff(&self, id: &ReleaseId, from: i64, to: i64) -> Result<Vec<Difference>, Error> {
        self.releases.diff(&id.to_string(), from, to).await
    }

    /// Like [`Releases::plan_waiting`], with no dry run.
    pub async fn plan_waiting(&self, id: &ReleaseId) -> Result<Preview, Error> {
        let mut session = self.releases.open(&id.to_string(), ALL_RECORDS).await?;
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
async fn tick(state: Arc<MonitorState>) {
    let mut last = None;
    loop {
        let leases = [&state.leases, &state.sync_leases].map(Leases::held);
        let current = (state.health.problems(), leases, state.is_loaded());
        if last.as_ref() != Some(&current) {
            state.changes.send_replace(());
            state.hints.send_replace(());
        }
        last = Some(current);
        tokio::time::sleep(TICK).await;
    }
}
