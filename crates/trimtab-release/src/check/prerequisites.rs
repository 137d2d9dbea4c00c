//! What a release needs of the cluster before it starts.

use std::collections::{BTreeMap, HashMap, HashSet};

use trimtab_client::api::{Collection, Error};
use trimtab_driver::{ObjectReader, authority::is_open_to_editors};
use trimtab_object::{
    key::{GroupKind, Key},
    kinds,
    kinds::Rank,
};
use trimtab_plan::Action;
use trimtab_rollout::content::Content;

/// The kinds and namespaces that the newest content needs, and that nothing in it can supply.
pub(crate) async fn missing(reader: &ObjectReader) -> Vec<String> {
    let Some(content) = reader.loaded.contents().next() else { return Vec::new() };
    let defined: HashSet<_> = content
        .items()
        .filter_map(|item| Some(&item.manifest.defines.as_ref()?.kind))
        .chain(&reader.surroundings.kinds)
        .collect();
    // Once a workload runs, it may make anything that a later phase needs.
    let first_workload = content
        .phases
        .iter()
        .position(|phase| phase.items.iter().any(|item| item.rank >= Rank::Workload));
    let early = content
        .phases
        .iter()
        .take(first_workload.map_or(usize::MAX, |at| at + 1))
        .flat_map(|phase| &phase.items);
    let mut problems = Vec::new();
    let mut namespaces = HashMap::new();
    for item in early.filter(|item| item.manifest.controls.policy.allows(Action::Create)) {
        let (key, kind) = (&item.key, item.key.kind());
        let versions = reader.catalog.get(kind).map(|served| &served.versions);
        match versions.filter(|served| !served.iter().any(|version| version == item.manifest.version())) {
            _ if defined.contains(kind) || reader.catalog.is_stale(&kind.group) => {}
            Some(others) => problems.push(format!("{key}: apiVersion: the cluster serves {kind} only in {}", others.join(", "))),
            None if versions.is_none() && !reader.surroundings.has_workloads => problems.push(format!(
                "{key}: the cluster does not serve the kind {kind}. Add its CRD to the manifests, or give \
                 the object a later trimtab.dev/wave than the workload that installs the CRD"
            )),
            None => {}
        }
        if let Some(namespace) =
            key.namespace().filter(|_| versions.is_some() || defined.contains(kind))
        {
            namespaces.entry(namespace).or_insert(key);
        }
    }
    let unlisted = namespaces
        .into_iter()
        .filter(|(name, _)| !reader.surroundings.namespaces.contains(*name))
        .map(|(name, key)| (kinds::namespace(name), key))
        // A team may not read its namespace. If that is missing, the first write says so.
        .filter(|(namespace, _)| !content.lists(namespace) && reader.release.namespace().is_none());
    let check = async |(namespace, key): (Key, &Key)| {
        let is_missing = namespace.name() != trimtab_object::names::SYSTEM_NAMESPACE
            && reader.get(&namespace).await == Ok(None);
        is_missing.then(|| format!("{key}: the namespace {} does not exist. Add it to the manifests, or pass --create-namespace", namespace.name()))
    };
    problems.extend(futures::future::join_all(unlisted.map(check)).await.into_iter().flatten());
    problems.extend(unreadable_kinds(reader, content).await);
    problems
}

/// The kinds that the user of a namespaced release may not follow, such as Roles for an editor.
async fn unreadable_kinds(reader: &ObjectReader, content: &Content) -> Vec<String> {
    let Some(namespace) = reader.release.namespace() else { return Vec::new() };
    let items =
        content.items().filter(|item| item.user.is_none() && !is_open_to_editors(item.key.kind()));
    let kinds = BTreeMap::from_iter(items.map(|item| (item.key.kind(), &item.key)));
    let check = async |(kind, key): (&GroupKind, &Key)| {
        let objects = Collection::new(&reader.catalog.get(kind)?.nearest(""), Some(namespace));
        let get = objects.get(key.name()).metadata_only().send(&reader.client).await;
        let error = get.err().filter(Error::is_forbidden)?;
        Some(format!(
            "{key}: {error}. Leave it out, or have someone apply the release who may write that kind. The admin role may write Roles and RoleBindings"
        ))
    };
    futures::future::join_all(kinds.into_iter().map(check)).await.into_iter().flatten().collect()
}
