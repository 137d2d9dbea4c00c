//! Which release each name in the file stands for.
//!
//! A release that is renamed is applied under its old name first. So its plan is that of an upgrade, or
//! of no change at all, and the rename itself changes only labels.

use std::collections::{BTreeMap, BTreeSet};

use trimtab_release::{Claim, Rename};
use trimtab_rollout::{
    api::Handover,
    identity::ReleaseId,
    planner::rename::{is_replaced_by, is_spare},
    records::Records,
};

use super::{Member, Role};

/// A release as the file names it.
#[derive(Clone, Debug)]
pub struct Listed {
    pub name: ReleaseId,
    pub renamed_from: Option<ReleaseId>,
}

/// How the names in the file stand to the records in the cluster.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// The releases that have yet to be renamed, by their names in the file.
    renamed: BTreeMap<ReleaseId, ReleaseId>,
    /// The renames whose copy has taken the place of its original, and that were cut off then.
    pub(super) unfinished: Vec<Rename>,
    /// The renames that were cut off before that. Their copies are dropped.
    pub(super) spare: Vec<Rename>,
    /// The names under which there is only what such a rename has left, each with the release that is in charge.
    remnants: BTreeMap<ReleaseId, ReleaseId>,
}

impl Names {
    /// `records` are those of the stack's members, and of the releases that the file names.
    pub fn resolve(listed: &[Listed], records: &BTreeMap<ReleaseId, Records>) -> Self {
        let (mut names, none) = (Self::default(), Records::default());
        for (id, own) in records {
            let Some(of) = own.handovers().original().cloned() else { continue };
            let original = records.get(&of.release).unwrap_or(&none);
            let rename = Rename { from: of.release.clone(), to: id.clone() };
            let is_credible =
                may_stand_for(id, &of.release) || original.handovers().new_name() == Some(id);
            if is_spare(own, original) {
                names
                    .remnants
                    .insert(id.clone(), if is_credible { &of.release } else { id }.clone());
                names.spare.push(rename);
            } else if own.live_deployment().is_some() {
                let is_gone =
                    original.is_empty() && is_credible || is_replaced_by(original, id, &of);
                names.remnants.extend(is_gone.then(|| (of.release, id.clone())));
                names.unfinished.push(rename);
            }
        }

        let is_installed = |id: &ReleaseId| {
            !names.is_remnant(id)
                && records.get(id).is_some_and(|own| own.live_deployment().is_some())
        };
        let missing = listed.iter().filter(|entry| !is_installed(&entry.name));
        let said =
            missing.clone().filter_map(|entry| Some((&entry.name, entry.renamed_from.as_ref()?)));
        let begun = missing.map(|entry| (&entry.name, &entry.name));

        let mut taken = BTreeSet::from_iter(listed.iter().map(|entry| &entry.name));
        let mut renamed = BTreeMap::new();
        for (name, old) in said.chain(begun) {
            let old = names.successor(old);
            if is_installed(old) && !renamed.contains_key(name) && taken.insert(old) {
                renamed.insert(name.clone(), old.clone());
            }
        }
        Self { renamed, ..names }
    }

    /// The release that is in charge of what `id` had, if a rename has left only a remnant under `id`.
    pub(super) fn successor<'a>(&'a self, id: &'a ReleaseId) -> &'a ReleaseId {
        self.remnants.get(id).unwrap_or(id)
    }

    /// The name of the records of the release that the file calls `name`.
    pub fn release_of<'a>(&'a self, name: &'a ReleaseId) -> &'a ReleaseId {
        self.renamed.get(name).unwrap_or(name)
    }

    /// Whether the records of this name are no release, but what a rename has left. The name is free
    /// once the run's first steps have removed them.
    pub fn is_remnant(&self, id: &ReleaseId) -> bool {
        self.remnants.contains_key(id)
    }

