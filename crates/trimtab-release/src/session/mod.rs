//! Opening one release for a call. A [`Session`] holds the release's records and knows who leads.
//!
//! - `resolve` decides which release a name and a namespace mean.
//! - `watches` keeps the cached records current, for one call or for many.
//! - `leader` finds out whether a controller serves the release.
//! - `versions` refuses to write where the controller or the CRDs are older than this program.
//! - `limit` bounds the time that the call may take.

pub(crate) mod leader;
pub(crate) mod limit;
pub(crate) mod resolve;
pub(crate) mod versions;
pub(crate) mod watches;

use std::sync::Arc;

use trimtab_client::{api, lease::Lease};
use trimtab_driver::{Bookkeeper, Loader, Scope, Shared, Surroundings};
use trimtab_object::{catalog::Catalog, names::SYSTEM_NAMESPACE};
use trimtab_rollout::{
    identity::{ApiScope, ReleaseId},
    planner::Actor,
    records::{Record, Records},
};

use self::watches::{Subscription, Watches};
use crate::{Controller, Doing, Error, Limit, Releases, apply::setup::KnownCrds};

/// One release, for the length of a call.
pub(crate) struct Session {
    pub(crate) id: ReleaseId,
    pub(crate) shared: Arc<Shared>,
    pub(crate) watches: Subscription,
    pub(crate) loader: Loader,
    /// Who held the Lease when the call began. For a namespaced release, the Lease is read only if a
    /// service account is named.
    pub(crate) controller: Controller,
    /// The Lease that `controller` was read from.
    pub(crate) lease: Lease,
    /// The namespace of `lease`, if it belongs to a team's own controller.
    pub(crate) lease_namespace: Option<String>,
    /// The records as they were when the call began.
    pub(crate) found: Records,
    /// Whether plans note the live values that they rest on, as a saved plan needs.
    pub(crate) notes_basis: bool,
    /// Whether plans are checked with dry runs, which count as writes in an audit log.
    pub(crate) makes_dry_runs: bool,
    pub(crate) surroundings: Arc<Surroundings>,
    pub(crate) crds: Arc<KnownCrds>,
}

impl Releases {
    pub(crate) fn shared(&self, scope: Scope) -> Shared {
        let actor = Actor::Command { version: self.version };
        Shared::new(
            self.client.clone(),
            Arc::clone(&self.discovery),
            scope,
            actor,
            "command-line",
            &api::Health::default(),
        )
    }

    /// The watches that calls share for the releases of one namespace, or for the cluster-wide ones.
    fn common_watches(&self, namespace: Option<&str>) -> Option<Arc<Watches>> {
        let namespace = namespace.map(str::to_owned);
        let scope = namespace
            .clone()
            .map_or(Scope::Cluster, |namespace| Scope::Namespaced(Some(namespace)));
        let mut all = self.watches.as_ref()?.lock();
        Some(Arc::clone(all.entry(namespace).or_insert_with(|| Watches::new(self.shared(scope)))))
    }

    /// A copy for many calls at once. It reads all cluster-wide records once, and from then on the calls
    /// rely on the watches, as a controller does. If the user may not read all those records, calls on
    /// cluster-wide releases share no watches.
    pub async fn for_many(&self) -> Result<Self, Error> {
        let many = Self { known_controller: None, crds: Some(Arc::default()), ..self.clone() }
            .share_watches();
        let Some(watches) = many.common_watches(None) else { return Ok(many) };
        let (shared, lease) = (watches.shared(), leader::lease(&self.client, None));
        let read = shared.store.read_once(&Scope::Cluster, ALL_RECORDS);
        match futures::join!(read, Controller::holding(&lease)) {
            (Ok(()), controller) => Ok(Self { known_controller: Some(controller), ..many }),
            (Err(error), _) if error.is_forbidden() => {
                many.watches.iter().for_each(|all| drop(all.lock().insert(None, watches.closed())));
                Ok(many)
            }
            (Err(error), _) => Err(error).doing("read the releases"),
        }
    }

    /// Reads these records of a release, which need not exist.
    pub(crate) async fn open(&self, name: &str, records: &[Record]) -> Result<Session, Error> {
        self.open_with_home(name, records, None).await
    }

    /// Reads all the records of a release, for a call that goes on to write.
    pub(crate) async fn open_within(&self, name: &str, limit: Limit) -> Result<Session, Error> {
        let opening = async {
            let session = self.open(name, ALL_RECORDS).await?;
            session.refuse_outdated().await.map(|()| session)
        };
        limit.bound(&self.client, READING, opening).await
    }

