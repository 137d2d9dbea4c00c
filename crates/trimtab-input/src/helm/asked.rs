//! What a rendering has asked of the cluster, and whether the answers still hold.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use trimtab_object::digest::Digest;

use super::{Cluster, Lookups, ObjectValue};

/// What one rendering has asked of the cluster, with the answers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Asked {
    lookups: Lookups,
    /// The API groups that the chart names, if it looks at `.Capabilities`.
    groups: BTreeSet<String>,
    /// The kinds of those groups that were served, or were about to be.
    kinds: BTreeSet<String>,
    /// What `valuesFrom` has read, each with the digest of its text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    values: Vec<(ObjectValue, String)>,
}

impl Asked {
    pub fn new(groups: BTreeSet<String>, cluster: Option<&Cluster>, lookups: Lookups) -> Self {
        let mut asked = Self { lookups, groups, ..Self::default() };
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

    /// Notes that the chart's values have `text` from `source`.
    pub fn note_value(&mut self, source: ObjectValue, text: &str) {
        self.values.push((source, Digest::of(text).to_string()));
    }

    pub fn is_empty(&self) -> bool {
        self.lookups.is_empty() && self.groups.is_empty() && self.values.is_empty()
    }

    /// What the cluster answers now to a chart that names these groups, and looks up these paths.
    pub async fn again(groups: BTreeSet<String>, cluster: &Cluster, earlier: &Lookups) -> Self {
        let mut lookups = Lookups::new();
        for path in earlier.keys() {
            lookups.insert(path.clone(), cluster.get(path).await.digest());
        }
        Self::new(groups, Some(cluster), lookups)
    }

    /// A digest of the cluster's version, and of its answers but for those to `valuesFrom`.
    pub fn digest(&self, cluster: &Cluster) -> String {
        Digest::of_json(&(&cluster.version, &self.kinds, &self.lookups)).to_string()
    }

    /// What `lookup` has asked the API server for, as users read it.
    pub fn looked_up(&self) -> String {
        trimtab_object::some_of(&Vec::from_iter(self.lookups.keys()))
    }

    pub fn has_lookups(&self) -> bool {
        !self.lookups.is_empty()
    }

    /// Why the chart might render otherwise now.
    pub async fn change(&self, cluster: &Cluster) -> Option<String> {
        let kinds = self.kinds_in(cluster);
        if let Some(kind) = kinds.symmetric_difference(&self.kinds).next() {
            let verb = if kinds.contains(kind) { "now serves" } else { "does not serve" };
            return Some(format!("the cluster {verb} {kind}"));
        }
        for (source, digest) in &self.values {
            match source.read(cluster).await {
                Ok(text) if Digest::of(&text).to_string() == *digest => {}
                Ok(_) => return Some(format!("{source} has another value")),
                Err(why) => return Some(why),
            }
        }
        for (path, digest) in &self.lookups {
            if cluster.get(path).await.digest() != *digest {
                return Some(format!("its lookup of {path} has another answer"));
            }
        }
        None
    }
}
