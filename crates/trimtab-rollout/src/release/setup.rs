//! Installing trimtab's CRDs and its namespace where they are missing.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use trimtab_kit::api::{self, Collection};

use super::{Doing, Error};
use crate::{SYSTEM_NAMESPACE, json::Fields, names::RECORD_MANAGER};

const PATIENCE: Duration = Duration::from_secs(60);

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
    let (crds, name) = (Collection::of::<CustomResourceDefinition>(None), crd.name_any());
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
