//! Finding out all that the planner needs: the releases' records, what the file renders to, and the
//! labels of the objects that may change their release.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use trimtab_release::{ActiveSync, Claim, Doing, Error, Progress, listings};
use trimtab_rollout::identity::ReleaseId;

use crate::{
    Event, Listener, Options, PreparedStack, Stack, Stacks, deleting, members,
    model::StackRelease,
    packaging::{Naming, Packaged, Packager, Rendered, Rendering, Target, all_or_refused},
    planner,
    planner::{Application, Contest, Labels, Member, Names, Outline, Role, Situation, Task},
    prepared::Origin,
    redact::Redactor,
    roster::Roster,
    schedule,
    synced::{self, Retry, Standing, Syncing, Tracking},
};

/// The releases of the file that the command applies.
struct Applying<'a> {
    stacks: &'a Stacks,
    packager: &'a Packager,
    options: &'a Options,
    listen: Listener<'a>,
    roster: Roster,
    /// The releases that the file does not say are renamed, and that are.
    implied: BTreeSet<ReleaseId>,
}

impl Stacks {
    /// Renders the stack's enabled and selected releases, and plans what is to be done to each. A stack that a sync
    /// holds is planned as that sync would.
    pub async fn prepare(
        &self,
        stack: &Stack,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<PreparedStack, Error> {
        let (mut stack, mut options) = (stack.clone(), options.clone());
        deleting::refuse_partial_prune(&stack, &options)?;
        options.sync.iter().try_for_each(|sync| Tracking::bind(&mut stack, sync))?;
        let (stacks, all) =
            futures::try_join!(self.for_many(), members::all(self.client(), &stack))?;
        // A controller may have started before Argo CD or Flux was installed.
        if options.sync.as_ref().is_some_and(|sync| sync.terms.adopt.is_some()) {
            stacks
                .releases
                .catalog(Some(tokio::time::Instant::now()))
                .await
                .doing("discover the cluster's kinds")?;
        }
        if !stack.entries.iter().any(StackRelease::is_active) {
            members::refuse_other_environment(&all, &stack)?;
        }
        match synced::holder(&stacks.releases, &stack, &all, options.flags.sync.as_ref()).await? {
            Some(other) if options.sync.is_some() => {
                return Err(Error::Refused(vec![format!(
                    "the stack {} is synced by {} too. Delete or pause one of the two syncs",
                    stack.name, other.id
                )]));
            }
            Some(ActiveSync { id, terms, .. }) => {
                stack = stack.with_variables(&terms.vars)?;
                let sync = Syncing { id, terms, commit: None, retry: Retry::No };
                Tracking::bind(&mut stack, &sync)?;
                options = options.for_sync(sync);
                options.prune &= !stack.has_selector;
            }
            None => {}
        }

        let mut roster = stacks.roster(&stack, all, &options, listen).await?;
        let tracking = match &options.sync {
            Some(sync) => {
                let narrowing =
                    Tracking::narrow(&stacks.releases, &mut stack, &mut roster, (sync, &options));
                Some(Box::pin(narrowing).await?)
            }
            None => None,
        };
        options.prune &= !tracking.as_ref().is_some_and(Tracking::has_obstacle);
        let packager = Packager::new(stack, self.client().default_namespace(), tracking);
        Box::pin(stacks.prepare_from(packager, roster, Rendered::default(), &options, listen)).await
    }

    /// Like [`prepare`](Self::prepare), for a stack that has been prepared before. The releases in `rendered` are not
    /// rendered again.
    pub(crate) async fn prepare_again(
        &self,
        packager: Packager,
        rendered: Rendered,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<PreparedStack, Error> {
        let (stacks, all) =
            futures::try_join!(self.for_many(), members::all(self.client(), &packager.stack))?;
        let roster = stacks.roster(&packager.stack, all, options, listen).await?;
        stacks.prepare_from(packager, roster, rendered, options, listen).await
    }

    /// Reads the records of the stack's releases, if the file may act on them.
    async fn roster(
        &self,
        stack: &Stack,
        all: members::Members,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<Roster, Error> {
        let roster = Roster::read(&self.releases, stack, all).await?;
        roster.refuse_foreign(stack, options)?;
        if let Some(doubt) = roster.check_identity(stack, options)? {
            listen(&stack.name, Event::Progress(Progress::Warning(&doubt)));
        }
        Ok(roster)
    }

    async fn prepare_from(
        self,
        packager: Packager,
        roster: Roster,
        mut rendered: Rendered,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<PreparedStack, Error> {
        let (stacks, stack) = (self, &packager.stack);
        let mut applying = Applying {
            stacks: &stacks,
            packager: &packager,
            options,
            listen,
            roster,
            implied: BTreeSet::new(),
        };
        let (outline, renderings) = loop {
            let renderings = applying.render(rendered).await?;
            let (members, contest) = applying.members(&renderings).await?;
            let renamed = applying.roster.names.imply(&members).map_err(Error::Refused)?;
            if renamed.is_empty() {
                break (
                    stacks.outline(&members, &applying.roster.names, contest).await?,
                    renderings,
                );
            }
            rendered = renderings
                .into_iter()
                .filter_map(|(name, rendering)| Some((name, rendering.packaged()?.into())))
                .collect();
            applying.implied.extend(renamed);
        };

        let hidden = applying.secrets_of_unrendered(&renderings).await?;
        let mut prepared = PreparedStack::new(stacks, stack, options, outline);
        prepared.redactor = hidden;
        for (name, rendering) in renderings {
            match rendering {
                Rendering::Done(packaged) => prepared.add(*packaged),
                Rendering::Deferred(why) => drop(prepared.deferred.insert(name, why)),
            }
        }
        let helm_names = stack
            .entries
            .iter()
            .filter_map(|entry| Some((entry.id.clone(), entry.helm_release.clone()?)));
        prepared.find_helm_records(&helm_names.collect()).await?;
        Box::pin(prepared.find_predecessors(listen)).await?;
        prepared.origin = Origin::File(Box::new(packager));
        prepared.refuse_moves_while_adopting().await?;
        prepared.complete_surroundings().await;
        Ok(prepared)
    }

    /// Reads what each of these members holds.
    pub(crate) async fn read_held(&self, mut unread: Vec<&mut Member>) -> Result<(), Error> {
        let reads =
            Vec::from_iter(unread.iter().map(|member| self.releases.held_objects(&member.records)));
        let all = all_or_refused(schedule::each(reads).await)?;
        for (member, held) in unread.iter_mut().zip(all) {
            // It has rolled out, so it has what the file gives it.
            if matches!(member.role, Role::Applied(_)) && member.wanted.is_none() {
                member.wanted = Some(held.clone());
            }
            member.held = held;
        }
        Ok(())
    }

    /// Reads the labels of the contested objects, and runs the planner.
    pub(crate) async fn outline(
        &self,
        members: &[Member],
        names: &Names,
        contest: Contest,
    ) -> Result<Outline, Error> {
        let mut labels = None;
        if contest > Contest::None {
            let contested = planner::contested(members);
            let reads = Vec::from_iter(
                contested.iter().map(|(key, listing)| self.releases.owner_of(key, listing)),
            );
            let owners = contested.iter().zip(all_or_refused(schedule::each(reads).await)?);
            labels = Some(Labels::from_iter(
                owners.filter_map(|((key, _), owner)| Some(((*key).clone(), owner?))),
            ));
        }
        let situation =
            Situation { members, names, labels: labels.as_ref(), now: Timestamp::now() };
        planner::plan(&situation).map_err(Error::Refused)
    }
}

impl Applying<'_> {
    fn target<'e>(&self, entry: &'e StackRelease) -> Target<'e> {
        let naming = match self.roster.names.release_of(&entry.id) {
            release if *release == entry.id && self.roster.names.is_remnant(release) => {
                Naming::Occupied
            }
            release if *release == entry.id => Naming::Own,
            release if self.implied.contains(&entry.id) => Naming::Implied(release.clone()),
            release => Naming::Renamed(release.clone()),
        };
        Target { entry, naming, records: self.roster.records_of(&entry.id) }
    }

    async fn render(&self, rendered: Rendered) -> Result<BTreeMap<ReleaseId, Rendering>, Error> {
        let active = self.packager.stack.entries.iter().filter(|entry| entry.is_active());
        let targets = Vec::from_iter(active.map(|entry| self.target(entry)));
        let renderings = self.packager.package_all(
            &self.stacks.releases,
            &targets,
            rendered,
            self.options,
            self.listen,
        );
        let renderings = all_or_refused(renderings.await?)?;
        Ok(targets.iter().map(|target| target.entry.id.clone()).zip(renderings).collect())
    }

    /// A chart may have looked up a secret value of a release that a sync has not rendered.
    async fn secrets_of_unrendered(
        &self,
        renderings: &BTreeMap<ReleaseId, Rendering>,
    ) -> Result<Redactor, Error> {
        let has_lookups = renderings
        .values()
        .any(|rendering| matches!(rendering, Rendering::Done(packaged) if packaged.package.asked.has_lookups()));
        let tracking = self.packager.tracking.iter().filter(|_| has_lookups);
        let records = tracking
            .flat_map(|tracking| tracking.releases.keys())
            .map(|name| self.roster.records_of(name));
        let records = Vec::from_iter(records);
        let reads = Vec::from_iter(
            records.iter().map(|records| self.stacks.releases.stored_secrets(records)),
        );
        Ok(Redactor::new(
            all_or_refused(schedule::each(reads).await)?.into_iter().flatten().collect(),
        ))
    }

    /// The members, with as much of their objects as the contest calls for.
    async fn members(
        &mut self,
        renderings: &BTreeMap<ReleaseId, Rendering>,
    ) -> Result<(Vec<Member>, Contest), Error> {
        let (stack, releases) = (&self.packager.stack, &self.stacks.releases);
        let active = Vec::from_iter(stack.entries.iter().filter(|entry| entry.is_active()));
        let needs = stack.needs_among(&Vec::from_iter(active.iter().map(|entry| &entry.id)));
        let mut members = Vec::new();
        for (entry, needs) in active.iter().zip(needs) {
            let needs = needs
                .iter()
                .map(|at| self.roster.names.release_of(&active[*at].id).clone())
                .collect();
            let Some(Rendering::Done(packaged)) = renderings.get(&entry.id) else {
                members.push(self.roster.member(&entry.id, Role::Deferred { needs }));
                continue;
            };
            let (template_hash, stack) =
                (packaged.package.template.hash(), stack.membership(entry));
            let mut member = self
                .roster
                .member(&entry.id, Role::Applied(Application { template_hash, stack, needs }));
            self.describe(&mut member, packaged);
            members.push(member);
        }
        let is_changing = |member: &&mut Member| !member.is_idle() && member.wanted.is_some();
        self.stacks.read_held(members.iter_mut().filter(is_changing).collect()).await?;
        members.extend(self.roster.departed_members(stack, self.options));

        let contest = Contest::of(&members);
        if contest > Contest::None {
            self.roster.read_all(releases, stack).await?;
        }
        members.extend(self.idle_members(contest).await?);
        if contest > Contest::None {
            let others = members.iter_mut().filter(|member| !is_changing(member));
            self.stacks.read_held(others.collect()).await?;
        }
        Ok((members, contest))
    }

    fn describe(&self, member: &mut Member, packaged: &Packaged) {
        if let Some(content) = &packaged.pending {
            member.wanted = Some(listings([content]));
            member.has_hooks = !self.options.flags.no_hooks
                && content.items().any(|item| item.manifest.controls.hook.is_some());
        }
    }

    /// The releases that are unselected or disabled. They are rendered if an object may be meant for one.
    async fn idle_members(&self, contest: Contest) -> Result<Vec<Member>, Error> {
        let idle = self.packager.stack.entries.iter().filter(|entry| !entry.is_active());
        let role =
            |entry: &StackRelease| if entry.is_enabled { Role::Unselected } else { Role::Disabled };
        let mut members =
            Vec::from_iter(idle.clone().map(|entry| self.roster.member(&entry.id, role(entry))));
        if contest < Contest::Drop || members.is_empty() {
            return Ok(members);
        }

        // What a settled release of a sync holds is what the file gives it.
        let is_open = |name: &ReleaseId| {
            let tracked =
                self.packager.tracking.as_ref().and_then(|tracking| tracking.releases.get(name));
            tracked.is_none_or(|tracked| tracked.standing != Standing::Settled)
        };
        let targets =
            Vec::from_iter(idle.filter(|entry| is_open(&entry.id)).map(|entry| self.target(entry)));
        let renderings = self.packager.package_all(
            &self.stacks.releases,
            &targets,
            Rendered::default(),
            self.options,
            &|_, _| {},
        );
        let mut refusals = Vec::new();
        for (member, rendering) in
            members.iter_mut().filter(|member| is_open(&member.name)).zip(renderings.await?)
        {
            let why = match rendering {
                Ok(Rendering::Done(packaged)) => {
                    self.describe(member, &packaged);
                    continue;
                }
                Ok(Rendering::Deferred(why)) => why,
                Err(error) => error.to_string(),
            };
            let doubt = format!(
                "it is not known whether {} lists what other releases drop: {why}",
                member.name
            );
            match member.role {
                // It may be disabled just because it cannot be rendered here.
                Role::Disabled => (self.listen)(
                    &self.packager.stack.name,
                    Event::Progress(Progress::Warning(&doubt)),
                ),
                _ => refusals.push(doubt),
            }
        }
        if refusals.is_empty() { Ok(members) } else { Err(Error::Refused(refusals)) }
    }
}

impl PreparedStack {
    /// The upgrade that follows an import would prune an object that another release is about to adopt.
    async fn refuse_moves_while_adopting(&self) -> Result<(), Error> {
        let packages = || self.members.values().map(|member| &member.package);
        if packages().all(|package| package.import().is_none()) {
            return Ok(());
        }
        let (releases, mut wanted, mut refusals) =
            (&self.stacks.releases, BTreeMap::new(), Vec::new());
        for package in packages().filter(|package| !package.bundles.is_empty()) {
            let listed = listings([&releases.content_of(package).await?]).into_iter();
            wanted.extend(
                listed
                    .filter(|(_, listing)| listing.claim == Claim::Exclusive)
                    .map(|(key, _)| (key, &package.id)),
            );
        }
        for import in packages().filter_map(|package| package.import()) {
            for key in listings([&releases.content_of(import).await?]).keys() {
                refusals.extend(wanted.get(key).filter(|taker| ***taker != import.id).map(|taker| {
                    format!("{key} is in Helm's release of {}, and the stack gives it to {taker}. Adopt them as they are, and then move it", import.id)
                }));
            }
        }
        if refusals.is_empty() { Ok(()) } else { Err(Error::Refused(refusals)) }
    }

    /// Adds the retiring of Helm's records to the plan of each release that adopts one of Helm's.
    /// `names` has Helm's name of those for which the file gives one.
    pub(crate) async fn find_helm_records(
        &mut self,
        names: &BTreeMap<ReleaseId, String>,
    ) -> Result<(), Error> {
        let releases = &self.stacks.releases;
        let flagged = self
            .applied()
            .into_iter()
            .map(|(part, member)| (part, member, self.options.flags_for(&part.name)));
        let adopting = Vec::from_iter(flagged.filter(|(.., flags)| flags.adopt));
        let reads = Vec::from_iter(adopting.iter().map(|(part, member, flags)| {
            releases.helm_records(
                &member.package,
                names.get(&part.name).map_or(part.release.name(), String::as_str),
                flags,
            )
        }));
        let found = all_or_refused(schedule::each(reads).await)?;
        let mut found =
            BTreeMap::from_iter(adopting.iter().map(|(part, ..)| part.release.clone()).zip(found));
        for part in &mut self.outline.parts {
            if let Task::Apply { retires, .. } = &mut part.task {
                *retires = found.remove(&part.release).flatten().map(Box::new);
            }
        }
        Ok(())
    }
}
