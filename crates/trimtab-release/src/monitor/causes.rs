//! Why each release's objects are not ready. Pods are read again only on news of one, or of an event.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::Client;
use tokio::time::sleep;
use trimtab_input::secrecy::{Concealer, Vault};
use trimtab_rollout::{identity::ReleaseId, records::Records};

use super::{
    MonitorState, ReleaseView,
    triggers::{Triggers, collections_about, is_about},
};
use crate::{
    conceal,
    diagnose::{Diagnosis, Extent, in_the_way},
    status::{Cause, ObjectName, Status},
};

/// The least time between two rounds of looks.
const PACE: Duration = Duration::from_millis(500);
/// How many releases are looked at together.
const AT_ONCE: usize = 8;

/// What a look is about. If this changes, another look is due.
#[derive(Clone, PartialEq)]
struct Subject {
    revision: Option<String>,
    /// The objects in the way, and what the status says of each.
    objects: Vec<(ObjectName, String)>,
    /// The revisions whose stored errors have to be concealed.
    untraced: Vec<i64>,
}

impl Subject {
    fn of(view: &ReleaseView) -> Option<Self> {
        let (objects, untraced) = (in_the_way(&view.status), conceal::untraced(&view.records));
        let revision = view.records.sets.last().and_then(|set| set.metadata.uid.clone());
        (!objects.is_empty() || !untraced.is_empty()).then_some(Self {
            revision,
            objects,
            untraced,
        })
    }

    fn names(&self) -> impl Iterator<Item = &ObjectName> {
        self.objects.iter().map(|(name, _)| name)
    }
}

/// What the last look at one release has found.
#[derive(Clone)]
pub(super) struct Findings {
    subject: Subject,
    causes: Vec<Cause>,
    concealer: Arc<Concealer>,
}

/// Gives a status the causes that still hold, and conceals its stored errors.
pub(super) fn complete(status: &mut Status, records: &Records, findings: Option<&Findings>) {
    let revision = records.sets.last().and_then(|set| set.metadata.uid.as_ref());
    let findings = findings.filter(|findings| findings.subject.revision.as_ref() == revision);
    if let Some(findings) = findings {
        let objects = in_the_way(status);
        let holds = |cause: &&Cause| objects.iter().any(|(name, _)| *name == cause.object);
        status.causes = findings.causes.iter().filter(holds).cloned().collect();
    }
    let untraced = conceal::untraced(records);
    match findings.filter(|findings| findings.subject.untraced == untraced) {
        _ if untraced.is_empty() => {}
        Some(findings) => conceal::errors(status, &untraced, |text| findings.concealer.text(text)),
        None => conceal::errors(status, &untraced, |_| "its message is being read".to_owned()),
    }
}

struct Case {
    diagnosis: Diagnosis,
    subject: Subject,
    /// The release as it is now, if a look at it is due.
    due: Option<ReleaseView>,
    has_news: bool,
}

impl Case {
    async fn look(&mut self, client: &Client, state: &MonitorState) {
        let Some(ReleaseView { id, records, status, .. }) = self.due.take() else { return };
        self.has_news = false;
        self.diagnosis.look(&records, &status, Extent::All).await;
        let findings = Findings {
            subject: self.subject.clone(),
            causes: self.diagnosis.causes(&status),
            concealer: Vault::of_revisions(&records, &self.subject.untraced).open(client).await,
        };
        state.findings.lock().insert(id, findings);
        state.changes.send_replace(());
    }
}

/// Keeps a case for each release that has something to look at, and drops the others.
fn update(cases: &mut HashMap<ReleaseId, Case>, state: &MonitorState) {
    let mut earlier = std::mem::take(cases);
    for view in state.all().into_iter().flatten() {
        let Some((subject, source)) = Subject::of(&view).zip(state.source(&view.id)) else {
            continue;
        };
        let (diagnosis, is_due) = match earlier.remove(&view.id) {
            Some(case) if case.subject.revision == subject.revision => {
                (case.diagnosis, case.has_news || case.subject != subject)
            }
            _ => (Diagnosis::new(&source.shared), true),
        };
        let id = view.id.clone();
        cases.insert(id, Case { diagnosis, subject, due: is_due.then_some(view), has_news: false });
    }
    state.findings.lock().retain(|id, _| cases.contains_key(id));
}

pub(super) async fn follow(client: Client, state: Arc<MonitorState>) {
    let (mut cases, mut triggers) = (HashMap::new(), Triggers::default());
    let mut changes = state.changes.subscribe();
    loop {
        changes.mark_unchanged();
        update(&mut cases, &state);
        triggers
            .set(&client, collections_about(cases.values().flat_map(|case| case.subject.names())));
        let looks = Vec::from_iter(cases.values_mut().map(|case| case.look(&client, &state)));
        stream::iter(looks).buffer_unordered(AT_ONCE).count().await;

        sleep(PACE).await;
        let mut is_due = false;
        while !is_due {
            let first = tokio::select! {
                _ = changes.changed() => None,
                news = triggers.next() => Some(news),
            };
            is_due = first.is_none();
            for news in first.into_iter().chain(triggers.waiting()) {
                for case in cases.values_mut() {
                    case.has_news |= case.subject.names().any(|name| is_about(&news, name));
                    is_due |= case.has_news;
                }
            }
        }
    }
}
