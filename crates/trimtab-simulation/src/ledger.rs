//! The promise that no data is lost: whatever held data before a step still holds it afterwards,
//! unless that very loss was allowed.
//!
//! This shares no code with the guard. It reads what the simulated server has destroyed, and keeps
//! its own account of what people were shown and have allowed.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;
use trimtab_object::json::Fields;
use trimtab_rollout::{
    planner::{Change, Decision, Verb},
    records::{Records, SetRecord},
};

use crate::{
    checks::{Broken, ensure, is_listed},
    objects::{CONFIGS, SPACE},
    server::{KEEP, Server},
};

/// Something that cannot be made again from a manifest: an object, or one field of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Datum {
    name: String,
    uid: String,
    field: Option<String>,
}

fn data(server: &Server, object: &Value) -> BTreeSet<Datum> {
    let is_owned = !object.items("metadata.ownerReferences").is_empty();
    let datum = |field| Datum {
        name: object.text("metadata.name").to_owned(),
        uid: object.text("metadata.uid").to_owned(),
        field,
    };
    let is_theirs =
        server.was_made_by_a_stranger(object) && object.annotation("trimtab.dev/digest").is_none();
    // A Namespace or a CRD counts for what is in it. An operator makes its ConfigMaps again.
    let holds_data = object["kind"] == "PersistentVolumeClaim";
    let is_theirs = is_theirs && !is_owned;
    let fields = match object.text("kind") {
        "Widget" if is_theirs => &object["spec"],
        "Secret" if is_theirs => &object["data"],
        _ => &Value::Null,
    };
    let fields = fields.as_object().into_iter().flatten().map(|(key, _)| Some(key.clone()));
    // Deleting a Secret loses no more than its values do.
    let is_whole = holds_data || is_theirs && object["kind"] != "Secret";
    fields.chain(is_whole.then_some(None)).map(datum).collect()
}

