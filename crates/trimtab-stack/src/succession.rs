//! Finding the resources of Argo CD and Flux that have to let go before the stack's releases adopt their objects.

use std::collections::BTreeSet;

use trimtab_input::Package;
use trimtab_object::{json::Fields, key::Key, live::tracking::Tracker, names::mark};
use trimtab_release::{
    Claim, Error, HelmRecords, Intent, Predecessor, Writing,
    check::TO_ALLOW_CHANGES,
    gitops::{Estate, Kind, Name, Resource, configures_a_tool},
    listings,
};

use crate::{
    PreparedStack,
    packaging::all_or_refused,
    planner::{Part, Succession, Task},
    schedule,
};

/// What is found for one release.
#[derive(Default)]
struct Findings {
    succession: Option<Succession>,
    /// Helm's records, where a HelmRelease keeps them in another namespace than its objects.
    records: Option<HelmRecords>,
    notes: Vec<String>,
}

/// What the findings of all releases rest on.
struct Search<'a> {
    stack: &'a PreparedStack,
    estate: Estate,
    user: Option<&'a str>,
    /// The objects of all releases of the run.
    listed: BTreeSet<Key>,
}

fn has_release(resource: &Resource, package: &Package) -> bool {
    let names = resource.helm_names();
    resource.name.kind == Kind::HelmRelease
        && resource.is_for_this_cluster()
        && package.template.spec.default_namespace.as_ref() == Some(&names.namespace)
        && package.source.chart.is_some()
        && package.details.as_ref().is_some_and(|details| details.release == names.release)
}

impl Search<'_> {
    /// The resources that these marks name, and that could not be listed.
    async fn read_named(&self, marks: &BTreeSet<Tracker>) -> Result<Vec<Resource>, Error> {
        let mut named = Vec::new();
        for mark in marks.iter().filter(|mark| self.estate.forbidden.contains(&Kind::of(mark))) {
            let (Tracker::Kustomization { namespace, name }
            | Tracker::HelmRelease { namespace, name }) = mark
            else {
                return Err(Error::Refused(vec![format!(
                    "its objects have the marks of {mark}, which has to be stopped first. That takes the rights to list and to patch Applications"
                )]));
            };
            named.extend(
                self.stack
                    .stacks
                    .releases
                    .resource(&Name::new(Kind::of(mark), namespace, name), self.user)
                    .await?,
            );
        }
        Ok(named)
    }

    /// A line for each object that nothing would manage once the resource has let go.
    async fn left_behind(&self, resource: &Resource) -> Result<Vec<String>, Error> {
        let mut lines = Vec::new();
        for key in
            resource.inventory.difference(&self.listed).filter(|key| !configures_a_tool(key.kind()))
        {
            let live = self.stack.stacks.releases.object_of(key, "", self.user).await?;
            if live.is_some_and(|live| live.label(mark::GROUP).is_none()) {
                lines.push(format!(
                    "{key} is of {}, and not of the stack, so nothing would manage it",
                    resource.name
                ));
            }
        }
        Ok(lines)
    }

    async fn find(&self, part: &Part, package: &Package) -> Result<Findings, Error> {
        let releases = &self.stack.stacks.releases;
        let listed = listings([&releases.content_of(package).await?]).into_iter();
        let taken = BTreeSet::from_iter(
            listed.filter(|(_, listing)| listing.claim == Claim::Exclusive).map(|(key, _)| key),
        );
        let marks = releases.trackers_of(package).await?;
        let named = self.read_named(&marks).await?;
        let manages = |resource: &&Resource| {
            resource.manages(&taken, &marks) || has_release(resource, package)
        };

        let (mut findings, mut predecessors, mut changes) =
            (Findings::default(), Vec::new(), Vec::new());
        for mark in marks.iter().filter(|mark| !self.estate.served.contains(&Kind::of(mark))) {
            changes.push(format!(
                "its objects have the marks of {mark}, which is not in this cluster. If it is in another, stop it there first, or it may take them back and delete them"
            ));
        }
        for resource in self.estate.resources.iter().chain(&named).filter(manages) {
            let (name, names) = (&resource.name, resource.helm_names());
            if has_release(resource, package) && names.storage != names.namespace {
                findings.records = releases.helm_records_in(&names.storage, &names.release).await?;
            }
            if resource.has_let_go() {
                continue;
            } else if package.source.helm_revisions.is_none() {
                changes.extend(self.left_behind(resource).await?);
            }
            if name.kind == Kind::Application && package.asked.has_lookups() {
                findings.notes.push(format!(
                    "under Argo CD the chart's lookup found nothing. From now on it reads {}, so it may render otherwise",
                    package.asked.looked_up()
                ));
            }
            let stranded = resource
                .inventory
                .iter()
                .filter(|key| configures_a_tool(key.kind()) && **key != name.key());
            let stranded = Vec::from_iter(stranded);
            findings.notes.extend((!stranded.is_empty()).then(|| {
                format!(
                    "once {name} has let go, these stay as they are, and no longer follow git: {}",
                    trimtab_object::some_of(&stranded)
                )
            }));
            let uid = resource.object.text("metadata.uid").to_owned();
            let predecessor =
                Predecessor { name: name.clone(), uid, parent: self.estate.parent_of(resource) };
            predecessors.push((predecessor, self.estate.obstacle(resource)));
        }
        if !predecessors.is_empty() || !changes.is_empty() {
            let records = releases.records(&part.release).await?;
            let mode =
                Intent::new(&records, package, &self.stack.flags(part), 0)?.deployment.spec.mode;
            findings.succession = Some(Succession::new(predecessors, changes, mode));
        }
        Ok(findings)
    }
}

