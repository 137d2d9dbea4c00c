//! An object's name with its API version, as statuses and plans give it.

use std::fmt;

use serde::{Deserialize, Serialize};
use trimtab_object::key::{GroupKind, Key, one_line, split_api_version};

use super::Item;
use crate::api::ObjectDetail;

/// Names an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectName {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectName {
    /// `version` is that of the object's API, without its group.
    pub fn new(key: &Key, version: &str) -> Self {
        let GroupKind { group, kind } = key.kind();
        Self {
            api_version: if group.is_empty() {
                version.to_owned()
            } else {
                format!("{group}/{version}")
            },
            kind: kind.to_string(),
            namespace: key.namespace().map(str::to_owned),
            name: key.name().to_owned(),
        }
    }
    pub fn of(item: &Item) -> Self {
        Self {
            api_version: item.manifest.api_version.to_string(),
            kind: item.key.kind().kind.to_string(),
            namespace: item.key.namespace().map(str::to_owned),
            name: item.key.name().to_owned(),
        }
    }
}

impl From<&ObjectName> for Key {
    fn from(object: &ObjectName) -> Self {
        let kind = GroupKind::new(split_api_version(&object.api_version).0, &object.kind);
        Self::new(kind, object.namespace.as_deref(), &object.name)
    }
}

impl From<&ObjectDetail> for ObjectName {
    fn from(detail: &ObjectDetail) -> Self {
        let ObjectDetail { api_version, kind, namespace, name, .. } = detail.clone();
        Self { api_version, kind, namespace, name }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace =
            self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        f.write_str(&one_line(&format!("{} {namespace}{}", self.kind, self.name)))
    }
}
