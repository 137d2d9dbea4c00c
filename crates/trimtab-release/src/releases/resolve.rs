//! Which release a name and a namespace mean.

use trimtab_client::api;
use trimtab_driver::Scope;
use trimtab_rollout::{
    identity::{ApiScope, ReleaseId},
    records::{Record, Records},
};

use super::Releases;
use crate::call::{Doing, Error};

/// The release that [`Releases::resolve`] has chosen. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// What the other calls take: `NAME` or `NAMESPACE/NAME`.
    pub id: String,
    /// Which of the two that is.
    pub scope: ApiScope,
    /// The namespace of a cluster-wide release, if that is not the one that was asked for.
    pub other_namespace: Option<String>,
}

impl Resolved {
    fn new(id: &ReleaseId) -> Self {
        Self { id: id.to_string(), scope: id.scope(), other_namespace: None }
    }
}

impl Releases {
    /// What `NAME -n NAMESPACE` means, which is the first of these that fits:
    ///
    /// 1. The cluster-wide release, if its namespace is that one. So a team cannot capture an
    ///    administrator's command by making a release of the same name.
    /// 2. The namespaced release, if it exists or the user may not read cluster-wide ones.
    /// 3. The cluster-wide release.
    pub async fn resolve(&self, name: &str, namespace: &str) -> Result<Resolved, Error> {
        let wide: ReleaseId = name.parse().map_err(Error::NotFound)?;
        match wide.namespace() {
            Some(own) if own == namespace => return Ok(Resolved::new(&wide)),
            Some(_) => {
                return Err(Error::NotFound(format!("{wide} is not in the namespace {namespace}")));
            }
            None => {}
        }
        let narrow = format!("{namespace}/{name}").parse::<ReleaseId>();
        let other_namespace = match read_deployment_or_sets(self, &wide).await {
            Err(error) if error.is_forbidden() => {
                return Ok(Resolved::new(&narrow.map_err(Error::NotFound)?));
            }
            read => match read.doing(format!("read the release {wide}"))?.default_namespace() {
                Some(own) if own == namespace => return Ok(Resolved::new(&wide)),
                own => own.map(str::to_owned),
            },
        };
        if let Ok(narrow) = narrow {
            let exists = match read_deployment_or_sets(self, &narrow).await {
                Err(error) if error.is_forbidden() => false,
                read => !read.doing(format!("read the release {narrow}"))?.is_empty(),
            };
            if exists {
                return Ok(Resolved::new(&narrow));
            }
        }
        Ok(Resolved { other_namespace, ..Resolved::new(&wide) })
    }
}

/// A release's deployment, or its revisions if it has none.
async fn read_deployment_or_sets(
    releases: &Releases,
    id: &ReleaseId,
) -> Result<Records, api::Error> {
    let scope = Scope::One(id.clone());
    let store = releases.shared(scope.clone()).store;
    for record in [Record::Deployment, Record::Set] {
        store.read_once(&scope, &[record]).await?;
        match store.records(id) {
            Ok(records) if !records.is_empty() => return Ok(records),
            _ => {}
        }
    }
    Ok(Records::default())
}
