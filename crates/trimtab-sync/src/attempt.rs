//! The task that takes one commit from its files to the cluster.
//!
//! 1. It exports the files, and has `trimtab-stack` prepare the stack.
//! 2. It checks that, and ends here if the plan has to wait for a person.
//! 3. It proposes the rollout, and waits for the reconcile to let it go ahead.
//! 4. It rolls the stack out.
//!
//! It may be dropped at any point, as `stack apply` may be killed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet};
use trimtab_input::{Keys, Sandbox};
use trimtab_object::mask::Masker;
use trimtab_release::{Error, Progress, Releases};
use trimtab_stack::{
    Action, Event, Options, PreparedStack, ReleaseEnding, ReleaseOutcome, Retry, StackFile, Stacks,
    Standing, Syncing,
};

use crate::{
    api::{ReleaseState, Restraint, StackSync, SyncedRelease, Waiting},
    git::{Checkout, Commit},
    metrics::Metrics,
    reconciler::Trigger,
    review, waiting,
};

/// How far an attempt has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Stage {
    #[default]
    Preparing,
    /// It has been checked, and waits for the gate.
    Proposed,
    RollingOut,
    Ended(Ending),
    /// The sync has been paused or changed before it ended.
    Stopped,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    /// Every release has had its turn, or needed none.
    Ran,
    /// Nothing was changed, and the text says what to do.
    Waits(Waiting, String),
    /// Nothing was changed, for this reason.
    Refused(String),
}

/// What an attempt has found so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    pub(crate) stage: Stage,
    /// Set once the stack is prepared.
    pub(crate) stack: Option<StackFacts>,
    /// The releases that it changes, or that differ from git.
    pub(crate) releases: BTreeMap<String, SyncedRelease>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StackFacts {
    pub(crate) name: String,
    pub(crate) release_count: usize,
    pub(crate) left: Vec<String>,
    /// Whether it does more than go on with what is stored.
    pub(crate) has_news: bool,
    pub(crate) prunes: bool,
}

/// All that an attempt works with.
pub(crate) struct Job {
    pub(crate) sync: StackSync,
    pub(crate) commit: Arc<Commit>,
    pub(crate) retry: Retry,
    pub(crate) keys: Keys,
    pub(crate) masker: Arc<Masker>,
    pub(crate) releases: Releases,
    pub(crate) workspace: Arc<Workspace>,
    pub(crate) trigger: Trigger,
    pub(crate) metrics: Metrics,
}

/// What the attempts of one sync leave to each other.
#[derive(Default)]
pub(crate) struct Workspace {
    checkout: tokio::sync::Mutex<Option<Checkout>>,
    /// Holds the charts that a lock file pins.
    charts: std::sync::OnceLock<Option<tempfile::TempDir>>,
    /// The names of the Secrets and ConfigMaps that `valuesFrom` reads.
    pub(crate) value_sources: Mutex<BTreeSet<String>>,
}

impl Workspace {
    /// Without a folder, a chart only has to be fetched again.
    fn chart_cache(&self) -> Option<PathBuf> {
        let folder = self.charts.get_or_init(|| trimtab_input::private_folder().ok());
        Some(folder.as_ref()?.path().to_owned())
    }
}

/// It stops when it is dropped.
pub(crate) struct Attempt {
    findings: Arc<Mutex<Findings>>,
    permission: Arc<Notify>,
    task: JoinSet<()>,
}

/// Lets an attempt that has proposed its rollout go ahead.
pub(crate) struct Permission(Arc<Mutex<Findings>>, Arc<Notify>);

impl Permission {
    pub(crate) fn grant(self) {
        self.0.lock().stage = Stage::RollingOut;
        self.1.notify_one();
    }
}

impl Attempt {
    pub(crate) fn start(job: Job) -> Self {
        let (findings, permission) = (Arc::<Mutex<Findings>>::default(), Arc::<Notify>::default());
        let (own, awaited) = (Arc::clone(&findings), Arc::clone(&permission));
        let task = async move {
            let run = std::panic::AssertUnwindSafe(job.run(&own, &awaited)).catch_unwind().await;
            let ending = run.unwrap_or_else(|_| {
                Ending::Refused("the controller panicked: see its log".to_owned())
            });
            own.lock().stage = Stage::Ended(ending);
            job.trigger.pull();
        };
        Self { findings, permission, task: JoinSet::from_iter([task]) }
    }

    /// No further release is begun. Those that are stored go on rolling out.
    pub(crate) fn stop(&mut self) {
        self.task.abort_all();
        if !self.has_ended() {
            self.findings.lock().stage = Stage::Stopped;
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.findings.lock().stage, Stage::Ended(_))
    }

    pub(crate) fn findings(&self) -> Findings {
        self.findings.lock().clone()
    }

    pub(crate) fn lists(&self, release: &str, test: impl Fn(ReleaseState) -> bool) -> bool {
        self.findings.lock().releases.get(release).is_some_and(|release| test(release.state))
    }

    pub(crate) fn permission(&self) -> Permission {
        Permission(Arc::clone(&self.findings), Arc::clone(&self.permission))
    }
}

