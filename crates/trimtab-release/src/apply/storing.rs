//! Storing a package: its bundles, and then the deployment that names them.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use trimtab_client::api;
use trimtab_input::Package;
use trimtab_object::json::Fields;
use trimtab_rollout::{
    bundle::Bundle,
    records::{Deployment, Record, RecordOp, Records},
};

use crate::{
    call::{Doing, Error},
    intent::Intent,
    session::Session,
};

const BUNDLES_AT_ONCE: usize = 4;

/// What is done to a bundle that is stored already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    Leave,
    /// Claim the bundle again if an earlier revision has let go of it. That makes a delete that is
    /// already in flight fail.
    Claim,
}

/// The bundles are looked at twice, because of this race:
///
/// 1. A bundle is stored already, so this call leaves it.
/// 2. A driver finds that nothing names it, and deletes it.
/// 3. This call stores the deployment that names it.
pub(crate) async fn store(
    session: &Session,
    package: &Package,
    records: &Records,
    intent: &Intent,
) -> Result<(), Error> {
    let is_named = |bundle: &&Bundle| intent.source.bundles().any(|name| *name == bundle.name);
    let bundles = Vec::from_iter(
        package.bundles.iter().chain(package.source_bundles.iter().filter(is_named)),
    );
    store_bundles(session, &bundles, package, records, Existing::Leave).await?;
    if store_deployment(session, records, intent).await? && !bundles.is_empty() {
        session.read(&[Record::Bundle]).await.doing("check the bundles")?;
        store_bundles(session, &bundles, package, &session.records()?, Existing::Claim).await?;
    }
    Ok(())
}

async fn store_bundles(
    session: &Session,
    bundles: &[&Bundle],
    package: &Package,
    records: &Records,
    existing: Existing,
) -> Result<(), Error> {
    let writes = bundles.iter().map(|bundle| async move {
        store_bundle(session, package.secret(bundle), records, existing).await
    });
    let writes = stream::iter(Vec::from_iter(writes)).buffer_unordered(BUNDLES_AT_ONCE);
    writes.try_collect::<()>().await.doing("store a bundle")
}

pub(crate) async fn store_bundle(
    session: &Session,
    bundle: Value,
    records: &Records,
    existing: Existing,
) -> Result<(), api::Error> {
    let (bookkeeper, bundle) = (session.bookkeeper(), Arc::new(bundle));
    let create = || RecordOp::CreateBundle(Arc::clone(&bundle));
    let stored = records.bundles.iter().find(|stored| {
        stored.name.as_deref() == Some(bundle.text("metadata.name"))
            && stored.namespace.as_deref() == Some(bundle.text("metadata.namespace"))
    });
    let op = match (stored, existing) {
        (None, _) => Some(create()),
        (Some(_), Existing::Leave) => None,
        (Some(stored), Existing::Claim) => RecordOp::ClaimBundle(Arc::clone(stored)).if_needed(),
    };
    let Some(op) = op else { return Ok(()) };
    let outcome = match bookkeeper.send(&op).await {
        Err(error) if error.is_not_found() && stored.is_some() => bookkeeper.send(&create()).await,
        outcome => outcome,
    };
    outcome.or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
}

/// Returns whether there was anything to write. The write fails if the spec has changed since it
/// was checked, unless to the same template.
async fn store_deployment(
    session: &Session,
    records: &Records,
    intent: &Intent,
) -> Result<bool, Error> {
    let generation = |deployment: &Option<Deployment>| {
        deployment.as_ref().map(|stored| (stored.record.uid(), stored.record.metadata.generation))
    };
    let mut old = records.deployment.clone();
    while let Some(op) = intent.operation(old.as_ref()) {
        match session.bookkeeper().send(&op).await {
            Err(error) if error.is_conflict() || error.is_not_found() && old.is_some() => {}
            sent => {
                return sent.map(|()| true).doing(format!("store the deployment {}", session.id));
            }
        }
        session.read(&[Record::Deployment]).await.doing("read the deployment again")?;
        let latest = session.records()?;
        intent.check_planned(&latest)?;
        let latest = latest.deployment;
        let is_same_template = latest
            .as_ref()
            .is_some_and(|latest| latest.record.spec.template == intent.deployment.spec.template);
        if generation(&latest) != generation(&old) && !is_same_template {
            return Err(Error::Superseded(session.id.to_string()));
        }
        old = latest;
    }
    Ok(false)
}
