//! The objects of a revision that no manifest lists any more, which are found by trimtab's label.
//!
//! That happens when a bundle is lost, and when a revision stands in for failed ones before it.

use std::{collections::BTreeSet, fmt, sync::Arc};

use serde_json::Value;
use trimtab_object::{
    catalog::Catalog,
    json::Fields,
    key::{GroupKind, Key},
    kinds::{Contains, Rank},
};

use super::{Content, Item, Listed, Problem, Resolver};
use crate::{
    api::{Entry, Phase, RevisionContent, annotation},
    names::record,
    records::{Records, SetRecord},
};

/// The kinds in which to look for objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kinds {
    All,
    These(BTreeSet<GroupKind>),
}

impl Kinds {
    pub(crate) const NONE: Self = Self::These(BTreeSet::new());

    /// The kinds in which `set` has taken over the objects of earlier failed revisions.
    pub(crate) fn inherited_by(set: &SetRecord) -> Self {
        let kind = |text: &str| {
            let (kind, group) = text.split_once('.').unwrap_or((text, ""));
            GroupKind::new(group, kind)
        };
        match annotation(&set.metadata, record::INHERITS) {
            None => Self::NONE,
            Some("*") => Self::All,
            Some(list) => Self::These(list.split(',').map(kind).collect()),
        }
    }

    /// The kinds in which `set` may have objects that `content` does not list. There is no search
    /// until it is clear that `set` will be replaced, since until then a missing bundle may be on
    /// its way.
    pub fn to_search(records: &Records, set: &SetRecord, content: &Content) -> Option<Self> {
        let is_newest =
            records.newest().is_some_and(|newest| newest.metadata.uid == set.metadata.uid);
        let mut lost =
            content.phases.iter().filter(|phase| matches!(phase.digest, Err(Problem::Missing(_))));
        let kinds = if lost.any(|phase| set.may_have_written(&phase.name)) {
            Self::All
        } else {
            Self::inherited_by(set)
        };
        (kinds != Self::NONE && (!is_newest || records.lacks_revision())).then_some(kinds)
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::These(these), Self::These(those)) => Self::These(&these | &those),
            _ => Self::All,
        }
    }
}

/// The stored form.
impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("*"),
            Self::These(kinds) => {
                f.write_str(&Vec::from_iter(kinds.iter().map(ToString::to_string)).join(","))
            }
        }
    }
}

/// What a search has come back with.
#[derive(Default)]
pub struct Findings {
    pub objects: Vec<Value>,
    /// The resources and API groups in which the search could not look.
    pub gaps: Vec<String>,
}

/// The live objects, standing in for their manifests. They can be removed or kept, and never written.
#[derive(Clone, Debug)]
pub struct Found {
    pub items: Vec<Arc<Item>>,
    pub gaps: Vec<String>,
    /// The namespaces that the release is known to use. In any other, a team may have forged the
    /// label.
    namespaces: BTreeSet<String>,
}

impl Content {
    /// This content, with the found objects that it does not list already. An error in `findings`
    /// is why the search failed.
    pub fn with_findings(
        &self,
        spec: &RevisionContent,
        catalog: &Catalog,
        findings: Result<Findings, String>,
    ) -> Self {
        let mut content = self.filtered(|_| true);
        content.found =
            Some(findings.and_then(|findings| content.add_findings(spec, catalog, findings)));
        content
    }

    fn add_findings(
        &mut self,
        spec: &RevisionContent,
        catalog: &Catalog,
        findings: Findings,
    ) -> Result<Found, String> {
        let Findings { objects, mut gaps } = findings;
        let made = objects
            .iter()
            .filter(|object| object["kind"] == "Namespace" && object["apiVersion"] == "v1");
        let namespaces = (made.map(|namespace| namespace.text("metadata.name")))
            .chain(self.items().filter_map(|item| match item.manifest.rules.contains {
                Contains::Namespace => Some(item.key.name()),
                _ => item.key.namespace(),
            }))
            .chain(spec.default_namespace.as_deref())
            .chain(spec.record_namespace.as_deref());
        let namespaces = BTreeSet::from_iter(namespaces.map(str::to_owned));
        let mut listed = Vec::new();
        for object in objects {
            let namespace = object.at("metadata.namespace").as_str();
            let elsewhere =
                namespace.filter(|namespace| !namespaces.contains(*namespace)).map(|namespace| {
                    format!("{} {namespace}/{}", object.text("kind"), object.text("metadata.name"))
                });
            // An object whose label may be forged must not be able to hold the release up. So one
            // that can hold data, or is not valid, is only reported as a gap.
            match (Listed::new(object, &Entry::default()), elsewhere) {
                (Ok(found), Some(name)) if found.manifest.rules.contains != Contains::Nothing => {
                    gaps.push(name)
                }
                (Err(_), Some(name)) => gaps.push(name),
                (found, _) => listed.push(found?),
            }
        }
        let all = listed
            .iter()
            .map(|found| &found.manifest)
            .chain(self.items().map(|item| &item.manifest));
        let mut resolver = Resolver::new(spec, catalog, all.cloned().collect());
        let mut items =
            resolver.items(&Phase::default(), listed).map_err(|problem| problem.to_string())?;
        items.retain(|item| !self.lists(&item.key));
        Ok(Found {
            items: self.add(items).map_err(|problem| problem.to_string())?,
            gaps,
            namespaces,
        })
    }

    /// Each object once, with its phase's name and its place in the order of writing.
    pub(crate) fn placed(&self) -> impl Iterator<Item = (&Arc<Item>, Arc<str>, usize)> {
        let listed = self.phases.iter().enumerate().flat_map(move |(at, phase)| {
            let is_first = move |item: &&Arc<Item>| {
                self.find(&item.key).is_some_and(|(_, first)| Arc::ptr_eq(first, item))
            };
            phase
                .items
                .iter()
                .filter(is_first)
                .map(move |item| (item, Arc::clone(&phase.name), at + 1))
        });
        // The phases of found objects are not known. So workloads count as written last, and what
        // they need as written first.
        let found = self.found_items().map(|item| {
            let place = if item.rank < Rank::Workload { 0 } else { self.phases.len() + 1 };
            (item, item.rank.phase().into(), place)
        });
        listed.chain(found)
    }

    /// Whether only its label says that an object is the release's, in a namespace where anyone may
    /// have set that.
    pub(crate) fn may_be_forged(&self, key: &Key) -> bool {
        let Some((Ok(found), namespace)) = self.found.as_ref().zip(key.namespace()) else {
            return false;
        };
        !found.namespaces.contains(namespace)
    }

    pub(super) fn found_items(&self) -> impl Iterator<Item = &Arc<Item>> {
        self.found.iter().flatten().flat_map(|found| &found.items)
    }
}
