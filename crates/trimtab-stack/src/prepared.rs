//! A stack that has been rendered and outlined: showing its plan, and checking it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::Namespace;

use trimtab_client::api::{Collection, Query};
use trimtab_driver::{Lookup, StandIn, Surroundings};
use trimtab_input::{Package, helm::without_login};
use trimtab_object::key::Key;
use trimtab_release::{Error, Flags, Preview, Releases, Verb, Wait};
use trimtab_rollout::identity::ReleaseId;

use crate::{
    Action, Options, ReleasePlan, Stack, StackName, StackPlan, Stacks,
    calls::Done,
    deleting,
    model::TIMEOUT,
    packaging::{Packaged, Packager, all_or_refused},
    planner::{Outline, Part, Task},
    redact::Redactor,
    schedule,
};

/// One release to apply.
pub(crate) struct PreparedRelease {
    pub(crate) package: Package,
    /// What the release's plan and check assume that other releases have done.
    pub(crate) surroundings: Surroundings,
}

/// A stack with its releases rendered. Nothing has been written.
pub struct PreparedStack {
    pub(crate) stacks: Stacks,
    pub(crate) name: StackName,
    pub(crate) context: Option<String>,
    pub(crate) options: Options,
    pub(crate) outline: Outline,
    /// The releases to apply, by the names of their records.
    pub(crate) members: BTreeMap<ReleaseId, PreparedRelease>,
    /// The releases that the stack is meant to have after the run. A saved plan does not know them all.
    pub(crate) listed: Option<BTreeSet<ReleaseId>>,
    /// By the releases' names in the file.
    pub(crate) timeouts: BTreeMap<ReleaseId, Duration>,
    /// Why each release that is deferred cannot be rendered yet, by its name in the file.
    pub(crate) deferred: BTreeMap<ReleaseId, String>,
    pub(crate) losses: Losses,
    pub(crate) redactor: Redactor,
    pub(crate) origin: Origin,
    pub(crate) replanning: Replanning,
}

/// Whether a release that cannot be planned until its needs have rolled out is planned then.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Replanning {
    Allowed,
    /// It is skipped, since only the first plan has been approved.
    Forbidden,
}

/// Whether the outline has each release's losses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Losses {
    Unknown,
    /// They have been shown or checked, and no later look may add to them.
    Fixed,
}

impl PreparedRelease {
    /// These releases, with this member's surroundings.
    pub(crate) fn among(&self, releases: &Releases) -> Releases {
        releases.within(self.surroundings.clone())
    }
}

/// Where the manifests of a [`PreparedStack`] come from.
pub(crate) enum Origin {
    /// A stack file. The packager can render a release again once its needs have rolled out.
    File(Box<Packager>),
    /// A saved plan, whose manifests are final, or a deletion, which has none.
    Fixed,
}

impl PreparedStack {
    /// A stack whose releases have yet to be [added](Self::add).
    pub(crate) fn new(stacks: Stacks, stack: &Stack, options: &Options, outline: Outline) -> Self {
        Self {
            stacks,
            name: stack.full_name(),
            context: stack.context.clone(),
            options: options.clone(),
            outline,
            members: BTreeMap::new(),
            listed: Some(stack.entries.iter().map(|entry| entry.id.clone()).collect()),
            timeouts: stack.entries.iter().map(|entry| (entry.id.clone(), entry.timeout)).collect(),
            deferred: BTreeMap::new(),
            losses: Losses::Unknown,
            redactor: Redactor::default(),
            origin: Origin::Fixed,
            replanning: Replanning::Allowed,
        }
    }

    pub(crate) fn add(&mut self, Packaged { package, redactor, surroundings, .. }: Packaged) {
        self.redactor.extend(&redactor);
        self.members.insert(package.id.clone(), PreparedRelease { package, surroundings });
    }

    /// Gives each release its handovers, and adds to its surroundings the objects that move and the
    /// namespaces that exist now.
    pub(crate) async fn complete_surroundings(&mut self) {
        let mut stand_in = None;
        if self.members.keys().any(|id| id.namespace().is_none()) {
            let namespaces = Query::new(Collection::of::<Namespace>(None)).metadata_only();
            let listed = namespaces.list(self.stacks.client()).await.ok();
            let names = listed.map(|(all, _)| {
                all.iter().map(|namespace| namespace.head().name.clone()).collect()
            });
            stand_in = names.map(|names| Arc::new(StandIn::new(names)));
        }
        for part in &self.outline.parts {
            let Some(PreparedRelease { package, surroundings }) =
                self.members.get_mut(&part.release)
            else {
                continue;
            };
            let plain = self
                .outline
                .moves
                .iter()
                .filter(|moved| moved.is_plain && moved.to == part.release);
            surroundings.without_secrets =
                plain.flat_map(|moved| &moved.objects).map(Key::from).collect();
            surroundings.renamed_from =
                part.planned.handovers.original().map(|original| original.release.clone());
            surroundings.stand_in.clone_from(&stand_in);
            package.handovers = Some(part.shown_handovers().clone());
        }
    }

