//! `stack plan`: the simulated reads around the stack's planner.

use std::collections::{BTreeMap, BTreeSet};

use trimtab_input::Package;
use trimtab_object::{json::Fields, names::mark};
use trimtab_release::{Deletion, Flags, Intent, Objects, Preview, check};
use trimtab_rollout::{
    identity::ReleaseId,
    planner,
    planner::{Decision, Step, Verb, teardown},
    records::{Membership, Records},
};
use trimtab_stack::planner::{
    Application, Contest, Labels, Listed, Member, Names, Outline, Part, Role, Situation, Task,
    contested, plan,
};

use super::{
    cluster::Cluster,
    commit::{App, Commit, Entry},
    promises::Shown,
};

/// The flags of `stack apply`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    /// The one application that `-l` selects.
    pub(super) only: Option<App>,
    pub(super) prune: bool,
    pub(super) allow_destroy: bool,
    pub(super) no_hooks: bool,
    pub(super) rollback_on_failure: bool,
    /// `--adopt`, with the mode that the file then gives each release.
    pub(super) adopt: Option<trimtab_rollout::api::Mode>,
}

impl Options {
    pub(super) fn flags(self, part: &Part) -> Flags {
        let (adopt, beside) = (self.adopt.is_some(), part.observes_beside());
        let Self { allow_destroy, no_hooks, rollback_on_failure, .. } = self;
        Flags { allow_destroy, no_hooks, rollback_on_failure, adopt, beside, ..Flags::default() }
    }

    pub(super) fn deletion(self) -> Deletion {
        Deletion {
            objects: if self.allow_destroy { Objects::Destroy } else { Objects::Delete },
            ..Deletion::default()
        }
    }

    fn role_if_idle(self, entry: &Entry) -> Option<Role> {
        match self.only {
            _ if !entry.is_enabled => Some(Role::Disabled),
            Some(app) if app != entry.app => Some(Role::Unselected),
            _ => None,
        }
    }
}

/// A plan, as it could be saved.
pub(super) struct Plan {
    pub(super) commit: Commit,
    pub(super) options: Options,
    pub(super) outline: Outline,
    pub(super) packages: BTreeMap<ReleaseId, Package>,
    pub(super) hash: Option<String>,
    pub(super) shown: Shown,
}

impl Cluster {
    /// The plan of a commit, or why it is refused.
    pub(super) fn plan(&mut self, commit: &Commit, options: Options) -> Result<Plan, Vec<String>> {
        let records = BTreeMap::from_iter(
            self.server.releases().map(|(id, records)| (id.clone(), records.clone())),
        );
        let listed =
            |entry| Listed { name: commit.name(entry), renamed_from: commit.renamed_from(entry) };
        let listed = Vec::from_iter(commit.entries.values().map(listed));
        let mut names = Names::resolve(&listed, &records);
        let (members, contest, packages) = loop {
            let (members, contest, packages) = self.members(commit, options, &listed, &names);
            if names.imply(&members)?.is_empty() {
                break (members, contest, packages);
            }
        };

        let labels = (contest > Contest::None).then(|| {
            Labels::from_iter(contested(&members).into_iter().filter_map(|(key, _)| {
                let label = self.server.objects.get(key.name())?.label(mark::GROUP)?;
                Some((key.clone(), ReleaseId::of_object(key.namespace(), label)))
            }))
        });
        let mut outline = plan(&Situation {
            members: &members,
            names: &names,
            labels: labels.as_ref(),
            now: self.server.now,
        })?;
        for (part, mode) in outline.parts.iter_mut().zip(options.adopt.iter().cycle()) {
            self.find_predecessor(part, *mode);
        }
        let shown = Shown::new(&self.server, commit, options.allow_destroy);
        let mut plan =
            Plan { commit: commit.clone(), options, outline, packages, hash: None, shown };
        self.preview_all(&mut plan).map(|()| plan)
    }

