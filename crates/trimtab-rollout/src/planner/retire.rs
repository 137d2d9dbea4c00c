//! Revisions that are archived or deleted: removing what they hold and no active revision wants.
//!
//! Objects go in the reverse of the order of writing, each part gone before the next. Whatever
//! cannot be found out stops the teardown.

use std::{collections::HashSet, sync::Arc};

use jiff::SignedDuration;
use kube::ResourceExt;
use trimtab_kit::controls::DeletionPolicy;
use trimtab_plan::{Action, Hold};

use super::{
    Change, Decision, Freshness, Group, Read, Revision, Step, Verb, Work, chores,
    status::{self, some_of},
};
use crate::{
    api::{ClusterObjectSet, Mode, ObjectDetail, PhaseStatus, Ready, annotation},
    content::Item,
    key::Key,
    kinds::{Holds, Rank},
    live::{Seen, Verdict},
    names::record,
};

/// How old a look inside a Namespace or CRD may be when it is deleted.
const CONTENTS_TRUSTED_FOR: SignedDuration = SignedDuration::from_secs(3);
const RECHECK_INSTALLATION: SignedDuration = SignedDuration::from_secs(60);

/// What becomes of a revision's objects.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Delete,
    /// They lose our label.
    Keep,
    /// They are not even written to, so that a later installation knows them for its own.
    Abandon,
}

fn fate(group: &Group<'_>, set: &ClusterObjectSet) -> Fate {
    let is_alone = set.is_terminating() && group.records.live_deployment().is_none();
    let created = set.creation_timestamp().map(|it| it.0);
    // Deleting the deployments' CRD looks just like deleting each deployment.
    let was_uninstalled = match group.freshness {
        Freshness::Cached => false,
        Freshness::Confirmed(since) => {
            is_alone && chores::owner(set).is_some() && created.is_some_and(|it| it < since)
        }
        Freshness::Removing => set.is_terminating(),
    };
    let witness = chores::witness(group.records, set);
    let is_orphaned = set.finalizers().iter().any(|it| it == "orphan")
        || set.is_terminating()
            && witness.is_some_and(|it| it.owner_references.as_ref().is_none_or(Vec::is_empty))
        || annotation(&set.metadata, record::DELETION_POLICY)
            .is_some_and(|it| it.parse() != Ok(DeletionPolicy::Delete));
    if was_uninstalled || is_alone && chores::is_restored(set) {
        Fate::Abandon
    } else if is_orphaned
        || group.mode == Mode::Observe && group.records.live_deployment().is_none()
    {
        Fate::Keep
    } else {
        Fate::Delete
    }
}

/// Returns the uids of the revisions that have nothing left to remove.
pub(super) fn plan(group: &Group<'_>, out: &mut Decision) -> HashSet<String> {
    let retiring: Vec<_> = group.revisions.iter().filter(|it| !it.set.is_active()).collect();
    let sweep = Sweep {
        group,
        wanted: &group.active,
        retiring: &retiring,
        hold: None,
        allow_destroy: allows_destroy(group, group.records.current()),
    };
    let mut done = HashSet::new();
    let mut busy = None::<&Revision>;
    for (index, revision) in retiring.iter().enumerate() {
        let set = &revision.set;
        // An older revision's resources may need the operator that this one holds.
        let older = busy.filter(|_| set.is_terminating());
        let mut rest = Rest::default();
        if fate(group, set) == Fate::Abandon {
            // It is done as it is.
        } else if group.records.lacks_revision() {
            rest.stopped = Some("waiting for a revision of the deployment's template".to_owned());
        } else if let Some(older) = older {
            rest.stopped = Some(format!("waiting for the teardown of {}", older.name()));
        } else {
            rest = sweep.revision(index, out);
        }
        if rest.stopped.is_some() || !rest.left.is_empty() {
            busy = busy.or(Some(revision));
        } else if rest.defers {
            // Another driver may have let the later one finish, while this one still wanted them.
            rest.stopped = Some("waiting for a later revision to remove what both hold".to_owned());
        }
        let is_done = rest.stopped.is_none() && rest.left.is_empty();
        if is_done {
            done.extend(set.uid());
        } else if set.is_terminating() {
            out.suspicious |= group.freshness == Freshness::Cached;
            out.wake_at(group.now.saturating_add(RECHECK_INSTALLATION).unwrap_or(group.now));
        }
        out.changes.extend(std::mem::take(&mut rest.steps));
        if !(is_done && set.is_terminating()) {
            report(group, set, &rest, out);
        }
    }
    // One that was archived before it was ever recorded holds nothing.
    for set in group.records.sets.iter().filter(|set| set.is_finished() && !set.is_terminating()) {
        report(group, set, &Rest::default(), out);
    }
    done
}

