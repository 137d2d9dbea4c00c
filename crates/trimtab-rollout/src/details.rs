//! The secret part of what a revision was made from. It is a stored format: see `docs/formats.md`.

use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    bundle::{self, Bundle},
    helm::Lookups,
    identity::ReleaseId,
};

/// It is never printed whole, since values are as secret as a Secret.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Details {
    /// The release's name, as the chart saw it.
    pub(crate) release: String,
    pub(crate) values: Value,
    pub(crate) values_files: Vec<String>,
    pub(crate) notes: String,
    /// The digest of the chart's files and of the values. Empty after an import.
    pub(crate) inputs: String,
    /// Whether the chart may have drawn a random value or read the clock.
    pub(crate) is_volatile: bool,
    pub(crate) rendering: Option<Rendering>,
    /// The package's, to be given again when it is not rendered.
    pub(crate) warnings: Vec<String>,
    pub(crate) remarks: Vec<String>,
    /// So that the bundle's name, which more people can read, does not confirm a guess at a value.
    pub(crate) salt: String,
}

/// That some input gives some template, for as long as the cluster answers the same.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Rendering {
    /// The digest of all the input, with Helm's version and the cluster's capabilities.
    pub(crate) input: String,
    pub(crate) lookups: Lookups,
    /// The digest of the template and the hooks.
    pub(crate) result: String,
}

impl Details {
    pub(crate) fn pack(&self, release: &ReleaseId) -> Result<Vec<Bundle>, String> {
        let salted = Self { salt: crate::text::unguessable()?, ..self.clone() };
        Ok(bundle::pack(release, [serde_json::json!(salted).to_string()]))
    }

    /// `None` if the Secrets are not as they were packed.
    pub(crate) fn unpack(secrets: &[Secret]) -> Option<Self> {
        bundle::document(secrets)
    }
}
