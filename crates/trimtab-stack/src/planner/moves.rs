//! Which objects go from one release to another, and which two releases both want.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use trimtab_input::secrecy::Vault;
use trimtab_object::{key::Key, some_of};
use trimtab_release::{Claim, Listing, ObjectName};
use trimtab_rollout::{
    api::{Handover, Handovers, object_id},
    identity::ReleaseId,
    planner::why_held,
};

use super::{Held, Member, Move, Role, Situation};

/// What is assumed of a release that cannot be rendered yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Deferred {
    /// No object that another release drops is deleted before that is known.
    MayWantAnything,
    /// The plan shows those deletions, since they may follow.
    WantsWhatItHas,
}

/// The releases that have to do with one object.
#[derive(Default)]
pub(super) struct Parties<'a> {
    /// Those that the file gives it to.
    pub(super) wanting: Vec<(&'a Member, Claim)>,
    /// Those that may have its label, now or before the run has ended.
    holding: Vec<Holder<'a>>,
}

struct Holder<'a> {
    member: &'a Member,
    /// Whether it lists the object only as shared, so that it would never delete it.
    only_shares: bool,
}

impl<'a> Parties<'a> {
    pub(super) fn claim_of(&self, member: &Member) -> Option<Claim> {
        self.wanting.iter().find(|(other, _)| other.id == member.id).map(|(_, claim)| *claim)
    }

    /// The release that is to have the object: the first of those that claim the most.
    fn taker(&self) -> Option<(&'a Member, Claim)> {
        let wanting = self.wanting.iter().rev().copied();
        wanting.max_by_key(|(member, claim)| (*claim, member.application().is_some()))
    }

    /// The holders that may have to give the object to its taker.
    fn givers(&self, key: &Key) -> impl Iterator<Item = &Holder<'a>> {
        let taker = self.taker();
        let is_newly_exclusive = taker.is_some_and(|(taker, claim)| {
            let has_it = taker.held.get(key).is_some_and(|held| held.claim == claim);
            claim == Claim::Exclusive && !(has_it && taker.records.has_rolled_out())
        });
        self.holding.iter().filter(move |holder| {
            self.claim_of(holder.member) < taker.map(|(_, claim)| claim)
                && (!holder.only_shares || is_newly_exclusive)
        })
    }

    /// Why the stack is refused, if two releases want the object for themselves.
    fn conflict(&self, key: &Key) -> Option<String> {
        let exclusive = self.wanting.iter().filter(|(_, claim)| *claim == Claim::Exclusive);
        let mut exclusive = Vec::from_iter(exclusive.map(|(member, _)| *member));
        exclusive.sort_by_key(|member| member.is_idle());
        let [one, other, ..] = exclusive[..] else { return None };
        let way_out = match why_left_alone(other) {
            Some(why) => why,
            None => {
                "Leave it to one of them, or give it the annotation trimtab.dev/shared: \"true\""
                    .to_owned()
            }
        };
        (!one.is_idle())
            .then(|| format!("{key} is wanted by both {} and {}. {way_out}", one.name, other.name))
    }
}

/// Why the command does not touch a release, and what the user can do about that.
fn why_left_alone(member: &Member) -> Option<String> {
    let why = match member.role {
        Role::Disabled => "is disabled, and keeps its objects until it is deleted",
        Role::Unselected => "is not selected: select both",
        Role::Left => "has left the file: pass --prune",
        _ => return None,
    };
    Some(format!("{} {why}", member.name))
}

/// Every object that a member lists, with its parties.
#[derive(Default)]
pub(super) struct Index<'a> {
    parties: BTreeMap<&'a Key, Parties<'a>>,
    /// The same objects by the ids that handovers have. It is empty if no member has a handover.
    keys: BTreeMap<String, &'a Key>,
}

