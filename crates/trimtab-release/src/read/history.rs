//! What earlier revisions hold.

use std::sync::Arc;

use serde_json::Value;
use trimtab_input::secrecy::Vault;

use crate::{
    call::Error,
    conceal,
    diff::Difference,
    releases::Releases,
    session::PUBLIC_RECORDS,
    status::ObjectName,
    stored::revisions::{chosen, numbered},
};

/// Whether the values of Secrets, and what came from encrypted values, are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrets {
    /// Only the keys are given.
    Masked,
    /// The values are given.
    Shown,
}

impl Releases {
    /// The manifests of a revision, in the order of writing. The default is the newest.
    pub async fn manifests(
        &self,
        name: &str,
        revision: Option<i64>,
        secrets: Secrets,
    ) -> Result<Vec<Value>, Error> {
        let mut session = self.open(name, PUBLIC_RECORDS).await?;
        let records = session.existing()?;
        let set = chosen(&records, name, revision)?;
        let content = session.content(set).await?;
        let items = content.items().filter(|item| {
            content.find(&item.key).is_some_and(|(_, first)| Arc::ptr_eq(first, item))
        });
        let manifests = items.map(|item| item.object());
        if secrets == Secrets::Shown {
            return Ok(manifests.collect());
        }
        let concealer =
            Vault::of_revisions(&records, &[set.spec.revision]).open(&self.client).await;
        Ok(manifests.map(|object| conceal::object(&object, &concealer)).collect())
    }

    /// What changed from one revision to another.
    pub async fn diff(&self, name: &str, from: i64, to: i64) -> Result<Vec<Difference>, Error> {
        let mut session = self.open(name, PUBLIC_RECORDS).await?;
        let records = session.existing()?;
        let old = session.content(numbered(&records, name, from)?).await?;
        let new = session.content(numbered(&records, name, to)?).await?;
        let concealer = Vault::of_revisions(&records, &[from, to]).open(&self.client).await;
        let mut seen = std::collections::HashSet::new();
        let differences = new
            .items()
            .chain(old.items())
            .filter(|item| seen.insert(&item.key))
            .filter_map(|item| {
                let [before, after] =
                    [&old, &new].map(|content| content.find(&item.key).map(|(_, found)| found));
                if before.map(|item| item.manifest.digest) == after.map(|item| item.manifest.digest)
                {
                    return None;
                }
                let [before, after] = [before, after]
                    .map(|side| side.map(|manifest| manifest.object()).unwrap_or_default());
                Some(Difference::concealed(ObjectName::of(item), &before, &after, &concealer))
            });
        Ok(differences.collect())
    }
}
