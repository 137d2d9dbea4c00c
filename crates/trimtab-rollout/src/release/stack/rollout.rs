//! A stack that has been rendered: planning it, checking it, and rolling it out.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::{join_all, try_join_all};
use sha2::{Digest, Sha256};
use trimtab_kit::api::Collection;

use super::{
    Action, Event, Listener, Options, Outcome, ReleaseOutcome, ReleasePlan, Stack, StackPlan,
    deleting::{self, Manner, Removal},
    handover::{self, Move, Party},
    members::{self, Members},
    packaging::{Packaged, Packager, all_or_refused},
    redact::Redactor,
    schedule,
};
use crate::{
    driver::{InstallCheck, Surroundings},
    helm::Cluster,
    input::Package,
    release::{
        Doing, Ending, Error, Flags, PUBLIC_RECORDS, Preview, Progress, Releases, Wait, helm,
    },
    text::some_of,
};

/// One release to apply.
pub(super) struct Unit {
    pub(super) package: Package,
    pub(super) timeout: Duration,
}

/// A stack with its releases rendered. Nothing has been written.
pub struct PreparedStack {
    pub(super) releases: Releases,
    pub(super) name: String,
    pub(super) context: Option<String>,
    pub(super) options: Options,
    pub(super) units: Vec<Unit>,
    /// Among `units`.
    pub(super) needs: Vec<Vec<usize>>,
    pub(super) moves: Vec<Move>,
    pub(super) prunes: Vec<Removal>,
    /// Those that have left the file, and stay.
    pub(super) left: Vec<String>,
    pub(super) redactor: Redactor,
    /// To render a release again once its needs are there. A saved plan has none.
    pub(super) packager: Option<Packager>,
}

