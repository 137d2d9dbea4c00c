//! What a stack does to a release, besides applying it, when objects move: see `planner::handover`.

use std::sync::Arc;

use trimtab_rollout::{
    api::Handovers,
    identity::ReleaseId,
    names::record,
    records::{RecordOp, Records},
};

use crate::{
    call::{Error, Listener},
    follow,
    follow::goal::Goal,
    planned::Planned,
    releases::Releases,
    session::limit::Wait,
};

/// The write that stores what `change` makes of a release's handovers, if the release is as planned and
/// has a deployment to store them in.
pub fn storing(
    records: &Records,
    change: &(dyn Fn(&Handovers) -> Handovers + Sync),
    planned: &Planned,
) -> Result<Option<RecordOp>, Error> {
    if let Some(why) = planned.difference(records) {
        return Err(Error::Stale(vec![why]));
    }
    let annotations = vec![(record::HANDOVERS, change(&records.handovers()).annotation())];
    let deployment = records.live_deployment().map(|deployment| Arc::clone(&deployment.record));
    Ok(deployment
        .and_then(|deployment| RecordOp::AnnotateDeployment(deployment, annotations).if_needed()))
}

impl Releases {
    /// Changes what a release gives and takes. Returns its records after that.
    pub async fn store_handovers(
        &self,
        id: &ReleaseId,
        change: &(dyn Fn(&Handovers) -> Handovers + Sync),
        planned: &Planned,
        wait: Wait,
    ) -> Result<Records, Error> {
        let limit = wait.begin();
        let session = self.open_afresh(id, limit).await?;
        if storing(&session.records()?, change, planned)?.is_some() {
            let storing = session.amend(|records| storing(records, change, planned));
            limit.bound(&self.client, "storing the handover", storing).await?;
        }
        session.records()
    }

    /// Has a release act on what another has done: it puts right what was handed back, or lets go of what
    /// was taken for good. With a controller, this only waits for that.
    pub async fn catch_up(
        &self,
        id: &ReleaseId,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(), Error> {
        let limit = wait.begin();
        let session = self.open_afresh(id, limit).await?;
        let records = session.records()?;
        let Some(deployment) = records.live_deployment().filter(|_| records.has_rolled_out())
        else {
            return Ok(());
        };
        let goal = Goal::Rollout { hash: deployment.hash.clone(), directive: None };
        follow::settle(session, &goal, limit, listen).await.map(drop)
    }
}
