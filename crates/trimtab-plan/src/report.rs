//! What became of each step.

use crate::{Hold, Op, Step, StepId};

/// What became of one step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome<E> {
    /// It ran and succeeded.
    Applied,
    /// It gave an error that it declares harmless.
    Tolerated(E),
    /// It failed, and the plan went on.
    FailedBestEffort(E),
    /// It failed, and stopped the plan.
    Failed(E),
    /// The gate let it through, but it did not start.
    Skipped(Skip),
    /// The gate held it.
    Held(Hold),
}

impl<E> Outcome<E> {
    pub(crate) fn failed(&self) -> bool {
        use Outcome::{Failed, FailedBestEffort, Skipped};
        matches!(self, FailedBestEffort(_) | Failed(_) | Skipped(Skip::Dependency(_)))
    }
}

/// Why a step that the gate let through did not start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Skip {
    /// This step, which it depends on, failed or was skipped.
    Dependency(StepId),
    /// The plan had stopped.
    Stopped,
}

/// Every step of an applied plan with its outcome, in plan order.
#[must_use = "a step may have failed"]
pub struct Report<S: Step = Op> {
    pub(crate) entries: Vec<(S, Outcome<S::Error>)>,
}

impl<S: Step> Report<S> {
    /// Every step and its outcome.
    pub fn iter(&self) -> impl Iterator<Item = (&S, &Outcome<S::Error>)> {
        self.entries.iter().map(|(step, outcome)| (step, outcome))
    }

    /// The steps that succeeded.
    pub fn applied(&self) -> impl Iterator<Item = &S> {
        self.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Applied)).map(|(step, _)| step)
    }

    /// The steps that the gate held, and why.
    pub fn held(&self) -> impl Iterator<Item = (&S, &Hold)> {
        self.iter().filter_map(|(step, outcome)| match outcome {
            Outcome::Held(hold) => Some((step, hold)),
            _ => None,
        })
    }

    /// The first failure that stopped the plan.
    pub fn failure(&self) -> Option<(&S, &S::Error)> {
        self.iter().find_map(|(step, outcome)| match outcome {
            Outcome::Failed(error) => Some((step, error)),
            _ => None,
        })
    }

    /// A line for each best-effort failure, and for each step skipped because of a failure.
    /// `explain` puts an error into words.
    pub fn warnings(&self, explain: impl Fn(&S::Error) -> String) -> Vec<String> {
        let warning = |(step, outcome): (&S, &Outcome<S::Error>)| match outcome {
            Outcome::FailedBestEffort(error) => {
                Some(format!("{}: {}", step.describe(), explain(error)))
            }
            Outcome::Skipped(Skip::Dependency(id)) => {
                Some(format!("{}: skipped, because {id} did not succeed", step.describe()))
            }
            _ => None,
        };
        self.iter().filter_map(warning).collect()
    }
}

impl<S: Step> IntoIterator for Report<S> {
    type Item = (S, Outcome<S::Error>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}
