//! Keeping other callers off a release that a sync holds.

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::Deserialize;
use trimtab_client::api::Collection;
use trimtab_input::{Package, Purpose};
use trimtab_rollout::{
    api::{Mode, Pauses, SyncId, SyncTerms},
    identity::ReleaseId,
    records::Records,
};

use crate::{
    call::{Doing, Error, Flags},
    releases::Releases,
};

/// A sync that would undo what anyone else applies.
pub struct ActiveSync {
    pub id: SyncId,
    pub terms: SyncTerms,
    /// The releases that have left its file, and so are free.
    left: Vec<String>,
}

#[derive(Deserialize)]
struct StoredSync {
    metadata: ObjectMeta,
    spec: SyncTerms,
    #[serde(default)]
    status: StoredStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredStatus {
    left: Vec<String>,
}

impl ActiveSync {
    pub fn holds(&self, release: &ReleaseId) -> bool {
        !self.left.contains(&release.to_string())
    }

    /// Why nobody else may apply `subject`.
    pub fn refusal(id: &SyncId, subject: impl std::fmt::Display) -> Error {
        Error::Refused(vec![format!(
            "{subject} is synced from git by {id}. Commit the change, or first run: trimtab sync pause {id}"
        )])
    }
}

impl Releases {
    /// The sync of this name, unless it is gone, is paused or only observes.
    pub async fn active_sync(&self, id: &SyncId) -> Result<Option<ActiveSync>, Error> {
        let call = Collection::new(&id.resource(), id.namespace.as_deref()).get(&id.name);
        let reply = call.send_opt(&self.client).await;
        let sync =
            reply.and_then(|reply| reply.map(|reply| reply.json::<StoredSync>()).transpose());
        let is_active = |sync: &StoredSync| {
            sync.metadata.deletion_timestamp.is_none()
                && sync.spec.mode != Mode::Observe
                && !Pauses::of(&sync.metadata).release.holds_at(Timestamp::now())
        };
        let sync = sync.doing(format!("read the sync {id}"))?.filter(is_active);
        Ok(sync.map(|sync| ActiveSync { id: id.clone(), terms: sync.spec, left: sync.status.left }))
    }

    /// Refuses all but a rollback of a release that a sync holds, unless the call is that sync's.
    pub(crate) async fn refuse_if_synced(
        &self,
        records: &Records,
        package: &Package,
        flags: &Flags,
    ) -> Result<(), Error> {
        let mark = records.live_deployment().and_then(|_| records.sync_mark());
        let is_of_another =
            |id: &SyncId| flags.sync.as_ref() != Some(id) && package.purpose != Purpose::Rollback;
        let Some(id) = mark.map(|mark| mark.name).filter(is_of_another) else { return Ok(()) };
        match self.active_sync(&id).await? {
            Some(sync) if sync.holds(&package.id) => Err(ActiveSync::refusal(&id, &package.id)),
            _ => Ok(()),
        }
    }
}
