//! What is kept of an object from one look to the next, and when a call gives up on it. It is pure.

use std::time::Duration;

use tokio::time::Instant;
use trimtab_driver::trouble::{
    Clocks,
    evidence::{Evidence, Finding},
};
use trimtab_object::{
    json::Fields,
    kinds::causes::{Outlook, Template, Trouble},
};

use crate::status::{Cause, ObjectName};

/// The least time before one problem of one Pod is reported again.
const QUIET: Duration = Duration::from_secs(60);

/// The finding that is reported, and what has been added to it.
pub(super) struct ReportedFinding {
    pub(super) finding: Finding,
    /// The problem's output with Secret values masked, or why it is not shown.
    pub(super) output: Option<String>,
    pub(super) log: Option<String>,
    pub(super) advice: Option<String>,
    /// Whether `output`, `log` and `advice` belong to this very finding, and not to an earlier one.
    pub(super) is_complete: bool,
    /// What the user was last told of it, and when.
    told: Option<(Cause, Instant)>,
}

impl ReportedFinding {
    /// A sort key that puts the most telling finding first.
    pub(super) fn order(&self, object: &ObjectName) -> impl Ord + use<> {
        (std::cmp::Reverse(self.finding.rank()), object.to_string())
    }

    pub(super) fn needs_more(&self) -> bool {
        let Finding { problem, lacks, .. } = &self.finding;
        !self.is_complete && (problem.output.is_some() || problem.log.is_some() || lacks.is_some())
    }

    /// The cause, unless the user has been told much the same.
    pub(super) fn news(&mut self, object: &ObjectName, now: Instant) -> Option<Cause> {
        let cause = self.cause(object);
        // What a node reports changes a little with each restart, and each try to pull.
        let changes_often = self.finding.pod.is_some() && self.finding.lacks.is_none();
        let is_news = self.told.as_ref().is_none_or(|(old, at)| {
            old.log.is_none() && cause.log.is_some()
                || old.text != cause.text && (!changes_often || now - *at >= QUIET)
        });
        is_news.then(|| self.told.insert((cause, now)).0.clone())
    }

    pub(super) fn cause(&self, object: &ObjectName) -> Cause {
        let Finding { problem, pod, template, is_new, .. } = &self.finding;
        let pod =
            pod.as_ref().filter(|_| object.kind != "Pod").map(|pod| pod.text("metadata.name"));
        let summary = match (pod, template) {
            (None, _) => problem.summary.clone(),
            (Some(pod), Template::Earlier) => format!("old Pod {pod}: {}", problem.summary),
            (Some(pod), _) => format!("Pod {pod}: {}", problem.summary),
        };
        let output = self.output.iter().map(|output| format!(": {output}")).collect::<String>();
        let advice = self.advice.iter().map(|advice| format!(". {advice}")).collect::<String>();
        let told = format!("{summary}{output}");
        Cause {
            object: object.clone(),
            text: if advice.is_empty() {
                told
            } else {
                format!("{}{advice}", told.trim_end_matches('.'))
            },
            log: self.log.clone(),
            is_lasting: *is_new && problem.outlook == Outlook::Hopeless,
            is_failure: *template != Template::Earlier && problem.outlook >= Outlook::Poor,
            summary,
        }
    }
}

pub(super) struct TrackedObject {
    pub(super) clocks: Clocks,
    pub(super) shown: Option<ReportedFinding>,
}

impl TrackedObject {
    pub(super) fn new(now: Instant) -> Self {
        Self { clocks: Clocks::new(now), shown: None }
    }

    pub(super) fn take(&mut self, evidence: Evidence, now: Instant) {
        let (findings, has_ended) = match evidence {
            Evidence::Findings(findings) => (findings, false),
            Evidence::Ended(findings) => (findings, true),
            Evidence::Unreadable => (Vec::new(), true),
        };
        self.clocks.take(&findings, now);
        let best = findings.into_iter().rev().max_by_key(Finding::rank);
        let Some(old) = self.shown.take() else {
            self.shown = best.map(ReportedFinding::from);
            return;
        };
        self.shown = match best {
            None => Some(old).filter(|_| has_ended),
            Some(new) if has_ended && new.pod.is_none() && old.finding.pod.is_some() => Some(old),
            Some(new) if new.pod_uid() != old.finding.pod_uid() => Some(new.into()),
            Some(new)
                if new.problem.trouble == Trouble::Restart && old.finding.rank() > new.rank() =>
            {
                Some(old)
            }
            Some(new) if new.problem.trouble != old.finding.problem.trouble => Some(new.into()),
            // The log of a container that still runs goes on growing.
            Some(new) => {
                let is_same =
                    new.problem == old.finding.problem && new.problem.trouble != Trouble::Probe;
                Some(ReportedFinding {
                    is_complete: old.is_complete && is_same,
                    finding: new,
                    ..old
                })
            }
        };
    }
}

