//! Installing trimtab's CRDs where they are missing or old.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use trimtab_client::api::{Call, Collection};
use trimtab_object::{delay::Delay, json::Fields, key::GroupKind, kinds::schema};
use trimtab_rollout::{identity::ApiScope, names::RECORD_MANAGER, records::Record};

use super::Session;
use crate::call::{Doing, Error, Listener, Progress};

const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);
pub(crate) const SET_UP: &str =
    "Ask an administrator to run, once: trimtab install --no-controller";

/// Whether applying the CRD `new` over `live` would drop a field, so that `live` is the newer one.
/// The schemas decide, since an older trimtab would leave any version mark as it found it.
pub fn is_downgrade(live: &Value, new: &Value) -> bool {
    !schema::narrowings(live, new).is_empty()
}

/// How a CRD in the cluster compares with this program's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CrdState {
    /// The CRD has every field that this program knows.
    Current,
    Upgraded,
    /// The user may not read the CRD. Only the schema that the server publishes can tell.
    Unknown,
    /// The CRD lacks a field and cannot be upgraded: the user may not change it, or it also has a field
    /// that this program lacks.
    Outdated,
}

/// The state of the CRDs of each scope, once it has been checked.
#[derive(Default)]
pub(crate) struct KnownCrds {
    cluster: OnceCell<CrdState>,
    namespaced: OnceCell<CrdState>,
}

/// What a call reads first to find out the state of the CRDs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CrdCheck {
    /// The CRDs themselves, which are installed if they are missing.
    Crds,
    /// The published schemas. The CRDs are left alone unless those show that they are older.
    Schemas,
}

/// Makes sure that the cluster can store all of a deployment.
pub(crate) async fn set_up(session: &Session, listen: Listener<'_>) -> Result<(), Error> {
    // A team may not read CRDs, but discovery shows that they are there.
    let check = match session.id.scope() {
        ApiScope::Namespaced if are_kinds_served(session).await? => CrdCheck::Schemas,
        _ => CrdCheck::Crds,
    };
    if known_state(session, check).await? == CrdState::Upgraded {
        listen(Progress::Note("trimtab's CRDs were older than this command, and are upgraded"));
    }
    ensure_current(session, check).await
}

pub(crate) async fn ensure_current(session: &Session, check: CrdCheck) -> Result<(), Error> {
    match known_state(session, check).await? {
        CrdState::Outdated => Err(outdated_crds()),
        CrdState::Current | CrdState::Upgraded | CrdState::Unknown => Ok(()),
    }
}

async fn are_kinds_served(session: &Session) -> Result<bool, Error> {
    let catalog = session.catalog().await?;
    Ok([Record::Deployment, Record::Set].into_iter().all(|record| {
        let resource = record.resource(session.id.scope());
        catalog.get(&GroupKind::new(&resource.group, &resource.kind)).is_some()
    }))
}

async fn known_state(session: &Session, check: CrdCheck) -> Result<CrdState, Error> {
    let known = match session.id.scope() {
        ApiScope::Cluster => &session.crds.cluster,
        ApiScope::Namespaced => &session.crds.namespaced,
    };
    known.get_or_try_init(|| ensure_crds(session, check)).await.copied()
}

async fn ensure_crds(session: &Session, check: CrdCheck) -> Result<CrdState, Error> {
    let (client, scope) = (&session.shared.client, session.id.scope());
    let seem_outdated = async || are_schemas_outdated(client, scope).await == Some(true);
    if check == CrdCheck::Schemas && !seem_outdated().await {
        return Ok(CrdState::Current);
    }
    let may_be_missing = check == CrdCheck::Crds && session.found.deployment.is_none();
    let crds =
        trimtab_rollout::api::crds_of(scope).map(|crd| ensure_crd(client, crd, may_be_missing));
    let installed = match futures::future::try_join_all(crds).await {
        Err(Error::Request(_, error)) if error.is_forbidden() => {
            return Err(Error::Refused(vec![format!(
                "trimtab's CRDs are missing, and you may not install them. {SET_UP}"
            )]));
        }
        crds => crds?.into_iter().max().unwrap_or(CrdState::Current),
    };
    match installed {
        CrdState::Unknown if seem_outdated().await => return Ok(CrdState::Outdated),
        // Until the server uses the new schemas, it would drop the new fields.
        CrdState::Upgraded => {
            let is_in_use = async {
                while seem_outdated().await {
                    tokio::time::sleep(POLL * 10).await;
                }
            };
            drop(tokio::time::timeout(Delay::CrdUpgrade.length(), is_in_use).await);
        }
        CrdState::Current | CrdState::Unknown | CrdState::Outdated => {}
    }
    Ok(installed)
}

