//! What a resource's children need, and whether they are ready. It does no I/O, and reads no clock.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use trimtab_object::{
    catalog::Served,
    controls::DeletionPolicy,
    digest::Digest,
    json::Fields,
    key::Key,
    kinds::Health,
    live::{Damage, SyncState, Verdict},
    manifest::Manifest,
    repairs::Repairs,
};
use trimtab_plan::{Action, Hold, StepId};

use super::{
    OWNER,
    custody::Stay,
    once::{ONCE_FOR, Progress, Run},
    survey::Keeping,
};
use crate::operator::permit::Permit;

/// A child that is wanted, or one that is left over.
pub(super) struct Subject {
    pub(super) key: Key,
    /// For a child that is left over, this has only the kind and the name.
    pub(super) manifest: Arc<Manifest>,
    /// The same, before the operator's marks were added.
    pub(super) plain: Arc<Manifest>,
    pub(super) served: Served,
    pub(super) live: Option<Live>,
    pub(super) keeping: Keeping,
    /// Whether it is to have an owner reference.
    pub(super) is_collected: bool,
    pub(super) run: Option<Run>,
}

pub(super) struct Live {
    pub(super) object: Value,
    pub(super) verdict: Verdict,
    pub(super) is_ours: bool,
    /// Whether a watch reports every change to its verdict.
    pub(super) is_followed: bool,
    /// Whether the garbage collector would delete it along with the resource.
    pub(super) has_reference: bool,
    /// Whether that reference names another API version, which the collector cannot follow once it is no longer served.
    pub(super) has_old_reference: bool,
}

/// How the latest writes of one child went. None of it is stored.
#[derive(Clone, Default)]
pub(super) struct Writes {
    pub(super) repairs: Repairs,
    /// The uid and the manifest of an update that changes an immutable field.
    pub(super) immutable: Option<(String, Digest)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Create,
    Update,
    /// Delete it, so that it can be made again.
    Replace,
    Delete,
    /// Stop managing it, and leave it running.
    Keep,
    /// Remove its owner reference, and go on managing it.
    Release,
}

impl Verb {
    /// To keep a child is to prune it, so the same policies forbid both.
    pub(super) fn action(self) -> Action {
        match self {
            Self::Create => Action::Create,
            Self::Update | Self::Release => Action::Update,
            Self::Replace | Self::Delete | Self::Keep => Action::Delete,
        }
    }

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Replace => "replace",
            Self::Keep => "keep",
            other => other.action().as_str(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Change {
    pub(super) verb: Verb,
    /// What the change undoes, if it may be a repair.
    pub(super) repair: Option<Damage>,
    pub(super) hold: Option<Hold>,
}

impl From<Verb> for Change {
    fn from(verb: Verb) -> Self {
        Self { verb, repair: None, hold: None }
    }
}

/// What keeps a child from counting as ready, from the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blocker {
    Unwritten,
    NotReady,
    Failed,
    Collision,
}

#[derive(Debug, Default)]
pub(super) struct Finding {
    pub(super) change: Option<Change>,
    pub(super) obstacle: Option<(Blocker, String)>,
    /// When the passing of time alone changes the finding.
    pub(super) changes_at: Option<Timestamp>,
}

impl Finding {
    fn blocked(blocker: Blocker, why: impl Into<String>) -> Self {
        Self { obstacle: Some((blocker, why.into())), ..Self::default() }
    }

    fn wanting(change: impl Into<Change>, why: impl Into<String>) -> Self {
        Self { change: Some(change.into()), ..Self::blocked(Blocker::Unwritten, why) }
    }

    pub(super) fn blocker(&self) -> Option<Blocker> {
        self.obstacle.as_ref().map(|(blocker, _)| *blocker)
    }
}

impl Subject {
    pub(super) fn may_replace(&self) -> bool {
        let (controls, rules) = (&self.manifest.controls, self.manifest.rules);
        // A Job that could not be replaced would never run again.
        let is_marked = self.keeping.stay == Some(Stay::Marked);
        controls.replace && (!is_marked || self.manifest.runs_once && rules.ending.is_some())
    }

