//! Showing what a call would do, and storing nothing.
//!
//! - `survey` reads the cluster once and runs the planner, and `dry_run` asks the server about each
//!   write.
//! - `describe` turns the steps into changes, with the fields from `diff` and their meaning from
//!   `effects`.
//! - `settings` adds what the call changes besides objects.
//! - `preview` puts these together as a [`Preview`].
//! - `saved` keeps a plan in a file, and `stale` checks that it still fits the cluster.
//! - `offline` compares two renderings with no cluster.

pub(crate) mod describe;
pub(crate) mod diff;
pub(crate) mod dry_run;
pub(crate) mod effects;
pub(crate) mod offline;
pub(crate) mod preview;
pub(crate) mod saved;
pub(crate) mod settings;
pub(crate) mod stale;
pub(crate) mod survey;

use std::sync::Arc;

use trimtab_input::Package;
use trimtab_object::manifest::Occasion;
use trimtab_rollout::{
    api::{Mode, RevisionContent},
    planner::teardown,
    records::{Deployment, Records},
};

use self::{
    preview::DetailedPreview,
    settings::{Configuration, Reconfiguration},
    survey::Breadth,
};
use crate::{
    ALL_RECORDS, Deletion, Difference, Effects, Error, Flags, Guarding, ObjectName, Objects,
    PlannedChange, Preview, Releases, Session, Verb, Wait, read::history,
};

impl Releases {
    /// What [`apply`](Self::apply) would do with this package and these flags.
    pub async fn plan(&self, package: &Package, flags: &Flags) -> Result<Preview, Error> {
        Ok(self.open_for(package).await?.prepare(package, flags)?.preview().await?.0)
    }

    /// Fails as [`apply`](Self::apply) would before it has stored anything.
    pub async fn check(&self, package: &Package, flags: &Flags, wait: Wait) -> Result<(), Error> {
        let limit = wait.begin();
        let checking = Box::pin(async {
            self.prepare(package, flags)
                .await?
                .check(limit, &mut |_| {})
                .await?
                .dry_run_commit()
                .await
        });
        limit.bound(&self.client, "checking the change", checking).await
    }

    /// What [`rollback`](Self::rollback) would do.
    pub async fn plan_rollback(
        &self,
        name: &str,
        revision: Option<i64>,
        flags: &Flags,
    ) -> Result<Preview, Error> {
        let session = self.open(name, ALL_RECORDS).await?;
        let package = history::earlier(&session.existing()?, &session.id, revision)?;
        Ok(session.prepare(&package, flags)?.preview().await?.0)
    }

    /// What the stored template would do, if it is held for approval, by Observe mode, or for a loss.
    pub async fn plan_waiting(&self, name: &str) -> Result<Preview, Error> {
        self.open(name, ALL_RECORDS).await?.plan_waiting().await
    }

    /// Like [`plan_delete`](Self::plan_delete), for a release that may be gone already. It also returns
    /// the ids of all that would be lost.
    pub async fn plan_removal(
        &self,
        name: &str,
        deletion: &Deletion,
        guarding: Guarding,
    ) -> Result<(Preview, Vec<String>), Error> {
        let mut session = self.open(name, ALL_RECORDS).await?;
        let mut records = session.records()?;
        if let Some(deployment) = records.deployment.take() {
            let mut record = Arc::unwrap_or_clone(deployment.record);
            record.spec.guard_data.take_if(|_| guarding == Guarding::Always);
            records.deployment = Some(Deployment::new(record));
        }
        Box::pin(session.plan_teardown(&records, deletion)).await
    }

    /// What [`delete`](Self::delete) would do.
    pub async fn plan_delete(&self, name: &str, deletion: &Deletion) -> Result<Preview, Error> {
        let mut session = self.open(name, ALL_RECORDS).await?;
        let records = session.existing()?;
        Ok(session.plan_teardown(&records, deletion).await?.0)
    }
}

impl Session {
    pub(crate) async fn plan_waiting(&mut self) -> Result<Preview, Error> {
        let (records, name) = (self.existing()?, self.id.to_string());
        let mut preview = self.preview_records(&records, Breadth::All).await?.preview;
        let waits = match records.mode() {
            Mode::Enforce => false,
            Mode::Approve => records.lacks_revision(),
            _ => true,
        };
        if !waits && preview.destroys.is_empty() {
            return Err(Error::NotFound(format!(
                "no plan of {name} waits for approval. To plan a change, pass -f, -k or --helm"
            )));
        }
        if let Some(deployment) = records.live_deployment().filter(|_| records.lacks_revision()) {
            let after = Configuration::of(deployment);
            let before = after.clone().with_revision(records.newest().map(AsRef::as_ref));
            let reconfiguration = Reconfiguration { before, after };
            preview.settings = settings::noted(deployment);
            preview.settings.extend(self.describe_settings(&reconfiguration, None).await?);
            preview.hooks = self.describe_hooks(&reconfiguration, &records).await?;
        }
        let held = records.held_losses().map(|held| &held.hash);
        preview
            .warnings
            .extend(held.map(|hash| format!("to allow its losses: trimtab approve {name} {hash}")));
        Ok(preview)
    }

    /// What a teardown would do, and the ids of what it would lose.
    pub(crate) async fn plan_teardown(
        &mut self,
        records: &Records,
        deletion: &Deletion,
    ) -> Result<(Preview, Vec<String>), Error> {
        let mut warnings = Vec::new();
        let warn = &mut |warning| warnings.push(warning);
        let (objects, options) =
            self.choose_teardown(records, deletion.objects, deletion.options(), warn).await?;
        let torn_down = teardown::foreseen(records, teardown::Losses::Held, &options);
        let DetailedPreview { mut preview, mut losses, .. } =
            self.preview_records(&torn_down, Breadth::All).await?;
        if objects == Objects::Orphan {
            preview.clear_losses();
            losses.clear();
            for change in &mut preview.changes {
                (change.action, change.held) = (Verb::Keep, None);
                change.notes.clear();
            }
        } else if !options.no_hooks {
            preview.changes.splice(..0, self.hooks(records, Occasion::PreDelete).await?);
            preview.changes.extend(self.hooks(records, Occasion::PostDelete).await?);
        }
        preview.warnings.extend(warnings);
        let losses = losses.iter().flat_map(|loss| loss.ids.clone()).collect();
        Ok((Preview { mode: Mode::Enforce, plan_hash: None, ..preview }, losses))
    }

    /// A create for each hook of the last revision that runs on this occasion.
    async fn hooks(
        &mut self,
        records: &Records,
        occasion: Occasion,
    ) -> Result<Vec<PlannedChange>, Error> {
        let Some(set) = records.unfinished().last() else { return Ok(Vec::new()) };
        let phase =
            records.source(set).and_then(|source| source.phase(occasion, set.spec.content.home()));
        let spec = RevisionContent {
            phases: Some(Vec::from_iter(phase).into()),
            ..set.spec.content.clone()
        };
        let catalog = self.catalog().await?;
        let content = self.loader.content(&self.shared.client, &spec, &catalog).await;
        let concealer = self.concealer(records).await;
        let changes = content.items().map(|item| {
            let made = Difference::concealed(
                ObjectName::of(item),
                &Default::default(),
                &item.object(),
                &concealer,
            );
            let effects = Effects { is_hook: true, ..made.effects.clone() };
            PlannedChange { phase: occasion.as_str().to_owned(), effects, ..made.into() }
        });
        Ok(changes.collect())
    }
}
