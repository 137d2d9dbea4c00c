//! The handovers that one release stores, at each stage of a run.

use std::collections::{BTreeMap, BTreeSet};

use trimtab_release::Claim;
use trimtab_rollout::{
    api::{Handover, Handovers, Stage, object_id},
    identity::ReleaseId,
};

use super::{
    Member, Role, Stages,
    moves::{Index, Transfers, ids},
};

/// One side of a release's handovers, by object and other release.
#[derive(Clone, Default)]
struct Side(BTreeMap<(String, ReleaseId), Stage>);

impl Side {
    fn new(handovers: &[Handover]) -> Self {
        let entries = handovers.iter().flat_map(|handover| {
            handover
                .objects
                .iter()
                .map(|id| ((id.clone(), handover.release.clone()), handover.stage))
        });
        Self(entries.collect())
    }

    fn retain(&mut self, mut keeps: impl FnMut(&str, &ReleaseId) -> bool) {
        self.0.retain(|(id, other), _| keeps(id, other));
    }

    fn open(&mut self, id: String, other: &ReleaseId) {
        self.0.insert((id, other.clone()), Stage::Open);
    }

    /// The same side, with each entry finished unless its object is one of these.
    fn finished_but(&self, staying: &BTreeSet<String>) -> Self {
        let stage = |id: &String, stage| if staying.contains(id) { stage } else { Stage::Finished };
        Self(self.0.iter().map(|(entry, own)| (entry.clone(), stage(&entry.0, *own))).collect())
    }

    fn handovers(&self, template: Option<&str>) -> Vec<Handover> {
        let mut grouped = BTreeMap::<_, BTreeSet<String>>::new();
        for ((id, other), stage) in &self.0 {
            grouped.entry((other, *stage)).or_default().insert(id.clone());
        }
        let handover = |((other, stage), objects): ((&ReleaseId, Stage), _)| {
            let template = template.filter(|_| stage == Stage::Open).map(str::to_owned);
            Handover { release: other.clone(), objects, stage, template }
        };
        grouped.into_iter().map(handover).collect()
    }
}

#[derive(Clone)]
struct Sides {
    gives: Side,
    takes: Side,
}

impl Sides {
    fn new(stored: &Handovers) -> Self {
        Self { gives: Side::new(&stored.gives), takes: Side::new(&stored.takes) }
    }

    /// `stored` with these sides. `template` is the one that the release is applied with.
    fn within(&self, stored: &Handovers, template: Option<&str>) -> Handovers {
        let (gives, takes) = (self.gives.handovers(template), self.takes.handovers(None));
        Handovers { gives, takes, ..stored.clone() }
    }
    /// Opens the release's gifts. It no longer takes those objects from anyone.
    fn let_go(&mut self, member: &Member, transfers: &Transfers<'_>) {
        let given = ids(transfers.given_by(&member.id));
        self.gives.retain(|id, _| !given.contains(id));
        self.takes.retain(|id, _| !given.contains(id));
        for transfer in transfers.given_by(&member.id) {
            self.gives.open(object_id(transfer.key), &transfer.to.id);
        }
    }

    /// Forgets the objects that the file no longer has where these entries say, and opens what the
    /// release takes.
    fn follow_file(&mut self, member: &Member, index: &Index<'_>, transfers: &Transfers<'_>) {
        let claim = |id: &str| index.of_id(id).and_then(|parties| parties.claim_of(member));
        let is_for_another = |id: &str| {
            let mut wanting = index.of_id(id).into_iter().flat_map(|parties| &parties.wanting);
            wanting.any(|(other, _)| other.id != member.id)
        };
        let given = ids(transfers.given_by(&member.id));
        self.takes.retain(|id, _| claim(id) >= Some(Claim::Shared));

        // An object that the release wants back is in no revision that a failure would go back to. As
        // one that is being taken, it outlasts that rollback.
        let Self { gives, takes } = self;
        gives.retain(|id, other| {
            let stays =
                given.contains(id) || is_for_another(id) && claim(id) < Some(Claim::Exclusive);
            if !stays && claim(id) >= Some(Claim::Shared) {
                takes.open(id.to_owned(), other);
            }
            stays
        });

        for transfer in transfers.taken_by(&member.id) {
            let entry = (object_id(transfer.key), transfer.from.id.clone());
            if !transfer.is_with_taker() || !takes.0.contains_key(&entry) {
                takes.open(entry.0, &entry.1);
            }
        }
    }
}

pub(super) fn of(member: &Member, members: &[Member], transfers: &Transfers<'_>) -> Stages {
    let mut stored = member.handovers();
    if member.is_idle()
        || member.records.live_deployment().is_none() && member.application().is_none()
    {
        return Stages::constant(stored);
    }
    // A rename that the file no longer asks for is called off.
    let is_called_off = member.application().is_some() || member.is_deleted();
    if is_called_off && stored.new_name() != member.rename().map(|rename| rename.to).as_ref() {
        stored.renaming = None;
    }
    if member.records.live_deployment().is_none() {
        // A release that is installed again has nothing of the last one's but the objects at stake.
        (stored.renaming, stored.former_names) = (None, Vec::new());
    }

    let is_changed = member.application().is_some() || member.is_deleted();
    match &transfers.index {
        Some(index) if is_changed || transfers.takes_from(&member.id) => {
            of_run(member, &stored, index, transfers)
        }
        None if member.is_deleted() => Stages::constant(of_deletion(&stored, members)),
        _ => Stages::constant(stored),
    }
}

/// When a stack is deleted, an object is spared only for a release that stays.
fn of_deletion(stored: &Handovers, members: &[Member]) -> Handovers {
    let stays = |_: &str, id: &ReleaseId| {
        members.iter().any(|other| {
            other.id == *id && !other.is_deleted() && other.records.live_deployment().is_some()
        })
    };
    let mut sides = Sides::new(stored);
    sides.gives.retain(stays);
    sides.takes.retain(stays);
    sides.within(stored, None)
}

/// The stages of a release in a run in which objects may move.
fn of_run(
    member: &Member,
    stored: &Handovers,
    index: &Index<'_>,
    transfers: &Transfers<'_>,
) -> Stages {
    let template = member.application().map(|application| &*application.template_hash);
    let whole = |sides: &Sides| sides.within(stored, template);
    let mut sides = Sides::new(stored);
    sides.let_go(member, transfers);
    let letting_go = whole(&sides);
    if member.application().is_some() || member.is_deleted() {
        sides.follow_file(member, index, transfers);
    }
    let rolling_out = whole(&sides);

    let finished = match member.role {
        Role::Applied(_) => {
            let staying = transfers.given_by(&member.id).filter(|transfer| {
                !(transfer.is_taken
                    || transfer.is_with_taker() && transfer.to.records.has_rolled_out())
            });
            let gives = sides.gives.finished_but(&ids(staying));
            whole(&Sides { gives, takes: sides.takes.finished_but(&BTreeSet::new()) })
        }
        Role::Left => {
            let given = ids(transfers.given_by(&member.id));
            let others = sides.gives.0.keys().map(|(id, _)| id).filter(|id| !given.contains(*id));
            whole(&Sides { gives: sides.gives.finished_but(&others.cloned().collect()), ..sides })
        }
        _ => rolling_out.clone(),
    };
    Stages { letting_go, rolling_out, finished }
}
