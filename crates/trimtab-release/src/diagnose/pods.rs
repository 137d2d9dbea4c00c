//! A workload's Pods, with their events and the end of their logs, whether or not they are in trouble.

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;
use trimtab_driver::list_related;
use trimtab_object::{
    json::Fields,
    kinds::{
        causes,
        causes::{Family, Log, Template},
    },
};
use trimtab_rollout::records::Records;

use super::{Diagnosis, Masks, evidence};
use crate::{
    call::{Doing, Error},
    status::ObjectName,
};

const PODS: usize = 5;
const EVENTS: usize = 8;
const LOG_LINES: usize = 30;

/// Some of a workload's Pods: first those that are not ready, and then the newest.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// How many Pods the workload has.
    pub count: usize,
    /// The first few.
    pub pods: Vec<PodReport>,
}

/// One Pod. Secret values are masked in all of it.
#[derive(Clone, Debug)]
pub struct PodReport {
    /// Its name.
    pub name: String,
    /// Its `status.phase`.
    pub phase: String,
    /// Whether it is ready, or has succeeded.
    pub is_ready: bool,
    /// Whether it was made from an earlier template.
    pub is_old: bool,
    /// The restarts of all its containers.
    pub restarts: i64,
    /// What keeps it from being ready.
    pub problem: Option<String>,
    /// Its latest events, the newest last.
    pub events: Vec<PodEvent>,
    /// Each container's name, and the end of its log if there is one.
    pub logs: Vec<(String, Option<String>)>,
    /// Why its output is not given.
    pub withheld: Option<String>,
}

/// One event of a Pod.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names are Kubernetes' own")]
pub struct PodEvent {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    pub time: Option<Timestamp>,
}

fn is_ready(pod: &Value) -> bool {
    pod.condition("Ready")["status"] == "True" || pod.text("status.phase") == "Succeeded"
}

impl Diagnosis {
    pub(crate) async fn workload(
        &mut self,
        records: &Records,
        name: &ObjectName,
    ) -> Result<Workload, Error> {
        let shared = &*self.shared;
        let Some(workload) = evidence::read(shared, name).await.doing(format!("read {name}"))?
        else {
            return Ok(Workload::default());
        };
        let pods = evidence::pods(shared, &workload).await.doing("list its Pods")?;
        let replica_sets = match causes::replica_sets_of(&workload) {
            Some(list) => list_related(&shared.client, &list, None).await.ok(),
            None => None,
        };
        self.manifests.load(shared, records).await;
        let family = Family { workload, replica_sets, pods };
        let mut pods = family.own_pods();
        pods.sort_by_key(|(pod, _)| is_ready(pod));
        let reports = pods.iter().take(PODS).map(|(pod, template)| self.pod(pod, *template));
        Ok(Workload { count: pods.len(), pods: join_all(reports).await })
    }

    async fn pod(&self, pod: &Value, template: Template) -> PodReport {
        let shared = &*self.shared;
        let (mut events, masks) = futures::join!(
            evidence::events(shared, pod),
            Masks::of(shared, &self.manifests, Some(pod))
        );
        let problem = causes::of_pod(pod, &events, &[]).filter(|_| !is_ready(pod));
        let concealer = self.manifests.concealer(shared).await;
        events.sort_by_key(causes::last_seen);
        // A probe's output is part of an event's message.
        let event = |event: &Value| PodEvent {
            is_warning: event["type"] == "Warning",
            reason: event.text("reason").to_owned(),
            message: masks
                .as_ref()
                .map(|masks| masks.apply(event.text("message")))
                .unwrap_or_default(),
            time: causes::last_seen(event),
        };
        let statuses = || {
            ["status.initContainerStatuses", "status.containerStatuses"]
                .into_iter()
                .flat_map(|path| pod.items(path))
        };
        let tail = async |status: &Value| {
            let previous = !status.at("state.waiting").is_null();
            let log = Log { container: status.text("name").to_owned(), previous };
            let text = masks.as_ref().ok()?.tail(shared, pod, &log, LOG_LINES).await;
            Some((log.container, text))
        };
        PodReport {
            name: pod.text("metadata.name").to_owned(),
            phase: pod.text("status.phase").to_owned(),
            is_ready: is_ready(pod),
            is_old: template == Template::Earlier,
            restarts: statuses().map(|status| status.count("restartCount")).sum(),
            problem: problem.map(|problem| concealer.text(&problem.summary)),
            events: events[events.len().saturating_sub(EVENTS)..].iter().map(event).collect(),
            logs: join_all(Vec::from_iter(statuses().map(tail)))
                .await
                .into_iter()
                .flatten()
                .collect(),
            withheld: masks.as_ref().err().cloned(),
        }
    }
}