impl<'a> Index<'a> {
    fn new(members: &'a [Member], deferred: Deferred) -> Self {
        let mut index = Self::default();
        for member in members {
            for (key, claim) in member.claims() {
                index.parties.entry(key).or_default().wanting.push((member, claim));
            }
            for (key, held) in member.held.iter().filter(|(_, held)| held.claim > Claim::Observed) {
                let holder = Holder { member, only_shares: held.claim == Claim::Shared };
                index.parties.entry(key).or_default().holding.push(holder);
            }
        }

        let handovers = Vec::from_iter(members.iter().map(Member::handovers));
        if handovers.iter().any(|own| !own.gives.is_empty() || !own.takes.is_empty()) {
            index.keys = index.parties.keys().map(|key| (object_id(key), *key)).collect();
        }
        // An object of an open handover may be with either side, whatever their revisions list.
        for (member, own) in members.iter().zip(&handovers) {
            for key in own.open().flat_map(|open| &open.objects).filter_map(|id| index.keys.get(id))
            {
                if member.id.namespace().is_some_and(|own| key.namespace() != Some(own)) {
                    continue;
                }
                let holding = &mut index.parties.entry(key).or_default().holding;
                holding.retain(|holder| holder.member.id != member.id);
                holding.push(Holder { member, only_shares: false });
            }
        }

        let unknown = members.iter().find(|member| matches!(member.role, Role::Deferred { .. }));
        if let Some(unknown) = unknown.filter(|_| deferred == Deferred::MayWantAnything) {
            let unwanted = index.parties.values_mut().filter(|parties| parties.wanting.is_empty());
            unwanted.for_each(|parties| parties.wanting.push((unknown, Claim::Observed)));
        }
        index
    }

    /// The parties to the object of this id, if any member lists it.
    pub(super) fn of_id(&self, id: &str) -> Option<&Parties<'a>> {
        self.parties.get(self.keys.get(id)?)
    }
}

fn listing<'a>(key: &Key, parties: &Parties<'a>) -> Option<&'a Listing> {
    let wanted = parties.wanting.iter().filter_map(|(member, _)| member.wanted.as_ref());
    let held = parties.holding.iter().map(|holder| &holder.member.held);
    held.chain(wanted).find_map(|listings| listings.get(key))
}

/// The objects whose labels [`plan`](super::plan) needs, each with how it can be read.
pub fn contested(members: &[Member]) -> Vec<(&Key, &Listing)> {
    let index = Index::new(members, Deferred::WantsWhatItHas);
    let contested =
        index.parties.iter().filter(|(key, parties)| parties.givers(key).next().is_some());
    contested.filter_map(|(key, parties)| Some((*key, listing(key, parties)?))).collect()
}

/// One object that a release lets go of for another.
pub(super) struct Transfer<'a> {
    pub(super) key: &'a Key,
    version: &'a str,
    pub(super) from: &'a Member,
    pub(super) to: &'a Member,
    /// Whether `to` takes it in this run. If not, it stays with `from`.
    pub(super) is_taken: bool,
    /// The release whose label it has.
    label: Option<&'a ReleaseId>,
}

impl Transfer<'_> {
    fn is_with_giver(&self) -> bool {
        self.label == Some(&self.from.id)
    }

    pub(super) fn is_with_taker(&self) -> bool {
        self.label == Some(&self.to.id)
    }

    /// Whether anything is to be stored for it, or why the stack is refused. `stored` are the giver's.
    fn is_due(&self, stored: &Handovers, claim: Claim) -> Result<bool, String> {
        let (from, to, key) = (self.from, self.to, self.key);
        let refuse = |alone: &Member| {
            let why = why_left_alone(alone).unwrap_or_default();
            Err(format!("{key} moves from {} to {}. {why}", from.name, to.name))
        };
        let given = stored.giving(key);
        let is_open = given.into_iter().chain(stored.taking(key)).any(Handover::is_open);
        let has_begun = given.is_some_and(|given| given.is_open() && given.release == to.id);
        let came_by_handover = stored.taking(key).next().is_some();

        match from.role {
            // It has gone already, and the giver lists it only since a rollback.
            _ if given.is_some() && !is_open && !self.is_with_giver() => Ok(false),
            Role::Applied(_) | Role::Pruned | Role::Deleted { .. } => {
                let is_for_unselected =
                    matches!(to.role, Role::Unselected) && claim > Claim::Observed;
                if is_for_unselected && !has_begun && !self.is_with_taker() {
                    refuse(to)
                } else {
                    Ok(true)
                }
            }
            _ if !self.is_taken => Ok(false),
            Role::Deferred { .. } => Ok(true),
            Role::Left if !self.is_with_giver() => Ok(is_open),
            // The earlier commit must apply again, though it does not list the release that took it.
            Role::Left if came_by_handover || given.is_some() => Ok(true),
            _ if !self.is_with_giver() => Ok(false),
            _ if has_begun || from.records.live_deployment().is_none() => Ok(true),
            Role::Left | Role::Unselected | Role::Disabled => refuse(from),
        }
    }
}

/// All objects that change their release.
pub(super) struct Transfers<'a> {
    /// `None` if no object can change its release, so that the stored handovers stand.
    pub(super) index: Option<Index<'a>>,
    /// By giver and taker.
    all: BTreeMap<(&'a ReleaseId, &'a ReleaseId), Vec<Transfer<'a>>>,
}

