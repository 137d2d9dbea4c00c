//! Finding out what lies behind an object: what goes with it, what a write would destroy, and what
//! its Pods need. The simulation runs this too, on its own server.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_client::objects::{
    contents::{Detail, Lister, cannot_list, contained, impact},
    owners::owned_data,
};
use trimtab_object::{
    ResourceVersion,
    digest::Digest,
    json::Fields,
    key::Key,
    kinds,
    kinds::Contains,
    loss::{Contained, Impact, Pods},
};
use trimtab_rollout::{
    content::Item,
    knowledge::{Inspection, Live},
    planner::Read,
};

use crate::Surroundings;

/// The answer to a [`Read`] that needs more than a GET of the object.
pub struct Answer {
    key: Key,
    /// The version of the object when it was inspected.
    version: ResourceVersion,
    inspected: Inspected,
}

enum Inspected {
    Contained(Result<Vec<Contained>, String>),
    Impact(Digest, Result<Impact, String>),
    Pods(Result<Pods, String>),
}

/// Makes the lists that `read` needs. `items` are the revisions' entries for the read's object, and
/// `live` is that object. Returns `None` for a read that is answered elsewhere, or that matches no
/// item.
pub async fn answer(
    lister: &impl Lister,
    read: &Read,
    items: &[&Item],
    live: &Value,
) -> Option<Answer> {
    let newest = items.first()?;
    let inspected = match read {
        Read::Object(_) | Read::Run(..) | Read::Owners(_) | Read::Release(_) => return None,
        Read::Contained(_) => Inspected::Contained(contents(lister, newest, live).await),
        Read::Pods(_) => Inspected::Pods(pods(lister, newest, live).await),
        Read::Impact(_, digest) => {
            let item = items.iter().find(|item| item.manifest.digest == *digest)?;
            Inspected::Impact(*digest, impact(lister, &item.manifest, live).await)
        }
    };
    let version = live.text("metadata.resourceVersion").into();
    Some(Answer { key: newest.key.clone(), version, inspected })
}

impl Answer {
    /// Leaves out the contents that other releases will have deleted.
    pub fn within(mut self, surroundings: &Surroundings) -> Self {
        if let Inspected::Contained(Ok(held)) = &mut self.inspected {
            held.retain(|object| !surroundings.deletes(object));
        }
        self
    }

    /// Stores the answer where the planner reads it.
    pub fn record(self, live: &mut Live) {
        let Self { key, version, inspected } = self;
        match inspected {
            Inspected::Contained(outcome) => {
                drop(live.contained.insert(key, Inspection { is_fresh: true, version, outcome }))
            }
            Inspected::Impact(digest, outcome) => drop(
                live.impacts.insert((key, digest), Inspection { is_fresh: true, version, outcome }),
            ),
            Inspected::Pods(outcome) => {
                drop(live.pods.insert(key, Inspection { is_fresh: true, version, outcome }))
            }
        }
    }
}

/// Answers each [`Read::Owners`] of `reads`, once.
pub async fn find_owners(lister: &impl Lister, reads: &[Read], live: &mut Live) {
    let scopes = reads.iter().filter_map(|read| match read {
        Read::Owners(scope) => Some(scope),
        _ => None,
    });
    let find = async |scope: &Option<String>| {
        let outcome = owned_data(lister, scope.as_deref()).await;
        (scope.clone(), Inspection { is_fresh: true, version: ResourceVersion::default(), outcome })
    };
    let finding = Vec::from_iter(BTreeSet::from_iter(scopes).into_iter().map(find));
    live.owned.extend(futures::future::join_all(finding).await);
}

/// What a Namespace holds, or a CRD's resources with the data that they own.
async fn contents(
    lister: &impl Lister,
    holder: &Item,
    live: &Value,
) -> Result<Vec<Contained>, String> {
    let mut held = contained(lister, &holder.key, live).await?;
    if holder.manifest.rules.contains == Contains::Instances && !held.is_empty() {
        let owned = owned_data(lister, None).await?;
        owned.refusal.clone().map_or(Ok(()), Err)?;
        let data = held.iter().flat_map(|resource| owned.of(&resource.uid));
        let data = BTreeMap::from_iter(data.map(|data| (&data.key, data.clone())));
        held.extend(data.into_values());
    }
    Ok(held)
}

async fn pods(lister: &impl Lister, workload: &Item, live: &Value) -> Result<Pods, String> {
    let mut pods = Pods::default();
    if let Some(list) = kinds::pods_of(live) {
        let user = workload.user.as_deref();
        let listed = lister.for_each(&list, Detail::Whole, user, |pod| pods.add(pod)).await;
        listed.map_err(|error| cannot_list(&list, &error))?;
    }
    Ok(pods)
}
