//! An object as the API server sent it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;
use trimtab_object::ResourceVersion;

use super::{Error, error::undecodable};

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
    #[doc(hidden)]
    pub fn explain<T: DeserializeOwned>(&self) -> Result<T, String> {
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
