//! Which releases the cluster has as a stack's.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Client, core::ObjectMeta};
use serde::Deserialize;
use trimtab_client::{api, api::Query};
use trimtab_driver::RecordCollections;
use trimtab_release::{Doing, Error};
use trimtab_rollout::{
    identity::{ApiScope, ReleaseId},
    records::{Membership, Record},
};

use crate::{Stack, StackName, model::StackRelease};

impl Stack {
    pub(crate) fn full_name(&self) -> StackName {
        StackName { name: self.name.clone(), environment: self.environment.clone() }
    }

    /// What marks a release as a member of this stack.
    pub(crate) fn membership(&self, entry: &StackRelease) -> Membership {
        let StackName { name, environment } = self.full_name();
        Membership {
            name,
            environment,
            needs: entry.needs.iter().map(ToString::to_string).collect(),
            sync: None,
        }
    }

    pub(crate) fn has(&self, member: &Membership) -> bool {
        member.is_of(&self.name, self.environment.as_deref())
    }
}

pub(crate) type Members = BTreeMap<ReleaseId, Membership>;

/// What to do if the user may not list the releases of a scope or a namespace.
#[derive(PartialEq)]
enum IfForbidden {
    Fail,
    Skip,
}

/// The members of any stack in one scope and namespace. The sets are listed too, to find a release
/// whose teardown was interrupted after its deployment had gone.
async fn list(
    client: &Client,
    scope: ApiScope,
    namespace: Option<&str>,
) -> Result<Members, api::Error> {
    #[derive(Deserialize)]
    struct Listed {
        metadata: ObjectMeta,
    }
    let of = async |record: Record| match Query::new(record.collection(scope, namespace))
        .metadata_only()
        .list(client)
        .await
    {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed?
            .0
            .iter()
            .map(|object| Ok((record, object.decode::<Listed>()?.metadata)))
            .collect(),
    };
    let (sets, deployments): (Vec<_>, Vec<_>) =
        futures::try_join!(of(Record::Set), of(Record::Deployment))?;
    let mut members = Members::new();
    for (record, metadata) in sets.into_iter().chain(deployments) {
        let name = metadata.name.as_deref().unwrap_or_default();
        let name = name
            .rsplit_once('-')
            .filter(|_| record == Record::Set)
            .map_or(name, |(release, _)| release);
        let id = ReleaseId::new(metadata.namespace.as_deref(), name);
        match Membership::annotated(&metadata) {
            Some(membership) => drop(members.insert(id, membership)),
            None if record == Record::Deployment => drop(members.remove(&id)),
            None => {}
        }
    }
    Ok(members)
}

/// The releases of every stack. A user who may not list all namespaces gets the releases in the
/// file's namespaces, and in that of a StackSync.
pub(crate) async fn all(client: &Client, stack: &Stack) -> Result<Members, Error> {
    // A place that cannot be listed is left out only if the file has no release there.
    let if_forbidden = |namespace: Option<&str>| {
        let is_there =
            |entry: &StackRelease| entry.is_active() && entry.id.namespace() == namespace;
        if stack.entries.iter().any(is_there) { IfForbidden::Fail } else { IfForbidden::Skip }
    };
    let allowed = |listed: Result<Members, api::Error>, policy: IfForbidden| match listed {
        Err(error) if error.is_forbidden() && policy == IfForbidden::Skip => Ok(None),
        listed => listed.map(Some).doing("list the stack's releases"),
    };
    let (cluster_wide, namespaced) = futures::join!(
        list(client, ApiScope::Cluster, None),
        list(client, ApiScope::Namespaced, None)
    );
    if cluster_wide.as_ref().is_err_and(api::Error::is_forbidden)
        && if_forbidden(None) == IfForbidden::Fail
    {
        let why = "it is forbidden for you to list cluster-wide releases, and the file has some. Name each NAMESPACE/NAME, which needs only rights in that namespace";
        return Err(Error::Refused(vec![why.to_owned()]));
    }
    let mut members = allowed(cluster_wide, if_forbidden(None))?.unwrap_or_default();
    match allowed(namespaced, IfForbidden::Skip)? {
        Some(namespaced) => members.extend(namespaced),
        None => {
            for namespace in BTreeSet::from_iter(
                stack
                    .entries
                    .iter()
                    .filter_map(|entry| entry.id.namespace())
                    .chain(stack.sync_namespace.as_deref()),
            ) {
                members.extend(
                    allowed(
                        list(client, ApiScope::Namespaced, Some(namespace)).await,
                        if_forbidden(Some(namespace)),
                    )?
                    .unwrap_or_default(),
                );
            }
        }
    }
    Ok(members)
}

/// Refuses a command whose `-e` is missing or wrong: it would find nothing of its own environment to
/// act on, while the stack is installed in another.
pub(crate) fn refuse_other_environment(members: &Members, stack: &Stack) -> Result<(), Error> {
    let selected = |id: &ReleaseId| {
        !stack.has_selector
            || stack.entries.iter().any(|entry| entry.is_selected && entry.id == *id)
    };
    let installed = members.iter().filter(|(id, member)| member.name == stack.name && selected(id));
    let environments = BTreeSet::from_iter(installed.map(|(_, member)| &member.environment));
    if environments.is_empty() || environments.contains(&stack.environment) {
        return Ok(());
    }
    let place = |environment: &Option<String>| match environment {
        Some(name) => format!("in the environment {name}"),
        None => "with no environment".to_owned(),
    };
    let flag = |environment: &Option<String>| match environment {
        Some(name) => format!("pass -e {name}"),
        None => "leave out -e".to_owned(),
    };
    Err(Error::NotFound(format!(
        "the stack {} is installed only {}. If that is what you mean, {}",
        stack.name,
        Vec::from_iter(environments.iter().copied().map(place)).join(" and "),
        Vec::from_iter(environments.iter().copied().map(flag)).join(" or "),
    )))
}
