//! Installing trimtab's CRDs where they are missing or old, and tidying up after them.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use trimtab_kit::api::{Collection, Query};
use trimtab_object::{json::Fields, key::GroupKind, kinds::schema};

use super::{ApiScope, Doing, Error, Listener, Progress, Releases, Session, intent::Intent};
use crate::{
    driver,
    names::RECORD_MANAGER,
    records::{Record, Records, guard_probe},
};

const PATIENCE: Duration = Duration::from_secs(60);
/// How long the API server may take to use a CRD that has just been upgraded.
const UPGRADE_PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);
pub(super) const SET_UP: &str =
    "Ask an administrator to run, once: trimtab install --no-controller";
const UPGRADE: &str = "An administrator upgrades them with: trimtab crds | kubectl apply --server-side --force-conflicts -f -";

/// Whether applying the CRD `new` over `live` would drop a field, so that `live` is the newer one.
/// The schemas decide, since an older trimtab would leave any version mark as it found it.
pub fn is_downgrade(live: &Value, new: &Value) -> bool {
    !schema::narrowings(live, new).is_empty()
}

/// How a cluster's CRD stands to this program's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Installed {
    /// It has every field that this program knows.
    Current,
    Upgraded,
    /// The user may not read it.
    Unknown,
    /// It lacks a field, and the user may not change it, or it also has one that this program lacks.
    Outdated,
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
    /// Makes sure that the cluster can store all of the intended deployment.
    pub(super) async fn set_up(
        &self,
        records: &Records,
        intent: &Intent,
        listen: Listener<'_>,
    ) -> Result<(), Error> {
        let is_new = records.deployment.is_none();
        let installed = match self.crds.as_ref().filter(|_| self.id.namespace().is_none()) {
            Some(known) => *known.get_or_try_init(|| self.ensure_crds(is_new)).await?,
            None => self.ensure_crds(is_new).await?,
        };
        let is_stored =
            records.deployment.as_ref().is_some_and(|it| it.record.spec.guard_data.is_some());
        let patience =
            if installed == Installed::Outdated { Duration::ZERO } else { UPGRADE_PATIENCE };
        if intent.deployment.spec.guard_data == Some(true)
            && !is_stored
            && !self.keeps_guard(is_new, patience).await?
        {
            return Err(Error::Refused(vec![format!(
                "the cluster's trimtab CRDs are older than this command, and would drop guardData. {UPGRADE}"
            )]));
        }
        match installed {
            Installed::Upgraded => listen(Progress::Note(
                "trimtab's CRDs were older than this command, and are upgraded",
            )),
            Installed::Outdated => listen(Progress::Warning(&format!(
                "the cluster's trimtab CRDs are older than this command, so statuses lack some fields. {UPGRADE}"
            ))),
            Installed::Current | Installed::Unknown => {}
        }
        Ok(())
    }

    async fn ensure_crds(&self, is_new: bool) -> Result<Installed, Error> {
        let (client, scope) = (&self.shared.client, self.id.scope());
        // A team may not read CRDs, but discovery shows that they are there.
        if scope == ApiScope::Namespaced {
            let catalog = self.catalog().await?;
            let is_served = |record: Record| {
                let resource = record.resource(scope);
                catalog.get(&GroupKind::new(&resource.group, &resource.kind)).is_some()
            };
            if is_served(Record::Deployment) && is_served(Record::Set) {
                return Ok(Installed::Unknown);
            }
        }
        let crds = crate::api::crds_of(scope).map(|crd| ensure_crd(client, crd, is_new));
        match futures::future::try_join_all(crds).await {
            Err(Error::Request(_, error)) if error.is_forbidden() => {
                Err(Error::Refused(vec![format!(
                    "trimtab's CRDs are missing, and you may not install them. {SET_UP}"
                )]))
            }
            crds => Ok(crds?.into_iter().max().unwrap_or(Installed::Current)),
        }
    }

    /// Whether a dry run shows that the server would store `guardData`.
    async fn keeps_guard(&self, is_new: bool, patience: Duration) -> Result<bool, Error> {
        let probe = guard_probe(&self.id, !is_new);
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            let stored: Value = match probe.clone().send(&self.shared.client).await {
                Err(error) if error.code() == Some(500) => Value::Null,
                reply => {
                    reply.and_then(|it| it.json()).doing("check that guardData can be stored")?
                }
            };
            let is_kept = *stored.at("spec.guardData") == true;
            if is_kept || deadline <= tokio::time::Instant::now() {
                return Ok(is_kept);
            }
            tokio::time::sleep(POLL * 10).await;
        }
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
