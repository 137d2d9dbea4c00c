//! One reconcile: connect, plan, gate, apply, plan again, and report.
//!
//! The finalizer and the owned keys are stored before any step runs, so a crash leaks nothing.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::Map;
use trimtab_plan::{BoxError, Gate, Hold, Plan, Step};

use super::{
    Basis, Context, Ready, Reconciler, Shared, Status, Unwritten,
    permit::Permit,
    record::Outline,
    status::{Failure, Steps, Success},
};
use crate::{
    conditions::{self, Reason},
    events::Event,
    explain,
    provenance::{self, Traces},
};

const FINALIZER: &str = "trimtab.dev/revoke";
/// For each call of the reconciler, and for the steps of one plan together.
const DEADLINE: Duration = Duration::from_secs(600);
/// How often a deletion that waits is looked at, unless the reconciler asks for sooner.
const DELETION_POLL: Duration = Duration::from_secs(30);

/// How a reconcile left its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Nothing more can be done now.
    Settled,
    /// Steps that have run are still needed.
    Unconverged,
    Failed,
}

enum Stop {
    Failed(Failure),
    Unwritten(Unwritten),
    /// The resource is being deleted, and needs nothing more.
    Released,
}

impl From<Unwritten> for Stop {
    fn from(error: Unwritten) -> Self {
        Self::Unwritten(error)
    }
}

fn failed(reason: Ready, message: impl ToString) -> Stop {
    Stop::Failed(Failure { reason, message: message.to_string() })
}

/// Runs the author's code, where a hang or a panic is a failure like any other.
async fn attempt<T>(
    reason: Ready,
    work: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, Stop> {
    match tokio::time::timeout(DEADLINE, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(Err(error))) if error.is::<super::Unreachable>() => {
            Err(failed(Ready::ConnectionFailed, explain(&*error)))
        }
        Ok(Ok(outcome)) => outcome.map_err(|error| failed(reason, explain(&*error))),
        Ok(Err(_)) => Err(failed(reason, "the controller panicked: see its log")),
        Err(_) => Err(failed(reason, format!("no result after {DEADLINE:?}"))),
    }
}

fn show(plan: &Plan, gate: &Gate, reason: Ready) -> Result<Steps, Stop> {
    let holds = plan.preview(gate).map_err(|error| failed(reason, error))?;
    Ok(Steps {
        lines: plan.describe().map_err(|error| failed(reason, error))?,
        hash: plan.hash().to_string(),
        is_runnable: holds.iter().any(|(_, hold)| hold.is_none()),
        held: holds.iter().find_map(|(_, hold)| Some(hold.as_ref()?.to_string())),
    })
}

impl Steps {
    fn append(&mut self, more: Self) {
        if !more.lines.is_empty() {
            // Each part is a plan of its own, so the whole is hashed as a plan of their hashes.
            let parts =
                [&self.hash, &more.hash].map(|it| trimtab_plan::Op::update(it, async { Ok(()) }));
            self.hash = if self.lines.is_empty() {
                more.hash
            } else {
                Plan::from_iter(parts).hash().to_string()
            };
            self.lines.extend(more.lines);
            self.held = self.held.take().or(more.held);
            self.is_runnable |= more.is_runnable;
        }
    }
}

/// What is left of a plan after an apply.
struct Unfinished {
    warnings: Vec<String>,
    holds: Vec<Hold>,
}

pub(super) struct Pass<'a, R> {
    shared: &'a Shared<R>,
    cx: &'a Context,
    /// As it was when the reconcile began.
    start: Outline,
    /// The status of `start`.
    stored: Status,
    owned: BTreeSet<String>,
    applied: Steps,
}

