//! All of a cluster's resources: which has made which, and which would undo the stop of another.

use std::collections::BTreeSet;

use trimtab_object::{json::Fields, live::tracking::Tracker};

use super::{Kind, Name, Resource, resource::argo_key};

/// The resources that a cluster has.
#[derive(Clone, Debug, Default)]
pub struct Estate {
    pub resources: Vec<Resource>,
    /// The kinds that the cluster serves.
    pub served: BTreeSet<Kind>,
    /// Those of them that the user may not list everywhere.
    pub forbidden: BTreeSet<Kind>,
}

impl Estate {
    pub fn get(&self, name: &Name) -> Option<&Resource> {
        self.resources.iter().find(|resource| resource.name == *name)
    }

    /// The resource that has made this one. It may be gone.
    pub fn parent_of(&self, child: &Resource) -> Option<Name> {
        let owners = child.object.items("metadata.ownerReferences");
        if let Some(set) = owners.iter().find(|owner| owner["kind"] == "ApplicationSet") {
            return Some(Name::new(Kind::ApplicationSet, &child.name.namespace, set.text("name")));
        }
        let (key, tracker) = (BTreeSet::from([child.name.key()]), Tracker::of(&child.object));
        let parent = match &tracker {
            Some(
                mark @ (Tracker::Kustomization { namespace, name }
                | Tracker::HelmRelease { namespace, name }),
            ) => Some(Name::new(Kind::of(mark), namespace, name)),
            _ => {
                let marks = BTreeSet::from_iter(tracker.clone());
                let mut others = self.resources.iter().filter(|other| other.name != child.name);
                others.find(|other| other.manages(&key, &marks)).map(|other| other.name.clone())
            }
        };
        parent.filter(|parent| *parent != child.name)
    }

    /// Why the resource cannot be made to let go for good.
    pub fn obstacle(&self, child: &Resource) -> Option<String> {
        let own = &child.name;
        if !child.object.at("metadata.deletionTimestamp").is_null() && !child.has_let_go() {
            return Some(format!("{own} is being deleted, and may take its objects along"));
        }
        let name = self.parent_of(child).filter(|_| child.stopping().is_some())?;
        if name.kind != Kind::ApplicationSet && !child.is_undone_by_an_apply() {
            return None;
        }
        let Some(parent) = self.get(&name) else {
            return self.forbidden.contains(&name.kind).then(|| {
                format!("{name} may start {own} again, and you may not read it to find out")
            });
        };
        // Someone may have stopped the parent by hand, where its own parent is about to undo that.
        let grandparent =
            self.parent_of(parent).and_then(|name| self.get(&name)).filter(|grandparent| {
                let entries = grandparent.object.items("status.resources").iter();
                grandparent.acts_alone()
                    && entries
                        .filter(|entry| entry["status"] == "OutOfSync")
                        .any(|entry| argo_key(entry) == name.key())
            });
        let culprit = Some(parent).filter(|parent| parent.acts_alone()).or(grandparent)?;
        let remedy = match culprit.name.kind {
            Kind::Application => {
                "Turn off that one's automated sync first. Its other children go on syncing"
            }
            Kind::ApplicationSet => {
                "First set its spec.syncPolicy.applicationsSync to create-only. Its other Applications go on syncing"
            }
            _ if child.is_suspended() => {
                "It was suspended by hand. Resume it, so that trimtab suspends it, or suspend that one too"
            }
            _ if own.kind.is_of_flux() => {
                "Take `suspend` out of the manifest in git first, or suspend that one"
            }
            _ => "Suspend that one first",
        };
        Some(format!("{own} has to be stopped, and {} would undo that. {remedy}", culprit.name))
    }
}
