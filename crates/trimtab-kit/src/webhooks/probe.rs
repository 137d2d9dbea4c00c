//! How a test learns that the API server has taken up its webhooks' configurations, which no status says.
//!
//! Each configuration gets one more webhook, for ConfigMaps with a label that only the probe has. The
//! mutating one marks the probe, and the validating one refuses it if it is marked.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use serde_json::json;

use super::{
    Request,
    admission::{Hook, Purpose},
};
use crate::{api::Collection, manager::Watched};

const LABEL: &str = "trimtab.dev/probe";
const ANSWER: &str = "both webhooks have answered the probe";

pub(super) fn hooks() -> [Hook; 2] {
    let mark = async |request: Request<ConfigMap>| {
        Ok(ConfigMap { immutable: Some(true), ..request.object })
    };
    let refuse = async |request: Request<ConfigMap>| match request.object.immutable {
        Some(_) => Err(ANSWER.into()),
        None => Ok(()),
    };
    let kind = Watched::of::<ConfigMap>;
    [Hook::mutating(kind(), mark), Hook::validating(Purpose::Validate, kind(), refuse)].map(
        |mut hook| {
            hook.only_with_label = Some(LABEL);
            hook
        },
    )
}

/// Whether both configurations are in use. An error is what the API server has said instead.
pub(crate) async fn answer(client: &Client) -> Result<(), String> {
    let probe = json!({"metadata": {"name": "webhook-probe", "labels": {LABEL: ""}}});
    // No webhook of the author's for ConfigMaps is called there.
    match Collection::of::<ConfigMap>(Some("kube-system"))
        .create(&probe)
        .dry_run()
        .send(client)
        .await
    {
        Err(error) if error.to_string().contains(ANSWER) => Ok(()),
        Err(error) => Err(error.to_string()),
        Ok(_) => Err("the API server has not called the webhooks".to_owned()),
    }
}
