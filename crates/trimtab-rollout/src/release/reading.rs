//! Reading the status of one release, or of all.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    ALL_RECORDS, Controller, Doing, Error, PUBLIC_RECORDS, Releases, Session, Status, diagnose,
    survey::{Breadth, Survey},
};
use crate::{api::Mode, driver::Scope, identity::ReleaseId, planner::Actor, records::Records};

/// How often a watch looks again at what no status shows: Pods, and all else if no controller runs.
const LOOK_EVERY: Duration = Duration::from_secs(2);

impl Releases {
    /// Every release, by name, as its status was last stored.
    pub async fn list(&self) -> Result<Vec<Status>, Error> {
        let shared = self.shared(Scope::All);
        let lease = self.lease();
        let (read, controller) = futures::join!(
            shared.store.read_once(&Scope::All, PUBLIC_RECORDS),
            Controller::holding(&lease)
        );
        read.doing("list the releases")?;
        let mut releases = shared.store.releases();
        releases.sort();

        let status = |id: &ReleaseId| {
            Some(Status::new(id.name(), &shared.store.records(id).ok()?, controller, &[]))
        };
        Ok(releases.iter().filter_map(status).collect())
    }

    /// A release as its status was last stored.
    pub async fn history(&self, name: &str) -> Result<Status, Error> {
        let session = self.open(name, PUBLIC_RECORDS).await?;
        Ok(Status::new(name, &session.existing()?, session.controller, &[]))
    }

    /// A release as it is now, with the causes of what is in the way. With no controller, the
    /// objects are read for this, and nothing is written.
    pub async fn status(&self, name: &str) -> Result<Status, Error> {
        self.open(name, PUBLIC_RECORDS).await?.status().await
    }

    /// Calls `show` with the release's status, and again with each change, until the release is gone.
    pub async fn watch(&self, name: &str, mut show: impl FnMut(&Status)) -> Result<(), Error> {
        let mut session = self.open(name, PUBLIC_RECORDS).await?;
        let (following, lease) = (session.watches.follow_records(), self.lease());
        let mut last = session.status().await?;
        let wake = session.shared.store.waker(&session.id);
        show(&last);
        let watching = async {
            loop {
                if tokio::time::timeout(LOOK_EVERY, wake.notified()).await.is_err() {
                    session.controller = match Controller::holding(&lease).await {
                        Controller::Unknown => session.controller,
                        known => known,
                    };
                }
                match session.status().await {
                    Err(Error::NotFound(_)) => return Ok(()),
                    Ok(status) if !status.says_the_same(&last) => {
                        show(&status);
                        last = status;
                    }
                    other => drop(other?),
                }
            }
        };
        tokio::select! {
            outcome = watching => outcome,
            never = following => match never {},
        }
    }
}

impl Status {
    /// A status that is worked out afresh has new times each time.
    fn says_the_same(&self, other: &Self) -> bool {
        let timeless = |status: &Self| {
            let mut status = status.clone();
            for it in &mut status.conditions {
                it.last_transition_time = Time(Timestamp::UNIX_EPOCH);
            }
            for revision in &mut status.revisions {
                revision.completed_at = None;
                for phase in &mut revision.phases {
                    phase.completed_at = None;
                }
            }
            status
        };
        timeless(self) == timeless(other)
    }
}

impl Session {
    /// The records, with the statuses that a driver would give them now.
    pub(super) async fn surveyed(&mut self) -> Result<Records, Error> {
        let records = self.existing()?;
        let reader = self
            .reader(&records, records.lacks_revision() && records.mode() != Mode::Enforce)
            .await?;
        let Survey { decision, .. } =
            self.survey(&records, reader, Breadth::All, Actor::Command { version: "" }).await;
        Ok(decision.overlay(&records))
    }

    async fn status(&mut self) -> Result<Status, Error> {
        let mut records = self.existing()?;
        // Someone who may not read the bundles gets the stored status.
        if !self.controller.is_running() && self.read(ALL_RECORDS).await.is_ok() {
            records = self.surveyed().await?;
        }
        let mut status = Status::new(self.id.name(), &records, self.controller, &[]);
        status.causes = diagnose::causes(&self.shared, &status).await;
        Ok(status)
    }
}
