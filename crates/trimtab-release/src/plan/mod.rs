//! The calls that show what an apply, a rollback or a delete would do, and store nothing.
//!
//! - `saved` keeps a plan in a file and applies it, and `stale` checks that it still fits the cluster.
//! - `offline` compares two renderings with no cluster.

pub(crate) mod offline;
pub(crate) mod saved;
pub(crate) mod stale;

use trimtab_input::Package;
use trimtab_object::manifest::Occasion;
use trimtab_rollout::{
    api::{Mode, RevisionContent},
    identity::ReleaseId,
    planner::{Verb, teardown},
    records::Records,
};

use crate::{
    apply::stages::Prepared,
    call::{Error, Flags},
    delete,
    delete::{Deletion, Objects},
    diff::{Difference, effects::Effects},
    intent::{
        configuration,
        configuration::{Configuration, Reconfiguration},
    },
    preview,
    preview::{PlannedChange, Preview, settings},
    releases::Releases,
    session::{ALL_RECORDS, Session},
    status::ObjectName,
    stored::revisions,
    survey::Breadth,
};

impl Releases {
    /// What [`apply`](Self::apply) would do with this package and these flags.
    pub async fn plan(&self, package: &Package, flags: &Flags) -> Result<Preview, Error> {
        Prepared::new(self, self.open_for(package).await?, package, flags)?.preview().await
    }

    /// What [`rollback`](Self::rollback) would do.
    pub async fn plan_rollback(
        &self,
        name: &str,
        revision: Option<i64>,
        flags: &Flags,
    ) -> Result<Preview, Error> {
        let session = self.open(name, ALL_RECORDS).await?;
        let package = revisions::earlier(&session.existing()?, &session.id, revision)?;
        Prepared::new(self, session, &package, flags)?.preview().await
    }

    /// What the stored template would do, if it is held for approval, by Observe mode, or for a loss.
    pub async fn plan_waiting(&self, name: &str) -> Result<Preview, Error> {
        waiting(&mut self.open(name, ALL_RECORDS).await?).await
    }

    /// Like [`plan_delete`](Self::plan_delete), for a release that may be gone already.
    pub async fn plan_removal(
        &self,
        id: &ReleaseId,
        deletion: &Deletion,
    ) -> Result<Preview, Error> {
        let mut session = self.open(&id.to_string(), ALL_RECORDS).await?;
        let records = session.records()?;
        Box::pin(plan_teardown(&mut session, &records, deletion)).await
    }

    /// What [`delete`](Self::delete) would do.
    pub async fn plan_delete(&self, name: &str, deletion: &Deletion) -> Result<Preview, Error> {
        let mut session = self.open(name, ALL_RECORDS).await?;
        let records = session.existing()?;
        let deletion = self.calling_off_rename(&session, deletion).await?;
        plan_teardown(&mut session, &records, &deletion).await
    }
}

pub(crate) async fn waiting(session: &mut Session) -> Result<Preview, Error> {
    let (records, name) = (session.existing()?, session.id.to_string());
    let mut preview = preview::of_records(session, &records, Breadth::All).await?.preview;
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
        preview.settings = configuration::noted(deployment);
        preview
            .settings
            .extend(settings::describe_settings(session, &reconfiguration, None).await?);
        preview.hooks = settings::describe_hooks(session, &reconfiguration, &records).await?;
    }
    let held = records.held_losses().map(|held| &held.hash);
    preview
        .warnings
        .extend(held.map(|hash| format!("to allow its losses: trimtab approve {name} {hash}")));
    Ok(preview)
}

/// What a teardown would do.
pub(crate) async fn plan_teardown(
    session: &mut Session,
    records: &Records,
    deletion: &Deletion,
) -> Result<Preview, Error> {
    let records = &deletion.amended(records);
    let mut warnings = Vec::new();
    let warn = &mut |warning| warnings.push(warning);
    let (objects, options) =
        delete::choose_teardown(session, records, deletion, deletion.options(), warn).await?;
    let torn_down = teardown::foreseen(records, teardown::Losses::Held, &options);
    let mut preview = preview::of_records(session, &torn_down, Breadth::All).await?.preview;
    if objects == Objects::Orphan {
        preview.clear_losses();
        let is_chart =
            records.unfinished().last().and_then(|set| records.source(set)?.chart).is_some();
        let hands_back = is_chart && deletion.objects == Objects::Orphan;
        preview
            .steps
            .extend(hands_back.then(|| {
                "make Helm the manager of the fields that trimtab has written".to_owned()
            }));

        for change in &mut preview.changes {
            (change.action, change.held) = (Verb::Keep, None);
            change.notes.clear();
        }
    } else if !options.no_hooks {
        preview.changes.splice(..0, planned_hooks(session, records, Occasion::PreDelete).await?);
        preview.changes.extend(planned_hooks(session, records, Occasion::PostDelete).await?);
    }
    preview.warnings.extend(warnings);
    Ok(Preview { mode: Mode::Enforce, plan_hash: None, ..preview })
}

/// A create for each hook of the last revision that runs on this occasion.
async fn planned_hooks(
    session: &mut Session,
    records: &Records,
    occasion: Occasion,
) -> Result<Vec<PlannedChange>, Error> {
    let Some(set) = records.unfinished().last() else { return Ok(Vec::new()) };
    let phase =
        records.source(set).and_then(|source| source.phase(occasion, set.spec.content.home()));
    let spec =
        RevisionContent { phases: Some(Vec::from_iter(phase).into()), ..set.spec.content.clone() };
    let catalog = session.catalog().await?;
    let content = session.loader.content(&session.shared.client, &spec, &catalog).await;
    let concealer = session.concealer(records).await;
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
