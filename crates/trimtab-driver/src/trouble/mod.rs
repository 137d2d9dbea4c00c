//! Why objects are not ready, and when that has lasted too long. Commands report it, and the
//! controller goes by it for `failFastAfter`.

pub mod evidence;

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;
use trimtab_object::{delay::Delay, kinds::causes::Outlook};
use trimtab_rollout::api::FailFast;

use self::evidence::Finding;

/// How many objects one of the regular looks takes. The others have their turn in the next.
pub const OBJECTS_PER_LOOK: usize = 8;

/// How long the new Pods of one object have had a problem. It is pure.
pub struct Clocks {
    pub looked_at: Instant,
    /// By the uid of each new Pod with a problem: since when it has had one, and its latest outlook.
    /// Each Pod has its own time, since those of a healthy rolling update are slow one after another.
    troubled: HashMap<String, (Instant, Outlook)>,
}

fn time_allowed(fail_fast: FailFast, outlook: Outlook) -> Option<Duration> {
    match (outlook, fail_fast) {
        (Outlook::Hopeless, _) => Some(Duration::ZERO),
        (Outlook::Open, _) | (_, FailFast::Off) => None,
        (_, FailFast::After(time)) => Some(time),
        (Outlook::Poor, FailFast::ByOutlook) => Some(Delay::PoorOutlook.length()),
        (Outlook::MayPass, FailFast::ByOutlook) => Some(Delay::PassingProblem.length()),
    }
}

impl Clocks {
    pub fn new(now: Instant) -> Self {
        Self { looked_at: now, troubled: HashMap::new() }
    }

    /// Takes in what a look has found. The clock of a Pod that is not among `findings` is dropped.
    pub fn take(&mut self, findings: &[Finding], now: Instant) {
        self.looked_at = now;
        let counted = findings
            .iter()
            .filter(|finding| finding.is_new && finding.problem.outlook != Outlook::Open);
        let earlier = std::mem::take(&mut self.troubled);
        self.troubled.extend(counted.map(|finding| {
            let since = earlier.get(finding.pod_uid()).map_or(now, |(since, _)| *since);
            (finding.pod_uid().to_owned(), (since, finding.problem.outlook))
        }));
    }

    /// The outlook of a problem that had lasted too long at the last look, and the time that it was
    /// allowed.
    pub fn overdue(&self, fail_fast: FailFast) -> Option<(Outlook, Duration)> {
        let overdue = self.troubled.values().filter_map(|&(since, outlook)| {
            let time = time_allowed(fail_fast, outlook)?;
            (self.looked_at - since >= time).then_some((outlook, time))
        });
        overdue.max()
    }
}
