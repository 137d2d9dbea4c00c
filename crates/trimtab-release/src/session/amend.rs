//! Changing one record, and trying again after a conflict.

use std::sync::Arc;

use trimtab_client::api;
use trimtab_driver::{Bookkeeper, CONCURRENCY};
use trimtab_plan::{Gate, Pace, Plan};
use trimtab_rollout::{
    planner::Step,
    records::{DeploymentRecord, OpId, Record, RecordOp, Records},
};

use super::Session;
use crate::call::{Doing, Error};

impl Session {
    /// Runs operations on the records. A conflict is no error, since the caller plans again.
    pub(crate) async fn write(
        &self,
        writes: Plan<Step>,
        bookkeeper: Bookkeeper,
    ) -> Result<(), api::Error> {
        drop(writes.apply_at(Pace::concurrent(CONCURRENCY), &Gate::open(), &bookkeeper).await);
        bookkeeper.into_error().map_or(Ok(()), Err)
    }
    /// Makes the write that `plan` returns. After a conflict, it reads the record and plans again.
    pub(crate) async fn amend(
        &self,
        plan: impl Fn(&Records) -> Result<Option<RecordOp>, Error>,
    ) -> Result<(), Error> {
        while let Some(op) = plan(&self.existing()?)?.and_then(RecordOp::if_needed) {
            let OpId { record, name, .. } = op.id();
            match self.bookkeeper().send(&op).await {
                Err(error) if error.is_conflict() => {
                    self.read(&[record]).await.doing(format!("read {name} again"))?
                }
                sent => return sent.doing(format!("update {name}")),
            }
        }
        Ok(())
    }

    pub(crate) async fn amend_deployment(
        &self,
        plan: impl Fn(Arc<DeploymentRecord>) -> RecordOp,
    ) -> Result<(), Error> {
        let missing = || {
            Error::NotFound(format!(
                "{} has no {}",
                self.id,
                Record::Deployment.kind(self.id.scope())
            ))
        };
        self.amend(|records| {
            let deployment = records.live_deployment().ok_or_else(missing)?;
            Ok(Some(plan(Arc::clone(&deployment.record))))
        })
        .await
    }
}
