//! Applying and rolling back.
//!
//! - `chart` packages a chart for this cluster, and `rules` keeps the last rules if a call gives none.
//! - `intent` works out the deployment to store.
//! - `stages` takes a rollout through its stages: prepare, check, commit and follow.
//! - `setup` and `namespace` make sure that trimtab's CRDs and namespace exist.
//! - `storing` writes the bundles and the deployment.
//! - `atomic` undoes a first install that has failed.

pub(crate) mod atomic;
pub(crate) mod chart;
pub(crate) mod intent;
pub(crate) mod namespace;
pub(crate) mod rules;
pub(crate) mod setup;
pub(crate) mod stages;
pub(crate) mod storing;

use std::collections::HashSet;

use trimtab_input::Package;

use crate::{
    ALL_RECORDS, Ending, Error, Flags, Limit, Listener, Progress, Releases, Session, Status, Wait,
    diagnose::FailFast, session::READING,
};

impl Releases {
    pub(crate) async fn open_for(&self, package: &Package) -> Result<Session, Error> {
        let Package { id, template, .. } = package;
        let home = Some(template.spec.home());
        let mut session = self.open_with_home(&id.to_string(), ALL_RECORDS, home).await?;
        let is_first_account = template.spec.service_account.is_some() && !session.found_account();
        if id.namespace().is_some() && is_first_account {
            session.find_controller().await;
        }
        Ok(session)
    }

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
        let opening = async { self.open_for(package).await?.check_hash(package, flags).await };
        let session = limit.bound(&self.client, READING, Box::pin(opening)).await?;
        self.roll_out(session, package, flags, limit, listen).await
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
        let package = crate::read::history::earlier(&session.existing()?, &session.id, revision)?;
        self.roll_out(session, &package, flags, limit, listen).await
    }

    pub(crate) async fn roll_out(
        &self,
        mut session: Session,
        package: &Package,
        flags: &Flags,
        limit: Limit,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let mut install = None;
        if flags.atomic {
            install =
                limit.bound(&self.client, READING, session.first_install(package, flags)).await?;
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
        let session = self.open_within(&package.id.to_string(), limit).await;
        let session =
            session.map_err(|error| failure(&format!("Its rollback failed too: {error}")))?;
        let records = session.records()?;
        let is_ours = records
            .live_deployment()
            .is_some_and(|deployment| deployment.hash == package.template.hash());
        // A revision that has completed is not rolled back, even if it is unhealthy now.
        if !is_ours || records.current().is_none_or(|set| set.is_completed()) {
            return outcome;
        }
        if let Some(install) = install {
            return Err(failure(&match session.undo(install, limit, listen).await {
                Ok(()) => "The install was undone".to_owned(),
                Err(error) => format!("Undoing it failed too: {error}"),
            }));
        }
        let sequel = match crate::read::history::earlier(&records, &package.id, None) {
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
    let checking = Box::pin(session.prepare(package, flags)?.check(limit, listen));
    let checked =
        limit.bound(&client, "checking the change, so nothing was written", checking).await?;
    let committed =
        limit.bound(&client, "storing the change", Box::pin(checked.commit(listen))).await?;
    committed.follow(limit.with(FailFast::of(flags)), listen).await
}
