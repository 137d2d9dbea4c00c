//! What both statuses say of the steps that would lose data.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The steps that are held because they would lose data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct HeldLosses {
    /// Allows exactly these losses, as the value of the annotation trimtab.dev/allow-destroy or
    /// through `trimtab approve`.
    pub hash: String,
    /// The first 50 steps, each with what it would lose.
    pub steps: Vec<String>,
    /// The number of all such steps.
    pub count: i32,
    /// A digest of the permissions that this has taken into account, since an annotation changes no
    /// generation.
    pub observed_permissions: String,
}
