//! Applying and rolling back: check that it would do no harm, store it, and wait.

use std::collections::HashSet;

use trimtab_object::{
    key::{GroupKind, split_api_version},
    kinds::{self, Contains},
};

use super::{
    ALL_RECORDS, Ending, Error, Flags, Listener, ObjectName, PUBLIC_RECORDS, Progress, Releases,
    Session, Status, Wait, goal::Goal, intent::Intent,
};
use crate::input::Package;

impl Releases {
    /// Whether a revision of this release has ever completed, so that the next one is an upgrade.
    pub async fn is_installed(&self, name: &str) -> Result<bool, Error> {
        Ok(self
            .open(name, PUBLIC_RECORDS)
            .await?
            .records()?
            .sets
            .iter()
            .any(|set| set.is_completed()))
    }

    /// Rolls a package out. It installs trimtab's CRDs and namespace if they are missing, and
    /// upgrades CRDs that are older.
    ///
    /// An upgrade is checked first with dry runs, and changes nothing if the server would refuse it.
    pub async fn apply(
        &self,
        package: &Package,
        flags: &Flags,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let session =
            self.open_near(&package.name, ALL_RECORDS, Some(package.template.spec.home())).await?;
        self.roll_out(session, package, flags, wait, listen).await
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
        let session = self.open(name, ALL_RECORDS).await?;
        let package = super::history::earlier(&session.existing()?, name, revision)?;
        self.roll_out(session, &package, flags, wait, listen).await
    }

    pub(super) async fn roll_out(
        &self,
        session: Session,
        package: &Package,
        flags: &Flags,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let outcome = session.roll_out(package, flags, wait, listen).await;
        let (Err(Error::Stuck { why, status }), true) = (&outcome, flags.rollback_on_failure)
        else {
            return outcome;
        };
        let session = self.open(&package.name, ALL_RECORDS).await?;
        let records = session.records()?;
        let is_ours =
            records.live_deployment().is_some_and(|it| it.hash == package.template.hash());
        // What has completed is not a failed rollout, however it is doing now.
        if !is_ours || records.current().is_none_or(|set| set.is_completed()) {
            return outcome;
        }
        let sequel = match super::history::earlier(&records, &package.name, None) {
            Err(_) => "No earlier revision has completed, so nothing was rolled back".to_owned(),
            Ok(earlier) => {
                listen(Progress::Note("the rollout has failed, so it is being rolled back"));
                // `--allow-destroy` was for the losses of the rollout, and this is another operation.
                let flags = Flags {
                    message: Some("rolled back on failure".to_owned()),
                    ..Flags::default()
                };
                match session.roll_out(&earlier, &flags, wait, listen).await {
                    Ok((Ending::RolledOut, _)) => "It was rolled back".to_owned(),
                    Ok(_) => "Its rollback has not rolled out yet".to_owned(),
                    Err(error) => format!("Its rollback failed too: {error}"),
                }
            }
        };
        Err(Error::Stuck { why: format!("{why}\n{sequel}"), status: status.clone() })
    }
}

impl Session {
    async fn roll_out(
        mut self,
        package: &Package,
        flags: &Flags,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let records = self.records()?;
        let mut intent = Intent::new(&records, package, flags, fastrand::u64(..))?;
        let mut said = HashSet::new();
        let listen = &mut |progress: Progress<'_>| match progress {
            Progress::Warning(text) if !said.insert(text.to_owned()) => {}
            progress => listen(progress),
        };
        let was_done =
            !intent.is_new_template && records.current().is_some_and(|set| set.is_completed());
        if intent.has_work || !self.controller.is_running() {
            self.loader.seed(package);
        }
        self.check_guard(package, &intent, listen)?;
        let allowed = self.check(&records, &intent, flags, wait, listen).await?;
        intent.allow(allowed);
        if records.deployment.as_ref().is_none_or(|it| !intent.is_stored_in(&it.record)) {
            self.set_up(&records, &intent, listen).await?;
        }
        self.store(package, &records, &intent).await?;
        let goal = Goal::Rollout {
            hash: package.template.hash(),
            directive: intent.directive.map(|it| it.id),
        };
        let (ending, status) = self.settle(&goal, wait, listen).await?;
        if intent.has_work {
            data_notes(&status).for_each(|note| listen(Progress::Warning(&note)));
        }
        Ok((
            if was_done && ending == Ending::RolledOut { Ending::Unchanged } else { ending },
            status,
        ))
    }
}

/// What a rollout has left as it is, of the objects that hold data and of those that it dropped.
fn data_notes(status: &Status) -> impl Iterator<Item = String> {
    status.revisions.iter().flat_map(move |revision| {
        let is_dropped = Some(revision.revision) != status.revision;
        let details = revision.phases.iter().flat_map(|phase| &phase.object_details);
        details.filter(|detail| !detail.blocking).filter_map(move |detail| {
            let kind = GroupKind::new(split_api_version(&detail.api_version).0, &detail.kind);
            (is_dropped || kinds::of(&kind).contains != Contains::Nothing)
                .then(|| format!("{}: {}", ObjectName::from(detail), detail.message))
        })
    })
}
