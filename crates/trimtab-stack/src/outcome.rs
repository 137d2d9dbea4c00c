//! What has become of each release in a run, from what has become of its steps. It is pure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trimtab_plan::{Hold, Outcome, Skip, StepId};
use trimtab_release::{Ending, Error};
use trimtab_rollout::identity::ReleaseId;

use crate::{
    planner::{Outline, Step, Task, Work},
    run::Ended,
};

/// What has become of a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ReleaseEnding {
    /// The release has a new revision, which has completed.
    RolledOut,
    /// The release has another name, and nothing else of it has changed.
    Renamed,
    /// The release's template had rolled out already.
    Unchanged,
    /// The template had rolled out already, but objects were missing or had been changed, and were
    /// put back.
    Repaired,
    /// The rollout has begun, and was not waited for.
    Started,
    /// The release is in Observe mode.
    Observed,
    /// The release's plan must be approved first.
    AwaitingApproval,
    /// The release was deleted.
    Deleted,
    /// The release is not in the file any more, and is still installed.
    Left,
    /// The release's own rollout or deletion has failed.
    Failed,
    /// The release was not begun, because of another release or a hold.
    Skipped,
}

impl From<Ending> for ReleaseEnding {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::RolledOut => Self::RolledOut,
            Ending::Unchanged => Self::Unchanged,
            Ending::Started => Self::Started,
            Ending::Observed => Self::Observed,
            Ending::AwaitingApproval => Self::AwaitingApproval,
        }
    }
}

/// The result of applying or deleting a stack, for one release.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ReleaseOutcome {
    /// Its name in the file.
    pub name: ReleaseId,
    /// What has become of the release.
    pub outcome: ReleaseEnding,
    /// The release's newest revision, if it has rolled one out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// The release that it was skipped behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind: Option<ReleaseId>,
    /// The reason for the outcome, or details of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Whether it was skipped only because something has yet to be approved.
    #[serde(skip)]
    waits_for_approval: bool,
}

impl ReleaseOutcome {
    pub fn new(name: &ReleaseId, outcome: ReleaseEnding, message: Option<String>) -> Self {
        Self {
            name: name.clone(),
            outcome,
            revision: None,
            behind: None,
            message,
            waits_for_approval: false,
        }
    }

    pub(crate) fn failed(name: &ReleaseId, why: String) -> Self {
        Self::new(name, ReleaseEnding::Failed, Some(why))
    }

    pub fn has_rolled_out(&self) -> bool {
        use ReleaseEnding::{Renamed, Repaired, RolledOut, Unchanged};
        matches!(self.outcome, RolledOut | Renamed | Unchanged | Repaired)
    }

    pub(crate) fn has_changed(&self) -> bool {
        matches!(self.outcome, ReleaseEnding::RolledOut | ReleaseEnding::Repaired)
    }

    pub(crate) fn note_rename(&mut self, from: &ReleaseId) {
        if self.outcome == ReleaseEnding::Unchanged {
            self.outcome = ReleaseEnding::Renamed;
        }
        let notes = [format!("it was {from}")].into_iter().chain(self.message.take());
        self.message = Some(Vec::from_iter(notes).join(". "));
    }

    /// The exit status of a command with these outcomes: 3 if releases were skipped only because
    /// something awaits approval, 1 if one has failed or was skipped for another reason, and otherwise 0.
    pub fn exit_status(outcomes: &[Self]) -> u8 {
        let mut skipped =
            outcomes.iter().filter(|release| release.outcome == ReleaseEnding::Skipped);
        let has_failed = outcomes.iter().any(|release| release.outcome == ReleaseEnding::Failed);
        match skipped.clone().next() {
            _ if has_failed || skipped.any(|release| !release.waits_for_approval) => 1,
            Some(_) => 3,
            None => 0,
        }
    }
}

/// Why the steps that rest on one do not run.
#[derive(Debug)]
pub(crate) enum Stop {
    Failed(String),
    /// The step has met a hold at its turn, in the release `by` or in its own.
    Held {
        hold: Hold,
        why: String,
        by: Option<ReleaseId>,
    },
    AwaitsApproval,
    /// The release has to be planned again.
    Postponed,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Held { hold, why } => Self::Held { hold, why, by: None },
            error => Self::Failed(error.to_string()),
        }
    }
}

/// The steps of a run, with what has become of each.
struct Report<'a> {
    by_id: BTreeMap<&'a StepId, (&'a Step<'a>, &'a Outcome<Stop>)>,
    names: BTreeMap<&'a ReleaseId, &'a ReleaseId>,
}

