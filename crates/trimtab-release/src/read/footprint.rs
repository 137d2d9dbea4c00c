//! Which objects a release has, and which a package would give it.

use std::{collections::HashMap, sync::Arc};

use trimtab_input::{Package, secrecy::Vault};
use trimtab_object::key::Key;
use trimtab_plan::Action;
use trimtab_rollout::content::Content;

use crate::{
    call::Error,
    releases::Releases,
    session::{PUBLIC_RECORDS, Session},
};

/// The objects that only one release can have: those that are not shared, and that it may create.
pub type OwnedObjects = HashMap<Key, Access>;

/// How a release reads and writes one of its objects.
#[derive(Clone)]
pub struct Access {
    /// The version of the object's API.
    pub version: String,
    /// The service account that the release acts as, if it has one.
    pub user: Option<String>,
}

/// What a release's unfinished revisions list.
#[derive(Clone)]
pub struct Footprint {
    pub objects: OwnedObjects,
    /// Whether all of the release's revisions are known to have no encrypted values.
    pub is_plain: bool,
}

/// How a package that has not rolled out yet changes its release.
pub struct PendingChange {
    pub before: Footprint,
    pub after: OwnedObjects,
    /// The package's manifests.
    pub content: Arc<Content>,
}

fn owned<'a>(contents: impl IntoIterator<Item = &'a Arc<Content>>) -> OwnedObjects {
    let items = contents.into_iter().flat_map(|content| content.items()).filter(|item| {
        !item.manifest.controls.shared && item.manifest.controls.policy.allows(Action::Create)
    });
    let entries = items.map(|item| {
        let version = item.manifest.version().to_owned();
        (item.key.clone(), Access { version, user: item.user.as_deref().map(str::to_owned) })
    });
    entries.collect()
}

async fn read(session: &mut Session) -> Result<Footprint, Error> {
    let (catalog, records, mut contents) =
        (session.catalog().await?, session.records()?, Vec::new());
    for set in records.unfinished() {
        contents.push(
            session.loader.content(&session.shared.client, &set.spec.content, &catalog).await,
        );
    }
    let is_plain = Vault::of_live(&records, |_| true).is_empty();
    Ok(Footprint { objects: owned(&contents), is_plain })
}

impl Releases {
    /// The objects that a release has now.
    pub async fn footprint(&self, name: &str) -> Result<Footprint, Error> {
        read(&mut self.open(name, PUBLIC_RECORDS).await?).await
    }

    /// What `package` would change. It is `None`, and reads no bundle, if the package has rolled out.
    pub async fn pending_change(&self, package: &Package) -> Result<Option<PendingChange>, Error> {
        let mut session = self.open(&package.id.to_string(), PUBLIC_RECORDS).await?;
        let records = session.records()?;
        let is_stored = records
            .live_deployment()
            .is_some_and(|deployment| deployment.record.spec.template == package.template);
        if is_stored
            && records.unfinished().count() == 1
            && records.current().is_some_and(|set| set.is_completed())
        {
            return Ok(None);
        }
        let catalog = session.catalog().await?;
        session.loader.seed(package);
        let content = session.loader.content(&self.client, &package.template.spec, &catalog).await;
        Ok(Some(PendingChange {
            before: read(&mut session).await?,
            after: owned([&content]),
            content,
        }))
    }
}
