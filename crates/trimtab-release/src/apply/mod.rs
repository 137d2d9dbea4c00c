//! Applying and rolling back.
//!
//! - `chart` and `rendering` package a chart for this cluster, unless `reuse` finds that stored. `rules` keeps the last rules if a call gives none.
//! - `numbering` says which revision a chart is told that it is.
//! - `adoption` compares a stack's release with Helm's, and `first_revision` finds what any adoption starts from.
//! - `stages` takes a rollout through its stages: prepare, check, commit and follow.
//! - `source` chooses what is stored beside the template.
//! - `namespace` makes sure that trimtab's namespace exists.
//! - `room` drops old history where a quota is full, and `storing` writes the bundles and the deployment.
//! - `on_failure` follows the rollback of a rollout that has failed.
//! - `atomic` undoes a first install that has failed.

mod adoption;
pub(crate) mod atomic;
pub(crate) mod chart;
mod first_revision;
pub(crate) mod namespace;
mod numbering;
pub(crate) mod on_failure;
mod rendering;
pub(crate) mod reuse;
pub(crate) mod room;
pub(crate) mod rules;
mod running;
pub(crate) mod source;
pub(crate) mod stages;
pub(crate) mod storing;

use std::collections::HashSet;

use serde_json::json;
use trimtab_input::Package;
use trimtab_rollout::{api::OnFailure, records::Snapshot};

use self::{on_failure::AskedBy, stages::Prepared};
use crate::{
    call::{Ending, Error, Flags, Listener, Progress},
    releases::Releases,
    session::{
        READING, Session,
        limit::{Limit, Wait},
    },
    status::Status,
    stored::revisions,
};

impl Releases {
    /// Rolls a package out. It installs trimtab's CRDs and namespace if they are missing, and
    /// upgrades CRDs that are older.
    ///
    /// An upgrade is checked first with dry runs, and changes nothing if the server would refuse it.
    /// So is a first install of up to 100 objects.
    pub async fn apply(
        &self,
        package: &Package,
        flags: &Flags,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let limit = wait.begin();
        let opening =
            async { stages::check_hash(self, self.open_for(package).await?, package, flags).await };
        let session = limit.bound(&self.client, READING, Box::pin(opening)).await?;
        match package.import() {
            Some(import) => {
                Box::pin(self.import_and_upgrade(session, [import, package], flags, limit, listen))
                    .await
            }
            None => roll_out(self, session, package, flags, limit, listen).await,
        }
    }

    /// Nothing is imported unless the upgrade would be allowed. A mode that holds the import ends the call.
    async fn import_and_upgrade(
        &self,
        session: Session,
        [import, package]: [&Package; 2],
        flags: &Flags,
        limit: Limit,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let checking = async {
            Prepared::new(self, session, package, flags)?.check(limit, &mut |_| {}).await.map(drop)
        };
        limit
            .bound(&self.client, "checking the change, so nothing was written", Box::pin(checking))
            .await?;

        let message =
            package.adoption.as_ref().map(|adoption| format!("imported from {}", adoption.origin));
        let mut importing = Flags {
            message,
            planned: flags.planned.clone(),
            sync: flags.sync.clone(),
            beside: flags.beside,
            ..Flags::of_import()
        };
        // An earlier run may have stored the import since this one was planned.
        importing
            .planned
            .iter_mut()
            .for_each(|planned| planned.expected.template_hash = Some(import.template.hash()));
        let import = &Package { membership: package.membership.clone(), ..import.clone() };
        let session = limit.bound(&self.client, READING, self.open_for(import)).await?;
        let imported =
            roll_out(self, session, import, &importing, Limit { waits: true, ..limit }, listen)
                .await?;
        if !matches!(imported.0, Ending::RolledOut | Ending::Unchanged) {
            return Ok(imported);
        }

        let (session, mut flags) =
            (limit.bound(&self.client, READING, self.open_for(package)).await?, flags.clone());
        let now = Snapshot::of(&session.records()?);
        if now.template_hash != Some(import.template.hash()) {
            return Err(Error::Superseded(package.id.to_string()));
        }
        flags.planned.iter_mut().for_each(|planned| planned.expected.planned = now.clone());
        roll_out(self, session, package, &flags, limit, listen).await
    }

    /// Rolls the template of an earlier revision out as a new one. The default is the last that
    /// completed before the newest.
    pub async fn rollback(
        &self,
        name: &str,
        revision: Option<i64>,
        flags: &Flags,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let limit = wait.begin();
        let session = self.open_within(name, limit).await?;
        let package = revisions::earlier(&session.existing()?, &session.id, revision)?;
        roll_out(self, session, &package, flags, limit, listen).await
    }
}

async fn attempt(
    releases: &Releases,
    session: Session,
    package: &Package,
    flags: &Flags,
    limit: Limit,
    listen: Listener<'_>,
) -> Result<(Ending, Status), Error> {
    // The check and the driver may find the same warning. Report it once.
    let mut said = HashSet::new();
    let listen = &mut |progress: Progress<'_>| match progress {
        Progress::Warning(text) if !said.insert(text.to_owned()) => {}
        progress => listen(progress),
    };
    let client = session.shared.client.clone();
    let checking = Box::pin(Prepared::new(releases, session, package, flags)?.check(limit, listen));
    let checked =
        limit.bound(&client, "checking the change, so nothing was written", checking).await?;
    let committed =
        limit.bound(&client, "storing the change", Box::pin(checked.commit(listen))).await?;
    committed.follow(Limit { fail_fast: flags.fail_fast(), ..limit }, listen).await
}

/// Rolls `package` out, and after a failure rolls back or undoes the install, if `flags` ask for that.
pub(crate) async fn roll_out(
    releases: &Releases,
    mut session: Session,
    package: &Package,
    flags: &Flags,
    limit: Limit,
    listen: Listener<'_>,
) -> Result<(Ending, Status), Error> {
    let mut install = None;
    if flags.atomic {
        install = limit
            .bound(&releases.client, READING, atomic::first_install(&mut session, package, flags))
            .await?;
    }
    // On the heap, since the future of a whole rollout can be too large for a thread's stack.
    let outcome = Box::pin(attempt(releases, session, package, flags, limit, listen)).await;
    let hash = package.template.hash();
    let (Some(install), Err(Error::Stuck { why, status })) = (install, &outcome) else {
        let is_own_rule = package
            .settings
            .get("onFailure")
            .is_some_and(|rule| *rule == json!(OnFailure::RollBack));
        let asked_by = if flags.rollback_on_failure || flags.atomic || is_own_rule {
            AskedBy::Caller
        } else {
            AskedBy::Records
        };
        return on_failure::conclude(
            releases,
            &package.id,
            &hash,
            asked_by,
            outcome,
            limit,
            listen,
        )
        .await;
    };
    let limit = limit.again();
    let undoing = async {
        let session = releases.open_afresh(&package.id, limit).await?;
        let records = session.records()?;
        // A revision that has completed is not undone, even if it is unhealthy now.
        let set = records.of_template().filter(|set| set.template_hash() == Some(&hash));
        if set.is_none_or(|set| set.is_completed()) {
            return Ok(None);
        }
        atomic::undo(session, install, limit, listen).await.map(Some)
    };
    let sequel = match undoing.await {
        Ok(None) => return outcome,
        Ok(Some(())) => "The install was undone".to_owned(),
        Err(error) => format!("Undoing it failed too: {error}"),
    };
    Err(Error::Stuck { why: format!("{why}\n{sequel}"), status: status.clone() })
}