/// Whether `datum` is as it was, now that `before` has become `after`.
fn survives(datum: &Datum, before: &Value, after: Option<&Value>) -> bool {
    let is_same = |after: &Value, field| {
        ["spec", "data"].iter().all(|part| after[part][field] == before[part][field])
    };
    after.is_some_and(|after| datum.field.as_ref().is_none_or(|field| is_same(after, field)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operation {
    Rollout(i64),
    Teardown,
}

impl Operation {
    /// The operation that is under way, or about to be.
    pub(crate) fn of(records: &Records) -> Self {
        let runs = |set: &&Arc<SetRecord>| records.deployment.is_some() || set.owner().is_none();
        match records.newest().filter(runs) {
            _ if records.lacks_revision() => {
                Self::Rollout(records.sets.last().map_or(1, |set| set.spec.revision + 1))
            }
            Some(newest) => Self::Rollout(newest.spec.revision),
            None => Self::Teardown,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Means {
    Flag,
    Hash,
    /// A loss's id, which holds in every operation.
    Id,
}

/// Someone has read `shown`, and has allowed it.
#[derive(Clone)]
pub(crate) struct Grant {
    operation: Operation,
    means: Means,
    shown: Vec<String>,
    /// All the data that existed when the grant was given.
    data: BTreeSet<Datum>,
}

impl Grant {
    pub(crate) fn new(
        server: &Server,
        operation: Operation,
        means: Means,
        shown: Vec<String>,
    ) -> Self {
        Self {
            operation,
            means,
            shown,
            data: server.objects.values().flat_map(|object| data(server, object)).collect(),
        }
    }

    /// What was shown of this step.
    fn line(&self, change: &Change) -> Option<&String> {
        let step = format!("{},", change.item.key);
        self.shown
            .iter()
            .find(|line| line.split_once(' ').is_some_and(|(_, rest)| rest.starts_with(&step)))
    }

    /// Whether the step was allowed though nobody could tell what it holds.
    fn is_unknown(&self, change: &Change) -> bool {
        self.line(change).is_some_and(|line| line.contains("is not known"))
    }

    fn covers(&self, change: &Change, datum: &Datum) -> bool {
        self.is_unknown(change) || self.line(change).is_some() && self.data.contains(datum)
    }
}

/// Where the release's own claims, Namespaces and CRDs are guarded.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Guarded {
    Nowhere,
    InRollouts,
    #[default]
    Everywhere,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Orphaning {
    #[default]
    No,
    /// A command was killed before it began. A `kubectl delete` may still find its flag.
    Asked,
    Begun,
}

#[derive(Default)]
pub(crate) struct Ledger {
    grants: Vec<Grant>,
    /// The hash of the last template that a command has had work with.
    pub(crate) applied: String,
    /// The guard that must hold once the deployment is gone: the weakest that it has asked for
    /// since a driver was last idle.
    lasting: Guarded,
    pub(crate) orphaning: Orphaning,
    /// The hash of each report of held losses, and the operation that it was made in.
    pub(crate) reported: BTreeSet<(String, Operation)>,
    pub(crate) was_observed: bool,
    pub(crate) was_adopting: bool,
    /// The uids of objects that no revision knows it must remove: see `promises`.
    pub(crate) strays: BTreeSet<String>,
}

impl Ledger {
    pub(crate) fn grant(&mut self, grant: Grant) {
        self.grants.push(grant);
    }

    pub(crate) fn revoke(&mut self, means: Means) {
        self.grants.retain(|grant| grant.means != means);
    }

    fn guarded(&self, records: &Records) -> Guarded {
        match &records.deployment {
            Some(deployment) if deployment.record.spec.guard_data != Some(false) => {
                Guarded::Everywhere
            }
            Some(deployment) if deployment.hash == self.applied => Guarded::InRollouts,
            Some(_) => Guarded::Nowhere,
            None => self.lasting,
        }
    }

    /// Notes the held losses that a decision reports. `known` are the records that the driver
    /// decided on.
    pub(crate) fn note_held_losses(&mut self, known: &Records, decision: &Decision) {
        let of_sets = decision.sets.iter().map(|update| &update.status.held_losses);
        let held = of_sets
            .chain(decision.deployment.iter().map(|update| &update.status.held_losses))
            .flatten();
        // Until a later template is proposed, the losses are those of the revision that runs.
        let running =
            known.newest().filter(|_| known.lacks_revision() && decision.proposal.is_none());
        let operation =
            running.map_or(Operation::of(known), |set| Operation::Rollout(set.spec.revision));
        self.reported.extend(held.map(|losses| (losses.hash.clone(), operation)));
    }

    /// Notes that the revisions have caught up with the deployment's `guardData`.
    pub(crate) fn note_guard(&mut self, records: &Records) {
        self.lasting = self.guarded(records);
    }

    pub(crate) fn note_event(&mut self, records: &Records) {
        self.lasting = self.lasting.min(self.guarded(records));
        if records.deployment.is_none() && records.sets.is_empty() {
            *self = Self {
                strays: std::mem::take(&mut self.strays),
                was_observed: self.was_observed,
                was_adopting: self.was_adopting,
                ..Self::default()
            };
        }
    }

    /// What is allowed now. `seen` is how long the log was when the driver began to read for this
    /// decision.
    pub(crate) fn allowed(&self, records: &Records, seen: usize) -> Terms {
        // A revision goes on rolling out while a later template waits for approval.
        let running = records.newest().filter(|_| records.lacks_revision());
        let operation =
            running.map_or(Operation::of(records), |set| Operation::Rollout(set.spec.revision));
        let is_in_force = |grant: &&Grant| {
            grant.means == Means::Id
                || grant.operation == operation && (running.is_none() || grant.means == Means::Hash)
        };
        let guarded_from = if operation == Operation::Teardown {
            Guarded::Everywhere
        } else {
            Guarded::InRollouts
        };
        Terms {
            records: records.clone(),
            grants: self.grants.iter().filter(is_in_force).cloned().collect(),
            removes_freely: self.guarded(records) < guarded_from,
            follows_owners: self.guarded(records) == Guarded::Everywhere,
            is_teardown: operation == Operation::Teardown,
            orphaning: self.orphaning,
            was_observed: self.was_observed,
            seen,
        }
    }
}

/// What was allowed when a step was let through.
pub(crate) struct Terms {
    records: Records,
    grants: Vec<Grant>,
    removes_freely: bool,
    follows_owners: bool,
    is_teardown: bool,
    orphaning: Orphaning,
    was_observed: bool,
    seen: usize,
}

impl Terms {
    /// Checks a step that has just run, whose effects stand in the log from `logged` on.
    pub(crate) fn check(
        &self,
        server: &Server,
        logged: usize,
        change: &Change,
    ) -> Result<(), Broken> {
        let (earlier, effects) = server.log.split_at(logged);
        let step = format!("{:?} {} by {}", change.verb, change.item.key, change.revision);
        let name = change.item.key.name();
        let writer = self
            .records
            .sets
            .iter()
            .find(|set| set.metadata.name.as_deref() == Some(&change.revision));
        let is_removal = change.verb == Verb::Delete && writer.is_some_and(|set| !set.is_active());
        let has_completed = |set: &Arc<SetRecord>| {
            set.status
                .as_ref()
                .and_then(|status| status.phase(&change.phase))
                .is_some_and(|phase| phase.completed_at.is_some())
        };
        let is_taken_back =
            change.verb == Verb::Adopt || change.live.as_ref().is_some_and(|live| live.was_kept);
        let is_upkeep = !is_removal
            && !is_taken_back
            && (change.verb == Verb::Delete || writer.is_some_and(has_completed));
        for effect in effects {
            let Some(before) = &effect.before else { continue };
            let victim = before.text("metadata.name");
            // A stated limit: what is written between the last list and the step is not seen.
            let is_recent = || {
                let mut writes = earlier[self.seen..].iter();
                writes.any(|write| {
                    write
                        .after
                        .as_ref()
                        .is_some_and(|object| object.text("metadata.name") == victim)
                })
            };
            // An owned object that holds no data is not kept for its mark.
            let is_owned = !before.items("metadata.ownerReferences").is_empty();
            let is_guarded = self.follows_owners && before["kind"] == "PersistentVolumeClaim";
            if victim != name && is_recent() || is_owned && !is_guarded {
                continue;
            }
            let is_unseen =
                victim != name && self.grants.iter().any(|grant| grant.is_unknown(change));
            let is_rerun = before["kind"] == "Job" && change.verb == Verb::Replace;
            ensure(
                effect.after.is_some()
                    || before.annotation(KEEP).is_none()
                    || is_rerun
                    || is_unseen,
                || format!("{step} deletes {victim}, which is marked to be kept"),
            )?;
            let mut lost = data(server, before);
            lost.retain(|datum| !survives(datum, before, effect.after.as_deref()));
            // Whoever allows deleting an object allows it with whatever fields it has by then.
            let whole = lost.first().filter(|datum| datum.field.is_none()).cloned();
            for datum in whole.map_or(lost, |datum| BTreeSet::from([datum])) {
                let is_free =
                    is_removal && self.removes_freely && (victim == name || name == SPACE);
                let is_allowed =
                    !is_upkeep && self.grants.iter().any(|grant| grant.covers(change, &datum));
                ensure(is_free || is_allowed, || format!("{step} loses {datum:?}"))?;
            }
        }
        ensure(!is_removal || self.orphaning != Orphaning::Begun, || {
            format!("{step} in an orphaning")
        })?;

        // The opposite fault: a flag that outlives its command, so that objects leak.
        let is_plain = CONFIGS.contains(&name)
            && effects
                .iter()
                .flat_map(|effect| &effect.before)
                .all(|object| object.annotation(KEEP).is_none())
            // A rollback keeps the owner of a claim, even if that claim has gone since it was listed.
            && !earlier.iter().flat_map(|write| &write.after).any(|object| {
                object.items("metadata.ownerReferences").iter().any(|owner| owner["name"] == name)
            });
        let is_deleted =
            self.records.deployment.is_none() || writer.is_some_and(|set| set.is_terminating());
        let may_keep = is_deleted && (self.orphaning != Orphaning::No || self.was_observed);
        ensure(change.verb != Verb::Keep || !is_plain || may_keep, || {
            format!("{step}, which nobody asked for")
        })?;
        ensure(
            !is_removal
                || self.is_teardown
                || !self.records.newest().is_some_and(|set| is_listed(&set.spec.content, name)),
            || format!("{step}, which the newest revision lists"),
        )
    }
}
