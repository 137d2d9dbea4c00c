//! Which objects a release has, and which a package would give it.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use trimtab_client::api::{Call, Collection};
use trimtab_driver::Loader;
use trimtab_input::Package;
use trimtab_object::{json::Fields, key::Key, names::mark};
use trimtab_plan::Action;
use trimtab_rollout::{content::Content, identity::ReleaseId, records::Records};

use crate::{
    call::{Doing, Error},
    releases::Releases,
    session::PUBLIC_RECORDS,
};

/// How a release lists each of its objects.
pub type Listings = BTreeMap<Key, Listing>;

/// How a release lists one object.
#[derive(Clone, Debug)]
pub struct Listing {
    pub claim: Claim,
    /// The version of the object's API.
    pub version: String,
    /// The service account that the release acts as, if it has one.
    pub user: Option<Arc<str>>,
}

/// How much of an object a release wants, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// The release only waits for the object, and never writes it.
    Observed,
    /// The release creates the object if it is missing, and other releases may list it too.
    Shared,
    /// Only one release can have the object.
    Exclusive,
}

/// What these contents list. Of several listings of one object, the one that claims the most counts.
pub fn listings<'a>(contents: impl IntoIterator<Item = &'a Arc<Content>>) -> Listings {
    let mut all = Listings::new();
    for item in contents.into_iter().flat_map(|content| content.items()) {
        let controls = &item.manifest.controls;
        let claim = match controls.shared {
            _ if !controls.policy.allows(Action::Create) => Claim::Observed,
            true => Claim::Shared,
            false => Claim::Exclusive,
        };
        if all.get(&item.key).is_none_or(|other| other.claim <= claim) {
            let version = item.manifest.version().to_owned();
            all.insert(item.key.clone(), Listing { claim, version, user: item.user.clone() });
        }
    }
    all
}

impl Releases {
    /// A release's deployment and revisions. It need not exist.
    pub async fn records(&self, id: &ReleaseId) -> Result<Records, Error> {
        self.open(&id.to_string(), PUBLIC_RECORDS).await?.records()
    }

    /// What the template and the unfinished revisions of these records list.
    pub async fn held_objects(&self, records: &Records) -> Result<Listings, Error> {
        let catalog = self.catalog(None).await.doing("discover the cluster's kinds")?;
        let (mut loader, mut contents) = (Loader::default(), Vec::new());
        let template = records.template_content().filter(|_| records.lacks_revision());
        for spec in
            Vec::from_iter(records.unfinished().map(|set| set.rollout_content()).chain(template))
        {
            contents.push(loader.content(&self.client, &spec, &catalog).await);
        }
        Ok(listings(&contents))
    }

    /// The manifests of a package.
    pub async fn content_of(&self, package: &Package) -> Result<Arc<Content>, Error> {
        let catalog = self.catalog(None).await.doing("discover the cluster's kinds")?;
        let mut loader = Loader::default();
        loader.seed(package);
        Ok(loader.content(&self.client, &package.template.spec, &catalog).await)
    }

    /// The release whose label the live object has, if it exists and has one.
    pub async fn owner_of(&self, key: &Key, listing: &Listing) -> Result<Option<ReleaseId>, Error> {
        let live = self.metadata_of(key, &listing.version, listing.user.as_deref()).await?;
        Ok(live
            .and_then(|live| Some(ReleaseId::of_object(key.namespace(), live.label(mark::GROUP)?))))
    }

    /// The live object with only its metadata, if it exists.
    pub(crate) async fn metadata_of(
        &self,
        key: &Key,
        version: &str,
        user: Option<&str>,
    ) -> Result<Option<Value>, Error> {
        self.read_as(key, version, |get| get.metadata_only().as_user(user)).await
    }

    /// The live object, if it exists, in the served version that is nearest to this one.
    pub async fn object_of(
        &self,
        key: &Key,
        version: &str,
        user: Option<&str>,
    ) -> Result<Option<Value>, Error> {
        self.read_as(key, version, |get| get.as_user(user)).await
    }

    async fn read_as(
        &self,
        key: &Key,
        version: &str,
        amend: impl FnOnce(Call) -> Call,
    ) -> Result<Option<Value>, Error> {
        let doing = || format!("read {key}");
        let catalog = self.catalog(None).await.doing(doing())?;
        let Some(served) = catalog.get(key.kind()) else { return Ok(None) };
        let objects = Collection::new(&served.nearest(version), key.namespace());
        let live = amend(objects.get(key.name())).send_opt(&self.client).await;
        let live = live.and_then(|reply| reply.map(|reply| reply.json::<Value>()).transpose());
        live.doing(doing())
    }
}