    /// The releases to apply, each after those that it needs.
    pub(crate) fn applied(&self) -> Vec<(&Part, &PreparedRelease)> {
        self.outline
            .parts
            .iter()
            .filter_map(|part| Some((part, self.members.get(&part.release)?)))
            .collect()
    }

    /// The number of releases that are applied or deleted.
    fn changing(&self) -> usize {
        let is_changing =
            |part: &&Part| matches!(part.task, Task::Apply { .. } | Task::Delete { .. });
        self.outline.parts.iter().filter(is_changing).count()
    }

    /// The [`Releases`] for one pass of plans or checks. They do not see what is written after it has begun.
    pub(crate) fn for_one_pass(&self) -> Releases {
        self.stacks.releases.looking_up(Lookup::in_one_pass(self.changing()))
    }

    /// The [`Releases`] for the calls that change one release after another.
    pub(crate) fn for_turns(&self) -> Releases {
        self.stacks.releases.looking_up(Lookup::in_turns(self.changing()))
    }

    pub(crate) fn flags(&self, part: &Part) -> Flags {
        Flags {
            plan_hash: None,
            beside: part.observes_beside(),
            ..self.options.flags_for(&part.name)
        }
    }

    /// The timeout that the file gives the release of this name.
    pub(crate) fn timeout(&self, name: &ReleaseId) -> Duration {
        self.timeouts.get(name).copied().unwrap_or(TIMEOUT)
    }

    pub(crate) fn wait(&self, name: &ReleaseId) -> Wait {
        Wait::For(self.options.timeout.unwrap_or(self.timeout(name)))
    }

    /// Does `work` for one release within its time. An error becomes a refusal that names the release,
    /// with decrypted values masked.
    pub(crate) async fn attributed<T>(
        &self,
        part: &Part,
        doing: &str,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let limit = self.wait(&part.name).begin();
        let named = |why: String| format!("{}: {}", part.name, self.redactor.text(&why));
        limit.bound(self.stacks.client(), doing, Box::pin(work)).await.map_err(
            |error| match error {
                Error::Refused(reasons) | Error::Stale(reasons) => {
                    Error::Refused(reasons.into_iter().map(named).collect())
                }
                error => Error::Refused(vec![named(error.to_string())]),
            },
        )
    }

    /// Stores the ids of each release's losses in the outline, unless it has them.
    pub(crate) fn fix_losses(&mut self, mut losses: BTreeMap<ReleaseId, Vec<String>>) {
        if std::mem::replace(&mut self.losses, Losses::Fixed) == Losses::Unknown {
            for part in &mut self.outline.parts {
                part.losses = losses.remove(&part.release).into_iter().flatten().collect();
            }
        }
    }

    /// Builds the stack's plan from the preview of each release that is applied.
    pub(crate) async fn assemble(
        &mut self,
        pass: &Releases,
        previews: Vec<Preview>,
    ) -> Result<StackPlan, Error> {
        let applied = self.applied().into_iter().map(|(part, _)| part.release.clone());
        let mut previews = BTreeMap::from_iter(applied.zip(previews));
        previews.extend(self.plan_deletions(pass).await?);
        self.fix_losses(
            previews.iter().map(|(id, preview)| (id.clone(), loss_ids(preview))).collect(),
        );

        let steps = self.outline.steps();
        let plan_hash = self.outline.hash(&previews);
        for (release, text) in
            steps.iter().filter_map(|step| Some((step.release, step.describe()?)))
        {
            previews.entry(release.clone()).or_default().steps.push(text);
        }
        let parts = self.outline.parts.iter();
        let mut releases = Vec::from_iter(
            parts.filter_map(|part| self.release_plan(part, previews.remove(&part.release))),
        );
        // These are the copies of renames that were cut off.
        releases.extend(previews.into_iter().map(|(name, preview)| ReleasePlan {
            name,
            renamed_from: None,
            action: Action::Delete,
            is_adoption: false,
            preview,
        }));
        releases.extend(self.standings().filter(|(_, standing)| !standing.needs_work()).map(
            |(name, standing)| {
                let why = standing.why_held().map(|why| format!("it differs from git: {why}"));
                let action = if why.is_some() { Action::Hold } else { Action::Apply };
                let preview = Preview { warnings: why.into_iter().collect(), ..Preview::default() };
                ReleasePlan {
                    name: name.clone(),
                    renamed_from: None,
                    action,
                    is_adoption: false,
                    preview,
                }
            },
        ));
        releases.iter_mut().for_each(|release| self.redactor.preview(&mut release.preview));
        let (StackName { name, environment }, cluster) =
            (self.name.clone(), self.stacks.cluster.clone());
        let mut variables = match &self.origin {
            Origin::File(packager) => packager.stack.scope.variables.used(),
            Origin::Fixed => Vec::new(),
        };
        for text in variables.iter_mut().flat_map(|variable| &mut variable.value) {
            *text = self.redactor.text(&without_login(text));
        }
        Ok(StackPlan { name, environment, cluster, variables, plan_hash, releases })
    }