impl From<Finding> for ReportedFinding {
    fn from(finding: Finding) -> Self {
        Self { finding, output: None, log: None, advice: None, is_complete: false, told: None }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use trimtab_object::kinds::causes::Problem;
    use trimtab_rollout::api::FailFast;

    use super::*;

    fn finding(pod: &str, trouble: Trouble, outlook: Outlook) -> Finding {
        Finding {
            problem: Problem { trouble, outlook, summary: String::new(), output: None, log: None },
            pod: Some(json!({"metadata": {"uid": pod}}).into()),
            template: Template::Current,
            is_new: true,
            lacks: None,
        }
    }

    /// The second at which a call gives up, if it looks once a second for two minutes.
    fn gives_up(fail_fast: FailFast, at: impl Fn(u64) -> Option<Finding>) -> Option<u64> {
        let start = Instant::now();
        let mut tracked = TrackedObject::new(start);
        (0..120).find(|&second| {
            let now = start + Duration::from_secs(second);
            tracked.take(Evidence::Findings(Vec::from_iter(at(second))), now);
            tracked.clocks.overdue(fail_fast).is_some()
        })
    }

    #[test]
    fn a_call_gives_up_after_the_time_that_the_outlook_deserves() {
        let minute = FailFast::After(Duration::from_secs(60));
        for (fail_fast, outlook, expected) in [
            (FailFast::ByOutlook, Outlook::Poor, Some(15)),
            (FailFast::ByOutlook, Outlook::MayPass, Some(30)),
            (FailFast::ByOutlook, Outlook::Open, None),
            (minute, Outlook::Poor, Some(60)),
            (minute, Outlook::Open, None),
            (FailFast::Off, Outlook::Poor, None),
            (FailFast::Off, Outlook::Hopeless, Some(0)),
        ] {
            let found = gives_up(fail_fast, |_| Some(finding("a", Trouble::Exit, outlook)));
            assert_eq!(found, expected, "{fail_fast:?} {outlook:?}");
        }
    }

    #[test]
    fn only_one_new_pods_unbroken_time_counts() {
        let crash = |pod: &str| finding(pod, Trouble::Exit, Outlook::Poor);
        let gives_up = |at: &dyn Fn(u64) -> Option<Finding>| gives_up(FailFast::ByOutlook, at);
        assert_eq!(gives_up(&|second| Some(crash(&(second / 10).to_string()))), None);
        assert_eq!(gives_up(&|second| (second != 10).then(|| crash("a"))), Some(26));
        assert_eq!(gives_up(&|_| Some(Finding { is_new: false, ..crash("a") })), None);
    }

    #[test]
    fn a_crash_is_remembered_while_the_kubelet_forgets_it_and_after_its_job_has_gone() {
        let now = Instant::now();
        let mut tracked = TrackedObject::new(now);
        let mut after = |evidence| {
            tracked.take(evidence, now);
            tracked.shown.as_ref().map(|shown| shown.finding.problem.trouble)
        };
        let one = |trouble| Evidence::Findings(vec![finding("a", trouble, Outlook::Poor)]);
        assert_eq!(after(one(Trouble::OutOfMemory)), Some(Trouble::OutOfMemory));
        assert_eq!(after(one(Trouble::Restart)), Some(Trouble::OutOfMemory));
        assert_eq!(after(Evidence::Unreadable), Some(Trouble::OutOfMemory));
        assert_eq!(after(Evidence::Ended(Vec::new())), Some(Trouble::OutOfMemory));
        assert_eq!(after(one(Trouble::Probe)), Some(Trouble::Probe));
        assert_eq!(after(Evidence::Findings(Vec::new())), None);
    }
}