impl<'a, R: Reconciler> Pass<'a, R> {
    pub(super) async fn run(shared: &'a Shared<R>, cx: &'a Context) -> Verdict {
        let start = cx.0.record.outline();
        let stored = start.status();
        let owned = stored.owned.iter().cloned().collect();
        let mut pass = Self { shared, cx, start, stored, owned, applied: Steps::default() };
        let resource = cx.0.record.state.lock().object.explain::<R::Resource>();
        let mut outcome = pass.reconcile(&resource).await;
        if let (Ok(resource), Ok(_) | Err(Stop::Failed(_))) = (&resource, &outcome) {
            outcome = pass.give_up(resource, &outcome).await.and(outcome);
        }
        let reported = match outcome {
            Ok(success) => pass.report(Ok(success)).await,
            Err(Stop::Failed(failure)) => pass.report(Err(failure)).await,
            Err(Stop::Unwritten(error)) => Err(error),
            Err(Stop::Released) => Ok(Verdict::Settled),
        };
        reported.unwrap_or_else(|error| match error {
            Unwritten::Stale => Verdict::Unconverged,
            Unwritten::Failed(_) => {
                tracing::warn!(resource = %cx.name(), "{error}");
                Verdict::Failed
            }
        })
    }

    fn is_deleted(&self) -> bool {
        self.start.metadata.deletion_timestamp.is_some()
    }

    async fn set_finalizer(&self, present: bool) -> Result<(), Unwritten> {
        self.cx.0.record.patch(Basis::Intent, |patch| patch.finalizer(FINALIZER, present)).await
    }

    async fn release<T>(&self) -> Result<T, Stop> {
        self.set_finalizer(false).await?;
        Err(Stop::Released)
    }

    async fn reconcile(&mut self, resource: &Result<R::Resource, String>) -> Result<Success, Stop> {
        let metadata = &self.start.metadata;
        let cx = self.cx;
        let reconciler = &*self.shared.reconciler;
        let has_finalizer = metadata.finalizers.iter().flatten().any(|it| it == FINALIZER);
        if self.is_deleted() && !has_finalizer {
            return Err(Stop::Released);
        }
        let has_traces = has_finalizer || self.stored.observed_generation > Some(0);
        let version = self.shared.version;
        let version_keys = provenance::due(
            metadata,
            if has_traces { Traces::Some } else { Traces::None },
            version,
        );
        cx.annotate(
            Basis::Intent,
            &Vec::from_iter(version_keys.iter().map(|key| (*key, Some(version)))),
        )
        .await?;

        let permit =
            self.start.mode().and_then(|mode| Permit::new(metadata, mode, Timestamp::now()));
        let permit = permit.map_err(|why| failed(Ready::InvalidPolicy, why))?;
        if let Some(end) = permit.pause_ends {
            cx.look_again_in(until(end));
        }
        if !permit.may_remove() {
            self.set_finalizer(false).await?;
            if self.is_deleted() {
                return Err(Stop::Released);
            }
        }
        let resource = resource.as_ref().map_err(|why| failed(Ready::PlanFailed, why))?;
        let connection = attempt(Ready::ConnectionFailed, reconciler.connect(resource, cx)).await?;
        if self.is_deleted() {
            self.revoke(resource, &connection, permit).await
        } else {
            self.converge(resource, &connection, permit).await
        }
    }

    async fn converge(
        &mut self,
        resource: &R::Resource,
        connection: &R::Connection,
        permit: Permit,
    ) -> Result<Success, Stop> {
        let cx = self.cx;
        let reconciler = &*self.shared.reconciler;
        let gate = permit.gate();
        let keys = BTreeSet::from_iter(reconciler.keys(resource));
        let plan = attempt(Ready::PlanFailed, reconciler.plan(resource, connection, cx)).await?;
        let steps = show(&plan, &gate, Ready::PlanFailed)?;
        let revokes = reconciler.revoke(resource, connection, cx).is_some();
        if permit.takes_ownership() {
            self.owned.extend(keys.iter().cloned());
        }
        let has_work = |owned: &BTreeSet<_>| permit.may_remove() && (revokes || !owned.is_empty());
        self.set_finalizer(has_work(&self.owned)).await?;
        let status = Status { owned: self.owned.iter().cloned().collect(), ..self.stored.clone() };
        cx.0.record.store(Basis::Intent, &status, &Map::new()).await?;

        let Unfinished { warnings, .. } = self.apply(plan, &gate, Ready::ApplyFailed).await?;
        let unpruned = self.prune(resource, connection, permit, &keys).await?;
        let mut pending = if steps.is_runnable {
            let plan = attempt(Ready::PlanFailed, reconciler.plan(resource, connection, cx)).await;
            match plan.and_then(|plan| show(&plan, &gate, Ready::PlanFailed)) {
                Err(Stop::Failed(failure)) => Err(failure.message),
                steps => Ok(steps?),
            }
        } else {
            Ok(steps)
        };
        if let Ok(steps) = &mut pending {
            steps.append(unpruned);
        }
        self.set_finalizer(has_work(&self.owned)).await?;
        let ready = match warnings.is_empty() {
            _ if permit.only_observes() => Ready::Observed,
            true => Ready::Applied,
            false => Ready::AppliedWithWarnings,
        };
        Ok(Success { ready, warnings, pending })
    }

