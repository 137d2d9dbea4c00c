//! Writing trimtab's own records: the planner's operations on them, and statuses.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::core::ObjectMeta;
use parking_lot::Mutex;
use serde::Serialize;
use trimtab_kit::api::{self, Error};
use trimtab_plan::Action;

use super::{Shared, collection, requests::RecordRequest};
use crate::{
    SYSTEM_NAMESPACE,
    api::ClusterObjectSet,
    identity::ReleaseId,
    knowledge::{Fault, FaultKind},
    names,
    planner::{Cluster, Record, RecordOp, Work},
};

pub(crate) struct Bookkeeper {
    shared: Arc<Shared>,
    release: ReleaseId,
    /// The kinds of record that a write found changed, so that the cache is behind.
    conflicts: Mutex<Vec<Record>>,
    /// The first failure that was no conflict.
    error: Mutex<Option<Error>>,
    dry_run: bool,
}

impl Bookkeeper {
    pub(crate) fn new(shared: &Arc<Shared>, release: &ReleaseId) -> Self {
        Self {
            shared: Arc::clone(shared),
            release: release.clone(),
            conflicts: Mutex::default(),
            error: Mutex::default(),
            dry_run: false,
        }
    }

    /// Has the server check each write, and store nothing.
    pub(crate) fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    pub(crate) fn into_error(self) -> Option<Error> {
        self.error.into_inner()
    }

    /// Brings the cache up to date, if a write showed it to be behind. Returns whether it was.
    pub(super) async fn catch_up(self) -> Result<bool, Error> {
        let conflicts = self.conflicts.into_inner();
        if conflicts.contains(&Record::Bundle) {
            self.shared.store.refresh_bundles(&self.release).await?;
        }
        if conflicts.iter().any(|record| *record != Record::Bundle) {
            self.shared.store.confirm(&self.release).await?;
        }
        Ok(!conflicts.is_empty())
    }

    /// Returns whether it was stored. If not, the record has changed.
    pub(super) async fn write_status(
        &self,
        record: Record,
        metadata: &ObjectMeta,
        status: &impl Serialize,
    ) -> Result<bool, Error> {
        match api::write_status(&collection(record, None), metadata, status)
            .send(&self.shared.client)
            .await
        {
            Ok(reply) => self.shared.store.wrote(record, &reply.object()?),
            Err(error) if error.is_conflict() || error.is_not_found() => {
                self.conflicts.lock().push(record);
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    async fn send(&self, op: &RecordOp) -> Result<(), Error> {
        let RecordRequest { id, namespace, body } = RecordRequest::new(op);
        let records = collection(id.record, namespace.as_deref());
        let call = match id.action {
            // A POST would wait 2 s if trimtab's CRDs are new. No object has this version, so the
            // apply creates one or fails.
            Action::Create if id.record == Record::Set => {
                let mut set = body;
                set["metadata"]["resourceVersion"] = "1".into();
                records.apply(&id.name, names::RECORD_MANAGER, &set)
            }
            Action::Create => records.create(&body),
            Action::Update => records.merge(&id.name, &body),
            Action::Delete => {
                // The server ignores the query of a delete that has a body.
                let mut options = body;
                options["dryRun"] = self.dry_run.then_some(vec!["All"]).into();
                records.delete(&id.name, &options)
            }
        };
        if self.dry_run {
            return call.dry_run().send(&self.shared.client).await.map(drop);
        }
        // A bundle's reply would carry its megabyte.
        let call = if id.record == Record::Bundle && id.action == Action::Update {
            call.metadata_only()
        } else {
            call
        };
        let reply = match call.clone().send(&self.shared.client).await {
            Err(error)
                if error.is_not_found()
                    && id.record == Record::Witness
                    && id.action == Action::Create =>
            {
                api::ensure_namespace(&self.shared.client, SYSTEM_NAMESPACE).await?;
                call.send(&self.shared.client).await?
            }
            reply => reply?,
        };
        match reply.object()? {
            // A delete that leaves nothing answers with a Status.
            object if object.head().uid.is_empty() => {
                let name = (namespace.unwrap_or_default(), id.name.clone());
                self.shared.store.deleted(&self.release, id.record, &name);
            }
            object => self.shared.store.wrote(id.record, &object),
        }
        Ok(())
    }

    /// Why a set of this name cannot be this release's, if one exists.
    async fn rival(&self, name: &str) -> Result<Option<String>, Error> {
        let set = collection(Record::Set, None).get(name).send_opt(&self.shared.client).await?;
        let set = set.map(|reply| reply.json::<ClusterObjectSet>()).transpose()?;
        let rival = set.filter(|set| set.group() != self.release.name());
        Ok(rival.map(|set| format!("{name} already exists, and is a set of the group {}. Delete that set, or rename the release", set.group())))
    }
}

impl Cluster for Bookkeeper {
    fn perform<'a>(&'a self, work: &'a Work) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let Work::Record(op) = work else { return Ok(()) };
            let Err(error) = self.send(op).await else { return Ok(()) };
            let id = op.id();
            let is_behind =
                error.is_conflict() || error.is_not_found() && id.action != Action::Create;
            let message = match id.action {
                Action::Create if is_behind && id.record == Record::Set => {
                    self.rival(&id.name).await.unwrap_or_else(|it| Some(it.to_string()))
                }
                _ => (!is_behind).then(|| error.to_string()),
            };
            if let Some(message) = message {
                self.error.lock().get_or_insert(error);
                return Err(Fault { kind: FaultKind::Transient, message });
            }
            self.conflicts.lock().push(id.record);
            Err(Fault { kind: FaultKind::Stale, message: error.to_string() })
        })
    }
}
