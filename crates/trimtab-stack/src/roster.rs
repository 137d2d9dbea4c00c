//! The records of a stack's releases, and whether the file may act on them at all.

use std::collections::{BTreeMap, BTreeSet};

use trimtab_object::some_of;
use trimtab_release::{Error, Releases};
use trimtab_rollout::{identity::ReleaseId, records::Records};

use crate::{
    Options, Stack,
    members::Members,
    model::StackRelease,
    packaging::all_or_refused,
    planner::{Listed, Member, Names, Role},
    schedule,
};

/// What the cluster has under the names of a stack's file, and as that stack's.
pub(crate) struct Roster {
    /// The members of every stack.
    pub(crate) members: Members,
    /// Those of the releases that are unselected or disabled are read only when they are needed.
    records: BTreeMap<ReleaseId, Records>,
    listed: Vec<Listed>,
    pub(crate) names: Names,
}

impl Roster {
    pub(crate) async fn read(
        releases: &Releases,
        stack: &Stack,
        members: Members,
    ) -> Result<Self, Error> {
        let listed = |entry: &StackRelease| Listed {
            name: entry.id.clone(),
            renamed_from: entry.renamed_from.clone(),
        };
        let listed = stack.entries.iter().map(listed).collect();
        let mut roster =
            Self { members, records: BTreeMap::new(), listed, names: Names::default() };

        let active = stack.entries.iter().filter(|entry| entry.is_active());
        let uninstalled = active.clone().filter(|entry| !roster.members.contains_key(&entry.id));
        let former = uninstalled.filter_map(|entry| entry.renamed_from.clone());
        let ids = Vec::from_iter(active.map(|entry| entry.id.clone()).chain(former));
        roster.read_records(releases, ids).await?;
        let is_renaming =
            roster.records.values().any(|records| records.handovers().renaming.is_some());
        if is_renaming || !roster.departed(stack).is_empty() {
            roster.read_all(releases, stack).await?;
        }
        roster.names = Names::resolve(&roster.listed, &roster.records);
        Ok(roster)
    }

    /// Reads the records of the stack's other members too.
    pub(crate) async fn read_all(
        &mut self,
        releases: &Releases,
        stack: &Stack,
    ) -> Result<(), Error> {
        let own = Vec::from_iter(self.own(stack).cloned());
        self.read_records(releases, own).await
    }

    /// Reads the records under each name that the file has, as a release's or as a former one.
    pub(crate) async fn read_listed(&mut self, releases: &Releases) -> Result<(), Error> {
        let names = self
            .listed
            .iter()
            .flat_map(|listed| [&listed.name].into_iter().chain(&listed.renamed_from));
        self.read_records(releases, names.cloned().collect()).await
    }

    /// All that have been read.
    pub(crate) fn all_records(&self) -> impl Iterator<Item = (&ReleaseId, &Records)> {
        self.records.iter()
    }

    async fn read_records(
        &mut self,
        releases: &Releases,
        mut ids: Vec<ReleaseId>,
    ) -> Result<(), Error> {
        ids.retain(|id| !self.records.contains_key(id));
        let read = schedule::each(Vec::from_iter(ids.iter().map(|id| releases.records(id)))).await;
        self.records.extend(ids.into_iter().zip(all_or_refused(read)?));
        Ok(())
    }

    fn own(&self, stack: &Stack) -> impl Iterator<Item = &ReleaseId> {
        self.members.iter().filter(|(_, member)| stack.has(member)).map(|(id, _)| id)
    }

    /// The stack's members that have left its file. A disabled release is still in the file.
    pub(crate) fn departed(&self, stack: &Stack) -> Vec<&ReleaseId> {
        self.names.departed(&self.listed, self.own(stack))
    }

    /// The records of the release that the file calls `name`.
    pub(crate) fn records_of(&self, name: &ReleaseId) -> Records {
        let id = self.names.release_of(name);
        self.records.get(id).filter(|_| !self.names.is_remnant(id)).cloned().unwrap_or_default()
    }

    pub(crate) fn member(&self, name: &ReleaseId, role: Role) -> Member {
        Member::new(self.names.release_of(name), name, role, self.records_of(name))
    }

    pub(crate) fn departed_members(&self, stack: &Stack, options: &Options) -> Vec<Member> {
        let role = if options.prune { Role::Pruned } else { Role::Left };
        self.departed(stack).into_iter().map(|id| self.member(id, role.clone())).collect()
    }

    /// Refuses to apply the releases that are another stack's, or of another environment.
    pub(crate) fn refuse_foreign(&self, stack: &Stack, options: &Options) -> Result<(), Error> {
        let mut refusals = Vec::new();
        for entry in stack.entries.iter().filter(|entry| entry.is_active()) {
            let id = self.names.release_of(&entry.id);
            let Some(member) = self.members.get(id).filter(|member| !stack.has(member)) else {
                continue;
            };
            let is_same_stack = member.name == stack.name;
            let in_file = member
                .environment
                .as_ref()
                .filter(|name| is_same_stack && stack.environments.contains(name));
            let advice = match in_file {
                // To adopt it would replace that environment's values with the file's defaults.
                Some(name) if stack.environment.is_none() => format!("Pass -e {name}"),
                _ if options.flags_for(&entry.id).adopt => continue,
                Some(name) => format!("If that is the one you mean, pass -e {name}"),
                None if is_same_stack && member.environment.is_none() => {
                    "Leave out -e, or to move it to this environment, pass --adopt".to_owned()
                }
                None => "For a second copy, choose another name or make it a namespaced release. To take it over, pass --adopt".to_owned(),
            };
            refusals.push(format!("{id} is of {}. {advice}", member.describe()));
        }
        if refusals.is_empty() { Ok(()) } else { Err(Error::Refused(refusals)) }
    }

    /// If the file lists none of the releases that the cluster has under its name, it is probably another
    /// stack of that name. Refuses to prune those, and otherwise returns a warning.
    pub(crate) fn check_identity(
        &self,
        stack: &Stack,
        options: &Options,
    ) -> Result<Option<String>, Error> {
        let (departed, in_file) = (
            self.departed(stack),
            BTreeSet::from_iter(stack.entries.iter().map(|entry| &entry.id)),
        );
        let was_in_file = |id: &&ReleaseId| {
            self.records_of(id).handovers().former_names.iter().any(|name| in_file.contains(name))
        };
        let is_of_sync = |id: &&ReleaseId| {
            let mark = self.members.get(*id).and_then(|member| member.sync.as_ref());
            mark.is_some_and(|mark| options.flags.sync.as_ref() == Some(&mark.name))
        };
        let is_known = departed.len() < self.own(stack).count()
            || departed.iter().any(was_in_file)
            || departed.iter().any(is_of_sync);
        if departed.is_empty() || is_known || options.flags.adopt {
            return Ok(None);
        }
        let doubt = format!(
            "the file lists none of the releases that the cluster has as the stack {}: {}. They are probably another stack's, so give this one another name",
            stack.name,
            some_of(&departed)
        );
        match options.prune {
            true => Err(Error::Refused(vec![format!(
                "{doubt}. If a release has a new name, give it `renamedFrom`. If they are to be deleted, pass --adopt"
            )])),
            false => Ok(Some(doubt)),
        }
    }
}