/// The steps that will follow once `newest` completes and `older` are archived.
pub(super) fn foresee(
    group: &Group<'_>,
    newest: &Revision,
    older: &[&Revision],
    out: &mut Decision,
) -> Vec<Step> {
    let hold = Some(Hold::Waiting(format!("{} to complete", newest.name()).into()));
    let sweep = Sweep {
        group,
        wanted: &[newest],
        retiring: older,
        hold,
        allow_destroy: allows_destroy(group, Some(&newest.set)),
    };
    (0..older.len()).flat_map(|index| sweep.revision(index, out).steps).collect()
}

fn allows_destroy(group: &Group<'_>, newest: Option<&Arc<ClusterObjectSet>>) -> bool {
    newest.and_then(|set| chores::directive(group.records, set)).is_some_and(|it| it.allow_destroy)
}

fn report(group: &Group<'_>, set: &Arc<ClusterObjectSet>, rest: &Rest, out: &mut Decision) {
    let mut status = set.status.clone().unwrap_or_default();
    status::withdraw(
        &mut status,
        if rest.stopped.is_some() { PhaseStatus::Archiving } else { PhaseStatus::Archived },
    );
    for (index, (phase, detail)) in rest.left.iter().enumerate() {
        if let Some(phase) = status.observed_phases.iter_mut().find(|it| it.name == **phase) {
            phase.status = PhaseStatus::Archiving;
            phase.object_details.extend(detail.clone().filter(|_| index < 50));
        }
    }
    let left = match rest.left.len() {
        1 => "1 object is left to remove".to_owned(),
        count => format!("{count} objects are left to remove"),
    };
    let (ready, message) = match (&rest.stopped, &out.closed) {
        (Some(why), _) => (Ready::Archiving, why.clone()),
        _ if rest.left.is_empty() => (Ready::Archived, "archived".to_owned()),
        (_, Some(hold)) => (Ready::Archiving, format!("{left}: {hold}")),
        _ => (Ready::Archiving, format!("{left}: {}", some_of(&rest.lines))),
    };
    status::conclude(&mut status, set, ready, &message, group.now);
    status::offer(set, status, out);
}

/// What a revision has still to remove.
#[derive(Default)]
struct Rest {
    /// Why nothing can be removed.
    stopped: Option<String>,
    /// The phase of each object, with a detail if it is its turn.
    left: Vec<(Arc<str>, Option<ObjectDetail>)>,
    /// Whether it leaves an object to a later revision that is retiring too.
    defers: bool,
    lines: Vec<String>,
    steps: Vec<Step>,
}

/// An object that is still there, and not wanted.
struct Leftover<'a> {
    item: &'a Arc<Item>,
    phase: &'a Arc<str>,
    /// Lower ones go first.
    order: std::cmp::Reverse<(usize, Rank)>,
    live: Arc<Verdict>,
    verb: Verb,
    note: Option<String>,
}

struct Sweep<'a> {
    group: &'a Group<'a>,
    wanted: &'a [&'a Revision],
    /// In ascending order.
    retiring: &'a [&'a Revision],
    hold: Option<Hold>,
    allow_destroy: bool,
}

