//! The causes and the Pods of one release. They are read again only on news of a Pod or an event.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use tokio::time::{Instant, sleep_until};
use trimtab_client::api::Collection;
use trimtab_driver::Shared;

use super::{
    ReleaseView, Workload,
    triggers::{Changed, Triggers},
};
use crate::{
    diagnose::{Diagnosis, Extent, in_the_way},
    status::{Cause, ObjectName},
};

/// The least time between two looks.
const PACE: Duration = Duration::from_secs(1);
/// The name of a Pod, a claim or an event contains at least this many characters of its workload's name.
const NAME_PART: usize = 40;

/// The objects in the way and what is said of each, and the workload that is open.
type Subjects = (Vec<(ObjectName, String)>, Option<ObjectName>);

/// Reads for one page, for as long as that is open.
pub struct Inspector {
    shared: Arc<Shared>,
    diagnosis: Diagnosis,
    /// What the last look was about, if there has been no news since.
    subjects: Option<Subjects>,
    names: HashSet<String>,
    triggers: Triggers,
    not_before: Instant,
    /// What is behind the objects that are in the way, the most telling first.
    pub causes: Vec<Cause>,
    /// The Pods of the workload that is open and when they were read, or why they cannot be.
    pub workload: Option<Result<(Workload, Timestamp), String>>,
}

impl Inspector {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            diagnosis: Diagnosis::new(shared),
            subjects: None,
            names: HashSet::new(),
            triggers: Triggers::default(),
            not_before: Instant::now(),
            causes: Vec::new(),
            workload: None,
        }
    }

    /// Drops the causes of objects that are no longer in the way. It makes no request.
    pub fn narrow(&mut self, view: &ReleaseView) {
        self.causes = self.diagnosis.causes(&view.status);
    }

    /// Waits until something has to be read, reads it, and returns. It may be cut off at any point.
    pub async fn look(&mut self, view: &ReleaseView, workload: Option<&ObjectName>) {
        let subjects = (in_the_way(&view.status), workload.cloned());
        let all = || subjects.0.iter().map(|(name, _)| name).chain(workload);
        let namespaces = all().filter_map(|object| object.namespace.as_deref());
        let collections = namespaces.flat_map(|namespace| {
            [Collection::of::<Pod>(Some(namespace)), Collection::of::<Event>(Some(namespace))]
        });
        self.triggers.set(&self.shared.client, collections.collect());
        self.names = all().map(|object| object.name.chars().take(NAME_PART).collect()).collect();
        while self.subjects.as_ref() == Some(&subjects) {
            let (_, changed) = self.triggers.next().await;
            self.subjects.take_if(|_| match changed {
                Changed::One(name) => self.names.iter().any(|part| name.contains(part)),
                Changed::Any => true,
            });
        }
        sleep_until(self.not_before).await;
        self.triggers.waiting().for_each(drop);

        self.diagnosis.look(&view.records, &view.status, Extent::All).await;
        self.narrow(view);
        if let Some(name) = workload {
            let pods = self.diagnosis.workload(&view.records, name).await;
            self.workload =
                Some(pods.map(|pods| (pods, Timestamp::now())).map_err(|error| error.to_string()));
        }
        self.not_before = Instant::now() + PACE;
        self.subjects = Some(subjects);
    }
}
