//! What a call refuses or warns of when the controller that runs is older than itself.

use super::{
    Controller, Error, Flags, Listener, Progress, Session, intent::Intent,
    session::forgotten_account,
};
use crate::{input::Package, planner::Decision, records::Records, text::some_of};

const UPGRADE: &str = "Upgrade it first: trimtab install --image IMAGE";

pub(super) fn turns_guard_on(package: &Package) -> bool {
    package.settings.get("guardData").is_some_and(|it| *it == true)
}

pub(super) fn ignored_guard() -> String {
    format!(
        "the controller that runs is older than this command, and would ignore guardData. {UPGRADE}"
    )
}

pub(super) fn omitted_account(records: &Records, intent: &Intent) -> Option<String> {
    let is_rollback = intent.directive.as_ref().is_some_and(|it| it.rollback);
    forgotten_account(records)
        .filter(|_| intent.deployment.spec.template.spec.service_account.is_none() && !is_rollback)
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

    /// Warns of an account that has been left out, and of what an older controller would ignore.
    pub(super) fn check_source(
        &self,
        records: &Records,
        intent: &Intent,
        flags: &Flags,
        listen: Listener<'_>,
    ) {
        omitted_account(records, intent).inspect(|warning| listen(Progress::Warning(warning)));
        let needs_more = intent.source.bundles().next().is_some() || flags.no_hooks;
        if self.controller == Controller::Unguarding && needs_more && intent.has_work {
            listen(Progress::Warning(&format!(
                "the controller that runs is older than this command. It keeps no values or notes, runs no delete hooks, and ignores --no-hooks. {UPGRADE}"
            )));
        }
    }

    /// Refuses a flag that an older controller would ignore.
    pub(super) fn check_flags(&self, flags: &Flags) -> Result<(), Error> {
        if self.controller == Controller::Unguarding && flags.prune_first {
            return Err(Error::Refused(vec![format!(
                "the controller that runs is older than this command, and would ignore --prune-first. {UPGRADE}"
            )]));
        }
        Ok(())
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
