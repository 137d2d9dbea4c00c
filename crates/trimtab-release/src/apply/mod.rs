//! Applying and rolling back.
//!
//! - `chart` packages a chart for this cluster, and `rules` keeps the last rules if a call gives none.
//! - `stages` takes a rollout through its stages: prepare, check, commit and follow.
//! - `source` chooses what is stored beside the template.
//! - `namespace` makes sure that trimtab's namespace exists.
//! - `storing` writes the bundles and the deployment.
//! - `atomic` undoes a first install that has failed.

pub(crate) mod atomic;
pub(crate) mod chart;
pub(crate) mod namespace;
pub(crate) mod rules;
pub(crate) mod source;
pub(crate) mod stages;
pub(crate) mod storing;

use std::collections::HashSet;

use trimtab_input::Package;

use self::stages::Prepared;
use crate::{
    call::{Ending, Error, Flags, Listener, Progress},
    diagnose::FailFast,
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
            async { stages::check_hash(self.open_for(package).await?, package, flags).await };
        let session = limit.bound(&self.client, READING, Box::pin(opening)).await?;
        roll_out(self, session, package, flags, limit, listen).await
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
    let checking = Box::pin(Prepared::new(session, package, flags)?.check(limit, listen));
    let checked =
        limit.bound(&client, "checking the change, so nothing was written", checking).await?;
    let committed =
        limit.bound(&client, "storing the change", Box::pin(checked.commit(listen))).await?;
    committed.follow(limit.with(FailFast::of(flags)), listen).await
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
    let outcome = Box::pin(attempt(session, package, flags, limit, listen)).await;
    let (Err(Error::Stuck { why, status }), true) =
        (&outcome, flags.rollback_on_failure || flags.atomic)
    else {
        return outcome;
    };
    let failure =
        |sequel: &str| Error::Stuck { why: format!("{why}\n{sequel}"), status: status.clone() };
    let limit = limit.again();
    let session = releases.open_within(&package.id.to_string(), limit).await;
    let session = session.map_err(|error| failure(&format!("Its rollback failed too: {error}")))?;
    let records = session.records()?;
    let is_ours = records
        .live_deployment()
        .is_some_and(|deployment| deployment.hash == package.template.hash());
    // A revision that has completed is not rolled back, even if it is unhealthy now.
    if !is_ours || records.current().is_none_or(|set| set.is_completed()) {
        return outcome;
    }
    if let Some(install) = install {
        return Err(failure(&match atomic::undo(session, install, limit, listen).await {
            Ok(()) => "The install was undone".to_owned(),
            Err(error) => format!("Undoing it failed too: {error}"),
        }));
    }
    let sequel = match revisions::earlier(&records, &package.id, None) {
        Err(_) => "No earlier revision has completed, so nothing was rolled back".to_owned(),
        Ok(earlier) => {
            let cause = why.lines().next().unwrap_or_default();
            listen(Progress::Note(&format!(
                "the rollout has failed, so it is being rolled back: {cause}"
            )));
            // `--allow-destroy` was for the losses of the rollout, and this is another operation.
            let flags = Flags {
                message: Some("rolled back on failure".to_owned()),
                no_hooks: flags.no_hooks,
                ..Flags::default()
            };
            match Box::pin(attempt(session, &earlier, &flags, limit, listen)).await {
                Ok((Ending::RolledOut, _)) => {
                    format!(
                        "It was rolled back to revision {}",
                        earlier.rollback_to.unwrap_or_default()
                    )
                }
                Ok(_) => "Its rollback has not rolled out yet".to_owned(),
                Err(error) => format!("Its rollback failed too: {error}"),
            }
        }
    };
    Err(failure(&sequel))
}