impl<'a> Transfers<'a> {
    pub(super) fn find(situation: &Situation<'a>, deferred: Deferred) -> Result<Self, Vec<String>> {
        let Situation { members, names, labels, .. } = *situation;
        let mut all = BTreeMap::<_, Vec<_>>::new();
        let Some(labels) = labels else { return Ok(Self { index: None, all }) };
        let (index, mut refusals) = (Index::new(members, deferred), Vec::new());
        let stored =
            BTreeMap::from_iter(members.iter().map(|member| (&member.id, member.handovers())));

        for (&key, parties) in &index.parties {
            if let Some(conflict) = parties.conflict(key) {
                refusals.push(conflict);
                continue;
            }
            let Some((to, claim)) = parties.taker() else { continue };
            for &Holder { member: from, only_shares } in parties.givers(key) {
                let transfer = Transfer {
                    key,
                    version: listing(key, parties).map_or("", |listing| &listing.version),
                    from,
                    to,
                    is_taken: to.application().is_some() && claim > Claim::Observed,
                    label: labels.get(key).map(|label| names.successor(label)),
                };
                if only_shares && !transfer.is_with_giver() {
                    continue;
                }
                match transfer.is_due(&stored[&from.id], claim) {
                    Ok(true) => all.entry((&from.id, &to.id)).or_default().push(transfer),
                    Ok(false) => {}
                    Err(why) => refusals.push(why),
                }
            }
        }
        if refusals.is_empty() { Ok(Self { index: Some(index), all }) } else { Err(refusals) }
    }

    pub(super) fn given_by(&self, giver: &ReleaseId) -> impl Iterator<Item = &Transfer<'a>> {
        self.all.iter().filter(move |((from, _), _)| *from == giver).flat_map(|(_, all)| all)
    }

    pub(super) fn taken_by(&self, taker: &ReleaseId) -> impl Iterator<Item = &Transfer<'a>> {
        let meant = self.all.iter().filter(move |((_, to), _)| *to == taker);
        meant.flat_map(|(_, all)| all).filter(|transfer| transfer.is_taken)
    }

    /// Whether any release takes an object from this one.
    pub(super) fn takes_from(&self, giver: &ReleaseId) -> bool {
        self.given_by(giver).any(|transfer| transfer.is_taken)
    }

    /// A line for the objects that this release drops, and that stay for each other release.
    pub(super) fn notes(&self, giver: &ReleaseId) -> Vec<String> {
        let note = |transfers: &Vec<Transfer<'_>>| {
            let staying = transfers.iter().filter(|own| !own.is_taken && !own.is_with_taker());
            let keys = Vec::from_iter(staying.map(|transfer| transfer.key));
            let (keys, to) = ((!keys.is_empty()).then(|| some_of(&keys))?, transfers.first()?.to);
            let taker = &to.name;
            Some(match to.role {
                Role::Disabled => {
                    format!("{keys} is not deleted, since {taker} lists it, which is disabled")
                }
                Role::Deferred { .. } => {
                    format!("{keys} is deleted only if {taker} turns out not to list it")
                }
                _ => format!("{keys} is not deleted, since {taker} lists it"),
            })
        };
        self.all
            .iter()
            .filter(|((from, _), _)| *from == giver)
            .filter_map(|(_, all)| note(all))
            .collect()
    }

    /// The handovers of this run, one for each giver and taker.
    pub(super) fn moves(&self, now: Timestamp) -> Vec<Move> {
        let one = |transfers: &Vec<Transfer<'_>>| {
            let Transfer { from, to, .. } = transfers.iter().find(|transfer| transfer.is_taken)?;
            let due = transfers.iter().filter(|own| own.is_taken && own.is_with_giver());
            let holds = due.clone().filter_map(|own| from.records.hold_on_leaving(own.key, now));
            let held =
                holds.map(|hold| Held::new(&hold, why_held(&from.id, &hold, &from.records))).next();
            Some(Move {
                from: from.id.clone(),
                to: to.id.clone(),
                objects: due.map(|own| ObjectName::new(own.key, own.version)).collect(),
                is_plain: Vault::of_live(&from.records, |_| true).is_empty(),
                held,
            })
        };
        self.all.values().filter_map(one).collect()
    }
}

/// The ids of the objects of these transfers.
pub(super) fn ids<'a>(transfers: impl Iterator<Item = &'a Transfer<'a>>) -> BTreeSet<String> {
    transfers.map(|transfer| object_id(transfer.key)).collect()
}
