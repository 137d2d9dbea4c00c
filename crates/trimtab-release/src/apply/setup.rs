//! Installing trimtab's CRDs where they are missing or old, and tidying up after them.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use trimtab_client::api::{Collection, Query};
use trimtab_driver as driver;
use trimtab_driver::RecordCollections;
use trimtab_object::{json::Fields, key::GroupKind, kinds::schema};
use trimtab_rollout::{names::RECORD_MANAGER, records::Record};

use crate::{ApiScope, Doing, Error, Listener, Progress, Releases, Session, session::versions};

const PATIENCE: Duration = Duration::from_secs(60);
/// How long the API server may take to use a CRD that has just been upgraded.
const UPGRADE_PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);
pub(crate) const SET_UP: &str =
    "Ask an administrator to run, once: trimtab install --no-controller";

/// Whether applying the CRD `new` over `live` would drop a field, so that `live` is the newer one.
/// The schemas decide, since an older trimtab would leave any version mark as it found it.
pub fn is_downgrade(live: &Value, new: &Value) -> bool {
    !schema::narrowings(live, new).is_empty()
}

/// How a cluster's CRD stands to this program's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Installed {
    /// It has every field that this program knows.
    Current,
    Upgraded,
    /// The user may not read it. Only the schema that the server publishes can tell.
    Unknown,
    /// It lacks a field, and the user may not change it, or it also has one that this program lacks.
    Outdated,
}

/// How the CRDs of each scope stand, once that has been found out.
#[derive(Default)]
pub(crate) struct KnownCrds {
    cluster: OnceCell<Installed>,
    namespaced: OnceCell<Installed>,
}

/// What a call looks at first, to tell how the CRDs stand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evidence {
    /// The CRDs themselves, which are installed if they are missing.
    Crds,
    /// The published schemas. The CRDs are left alone unless those show that they are older.
    Schemas,
}

impl Releases {
    /// Deletes every bundle and witness. It is for once the CRDs are gone, and refuses before that.
    pub async fn remove_leftovers(&self) -> Result<(), Error> {
        let client = &self.client;
        for scope in ApiScope::BOTH {
            let sets = Query::new(Record::Set.collection(scope, None)).metadata_only();
            if !sets.list(client).await.is_err_and(|it| it.is_not_found()) {
                let why = "revisions may still need their bundles";
                return Err(Error::Refused(vec![why.to_owned()]));
            }
        }
        driver::remove_leftovers(client).await.doing("delete the bundles")
    }
}

impl Session {
    /// Makes sure that the cluster can store all of a deployment.
    pub(crate) async fn set_up(&self, listen: Listener<'_>) -> Result<(), Error> {
        // A team may not read CRDs, but discovery shows that they are there.
        let evidence = match self.id.scope() {
            ApiScope::Namespaced if self.are_kinds_served().await? => Evidence::Schemas,
            _ => Evidence::Crds,
        };
        if self.find_crds(evidence).await? == Installed::Upgraded {
            listen(Progress::Note("trimtab's CRDs were older than this command, and are upgraded"));
        }
        self.ensure_current_crds(evidence).await
    }

    pub(crate) async fn ensure_current_crds(&self, evidence: Evidence) -> Result<(), Error> {
        match self.find_crds(evidence).await? {
            Installed::Outdated => Err(versions::outdated_crds()),
            Installed::Current | Installed::Upgraded | Installed::Unknown => Ok(()),
        }
    }

    async fn are_kinds_served(&self) -> Result<bool, Error> {
        let catalog = self.catalog().await?;
        Ok([Record::Deployment, Record::Set].into_iter().all(|record| {
            let resource = record.resource(self.id.scope());
            catalog.get(&GroupKind::new(&resource.group, &resource.kind)).is_some()
        }))
    }

