//! When the resources of Argo CD and Flux let go of a release's objects.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trimtab_plan::Hold;
use trimtab_release::{Error, Predecessor, Preview};
use trimtab_rollout::{api::Mode, planner::why_held, records::Records};

use super::Part;

/// How a release takes the place of other tools. A stored format, in saved plans.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Succession {
    pub predecessors: Vec<Predecessor>,
    /// Those that had let go when it was planned.
    pub stopped: Vec<Predecessor>,
    /// What users should know of the letting go.
    pub warnings: Vec<String>,
    /// Whether they go on, since the release is in Observe mode.
    pub observes: bool,
    /// What needs `--allow-changes`.
    pub changes: Vec<String>,
    /// Why the release is refused.
    pub obstacles: Vec<String>,
}

impl Succession {
    /// Each predecessor comes with what would undo its letting go. `mode` is the one that the release is to have.
    pub fn new(
        found: Vec<(Predecessor, Option<String>)>,
        changes: Vec<String>,
        mode: Mode,
    ) -> Self {
        let (predecessors, obstacles): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let mut obstacles = Vec::from_iter(obstacles.into_iter().flatten());
        obstacles.extend(predecessors.first().filter(|_| mode == Mode::Approve).map(|first| {
            format!(
                "in Approve mode it would be approved only after {} has been stopped. Adopt it in Enforce mode, from a saved plan or by a sync in Approve mode",
                first.name
            )
        }));
        let observes = mode == Mode::Observe && !(predecessors.is_empty() && changes.is_empty());
        Self {
            predecessors,
            observes,
            changes,
            obstacles,
            stopped: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Those that a run stops.
    pub(super) fn due(&self) -> &[Predecessor] {
        if self.observes { &[] } else { &self.predecessors }
    }

    pub(crate) fn add_to(&self, preview: &mut Preview) {
        preview.adoption_changes.extend_from_slice(&self.changes);
        preview.warnings.extend_from_slice(&self.warnings);
        if self.observes {
            let going_on = self.predecessors.iter().map(|own| {
                format!("it only observes, so {} goes on managing its objects", own.name)
            });
            preview.warnings.extend(going_on.chain(self.obstacles.iter().cloned()));
        } else {
            preview.problems.extend_from_slice(&self.obstacles);
        }
    }
}

impl Part {
    /// Whether another tool goes on managing its objects.
    pub fn observes_beside(&self) -> bool {
        self.succession().is_some_and(|succession| succession.observes)
    }

    /// Fails if the release, which has these records at its turn, would not take what a predecessor lets go.
    pub fn permit_letting_go(&self, records: &Records, now: Timestamp) -> Result<(), Error> {
        if let Some(why) = self.precondition().difference(records) {
            return Err(Error::Stale(vec![why]));
        }
        match records.pauses().release.holds_at(now) {
            true => Err(Error::Held {
                hold: Hold::Paused,
                why: why_held(&self.release, &Hold::Paused, records),
            }),
            false => Ok(()),
        }
    }
}
