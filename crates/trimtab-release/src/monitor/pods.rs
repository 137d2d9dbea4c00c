//! The Pods of a workload that someone has opened, for as long as they look at it.

use std::{sync::Arc, time::Duration};

use futures::{Stream, stream};
use jiff::Timestamp;
use tokio::time::sleep;
use trimtab_rollout::identity::ReleaseId;

use super::{
    Monitor, Workload,
    triggers::{Triggers, collections_about, is_about},
};
use crate::{diagnose::Diagnosis, status::ObjectName};

/// The least time between two reads.
const PACE: Duration = Duration::from_secs(1);

/// A workload's Pods and when they were read, or why they cannot be.
pub type PodsRead = Result<(Workload, Timestamp), String>;

impl Monitor {
    /// Reads the Pods of one of a release's workloads now, and again on news of one of them or of an event.
    pub fn pods(&self, id: ReleaseId, name: ObjectName) -> impl Stream<Item = PodsRead> + use<> {
        let shared = self.state.source(&id).map(|source| Arc::clone(&source.shared));
        stream::unfold(None, move |earlier: Option<(Diagnosis, Triggers)>| {
            let (shared, id, name) = (shared.clone(), id.clone(), name.clone());
            async move {
                let shared = shared?;
                let (mut diagnosis, triggers) = match earlier {
                    Some((diagnosis, mut triggers)) => {
                        sleep(PACE).await;
                        while !is_about(&triggers.next().await, &name) {}
                        triggers.waiting().for_each(drop);
                        (diagnosis, triggers)
                    }
                    None => {
                        let mut triggers = Triggers::default();
                        triggers.set(&shared.client, collections_about([&name]));
                        (Diagnosis::new(&shared), triggers)
                    }
                };
                let read = async {
                    let records = shared.store.records(&id).map_err(|why| why.to_string())?;
                    let pods = diagnosis.workload(&records, &name).await;
                    Ok((pods.map_err(|error| error.to_string())?, Timestamp::now()))
                };
                Some((read.await, Some((diagnosis, triggers))))
            }
        })
    }
}
