//! Finding the resources of Argo CD and Flux that have to let go before the stack's releases adopt their objects.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use trimtab_input::Package;
use trimtab_object::{json::Fields, key::Key, live::tracking::Tracker, names::mark, some_of};
use trimtab_release::{
    Claim, Error, HelmRecords, Intent, Listings, Predecessor, Progress, Writing,
    check::TO_ALLOW_CHANGES,
    gitops::{Estate, Kind, Name, Resource, configures_a_tool},
    listings,
};
use trimtab_rollout::api::Mode;

use crate::{
    Event, Listener, PreparedStack,
    packaging::all_or_refused,
    planner::{Part, Succession, Task},
    schedule,
};

/// A release that adopts.
struct Successor<'a> {
    part: &'a Part,
    package: &'a Package,
    listed: Listings,
    /// The mode that it is to have.
    mode: Mode,
    is_paused: bool,
}

/// What is found for one release.
struct Findings {
    succession: Option<Succession>,
    /// Helm's records, where a HelmRelease keeps them in another namespace than its objects.
    records: Option<HelmRecords>,
}

/// What the findings of all releases rest on.
struct Search<'a> {
    stack: &'a PreparedStack,
    estate: Estate,
    user: Option<&'a str>,
    /// The objects of all releases that are to take theirs in this run.
    taken: BTreeSet<&'a Key>,
}

/// The objects that are the release's alone.
fn exclusive(listed: &Listings) -> BTreeSet<Key> {
    listed
        .iter()
        .filter(|(_, listing)| listing.claim == Claim::Exclusive)
        .map(|(key, _)| key.clone())
        .collect()
}

fn has_release(resource: &Resource, package: &Package) -> bool {
    let names = resource.helm_names();
    resource.name.kind == Kind::HelmRelease
        && resource.is_for_this_cluster()
        && package.template.spec.default_namespace.as_ref() == Some(&names.namespace)
        && package.source.chart.is_some()
        && package.details.as_ref().is_some_and(|details| details.release == names.release)
}