impl Sweep<'_> {
    fn is_wanted(&self, key: &Key) -> bool {
        self.wanted.iter().any(|revision| revision.content.lists(key))
    }

    /// Why a dropped object is kept, by the manifest that last listed it.
    fn reason_to_keep(&self, revision: &Revision, item: &Item) -> Option<&'static str> {
        let manifest = &item.manifest;
        let controls = &item.manifest.controls;
        if fate(self.group, &revision.set) != Fate::Delete {
            Some("the release lets go of its objects")
        } else if controls.deletion != DeletionPolicy::Delete
            || !controls.policy.allows(Action::Delete)
        {
            Some(if controls.shared {
                "it is shared, so others may use it"
            } else {
                "its policy forbids deleting it"
            })
        } else if (manifest.rules.permanent)(&manifest.name) {
            Some("the cluster or trimtab needs it")
        } else {
            // A chart may render a generated password on install alone.
            let is_resident_hook = controls.hook.is_some() && manifest.rules.ending.is_none();
            (is_resident_hook && !self.wanted.is_empty())
                .then_some("Helm would leave this hook in place")
        }
    }

    fn will_be_deleted(&self, key: &Key) -> bool {
        let last = self.retiring.iter().rev().find_map(|it| Some((it, it.content.find(key)?.1)));
        !self.is_wanted(key)
            && last.is_some_and(|(revision, item)| self.reason_to_keep(revision, item).is_none())
    }

    fn revision(&self, index: usize, out: &mut Decision) -> Rest {
        let group = self.group;
        let revision = self.retiring[index];
        let later = &self.retiring[index + 1..];
        let own = (fate(group, &revision.set) == Fate::Delete).then_some(&revision);
        let unreadable = self.wanted.iter().find_map(|it| it.first(Revision::problem));
        let unreadable = unreadable
            .or_else(|| later.iter().chain(own).find_map(|it| it.first(Revision::blind_spot)));
        if let Some((name, problem)) = unreadable {
            let why = format!("nothing is removed while {name} cannot be read: {problem}");
            out.blind.get_or_insert_with(|| why.clone());
            return Rest { stopped: Some(why), ..Rest::default() };
        }
        let mut rest = Rest::default();
        let mut leftovers = Vec::new();
        for (position, phase) in revision.content.phases.iter().enumerate() {
            for item in &phase.items {
                let key = &item.key;
                let is_first_listing =
                    || revision.content.find(key).is_some_and(|(at, _)| at == position);
                if self.is_wanted(key) || !is_first_listing() {
                    continue;
                }
                if later.iter().any(|it| it.content.lists(key)) {
                    rest.defers = true;
                    continue;
                }
                match group.live.seen(key) {
                    Seen::Present(live) if group.owns(key, &live) => {
                        let note = self.reason_to_keep(revision, item).map(str::to_owned);
                        let verb = if note.is_some() { Verb::Keep } else { Verb::Delete };
                        let order = std::cmp::Reverse((position + 1, item.rank));
                        leftovers.push(Leftover {
                            item,
                            phase: &phase.name,
                            order,
                            live,
                            verb,
                            note,
                        });
                    }
                    // A teardown that is only foreseen may rest on the watch, which can lag behind a create.
                    Seen::Unlabelled(_) if self.hold.is_some() || group.live.is_forbidden(item) => {
                    }
                    Seen::Unread | Seen::Unlabelled(_) => {
                        out.reads.push(Read::Object(key.clone()));
                        rest.stopped = Some(format!("{key} has not been read yet"));
                    }
                    Seen::Unknown(_)
                        if group.live.is_forbidden(item) && !group.live.was_ours(key) => {}
                    Seen::Unknown(why) => {
                        out.polls.push(Read::Object(key.clone()));
                        out.blind.get_or_insert_with(|| format!("{key}: {why}"));
                        rest.stopped =
                            Some(format!("nothing is removed while {key} cannot be read: {why}"));
                    }
                    _ => {}
                }
            }
        }
        let allow_destroy = self.allow_destroy
            || annotation(&revision.set.metadata, record::ALLOW_DESTROY) == Some("true");
        for leftover in leftovers
            .iter_mut()
            .filter(|it| it.verb == Verb::Delete && it.live.terminating.is_none())
        {
            if let Err(why) = self.look_inside(leftover, allow_destroy, out) {
                leftover.note = Some(why.clone());
                rest.stopped.get_or_insert(why);
            }
        }
        leftovers.sort_by_key(|it| it.order);
        let turn = leftovers.iter().find(|it| it.verb == Verb::Delete).map(|it| it.order);
        for leftover in leftovers {
            self.remove(revision, leftover, turn, &mut rest, out);
        }
        rest
    }

    /// Keeps a Namespace or CRD that holds something which should stay. An error stops everything.
    fn look_inside(
        &self,
        leftover: &mut Leftover<'_>,
        allow_destroy: bool,
        out: &mut Decision,
    ) -> Result<(), String> {
        let item = leftover.item;
        let key = &leftover.item.key;
        let is_inside = |it: &Key| match item.manifest.rules.holds {
            Holds::Namespace => it.namespace() == Some(key.name()),
            _ => item.manifest.defines.as_ref().is_some_and(|defined| defined.kind == *it.kind()),
        };
        if !matches!(item.manifest.rules.holds, Holds::Namespace | Holds::Instances) {
            return Ok(());
        }
        // These were listed with the controller's rights, so an account is told no name.
        let named = |keys: &[&Key]| {
            if item.user.is_some() { format!("{} unnamed", keys.len()) } else { some_of(keys) }
        };
        let mut keep = |inside: &Key| {
            leftover.verb = Verb::Keep;
            leftover.note = Some(format!("it holds what stays: {}", named(&[inside])));
            Ok(())
        };
        if let Some(wanted) =
            self.wanted.iter().flat_map(|it| it.content.items()).find(|it| is_inside(&it.key))
        {
            return keep(&wanted.key);
        }
        let Some(contents) = self.group.live.contents.get(key) else {
            out.reads.push(Read::Contents(key.clone()));
            return Err(format!("{key} has not been read yet"));
        };
        let mut stop = |why: String| {
            out.polls.push(Read::Contents(key.clone()));
            Err(why)
        };
        let objects = match &contents.objects {
            Ok(objects) => objects,
            Err(why) => {
                return stop(format!(
                    "nothing is removed until it is known what {key} holds: {why}"
                ));
            }
        };
        let is_ours = |group: &Option<String>| group.as_deref() == Some(self.group.group);
        let mut managed = objects.iter().filter(|it| it.written_by_us);
        if let Some(staying) =
            managed.find(|it| !is_ours(&it.group) || !self.will_be_deleted(&it.key))
        {
            return keep(&staying.key);
        }
        let others: Vec<_> =
            objects.iter().filter(|it| !it.written_by_us).map(|it| &it.key).collect();
        if item.manifest.rules.holds == Holds::Instances && !others.is_empty() {
            if !allow_destroy {
                let why = format!(
                    "nothing is removed, because other people's resources would go with {key}: {}. \
                     Delete them, or pass --allow-destroy",
                    named(&others)
                );
                let stopped = stop(why.clone());
                out.endangered = Some(why);
                return stopped;
            }
            // Their finalizers need the operator, so they go while it still runs.
            leftover.order = std::cmp::Reverse((usize::MAX, Rank::OwnResource));
            leftover.note =
                Some(format!("other people's resources go with it: {}", named(&others)));
        }
        Ok(())
    }

    fn remove(
        &self,
        revision: &Revision,
        it: Leftover<'_>,
        turn: Option<std::cmp::Reverse<(usize, Rank)>>,
        rest: &mut Rest,
        out: &mut Decision,
    ) {
        let (group, key) = (self.group, &it.item.key);
        let is_due = it.verb == Verb::Keep || turn == Some(it.order);
        let setback = group.live.setback(key, it.item.manifest.digest);
        let retry_at = setback.and_then(|it| it.retry_at).filter(|time| group.now < *time);
        let is_paused = group.pauses.holds(key, group.now);
        let state = it.live.terminating.as_deref().or(setback.map(|it| &*it.fault.message));
        let state = state.unwrap_or(if is_paused { "it is paused" } else { "not removed yet" });
        rest.left
            .push((Arc::clone(it.phase), is_due.then(|| status::detail(it.item, true, state))));
        rest.lines.extend(is_due.then(|| format!("{key}: {state}")));
        if it.verb == Verb::Delete && it.live.terminating.is_some() {
            return;
        }
        out.wake_at(retry_at);
        let hold = (is_paused.then_some(Hold::Paused).or_else(|| self.hold.clone()))
            .or_else(|| {
                rest.stopped.as_ref().map(|_| Hold::Waiting("the teardown to be safe".into()))
            })
            .or_else(|| (!is_due).then(|| Hold::Waiting("the objects written after it".into())))
            .or_else(|| retry_at.map(|_| Hold::Waiting("another try".into())));
        let looked = group.live.contents.get(key).map(|it| group.now.duration_since(it.read_at));
        if hold.is_none()
            && out.closed.is_none()
            && looked.is_some_and(|age| age > CONTENTS_TRUSTED_FOR)
        {
            out.reads.push(Read::Contents(key.clone()));
        }
        let change = Change {
            verb: it.verb,
            item: Arc::clone(it.item),
            revision: revision.name().into(),
            phase: Arc::clone(it.phase),
            live: Some(it.live),
            repair: None,
            revert_edits: false,
            note: it.note,
        };
        rest.steps.push(Step::new(Work::Change(change)).held(hold).irreversible(group.freshness));
    }
}
