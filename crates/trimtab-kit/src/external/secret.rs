//! Storing what a create has returned only once.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use trimtab_object::json::Fields;
use trimtab_plan::BoxError;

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
        if resource.namespace.as_deref().is_none_or(|own| own == namespace) && !cx.never_removes() {
            let owner = json!({"apiVersion": resource.api_version, "kind": resource.kind, "name": resource.name, "uid": resource.uid});
            secret["metadata"]["ownerReferences"] = json!([owner]);
        }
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