    fn members(
        &self,
        commit: &Commit,
        options: Options,
        listed: &[Listed],
        names: &Names,
    ) -> (Vec<Member>, Contest, BTreeMap<ReleaseId, Package>) {
        let is_active = |entry: &&Entry| options.role_if_idle(entry).is_none();
        let needs = |entry: &Entry| {
            std::iter::successors(entry.needs, |need| commit.entries[need].needs)
                .map(|need| &commit.entries[&need])
        };
        let is_occupied = |entry: &Entry| names.is_remnant(names.release_of(&commit.name(entry)));

        let (mut members, mut packages, mut renderings) = (Vec::new(), BTreeMap::new(), Vec::new());
        for entry in commit.entries.values() {
            let name = commit.name(entry);
            let id = names.release_of(&name);
            let mut package = entry.package(id);
            package
                .settings
                .extend(options.adopt.map(|mode| ("mode".to_owned(), mode.as_str().into())));
            let is_deferred = is_occupied(entry) || needs(entry).filter(is_active).any(is_occupied);
            let needs = Vec::from_iter(
                needs(entry)
                    .find(is_active)
                    .map(|need| names.release_of(&commit.name(need)).clone()),
            );
            let (template_hash, stack) = (package.template.hash(), commit.membership(entry));
            let role = options.role_if_idle(entry).unwrap_or_else(|| match is_deferred {
                true => Role::Deferred { needs },
                false => Role::Applied(Application { template_hash, stack: stack.clone(), needs }),
            });

            let records = if is_occupied(entry) { Records::default() } else { self.records(id) };
            let mut member = Member::new(id, &name, role, records);
            let wanted = self.listings([&package.template]);
            member.has_hooks = entry.has_hooks && !options.no_hooks;
            if matches!(member.role, Role::Applied(_)) {
                member.wanted = Some(wanted.clone());
                let membership = Some(serde_json::json!(stack).to_string());
                packages.insert(id.clone(), Package { membership, ..package });
            }
            members.push(member);
            renderings.push(wanted);
        }
        let own = self.server.releases().filter(|(_, records)| Membership::of(records).is_some());
        let role = if options.prune { Role::Pruned } else { Role::Left };
        for id in names.departed(listed, own.map(|(id, _)| id)) {
            members.push(Member::new(id, id, role.clone(), self.records(id)));
        }

        for member in &mut members {
            let mut templates =
                Vec::from_iter(member.records.unfinished().map(|set| set.template()));
            let waiting =
                member.records.live_deployment().filter(|_| member.records.lacks_revision());
            templates.extend(waiting.map(|deployment| deployment.record.spec.template.clone()));
            member.held = self.listings(&templates);
        }
        let contest = Contest::of(&members);
        for (member, wanted) in members.iter_mut().zip(renderings) {
            if member.is_idle() && contest == Contest::Drop {
                member.wanted = Some(wanted);
            }
        }
        (members, contest, packages)
    }

    /// Plans each release, fixes its losses, and refuses those that the flags do not allow.
    fn preview_all(&mut self, plan: &mut Plan) -> Result<(), Vec<String>> {
        let (mut previews, mut refusals) = (BTreeMap::new(), Vec::new());
        for part in &mut plan.outline.parts {
            let Some(decision) =
                self.preview_part(part, plan.packages.get_mut(&part.release), plan.options)?
            else {
                continue;
            };
            let mut preview = Preview { losses: decision.losses(), ..Preview::default() };
            let hash = decision
                .plan_hash
                .clone()
                .unwrap_or_else(|| planner::hash_of_repairs(decision.steps()));
            preview.plan_hash = Some(
                preview
                    .digest_of_losses()
                    .map_or(hash.clone(), |lost| planner::extend_hash(&hash, &lost)),
            );
            part.losses = preview.losses.iter().flat_map(|loss| loss.ids.clone()).collect();
            refusals.extend(
                check::permit(&preview.losses, &[], plan.options.allow_destroy, &mut |_| {})
                    .err()
                    .into_iter()
                    .flatten(),
            );

            let changes = decision.steps().iter().filter_map(Step::change);
            let deleted = changes
                .filter(|change| change.verb == Verb::Delete)
                .map(|change| change.item.key.name().to_owned());
            let template = plan.packages.get(&part.release).map(|package| package.template.clone());
            plan.shown.release(&part.release, template, BTreeSet::from_iter(deleted));
            previews.insert(part.release.clone(), preview);
        }
        plan.shown.steps(plan.outline.steps().iter().filter_map(|step| step.describe()));
        plan.hash = plan.outline.hash(&previews);
        if refusals.is_empty() { Ok(()) } else { Err(refusals) }
    }

    fn preview_part(
        &mut self,
        part: &Part,
        package: Option<&mut Package>,
        options: Options,
    ) -> Result<Option<Decision>, Vec<String>> {
        let stored = self.records(&part.release);
        let records = match (&part.task, package) {
            (Task::Apply { .. }, Some(package)) => {
                package.handovers = Some(part.shown_handovers().clone());
                let intent = Intent::new(&stored, package, &options.flags(part), 0)
                    .map_err(|error| vec![error.to_string()])?;
                package.handovers = Some(part.handovers.rolling_out.clone());
                intent.records(&stored)
            }
            (Task::Delete { .. }, _) => {
                let amended = part.deletion(&options.deletion()).amended(&stored);
                teardown::foreseen(
                    &amended,
                    teardown::Losses::Held,
                    &teardown::Options { no_hooks: true, ..Default::default() },
                )
            }
            _ => return Ok(None),
        };
        Ok(Some(self.preview(&part.release, records)))
    }
}