    async fn revoke(
        &mut self,
        resource: &R::Resource,
        connection: &R::Connection,
        permit: Permit,
    ) -> Result<Success, Stop> {
        let gate = permit.removal_gate();
        let cx = self.cx;
        let reconciler = &*self.shared.reconciler;
        let plan = match reconciler.revoke(resource, connection, cx) {
            Some(plan) => attempt(Ready::RevokePlanFailed, plan).await?,
            None => Plan::new(),
        };
        let mut pending = show(&plan, &gate, Ready::RevokePlanFailed)?;
        let ran = self.applied.lines.len();
        let Unfinished { warnings, holds } = self.apply(plan, &gate, Ready::RevokeFailed).await?;
        pending.lines.retain(|line| !self.applied.lines[ran..].contains(line));
        if !holds.iter().any(|hold| matches!(hold, Hold::Waiting(_) | Hold::Paused)) {
            pending = self.prune(resource, connection, permit, &BTreeSet::new()).await?;
            if self.owned.is_empty() {
                self.warn(&warnings).await;
                return self.release().await;
            }
        }
        cx.look_again_in(DELETION_POLL);
        let ready = if permit.is_paused { Ready::Observed } else { Ready::Applied };
        Ok(Success { ready, warnings, pending: Ok(Steps { is_runnable: false, ..pending }) })
    }

    /// Removes the owned keys that are not `wanted`. Returns the steps that were held.
    async fn prune(
        &mut self,
        resource: &R::Resource,
        connection: &R::Connection,
        permit: Permit,
        wanted: &BTreeSet<String>,
    ) -> Result<Steps, Stop> {
        let cx = self.cx;
        let shared = self.shared;
        let gate = permit.removal_gate();
        let mut pending = Steps::default();
        let mut failure = None;
        for key in Vec::from_iter(self.owned.difference(wanted).cloned()) {
            if !permit.orphans() && !shared.claims.lock().is_claimed_by_another(&key, cx.name()) {
                let pruning = async {
                    let plan = attempt(
                        Ready::PruneFailed,
                        shared.reconciler.prune(resource, &key, connection, cx),
                    )
                    .await?;
                    let steps = show(&plan, &gate, Ready::PruneFailed)?;
                    match self.apply(plan, &gate, Ready::PruneFailed).await? {
                        Unfinished { warnings, .. } if !warnings.is_empty() => {
                            Err(failed(Ready::PruneFailed, warnings.join("; ")))
                        }
                        Unfinished { holds, .. } => Ok((!holds.is_empty()).then_some(steps)),
                    }
                };
                match pruning.await {
                    Ok(None) => shared.claims.lock().pruned(&key),
                    Ok(Some(held)) => {
                        pending.append(Steps { is_runnable: false, ..held });
                        continue;
                    }
                    // One key's failure does not keep the others.
                    Err(stop) => {
                        failure.get_or_insert(stop);
                        continue;
                    }
                }
            }
            if !permit.only_observes() {
                self.owned.remove(&key);
            }
        }
        failure.map_or(Ok(pending), Err)
    }

