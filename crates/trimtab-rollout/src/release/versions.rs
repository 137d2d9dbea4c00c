//! What a call refuses or warns of when the controller that runs is older than itself.

use super::{Controller, Error, Listener, Progress, Session, intent::Intent};
use crate::{input::Package, planner::Decision, text::some_of};

const UPGRADE: &str = "Upgrade it first: trimtab install --image IMAGE";

pub(super) fn turns_guard_on(package: &Package) -> bool {
    package.settings.get("guardData").is_some_and(|it| *it == true)
}

pub(super) fn ignored_guard() -> String {
    format!(
        "the controller that runs is older than this command, and would ignore guardData. {UPGRADE}"
    )
}

impl Session {
    /// What the plan leaves alone, if the controller that will carry it out would not.
    pub(super) fn unspared(&self, decision: &Decision) -> Option<String> {
        (self.controller == Controller::Unguarding && !decision.notes.stepless.spared.is_empty()).then(|| {
            let objects = Vec::from_iter(std::collections::BTreeSet::from_iter(&decision.notes.stepless.spared));
            format!(
                "the controller that runs is older than this command, and would not leave alone: {}. {UPGRADE}",
                some_of(&objects)
            )
        })
    }

    /// Refuses a guard that would have no effect, and warns of one that may not.
    pub(super) fn check_guard(
        &self,
        package: &Package,
        intent: &Intent,
        listen: Listener<'_>,
    ) -> Result<(), Error> {
        match self.controller {
            _ if intent.deployment.spec.guard_data != Some(true) => {}
            Controller::Unguarding if turns_guard_on(package) => {
                return Err(Error::Refused(vec![ignored_guard()]));
            }
            Controller::Unguarding => listen(Progress::Warning(&ignored_guard())),
            Controller::Unknown => listen(Progress::Warning(
                "the controller's Lease cannot be read, so it is not known whether that controller knows guardData",
            )),
            Controller::Absent | Controller::Guarding => {}
        }
        Ok(())
    }
}
