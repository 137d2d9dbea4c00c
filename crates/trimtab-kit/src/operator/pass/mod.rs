//! One reconcile: secure what must stay, connect, plan, gate, apply, plan again, and report.
//!
//! The finalizer and the owned keys are stored before any step runs, so a crash leaks nothing.

mod apply;
mod converge;
mod removal;
mod report;

use std::{collections::BTreeSet, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use trimtab_plan::{BoxError, Gate};

use super::{
    Basis, Context, Permanent, Ready, Reconciler, Shared, Status, Unreachable, Unwritten,
    children::Parent,
    conventions::Role,
    outline::Outline,
    permit::Permit,
    status::{Failure, Steps, Success},
};
use crate::{
    conditions::{self, Reason},
    explain,
    external::{EXTERNAL_NAME, LAST_CREATED},
    provenance,
};

/// For each call of the reconciler, and for the steps of one plan together.
const DEADLINE: Duration = Duration::from_secs(600);

const OLD_CRD: &str = "the CRD lacks status.reconcilers, so some facts cannot be stored. Apply the CRD of this version";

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

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Failure {
    fn new(reason: Ready, message: impl ToString) -> Self {
        Self { reason, message: message.to_string(), is_permanent: false }
    }

    /// The failure for an error of the author's code, which may be marked as permanent.
    fn of(reason: Ready, error: &BoxError) -> Self {
        Self { reason, message: explain(&**error), is_permanent: error.is::<Permanent>() }
    }
}

/// Tells a failure, which the rest of a reconcile can get round, from what ends the reconcile.
fn survivable<T>(outcome: Result<T, Stop>) -> Result<Result<T, Failure>, Stop> {
    match outcome {
        Err(Stop::Failed(failure)) => Ok(Err(failure)),
        other => other.map(Ok),
    }
}

/// Runs the author's code, where a hang or a panic is a failure like any other.
async fn attempt<T>(
    reason: Ready,
    work: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, Stop> {
    let failure = match tokio::time::timeout(DEADLINE, AssertUnwindSafe(work).catch_unwind()).await
    {
        Ok(Ok(Ok(value))) => return Ok(value),
        Ok(Ok(Err(error))) if matches!(error.downcast_ref(), Some(Unwritten::Stale)) => {
            return Err(Unwritten::Stale.into());
        }
        Ok(Ok(Err(error))) if error.is::<Unreachable>() => {
            Failure::of(Ready::ConnectionFailed, &error)
        }
        Ok(Ok(Err(error))) => Failure::of(reason, &error),
        Ok(Err(_)) => Failure::new(reason, "the controller panicked: see its log"),
        Err(_) => Failure::new(reason, format!("no result after {DEADLINE:?}")),
    };
    Err(failure.into())
}

pub(super) struct Pass<'a, R> {
    shared: &'a Shared<R>,
    cx: &'a Context,
    /// The resource as it was when the reconcile began.
    start: &'a Outline,
    permit: Permit,
    /// The status of `start`.
    stored: Status,
    owned: BTreeSet<String>,
    applied: Steps,
}

impl<'a, R: Reconciler> Pass<'a, R> {
    pub(super) async fn run(shared: &'a Shared<R>, cx: &'a Context) -> Verdict {
        let start = &cx.0.start;
        let (stored, (permit, misspelling)) = (start.status(), Permit::of(start, Timestamp::now()));
        let owned = stored.owned.iter().cloned().collect();
        let mut pass = Self { shared, cx, start, permit, stored, owned, applied: Steps::default() };
        let resource = cx.0.record.state.lock().object.explain::<R::Resource>();
        let resource = resource.map_err(|why| Failure::new(Ready::PlanFailed, why));
        let mut outcome = pass.reconcile(resource.as_ref(), misspelling).await;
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
                tracing::warn!(resource = %cx.name(), "{}", cx.clean(&error.to_string()));
                Verdict::Failed
            }
        })
    }

    fn parent(&self) -> Parent<'_> {
        let ready = conditions::find(&self.stored.conditions, Ready::TYPE);
        Parent {
            name: self.cx.name(),
            uid: self.start.metadata.uid.as_deref().unwrap_or_default(),
            permit: self.permit,
            is_deleted: self.start.is_deleted(),
            stored_message: ready.map_or("", |ready| &ready.message),
            facts: self.cx.0.facts.lock().clone(),
        }
    }

    /// Runs code of the author's that changes nothing. It is dropped once the controls change, so that
    /// a pause or a mark is seen to at once.
    async fn ask<T>(
        &self,
        reason: Ready,
        work: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, Stop> {
        let answer = self.cx.0.interrupted.run_until_cancelled(attempt(reason, work)).await;
        answer.unwrap_or(Err(Unwritten::Stale.into()))
    }

    /// Look again at this time, even if the reconcile fails.
    fn wake_at(&self, time: Timestamp) {
        let (delay, at_latest_in) = (until(time), &mut self.cx.0.wishes.lock().at_latest_in);
        *at_latest_in = Some(at_latest_in.map_or(delay, |earlier| earlier.min(delay)));
    }

    async fn reconcile(
        &mut self,
        resource: Result<&R::Resource, &Failure>,
        misspelling: Option<String>,
    ) -> Result<Success, Stop> {
        if self.start.whole.share(&self.start.conventions).is_none() && !self.start.has_finalizer()
        {
            self.cx.0.facts.lock().revokes_nothing = self.shared.children.are_declared();
        }
        let secured = survivable(self.secure().await)?;
        if self.start.is_deleted() && !self.start.has_finalizer() {
            return Err(Stop::Released);
        }
        self.introduce().await?;
        if let Some(why) = misspelling {
            return Err(Failure::new(Ready::InvalidPolicy, why).into());
        }
        self.permit.pause_ends.inspect(|end| self.wake_at(*end));
        if self.start.is_deleted() && !self.permit.may_remove() {
            return self.orphan().await;
        }
        let connection = match resource {
            Ok(resource) => {
                let connect = self.shared.reconciler.connect(resource, self.cx);
                survivable(self.ask(Ready::ConnectionFailed, connect).await)?
            }
            Err(failure) => Err(failure.clone()),
        };
        let success = match self.start.is_deleted() {
            true if self.owned.is_empty()
                && self.cx.0.facts.lock().revokes_nothing
                && connection.is_err() =>
            {
                self.dismantle(Vec::new()).await?
            }
            true => self.revoke(resource.map_err(Failure::clone)?, &connection?).await?,
            false => self.converge(resource.ok(), connection.as_ref()).await?,
        };
        Ok(secured.map(|()| success)?)
    }

    /// Sees to it that a deletion of the resource takes nothing that must stay. This comes before all
    /// that can fail, and passes a pause: it only takes objects out of the garbage collector's reach.
    async fn secure(&mut self) -> Result<(), Stop> {
        let custody = self.shared.children.custody(&self.parent()).await;
        let has_thing = self.cx.thing().is_some_and(|thing| thing.owned_by.is_none());
        let has_work = self.permit.may_remove() && (has_thing || !self.owned.is_empty());
        if (custody.needs_finalizer || has_work) && !self.start.is_deleted() {
            self.cx.0.record.set_finalizer(true).await?;
        }
        if !custody.releases.is_empty() {
            // A release that was planned is wanted whatever the controls have become since.
            self.apply_until(custody.releases, &Gate::open(), Ready::ApplyFailed, || false).await?;
        }
        Ok(())
    }

    /// Puts back annotations that have been dropped, and records which version of the main controller
    /// has seen the resource.
    async fn introduce(&self) -> Result<(), Unwritten> {
        let (start, version) = (self.start, self.shared.version);
        if let Some(thing) = start.dropped_thing() {
            let marks = [
                (EXTERNAL_NAME, Some(&*thing.name)),
                (LAST_CREATED, thing.last_created.as_deref()),
            ];
            self.cx.annotate(Basis::Intent, &marks).await?;
        }
        if start.role != Role::Main {
            if start.whole.share(&start.conventions).is_none() && !start.conventions.is_auxiliary {
                tracing::warn!(
                    resource = %self.cx.name(),
                    main = start.whole.main_controller(),
                    "another controller has the status, so this one is auxiliary. If that is this one's earlier name, give it to `Operator::formerly`"
                );
            }
            return Ok(());
        }
        let stamps = [provenance::CREATED_BY, provenance::MODIFIED_BY].into_iter();
        let stamps =
            stamps.filter_map(|key| Some((key.to_owned(), start.annotation(key)?.to_owned())));
        let stamped =
            kube::core::ObjectMeta { annotations: Some(stamps.collect()), ..Default::default() };
        let due = provenance::due(&stamped, start.traces(), version).iter();
        if due.len() > 0 {
            self.cx.0.record.drop_old_entries(&self.shared.resource.api_version).await?;
        }
        self.cx.annotate(Basis::Intent, &Vec::from_iter(due.map(|key| (*key, Some(version))))).await
    }
}

fn until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO)
}