    async fn find_crds(&self, evidence: Evidence) -> Result<Installed, Error> {
        let known = match self.id.scope() {
            ApiScope::Cluster => &self.crds.cluster,
            ApiScope::Namespaced => &self.crds.namespaced,
        };
        known.get_or_try_init(|| self.ensure_crds(evidence)).await.copied()
    }

    async fn ensure_crds(&self, evidence: Evidence) -> Result<Installed, Error> {
        let (client, scope) = (&self.shared.client, self.id.scope());
        let seem_outdated =
            async || versions::are_schemas_outdated(client, scope).await == Some(true);
        if evidence == Evidence::Schemas && !seem_outdated().await {
            return Ok(Installed::Current);
        }
        let is_needed = evidence == Evidence::Crds && self.found.deployment.is_none();
        let crds =
            trimtab_rollout::api::crds_of(scope).map(|crd| ensure_crd(client, crd, is_needed));
        let installed = match futures::future::try_join_all(crds).await {
            Err(Error::Request(_, error)) if error.is_forbidden() => {
                return Err(Error::Refused(vec![format!(
                    "trimtab's CRDs are missing, and you may not install them. {SET_UP}"
                )]));
            }
            crds => crds?.into_iter().max().unwrap_or(Installed::Current),
        };
        match installed {
            Installed::Unknown if seem_outdated().await => return Ok(Installed::Outdated),
            // Until the server uses the new schemas, it would drop the new fields.
            Installed::Upgraded => {
                let is_in_use = async {
                    while seem_outdated().await {
                        tokio::time::sleep(POLL * 10).await;
                    }
                };
                drop(tokio::time::timeout(UPGRADE_PATIENCE, is_in_use).await);
            }
            Installed::Current | Installed::Unknown | Installed::Outdated => {}
        }
        Ok(installed)
    }
}

/// `is_needed` is whether no deployment shows that it is installed.
async fn ensure_crd(
    client: &Client,
    crd: CustomResourceDefinition,
    is_needed: bool,
) -> Result<Installed, Error> {
    let crds = Collection::of::<CustomResourceDefinition>(None);
    let name = crd.name_any();
    let mut crd = json!(crd);
    let established = async {
        loop {
            let live: Option<Value> = match crds.get(&name).send_opt(client).await {
                Err(error) if error.is_forbidden() && !is_needed => {
                    return Ok(Some(Installed::Unknown));
                }
                reply => reply?.map(|it| it.json()).transpose()?,
            };
            let apply =
                |crd: &Value| crds.apply(&name, RECORD_MANAGER, crd).metadata_only().send(client);
            match live {
                None => drop(apply(&crd).await?),
                Some(live) if !live.at("metadata.deletionTimestamp").is_null() => return Ok(None),
                Some(live) if live.condition("Established")["status"] != "True" => {
                    tokio::time::sleep(POLL).await
                }
                Some(live) if !is_downgrade(&crd, &live) => return Ok(Some(Installed::Current)),
                Some(live) if is_downgrade(&live, &crd) => return Ok(Some(Installed::Outdated)),
                Some(live) => {
                    // A newer trimtab may be upgrading it at this moment.
                    crd["metadata"]["resourceVersion"] =
                        live.at("metadata.resourceVersion").clone();
                    match apply(&crd).await {
                        Err(error) if error.is_conflict() => {}
                        Err(error) if error.is_forbidden() => return Ok(Some(Installed::Outdated)),
                        reply => return reply.map(|_| Some(Installed::Upgraded)),
                    }
                }
            }
        }
    };
    match tokio::time::timeout(PATIENCE, established)
        .await
        .map(|it| it.doing(format!("install the CRD {name}")))
    {
        Ok(Ok(Some(installed))) => Ok(installed),
        Ok(Ok(None)) => Err(Error::Refused(vec![format!(
            "the CRD {name} is being deleted. If that hangs, `trimtab run` lets it finish, and keeps every object"
        )])),
        Ok(Err(error)) => Err(error),
        Err(_) => Err(Error::Refused(vec![format!("the CRD {name} is not established")])),
    }
}
