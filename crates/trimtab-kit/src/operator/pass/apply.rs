//! Showing a plan, and running the steps that the gate lets through.

use std::collections::HashSet;

use trimtab_plan::{Gate, Hold, Op, Outcome, Pace, Plan, Skip, Step};

use super::{Pass, Stop, attempt};
use crate::{
    controls::ALLOW_DESTROY,
    explain,
    operator::{
        Ready, Reconciler, Unwritten,
        children::WriteError,
        status::{Failure, Steps},
        task::Task,
    },
};

/// What is left of a plan after an apply.
pub(super) struct Unfinished {
    pub(super) warnings: Vec<String>,
    pub(super) is_held: bool,
}

pub(super) fn show(plan: &Plan<Task>, gate: &Gate, reason: Ready) -> Result<Steps, Stop> {
    let holds = plan.preview(gate).map_err(|error| Failure::new(reason, error))?;
    let destructive = holds.iter().filter(|(_, hold)| *hold == Some(Hold::DataLoss));
    let losses = Vec::from_iter(destructive.flat_map(|(step, _)| step.losses()).cloned()).join(",");
    Ok(Steps {
        lines: plan.describe().map_err(|error| Failure::new(reason, error))?,
        hash: plan.hash().to_string(),
        is_runnable: holds.iter().any(|(_, hold)| hold.is_none()),
        held: match losses.is_empty() {
            true => holds.iter().find_map(|(_, hold)| Some(hold.as_ref()?.to_string())),
            false => Some(format!(
                "{}. To allow that, annotate the resource with {ALLOW_DESTROY}={losses}",
                Hold::DataLoss
            )),
        },
    })
}

pub(super) fn runnable(plan: &Plan<Task>, gate: &Gate) -> HashSet<String> {
    let steps = plan.preview(gate).into_iter().flatten();
    steps.filter(|(_, hold)| hold.is_none()).map(|(step, _)| step.describe()).collect()
}

impl Steps {
    pub(super) fn append(&mut self, more: Self) {
        if !more.lines.is_empty() {
            // Each part is a plan of its own, so the whole is hashed as a plan of their hashes.
            let parts = [&self.hash, &more.hash].map(|hash| Op::update(hash, async { Ok(()) }));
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

impl<R: Reconciler> Pass<'_, R> {
    pub(super) fn allowing_losses(&self, gate: Gate) -> Gate {
        let allowed = self.start.annotation(ALLOW_DESTROY).unwrap_or_default();
        gate.allow_losses(allowed.split(',').map(|id| id.trim().to_owned()))
    }

    /// No further step starts once the resource's controls change, or the process is asked to stop.
    pub(super) async fn apply(
        &mut self,
        plan: Plan<Task>,
        gate: &Gate,
        reason: Ready,
    ) -> Result<Unfinished, Stop> {
        let interrupted = &self.cx.0.interrupted;
        self.apply_until(plan, gate, reason, || interrupted.is_cancelled()).await
    }

    pub(super) async fn apply_until(
        &mut self,
        plan: Plan<Task>,
        gate: &Gate,
        reason: Ready,
        is_overtaken: impl Fn() -> bool + Send + Sync,
    ) -> Result<Unfinished, Stop> {
        let (cx, shutdown) = (self.cx, &self.shared.shutdown);
        let hash = plan.hash().to_string();
        let pace = Pace::default().until(|| is_overtaken() || shutdown.requested.is_cancelled());
        let mut lines = plan.describe().map_err(|error| Failure::new(reason, error))?;
        let _delay = shutdown.delay().await;
        let report = attempt(reason, async { Ok(plan.apply_at(pace, gate, &()).await?) }).await?;
        // The report is in the order in which the steps were added, and `lines` in that in which they ran.
        let mut applied = Vec::from_iter(report.applied().map(Step::describe));
        lines.retain(|line| {
            applied.iter().position(|step| step == line).map(|at| applied.remove(at)).is_some()
        });
        for line in &lines {
            tracing::info!(resource = %cx.name(), "{}", cx.clean(line));
        }
        self.applied.append(Steps { lines, hash, ..Steps::default() });

        let of_child = report.iter().find_map(|(step, outcome)| match outcome {
            Outcome::FailedBestEffort(error)
                if matches!(error.downcast_ref(), Some(WriteError::Failed(_))) =>
            {
                Some((step, error))
            }
            _ => None,
        });
        if let Some((step, error)) = report.failure().or(of_child) {
            let failure = Failure::of(reason, error);
            let message = format!("{}: {}", step.describe(), failure.message);
            return Err(Failure { message, ..failure }.into());
        }
        let is_overtaken = report.iter().any(|(_, outcome)| match outcome {
            Outcome::FailedBestEffort(error) => error.is::<WriteError>(),
            other => matches!(other, Outcome::Skipped(Skip::Stopped)),
        });
        if is_overtaken {
            return Err(Unwritten::Stale.into());
        }
        Ok(Unfinished {
            warnings: report.warnings(|error| explain(&**error)),
            is_held: report.held().next().is_some(),
        })
    }
}
