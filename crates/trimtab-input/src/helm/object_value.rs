//! One key of a Secret or a ConfigMap, from which a chart gets values.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_client::api::Collection;
use trimtab_object::key::{GroupKind, Key};

use super::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DataKind {
    Secret,
    ConfigMap,
}

/// Where a value is, and as whom it is read. It is a stored format, in saved plans.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObjectValue {
    pub kind: DataKind,
    pub namespace: String,
    pub name: String,
    pub key: String,
    /// `None` for the caller.
    pub user: Option<String>,
}

impl fmt::Display for ObjectValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the key {} of {}", self.key, self.object())
    }
}

impl ObjectValue {
    pub fn object(&self) -> Key {
        let kind = match self.kind {
            DataKind::Secret => "Secret",
            DataKind::ConfigMap => "ConfigMap",
        };
        Key::new(GroupKind::new("", kind), Some(&self.namespace), &self.name)
    }

    /// The text that `object` has under the key. No error quotes a value.
    pub fn text_in(&self, object: &Value) -> Result<String, String> {
        let field = |name: &str| object[name][&self.key].as_str();
        let encoded = match (self.kind, field("data")) {
            (DataKind::ConfigMap, Some(text)) => return Ok(text.to_owned()),
            (DataKind::ConfigMap, None) => field("binaryData"),
            (DataKind::Secret, encoded) => encoded,
        };
        let encoded = encoded.ok_or_else(|| {
            let keys = object["data"].as_object().into_iter().flat_map(|data| data.keys());
            let hint = crate::hint(&self.key, keys.map(String::as_str));
            format!("{} has no key {:?}. {hint}", self.object(), self.key)
        })?;
        let text = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        text.ok_or_else(|| format!("{self} is not UTF-8"))
    }

    pub async fn read(&self, cluster: &Cluster) -> Result<String, String> {
        self.text_in(&self.read_object(cluster).await?)
    }

    pub async fn read_object(&self, cluster: &Cluster) -> Result<Value, String> {
        let collection = match self.kind {
            DataKind::Secret => Collection::of::<Secret>(Some(&self.namespace)),
            DataKind::ConfigMap => Collection::of::<ConfigMap>(Some(&self.namespace)),
        };
        let call = collection.get(&self.name).as_user(self.user.as_deref());
        let object = call.send(&cluster.client).await.and_then(|reply| reply.json());
        object.map_err(|error| format!("cannot read {self}: {error}"))
    }
}
