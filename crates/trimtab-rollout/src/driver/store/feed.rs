//! Where trimtab's own records are read from, and which release each belongs to.

use serde::Deserialize;
use trimtab_kit::api::{Query, RawObject};

use super::Scope;
use crate::{
    identity::{ApiScope, ReleaseId},
    names::stored,
    records::Record,
};

/// One ordered stream of records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Feed {
    Deployments,
    Sets,
    /// Sets that name no release, which no selector finds together with the others.
    LoneSets,
    Witnesses,
    Bundles,
    /// OLM's Secrets. They are the user's, and are followed only to notice a replacement.
    Parts,
}

impl Feed {
    pub(super) fn record(self) -> Record {
        match self {
            Self::Deployments => Record::Deployment,
            Self::Sets | Self::LoneSets => Record::Set,
            Self::Witnesses => Record::Witness,
            Self::Bundles | Self::Parts => Record::Bundle,
        }
    }

    pub(super) fn query(self, scope: &Scope, home: Option<&str>) -> Query {
        let (record, api) = (self.record(), scope.api_scope());
        let namespace = match scope {
            Scope::One(_) if self == Self::Bundles => scope.namespace().or(home),
            _ => scope.namespace(),
        };
        let query = Query::new(record.collection(api, namespace));
        let of_type = |query: Query, type_| query.fields(format!("type={type_}")).metadata_only();
        let label = record.release_label(api);
        let only = match scope {
            Scope::One(release) => Some(release.name()),
            _ => None,
        };
        match (self, only) {
            (Self::Deployments | Self::LoneSets, Some(name)) => {
                query.fields(format!("metadata.name={name}"))
            }
            (Self::Sets, Some(name)) => query.fields(format!("spec.group={name}")),
            (Self::Deployments | Self::Sets | Self::LoneSets, None) => query,
            (Self::Witnesses, Some(name)) => {
                query.labels(format!("{label}={name}")).metadata_only()
            }
            (Self::Witnesses, None) => query.labels(label).metadata_only(),
            (Self::Bundles, Some(name)) => {
                of_type(query, stored::BUNDLE_TYPE).labels(format!("{label}={name}"))
            }
            (Self::Bundles, None) => of_type(query, stored::BUNDLE_TYPE),
            (Self::Parts, _) => of_type(query, stored::OLM_BUNDLE_TYPE),
        }
    }

    /// The tables that it fills. The one watch of all sets has the lone sets too.
    pub(super) fn tables(self, scope: &Scope) -> Vec<Self> {
        match (self, scope) {
            (_, Scope::One(_)) => vec![self],
            (Self::Sets, _) => vec![Self::Sets, Self::LoneSets],
            _ => vec![self],
        }
    }

    /// The release and the table that a record belongs in.
    pub(super) fn route(self, object: &RawObject) -> Option<(ReleaseId, Self)> {
        #[derive(Deserialize)]
        struct Set {
            spec: Spec,
        }
        #[derive(Deserialize)]
        struct Spec {
            group: Option<String>,
        }
        let head = object.head();
        let named = |name| ReleaseId::new(head.namespace.as_deref(), name);
        let label = |scope| head.labels.get(self.record().release_label(scope));
        match self {
            Self::Deployments => Some((named(&head.name), self)),
            Self::Sets | Self::LoneSets => Some(match &object.decode::<Set>().ok()?.spec.group {
                Some(release) => (ReleaseId::new(head.namespace.as_deref(), release), Self::Sets),
                None => (named(&head.name), Self::LoneSets),
            }),
            Self::Witnesses | Self::Bundles => Some(match label(ApiScope::Namespaced) {
                Some(release) => (named(release), self),
                None => (ReleaseId::new(None, label(ApiScope::Cluster)?), self),
            }),
            Self::Parts => None,
        }
    }
}
