//! Running a plan. A step that has started always runs to its end, so the report is never a guess.

use std::num::NonZeroUsize;

use futures::{StreamExt, stream::FuturesUnordered};

use crate::{Gate, GraphError, Outcome, Plan, Report, Severity, Skip, Step, graph::Graph};

/// How many steps run at once, and for how long new ones start. By default: one at a time, to the end.
#[must_use]
pub struct Pace<'a> {
    limit: NonZeroUsize,
    stop: Option<Box<dyn Fn() -> bool + Send + Sync + 'a>>,
}

impl<'a> Pace<'a> {
    /// Runs up to `limit` independent steps at once.
    pub fn concurrent(limit: NonZeroUsize) -> Self {
        Self { limit, stop: None }
    }

    /// Starts no more steps once `stop` returns true. It is asked before each step.
    pub fn until(self, stop: impl Fn() -> bool + Send + Sync + 'a) -> Self {
        Self { stop: Some(Box::new(stop)), ..self }
    }
}

impl Default for Pace<'_> {
    fn default() -> Self {
        Self::concurrent(NonZeroUsize::MIN)
    }
}

impl<S: Step> Plan<S> {
    /// Runs the steps that `gate` lets through, one at a time.
    ///
    /// Steps run in dependency order, and in insertion order among those that are ready. A step's
    /// failure is part of the [`Report`]: see [`Report::failure`].
    pub async fn apply(self, gate: &Gate, cx: &S::Context) -> Result<Report<S>, GraphError> {
        self.apply_at(Pace::default(), gate, cx).await
    }

    /// Like [`apply`](Self::apply), at another pace. The report is still in plan order.
    pub async fn apply_at(
        mut self,
        pace: Pace<'_>,
        gate: &Gate,
        cx: &S::Context,
    ) -> Result<Report<S>, GraphError> {
        let graph = Graph::new(&self.steps)?;
        let ids: Vec<_> = self.steps.iter().map(|step| step.id().cloned()).collect();
        // A step keeps its first outcome unless it is reached.
        let mut outcomes: Vec<_> = (self.holds(&graph, gate).into_iter())
            .map(|hold| hold.map_or(Outcome::Skipped(Skip::Stopped), Outcome::Held))
            .collect();

        let mut waiting: Vec<_> = self.steps.iter_mut().map(Some).collect();
        let mut frontier = graph.frontier();
        let mut running = FuturesUnordered::new();
        let mut stopped = false;
        loop {
            while running.len() < pace.limit.get()
                && let Some(index) = frontier.next()
            {
                if matches!(outcomes[index], Outcome::Held(_)) {
                    continue; // So are its dependents.
                }
                let failed = graph.dependencies[index]
                    .iter()
                    .find(|&&dependency| outcomes[dependency].failed());
                if let Some(id) = failed.and_then(|&failed| ids[failed].clone()) {
                    outcomes[index] = Outcome::Skipped(Skip::Dependency(id));
                    frontier.finish(index);
                    continue;
                }
                stopped = stopped || pace.stop.as_ref().is_some_and(|stop| stop());
                if !stopped && let Some(step) = waiting[index].take() {
                    running.push(run(index, step, cx));
                }
            }
            let Some((index, outcome)) = running.next().await else { break };
            stopped |= matches!(outcome, Outcome::Failed(_));
            outcomes[index] = outcome;
            frontier.finish(index);
        }
        drop(running);
        Ok(Report { entries: self.steps.into_iter().zip(outcomes).collect() })
    }
}

async fn run<S: Step>(index: usize, step: &mut S, cx: &S::Context) -> (usize, Outcome<S::Error>) {
    let outcome = match step.run(cx).await {
        Ok(()) => Outcome::Applied,
        Err(error) => match step.severity(&error) {
            Severity::Harmless => Outcome::Tolerated(error),
            Severity::BestEffort => Outcome::FailedBestEffort(error),
            Severity::Fatal => Outcome::Failed(error),
        },
    };
    (index, outcome)
}
