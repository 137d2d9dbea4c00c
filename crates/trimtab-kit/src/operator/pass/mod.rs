//! One reconcile: connect, plan, gate, apply, plan again, and report.
//!
//! The finalizer and the owned keys are stored before any step runs, so a crash leaks nothing.

mod apply;
mod removal;
mod report;

use std::{collections::BTreeSet, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::Map;
use trimtab_plan::BoxError;

use self::apply::{Unfinished, runnable, show};
use super::{
    Basis, Context, Permanent, Ready, Reconciler, Shared, Status, Unreachable, Unwritten,
    children::{Parent, Planned},
    permit::Permit,
    record::Outline,
    status::{Failure, Steps, Success},
};
use crate::{
    conditions::{self, Reason},
    explain,
    provenance::{self, Traces},
};

const FINALIZER: &str = "trimtab.dev/revoke";
/// For each call of the reconciler, and for the steps of one plan together.
const DEADLINE: Duration = Duration::from_secs(600);

/// How a reconcile left its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Nothing more can be done now.
    Settled,
    /// Steps that have run are still needed.
    Unconverged,
    Failed,
    /// The reconcile failed, and trying again is pointless.
    FailedForGood,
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
    Stop::Failed(Failure { reason, message: message.to_string(), is_permanent: false })
}

/// The failure for an error of the author's code, which may be marked as permanent. `prefix` comes
/// before its text.
fn failed_with(reason: Ready, prefix: &str, error: &BoxError) -> Stop {
    let message = format!("{prefix}{}", explain(&**error));
    Stop::Failed(Failure { reason, message, is_permanent: error.is::<Permanent>() })
}

/// Runs the author's code, where a hang or a panic is a failure like any other.
async fn attempt<T>(
    reason: Ready,
    work: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, Stop> {
    match tokio::time::timeout(DEADLINE, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(Err(error))) if error.is::<Unreachable>() => {
            Err(failed_with(Ready::ConnectionFailed, "", &error))
        }
        Ok(Ok(Err(error))) if matches!(error.downcast_ref(), Some(Unwritten::Stale)) => {
            Err(Unwritten::Stale.into())
        }
        Ok(Ok(outcome)) => outcome.map_err(|error| failed_with(reason, "", &error)),
        Ok(Err(_)) => Err(failed(reason, "the controller panicked: see its log")),
        Err(_) => Err(failed(reason, format!("no result after {DEADLINE:?}"))),
    }
}

pub(super) struct Pass<'a, R> {
    shared: &'a Shared<R>,
    cx: &'a Context,
    /// The resource as it was when the reconcile began.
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
        pass.publish_events().await;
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

    fn parent(&self, permit: Permit) -> Parent<'_> {
        let ready = conditions::find(&self.stored.conditions, Ready::TYPE);
        Parent {
            name: self.cx.name(),
            uid: self.start.metadata.uid.as_deref().unwrap_or_default(),
            permit,
            is_deleted: self.is_deleted(),
            stored_message: ready.map_or("", |ready| &ready.message),
        }
    }

    async fn set_finalizer(&self, present: bool) -> Result<(), Unwritten> {
        self.cx.0.record.patch(Basis::Intent, |patch| patch.finalizer(FINALIZER, present)).await
    }

    async fn reconcile(&mut self, resource: &Result<R::Resource, String>) -> Result<Success, Stop> {
        let metadata = &self.start.metadata;
        let cx = self.cx;
        let reconciler = &*self.shared.reconciler;
        let has_finalizer = metadata.finalizers.iter().flatten().any(|name| name == FINALIZER);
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

        let permit = self.start.permit().map_err(|why| failed(Ready::InvalidPolicy, why))?;
        if let Some(end) = permit.pause_ends {
            cx.0.wishes.lock().at_latest_in = Some(until(end));
        }
        if !permit.may_remove() {
            if self.is_deleted() {
                return self.orphan(permit).await;
            }
            // Children that are to stay must first be taken out of the garbage collector's reach.
            let is_needed = self.shared.children.would_be_collected(&self.parent(permit));
            self.set_finalizer(is_needed.unwrap_or(has_finalizer)).await?;
        }
        let resource = resource.as_ref().map_err(|why| failed(Ready::PlanFailed, why))?;
        let connection = attempt(Ready::ConnectionFailed, reconciler.connect(resource, cx)).await?;
        if self.is_deleted() {
            self.revoke(resource, &connection, permit).await
        } else {
            self.converge(resource, &connection, permit).await
        }
    }

    /// The author's steps and the children's.
    async fn plan(
        &self,
        resource: &R::Resource,
        connection: &R::Connection,
        permit: Permit,
    ) -> Result<Planned, Stop> {
        let (cx, reconciler) = (self.cx, &*self.shared.reconciler);
        let planned = attempt(Ready::PlanFailed, async {
            let outside = reconciler.plan(resource, connection, cx).await?;
            let children = reconciler.children(resource, connection, cx).await?;
            self.shared.children.plan(&self.parent(permit), children, outside).await
        });
        planned.await.inspect(|planned| {
            planned.look_again_at.into_iter().for_each(|time| cx.look_again_in(until(time)))
        })
    }

    async fn converge(
        &mut self,
        resource: &R::Resource,
        connection: &R::Connection,
        permit: Permit,
    ) -> Result<Success, Stop> {
        let cx = self.cx;
        let reconciler = &*self.shared.reconciler;
        let has_children = self.shared.children.are_declared();
        let gate = self.allowing_losses(permit.gate());
        let keys = BTreeSet::from_iter(reconciler.keys(resource));
        let Planned { plan, mut obstacle, mut needs_finalizer, .. } =
            self.plan(resource, connection, permit).await?;
        let steps = show(&plan, &gate, Ready::PlanFailed)?;
        let revokes = reconciler.revoke(resource, connection, cx).is_some();
        if permit.takes_ownership() {
            self.owned.extend(keys.iter().cloned());
        }
        let has_work = |owned: &BTreeSet<_>| permit.may_remove() && (revokes || !owned.is_empty());
        self.set_finalizer(needs_finalizer || has_work(&self.owned)).await?;
        let status = Status { owned: self.owned.iter().cloned().collect(), ..self.stored.clone() };
        cx.0.record.store(Basis::Intent, &status, &Map::new()).await?;

        let tried = runnable(&plan, &gate);
        let Unfinished { warnings, .. } = self.apply(plan, &gate, Ready::ApplyFailed).await?;
        let unpruned = self.prune(resource, connection, permit, &keys).await?;
        let mut pending = Ok(steps);
        if !tried.is_empty() || !self.applied.lines.is_empty() {
            let replanned = self.plan(resource, connection, permit).await.and_then(|planned| {
                (obstacle, needs_finalizer) = (planned.obstacle, planned.needs_finalizer);
                // What had to wait for these steps is no retry.
                if has_children && !runnable(&planned.plan, &gate).is_subset(&tried) {
                    cx.look_again_in(Duration::ZERO);
                }
                show(&planned.plan, &gate, Ready::PlanFailed)
            });
            pending = match replanned {
                Err(Stop::Failed(failure)) => Err(failure.message),
                steps => Ok(steps?),
            };
        }
        if let Ok(steps) = &mut pending {
            steps.append(unpruned);
        }
        self.set_finalizer(needs_finalizer || has_work(&self.owned)).await?;
        let ready = match warnings.is_empty() {
            _ if permit.only_observes() => Ready::Observed,
            true => Ready::Applied,
            false => Ready::AppliedWithWarnings,
        };
        Ok(Success { ready, warnings, pending, obstacle, has_children })
    }
}

fn until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO)
}
