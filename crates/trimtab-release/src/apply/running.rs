//! How a stack's release takes the place of objects that Argo CD or Flux has deployed, with no record of Helm's.
//!
//! Those tools keep no manifests, so the package is compared with the live objects. If it would change none, it
//! is what runs, and no hook runs. Otherwise it is an upgrade of them.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use trimtab_driver::CONCURRENCY;
use trimtab_input::{Adoption, Package};
use trimtab_object::{
    json::{self, Fields},
    live::tracking::Tracker,
};
use trimtab_rollout::{api::Mode, records::Records};

use crate::{
    call::{Error, Flags},
    releases::Releases,
};

pub(super) fn is_first_adoption(records: &Records, flags: &Flags) -> bool {
    flags.adopt && !records.sets.iter().any(|set| set.is_completed() || set.is_restored())
}

impl Releases {
    /// What the objects that the package is to take say they were deployed by. Hooks and shared objects, which
    /// another tool may have for reasons of its own, do not count.
    pub async fn trackers_of(&self, package: &Package) -> Result<BTreeSet<Tracker>, Error> {
        let content = self.content_of(package).await?;
        let taken = content.items().filter(|item| {
            let controls = &item.manifest.controls;
            controls.hook.is_none()
                && !controls.shared
                && controls.policy.allows(trimtab_plan::Action::Update)
        });
        let live = self.metadata_of_each(&Vec::from_iter(taken)).await?;
        Ok(live.iter().flatten().filter_map(Tracker::of).collect())
    }

    /// Those of the package's objects that exist.
    pub(super) async fn live_objects(&self, package: &Package) -> Result<Vec<Value>, Error> {
        let content = self.content_of(package).await?;
        let items = content.items().filter(|item| item.manifest.defines.is_none());
        let reads = items
            .map(|item| self.object_of(&item.key, item.manifest.version(), item.user.as_deref()));
        let live: Vec<_> =
            stream::iter(Vec::from_iter(reads)).buffered(CONCURRENCY.get()).try_collect().await?;
        Ok(live.into_iter().flatten().collect())
    }

    /// Whether the package has other data in a ConfigMap or a Secret than the one among `live`.
    pub(super) async fn changes_data(
        &self,
        package: &Package,
        live: &[Value],
    ) -> Result<bool, Error> {
        let content = self.content_of(package).await?;
        let mut objects = content
            .items()
            .filter(|item| item.manifest.controls.hook.is_none())
            .map(|item| item.object());
        Ok(objects.any(|own| {
            let is_it = |live: &&Value| {
                live["kind"] == own["kind"]
                    && live.text("metadata.name") == own.text("metadata.name")
            };
            let is_data = own["kind"] == "ConfigMap" || own["kind"] == "Secret";
            is_data
                && own["data"].is_object()
                && live
                    .iter()
                    .find(is_it)
                    .is_none_or(|live| !json::contains(&live["data"], &own["data"]))
        }))
    }

    /// Makes `package` an adoption, if one of those tools has deployed its objects.
    pub async fn adopt_running(
        &self,
        package: &mut Package,
        records: &Records,
        flags: &Flags,
    ) -> Result<(), Error> {
        if package.adoption.is_some() || !is_first_adoption(records, flags) {
            return Ok(());
        }
        let Some(tracker) = self.trackers_of(package).await?.pop_first() else { return Ok(()) };
        let namespace = package.template.spec.default_namespace.clone().unwrap_or_default();
        let mut adoption = Adoption {
            origin: format!("the objects of {tracker}"),
            release: (namespace, package.id.name().to_owned()),
            differences: Vec::new(),
            import: None,
            upgrades: false,
        };
        // A step that a mode holds does not count as a change.
        let mut enforced = Package { adoption: Some(adoption.clone()), ..package.clone() };
        enforced.settings.insert("mode".to_owned(), Mode::Enforce.as_str().into());
        let flags = Flags { plan_hash: None, ..flags.clone() };
        adoption.differences = Box::pin(self.plan(&enforced, &flags)).await?.adoption_changes;
        adoption.upgrades = !adoption.differences.is_empty();
        package.adoption = Some(adoption);
        Ok(())
    }
}