    /// Whether the garbage collector would delete it, and must not.
    pub(super) fn needs_release(&self) -> bool {
        let is_exposed = |live: &Live| live.has_reference && live.verdict.terminating.is_none();
        !self.is_collected && self.live.as_ref().is_some_and(is_exposed)
    }

    /// Whether the garbage collector alone would not do with it what a deletion of the resource should.
    pub(super) fn needs_finalizer(&self, permit: Permit) -> bool {
        let must_go = self.keeping.stay.is_none() && permit.may_remove();
        let is_collected = match &self.live {
            Some(live) if !live.is_ours => return false,
            Some(live) if live.has_old_reference && must_go => false,
            Some(live) => live.has_reference,
            None if !must_go || permit.is_paused => return false,
            None => self.is_collected,
        };
        must_go != is_collected || must_go && permit.is_paused
    }

    /// What a wanted child needs. `owner` is the value of its [`OWNER`] label.
    pub(super) fn assess(&self, owner: &str, writes: &Writes, now: Timestamp) -> Finding {
        let repair = |verb, damage| Change { verb, repair: Some(damage), hold: None };
        let manifest = &self.manifest;
        let progress = self.run.as_ref().map_or(Progress::Open, |run| run.progress);
        let finding = match &self.live {
            // It has run before its author gave it a key, and must not pass for a run of the next key.
            Some(Live { object, verdict, is_ours: true, .. })
                if progress == Progress::Completed
                    && object.annotation(ONCE_FOR).is_none()
                    && verdict.digest == Some(manifest.digest) =>
            {
                Finding { change: Some(Verb::Update.into()), ..Finding::default() }
            }
            _ if progress == Progress::Completed => Finding::default(),
            None => {
                Finding::wanting(repair(Verb::Create, Damage::Deleted), "it does not exist yet")
            }
            Some(Live { verdict: Verdict { terminating: Some(why), .. }, .. }) => {
                let hold = Some(Hold::Waiting("the old one to go".into()));
                let change = Some(Change { hold, ..Verb::Create.into() });
                Finding { change, ..Finding::blocked(Blocker::NotReady, why) }
            }
            Some(live) if !live.is_ours => self.assess_foreign(&live.verdict, owner, now),
            Some(Live { verdict, .. }) => match verdict.sync(manifest, owner) {
                _ if progress == Progress::Busy => Finding::blocked(
                    Blocker::NotReady,
                    "an earlier run is at work, and is left to end",
                ),
                _ if progress == Progress::Superseded => {
                    Finding::wanting(Verb::Replace, "it has not run for its new key yet")
                }
                _ if verdict.release.as_deref() != Some(owner) => Finding::wanting(
                    repair(Verb::Update, Damage::Unmarked),
                    "it has lost its labels",
                ),
                SyncState::Same => self.health(verdict, now),
                SyncState::Drifted(_) if manifest.runs_once => self.health(verdict, now),
                _ if self.may_replace()
                    && writes.immutable == Some((verdict.uid.clone(), manifest.digest)) =>
                {
                    Finding::wanting(Verb::Replace, "it has not been replaced yet")
                }
                SyncState::Drifted(drift) => Finding::wanting(
                    repair(Verb::Update, Damage::Drifted(drift.clone())),
                    drift.to_string(),
                ),
                SyncState::Outdated | SyncState::Unjudged => {
                    Finding::wanting(Verb::Update, "it has not been updated yet")
                }
            },
        };
        match manifest.controls.policy.allows(Action::Update) {
            true => slow_down(finding, manifest.digest, &writes.repairs, now),
            // A child that is only observed never keeps the resource from being ready.
            false => Finding { obstacle: None, ..finding },
        }
    }

