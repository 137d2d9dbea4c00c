//! Tearing a release down.

use jiff::Timestamp;
use trimtab_plan::{Gate, Pace, Plan};

use super::{
    ALL_RECORDS, Doing, Ending, Error, Listener, Progress, Releases, Session, Verb, Wait, check,
    goal::Goal,
    survey::{Breadth, Survey},
};
use crate::{
    api::Mode,
    driver::{Bookkeeper, CONCURRENCY},
    planner::{
        Actor, Step,
        teardown::{self, Request},
    },
    records::Records,
};

/// What becomes of a deleted release's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Objects {
    /// They are deleted, unless other people's resources would go with a CRD, or the release has
    /// `guardData` and data would be lost.
    Delete,
    /// They are deleted even then.
    Destroy,
    /// They are left running.
    Orphan,
}

impl Releases {
    /// Deletes a release, with its history and its bundles.
    pub async fn delete(
        &self,
        name: &str,
        objects: Objects,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<Ending, Error> {
        let limit = wait.begin();
        let mut session = self.open_within(name, limit).await?;
        limit
            .bound(&self.client, "beginning the teardown", session.delete(objects, listen))
            .await?;
        Ok(session.settle(&Goal::Gone, limit, listen).await?.0)
    }
}

impl Session {
    /// Checks the teardown, and begins it.
    async fn delete(&mut self, mut objects: Objects, listen: Listener<'_>) -> Result<(), Error> {
        let name = &self.id;
        // What a teardown that was cut off has left is still finished.
        let records =
            self.records().ok().filter(|it| !it.is_empty()).map_or_else(|| self.existing(), Ok)?;
        if records.deployment.is_some() && records.pauses().release.holds_at(Timestamp::now()) {
            return Err(Error::Refused(vec![format!(
                "{name} is paused. `trimtab resume {name}` first"
            )]));
        }
        let keeping = match records.mode() {
            Mode::Observe => Some("the release is in Observe mode, so its objects are kept"),
            _ => teardown::is_orphaning(&records)
                .then_some("an earlier `delete --orphan` has begun, so the objects are kept"),
        };
        if let Some(why) = keeping.filter(|_| objects != Objects::Orphan) {
            listen(Progress::Warning(why));
            objects = Objects::Orphan;
        }
        let request = if objects == Objects::Orphan {
            // The flag is stored before the delete, so a delete that would be refused is not begun.
            let rehearsal = self.bookkeeper().dry_run();
            self.write_records(teardown::deletes(&records), rehearsal).await?;
            Request::Orphan
        } else {
            Request::Delete(
                self.check_teardown(&records, objects == Objects::Destroy, listen).await?,
            )
        };
        self.begin_teardown(&records, &request).await
    }

    /// Returns the ids of the losses that the call allows.
    async fn check_teardown(
        &mut self,
        records: &Records,
        allow_destroy: bool,
        listen: Listener<'_>,
    ) -> Result<Vec<String>, Error> {
        let torn_down = teardown::foreseen(records, allow_destroy);
        let reader = self.reader(&torn_down, false).await?;
        let Survey { decision, .. } =
            self.survey(&torn_down, reader, Breadth::All, Actor::Preview).await;
        let mut losses = decision.losses();
        // A controller may read what this user may not, and holds what it cannot find out either.
        losses.retain(|loss| loss.is_certain || allow_destroy || !self.controller.is_running());
        let hazards = Vec::from_iter(self.unspared(&decision));
        let allowed =
            check::permit(&losses, &hazards, allow_destroy, listen).map_err(Error::Refused)?;
        for remark in &decision.notes.stepless.remarks {
            listen(Progress::Warning(&remark.text));
        }
        for change in decision.steps().iter().filter_map(Step::change) {
            if let (Verb::Keep, Some(why)) = (change.verb, &change.note) {
                listen(Progress::Warning(&format!("{} is kept: {why}", change.item.key)))
            }
        }
        Ok(allowed)
    }

    /// Each write names the version that it was planned on, so after a conflict it is planned again.
    async fn begin_teardown(&self, checked: &Records, request: &Request) -> Result<(), Error> {
        let identity = |records: &Records| {
            records
                .live_deployment()
                .map(|deployment| (deployment.record.uid(), deployment.record.metadata.generation))
        };
        loop {
            let records = self.records()?;
            if identity(&records).is_some_and(|it| Some(it) != identity(checked)) {
                return Err(Error::Superseded(self.id.to_string()));
            }
            let writes = teardown::next(&records, request);
            if writes.is_empty() {
                return Ok(());
            }
            self.write_records(writes, self.bookkeeper()).await?;
            self.read(ALL_RECORDS).await.doing(format!("read {} again", self.id))?;
        }
    }

    async fn write_records(&self, writes: Plan<Step>, bookkeeper: Bookkeeper) -> Result<(), Error> {
        drop(writes.apply_at(Pace::concurrent(CONCURRENCY), &Gate::open(), &bookkeeper).await);
        bookkeeper.into_error().map_or(Ok(()), Err).doing(format!("delete {}", self.id))
    }
}
