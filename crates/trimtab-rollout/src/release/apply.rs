//! Applying and rolling back: check that it would do no harm, store it, and wait.

use super::{
    ALL_RECORDS, Ending, Error, Flags, Listener, PUBLIC_RECORDS, Progress, Releases, Session,
    Status, Wait, goal::Goal, intent::Intent, prerequisites, setup, survey::Breadth,
};
use crate::{
    api::Mode,
    input::Package,
    planner::{Deployment, Records},
};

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

    /// Rolls a package out. It installs trimtab's CRDs and namespace if they are missing.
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
                let flags = Flags {
                    allow_destroy: flags.allow_destroy,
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
        let intent = Intent::new(&records, package, flags)?;
        let was_done =
            !intent.is_new_template && records.current().is_some_and(|set| set.is_completed());
        if !was_done || !self.has_controller {
            self.loader.seed(package);
        }
        if intent.is_new_template || flags.adopt && intent.directive.is_some() {
            self.check(&records, &intent, flags, wait, listen).await?;
        }
        if records.deployment.is_none() {
            setup::ensure(&self.shared.client).await?;
        }
        self.store(package, &records, &intent).await?;
        let goal = Goal::Rollout { hash: package.template.hash(), directive: intent.directive };
        let (ending, status) = self.settle(&goal, wait, listen).await?;
        Ok((
            if was_done && ending == Ending::RolledOut { Ending::Unchanged } else { ending },
            status,
        ))
    }

    async fn check(
        &mut self,
        records: &Records,
        intent: &Intent,
        flags: &Flags,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(), Error> {
        // A first install has nothing to spare, and dry runs would double its cost.
        let is_first = !flags.adopt && records.sets.iter().all(|set| set.is_finished());
        let (mut problems, mut losses, lens) = if is_first {
            let records = Records {
                deployment: Some(Deployment::new(intent.deployment.clone())),
                ..records.clone()
            };
            let lens = self.lens(&records, true).await?;
            let unreadable =
                lens.loaded.template.as_ref().and_then(|it| it.problem()).map(ToString::to_string);
            (Vec::from_iter(unreadable), Vec::new(), lens)
        } else {
            let (preview, lens) = self
                .preview(intent, if flags.adopt { Breadth::All } else { Breadth::Changed })
                .await?;
            let noted = preview.changes.iter().flat_map(|it| {
                it.notes
                    .iter()
                    .map(move |note| format!("{} {}: {note}", it.action.as_str(), it.object))
            });
            preview
                .warnings
                .iter()
                .cloned()
                .chain(noted)
                .for_each(|it| listen(Progress::Warning(&it)));
            (preview.problems, preview.destroys, lens)
        };
        // Someone who does not wait may mean to supply these later.
        if wait != Wait::No {
            problems.extend(prerequisites::missing(&lens).await);
        }
        if flags.skip_gates || intent.deployment.spec.mode == Mode::Observe {
            for it in problems.drain(..) {
                listen(Progress::Warning(&it));
            }
        }
        if flags.allow_destroy || intent.deployment.spec.mode == Mode::Observe {
            losses.clear();
        }
        problems.extend(
            losses.into_iter().map(|loss| format!("{loss}. To go ahead, pass --allow-destroy")),
        );
        if problems.is_empty() { Ok(()) } else { Err(Error::Refused(problems)) }
    }
}
