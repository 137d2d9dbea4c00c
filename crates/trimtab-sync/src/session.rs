//! What the controller keeps of one sync while it leads: its Secrets, and its tasks.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;
use trimtab_forge::webhook::REQUEST_PREFIX;
use trimtab_object::mask::Masker;
use trimtab_release::Releases;
use trimtab_stack::Retry;

use crate::{
    api::{GitSource, Restraint, StackSync, SyncReport, SyncState},
    attempt::{Attempt, Job, Permission, Stage, Workspace},
    credentials::{Credentials, Secrets, secret_names},
    git::{Commit, Remote},
    metrics::Metrics,
    reconciler::Trigger,
    report::Reporter,
    schedule::{self, Goal, Occasion, Signals},
    source::{Prompt, Source},
    watches::Change,
};

/// A spec's Secrets, as they were read.
struct Configuration {
    generation: Option<i64>,
    secrets: Secrets,
    masker: Arc<Masker>,
    credentials: Result<Arc<Credentials>, String>,
}

/// What a source was started for.
type SourceSettings = (GitSource, Duration, String);

struct Current {
    goal: Goal,
    commit: Arc<Commit>,
    occasion: Occasion,
    attempt: Attempt,
    /// When to try again, once it has ended with work left.
    retry_at: Option<Instant>,
}

/// What a reconcile reports and does.
pub(crate) struct Outlook {
    pub(crate) report: SyncReport,
    /// Set if a rollout waits for the gate.
    pub(crate) proposal: Option<Proposal>,
    pub(crate) retry_at: Option<Instant>,
}

pub(crate) struct Proposal {
    pub(crate) permission: Permission,
    pub(crate) prunes: bool,
}

/// All of its tasks stop when it is dropped.
pub(crate) struct Session {
    pub(crate) uid: Option<String>,
    pub(crate) reporter: Reporter,
    releases: Releases,
    trigger: Trigger,
    metrics: Metrics,
    secret_names: BTreeSet<String>,
    /// Whether one of those Secrets has changed since they were read.
    has_new_secrets: bool,
    configuration: Option<Configuration>,
    source: Option<(SourceSettings, Source)>,
    workspace: Arc<Workspace>,
    current: Option<Current>,
    /// The request that the latest poll has followed.
    seen_request: Option<String>,
    signals: Signals,
    /// How many attempts in a row have left work undone.
    setbacks: u32,
}

impl Session {
    pub(crate) fn new(
        sync: &StackSync,
        releases: Releases,
        trigger: Trigger,
        metrics: Metrics,
    ) -> Self {
        Self {
            uid: sync.metadata.uid.clone(),
            reporter: Reporter::start(sync, trigger.clone(), metrics.clone()),
            seen_request: sync.report().handled_request,
            secret_names: BTreeSet::new(),
            has_new_secrets: false,
            configuration: None,
            source: None,
            workspace: Arc::default(),
            current: None,
            signals: Signals::default(),
            setbacks: 0,
            releases,
            trigger,
            metrics,
        }
    }

    /// Stops an attempt that the sync no longer allows. Returns whether its Secrets have to be read.
    pub(crate) fn begin(&mut self, sync: &StackSync) -> bool {
        if let Some(current) = &mut self.current
            && (current.goal.spec != sync.spec || current.goal.is_paused != sync.is_paused())
        {
            current.attempt.stop();
        }
        self.secret_names = secret_names(&sync.spec);
        if std::mem::take(&mut self.has_new_secrets) {
            self.configuration = None;
        }
        self.configuration.as_ref().is_none_or(|known| known.generation != sync.metadata.generation)
    }

    pub(crate) fn configure(&mut self, sync: &StackSync, secrets: Secrets) {
        self.configuration = Some(Configuration {
            generation: sync.metadata.generation,
            credentials: Credentials::new(&sync.spec, &secrets).map(Arc::new),
            masker: Arc::new(secrets.masker(&sync.spec)),
            secrets,
        });
    }

