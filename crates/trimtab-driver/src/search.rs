//! Finding a release's objects by their label, for a revision whose manifests do not list them all.

use futures::{StreamExt, stream};
use serde_json::Value;
use trimtab_client::{
    api::Error,
    objects::contents::{Detail, Lister, for_each_served, fresh_catalog},
};
use trimtab_object::{catalog::Served, json::Fields, kinds::Related, names::mark};
use trimtab_rollout::{
    content::{Findings, Kinds},
    identity::ReleaseId,
};

use crate::CONCURRENCY;

/// Lists the objects of `kinds` that have the release's label.
///
/// A search of all kinds skips a kind that is forbidden or whose API is down, and names it in the
/// findings' gaps. Most clusters have such a kind, and it is seldom one that the release used.
pub async fn search(
    lister: &impl Lister,
    release: &ReleaseId,
    kinds: &Kinds,
) -> Result<Findings, String> {
    let catalog = fresh_catalog(lister).await?;
    let mut findings = Findings::default();
    let served: Vec<Served> = match kinds {
        Kinds::All => {
            findings.gaps.extend(catalog.stale_groups().map(|group| format!("the API {group}")));
            catalog.kinds().cloned().collect()
        }
        Kinds::These(kinds) => {
            if let Some(kind) = kinds
                .iter()
                .find(|kind| catalog.get(kind).is_none() && catalog.is_stale(&kind.group))
            {
                return Err(format!("the API {} does not answer", kind.group));
            }
            kinds.iter().filter_map(|kind| catalog.get(kind)).cloned().collect()
        }
    };
    let served =
        served.into_iter().filter(|served| served.namespaced || release.namespace().is_none());
    let lists =
        stream::iter(Vec::from_iter(served)).map(|served| labelled(lister, release, served));
    let mut lists = lists.buffer_unordered(CONCURRENCY.get());
    while let Some((plural, listed)) = lists.next().await {
        match listed {
            Ok(objects) => findings.objects.extend(objects),

            Err(error) if *kinds == Kinds::All && matches!(error.code(), Some(403 | 503)) => {
                findings.gaps.push(plural)
            }
            Err(error) => return Err(format!("cannot list {plural}: {error}")),
        }
    }
    findings.gaps.sort();
    findings.objects.sort_by_cached_key(|object| {
        ["kind", "metadata.namespace", "metadata.name"].map(|field| object.text(field).to_owned())
    });
    Ok(findings)
}

async fn labelled(
    lister: &impl Lister,
    release: &ReleaseId,
    served: Served,
) -> (String, Result<Vec<Value>, Error>) {
    let labels = Some(format!("{}={}", mark::GROUP, release.label()));
    let namespace = release.namespace().map(str::to_owned);
    let list = Related { resource: served.nearest(""), namespace, labels };
    let mut objects = Vec::new();
    let visit = |mut object: Value| {
        // Some controllers copy labels to objects of their own.
        if object.label(mark::GROUP) == Some(release.label())
            && object.annotation(mark::DIGEST).is_some()
        {
            // The items of a list of a built-in kind leave these out.
            object["apiVersion"] = list.resource.api_version.as_str().into();
            object["kind"] = list.resource.kind.as_str().into();
            objects.push(object);
        }
    };
    let listed = for_each_served(lister, &list, Detail::Whole, visit).await;
    (served.plural, listed.map(|()| objects))
}
