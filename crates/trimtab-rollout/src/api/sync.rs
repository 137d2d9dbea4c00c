//! What releases and commands know of a sync: its name, the part of its spec that decides a plan, and the mark that
//! it leaves on a release.

use std::{collections::BTreeMap, fmt, str::FromStr};

use kube::core::{ApiResource, GroupVersionKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Account, Mode};
use crate::{identity::ReleaseId, names::is_namespace_name};

/// `NAME` for a ClusterStackSync, or `NAMESPACE/NAME` for a StackSync.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SyncId {
    pub namespace: Option<String>,
    pub name: String,
}

impl SyncId {
    /// The kind of the syncs in a namespace, or with `None` of the cluster-wide ones.
    pub fn resource_in(namespace: Option<&str>) -> ApiResource {
        let kind = if namespace.is_some() { "StackSync" } else { "ClusterStackSync" };
        ApiResource::from_gvk(&GroupVersionKind::gvk("trimtab.dev", "v1alpha1", kind))
    }

    pub fn resource(&self) -> ApiResource {
        Self::resource_in(self.namespace.as_deref())
    }

    /// The namespace of its Secrets.
    pub fn home(&self) -> &str {
        self.namespace.as_deref().unwrap_or(trimtab_object::names::SYSTEM_NAMESPACE)
    }
}

impl FromStr for SyncId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (namespace, name) =
            text.split_once('/').map_or((None, text), |(namespace, name)| (Some(namespace), name));
        match namespace.is_none_or(is_namespace_name) && is_namespace_name(name) {
            true => Ok(Self { namespace: namespace.map(str::to_owned), name: name.to_owned() }),
            false => Err(
                "write NAME or NAMESPACE/NAME, each with at most 63 lower-case letters, digits and hyphens",
            ),
        }
    }
}

impl TryFrom<String> for SyncId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<SyncId> for String {
    fn from(id: SyncId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for SyncId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(f, "{namespace}/"))?;
        f.write_str(&self.name)
    }
}

/// The fields of a sync's spec that stand for the flags of `stack apply`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncTerms {
    /// One of the stack file's environments. Its context is ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// Variables, as --var sets them. They win over the file and the environment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, String>,
    /// Delete the releases that have left the file. A commit that removes more than half of them waits for approval.
    #[serde(default)]
    pub prune: bool,
    /// The releases that may take over what Helm, another tool or another stack has installed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopt: Option<SyncAdoption>,
    /// Enforce rolls each commit out. Observe only plans it. Approve rolls it out once approvedPlan names its plan.
    #[serde(default)]
    pub mode: Mode,
    /// The account as which every release's objects are read and written. A file that names another is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<Account>,
}

/// What `--adopt` does, for some releases.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncAdoption {
    /// Their names, as the file has them.
    #[schemars(length(max = 5000))]
    pub releases: Vec<String>,
    /// Go ahead even if objects would then differ from what the other tool wrote.
    #[serde(default)]
    pub allow_changes: bool,
}

impl SyncTerms {
    /// How the release of this name is adopted, if it is to be.
    pub fn adoption_of(&self, name: &ReleaseId) -> Option<&SyncAdoption> {
        self.adopt.as_ref().filter(|adopt| adopt.releases.contains(&name.to_string()))
    }

    /// The sync's account. That of a StackSync need not name its namespace.
    pub fn account(&self, sync: &SyncId) -> Option<Account> {
        let mut account = self.service_account.clone()?;
        if account.namespace.is_empty() {
            sync.home().clone_into(&mut account.namespace);
        }
        Some(account)
    }
}

/// What a sync last stored in a release. A rollback leaves it as it is. A stored format, in `trimtab.dev/stack`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncMark {
    pub name: SyncId,
    /// The commit that was rendered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The digest of the release's input. It is absent once someone has applied the release by hand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// The digest of what the chart has asked of the cluster, if its result depends on that and on no chance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answers: Option<String>,
    /// The hash of the template that the input gave.
    pub template: String,
}
