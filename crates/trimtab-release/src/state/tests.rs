use std::collections::BTreeMap;

use jiff::Timestamp;
use trimtab_object::conditions;
use trimtab_rollout::{
    api::{HeldLosses, Mode, ObjectCounts},
    identity::ApiScope,
    names::record,
};

use super::*;
use crate::status::{Cause, DataGuard, ObjectName};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// Something that is the case for a release with one revision of two objects.
#[derive(Clone, Copy, Debug)]
enum Fact {
    Completed,
    /// How many objects are present, in sync and ready.
    Counts(i32, i32, i32),
    Deployment(Progressing),
    Crash,
    SlowStart,
    GivenUp,
    HeldLoss,
    Pause,
    Unwatched,
}

fn revision(reason: Ready) -> RevisionStatus {
    RevisionStatus {
        name: "web-1".to_owned(),
        revision: 1,
        is_archived: false,
        is_serving: false,
        reason: reason.as_str().to_owned(),
        detail: "of the revision".to_owned(),
        created_at: None,
        completed_at: None,
        operation: None,
        rollback_of: None,
        rollback_to: None,
        message: None,
        source: None,
        applied_by: None,
        commit: None,
        failure: None,
        object_counts: None,
        phases: Vec::new(),
    }
}

fn cause(summary: &str, is_failure: bool) -> Cause {
    let object = ObjectName {
        api_version: "apps/v1".to_owned(),
        kind: "Deployment".to_owned(),
        namespace: None,
        name: "web".to_owned(),
    };
    let (text, summary) = (String::new(), summary.to_owned());
    Cause { object, text, log: None, is_lasting: false, is_failure, summary }
}

fn status(reason: Ready, facts: &[Fact]) -> Status {
    let mut status = Status {
        name: "web".to_owned(),
        scope: ApiScope::Cluster,
        namespace: None,
        service_account: None,
        mode: Mode::Enforce,
        revision: Some(1),
        serving_revision: None,
        paused: None,
        paused_objects: BTreeMap::new(),
        has_controller: false,
        as_of: None,
        conditions: Vec::new(),
        pending: Vec::new(),
        pending_count: 0,
        plan_hash: None,
        data_guard: DataGuard::On,
        held_losses: None,
        revisions: vec![revision(reason)],
        causes: Vec::new(),
        rolled_out_template: None,
        failed_template: None,
        template_to_undo: None,
    };
    for fact in facts {
        let revision = &mut status.revisions[0];
        match *fact {
            Fact::Completed => revision.completed_at = Some(conditions::time(NOW)),
            Fact::Counts(present, synced, ready) => {
                revision.object_counts =
                    Some(ObjectCounts { total: 2, present, synced, ready, not_checked: 0 });
            }
            Fact::Deployment(reason) => {
                conditions::set(&mut status.conditions, reason, "of the deployment", None, NOW);
            }
            Fact::Crash => status.causes.push(cause("crash", true)),
            Fact::SlowStart => status.causes.push(cause("probe", false)),
            Fact::GivenUp => revision.failure = Some("timed out".to_owned()),
            Fact::HeldLoss => {
                status.held_losses =
                    Some(HeldLosses { steps: vec!["the claim".to_owned()], ..Default::default() });
            }
            Fact::Pause => status.paused = Some("true".to_owned()),
            Fact::Unwatched => status.as_of = Some(conditions::time(NOW)),
        }
    }
    status
}

#[test]
fn each_situation_has_its_state_and_its_cause() {
    use Fact::*;
    let rolling = Deployment(Progressing::NewClusterObjectSetProgressing);
    let approval = Deployment(Progressing::AwaitingApproval);
    let (ready, unready) = (Ready::AllObjectsReady, Ready::ObjectsNotReady);
    for (reason, facts, state, cause) in [
        (ready, &[Completed][..], State::Ready, "of the revision"),
        (ready, &[Completed, Pause], State::Ready, "of the revision"),
        (unready, &[rolling], State::Progressing, "of the revision"),
        (unready, &[rolling, SlowStart], State::Progressing, "probe"),
        (unready, &[rolling, SlowStart, Crash], State::Stuck, "crash"),
        (unready, &[rolling, GivenUp], State::Stuck, "of the revision"),
        (unready, &[rolling, Pause], State::Paused, "of the revision"),
        (ready, &[Completed, rolling, Pause], State::Paused, "of the deployment"),
        (unready, &[rolling, HeldLoss, Crash], State::Stuck, "crash"),
        (Ready::DataLossHeld, &[rolling, HeldLoss, Crash], State::Stuck, "crash"),
        (Ready::DataLossHeld, &[rolling, HeldLoss, GivenUp], State::DataLossHeld, "the claim"),
        (ready, &[Completed, HeldLoss], State::DataLossHeld, "the claim"),
        (ready, &[Completed, approval], State::AwaitingApproval, "of the deployment"),
        (unready, &[Completed, approval, Crash], State::ObjectsNotReady, "crash"),
        (Ready::Pending, &[Completed, Counts(2, 1, 1)], State::Drifted, "of the revision"),
        (unready, &[Completed, Counts(2, 1, 0)], State::ObjectsNotReady, "of the revision"),
        (Ready::Pending, &[Completed, Counts(1, 1, 1)], State::ObjectsNotReady, "of the revision"),
        (Ready::CannotBeChecked, &[rolling, GivenUp], State::CannotBeChecked, "of the revision"),
        (ready, &[Completed, Unwatched], State::Stale, "it was Ready, but nothing checks it"),
        (unready, &[rolling, Unwatched, Crash], State::Stuck, "crash"),
        (Ready::ObjectsFailed, &[Unwatched], State::Stale, "it was ObjectsFailed"),
    ] {
        let found = status(reason, facts).assess();
        assert_eq!(found.state, state, "{reason:?} {facts:?}");
        assert!(found.cause.contains(cause), "{reason:?} {facts:?}: {}", found.cause);
    }
}

#[test]
fn a_revision_that_a_later_one_has_only_overtaken_has_not_failed() {
    let overtaken = format!("{}phase workloads", record::SUPERSEDED_WHILE);
    for (failure, state) in
        [(&*overtaken, RevisionState::Superseded), ("timed out", RevisionState::Failed)]
    {
        let revision =
            RevisionStatus { failure: Some(failure.to_owned()), ..revision(Ready::Archived) };
        assert_eq!(RevisionState::of(&revision, None), state);
    }
}
