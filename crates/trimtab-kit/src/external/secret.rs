//! Storing what a create has returned only once.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use trimtab_object::{json::Fields, manifest::KeepMark};
use trimtab_plan::{BoxError, Op};

use crate::{Context, Name, api::Collection};

/// An annotation on the Secret: the uid of the resource that it is for.
const STORED_FOR: &str = "trimtab.dev/stored-for";

#[derive(Clone)]
pub(super) struct Unstored {
    pub(super) name: Name,
    pub(super) data: BTreeMap<String, SecretString>,
}

impl Unstored {
    pub(super) fn hide(&self, cx: &Context) {
        self.data.values().for_each(|value| cx.hide(value.expose_secret()));
    }

    /// Writes the Secret. An existing Secret is replaced only if it was stored for this same
    /// resource.
    pub(super) async fn store(&self, cx: &Context) -> Result<(), BoxError> {
        let resource = cx.reference();
        let namespace = self.name.namespace.as_deref().or(resource.namespace.as_deref());
        let namespace =
            namespace.ok_or("a cluster-scoped resource must name its Secret's namespace")?;
        let data =
            BTreeMap::from_iter(self.data.iter().map(|(key, value)| (key, value.expose_secret())));
        let metadata = json!({"name": self.name.name, "annotations": {STORED_FOR: resource.uid}});
        let mut secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        let secrets = Collection::of::<Secret>(Some(namespace));
        let write = match secrets.get(&self.name.name).metadata_only().send_opt(cx.client()).await?
        {
            None => secrets.create(&secret),
            Some(reply) => {
                let old: Value = reply.json()?;
                if old.annotation(STORED_FOR) != resource.uid.as_deref() {
                    return Err("it exists, and is not this resource's".into());
                }
                secret["metadata"]["resourceVersion"] = old.at("metadata.resourceVersion").clone();
                secrets.replace(&self.name.name, &secret)
            }
        };
        Ok(write.metadata_only().send(cx.client()).await.map(drop)?)
    }
}

/// The step that hands the resource's Secret to the garbage collector, unless that has it already. It
/// comes once the thing has gone, so that a thing which is orphaned keeps its password.
pub(super) async fn disposal(cx: &Context, secret: &str) -> Result<Option<Op>, BoxError> {
    let resource = cx.reference();
    let (namespace, name) = match secret.split_once('/') {
        Some((namespace, name)) => (Some(namespace), name),
        None => (resource.namespace.as_deref(), secret),
    };
    if resource.namespace.is_some() && resource.namespace.as_deref() != namespace {
        return Ok(None);
    }
    let secrets = Collection::of::<Secret>(namespace);
    let Some(reply) = secrets.get(name).send_opt(cx.client()).await? else { return Ok(None) };
    let mut object: Value = reply.json()?;
    if object.annotation(STORED_FOR) != resource.uid.as_deref()
        || !object.items("metadata.ownerReferences").is_empty()
        || !KeepMark::on(&object).is_empty()
    {
        return Ok(None);
    }
    let owner = json!({"apiVersion": resource.api_version, "kind": resource.kind, "name": resource.name, "uid": resource.uid});
    object["metadata"]["ownerReferences"] = json!([owner]);
    let (write, client) = (secrets.replace(name, &object).metadata_only(), cx.client().clone());
    Ok(Some(Op::delete(format!("Secret {secret}"), async move {
        Ok(write.send(&client).await.map(drop)?)
    })))
}