    /// Those of the stack's `members` that have left the file.
    pub fn departed<'a>(
        &self,
        listed: &[Listed],
        members: impl IntoIterator<Item = &'a ReleaseId>,
    ) -> Vec<&'a ReleaseId> {
        let in_file = BTreeSet::from_iter(listed.iter().map(|entry| self.release_of(&entry.name)));
        members.into_iter().filter(|id| !in_file.contains(id) && !self.is_remnant(id)).collect()
    }

    /// Finds the renames that the file does not state: a new release takes objects from one that has
    /// left the file. To install the one and delete the other would run their hooks on an application that
    /// is live. Returns the new names, whose releases must be rendered again, or why the stack is refused.
    pub fn imply(&mut self, members: &[Member]) -> Result<Vec<ReleaseId>, Vec<String>> {
        let successions = successions(members);
        let mut counts = BTreeMap::<&ReleaseId, usize>::new();
        let enabled = successions.iter().filter(|(_, new)| !matches!(new.role, Role::Disabled));
        for id in enabled.flat_map(|(old, new)| [&old.id, &new.id]) {
            *counts.entry(id).or_default() += 1;
        }

        let (mut renamed, mut refusals) = (Vec::new(), Vec::new());
        for (old, new) in &successions {
            let (from, to) = (&old.id, &new.name);
            let is_one_to_one = [from, &new.id].iter().all(|id| counts.get(id) == Some(&1));
            let advice =
                format!("If {to} is {from} under a new name, give it `renamedFrom: {from}`");
            if matches!(new.role, Role::Disabled) {
                // The prune would leave the objects running, and the install that comes later could not tell.
                if new.has_hooks && matches!(old.role, Role::Pruned) {
                    refusals.push(format!("{to} is disabled and lists objects of {from}, so its install hooks would run on them later. {advice}"));
                }
                continue;
            }
            if is_one_to_one && !may_stand_for(from, to) {
                refusals.push(format!("{to} takes objects of {from}, whose records its namespace can change. If it is {from} under a new name, give it `renamedFrom: {from}`"));
                continue;
            }
            let goes_back = old.handovers().former_names.contains(to);
            if is_one_to_one && (goes_back || matches!(old.role, Role::Pruned)) {
                self.renamed.insert(to.clone(), from.clone());
                renamed.push(to.clone());
            } else if is_one_to_one {
                refusals.push(format!(
                    "{to} takes objects of {from}. {from} has left the file: pass --prune. {advice}"
                ));
            } else if new.has_hooks {
                refusals.push(format!(
                    "{to} takes objects of {from}, which has left the file, and its install hooks would run on them. {advice}. Otherwise keep {from} in the file until {to} has rolled out"
                ));
            }
        }
        if refusals.is_empty() { Ok(renamed) } else { Err(refusals) }
    }
}

/// Whether the records of `release` are believed if they say that it is `other`. A team can forge all that is
/// in its namespace, and would get the manifests and the values of any release that is applied there.
fn may_stand_for(release: &ReleaseId, other: &ReleaseId) -> bool {
    release.namespace().is_none() || release.namespace() == other.namespace()
}

/// Each release that has left the file, with each new release that wants one of its objects.
fn successions(members: &[Member]) -> Vec<(&Member, &Member)> {
    let installed = members.iter().filter(|member| member.records.deployment.is_some());
    let installed = BTreeSet::from_iter(installed.map(|member| &member.id));
    let mut holders = BTreeMap::new();
    for (at, old) in members.iter().enumerate() {
        if old.is_departed() && old.records.live_deployment().is_some() {
            let handovers = old.handovers();
            let own = old.held.iter().filter(|(key, listing)| {
                // What it keeps for a release that has never been installed is still its own.
                let has_gone =
                    |given: &Handover| !given.is_open() || installed.contains(&given.release);
                listing.claim == Claim::Exclusive && !handovers.giving(key).is_some_and(has_gone)
            });
            holders.extend(own.map(|(key, _)| (key, at)));
        }
    }

    let is_new = |member: &&Member| {
        matches!(member.role, Role::Applied(_) | Role::Disabled)
            && member.records.deployment.is_none()
            && member.records.sets.is_empty()
    };
    let mut successions = Vec::new();
    for new in members.iter().filter(is_new) {
        let wanted =
            new.wanted.iter().flatten().filter(|(_, listing)| listing.claim > Claim::Observed);
        let givers = BTreeSet::from_iter(wanted.filter_map(|(key, _)| holders.get(key).copied()));
        successions.extend(givers.into_iter().map(|at| (&members[at], new)));
    }
    successions
}
