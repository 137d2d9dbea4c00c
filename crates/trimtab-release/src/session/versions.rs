//! The one refusal to write to a cluster whose controller or CRDs are older than this program.
//!
//! An older controller would not guard what this program expects it to, and an older CRD would drop
//! fields without a word. `install`, and the calls that only read, do not come here.

use kube::Client;
use serde_json::{Value, json};
use trimtab_client::api::Call;
use trimtab_object::json::Fields;
use trimtab_rollout::api;

use crate::{ApiScope, Controller, Error, Session, apply::setup::CrdCheck};

pub(crate) fn outdated_crds() -> Error {
    Error::Refused(vec![
        "the cluster's trimtab CRDs are older than this command, and you may not upgrade them. An administrator does that with: trimtab install --image IMAGE, or with no controller: trimtab install --no-controller".to_owned(),
    ])
}

impl Session {
    /// Why nothing may be written, if the controller that leads is older than this program.
    pub(crate) fn outdated_controller(&self) -> Option<String> {
        let home = self.lease_namespace.as_ref();
        let flag = home.map(|name| format!(" -n {name}")).unwrap_or_default();
        (self.controller == Controller::Outdated).then(|| {
            format!(
                "the controller that runs is older than this command. Upgrade it first: trimtab install --image IMAGE{flag}"
            )
        })
    }

    /// Refuses if the controller is outdated, or if the release is stored already and the CRDs are
    /// outdated. Older CRDs are upgraded instead if the user may do that.
    pub(crate) async fn refuse_outdated(&self) -> Result<(), Error> {
        self.refuse_outdated_controller()?;
        if self.found.deployment.is_some() || !self.found.sets.is_empty() {
            self.ensure_current_crds(CrdCheck::Schemas).await?;
        }
        Ok(())
    }

    pub(crate) fn refuse_outdated_controller(&self) -> Result<(), Error> {
        self.outdated_controller().map_or(Ok(()), |why| Err(Error::Refused(vec![why])))
    }
}

/// Whether the schemas that the server publishes lack a field of this program's CRDs. Everyone may read
/// the schemas, while a team may not read the CRDs. `None` if the server publishes none.
pub(crate) async fn are_schemas_outdated(client: &Client, scope: ApiScope) -> Option<bool> {
    let reply = Call::get("/openapi/v3/apis/trimtab.dev/v1alpha1").send(client).await.ok()?;
    let published = reply.json::<Value>().ok()?;
    let mut is_outdated = false;
    for crd in api::crds_of(scope) {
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
