//! Where trimtab's own records are read from, and which release each belongs to.

use serde::Deserialize;
use trimtab_kit::api::{Query, RawObject};

use super::Scope;
use crate::{identity::ReleaseId, names::stored, records::Record};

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
        let query = Query::new(self.record().collection(None));
        let of_type = |query: Query, type_| query.fields(format!("type={type_}")).metadata_only();
        match (self, scope) {
            (Self::Deployments | Self::LoneSets, Scope::One(release)) => {
                query.fields(format!("metadata.name={release}"))
            }
            (Self::Sets, Scope::One(release)) => query.fields(format!("spec.group={release}")),
            (Self::Deployments | Self::Sets | Self::LoneSets, Scope::All) => query,
            (Self::Witnesses, Scope::One(release)) => {
                query.labels(format!("{}={release}", stored::WITNESS_OF)).metadata_only()
            }
            (Self::Witnesses, Scope::All) => query.labels(stored::WITNESS_OF).metadata_only(),
            (Self::Bundles, Scope::One(release)) => {
                let query = Query::new(Record::Bundle.collection(home));
                of_type(query, stored::BUNDLE_TYPE)
                    .labels(format!("{}={release}", stored::BUNDLE_OF))
            }
            (Self::Bundles, Scope::All) => of_type(query, stored::BUNDLE_TYPE),
            (Self::Parts, _) => of_type(query, stored::OLM_BUNDLE_TYPE),
        }
    }

    /// The tables that it fills. The one watch of all sets has the lone sets too.
    pub(super) fn tables(self, scope: &Scope) -> Vec<Self> {
        match (self, scope) {
            (Self::Sets, Scope::All) => vec![Self::Sets, Self::LoneSets],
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
        match self {
            Self::Deployments => Some((ReleaseId::new(&head.name), self)),
            Self::Sets | Self::LoneSets => Some(match object.decode::<Set>().ok()?.spec.group {
                Some(release) => (ReleaseId::new(&release), Self::Sets),
                None => (ReleaseId::new(&head.name), Self::LoneSets),
            }),
            Self::Witnesses => Some((ReleaseId::new(head.labels.get(stored::WITNESS_OF)?), self)),
            Self::Bundles => Some((ReleaseId::new(head.labels.get(stored::BUNDLE_OF)?), self)),
            Self::Parts => None,
        }
    }
}