/// A line for each mark whose maker is not among `managers`, and so cannot be stopped.
fn unaccounted(marks: &BTreeSet<Tracker>, managers: &[&Resource]) -> Vec<String> {
    let has_made = |manager: &Resource, mark: &Tracker| match mark {
        Tracker::Application(None) => manager.name.kind == Kind::Application,
        named => manager.is_named_by(named),
    };
    let others =
        marks.iter().filter(|mark| !managers.iter().any(|manager| has_made(manager, mark)));
    let line = |mark| {
        format!(
            "its objects have the marks of {mark}, and nothing in this cluster lists them. If that is in another cluster, stop it there first, or it may take them back and delete them"
        )
    };
    others.map(line).collect()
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
    async fn left_behind(&self, resource: &Resource, own: &Listings) -> Result<Vec<String>, Error> {
        let is_left = |key: &&Key| {
            !self.taken.contains(key) && !own.contains_key(key) && !configures_a_tool(key.kind())
        };
        let mut lines = Vec::new();
        for key in resource.inventory.iter().filter(is_left) {
            let live = self.stack.stacks.releases.object_of(key, "", self.user).await?;
            if live.is_some_and(|live| live.label(mark::GROUP).is_none()) {
                lines.push(format!(
                    "{key} is of {}, and no release takes it now, so nothing would manage it",
                    resource.name
                ));
            }
        }
        Ok(lines)
    }

    /// What else changes once the resource has let go.
    fn consequences(&self, resource: &Resource, package: &Package) -> Vec<String> {
        let (name, mut lines) = (&resource.name, Vec::new());
        if name.kind == Kind::Application && package.asked.has_lookups() {
            let asked = package.asked.looked_up();
            lines.push(format!("under Argo CD the chart's lookup found nothing. From now on it reads {asked}, so it may render otherwise"));
        }
        let children = Vec::from_iter(
            resource
                .inventory
                .iter()
                .filter(|key| configures_a_tool(key.kind()) && **key != name.key()),
        );
        if !children.is_empty() {
            lines.push(format!(
                "once {name} has let go, these stay as they are, and no longer follow git: {}",
                some_of(&children)
            ));
        }
        let others = self.estate.resources.iter().filter(|other| {
            !other.is_suspended() && !other.inventory.iter().any(|key| self.taken.contains(key))
        });
        let dependents = Vec::from_iter(
            others.filter(|other| other.dependencies().contains(name)).map(|other| &other.name),
        );
        if name.kind == Kind::Kustomization && !dependents.is_empty() {
            lines.push(format!(
                "Flux applies no new commit to {} until {name} is taken out of its dependsOn",
                some_of(&dependents)
            ));
        }
        lines
    }

    async fn find(
        &self,
        Successor { package, listed, mode, .. }: &Successor<'_>,
    ) -> Result<Findings, Error> {
        let releases = &self.stack.stacks.releases;
        let (objects, marks) = (exclusive(listed), releases.trackers_of(package).await?);
        let named = self.read_named(&marks).await?;
        let all = self.estate.resources.iter().chain(&named);
        let managers = Vec::from_iter(all.filter(|resource| {
            resource.manages(&objects, &marks) || has_release(resource, package)
        }));

        let (mut due, mut stopped, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        let (mut changes, mut records) = (unaccounted(&marks, &managers), None);
        for resource in managers {
            let (names, uid) =
                (resource.helm_names(), resource.object.text("metadata.uid").to_owned());
            if has_release(resource, package) && names.storage != names.namespace {
                records = releases.helm_records_in(&names.storage, &names.release).await?;
            }
            let predecessor = Predecessor {
                name: resource.name.clone(),
                uid,
                parent: self.estate.parent_of(resource),
            };
            if resource.has_let_go() {
                stopped.push(predecessor);
                continue;
            }
            // Helm's manifest says that better, and what has gone from it is pruned.
            if resource.name.kind != Kind::HelmRelease || package.source.helm_revisions.is_none() {
                changes.extend(self.left_behind(resource, listed).await?);
            }
            warnings.extend(self.consequences(resource, package));
            due.push((predecessor, self.estate.obstacle(resource)));
        }
        let is_found = !(due.is_empty() && stopped.is_empty() && changes.is_empty());
        Ok(Findings {
            succession: is_found.then(|| Succession {
                stopped,
                warnings,
                ..Succession::new(due, changes, *mode)
            }),
            records,
        })
    }
}

impl PreparedStack {
    /// A commit gains no rights over another tool's resources.
    pub(crate) fn user_for_predecessors(&self) -> Option<String> {
        self.options.sync.as_ref().and_then(|sync| Some(sync.account()?.user()))
    }

    async fn successor<'a>(
        &self,
        part: &'a Part,
        package: &'a Package,
    ) -> Result<Successor<'a>, Error> {
        let releases = &self.stacks.releases;
        let (records, listed) = (
            releases.records(&part.release).await?,
            listings([&releases.content_of(package).await?]),
        );
        // If there is no such deployment, the release's own plan says why.
        let intent = Intent::new(&records, package, &self.flags(part), 0);
        let mode = intent.map_or(records.mode(), |intent| intent.deployment.spec.mode);
        Ok(Successor {
            part,
            package,
            listed,
            mode,
            is_paused: records.pauses().release.holds_at(Timestamp::now()),
        })
    }

    /// Warns of each resource that is at work on the objects of a release that does not adopt.
    async fn warn_of_rivals(&self, estate: &Estate, listen: Listener<'_>) -> Result<(), Error> {
        let rivals = Vec::from_iter(
            estate
                .resources
                .iter()
                .filter(|other| !other.inventory.is_empty() && other.stopping().is_some()),
        );
        for (part, member) in self
            .applied()
            .into_iter()
            .filter(|(part, _)| !rivals.is_empty() && !self.flags(part).adopt)
        {
            let objects =
                exclusive(&listings([&self.stacks.releases.content_of(&member.package).await?]));
            for rival in rivals.iter().filter(|rival| rival.manages(&objects, &BTreeSet::new())) {
                let warning = format!(
                    "{} manages its objects too, and may delete them. --adopt stops that",
                    rival.name
                );
                listen(&part.name.to_string(), Event::Progress(Progress::Warning(&warning)));
            }
        }
        Ok(())
    }

    /// Adds its predecessors to the plan of each release that adopts.
    pub(crate) async fn find_predecessors(&mut self, listen: Listener<'_>) -> Result<(), Error> {
        if self.members.is_empty() {
            return Ok(());
        }
        let user = self.user_for_predecessors();
        let estate = match self.stacks.releases.estate(None, user.as_deref()).await {
            // Only a warning would rest on it.
            Err(_) if self.applied().iter().all(|(part, _)| !self.flags(part).adopt) => {
                return Ok(());
            }
            estate => estate?,
        };
        self.warn_of_rivals(&estate, listen).await?;
        let adopting = self.applied().into_iter().filter(|(part, _)| self.flags(part).adopt);
        let reads =
            Vec::from_iter(adopting.map(|(part, member)| self.successor(part, &member.package)));
        let successors = all_or_refused(schedule::each(reads).await)?;
        let taking = successors.iter().filter(|own| own.mode != Mode::Observe && !own.is_paused);
        let taken = taking.flat_map(|own| own.listed.keys()).collect();
        let search = Search { stack: self, estate, user: user.as_deref(), taken };
        let searches = successors
            .iter()
            .map(|own| self.attributed(own.part, "looking for other tools", search.find(own)));
        let found = all_or_refused(schedule::each(Vec::from_iter(searches)).await)?;
        let mut found =
            BTreeMap::from_iter(successors.iter().map(|own| own.part.release.clone()).zip(found));
        for part in &mut self.outline.parts {
            if let (Task::Apply { succession, retires, .. }, Some(own)) =
                (&mut part.task, found.remove(&part.release))
            {
                *succession = own.succession.map(Box::new);
                *retires = own.records.map(Box::new).or(retires.take());
            }
        }
        Ok(())
    }

    /// Fails if any of these is at work again.
    pub(crate) async fn confirm_stopped(&self, stopped: &[Predecessor]) -> Result<(), Error> {
        for predecessor in stopped {
            self.stacks
                .releases
                .confirm_let_go(predecessor, self.user_for_predecessors().as_deref())
                .await?;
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
        self.confirm_stopped(&succession.stopped).await
    }
}
