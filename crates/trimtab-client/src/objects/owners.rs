//! Following owner references upwards from claims and volumes.

use std::collections::HashSet;

use trimtab_object::{
    key::GroupKind,
    kinds,
    kinds::{Contains, Related},
    owners::{OwnedData, OwnerGraph},
};

use super::contents::{Detail, Lister, cannot_list, for_each_served, fresh_catalog};

/// Who owns the data in `namespace`, or in the whole cluster. It lists the claims, and then only
/// those kinds that own one. Such a kind may be anyone's, so if it cannot be listed, as when its
/// conversion webhook is gone, that is noted as a refusal and stops nothing.
pub async fn owned_data(
    lister: &impl Lister,
    namespace: Option<&str>,
) -> Result<OwnedData, String> {
    let (mut graph, mut refusal) = (OwnerGraph::default(), None);
    let mut listed = HashSet::new();
    let mut lists = kinds::data_in(namespace);
    while !lists.is_empty() {
        for list in lists {
            let kind = GroupKind::new(&list.resource.group, &list.resource.kind);
            let visit = |object| graph.add(&kind, &object);
            match for_each_served(lister, &list, Detail::Metadata, visit).await {
                Err(error)
                    if error.is_forbidden() || kinds::of(&kind).contains != Contains::Data =>
                {
                    refusal = Some(cannot_list(&list, &error));
                }
                outcome => outcome.map_err(|error| cannot_list(&list, &error))?,
            }
            listed.insert(kind);
        }
        lists = lists_of(lister, &graph.owner_kinds() - &listed, namespace, &mut refusal).await?;
    }
    Ok(graph.finish(refusal))
}

/// A kind that is not served has no objects. One that is cluster-scoped has no owner in a namespace.
async fn lists_of(
    lister: &impl Lister,
    kinds: HashSet<GroupKind>,
    namespace: Option<&str>,
    refusal: &mut Option<String>,
) -> Result<Vec<Related>, String> {
    let catalog = lister.catalog(None).await.ok();
    let catalog = match catalog {
        Some(catalog) if kinds.iter().all(|kind| catalog.get(kind).is_some()) => catalog,
        _ => fresh_catalog(lister).await?,
    };
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort();
    let mut lists = Vec::new();
    for kind in kinds {
        match catalog.get(&kind) {
            Some(served) if served.namespaced || namespace.is_none() => lists.push(Related {
                resource: served.nearest(""),
                namespace: namespace.map(str::to_owned),
                labels: None,
            }),
            None if catalog.is_stale(&kind.group) => {
                *refusal = Some(format!("the API {} does not answer", kind.group));
            }
            _ => {}
        }
    }
    Ok(lists)
}