    /// Takes in a change in the cluster.
    pub(crate) fn notice(&mut self, sync: &trimtab_rollout::api::SyncId, change: &Change) {
        let is_read = |name: &String| self.workspace.value_sources.lock().contains(name);
        let is_awaited = |release: &str| {
            let is_open = crate::api::ReleaseState::is_unfinished;
            self.current.as_ref().is_some_and(|current| {
                current.attempt.has_ended() && current.attempt.lists(release, is_open)
            })
        };
        let (is_of_spec, is_of_input) = match change {
            Change::Secret { namespace, name } => {
                (namespace == sync.home() && self.secret_names.contains(name), is_read(name))
            }
            Change::ConfigMap { name } => (false, is_read(name)),
            Change::Release { sync: own, name, is_news } => {
                (false, own == sync && (*is_news || is_awaited(name)))
            }
            Change::UnknownData => {
                (!self.secret_names.is_empty(), !self.workspace.value_sources.lock().is_empty())
            }
        };
        self.has_new_secrets |= is_of_spec;
        self.signals.is_outdated |= is_of_input;
        if is_of_spec || is_of_input {
            self.trigger.pull_soon();
        }
    }

    /// Starts and stops tasks as the sync needs them, and says where it stands. `objection` is the controller's own.
    pub(crate) fn advance(&mut self, sync: &StackSync, objection: Option<&str>) -> Outlook {
        let mut outlook = Outlook { report: sync.report(), proposal: None, retry_at: None };
        match objection.map_or_else(|| self.source_for(sync), |why| Err(why.to_owned())) {
            Ok(credentials) => self.follow_source(sync, &credentials, &mut outlook),
            Err(why) => {
                (self.source, self.current) = (None, None);
                self.seen_request = sync.request().map(str::to_owned);
                outlook.report.handled_request.clone_from(&self.seen_request);
                outlook.report.releases.clear();
                outlook.report.set(SyncState::Failed, &why);
            }
        }
        if let Some(Configuration { secrets, credentials: Ok(credentials), .. }) =
            &self.configuration
        {
            self.reporter.tell(sync, &outlook.report, (secrets, &credentials.access));
        }
        outlook
    }

    /// Has the source that the spec asks for running.
    fn source_for(&mut self, sync: &StackSync) -> Result<Arc<Credentials>, String> {
        let configuration = self.configuration.as_ref().ok_or("its Secrets have not been read")?;
        let (credentials, interval) =
            (configuration.credentials.clone()?, sync.spec.poll_interval()?);
        let settings = (sync.spec.git.clone(), interval, credentials.git_digest.clone());
        match &self.source {
            Some((known, source)) if *known == settings => source.request(&Prompt::of(sync)),
            _ => {
                let Credentials { access, reference, signers, .. } = &*credentials;
                let remote = Remote::new(Arc::clone(access), reference.clone(), signers.clone());
                self.source = Some((
                    settings,
                    Source::start(remote, interval, Prompt::of(sync), self.trigger.clone()),
                ));
            }
        }
        Ok(credentials)
    }

