//! Finding releases across the two scopes: a list that says what it leaves out, and the release that was
//! probably meant.

use trimtab_client::{api, api::Query};
use trimtab_driver::{RecordCollections, Scope};
use trimtab_object::some_of;
use trimtab_rollout::{
    identity::{ApiScope, ReleaseId},
    names::is_namespace_name,
    records::Record,
};

use super::list_scope;
use crate::{
    call::{Doing, Error},
    releases::Releases,
    status::Status,
};

/// How many slips of the finger a near name may be away.
const SLIPS: usize = 2;

/// Some releases, as their statuses were last stored.
pub struct ReleaseList {
    pub releases: Vec<Status>,
    /// A sentence on the releases that are left out, or may be.
    pub omission: Option<String>,
}

fn is_forbidden<T>(result: &Result<T, Error>) -> bool {
    matches!(result, Err(Error::Request(_, error)) if error.is_forbidden())
}

impl Releases {
    /// The namespaced releases of all namespaces: those of this name, or all.
    async fn namespaced_ids(&self, name: Option<&str>) -> Result<Vec<ReleaseId>, api::Error> {
        let mut query =
            Query::new(Record::Deployment.collection(ApiScope::Namespaced, None)).metadata_only();
        if let Some(name) = name {
            query = query.fields(format!("metadata.name={name}"));
        }
        let (listed, _) = match query.list(&self.client).await {
            Err(error) if error.is_not_found() => return Ok(Vec::new()),
            listed => listed?,
        };
        Ok(listed
            .iter()
            .map(|record| ReleaseId::new(record.head().namespace.as_deref(), &record.head().name))
            .collect())
    }

    /// Every cluster-wide release, by name. Whoever may not read those gets the releases of their own namespace.
    pub async fn list(&self) -> Result<ReleaseList, Error> {
        let (wide, others) =
            futures::join!(list_scope(self, Scope::Cluster), self.namespaced_ids(None));
        if is_forbidden(&wide) {
            let home = self.client.default_namespace();
            let omission = format!(
                "Using the namespace {home}: you may not list cluster-wide releases. For another, pass -n"
            );
            return Ok(ReleaseList { omission: Some(omission), ..self.list_in(Some(home)).await? });
        }
        let omission = match others {
            Ok(ids) if ids.is_empty() => None,
            Ok(ids) => Some(format!(
                "Namespaced releases are not shown: {}. Pass -A, or -n",
                some_of(&ids)
            )),
            Err(_) => Some(
                "Namespaced releases are not shown. Pass -n for those of a namespace".to_owned(),
            ),
        };
        Ok(ReleaseList { releases: wide?, omission })
    }

    /// The releases of both scopes whose namespace is this one, or all. A scope that the user may not read is
    /// left out, unless that goes for both.
    pub async fn list_in(&self, namespace: Option<&str>) -> Result<ReleaseList, Error> {
        if let Some(namespace) = namespace.filter(|namespace| !is_namespace_name(namespace)) {
            return Err(Error::NotFound(format!("{namespace:?} cannot name a namespace")));
        }
        let namespaced = Scope::Namespaced(namespace.map(str::to_owned));
        let (wide, narrow) =
            futures::join!(list_scope(self, Scope::Cluster), list_scope(self, namespaced));
        let (mut releases, hidden) = match (is_forbidden(&wide), is_forbidden(&narrow)) {
            (true, _) => (narrow?, Some("Cluster-wide")),
            (_, true) => (wide?, Some("Namespaced")),
            _ => ([wide?, narrow?].concat(), None),
        };
        releases.retain(|status| namespace.is_none() || status.namespace.as_deref() == namespace);
        let omission = hidden
            .map(|scope| format!("{scope} releases are not shown, since you may not list them"));
        Ok(ReleaseList { releases, omission })
    }

    /// Says which release was probably meant, if there is none of this name. `namespace` is that of `-n`.
    pub async fn suggest(&self, name: &str, namespace: Option<&str>) -> Option<String> {
        let given = name.parse::<ReleaseId>().ok()?;
        let namespace = given.namespace().or(namespace);
        let nearby = namespace.unwrap_or(self.client.default_namespace());
        let (all, near) = futures::join!(self.list_in(None), self.list_in(Some(nearby)));
        let known = [all, near].into_iter().flatten().flat_map(|list| list.releases);
        let known =
            Vec::from_iter(known.map(|status| (status.name, status.scope, status.namespace)));
        advice(&given, namespace, &known)
    }

    /// Refuses to make the cluster-wide release `name` while a namespaced one has that name. It is for a command
    /// that has no `-n`, and has probably forgotten it.
    pub async fn refuse_namesake(&self, name: &str) -> Result<(), Error> {
        let Some(id) = name.parse::<ReleaseId>().ok().filter(|id| id.namespace().is_none()) else {
            return Ok(());
        };
        let namesakes = match self.namespaced_ids(Some(name)).await {
            Err(error) if error.is_forbidden() => return Ok(()),
            listed => listed.doing(format!("look for releases named {name}"))?,
        };
        if namesakes.is_empty() || !self.records(&id).await?.is_empty() {
            return Ok(());
        }
        let flags = Vec::from_iter(
            namesakes
                .iter()
                .filter_map(ReleaseId::namespace)
                .map(|namespace| format!("-n {namespace}")),
        );
        Err(Error::Refused(vec![format!(
            "there is no cluster-wide release {name}, but there is {}. If you mean that, pass {}. For a new release, pass -n with its namespace",
            some_of(&namesakes),
            flags.join(" or ")
        )]))
    }
}

/// `known` has the name, the scope and the namespace of each release.
fn advice(
    given: &ReleaseId,
    namespace: Option<&str>,
    known: &[(String, ApiScope, Option<String>)],
) -> Option<String> {
    let mut near = Vec::new();
    for (name, scope, own) in known {
        let (distance, is_wide) =
            (strsim::damerau_levenshtein(given.name(), name), *scope == ApiScope::Cluster);
        let is_there = own.as_deref() == namespace || is_wide && namespace.is_none();
        if distance == 0 && is_there && (!is_wide || given.namespace().is_none()) {
            return None;
        }
        let id = ReleaseId::new(own.as_deref().filter(|_| !is_wide), name);
        near.extend((distance <= SLIPS.min(given.name().len() / 2)).then_some((distance, id)));
    }
    near.sort();
    near.dedup();
    let (nearest, first) = near.first()?.clone();
    let ids = Vec::from_iter(
        near.into_iter().filter(|(distance, _)| *distance == nearest).map(|(_, id)| id),
    );
    Some(match (first.namespace(), ids.len()) {
        (Some(own), 1) if nearest == 0 && namespace.is_none() => {
            format!("Did you mean {first}? Write that, or pass -n {own}")
        }
        (None, 1) if namespace.is_some() => {
            format!("Did you mean the cluster-wide release {first}?")
        }
        (_, 1) => format!("Did you mean {first}?"),
        _ => format!("Did you mean one of {}?", some_of(&ids)),
    })
}
