//! The fields that every resource of the kit has, and how an outcome becomes a status.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::share::Share;
use crate::conditions::{self, Condition, Converged, Reason, Truth, shorten, time};

const LINES: usize = 50;
const LINE_BYTES: usize = 1024;
/// A plan that says what the last one said is recorded only this often.
const PLANNED_TIME_STEP: SignedDuration = SignedDuration::from_mins(5);

/// Whether plans are applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Mode {
    /// Apply them.
    #[default]
    Enforce,
    /// Only show them. Nothing is written to the target, even on deletion.
    Observe,
}

/// What the controller last found and did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready says whether the last reconcile succeeded, and Converged whether any step is pending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// A fingerprint of the pending steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_hash: Option<String>,
    /// A fingerprint of the plan that was last applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_plan_hash: Option<String>,
    /// When a plan was last made. While nothing changes it lags by up to five minutes, or with children for good.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_planned_time: Option<Time>,
    /// When a step last ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_time: Option<Time>,
    /// The first 50 steps of those that were last applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applied: Vec<String>,
    /// The best-effort steps that failed, and those that were skipped for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The first 50 steps that have not run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<String>,
    /// How many steps have not run. It is absent while there is no current plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_count: Option<i32>,
    /// What the resource has established, and removes once it is no longer wanted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owned: Vec<String>,
    /// What each controller of the resource has recorded for itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) reconcilers: Vec<Share>,
}

crate::reasons! {
    /// Whether the last reconcile succeeded, and any children are ready.
    #[non_exhaustive]
    pub enum Ready {
        /// Every step that may run has run.
        Applied = True,
        /// Some best-effort steps failed.
        AppliedWithWarnings = True,
        /// The resource is in Observe mode or paused, and was only planned.
        Observed = True,
        /// The target could not be reached.
        ConnectionFailed = False,
        /// No plan could be made.
        PlanFailed = False,
        /// A step failed.
        ApplyFailed = False,
        /// A key could not be pruned.
        PruneFailed = False,
        /// No plan could be made for the deletion.
        RevokePlanFailed = False,
        /// A step of the deletion failed.
        RevokeFailed = False,
        /// A control annotation has an unknown value, so nothing is allowed.
        InvalidPolicy = False,
        /// A child is not as wanted yet, or not ready.
        ChildNotReady = False,
        /// A child has failed, and waiting will not help.
        ChildFailed = False,
        /// An object has a child's name, and is someone else's.
        ChildCollision = False,
/// Work goes on outside the reconcile. See [`Context::not_ready`](crate::Context::not_ready).
Progressing = False,
/// The plan waits for a person. See [`Context::not_ready`](crate::Context::not_ready).
AwaitingApproval = False,
    }
}

/// `Converged` after a failure.
#[derive(Clone, Copy)]
struct Unsure(Ready);

impl Reason for Unsure {
    const TYPE: &'static str = Converged::TYPE;

    fn as_str(self) -> &'static str {
        self.0.as_str()
    }

    fn truth(self) -> Truth {
        Truth::Unknown
    }
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) reason: Ready,
    pub(super) message: String,
    /// Whether trying again is pointless.
    pub(super) is_permanent: bool,
}

/// What keeps a resource from being ready: a child, or what its reconciler says.
#[derive(Debug)]
pub(super) struct Obstacle {
    pub(super) reason: Ready,
    pub(super) message: String,
    /// Whether a watch will tell when that changes.
    pub(super) is_watched: bool,
}

/// Steps, as they are shown.
#[derive(Debug, Default)]
pub(super) struct Steps {
    pub(super) lines: Vec<String>,
    pub(super) hash: String,
    /// Why the first one that is held may not run.
    pub(super) held: Option<String>,
    /// Whether any may run.
    pub(super) is_runnable: bool,
}

/// A reconcile that did not fail.
#[derive(Debug)]
pub(super) struct Success {
    pub(super) ready: Ready,
    pub(super) warnings: Vec<String>,
    /// An error says why the plan after the apply could not be made.
    pub(super) pending: Result<Steps, String>,
    pub(super) obstacle: Option<Obstacle>,
    /// Whether watches follow what the plan rests on, so that an unchanged plan is no news.
    pub(super) has_children: bool,
}

impl Status {
    /// The status after a reconcile. `clean` takes the secrets out of a text.
    pub(super) fn after(
        &self,
        outcome: &Result<Success, Failure>,
        applied: &Steps,
        generation: Option<i64>,
        now: Timestamp,
        clean: impl Fn(&str) -> String,
    ) -> Self {
        let some = |lines: &[String]| {
            lines.iter().take(LINES).map(|line| shorten(&clean(line), LINE_BYTES)).collect()
        };
        let mut new = Self {
            observed_generation: generation,
            conditions: self.conditions.clone(),
            last_planned_time: self.last_planned_time.clone(),
            last_applied_time: self.last_applied_time.clone(),
            owned: self.owned.clone(),
            ..Self::default()
        };
        if !applied.lines.is_empty() {
            (new.applied, new.applied_plan_hash) =
                (some(&applied.lines), Some(applied.hash.clone()));
            new.last_applied_time = Some(time(now));
        } else if outcome.is_ok() {
            new.applied = self.applied.clone();
            new.applied_plan_hash = self.applied_plan_hash.clone();
        }
        let Success { ready, warnings, pending, obstacle, has_children } = match outcome {
            Ok(success) => success,
            Err(Failure { reason, message, .. }) => {
                conditions::set(&mut new.conditions, *reason, &clean(message), generation, now);
                conditions::set(
                    &mut new.conditions,
                    Unsure(*reason),
                    "there is no current plan",
                    generation,
                    now,
                );
                return new;
            }
        };
        new.warnings = some(warnings);
        let message = match (ready, new.warnings.first()) {
            (_, Some(first)) => first,
            (Ready::Observed, _) => "the plan is shown, and not applied",
            _ => "every step that may run has run",
        };
        match obstacle {
            Some(obstacle) => conditions::set(
                &mut new.conditions,
                obstacle.reason,
                &clean(&obstacle.message),
                generation,
                now,
            ),
            None => conditions::set(&mut new.conditions, *ready, message, generation, now),
        }
        let (converged, message) = match pending {
            Err(why) => (Converged::ReplanFailed, why.clone()),
            Ok(steps) => {
                new.pending = some(&steps.lines);
                new.plan_hash = Some(steps.hash.clone());
                new.pending_count = Some(steps.lines.len().try_into().unwrap_or(i32::MAX));
                let why = steps.held.as_ref().map(|held| format!(": {held}")).unwrap_or_default();
                match steps.lines.len() {
                    0 => (Converged::Converged, "nothing is pending".to_owned()),
                    1 => (Converged::Pending, format!("1 step is pending{why}")),
                    count => (Converged::Pending, format!("{count} steps are pending{why}")),
                }
            }
        };
        conditions::set(&mut new.conditions, converged, &clean(&message), generation, now);
        let is_recent =
            |planned: &Time| *has_children || now.duration_since(planned.0) < PLANNED_TIME_STEP;
        if new != *self || !self.last_planned_time.as_ref().is_some_and(is_recent) {
            new.last_planned_time = Some(time(now));
        }
        new
    }
}