impl Job {
    async fn run(&self, findings: &Mutex<Findings>, permission: &Notify) -> Ending {
        if let Some(why) = &self.commit.refusal {
            return Ending::Refused(why.clone());
        }
        let mut checkout = self.workspace.checkout.lock().await;
        let sandbox = match Checkout::update(&mut checkout, &self.commit, self.keys.clone()).await {
            Ok(sandbox) => sandbox,
            Err(why) => return Ending::Refused(why),
        };
        let run = Run { job: self, sandbox, findings, permission };
        let ending = Box::pin(run.carry_out()).await.unwrap_or_else(|error| {
            findings.lock().releases.retain(|_, release| release.state != ReleaseState::Pending);
            Ending::Refused(run.clean(&review::refusal(error)))
        });
        if !matches!(ending, Ending::Waits(..))
            && self.sync.report().waiting.is_some()
            && let Err(error) = waiting::remove(self.releases.client(), &self.sync.id()).await
        {
            tracing::warn!(sync = %self.sync.id(), "{error}");
        }
        ending
    }
}

struct Run<'a> {
    job: &'a Job,
    sandbox: Arc<Sandbox>,
    findings: &'a Mutex<Findings>,
    permission: &'a Notify,
}

impl Run<'_> {
    /// `text` with no credential and no path of the controller's.
    fn clean(&self, text: &str) -> String {
        self.job.masker.mask(&self.sandbox.shorten_paths(text))
    }

    fn set(&self, name: impl ToString, state: ReleaseState, message: Option<&str>) {
        let release = SyncedRelease {
            name: name.to_string(),
            state,
            message: message.map(|text| self.clean(text)),
        };
        self.findings.lock().releases.insert(name.to_string(), release);
    }

    async fn carry_out(&self) -> Result<Ending, Error> {
        let sync = &self.job.sync;
        let only_plans = review::of_sync(sync.spec.terms.mode, sync.is_paused())
            .is_some_and(|held| !held.yields_to_approval());
        let prepared =
            Box::pin(self.prepare(if only_plans { Retry::No } else { self.job.retry })).await?;
        let may_change_answers = prepared.may_change_answers();
        let ending = Box::pin(self.roll_out(prepared)).await?;

        // A chart that was not rendered may look up what its needs have just changed.
        let states =
            Vec::from_iter(self.findings.lock().releases.values().map(|release| release.state));
        let has_changed = states.contains(&ReleaseState::RolledOut)
            && !states.iter().any(|state| state.is_unfinished());
        match ending {
            Ending::Ran if may_change_answers && has_changed => {
                Box::pin(self.roll_out(Box::pin(self.prepare(Retry::No)).await?)).await
            }
            ending => Ok(ending),
        }
    }

    async fn roll_out(&self, mut prepared: PreparedStack) -> Result<Ending, Error> {
        if !prepared.has_steps() {
            return Ok(Ending::Ran);
        }
        if let Some(ending) = Box::pin(self.review(&mut prepared)).await? {
            return Ok(ending);
        }

        self.findings.lock().stage = Stage::Proposed;
        self.job.trigger.pull();
        self.permission.notified().await;
        let outcomes =
            Box::pin(prepared.apply_checked(&|name, event| self.listen(name, &event))).await?;
        outcomes.iter().for_each(|outcome| self.conclude(outcome));
        Ok(Ending::Ran)
    }

    async fn prepare(&self, retry: Retry) -> Result<PreparedStack, Error> {
        let Job { sync, commit, releases, workspace, metrics, .. } = self.job;
        let (sandbox, spec, cache) =
            (Arc::clone(&self.sandbox), sync.spec.clone(), workspace.chart_cache());
        let read = move || {
            let file = StackFile::read_in(
                sandbox,
                Path::new(&spec.file),
                &Vec::from_iter(spec.terms.vars),
                cache,
            )?;
            file.stack(spec.terms.environment.as_deref())
        };
        let stack = tokio::task::spawn_blocking(read).await;
        let stack = stack.map_err(|error| trimtab_input::Error(error.to_string()))??;
        // A change that comes after the values have been read must not be missed.
        *workspace.value_sources.lock() = stack.names_of_value_sources();

        let (id, terms) = (sync.id(), sync.spec.terms.clone());
        let syncing = Syncing { id, terms, commit: Some(commit.id.clone()), retry };
        let options = Options::default().for_sync(syncing);
        let stacks =
            Stacks::new(releases.clone(), format!("the cluster of the sync {}", sync.id()));
        let prepared =
            stacks.prepare(&stack, &options, &|name, event| self.listen(name, &event)).await?;

        for (name, standing) in prepared.standings() {
            let state = match standing {
                Standing::Settled | Standing::Unfinished => continue,
                Standing::Changed => ReleaseState::Pending,
                Standing::RolledBack => ReleaseState::RolledBack,
                Standing::Paused => ReleaseState::Paused,
                Standing::Failed(_) => ReleaseState::Failed,
                Standing::Behind(_) => ReleaseState::Skipped,
            };
            self.set(name, state, standing.why_held().as_deref());
        }
        prepared.underway().for_each(|name| {
            self.set(name, ReleaseState::Pending, Some("its last rollout has not ended"))
        });
        metrics.rendered(
            prepared.standings().filter(|(_, standing)| **standing == Standing::Changed).count(),
        );
        let (pruned, left): (Vec<_>, Vec<_>) =
            prepared.departures().partition(|(_, action)| *action == Action::Delete);
        pruned.iter().for_each(|(name, _)| {
            self.set(name, ReleaseState::Pending, Some("it has left the file"))
        });
        self.findings.lock().stack = Some(StackFacts {
            name: stack.name().to_owned(),
            release_count: prepared.standings().count(),
            left: left.iter().map(|(name, _)| name.to_string()).collect(),
            has_news: prepared.has_news(),
            prunes: !pruned.is_empty(),
        });
        Ok(prepared)
    }

    /// Checks the stack. Returns how the attempt ends, unless the rollout may be proposed.
    async fn review(&self, prepared: &mut PreparedStack) -> Result<Option<Ending>, Error> {
        let sync = &self.job.sync;
        let restraint = match review::of_sync(sync.spec.terms.mode, sync.is_paused()) {
            None | Some(Restraint::Approve) if prepared.prunes_most() => Some(Restraint::MassPrune),
            // All that is stored has been approved.
            Some(Restraint::Approve) if !prepared.has_news() => {
                prepared.approve([]);
                None
            }
            restraint => restraint,
        };
        // A whole plan costs a dry run of every change, so it is made only if someone will read it.
        let (restraint, mut plan) = match restraint {
            Some(restraint) => (restraint, prepared.plan().await?),
            None => {
                let Err(refusal) = prepared.check().await else { return Ok(None) };
                let plan =
                    prepared.plan().await.ok().filter(|plan| !review::losses(plan).is_empty());
                (Restraint::Loss, plan.ok_or(refusal)?)
            }
        };

        let (hash, problems) = (review::hash(&plan), review::problems(&plan, &sync.spec.terms));
        let is_at_commit = !review::has_changes(&plan)
            && problems.is_empty()
            && prepared.underway().next().is_none();
        if !restraint.yields_to_approval() && is_at_commit {
            self.findings
                .lock()
                .releases
                .retain(|_, release| release.state != ReleaseState::Pending);
            return Ok(Some(Ending::Ran));
        } else if restraint.yields_to_approval() && !problems.is_empty() {
            return Err(Error::Refused(problems));
        } else if restraint.yields_to_approval()
            && (sync.spec.approved_plan.as_ref() == Some(&hash) || !review::has_changes(&plan))
        {
            prepared.approve(review::losses(&plan));
            return prepared.check().await.map(|()| None);
        }

        let message = self.clean(&review::describe(&sync.id(), restraint, &plan, &hash));
        plan.plan_hash = Some(hash.clone());
        for preview in plan.releases.iter_mut().map(|release| &mut release.preview) {
            preview
                .warnings
                .iter_mut()
                .chain(&mut preview.problems)
                .for_each(|text| *text = self.clean(text));
        }
        waiting::store(self.job.releases.client(), sync, plan).await?;
        Ok(Some(Ending::Waits(Waiting { reason: restraint, plan_hash: hash }, message)))
    }

    fn listen(&self, name: &str, event: &Event<'_>) {
        let is_pending = || {
            self.findings
                .lock()
                .releases
                .get(name)
                .is_some_and(|own| own.state == ReleaseState::Pending)
        };
        match event {
            Event::Progress(Progress::Warning(text)) => {
                return tracing::warn!(sync = %self.job.sync.id(), release = name, "{}", self.clean(text));
            }
            Event::Started if is_pending() => self.set(name, ReleaseState::RollingOut, None),
            Event::Progress(Progress::Cause(cause)) => {
                self.set(name, ReleaseState::RollingOut, Some(&cause.text))
            }
            Event::Finished(outcome) => self.conclude(outcome),
            Event::Started | Event::Progress(_) => return,
        }
        self.job.trigger.pull_soon();
    }

    fn conclude(&self, ReleaseOutcome { name, outcome, message, .. }: &ReleaseOutcome) {
        let state = match outcome {
            ReleaseEnding::Unchanged | ReleaseEnding::Repaired | ReleaseEnding::Left => {
                let (releases, name) = (&mut self.findings.lock().releases, name.to_string());
                // It may have rolled out in this attempt's first run.
                if releases.get(&name).is_some_and(|own| own.state != ReleaseState::RolledOut) {
                    releases.remove(&name);
                }
                return;
            }
            ReleaseEnding::RolledOut | ReleaseEnding::Renamed => ReleaseState::RolledOut,
            ReleaseEnding::Started => ReleaseState::RollingOut,
            ReleaseEnding::Observed => ReleaseState::Observed,
            ReleaseEnding::AwaitingApproval => ReleaseState::AwaitingApproval,
            ReleaseEnding::Deleted => ReleaseState::Deleted,
            ReleaseEnding::Failed => ReleaseState::Failed,
            ReleaseEnding::Skipped => ReleaseState::Skipped,
        };
        self.set(name, state, message.as_deref());
    }
}
