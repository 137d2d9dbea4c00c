//! What the records say about the failure of a rollout: its rules, its deadline, and its rollback.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use trimtab_object::delay::Delay;

use super::{Deployment, Records, SetRecord};
use crate::{
    api::{FailFast, FailureRules, GivenUp, OnFailure, Undoes, annotation},
    names::record,
};

impl SetRecord {
    /// The failed template that this revision was made to undo, if a driver made it for that.
    pub fn undoes(&self) -> Option<Undoes> {
        serde_json::from_str(annotation(&self.metadata, record::UNDOES)?).ok()
    }

    /// Whether this revision runs in place of the deployment's template, which was rolled back and
    /// which no command has applied since.
    pub fn stands_in_for(&self, deployment: &Deployment) -> bool {
        self.undoes().is_some_and(|undoes| {
            let directive = deployment.directive().map(|directive| directive.id);
            undoes.template_hash == deployment.hash
                && (directive.is_none() || directive == undoes.directive)
        })
    }
}

impl Records {
    pub fn failure_rules(&self, set: &SetRecord) -> FailureRules {
        // A rollback that fails is not rolled back in turn.
        let deployment = self.live_deployment().filter(|_| set.undoes().is_none());
        let Some(spec) = deployment.map(|deployment| &deployment.record.spec) else {
            return FailureRules::default();
        };
        let flags = self.directive(set).unwrap_or_default();
        let after = spec.fail_fast_after.as_ref().and_then(|text| text.length().ok());
        FailureRules {
            on_failure: flags.on_failure.or(spec.on_failure).unwrap_or_default(),
            fail_fast: flags.fail_fast.or(after.map(FailFast::After)).unwrap_or_default(),
        }
    }

    /// Whether a failure of `set` is followed by a rollback, if there is a revision to go back to.
    pub fn rolls_back(&self, set: &SetRecord) -> bool {
        self.failure_rules(set).on_failure == OnFailure::RollBack
    }

    /// The newest revision, if it undoes the template of this hash, and no command has applied that
    /// again.
    pub fn undoing(&self, template_hash: &str) -> Option<&Arc<SetRecord>> {
        self.current()
            .filter(|set| set.undoes().is_some_and(|undoes| undoes.template_hash == template_hash))
    }

    /// That the latest try at rolling `set` out has failed, if that is stored.
    pub fn given_up(&self, set: &SetRecord) -> Option<GivenUp> {
        let mark: GivenUp =
            serde_json::from_str(annotation(&set.metadata, record::GIVEN_UP)?).ok()?;
        let directive = self.directive(set).map(|directive| directive.id);
        (!set.is_completed() && (directive.is_none() || directive == mark.directive))
            .then_some(mark)
    }

    /// The revision that a failure of `set` goes back to: the last that completed before it, unless
    /// that has the same template.
    pub fn fallback(&self, set: &SetRecord) -> Option<&Arc<SetRecord>> {
        let mut earlier = self.sets.iter().filter(|other| other.spec.revision < set.spec.revision);
        earlier
            .rfind(|other| other.is_completed())
            .filter(|other| other.template_hash() != set.template_hash())
    }

    /// When `set` passes `progressDeadlineMinutes`. The time starts again after a hold, and with
    /// each command that tries the revision again.
    pub fn deadline(&self, set: &SetRecord) -> Option<Timestamp> {
        let minutes = self.live_deployment()?.record.spec.progress_deadline_minutes?;
        let resumed = set.status.as_ref().and_then(|status| Some(status.resumed_at.as_ref()?.0));
        let minute = SignedDuration::try_from(Delay::DeadlineMinute.length()).ok()?;
        resumed.or(set.created())?.saturating_add(minute.saturating_mul(minutes)).ok()
    }
}
