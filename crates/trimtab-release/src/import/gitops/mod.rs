//! The resources of Argo CD and Flux: what each manages, who manages it, and how it is made to let go. It is pure.
//!
//! | Kind | Deletes its objects | So it gets |
//! |---|---|---|
//! | Application | When it is deleted with a finalizer, and when it prunes | `skip-reconcile`, no automated sync, and no finalizer of Argo CD's |
//! | Kustomization | Those of its inventory that have its labels, unless it is suspended | `suspend`, no pruning, and no inventory |
//! | HelmRelease | By uninstalling, unless it is suspended | `suspend`. Helm's records are retired once the objects are taken |
//!
//! Flux puts its finalizer back even on a suspended resource, and then deletes nothing for it.

mod estate;
mod resource;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::{Deserialize, Serialize};
use trimtab_object::{
    key::{GroupKind, Key},
    live::tracking::Tracker,
};

pub use self::{
    estate::Estate,
    resource::{HelmNames, Resource},
};

/// A stored format, in saved plans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Application,
    ApplicationSet,
    Kustomization,
    HelmRelease,
}

impl Kind {
    pub const ALL: [Self; 4] =
        [Self::Application, Self::ApplicationSet, Self::Kustomization, Self::HelmRelease];

    pub fn group_kind(self) -> GroupKind {
        match self {
            Self::Application => GroupKind::new("argoproj.io", "Application"),
            Self::ApplicationSet => GroupKind::new("argoproj.io", "ApplicationSet"),
            Self::Kustomization => GroupKind::new("kustomize.toolkit.fluxcd.io", "Kustomization"),
            Self::HelmRelease => GroupKind::new("helm.toolkit.fluxcd.io", "HelmRelease"),
        }
    }

    pub fn of(tracker: &Tracker) -> Self {
        match tracker {
            Tracker::Application(_) => Self::Application,
            Tracker::Kustomization { .. } => Self::Kustomization,
            Tracker::HelmRelease { .. } => Self::HelmRelease,
        }
    }

    pub fn is_of_flux(self) -> bool {
        matches!(self, Self::Kustomization | Self::HelmRelease)
    }
}

/// Whether objects of this kind only configure Argo CD or Flux, so that no release takes them.
pub fn configures_a_tool(kind: &GroupKind) -> bool {
    kind.group.ends_with(".fluxcd.io")
        || &*kind.group == "argoproj.io"
            && ["Application", "ApplicationSet", "AppProject"].contains(&&*kind.kind)
}

/// A stored format, in saved plans.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn key(&self) -> Key {
        Key::new(self.kind.group_kind(), Some(&self.namespace), &self.name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {:?} {}/{}", self.kind, self.namespace, self.name)
    }
}