impl<'a> Report<'a> {
    fn name(&self, release: &'a ReleaseId) -> &'a ReleaseId {
        self.names.get(release).copied().unwrap_or(release)
    }

    /// The step that has kept one with this outcome from running.
    fn obstacle(&self, outcome: &Outcome<Stop>) -> Option<(&'a Step<'a>, &'a Outcome<Stop>)> {
        match outcome {
            Outcome::Skipped(Skip::Dependency(id)) | Outcome::Held(Hold::Dependency(id)) => {
                self.by_id.get(id).copied()
            }
            _ => None,
        }
    }

    /// The outcome of the release of a step that has not succeeded.
    fn explain(&self, step: &'a Step<'a>, outcome: &'a Outcome<Stop>) -> ReleaseOutcome {
        let name = self.name(step.release);
        let first =
            std::iter::successors(Some(outcome), |outcome| Some(self.obstacle(outcome)?.1)).last();
        let waits_for_approval = matches!(
            first,
            Some(Outcome::FailedBestEffort(
                Stop::AwaitsApproval | Stop::Held { hold: Hold::NotApproved, .. }
            ))
        );
        let (why, behind) = match (outcome, self.obstacle(outcome)) {
            (_, Some((other, ended))) => {
                let other_name = self.name(other.release);
                let state = match ended {
                    Outcome::FailedBestEffort(Stop::Failed(_)) => "has failed",
                    Outcome::FailedBestEffort(Stop::AwaitsApproval) => "awaits approval",
                    _ => "was skipped",
                };
                let why = match (&step.work, &other.work) {
                    (Work::Delete(..), Work::Delete(..)) => {
                        format!("{other_name} needs it, and is still there")
                    }
                    (Work::Delete(..), _) => {
                        format!("nothing is pruned, since {other_name} has not rolled out")
                    }
                    (Work::Rename(..), _) => "its handovers have not finished".to_owned(),
                    _ => format!("it needs {other_name}, which {state}"),
                };
                (why, Some(other_name).filter(|other| *other != name))
            }
            (Outcome::FailedBestEffort(Stop::Failed(why)), _) => {
                return ReleaseOutcome::failed(name, why.clone());
            }
            (Outcome::FailedBestEffort(Stop::Held { why, by, .. }), _) => {
                (why.clone(), by.as_ref())
            }
            (Outcome::Held(hold), _) => {
                let giver =
                    if let Work::HandOver(_, giver) = step.work { Some(&giver.name) } else { None };
                (step.held().map_or(hold.to_string(), |held| held.why().to_owned()), giver)
            }
            _ => ("it can be planned only once its needs have rolled out".to_owned(), None),
        };
        let why = match &step.work {
            Work::Rename(_, rename) => format!("it is still called {}: {why}", rename.from),
            _ => why,
        };
        let skipped = ReleaseOutcome::new(name, ReleaseEnding::Skipped, Some(why));
        ReleaseOutcome { behind: behind.cloned(), waits_for_approval, ..skipped }
    }
}

/// The outcome of each release. `turns` are those of the rollouts and deletions that have run.
pub(crate) fn outcomes(
    outline: &Outline,
    steps: &[(&Step<'_>, Outcome<Stop>)],
    mut turns: BTreeMap<ReleaseId, ReleaseOutcome>,
) -> Ended {
    let report = Report {
        by_id: steps.iter().map(|(step, outcome)| (&step.id, (*step, outcome))).collect(),
        names: outline.parts.iter().map(|part| (&part.release, &part.name)).collect(),
    };

    // The first step of a release that has not succeeded decides its outcome.
    let (mut stopped, mut postponed) = (BTreeMap::new(), Vec::new());
    for (step, outcome) in steps {
        let explained = match (&step.work, outcome) {
            (_, Outcome::Applied) => continue,
            // The handover is safe as it stands, and the other side reports why it is open.
            (Work::FinishHandovers(..), _) if report.obstacle(outcome).is_some() => continue,
            (_, Outcome::FailedBestEffort(Stop::AwaitsApproval)) => turns.remove(step.release),
            _ => Some(report.explain(step, outcome)),
        };
        if matches!(outcome, Outcome::FailedBestEffort(Stop::Postponed)) {
            postponed.push(report.name(step.release).clone());
        }
        stopped.entry(step.release).or_insert(explained);
    }

    let mut outcomes = Vec::new();
    for part in &outline.parts {
        let left = matches!(part.task, Task::Leave).then(|| {
            let why = "it has left the file. --prune deletes it".to_owned();
            ReleaseOutcome::new(&part.name, ReleaseEnding::Left, Some(why))
        });
        outcomes.extend(
            stopped.remove(&part.release).flatten().or(turns.remove(&part.release)).or(left),
        );
    }
    outcomes.extend(stopped.into_values().flatten());
    Ended { outcomes, postponed }
}
