//! Reading one release's revisions as they are now, at a cost that does not grow with the cluster.
//!
//! A list by field has the API server decode every set there is, unless its etcd is recent enough for
//! it to answer from its cache. But a deployment numbers its revisions one by one, and a finished one
//! stays so. So what is known is current if a few sets, read by name, are as expected, or have only changed.

use futures::future::join_all;
use trimtab_client::api::Error;
use trimtab_rollout::{
    identity::ReleaseId,
    records::{Record, SetRecord},
};

use super::{
    Scope, Store,
    feed::Feed,
    table::{Metadata, Row},
};
use crate::RecordCollections;

/// The name of a set, and its `resourceVersion` if it exists.
type Expectation = (String, Option<String>);

/// What GETs by name must find if `known` is current: each unfinished set and the highest one
/// unchanged, and no set with the next number.
///
/// `None` if only a list can tell, since a set that is written by hand may have any number.
fn expectations(release: &str, known: &[&SetRecord]) -> Option<Vec<Expectation>> {
    let highest = known.iter().map(|set| set.spec.revision).max().unwrap_or(0);
    let may_change = known.iter().filter(|set| !set.is_finished() || set.spec.revision == highest);
    let present =
        may_change.map(|set| (set.name().to_owned(), set.metadata.resource_version.clone()));
    let next = (format!("{release}-{}", highest.checked_add(1)?), None);
    known.iter().all(|set| set.owner().is_some()).then(|| present.chain([next]).collect())
}

impl Store {
    fn expectations(&self, release: &ReleaseId) -> Option<Vec<Expectation>> {
        let state = self.state.lock();
        let table = state.releases.get(release).and_then(|cached| cached.tables.get(&Feed::Sets));
        let rows = table.into_iter().flat_map(|table| table.rows.values());
        let sets = rows.filter(|(_, row)| !matches!(row, Row::Gone)).map(|(_, row)| match row {
            Row::Set(set) => Some(&**set),
            _ => None,
        });
        expectations(release.name(), &sets.collect::<Option<Vec<_>>>()?)
    }

    async fn are_met(&self, release: &ReleaseId, expectations: &[Expectation]) -> bool {
        let sets = Record::Set.collection(release.scope(), release.namespace());
        let is_met = async |(name, expected): &Expectation| {
            let reply = sets.get(name).metadata_only().send_opt(&self.client).await;
            let found =
                reply.and_then(|reply| reply.map(|reply| reply.json::<Metadata>()).transpose());
            found.is_ok_and(|set| set.and_then(|set| set.metadata.resource_version) == *expected)
        };
        !join_all(expectations.iter().map(is_met)).await.contains(&false)
    }

    /// Reads the expected sets whole, and caches them. Returns whether the same sets exist as were known,
    /// so that none but these can have changed.
    async fn reread(&self, release: &ReleaseId, expectations: &[Expectation]) -> bool {
        let sets = Record::Set.collection(release.scope(), release.namespace());
        let known = self.records(release).unwrap_or_default().sets;
        let is_known = async |(name, version): &Expectation| {
            let reply = sets.get(name).send_opt(&self.client).await;
            let Ok(found) = reply.and_then(|reply| reply.map(|reply| reply.object()).transpose())
            else {
                return false;
            };
            found.iter().for_each(|set| self.wrote(Record::Set, set));
            let uid = known.iter().find(|set| set.name() == name).and_then(|set| set.uid());
            found.map(|set| set.head().uid.to_string()) == uid.filter(|_| version.is_some())
        };
        !join_all(expectations.iter().map(is_known)).await.contains(&false)
    }

    /// Brings the release's cached sets up to date, without a list if they turn out to be current.
    pub(super) async fn refresh_revisions(&self, release: &ReleaseId) -> Result<(), Error> {
        match self.expectations(release) {
            None => self.read(Feed::Sets, &Scope::One(release.clone())).await,
            // With no revision to go by, the server's cache must agree that there is none.
            Some(all) if all.len() > 1 && self.are_met(release, &all).await => Ok(()),
            Some(_) => self.read_revisions(release).await,
        }
    }

    /// Lists the release's sets from the API server's cache, and checks the result by name. Falls
    /// back to a consistent list if a set has come or gone since, or the check cannot be made.
    pub(super) async fn read_revisions(&self, release: &ReleaseId) -> Result<(), Error> {
        let scope = Scope::One(release.clone());
        self.list(self.query(Feed::Sets, &scope).cached(), Feed::Sets, &scope).await?;
        match self.expectations(release) {
            Some(all) if self.are_met(release, &all).await => Ok(()),
            Some(all) if self.reread(release, &all).await => Ok(()),
            _ => self.read(Feed::Sets, &scope).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(revision: i64, state: &str, owner: &str) -> SetRecord {
        let owner = json!({"apiVersion": "v1", "kind": owner, "name": "shop", "uid": "1"});
        let name = format!("shop-{revision}");
        let metadata = json!({"name": name, "resourceVersion": "7", "ownerReferences": [owner]});
        let spec =
            json!({"group": "shop", "revision": revision, "lifecycleState": state, "phases": []});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn the_unfinished_the_highest_and_the_next_are_read_unless_one_was_written_by_hand() {
        let states = ["Archived", "Active", "Archived", "Archived"];
        let known = Vec::from_iter(
            (1..).zip(states).map(|(n, state)| set(n, state, "ClusterObjectDeployment")),
        );
        let expected = [("shop-2", Some("7")), ("shop-4", Some("7")), ("shop-5", None)];
        let expected =
            expected.map(|(name, version)| (name.to_owned(), version.map(str::to_owned)));
        assert_eq!(expectations("shop", &Vec::from_iter(&known)).unwrap(), expected);
        assert_eq!(expectations("shop", &[&known[1], &set(9, "Active", "Other")]), None);
        assert_eq!(expectations("shop", &[]).unwrap(), [("shop-1".to_owned(), None)]);
    }
}