    async fn apply(&mut self, plan: Plan, gate: &Gate, reason: Ready) -> Result<Unfinished, Stop> {
        let hash = plan.hash().to_string();
        let report = attempt(reason, async { Ok(plan.apply(gate, &()).await?) }).await?;
        let lines = report.applied().map(Step::describe).collect();
        self.applied.append(Steps { lines, hash, ..Steps::default() });
        if let Some((step, error)) = report.failure() {
            return Err(failed(reason, format!("{}: {}", step.describe(), explain(&**error))));
        }
        Ok(Unfinished {
            warnings: report.warnings(|error| explain(&**error)),
            holds: report.held().map(|(_, hold)| hold.clone()).collect(),
        })
    }

    /// Lets go of a deleted resource whose grace period is over.
    async fn give_up(
        &self,
        resource: &R::Resource,
        outcome: &Result<Success, Stop>,
    ) -> Result<(), Stop> {
        let deleted = self.start.metadata.deletion_timestamp.as_ref();
        let Some((deleted, grace)) = deleted.zip(self.shared.reconciler.grace_period(resource))
        else {
            return Ok(());
        };
        let why = match outcome {
            Err(Stop::Failed(Failure { reason: Ready::InvalidPolicy, .. }))
            | Ok(Success { ready: Ready::Observed, .. }) => return Ok(()),
            Err(Stop::Failed(failure)) => failure.message.clone(),
            Ok(Success { pending: Ok(steps), .. }) => {
                format!("still pending: {}", steps.lines.join(", "))
            }
            _ => String::new(),
        };
        let left = until(deleted.0.saturating_add(grace.length).unwrap_or(Timestamp::MAX));
        if !left.is_zero() {
            self.cx.0.wishes.lock().at_latest_in = Some(left);
            return Ok(());
        }
        let note = format!("the grace period is over, so {} may be left: {why}", grace.leaves);
        self.publish(Event::warning("Reconcile", "Abandoned", self.cx.clean(&note))).await;
        self.release().await
    }

    async fn report(&self, outcome: Result<Success, Failure>) -> Result<Verdict, Unwritten> {
        let cx = self.cx;
        let generation = self.start.metadata.generation;
        let old = &self.stored;
        let mut status =
            old.after(&outcome, &self.applied, generation, Timestamp::now(), |it| cx.clean(it));
        status.owned = self.owned.iter().cloned().collect();
        let extra = std::mem::take(&mut cx.0.wishes.lock().status);
        for step in &self.applied.lines {
            tracing::info!(resource = %cx.name(), "{}", cx.clean(step));
        }
        self.shared.metrics.observe(cx.name(), &status, outcome.is_ok());
        cx.0.record.store(Basis::Fact, &status, &extra).await?;

        // A failure that repeats itself is one event.
        let message = |status: &Status| {
            conditions::find(&status.conditions, Ready::TYPE).map(|ready| ready.message.clone())
        };
        let news = message(&status).filter(|new| Some(new) != message(old).as_ref());
        match (&outcome, news) {
            (Err(failure), Some(news)) => {
                self.publish(Event::warning("Reconcile", failure.reason.as_str(), news)).await
            }
            (Ok(success), Some(_)) => self.warn(&success.warnings).await,
            (_, None) => {}
        }
        Ok(match outcome {
            Ok(Success { pending: Ok(Steps { is_runnable: false, .. }), .. }) => Verdict::Settled,
            Ok(_) => Verdict::Unconverged,
            Err(_) => Verdict::Failed,
        })
    }

    async fn warn(&self, warnings: &[String]) {
        if !warnings.is_empty() {
            self.publish(Event::warning(
                "Apply",
                "PartiallyApplied",
                self.cx.clean(&warnings.join("; ")),
            ))
            .await;
        }
    }

    async fn publish(&self, event: Event) {
        let metadata = self.start.metadata.clone();
        let resource = &self.shared.resource;
        let regarding = ObjectReference {
            api_version: Some(resource.api_version.clone()),
            kind: Some(resource.kind.clone()),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            ..ObjectReference::default()
        };
        self.shared.recorder.publish(&regarding, &event).await;
    }
}

fn until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO)
}