impl Releases {
    /// Renders the stack's enabled and selected releases, and refuses objects that two of them want.
    pub async fn prepare_stack(
        &self,
        stack: &Stack,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<PreparedStack, Error> {
        deleting::refuse_partial_prune(stack, options)?;
        let (releases, members) =
            futures::try_join!(self.for_many(), members::all(&self.client, stack))?;
        let entries = Vec::from_iter(stack.entries.iter().filter(|it| it.is_active()));
        let foreign = entries
            .iter()
            .filter_map(|it| Some((&it.id, members.get(&it.id).filter(|it| !it.is_of(stack))?)));
        let foreign = Vec::from_iter(
            foreign
                .map(|(id, it)| format!("{id} is of {}. To take it, pass --adopt", it.describe())),
        );
        if !foreign.is_empty() && !options.flags.adopt {
            return Err(Error::Refused(foreign));
        }

        let packager = Packager::new(stack, self.client.default_namespace());
        let packaged = packager.package_all(&releases, &entries, &options.flags, listen).await?;
        let departed = members::departed(&members, stack);
        let moves =
            Box::pin(releases.find_moves(&packager, &packaged, &departed, options, listen)).await?;
        let mut redactor = Redactor::default();
        packaged.iter().for_each(|it| redactor.extend(&it.redactor));
        let units = packaged
            .into_iter()
            .zip(&entries)
            .map(|(it, entry)| Unit { package: it.package, timeout: entry.timeout });
        let mut prepared = PreparedStack {
            name: stack.name.clone(),
            context: stack.context.clone(),
            options: options.clone(),
            units: units.collect(),
            needs: packager.needs_among(&Vec::from_iter(entries.iter().map(|it| &it.id))),
            prunes: if options.prune { deleting::prunes(&departed) } else { Vec::new() },
            left: departed.keys().filter(|_| !options.prune).map(ToString::to_string).collect(),
            packager: Some(packager),
            releases,
            moves,
            redactor,
        };
        prepared.foresee_moves();
        Ok(prepared)
    }

    async fn find_moves(
        &self,
        packager: &Packager,
        packaged: &[Packaged],
        departed: &Members,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<Vec<Move>, Error> {
        let changes = || packaged.iter().filter_map(|it| it.change.as_ref());
        let drops = changes().any(|it| it.held.keys().any(|key| !it.wanted.contains_key(key)));
        let adds = changes().any(|it| it.wanted.keys().any(|key| !it.held.contains_key(key)));
        if !drops && !adds && (!options.prune || departed.is_empty()) {
            return Ok(Vec::new());
        }
        // What a selected release drops may be meant for one that is not.
        let entries = &packager.stack.entries;
        let unselected =
            Vec::from_iter(entries.iter().filter(|it| drops && it.is_enabled && !it.is_selected));
        let others = match unselected.is_empty() {
            true => Vec::new(),
            false => packager.package_all(self, &unselected, &options.flags, listen).await?,
        };
        let known = packaged
            .iter()
            .chain(&others)
            .filter_map(|it| Some((&it.package.id, it.change.as_ref()?)));
        let known = HashMap::<_, _>::from_iter(known);
        let listed = entries.iter().map(|entry| match (entry.is_enabled, entry.is_selected) {
            (false, _) => {
                (&entry.id, Some("is disabled, and keeps its objects until it is deleted"))
            }
            (_, false) => (&entry.id, Some("is not selected: select both")),
            _ => (&entry.id, None),
        });
        let gone = departed
            .keys()
            .map(|id| (id, (!options.prune).then_some("has left the file: pass --prune")));
        let party = async |(id, bystander): (&crate::identity::ReleaseId, Option<&'static str>)| {
            let (held, wanted) = match known.get(id) {
                Some(change) => (change.held.clone(), change.wanted.clone()),
                None => {
                    let held = self.open(&id.to_string(), PUBLIC_RECORDS).await?.held().await?;
                    let is_pruned = options.prune && departed.contains_key(id);
                    (held.clone(), if is_pruned { HashMap::new() } else { held })
                }
            };
            Ok::<_, Error>(Party { id: id.clone(), held, wanted, bystander })
        };
        handover::plan(&try_join_all(listed.chain(gone).map(party)).await?).map_err(Error::Refused)
    }
}

impl PreparedStack {
    /// Has each plan and check take the moves as made.
    pub(super) fn foresee_moves(&mut self) {
        for Unit { package, .. } in self.units.iter_mut().filter(|_| !self.moves.is_empty()) {
            Arc::make_mut(&mut package.surroundings).relabelled =
                self.moves.iter().map(Move::relabelling).collect();
        }
    }

    pub(super) fn flags(&self) -> Flags {
        Flags { plan_hash: None, ..self.options.flags.clone() }
    }

    pub(super) fn wait(&self, unit: &Unit) -> Wait {
        Wait::For(self.options.timeout.unwrap_or(unit.timeout))
    }

    /// The same error, as one release's.
    pub(super) fn blame(&self, unit: &Unit, error: Error) -> Error {
        let named = |why: String| format!("{}: {}", unit.package.id, self.redactor.text(&why));
        match error {
            Error::Refused(reasons) | Error::Stale(reasons) => {
                Error::Refused(reasons.into_iter().map(named).collect())
            }
            error => Error::Refused(vec![named(error.to_string())]),
        }
    }

    pub(super) async fn plan_prunes(&mut self) -> Result<Vec<ReleasePlan>, Error> {
        let relabelled = self.moves.iter().map(Move::relabelling).collect();
        let surroundings = Arc::new(Surroundings { relabelled, ..Surroundings::default() });
        self.releases
            .plan_removals(&mut self.prunes, Manner::new(&self.options, false), &surroundings)
            .await
    }

    /// The whole plan, of each unit's.
    pub(super) async fn assemble(&mut self, previews: Vec<Preview>) -> Result<StackPlan, Error> {
        let applied = self.units.iter().zip(previews);
        let mut releases = Vec::from_iter(applied.map(|(unit, preview)| ReleasePlan {
            name: unit.package.id.to_string(),
            action: Action::Apply,
            preview,
        }));
        let hashes = releases
            .iter()
            .map(|it| Some(format!("{} {}\n", it.name, it.preview.plan_hash.as_ref()?)));
        let steps = hashes.collect::<Option<String>>();
        releases.extend(self.plan_prunes().await?);
        releases.extend(self.left.iter().map(deleting::leaving));
        for it in &self.moves {
            let note = format!("{} is handed over from {} to {}", it.key(), it.from, it.to);
            releases
                .iter_mut()
                .filter(|plan| plan.name == it.to)
                .for_each(|plan| plan.preview.warnings.push(note.clone()));
        }
        releases.iter_mut().for_each(|it| self.redactor.preview(&mut it.preview));
        let pruned = Vec::from_iter(self.prunes.iter().map(|it| &*it.name)).join(" ");
        let plan_hash = steps.map(|steps| hex::encode(&Sha256::digest(steps + &pruned)[..16]));
        Ok(StackPlan { name: self.name.clone(), plan_hash, releases })
    }

    /// What [`apply`](Self::apply) would do. A release is planned as if its needs had rolled out.
    pub async fn plan(&mut self) -> Result<StackPlan, Error> {
        let flags = self.flags();
        let plan = async |unit: &Unit| {
            let planning = Box::pin(self.releases.plan(&unit.package, &flags));
            let planned =
                self.wait(unit).begin().bound(&self.releases.client, "planning", planning).await;
            planned.map_err(|error| self.blame(unit, error))
        };
        let previews = all_or_refused(join_all(self.units.iter().map(plan)).await)?;
        self.assemble(previews).await
    }

    /// Fails with all that `apply` would be refused for, before it has written anything.
    pub async fn check(&mut self) -> Result<(), Error> {
        if let Some(wanted) =
            self.options.flags.plan_hash.clone().filter(|_| self.packager.is_some())
            && self.plan().await?.plan_hash != Some(wanted.clone())
        {
            return Err(Error::Refused(vec![format!(
                "the plan no longer has the hash {wanted}. Review `trimtab stack plan` again"
            )]));
        }
        let flags = self.flags();
        let check = async |unit: &Unit| {
            let checked = self.releases.check(&unit.package, &flags, self.wait(unit)).await;
            checked.map_err(|error| self.blame(unit, error))
        };
        let mut checks = join_all(self.units.iter().map(check)).await;
        if self.packager.is_some() {
            let plans = self.plan_prunes().await?;
            checks.push(deleting::refuse_losses(
                &self.prunes,
                &plans,
                Manner::new(&self.options, false),
            ));
        }
        all_or_refused(checks).map(drop)
    }

    /// Checks the stack, and rolls each release out once its needs are ready. One that fails stops those
    /// that need it, and the pruning. An error means that no release was begun.
    pub async fn apply(mut self, listen: Listener<'_>) -> Result<Vec<ReleaseOutcome>, Error> {
        self.check().await?;
        try_join_all(self.moves.iter().map(|it| self.releases.hand_over(it))).await?;
        let checked =
            Arc::new(Surroundings { install_check: InstallCheck::Done, ..Surroundings::default() });
        self.units.iter_mut().for_each(|unit| unit.package.surroundings = Arc::clone(&checked));

        let (this, dependents) = (&self, &schedule::reversed(&self.needs));
        // Each comes with whether it, or anything that it needs, has changed the cluster.
        let rolling = schedule::run(&self.needs, |at, needed: Vec<&(ReleaseOutcome, bool)>| {
            let obstacle = needed.iter().map(|(it, _)| it).find(|it| !it.lets_others_go()).cloned();
            let has_news = needed.iter().any(|(_, has_changed)| *has_changed);
            async move {
                let waits = !this.options.no_wait || !dependents[at].is_empty();
                let outcome = this.turn(&this.units[at], obstacle, has_news, waits, listen).await;
                listen(&outcome.name, Event::Finished(&outcome));
                let has_changed =
                    has_news || matches!(outcome.outcome, Outcome::RolledOut | Outcome::Repaired);
                (outcome, has_changed)
            }
        });
        let mut outcomes = Vec::from_iter(rolling.await.into_iter().map(|(outcome, _)| outcome));
        let unfinished = outcomes.iter().find(|it| !it.lets_others_go());
        let obstacle =
            unfinished.map(|it| format!("nothing is pruned, since {} has not rolled out", it.name));
        let manner = Manner::new(&self.options, false);
        outcomes.extend(
            self.releases.remove_all(&self.prunes, manner, obstacle.as_deref(), listen).await,
        );
        outcomes.extend(self.left.iter().map(deleting::left));
        Ok(outcomes)
    }

    async fn turn(
        &self,
        unit: &Unit,
        obstacle: Option<ReleaseOutcome>,
        has_news: bool,
        waits: bool,
        listen: Listener<'_>,
    ) -> ReleaseOutcome {
        let name = unit.package.id.to_string();
        if let Some(ReleaseOutcome { name: need, outcome, .. }) = obstacle {
            let state = match outcome {
                Outcome::Failed => "has failed",
                Outcome::AwaitingApproval => "awaits approval",
                _ => "was skipped",
            };
            return ReleaseOutcome::new(
                name,
                Outcome::Skipped,
                Some(format!("it needs {need}, which {state}")),
            );
        }
        listen(&name, Event::Started);
        let rolled_out = self.roll_out(unit, has_news, waits, listen).await;
        rolled_out.unwrap_or_else(|error| {
            ReleaseOutcome::new(name, Outcome::Failed, Some(self.redactor.text(&error.to_string())))
        })
    }

    /// The release as it renders now that its needs are there, if that may be otherwise.
    async fn rendered_again(
        &self,
        package: &Package,
        listen: Listener<'_>,
    ) -> Result<Option<Package>, Error> {
        let cluster =
            Cluster::read(&self.releases.client).await.doing("discover the cluster's kinds")?;
        let Some(why) = package.asked.change(&cluster).await else { return Ok(None) };
        let entry = self
            .packager
            .as_ref()
            .filter(|_| self.options.flags.plan_hash.is_none())
            .and_then(|it| Some((it, it.stack.entries.iter().find(|it| it.id == package.id)?)));
        let Some((packager, entry)) = entry else {
            return Err(Error::Stale(vec![format!(
                "its chart would render otherwise, now that its needs are there: {why}"
            )]));
        };
        Ok(Some(
            packager
                .package(entry, Some((&self.releases, &cluster)), &self.flags(), listen)
                .await?
                .0,
        ))
    }

    async fn roll_out(
        &self,
        unit: &Unit,
        has_news: bool,
        waits: bool,
        listen: Listener<'_>,
    ) -> Result<ReleaseOutcome, Error> {
        let (releases, flags) = (&self.releases, self.flags());
        let mut again = None;
        if has_news {
            // Its kinds may be new.
            let since = tokio::time::Instant::now();
            releases.discovery.catalog(Some(since)).await.doing("discover the cluster's kinds")?;
            if !unit.package.asked.is_empty() {
                again = Box::pin(self.rendered_again(&unit.package, listen)).await?;
            }
        }
        let package = again.as_ref().unwrap_or(&unit.package);
        let (name, mut repaired) = (package.id.to_string(), Vec::new());
        let tell = &mut |progress: Progress<'_>| match progress {
            Progress::Warning(text) => {
                listen(&name, Event::Progress(Progress::Warning(&self.redactor.text(text))))
            }
            Progress::Note(text) => {
                listen(&name, Event::Progress(Progress::Note(&self.redactor.text(text))))
            }
            // A container's log may have anything.
            Progress::Cause(_) if !self.redactor.is_empty() => {}
            Progress::Repaired(object) => repaired.push(object.to_string()),
            progress => listen(&name, Event::Progress(progress)),
        };
        let wait = if waits { self.wait(unit) } else { Wait::No };
        let (ending, status) = releases.apply(package, &flags, wait, tell).await?;
        if flags.adopt && matches!(ending, Ending::RolledOut | Ending::Unchanged) {
            Box::pin(self.retire_helm(package, &flags)).await?;
        }
        let (outcome, message) = match ending {
            Ending::Unchanged if !repaired.is_empty() => {
                (Outcome::Repaired, Some(some_of(&repaired)))
            }
            Ending::AwaitingApproval => (
                Outcome::AwaitingApproval,
                status.plan_hash.map(|hash| format!("to go ahead: trimtab approve {name} {hash}")),
            ),
            ending => (ending.into(), None),
        };
        Ok(ReleaseOutcome {
            revision: status.revision,
            ..ReleaseOutcome::new(name, outcome, message)
        })
    }

    /// Deletes Helm's records of a chart that has been adopted, so that `helm uninstall` can do no harm.
    async fn retire_helm(&self, package: &Package, flags: &Flags) -> Result<(), Error> {
        let client = &self.releases.client;
        let Some((details, namespace)) =
            package.details.as_ref().zip(package.template.spec.default_namespace.as_deref())
        else {
            return Ok(());
        };
        let records = helm::records(client, namespace, &details.release)
            .await
            .doing("read Helm's records")?;
        if records.is_empty() || !self.releases.unadopted(package, flags).await?.is_empty() {
            return Ok(());
        }
        let secrets = Collection::of::<k8s_openapi::api::core::v1::Secret>(Some(namespace));
        for record in records {
            let options = serde_json::json!({"preconditions": {"uid": record.head().uid}});
            secrets
                .delete(&record.head().name, &options)
                .send_opt(client)
                .await
                .doing("retire Helm's record")?;
        }
        Ok(())
    }
}
