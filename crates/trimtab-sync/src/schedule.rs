//! When a sync makes a new attempt. It is pure.

use std::time::Duration;

use trimtab_kit::Backoff;
use trimtab_stack::Retry;

use crate::{
    api::{ReleaseState, SyncSpec},
    attempt::{Ending, Findings, Stage},
};

/// Between the attempts that follow one which has left work undone.
pub(crate) const RETRY: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));

/// All that an attempt is made for. It is given up as soon as any of this changes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Goal {
    pub(crate) commit: String,
    /// Whether it is signed as the sync demands.
    pub(crate) is_trusted: bool,
    pub(crate) spec: SyncSpec,
    pub(crate) is_paused: bool,
    /// The digest of the Secrets with which it renders.
    pub(crate) keys: String,
}

/// Why an attempt is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// There is another goal, or a person has asked.
    News(Retry),
    /// The cluster has changed, or the last attempt has left work undone. The status stays as it is, unless this finds
    /// something.
    Recheck,
}

/// What has happened since the last attempt began.
#[derive(Clone, Copy, Default)]
pub(crate) struct Signals {
    /// A person has asked for a fetch.
    pub(crate) is_requested: bool,
    /// A release or a source of values has changed, or the time to try again has come.
    pub(crate) is_outdated: bool,
}

/// Why a new attempt is to take the place of the last one, if it is.
pub(crate) fn next(
    last: (&Goal, Occasion, &Stage),
    goal: &Goal,
    signals: Signals,
) -> Option<Occasion> {
    let (earlier, occasion, stage) = last;
    // The plan that is approved has to be the one that was shown.
    let retry_waits =
        occasion == Occasion::News(Retry::Yes) && matches!(stage, Stage::Ended(Ending::Waits(..)));
    let retries = signals.is_requested || earlier.spec.terms != goal.spec.terms || retry_waits;
    let news = Occasion::News(if retries { Retry::Yes } else { Retry::No });
    match stage {
        _ if earlier != goal => Some(news),
        Stage::Stopped => Some(news),
        Stage::Ended(_) if signals.is_requested || signals.is_outdated && retry_waits => Some(news),
        Stage::Ended(_) if signals.is_outdated => Some(Occasion::Recheck),
        // Its status would not answer the request.
        _ if signals.is_requested && occasion == Occasion::Recheck => Some(news),
        _ => None,
    }
}

impl ReleaseState {
    /// Whether the release keeps its commit from having rolled out whole.
    pub(crate) fn is_unfinished(self) -> bool {
        !matches!(self, Self::RolledOut | Self::Deleted | Self::RolledBack | Self::Observed)
    }
}

/// Whether an attempt has ended so that another may get further with no news.
pub(crate) fn has_work_left(findings: &Findings) -> bool {
    match &findings.stage {
        Stage::Ended(Ending::Refused(_)) => true,
        Stage::Ended(Ending::Ran) => {
            findings.releases.values().any(|release| release.state.is_unfinished())
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::GitSource;

    #[test]
    fn a_new_commit_never_waits_and_only_a_person_has_a_failure_tried_again() {
        let goal = |commit: &str| Goal {
            commit: commit.to_owned(),
            spec: SyncSpec::of(GitSource::default()),
            is_trusted: true,
            is_paused: false,
            keys: String::new(),
        };
        let (ended, quiet) = (Stage::Ended(Ending::Ran), Signals::default());
        let (requested, outdated) =
            (Signals { is_requested: true, ..quiet }, Signals { is_outdated: true, ..quiet });
        for (stage, commit, signals, expected) in [
            (&Stage::RollingOut, "b", quiet, Some(Occasion::News(Retry::No))),
            (&Stage::Preparing, "b", requested, Some(Occasion::News(Retry::Yes))),
            (&Stage::RollingOut, "a", requested, None),
            (&Stage::RollingOut, "a", outdated, None),
            (&ended, "a", quiet, None),
            (&ended, "a", outdated, Some(Occasion::Recheck)),
            (&ended, "a", requested, Some(Occasion::News(Retry::Yes))),
        ] {
            assert_eq!(
                next((&goal("a"), Occasion::News(Retry::No), stage), &goal(commit), signals),
                expected
            );
        }
    }
}
