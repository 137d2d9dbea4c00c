//! Which kinds a cluster serves, from aggregated discovery.

use std::collections::{HashMap, HashSet};

use kube::core::{ApiResource, GroupVersionKind, discovery::v2::APIGroupDiscoveryList};

use crate::key::GroupKind;

/// A kind that the cluster serves, and that can be listed and watched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Served {
    pub kind: GroupKind,
    pub plural: String,
    pub short_names: Vec<String>,
    pub namespaced: bool,
    /// The served versions, with the preferred one first. Never empty.
    pub versions: Vec<String>,
    pub has_status: bool,
    pub has_scale: bool,
}

impl Served {
    pub fn resource(&self, version: &str) -> ApiResource {
        let kind = GroupVersionKind::gvk(&self.kind.group, version, &self.kind.kind);
        ApiResource::from_gvk_with_plural(&kind, &self.plural)
    }

    /// The resource in `version` if that is served, and otherwise in the preferred one.
    pub fn nearest(&self, version: &str) -> ApiResource {
        let served =
            self.versions.iter().find(|served| *served == version).or(self.versions.first());
        self.resource(served.map_or(version, String::as_str))
    }
}

/// The kinds that a cluster serves.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    kinds: HashMap<GroupKind, Served>,
    /// The groups whose server did not answer, so that a kind which is not listed may exist.
    stale: HashSet<String>,
}

impl Catalog {
    pub fn new(lists: impl IntoIterator<Item = APIGroupDiscoveryList>) -> Self {
        let mut catalog = Self::default();
        for group in lists.into_iter().flat_map(|list| list.items) {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for version in group.versions {
                if version.freshness.as_deref() == Some("Stale") {
                    catalog.stale.insert(name.clone());
                    continue;
                }
                for resource in version.resources {
                    let kind = resource.response_kind.and_then(|response| response.kind);
                    let watchable = resource.verbs.iter().any(|verb| verb == "watch");
                    let (Some(kind), Some(plural), true) = (kind, resource.resource, watchable)
                    else {
                        continue;
                    };
                    let has = |name| {
                        resource
                            .subresources
                            .iter()
                            .any(|served| served.subresource.as_deref() == Some(name))
                    };
                    let kind = GroupKind::new(&name, &kind);
                    let served = catalog.kinds.entry(kind.clone()).or_insert(Served {
                        kind,
                        plural,
                        short_names: resource.short_names.clone(),
                        namespaced: resource.scope.as_deref() == Some("Namespaced"),
                        versions: Vec::new(),
                        has_status: has("status"),
                        has_scale: has("scale"),
                    });
                    served.versions.extend(version.version.clone());
                }
            }
        }
        catalog
    }

    pub fn get(&self, kind: &GroupKind) -> Option<&Served> {
        self.kinds.get(kind)
    }

    /// Whether a kind of this group may exist, though it is not listed.
    pub fn is_stale(&self, group: &str) -> bool {
        self.stale.contains(group)
    }

    pub fn stale_groups(&self) -> impl Iterator<Item = &str> {
        self.stale.iter().map(String::as_str)
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Served> {
        self.kinds.values()
    }
}
