//! Installing trimtab's CRDs and its namespace where they are missing, and tidying up after them.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, ResourceExt, core::PartialObjectMeta};
use serde_json::{Value, json};
use trimtab_kit::api::{self, Collection, MetadataPatch, Query};

use super::{Doing, Error, Releases};
use crate::{
    SYSTEM_NAMESPACE,
    driver::collection,
    json::Fields,
    names::{RECORD_MANAGER, stored},
    planner::Record,
};

const PATIENCE: Duration = Duration::from_secs(60);

impl Releases {
    /// Deletes every bundle and witness. It is for once the CRDs are gone, and refuses before that.
    pub async fn remove_leftovers(&self) -> Result<(), Error> {
        let client = &self.client;
        let sets = Query::new(collection(Record::Set, None)).metadata_only();
        if !sets.list(client).await.is_err_and(|it| it.is_not_found()) {
            return Err(Error::Refused(vec!["revisions may still need their bundles".to_owned()]));
        }
        let bundles = Query::new(collection(Record::Bundle, None))
            .fields(format!("type={}", stored::BUNDLE_TYPE))
            .labels(stored::BUNDLE_OF);
        let witnesses = Query::new(collection(Record::Witness, None)).labels(stored::WITNESS_OF);
        let remove = async {
            for (record, query) in [(Record::Bundle, bundles), (Record::Witness, witnesses)] {
                for object in query.metadata_only().list(client).await?.0 {
                    let (object, name) =
                        (object.decode::<PartialObjectMeta>()?, &object.head().name);
                    let records = collection(record, object.metadata.namespace.as_deref());
                    if let Some(patch) = MetadataPatch::new(&object.metadata)
                        .finalizer(stored::BUNDLE_FINALIZER, false)
                        .json()
                    {
                        records.merge(name, &patch).metadata_only().send_opt(client).await?;
                    }
                    records.delete(name, &json!({})).send_opt(client).await?;
                }
            }
            Ok(())
        };
        remove.await.doing("delete the bundles")
    }
}

pub(super) async fn ensure(client: &Client) -> Result<(), Error> {
    let crds = futures::future::try_join_all(
        crate::api::crds().into_iter().map(|crd| ensure_crd(client, crd)),
    );
    let namespace = async {
        api::ensure_namespace(client, SYSTEM_NAMESPACE)
            .await
            .doing(format!("create {SYSTEM_NAMESPACE}"))
    };
    futures::try_join!(crds, namespace).map(drop)
}

async fn ensure_crd(client: &Client, crd: CustomResourceDefinition) -> Result<(), Error> {
    let crds = Collection::of::<CustomResourceDefinition>(None);
    let name = crd.name_any();
    let established = async {
        loop {
            let live: Option<Value> =
                crds.get(&name).send_opt(client).await?.map(|it| it.json()).transpose()?;
            match live {
                None => drop(
                    crds.apply(&name, RECORD_MANAGER, &json!(crd))
                        .metadata_only()
                        .send(client)
                        .await?,
                ),
                Some(live) if !live.at("metadata.deletionTimestamp").is_null() => return Ok(false),
                Some(live) if live.condition("Established")["status"] == "True" => return Ok(true),
                Some(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    match tokio::time::timeout(PATIENCE, established)
        .await
        .map(|it| it.doing(format!("install the CRD {name}")))
    {
        Ok(Ok(true)) => Ok(()),
        Ok(Ok(false)) => Err(Error::Refused(vec![format!(
            "the CRD {name} is being deleted. If that hangs, `trimtab run` lets it finish, and keeps every object"
        )])),
        Ok(Err(error)) => Err(error),
        Err(_) => Err(Error::Refused(vec![format!("the CRD {name} is not established")])),
    }
}