    /// Like [`open`](Self::open). `home` is the namespace of the bundles that the caller is about to
    /// store.
    pub(crate) async fn open_with_home(
        &self,
        name: &str,
        records: &[Record],
        home: Option<&str>,
    ) -> Result<Session, Error> {
        let id: ReleaseId = name.parse().map_err(Error::NotFound)?;
        let common = self.common_watches(id.namespace()).and_then(|watches| watches.subscribe(&id));
        let is_alone = common.is_none();
        let watches =
            common.unwrap_or_else(|| Subscription::alone(self.shared(Scope::One(id.clone())), &id));
        let (shared, loader) = (watches.shared(), Loader::default());
        let session = Session {
            id,
            shared,
            watches,
            loader,
            controller: Controller::Absent,
            lease: leader::lease(&self.client, None),
            lease_namespace: None,
            found: Records::default(),
            notes_basis: false,
            makes_dry_runs: true,
            surroundings: Arc::clone(&self.surroundings),
            crds: self.crds.clone().unwrap_or_default(),
        };
        let known_controller =
            self.known_controller.filter(|_| !is_alone && session.id.namespace().is_none());
        if let Some(controller) = known_controller {
            return Ok(Session { controller, found: session.records()?, ..session });
        }
        let read = async {
            if is_alone && session.id.namespace().is_none() {
                session.read_with_home(records, home).await
            } else {
                session.read(records).await.doing(format!("read the release {name}"))
            }
        };
        let holding = async {
            match session.id.scope() {
                ApiScope::Cluster => Controller::holding(&session.lease).await,
                ApiScope::Namespaced => Controller::Absent,
            }
        };
        let (read, controller) = futures::join!(read, holding);
        read?;
        let found = session.records().unwrap_or_default();
        let mut session = Session { controller, found, ..session };
        if session.id.namespace().is_some() && session.found_account() {
            session.find_controller().await;
        }
        Ok(session)
    }
}

/// What to tell a caller who names no account, if the stored template has one.
pub(crate) fn forgotten_account(records: &Records) -> Option<String> {
    let account = records.live_deployment()?.record.spec.template.spec.service_account.as_ref()?;
    let (namespace, name) = (&account.namespace, &account.name);
    Some(format!(
        "the last revision had --service-account {namespace}/{name}, and this one has none"
    ))
}

pub(crate) const READING: &str = "reading the release";
pub(crate) const ALL_RECORDS: &[Record] =
    &[Record::Deployment, Record::Set, Record::Witness, Record::Bundle];
/// The records that a user can read without the right to read Secrets.
pub(crate) const PUBLIC_RECORDS: &[Record] = &[Record::Deployment, Record::Set];

impl Session {
    /// Whether the release had a service account when the call began.
    pub(crate) fn found_account(&self) -> bool {
        self.found.latest_spec().is_some_and(|spec| spec.service_account.is_some())
    }

    /// Reads these records of the release afresh.
    pub(crate) async fn read(&self, records: &[Record]) -> Result<(), api::Error> {
        self.shared.store.read_once(&Scope::One(self.id.clone()), records).await
    }

    /// Like [`read`](Self::read), and finds the namespace of the bundles, to look only there from now on.
    async fn read_with_home(&self, records: &[Record], home: Option<&str>) -> Result<(), Error> {
        // The revisions say where their bundles are. A good guess saves a round trip.
        let store = &self.shared.store;
        let guess = home.unwrap_or(SYSTEM_NAMESPACE);
        store.set_home(Some(guess));
        let (bundles, others): (Vec<_>, Vec<_>) =
            records.iter().partition(|record| **record == Record::Bundle);
        let (read, mut guessed) = futures::join!(self.read(&others), self.read(&bundles));
        read.doing(format!("read the release {}", self.id))?;
        let known = self.records().unwrap_or_default();
        let template =
            known.deployment.iter().map(|deployment| &deployment.record.spec.template.spec);
        let specs = known.sets.iter().map(|set| &set.spec.content).chain(template);
        let homes: Vec<_> = specs.map(|spec| spec.home()).chain(home).collect();
        let newest = homes.last().copied().unwrap_or(guess);
        let is_only_home = homes.iter().all(|namespace| *namespace == newest);
        if store.set_home(is_only_home.then_some(newest)) {
            guessed = self.read(&bundles).await;
        }
        // A team may not look across namespaces. The controller collects what is elsewhere.
        if guessed.as_ref().is_err_and(api::Error::is_forbidden) && store.set_home(Some(newest)) {
            guessed = self.read(&bundles).await;
        }
        let read = guessed.doing(format!("read the bundles of {}", self.id));
        match (read, forgotten_account(&known).filter(|_| home == Some(SYSTEM_NAMESPACE))) {
            (Err(error), Some(warning)) => Err(Error::Refused(vec![warning, error.to_string()])),
            (read, _) => read,
        }
    }

    pub(crate) fn bookkeeper(&self) -> Bookkeeper {
        Bookkeeper::new(&self.shared, &self.id)
    }

    pub(crate) fn records(&self) -> Result<Records, Error> {
        self.shared
            .store
            .records(&self.id)
            .map_err(|unknown| Error::Refused(vec![unknown.to_string()]))
    }

    /// The records of a release that must exist.
    pub(crate) fn existing(&self) -> Result<Records, Error> {
        let records = self.records()?;
        if records.deployment.is_none() && records.sets.is_empty() {
            let flag = self
                .id
                .namespace()
                .map_or(" -A".to_owned(), |namespace| format!(" -n {namespace}"));
            return Err(Error::NotFound(format!(
                "there is no release {}. `trimtab list{flag}` shows those that exist",
                self.id
            )));
        }
        Ok(records)
    }

    pub(crate) async fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        self.shared.discovery.catalog(None).await.doing("discover the cluster's kinds")
    }
}