    fn assess_foreign(&self, verdict: &Verdict, owner: &str, now: Timestamp) -> Finding {
        let why = match (&verdict.controller, &verdict.release) {
            _ if self.manifest.controls.shared => return self.health(verdict, now),
            (Some(controller), _) => format!("it exists, and {controller} controls it"),
            (_, Some(_)) => "it exists, and is the child of another resource".to_owned(),
            _ => format!(
                "it exists, and is not this resource's. To hand it over, label it {OWNER}={owner}"
            ),
        };
        Finding::blocked(Blocker::Collision, why)
    }

    fn health(&self, verdict: &Verdict, now: Timestamp) -> Finding {
        let (health, changes_at) = verdict.readiness.at(now);
        let finding = match health {
            _ if !self.manifest.controls.wait => Finding::default(),
            Health::Ready(_) => Finding::default(),
            Health::Changing(why) | Health::Down(why) => Finding::blocked(Blocker::NotReady, why),
            Health::Failed(why) => Finding::blocked(Blocker::Failed, why),
        };
        Finding { changes_at, ..finding }
    }

    /// What to do with a child that is no longer wanted. Under `DeletionPolicy::Orphan`, every
    /// child stays. While its resource lives, one that holds data is pruned behind the data guard.
    pub(super) fn removal(&self, deletion: DeletionPolicy, is_teardown: bool) -> Option<Verb> {
        self.live.as_ref().filter(|live| live.is_ours && live.verdict.terminating.is_none())?;
        Some(match self.keeping.stay {
            _ if deletion != DeletionPolicy::Delete => Verb::Keep,
            None => Verb::Delete,
            Some(Stay::Data) if !is_teardown => Verb::Delete,
            Some(_) => Verb::Keep,
        })
    }
}

/// Holds a repair if the same repair has been undone again and again.
fn slow_down(mut finding: Finding, digest: Digest, repairs: &Repairs, now: Timestamp) -> Finding {
    let Some(Change { repair: Some(damage), hold, .. }) = &mut finding.change else {
        return finding;
    };
    if let Some(until) = repairs.delayed_until(digest, damage).filter(|until| now < *until) {
        *hold = Some(Hold::Waiting("the back-off after recurring drift".into()));
        let why = format!(
            "{damage} after each repair, so repairs are slowed. If a field is not this controller's to set, list it in trimtab.dev/ignore-fields"
        );
        finding.obstacle = Some((Blocker::NotReady, why));
        finding.changes_at = Some(until);
    }
    finding
}

pub(super) fn awaiting(child: &Key) -> Hold {
    Hold::Waiting(format!("{child} to be ready").into())
}

/// What a step that comes after a child has to do about it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Dependency {
    Met,
    /// The child is ready as soon as its own step has run.
    OnItsStep,
    Waiting(Hold),
}

impl Dependency {
    pub(super) fn on(child: &Subject, finding: &Finding) -> Self {
        let is_written_whole =
            finding.change.as_ref().is_some_and(|change| change.verb != Verb::Replace);
        match finding.blocker() {
            None => Self::Met,
            Some(Blocker::Unwritten)
                if is_written_whole && child.manifest.rules.readiness.is_none() =>
            {
                Self::OnItsStep
            }
            Some(_) => Self::Waiting(awaiting(&child.key)),
        }
    }

