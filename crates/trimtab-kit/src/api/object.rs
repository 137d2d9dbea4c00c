//! An object as the API server sent it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{Error, error::undecodable};

/// An object's or a list's `resourceVersion`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ResourceVersion(String);

impl ResourceVersion {
    /// The version as the server wrote it.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is known to be an earlier version of the same resource than `other`.
    ///
    /// Built-in and custom resources use growing integers. An aggregated API need not, and then
    /// nothing is known.
    pub fn is_before(&self, other: &Self) -> bool {
        matches!((self.0.parse::<u128>(), other.0.parse::<u128>()), (Ok(a), Ok(b)) if a < b)
    }
}

impl From<&str> for ResourceVersion {
    fn from(version: &str) -> Self {
        Self(version.to_owned())
    }
}

/// The part of an object's metadata that is needed to route it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names are Kubernetes' own")]
pub struct Head {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: ResourceVersion,
    pub labels: BTreeMap<String, String>,
}

/// An object kept as JSON text, which takes a fraction of the memory of a decoded one.
#[derive(Clone)]
pub struct RawObject {
    head: Head,
    json: Box<RawValue>,
}

impl RawObject {
    /// Its name, version and labels.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// Decodes it. A built-in object that came in a list has no `apiVersion` or `kind`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(self.json.get()).map_err(|_| undecodable::<T>())
    }

    /// Like [`decode`](Self::decode), with an error that names the field and may quote its value.
    pub(crate) fn explain<T: DeserializeOwned>(&self) -> Result<T, String> {
        let mut json = serde_json::Deserializer::from_str(self.json.get());
        serde_path_to_error::deserialize(&mut json)
            .map_err(|error| format!("the resource cannot be read: {error}"))
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Outer {
            #[serde(default)]
            metadata: Head,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let outer: Outer = serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        Ok(Self { head: outer.metadata, json })
    }
}

impl fmt::Debug for RawObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawObject").field("head", &self.head).finish_non_exhaustive()
    }
}