    fn release_plan(&self, part: &Part, preview: Option<Preview>) -> Option<ReleasePlan> {
        let mut preview = preview.unwrap_or_default();
        preview.warnings.extend_from_slice(&part.notes);
        part.succession().iter().for_each(|succession| succession.add_to(&mut preview));
        let action = match part.task {
            Task::Apply { .. } => Action::Apply,
            Task::Defer { .. } => {
                let why = self.deferred.get(&part.name).map_or("", String::as_str);
                preview.warnings.push(format!("what it changes is known only at its turn: {why}"));
                Action::Defer
            }
            Task::Delete { skips_hooks, .. } => {
                let why = "no delete hook of it runs, since some of its objects live on in another release";
                preview.warnings.extend(skips_hooks.then(|| why.to_owned()));
                Action::Delete
            }
            Task::Leave => Action::Leave,
            Task::Consult => return None,
        };
        let renamed_from = (part.release != part.name).then(|| part.release.clone());
        let is_adoption =
            self.members.get(&part.release).is_some_and(|member| member.package.adoption.is_some())
                || self.flags(part).adopt
                    && preview.new_revision == Some(1)
                    && preview.changes.iter().any(|change| change.action == Verb::Adopt);
        Some(ReleasePlan { name: part.name.clone(), renamed_from, action, is_adoption, preview })
    }

    /// What [`apply`](Self::apply) would do. A release is planned as if its needs had rolled out.
    pub async fn plan(&mut self) -> Result<StackPlan, Error> {
        let pass = self.for_one_pass();
        let plans = Vec::from_iter(self.applied().into_iter().map(|(part, member)| {
            let (releases, flags) = (member.among(&pass), self.flags(part));
            self.attributed(part, "planning", async move {
                releases.plan(&member.package, &flags).await
            })
        }));
        let previews = all_or_refused(schedule::each(plans).await)?;
        self.assemble(&pass, previews).await
    }

    /// Fails with all that `apply` would be refused for, before it has written anything.
    pub async fn check(&mut self) -> Result<(), Error> {
        self.check_all_but(&Done::new()).await
    }

    /// Like [`check`](Self::check), and leaves out the releases that have had their turn.
    pub(crate) async fn check_all_but(&mut self, done: &Done) -> Result<(), Error> {
        // The hash and the prunes of a saved plan were checked when it was opened.
        let is_from_file = matches!(self.origin, Origin::File(_));
        if let Some(wanted) = self.options.flags.plan_hash.clone().filter(|_| is_from_file)
            && self.plan().await?.plan_hash != Some(wanted.clone())
        {
            return Err(Error::Refused(vec![format!(
                "the plan no longer has the hash {wanted}. Review `trimtab stack plan` again"
            )]));
        }

        let due = self.applied().into_iter().filter(|(part, _)| !done.contains_key(&part.name));
        let pass = self.for_one_pass();
        let checks = Vec::from_iter(due.map(|(part, member)| {
            let planned = (self.losses == Losses::Fixed).then(|| part.precondition());
            let (releases, flags, wait) =
                (member.among(&pass), Flags { planned, ..self.flags(part) }, self.wait(&part.name));
            let stack = &*self;
            stack.attributed(part, "checking the change", async move {
                stack.check_predecessors(part).await?;
                Ok(vec![(
                    part.release.clone(),
                    releases.check(&member.package, &flags, wait).await?,
                )])
            })
        }));
        let mut checks = schedule::each(checks).await;
        if is_from_file {
            let previews = self.plan_deletions(&pass).await?;
            let losses = previews.iter().map(|(id, preview)| (id.clone(), loss_ids(preview)));
            checks.push(
                deleting::refuse_losses(&self.outline, &previews, &self.options)
                    .map(|()| losses.collect()),
            );
        }
        self.fix_losses(all_or_refused(checks)?.into_iter().flatten().collect());
        Ok(())
    }
}

pub(crate) fn loss_ids(preview: &Preview) -> Vec<String> {
    preview.losses.iter().flat_map(|loss| loss.ids.clone()).collect()
}