    /// Takes out of `after` what the plan need not order. Returns the first hold.
    pub(super) fn resolve(after: &mut Vec<StepId>, on: impl Fn(&StepId) -> Self) -> Option<Hold> {
        let mut first = None;
        after.retain(|id| match on(id) {
            Self::OnItsStep => true,
            Self::Met => false,
            Self::Waiting(hold) => {
                first.get_or_insert(hold);
                false
            }
        });
        first
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use trimtab_object::{
        json::map_at,
        live::{Owner, Target, judge},
        names::mark,
    };

    use super::*;

    /// A ConfigMap with these annotations. `edit` changes the live one, which starts out in sync.
    fn subject(annotations: Value, edit: fn(&mut Value)) -> Subject {
        let metadata = json!({"name": "a", "annotations": annotations});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "1"}});
        let manifest = Arc::new(Manifest::new(object, &mut Vec::new()).unwrap());
        let mut object = manifest.object(None);
        let held = json!({"f:data": {"f:a": {}}, "f:metadata": {"f:annotations": {}}});
        object["metadata"]["managedFields"] =
            json!([{"manager": "us", "operation": "Apply", "fieldsV1": held}]);
        object["metadata"]["labels"] = json!({OWNER: "o"});
        map_at(&mut object, &["metadata", "annotations"])
            .insert(mark::DIGEST.into(), manifest.digest.to_string().into());
        edit(&mut object);
        let served = Served {
            kind: manifest.kind.clone(),
            plural: "configmaps".into(),
            short_names: Vec::new(),
            namespaced: true,
            versions: vec!["v1".into()],
            has_status: false,
            has_scale: false,
        };
        let owner = Owner { label: OWNER, name: "o", field_manager: "us" };
        let targets = [Target { manifest: &manifest, checks: None }];
        let verdict = judge(&object, false, &targets, &served, owner, Timestamp::UNIX_EPOCH);
        let is_ours = verdict.release.as_deref() == Some("o");
        let live = Live {
            object,
            verdict,
            is_ours,
            is_followed: is_ours,
            has_reference: is_ours,
            has_old_reference: false,
        };
        let live = Some(live).filter(|live| !live.object.is_null());
        let (key, keeping) =
            (Key::new(served.kind.clone(), None, "a"), Keeping { stay: None, is_guarded: true });
        Subject {
            key,
            plain: Arc::clone(&manifest),
            manifest,
            served,
            live,
            keeping,
            is_collected: true,
            run: None,
        }
    }

    fn drift(live: &mut Value) {
        live["metadata"]["managedFields"][0]["fieldsV1"]["f:data"] = json!({"f:b": {}});
    }

    #[test]
    fn each_state_of_a_child_gives_its_write_and_its_obstacle() {
        use Blocker::*;
        use Verb::*;
        let (none, shared) = (json!({}), json!({"trimtab.dev/shared": "true"}));
        let observed = json!({"trimtab.dev/management-policy": "observe"});
        let unlabel: fn(&mut Value) =
            |live| live["metadata"]["labels"].take().as_null().unwrap_or(());
        let cases: [(_, fn(&mut Value), _, _); 8] = [
            (&none, |_| {}, None, None),
            (&none, |live| drop(live.take()), Some(Create), Some(Unwritten)),
            (&none, drift, Some(Update), Some(Unwritten)),
            (
                &none,
                |live| live["metadata"]["annotations"] = json!({}),
                Some(Update),
                Some(Unwritten),
            ),
            (
                &none,
                |live| live["metadata"]["deletionTimestamp"] = "now".into(),
                Some(Create),
                Some(NotReady),
            ),
            (&none, unlabel, None, Some(Collision)),
            (&shared, unlabel, None, None),
            (&observed, drift, Some(Update), None),
        ];
        for (row, (annotations, edit, verb, blocker)) in cases.into_iter().enumerate() {
            let finding = subject(annotations.clone(), edit).assess(
                "o",
                &Writes::default(),
                Timestamp::UNIX_EPOCH,
            );
            assert_eq!(
                (finding.change.as_ref().map(|change| change.verb), finding.blocker()),
                (verb, blocker),
                "row {row}"
            );
        }
    }

    #[test]
    fn drift_that_keeps_coming_back_is_repaired_ever_more_slowly() {
        let (drifted, repaired) = (subject(json!({}), drift), subject(json!({}), |_| {}));
        let (mut writes, mut repairs) = (Writes::default(), 0);
        for second in 0..600 {
            let now = Timestamp::from_second(second).unwrap();
            let change = drifted.assess("o", &writes, now).change.unwrap();
            if change.hold.is_none() {
                let verdict = &repaired.live.as_ref().unwrap().verdict;
                writes.repairs.wrote(verdict, change.repair, drifted.manifest.digest, now, 0.0);
                repairs += 1;
            }
        }
        assert_eq!(repairs, 13);
    }
}