impl PreparedStack {
    /// A commit gains no rights over another tool's resources.
    pub(crate) fn user_for_predecessors(&self) -> Option<String> {
        self.options.sync.as_ref().and_then(|sync| Some(sync.account()?.user()))
    }

    /// Adds its predecessors to the plan of each release that adopts.
    pub(crate) async fn find_predecessors(&mut self) -> Result<(), Error> {
        let adopting =
            Vec::from_iter(self.applied().into_iter().filter(|(part, _)| self.flags(part).adopt));
        if adopting.is_empty() {
            return Ok(());
        }
        let (releases, user, mut listed) =
            (&self.stacks.releases, self.user_for_predecessors(), BTreeSet::new());
        for member in self.members.values() {
            listed.extend(listings([&releases.content_of(&member.package).await?]).into_keys());
        }
        let search = Search {
            stack: self,
            estate: releases.estate(None, user.as_deref()).await?,
            user: user.as_deref(),
            listed,
        };
        let searches = adopting.iter().map(|(part, member)| {
            self.attributed(part, "looking for other tools", search.find(part, &member.package))
        });
        let found = all_or_refused(schedule::each(Vec::from_iter(searches)).await)?;
        let ids = Vec::from_iter(adopting.iter().map(|(part, _)| part.release.clone()));
        let mut found = std::collections::BTreeMap::from_iter(ids.into_iter().zip(found));
        for part in &mut self.outline.parts {
            if let (Task::Apply { succession, retires, .. }, Some(own)) =
                (&mut part.task, found.remove(&part.release))
            {
                *succession = own.succession.map(Box::new);
                *retires = own.records.map(Box::new).or(retires.take());
                part.notes.extend(own.notes);
            }
        }
        Ok(())
    }

    /// Fails with all that stands against the letting go of a release's predecessors.
    pub(crate) async fn check_predecessors(&self, part: &Part) -> Result<(), Error> {
        let Some(succession) = part.succession().filter(|succession| !succession.observes) else {
            return Ok(());
        };
        let mut reasons = succession.obstacles.clone();
        if !succession.changes.is_empty() && !self.flags(part).allow_changes {
            reasons.extend(succession.changes.iter().cloned().chain([TO_ALLOW_CHANGES.to_owned()]));
        }
        if !reasons.is_empty() {
            return Err(Error::Refused(reasons));
        }
        for predecessor in &succession.predecessors {
            self.stacks
                .releases
                .let_go(predecessor, self.user_for_predecessors().as_deref(), Writing::DryRun)
                .await?;
        }
        Ok(())
    }
}
