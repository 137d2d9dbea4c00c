//! Telling people what has become of a commit: by an event, a status on the forge, and a message in a chat.
//!
//! Requests go out from a task of their own, in their order, so one that fails or hangs stops nothing.

mod chat;
mod forge;

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{sync::mpsc, task::JoinSet};
use trimtab_forge::http;
use trimtab_kit::events::Event;
use trimtab_object::some_of;

use crate::{
    api::{CommitRecord, CommitResult, StackSync, SyncReport, short},
    credentials::Secrets,
    git::Access,
    metrics::Metrics,
    reconciler::Trigger,
};

/// The most reports that wait to be sent. A later one is dropped.
const BACKLOG: usize = 64;

type Delivery = BoxFuture<'static, Result<(), String>>;

/// A commit, with a result that is news.
struct Notice<'a> {
    record: &'a CommitRecord,
    /// Whether the last commit that ended had failed.
    follows_failure: bool,
}

impl Notice<'_> {
    fn text(&self) -> String {
        let CommitRecord { result, message, changed, .. } = self.record;
        match result {
            CommitResult::Progressing => "rolling out".to_owned(),
            CommitResult::Applied if changed.is_empty() => {
                "applied, with no release changed".to_owned()
            }
            CommitResult::Applied => format!("applied to {}", some_of(changed)),
            CommitResult::Superseded => {
                "a newer commit came before this one had rolled out".to_owned()
            }
            CommitResult::Waiting | CommitResult::Failed => message.clone().unwrap_or_default(),
        }
    }

    /// Whether it is worth a person's attention.
    fn is_notable(&self) -> bool {
        match self.record.result {
            CommitResult::Applied => !self.record.changed.is_empty() || self.follows_failure,
            CommitResult::Waiting | CommitResult::Failed => true,
            CommitResult::Progressing | CommitResult::Superseded => false,
        }
    }
}

/// What is news in `now`, for someone who knows `told`. Both have the newest commit first.
fn notices<'a>(told: &[CommitRecord], now: &'a [CommitRecord]) -> Vec<Notice<'a>> {
    let is_new_commit =
        told.first().map(|record| &record.commit) != now.first().map(|record| &record.commit);
    let has_ended = |record: &&CommitRecord| {
        matches!(record.result, CommitResult::Applied | CommitResult::Failed)
    };
    let follows_failure =
        told.iter().find(has_ended).is_some_and(|record| record.result == CommitResult::Failed);
    let is_news =
        |record: &&CommitRecord| told.first().is_none_or(|known| known.result != record.result);
    let earlier = now.get(usize::from(is_new_commit)).filter(is_news).filter(|_| !told.is_empty());
    let news = earlier.into_iter().chain(now.first().filter(|_| is_new_commit));
    news.map(|record| Notice { record, follows_failure }).collect()
}

pub(crate) struct Reporter {
    /// The commits, as they have been reported.
    told: Vec<CommitRecord>,
    events: Arc<Mutex<Vec<Event>>>,
    deliveries: mpsc::Sender<Delivery>,
    metrics: Metrics,
    _task: JoinSet<()>,
}

impl Reporter {
    /// What the sync's status says has been reported by an earlier leader.
    pub(crate) fn start(sync: &StackSync, trigger: Trigger, metrics: Metrics) -> Self {
        let (deliveries, mut waiting) = mpsc::channel::<Delivery>(BACKLOG);
        let events = Arc::<Mutex<Vec<Event>>>::default();
        let (failures, counter, id) = (Arc::clone(&events), metrics.clone(), sync.id());
        let sending = async move {
            while let Some(delivery) = waiting.recv().await {
                let Err(why) = delivery.await else { continue };
                tracing::warn!(sync = %id, "{why}");
                counter.report_failed();
                failures.lock().push(Event::warning("Report", "ReportFailed", why));
                trigger.pull_soon();
            }
        };
        Self {
            told: sync.report().commits,
            events,
            deliveries,
            metrics,
            _task: JoinSet::from_iter([sending]),
        }
    }

    pub(crate) fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock())
    }

    /// Reports whatever in `report` has not been reported.
    pub(crate) fn tell(
        &mut self,
        sync: &StackSync,
        report: &SyncReport,
        (secrets, access): (&Secrets, &Arc<Access>),
    ) {
        let reporting = sync.spec.report.clone().unwrap_or_default();
        for notice in notices(&self.told, &report.commits) {
            // The kit has an event for each failure.
            if notice.record.result == CommitResult::Applied && notice.is_notable() {
                let note = format!("{} {}", short(&notice.record.commit), notice.text());
                self.events.lock().push(Event::normal("Sync", "Applied", note));
            }
            let to_forge = reporting
                .forge
                .as_ref()
                .map(|forge| forge::delivery(forge, sync, &notice, secrets, access));
            let chat = reporting.webhook_secret_ref.as_ref().filter(|_| notice.is_notable());
            let to_chat = chat.map(|url| chat::delivery(secrets.value(url), sync, &notice));
            for delivery in to_forge.into_iter().chain(to_chat) {
                if self.deliveries.try_send(delivery).is_err() {
                    self.metrics.report_failed();
                }
            }
        }
        self.told.clone_from(&report.commits);
    }
}

fn post(client: &reqwest::Client, url: &str, body: &serde_json::Value) -> reqwest::RequestBuilder {
    client.post(url).header("content-type", "application/json").body(body.to_string())
}

fn client(authority: Option<&str>) -> Result<reqwest::Client, String> {
    http::client(authority).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_result_is_told_once() {
        use CommitResult::*;
        let records = |all: &[(&str, CommitResult)]| {
            Vec::from_iter(all.iter().map(|(commit, result)| CommitRecord {
                commit: (*commit).to_owned(),
                subject: String::new(),
                fetched_at: trimtab_kit::conditions::time(jiff::Timestamp::UNIX_EPOCH),
                result: *result,
                message: None,
                changed: Vec::new(),
            }))
        };
        for (told, now, expected) in [
            (&[][..], &[("a", Progressing)][..], &[("a", Progressing)][..]),
            (&[("a", Progressing)], &[("a", Progressing)], &[]),
            (&[("a", Progressing)], &[("a", Failed)], &[("a", Failed)]),
            (&[("a", Failed)], &[("b", Progressing), ("a", Failed)], &[("b", Progressing)]),
            (
                &[("a", Waiting)],
                &[("b", Applied), ("a", Superseded)],
                &[("a", Superseded), ("b", Applied)],
            ),
        ] {
            let now = records(now);
            let found = notices(&records(told), &now);
            assert_eq!(
                Vec::from_iter(
                    found.iter().map(|notice| (&*notice.record.commit, notice.record.result))
                ),
                expected
            );
        }
    }
}