/// Installs or upgrades one CRD, and waits until it is established. `may_be_missing` is whether no
/// stored deployment proves the CRD to be installed: only then is it an error that the CRD may not be
/// read.
async fn ensure_crd(
    client: &Client,
    crd: CustomResourceDefinition,
    may_be_missing: bool,
) -> Result<CrdState, Error> {
    let crds = Collection::of::<CustomResourceDefinition>(None);
    let name = crd.name_any();
    let mut crd = json!(crd);
    let established = async {
        loop {
            let live: Option<Value> = match crds.get(&name).send_opt(client).await {
                Err(error) if error.is_forbidden() && !may_be_missing => {
                    return Ok(Some(CrdState::Unknown));
                }
                reply => reply?.map(|reply| reply.json()).transpose()?,
            };
            let apply =
                |crd: &Value| crds.apply(&name, RECORD_MANAGER, crd).metadata_only().send(client);
            match live {
                None => drop(apply(&crd).await?),
                Some(live) if !live.at("metadata.deletionTimestamp").is_null() => return Ok(None),
                Some(live) if live.condition("Established")["status"] != "True" => {
                    tokio::time::sleep(POLL).await
                }
                Some(live) if !is_downgrade(&crd, &live) => return Ok(Some(CrdState::Current)),
                Some(live) if is_downgrade(&live, &crd) => return Ok(Some(CrdState::Outdated)),
                Some(live) => {
                    // A newer trimtab may be upgrading it at this moment.
                    crd["metadata"]["resourceVersion"] =
                        live.at("metadata.resourceVersion").clone();
                    match apply(&crd).await {
                        Err(error) if error.is_conflict() => {}
                        Err(error) if error.is_forbidden() => return Ok(Some(CrdState::Outdated)),
                        reply => return reply.map(|_| Some(CrdState::Upgraded)),
                    }
                }
            }
        }
    };
    match tokio::time::timeout(ESTABLISH_TIMEOUT, established)
        .await
        .map(|result| result.doing(format!("install the CRD {name}")))
    {
        Ok(Ok(Some(installed))) => Ok(installed),
        Ok(Ok(None)) => Err(Error::Refused(vec![format!(
            "the CRD {name} is being deleted. If that hangs, `trimtab run` lets it finish, and keeps every object"
        )])),
        Ok(Err(error)) => Err(error),
        Err(_) => Err(Error::Refused(vec![format!("the CRD {name} is not established")])),
    }
}

fn outdated_crds() -> Error {
    Error::Refused(vec![
        "the cluster's trimtab CRDs are older than this command, and you may not upgrade them. An administrator does that with: trimtab install --image IMAGE, or with no controller: trimtab install --no-controller".to_owned(),
    ])
}

/// Whether the schemas that the server publishes lack a field of this program's CRDs. Everyone may read
/// the schemas, while a team may not read the CRDs. `None` if the server publishes none.
async fn are_schemas_outdated(client: &Client, scope: ApiScope) -> Option<bool> {
    let reply = Call::get("/openapi/v3/apis/trimtab.dev/v1alpha1").send(client).await.ok()?;
    let published = reply.json::<Value>().ok()?;
    let mut is_outdated = false;
    for crd in trimtab_rollout::api::crds_of(scope) {
        let name = format!("dev.trimtab.v1alpha1.{}", crd.spec.names.kind);
        let theirs = published.at("components.schemas").get(name)?;
        let ours = json!(crd.spec.versions.first()?.schema);
        let ours = &ours["openAPIV3Schema"]["properties"];
        let lacks = |part| lacks_field(&theirs["properties"][part], &ours[part]);
        is_outdated |= lacks("spec") || lacks("status");
    }
    Some(is_outdated)
}

fn lacks_field(theirs: &Value, ours: &Value) -> bool {
    let mut fields = ours["properties"].as_object().into_iter().flatten();
    fields.any(|(name, ours)| {
        theirs["properties"].get(name).is_none_or(|theirs| lacks_field(theirs, ours))
    }) || ours.get("items").is_some_and(|ours| lacks_field(&theirs["items"], ours))
}