    fn follow_source(
        &mut self,
        sync: &StackSync,
        credentials: &Credentials,
        outlook: &mut Outlook,
    ) {
        let report = &mut outlook.report;
        let poll = self.source.as_ref().and_then(|(_, source)| source.latest());
        let Some(poll) = poll.filter(|poll| poll.prompt.is_about(sync)) else {
            if !sync.is_observed() {
                report.set(SyncState::Progressing, "fetching");
            }
            return;
        };
        let request = poll.prompt.request;
        if request != self.seen_request {
            self.signals.is_requested |=
                request.as_ref().is_some_and(|text| !text.starts_with(REQUEST_PREFIX));
            self.seen_request.clone_from(&request);
        }
        report.handled_request = request;
        let masker =
            self.configuration.as_ref().map(|known| Arc::clone(&known.masker)).unwrap_or_default();
        let commit = match poll.found {
            Ok(commit) => commit,
            // A rollout that is under way goes on.
            Err(why) => {
                return report
                    .set(SyncState::Unreachable, &masker.mask(&format!("cannot fetch: {why}")));
            }
        };

        let goal = Goal {
            commit: commit.id.clone(),
            is_trusted: commit.refusal.is_none(),
            spec: sync.spec.clone(),
            is_paused: sync.is_paused(),
            keys: credentials.keys_digest.clone(),
        };
        // What an attempt has found is reported before the next one takes its place.
        self.report_attempt(outlook);
        if let Some(occasion) = self.occasion(sync, &goal) {
            self.current = None;
            let attempt = Attempt::start(self.job(sync, &commit, occasion, credentials, masker));
            self.current = Some(Current { goal, commit, occasion, attempt, retry_at: None });
            self.signals.is_outdated = false;
            self.setbacks = if occasion == Occasion::Recheck { self.setbacks } else { 0 };
            (outlook.proposal, outlook.retry_at) = (None, None);
            self.report_attempt(outlook);
        }
        self.signals.is_requested = false;
    }

    fn occasion(&self, sync: &StackSync, goal: &Goal) -> Option<Occasion> {
        let Some(current) = &self.current else {
            // After a restart, a status that is still true is left as it is.
            let report = sync.report();
            let is_settled = report.fetched_commit.as_ref() == Some(&goal.commit)
                && sync.is_observed()
                && !matches!(report.state, Some(SyncState::Progressing | SyncState::Unreachable))
                && report
                    .waiting
                    .is_none_or(|waiting| (waiting.reason == Restraint::Paused) == goal.is_paused);
            return Some(match self.signals.is_requested {
                true => Occasion::News(Retry::Yes),
                false if is_settled => Occasion::Recheck,
                false => Occasion::News(Retry::No),
            });
        };
        let is_due = current.retry_at.is_some_and(|time| time <= Instant::now());
        let signals = Signals { is_outdated: self.signals.is_outdated || is_due, ..self.signals };
        schedule::next(
            (&current.goal, current.occasion, &current.attempt.findings().stage),
            goal,
            signals,
        )
    }

    fn job(
        &self,
        sync: &StackSync,
        commit: &Arc<Commit>,
        occasion: Occasion,
        credentials: &Credentials,
        masker: Arc<Masker>,
    ) -> Job {
        Job {
            sync: sync.clone(),
            commit: Arc::clone(commit),
            retry: if let Occasion::News(retry) = occasion { retry } else { Retry::No },
            keys: credentials.keys.clone(),
            masker,
            releases: self.releases.clone(),
            workspace: Arc::clone(&self.workspace),
            trigger: self.trigger.clone(),
            metrics: self.metrics.clone(),
        }
    }

    fn report_attempt(&mut self, outlook: &mut Outlook) {
        let Some(current) = &mut self.current else { return };
        let findings = current.attempt.findings();
        let stack = findings.stack.clone().unwrap_or_default();
        let is_news = match findings.stage {
            Stage::Stopped => return,
            Stage::Ended(_) => true,
            Stage::RollingOut if stack.has_news => true,
            Stage::Preparing | Stage::Proposed | Stage::RollingOut => {
                current.occasion != Occasion::Recheck
            }
        };
        // The status that the reconcile began with may be from before this attempt.
        outlook.report.note_commit(&current.commit.id, &current.commit.subject, Timestamp::now());
        if is_news {
            outlook.report.take(&findings);
        }
        if findings.stage == Stage::Proposed {
            outlook.proposal =
                Some(Proposal { permission: current.attempt.permission(), prunes: stack.prunes });
        }
        if schedule::has_work_left(&findings) && current.retry_at.is_none() {
            self.setbacks += 1;
            current.retry_at = Some(Instant::now() + schedule::RETRY.after(self.setbacks));
        }
        outlook.retry_at = current.retry_at;
    }
}
