//! A sync as the kit sees it. Its plan has one step, which lets the rollout of a commit go ahead.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};
use trimtab_client::api::{limit_in_flight, retrying};
use trimtab_kit::{Action, BoxError, Context, Name, Op, Plan, Reconciler, manager};
use trimtab_release::Releases;
use trimtab_rollout::api::SyncId;

use crate::{
    Accounts, Settings,
    api::{ReleaseState, StackSync, SyncState, short},
    credentials::Secrets,
    metrics::Metrics,
    session::{Outlook, Proposal, Session},
    watches,
};

/// How long news may wait for more, so that a status is not written for each release.
const GATHERING: Duration = Duration::from_millis(500);

/// Has one sync reconciled.
#[derive(Clone)]
pub(crate) struct Trigger {
    name: Name,
    queue: mpsc::UnboundedSender<Name>,
    is_gathering: Arc<AtomicBool>,
}

impl Trigger {
    pub(crate) fn pull(&self) {
        // The queue is closed only once this replica has stopped leading.
        drop(self.queue.send(self.name.clone()));
    }

    /// Like [`pull`](Self::pull), once for all the calls of a moment.
    pub(crate) fn pull_soon(&self) {
        if !self.is_gathering.swap(true, Ordering::AcqRel) {
            let trigger = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(GATHERING).await;
                trigger.is_gathering.store(false, Ordering::Release);
                trigger.pull();
            });
        }
    }
}

type Sessions = Arc<Mutex<HashMap<Name, Session>>>;

/// What lasts while this replica leads.
#[derive(Clone)]
struct Term {
    releases: Releases,
    queue: mpsc::UnboundedSender<Name>,
    /// Starts the watches, which a cluster with no sync does without.
    first_sync: Arc<Notify>,
}

pub(crate) struct SyncReconciler {
    settings: Settings,
    term: Mutex<Option<Term>>,
    sessions: Sessions,
    metrics: Metrics,
}

impl SyncReconciler {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            term: Mutex::default(),
            sessions: Sessions::default(),
            metrics: Metrics::default(),
        }
    }

    fn with_session<T>(
        &self,
        sync: &StackSync,
        name: &Name,
        work: impl FnOnce(&mut Session) -> T,
    ) -> Result<T, BoxError> {
        let Term { releases, queue, first_sync } =
            self.term.lock().clone().ok_or("this replica does not lead")?;
        let mut sessions = self.sessions.lock();
        if sessions.get(name).is_some_and(|session| session.uid != sync.metadata.uid) {
            sessions.remove(name);
        }
        Ok(work(sessions.entry(name.clone()).or_insert_with(|| {
            first_sync.notify_one();
            let trigger = Trigger { name: name.clone(), queue, is_gathering: Arc::default() };
            Session::new(sync, releases, trigger, self.metrics.clone())
        })))
    }

    fn objection(&self, sync: &StackSync) -> Option<&'static str> {
        (self.settings.accounts == Accounts::Required && sync.spec.terms.service_account.is_none())
            .then_some("the controller runs with --require-service-account, so the sync needs spec.serviceAccount")
    }
}

/// The step that rolls the fetched commit out, unless the cluster is at that.
fn step(Outlook { report, proposal, .. }: Outlook) -> Option<Op> {
    let target = match report.fetched_commit.as_deref() {
        Some(commit) => format!("the stack to the commit {}", short(commit)),
        None => "the stack".to_owned(),
    };
    if let Some(Proposal { permission, prunes }) = proposal {
        let granting = async move {
            permission.grant();
            Ok(())
        };
        return Some(Op::new(
            if prunes { Action::Delete } else { Action::Update },
            target,
            granting,
        ));
    }
    let has = |state| report.releases.iter().any(|release| release.state == state);
    let awaited = match report.state? {
        SyncState::Synced => return None,
        SyncState::Progressing => "its rollout",
        SyncState::Differs if has(ReleaseState::RolledBack) => {
            "new input for the releases that are rolled back"
        }
        SyncState::Differs | SyncState::Waiting => "a person",
        SyncState::Failed => "the cause of the failure to be mended",
        SyncState::Unreachable => "the repository",
    };
    Some(Op::update(target, async { Ok(()) }).waiting_for(awaited))
}

impl Reconciler for SyncReconciler {
    type Resource = StackSync;
    type Connection = ();

    async fn connect(&self, sync: &StackSync, cx: &Context) -> Result<(), BoxError> {
        if self.with_session(sync, cx.name(), |session| session.begin(sync))? {
            let secrets = Secrets::read(cx.client(), sync).await?;
            self.with_session(sync, cx.name(), |session| session.configure(sync, secrets))?;
        }
        Ok(())
    }

    async fn plan(&self, sync: &StackSync, (): &(), cx: &Context) -> Result<Plan, BoxError> {
        let (outlook, events) = self.with_session(sync, cx.name(), |session| {
            (session.advance(sync, self.objection(sync)), session.reporter.take_events())
        })?;
        let (report, stalled) = (&outlook.report, outlook.report.stalled());
        let message = report.message.as_deref().unwrap_or_default();
        cx.report(report)?;
        cx.set_condition(
            stalled,
            if stalled == crate::api::Stalled::Stuck { message } else { "" },
        )?;
        report.unreadiness().into_iter().for_each(|reason| cx.not_ready(reason, message));
        events.into_iter().for_each(|event| cx.publish(event));
        outlook
            .retry_at
            .inspect(|time| cx.look_again_in(time.saturating_duration_since(Instant::now())));
        self.metrics.observe(cx.name(), report);
        Ok(Plan::from_iter(step(outlook)))
    }

    fn triggers(&self, cx: &manager::Context) -> BoxStream<'static, Name> {
        let (queue, mut pulled) = mpsc::unbounded_channel();
        let client = retrying(limit_in_flight(cx.client.clone(), self.settings.max_in_flight));
        let first_sync = Arc::<Notify>::default();
        self.sessions.lock().clear();
        *self.term.lock() = Some(Term {
            releases: Releases::new(client, cx.version),
            queue,
            first_sync: Arc::clone(&first_sync),
        });

        let (sessions, client, namespace) =
            (Arc::clone(&self.sessions), cx.client.clone(), self.settings.namespace.clone());
        let changes = stream::once(async move {
            first_sync.notified().await;
            watches::changes(&client, namespace.as_deref())
        });
        // A session that a change concerns pulls its own trigger.
        let noticing = changes.flatten().filter_map(move |change| {
            for (Name { namespace, name, .. }, session) in sessions.lock().iter_mut() {
                session
                    .notice(&SyncId { namespace: namespace.clone(), name: name.clone() }, &change);
            }
            std::future::ready(None)
        });
        stream::select(stream::poll_fn(move |task| pulled.poll_recv(task)), noticing).boxed()
    }

    fn register(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }

    fn forget(&self, name: &Name) {
        self.sessions.lock().remove(name);
        self.metrics.forget(name);
    }
}
