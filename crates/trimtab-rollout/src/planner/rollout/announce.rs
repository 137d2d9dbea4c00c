//! Recording that a Job is about to be created, if it deletes itself once it has ended.
//!
//! Without that record, such a Job could run twice:
//!
//! 1. A driver creates the Job, and is killed before it stores that the Job has started.
//! 2. The Job ends, and `ttlSecondsAfterFinished` has it deleted.
//! 3. The next driver finds no Job and no record, and creates it again.
//!
//! So a driver first stores an announcement in its own name, and only that driver creates the Job.
//! Another that finds the announcement and no Job cannot tell whether it has run, and says so.

use jiff::Timestamp;
use trimtab_object::{delay::Delay, manifest::Occasion};
use trimtab_plan::{Action, Hold};

use super::{Purpose, RevisionPass};
use crate::{
    api::{Run, RunOutcome},
    content::Item,
    knowledge::{Fault, FaultKind, Seen},
    planner::{
        finding::{Finding, Place},
        verb::Verb,
    },
};

const WITHDRAWN: &str = "not created yet";
const UNKNOWN: &str = "it is unknown whether it has run: trimtab was cut off while creating it, \
                       and it deletes itself once it has ended";

/// An announcement, which is stored as the message of a run that is `Started`. Any uid in that run
/// is then an earlier run's. It is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Announcement {
    Made {
        driver: u64,
        at: Timestamp,
    },
    /// The driver that made the announcement knows that it has created nothing.
    Withdrawn,
}

impl Announcement {
    pub(super) fn of(run: &Run) -> Option<Self> {
        if run.outcome != RunOutcome::Started {
            return None;
        } else if run.message == WITHDRAWN {
            return Some(Self::Withdrawn);
        }
        let (driver, at) = run.message.strip_prefix("announced by ")?.split_once(" at ")?;
        Some(Self::Made { driver: u64::from_str_radix(driver, 16).ok()?, at: at.parse().ok()? })
    }

    fn message(self) -> String {
        match self {
            Self::Made { driver, at } => format!("announced by {driver:x} at {at:.0}"),
            Self::Withdrawn => WITHDRAWN.to_owned(),
        }
    }
}

pub(super) fn deletes_itself(item: &Item) -> bool {
    item.manifest.runs_once && item.manifest.rules.deletes_itself(&item.object())
}

/// Whether a create that has failed may have been carried out, as when its reply was lost. A full
/// quota and a webhook that is down are transient faults too, but with those the server has said
/// that it created nothing.
fn may_have_succeeded(fault: &Fault) -> bool {
    let is_refusal =
        ["is forbidden", "failed calling webhook"].iter().any(|sign| fault.message.contains(sign));
    fault.kind == FaultKind::Transient && !is_refusal
}

impl RevisionPass<'_> {
    /// Holds the create that `finding` wants until its announcement is stored. `hold` is what else
    /// keeps the item from being written.
    pub(super) fn announce(
        &mut self,
        item: &Item,
        place: Place<'_>,
        mut finding: Finding,
        hold: Option<&Hold>,
    ) -> Finding {
        let release = self.release;
        // The outcome of a test is not stored, and no other driver goes on with it.
        let is_stored = self.purpose != Purpose::Hooks(Occasion::Test);
        let is_meant = |verb| verb == Verb::Create && is_stored && deletes_itself(item);
        let Some(want) = finding.want.as_mut().filter(|want| is_meant(want.verb)) else {
            return finding;
        };
        let is_due = hold.or(want.hold.as_ref()).or(release.closed.as_ref()).is_none()
            && item.manifest.controls.policy.allows(Action::Create);
        let failure = release.live.write_failure(&item.key, item.manifest.digest);
        let is_in_doubt = failure.is_some_and(|failure| may_have_succeeded(&failure.fault));
        let news = match self.known_run(item, place).as_ref().and_then(Announcement::of) {
            Some(Announcement::Made { driver, .. })
                if driver == release.live.driver && !is_in_doubt =>
            {
                if is_due {
                    return finding;
                }
                Announcement::Withdrawn
            }
            _ if !is_due => return finding,
            // The announcement is so recent that a watch would still show the Job, had it been
            // created. The age is absolute, since two drivers' clocks may differ either way.
            Some(Announcement::Made { driver, at })
                if at.duration_since(release.now).unsigned_abs() < Delay::AnnouncedJob.length() =>
            {
                if driver != release.live.driver {
                    self.notes.wake_at(at.saturating_add(Delay::AnnouncedJob.length()).ok());
                    want.hold =
                        Some(Hold::Waiting("the driver that was about to create it".into()));
                }
                return finding;
            }
            Some(Announcement::Made { .. }) => {
                return match release.live.seen(&item.key) {
                    Seen::Absent(_) => self.end(item, place, None, Err(UNKNOWN.to_owned())),
                    _ => self.unread(item),
                };
            }
            Some(Announcement::Withdrawn) | None => {
                want.hold = Some(Hold::Waiting("its start to be recorded".into()));
                Announcement::Made { driver: release.live.driver, at: release.now }
            }
        };
        let run = self.run(item, place, RunOutcome::Started, None);
        self.note_run(Run { message: news.message(), ..run });
        finding
    }
}
