//! Reading the status of one release, or of all.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use trimtab_kit::conditions::Reason;

use super::{
    Controller, Doing, Error, PUBLIC_RECORDS, Releases, Session, Status,
    diagnose::{Diagnosis, Extent},
    verify::Sighting,
};
use crate::{api::Ready, driver::Scope, identity::ReleaseId, records::Record};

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
            Some(Status::stored(id.name(), &shared.store.records(id).ok()?, controller))
        };
        Ok(releases.iter().filter_map(status).collect())
    }

    /// A release as its status was last stored.
    pub async fn history(&self, name: &str) -> Result<Status, Error> {
        let session = self.open(name, PUBLIC_RECORDS).await?;
        Ok(Status::stored(name, &session.existing()?, session.controller))
    }

    /// A release as it is now, with the causes of what is in the way. The objects are read
    /// for this, unless a controller reports trouble itself. Nothing is written.
    pub async fn status(&self, name: &str) -> Result<Status, Error> {
        let mut session = self.open(name, PUBLIC_RECORDS).await?;
        let mut diagnosis = Diagnosis::new(&session.shared);
        session.status(Stored::Verified, &mut diagnosis, Extent::All).await
    }

    /// Calls `show` with the release's status, and again with each change, until the release is gone.
    pub async fn watch(&self, name: &str, mut show: impl FnMut(&Status)) -> Result<(), Error> {
        let mut session = self.open(name, PUBLIC_RECORDS).await?;
        let (following, lease) = (session.watches.follow_records(), self.lease());
        let mut diagnosis = Diagnosis::new(&session.shared);
        let mut last = session.status(Stored::Trusted, &mut diagnosis, Extent::All).await?;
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
                match session.status(Stored::Trusted, &mut diagnosis, Extent::NextFew).await {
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

/// What is made of a controller's stored status that says "ready".
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stored {
    Verified,
    /// By a caller that follows the Lease, and so learns if the controller stops.
    Trusted,
}

impl Session {
    async fn status(
        &mut self,
        stored: Stored,
        diagnosis: &mut Diagnosis,
        extent: Extent,
    ) -> Result<Status, Error> {
        let mut status = Status::stored(self.id.name(), &self.existing()?, self.controller);
        let is_running = self.controller.is_running();
        let says_ready =
            status.newest().is_some_and(|it| it.reason == Ready::AllObjectsReady.as_str());
        let is_in_doubt = !is_running || says_ready && stored == Stored::Verified;
        // Someone who may not read the bundles gets the stored status.
        if is_in_doubt && self.read(&[Record::Witness, Record::Bundle]).await.is_ok() {
            let Sighting { records, has_fault } = self.look().await?;
            if has_fault || !is_running {
                status = Status::new(self.id.name(), &records, self.controller);
            }
        }
        diagnosis.look(&self.existing()?, &status, extent).await;
        status.causes = diagnosis.causes(&status);
        Ok(status)
    }
}
