//! What a rendering has asked of the cluster, and whether the answers still hold.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Cluster, Lookups};

/// What one rendering has asked of the cluster, with the answers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Asked {
    lookups: Lookups,
    /// The API groups that the chart names, if it looks at `.Capabilities`.
    groups: BTreeSet<String>,
    /// The kinds of those groups that were served, or were about to be.
    kinds: BTreeSet<String>,
}

impl Asked {
    pub(super) fn new(
        groups: BTreeSet<String>,
        cluster: Option<&Cluster>,
        lookups: Lookups,
    ) -> Self {
        let mut asked = Self { lookups, groups, kinds: BTreeSet::new() };
        asked.kinds = cluster.map(|cluster| asked.kinds_in(cluster)).unwrap_or_default();
        asked
    }

    fn kinds_in(&self, cluster: &Cluster) -> BTreeSet<String> {
        let named = cluster.kinds.iter().filter(|kind| {
            kind.api_version.split_once('/').is_some_and(|(group, _)| self.groups.contains(group))
        });
        // Discovery lists a CRD's scale subresource as a kind.
        named
            .filter(|kind| kind.kind != "Scale")
            .map(|kind| format!("{}/{}", kind.api_version, kind.kind))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.lookups.is_empty() && self.groups.is_empty()
    }

    /// Why the chart might render otherwise now.
    pub async fn change(&self, cluster: &Cluster) -> Option<String> {
        let kinds = self.kinds_in(cluster);
        if let Some(kind) = kinds.symmetric_difference(&self.kinds).next() {
            let verb = if kinds.contains(kind) { "now serves" } else { "does not serve" };
            return Some(format!("the cluster {verb} {kind}"));
        }
        for (path, digest) in &self.lookups {
            if cluster.get(path).await.digest() != *digest {
                return Some(format!("its lookup of {path} has another answer"));
            }
        }
        None
    }
}
