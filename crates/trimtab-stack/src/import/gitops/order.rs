//! From waves, `dependsOn` and parents to `needs`. It is pure.

use std::collections::BTreeMap;

use trimtab_object::{json::Fields, manifest::ARGO_WAVE};
use trimtab_release::gitops::{Estate, Kind, Name, Resource};

use crate::import::release::Origin;

/// What a resource has become.
#[derive(Default)]
pub(super) struct Node {
    /// Its releases that are enabled.
    pub(super) releases: Vec<Origin>,
    /// Whether they make a namespace or configuration, which the releases of its children may use.
    pub(super) provides: bool,
}

pub(super) struct Order<'a> {
    estate: &'a Estate,
    nodes: &'a BTreeMap<Name, Node>,
    parents: BTreeMap<&'a Name, Name>,
}

fn wave(resource: &Resource) -> i64 {
    resource.object.annotation(ARGO_WAVE).and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

impl<'a> Order<'a> {
    pub(super) fn new(estate: &'a Estate, nodes: &'a BTreeMap<Name, Node>) -> Self {
        let parents = estate
            .resources
            .iter()
            .filter_map(|child| Some((&child.name, estate.parent_of(child)?)))
            .collect();
        Self { estate, nodes, parents }
    }

    /// The resource, and then its ancestors. Two may be each other's parent.
    fn lineage<'n>(&'n self, name: &'n Name) -> Vec<&'n Name> {
        let mut all = vec![name];
        while let Some(parent) = all
            .last()
            .and_then(|last| self.parents.get(last))
            .filter(|parent| !all.contains(parent))
        {
            all.push(parent);
        }
        all
    }

    fn own(&self, name: &Name) -> impl Iterator<Item = Origin> {
        self.nodes.get(name).into_iter().flat_map(|node| node.releases.iter().cloned())
    }

    /// The releases of the resource and of all that it has made.
    fn with_descendants(&self, name: &Name) -> Vec<Origin> {
        self.nodes
            .keys()
            .filter(|other| self.lineage(other).contains(&name))
            .flat_map(|other| self.own(other))
            .collect()
    }

    /// The releases of the nearest earlier wave that has any, among the children of one Application.
    fn earlier_wave(&self, resource: &Resource) -> Vec<Origin> {
        let parent =
            self.parents.get(&resource.name).filter(|parent| parent.kind == Kind::Application);
        let mut waves = BTreeMap::<_, Vec<_>>::new();
        for sibling in self
            .estate
            .resources
            .iter()
            .filter(|other| parent.is_some() && self.parents.get(&other.name) == parent)
        {
            if wave(sibling) < wave(resource) {
                waves
                    .entry(wave(sibling))
                    .or_default()
                    .extend(self.with_descendants(&sibling.name));
            }
        }
        waves.into_values().rfind(|releases| !releases.is_empty()).unwrap_or_default()
    }

    /// `seen` has the resources whose needs have been added already.
    fn add_needs(&self, name: &Name, seen: &mut Vec<Name>, needs: &mut Vec<Origin>) {
        let lineage = self.lineage(name);
        for resource in lineage.iter().filter_map(|name| self.estate.get(name)) {
            if seen.contains(&resource.name) {
                continue;
            }
            seen.push(resource.name.clone());
            let provides = resource.name != *name
                && self.nodes.get(&resource.name).is_some_and(|node| node.provides);
            needs.extend(self.own(&resource.name).filter(|_| provides));
            needs.extend(self.earlier_wave(resource));
            for other in resource.dependencies() {
                let Some(dependency) = self.estate.get(&other) else {
                    needs.push(Origin {
                        context: String::new(),
                        namespace: other.namespace,
                        name: other.name,
                    });
                    continue;
                };
                // Otherwise it is ready as soon as it has applied its children.
                let spec = &dependency.object["spec"];
                let waits = (spec["wait"] == true || !spec.items("healthChecks").is_empty())
                    && !lineage.contains(&&other);
                let releases =
                    if waits { self.with_descendants(&other) } else { self.own(&other).collect() };
                if releases.is_empty() {
                    self.add_needs(&other, seen, needs);
                }
                needs.extend(releases);
            }
        }
    }

    pub(super) fn needs_of(&self, name: &Name) -> Vec<Origin> {
        let mut needs = Vec::new();
        self.add_needs(name, &mut Vec::new(), &mut needs);
        let own = Vec::from_iter(self.own(name));
        needs.retain(|need| !own.contains(need));
        needs
    }
}
