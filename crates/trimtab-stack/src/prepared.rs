//! A stack that has been rendered: planning it, and checking it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use sha2::{Digest, Sha256};
use trimtab_client::api::{Collection, Query};
use trimtab_driver::{StandIn, Surroundings};
use trimtab_input::Package;
use trimtab_release::{Error, Flags, Footprint, OwnedObjects, Preview, Releases, Wait};
use trimtab_rollout::identity::ReleaseId;

use crate::{
    Action, Listener, Options, ReleasePlan, Stack, StackPlan, Stacks, deleting,
    deleting::Removal,
    handover,
    handover::{Move, Participant},
    members,
    members::Members,
    packaging::{Packaged, Packager, all_or_refused},
    redact::Redactor,
    schedule,
};

/// One release to apply.
pub(crate) struct PreparedRelease {
    pub(crate) package: Package,
    pub(crate) timeout: Duration,
    /// What the release's plan and check assume that other releases have done.
    pub(crate) surroundings: Surroundings,
}

/// A stack with its releases rendered. Nothing has been written.
pub struct PreparedStack {
    pub(crate) stacks: Stacks,
    pub(crate) name: String,
    pub(crate) context: Option<String>,
    pub(crate) options: Options,
    pub(crate) members: Vec<PreparedRelease>,
    /// For each of `members`, the indexes of those that it needs.
    pub(crate) needs: Vec<Vec<usize>>,
    pub(crate) moves: Vec<Move>,
    pub(crate) prunes: Vec<Removal>,
    /// The releases that have left the file, and stay installed.
    pub(crate) left: Vec<String>,
    pub(crate) redactor: Redactor,
    pub(crate) origin: Origin,
}

/// Where the manifests of a [`PreparedStack`] come from.
pub(crate) enum Origin {
    /// A stack file. The packager can render a release again once its needs have rolled out.
    File(Box<Packager>),
    /// A saved plan, whose manifests are final.
    SavedPlan,
}

impl Stacks {
    /// Renders the stack's enabled and selected releases, and refuses objects that two of them want.
    pub async fn prepare(
        &self,
        stack: &Stack,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<PreparedStack, Error> {
        deleting::refuse_partial_prune(stack, options)?;
        let (stacks, members) =
            futures::try_join!(self.for_many(), members::all(self.client(), stack))?;
        let entries = Vec::from_iter(stack.entries.iter().filter(|entry| entry.is_active()));
        if entries.is_empty() {
            members::refuse_other_environment(&members, stack)?;
        }
        let foreign = entries.iter().filter_map(|entry| {
            Some((&entry.id, members.get(&entry.id).filter(|member| !stack.has(member))?))
        });
        let foreign = Vec::from_iter(foreign.map(|(id, member)| {
            let owner = member.describe();
            format!("{id} is of {owner}. For a second copy, choose another name or make it a namespaced release. To take it over, pass --adopt")
        }));
        if !foreign.is_empty() && !options.flags.adopt {
            return Err(Error::Refused(foreign));
        }

        let packager = Packager::new(stack, self.client().default_namespace());
        let packaged =
            packager.package_all(&stacks.releases, &entries, &options.flags, listen).await?;
        let departed = members::departed(&members, stack);
        let moves =
            Box::pin(stacks.find_moves(&packager, &packaged, &departed, options, listen)).await?;
        let mut redactor = Redactor::default();
        packaged.iter().for_each(|release| redactor.extend(&release.redactor));
        let to_apply = packaged.into_iter().zip(&entries).map(
            |(Packaged { package, surroundings, .. }, entry)| PreparedRelease {
                package,
                surroundings,
                timeout: entry.timeout,
            },
        );
        let mut prepared = PreparedStack {
            name: stack.name.clone(),
            context: stack.context.clone(),
            options: options.clone(),
            members: to_apply.collect(),
            needs: packager.needs_among(&Vec::from_iter(entries.iter().map(|entry| &entry.id))),
            prunes: if options.prune { deleting::prunes(&departed) } else { Vec::new() },
            left: departed.keys().filter(|_| !options.prune).map(ToString::to_string).collect(),
            origin: Origin::File(Box::new(packager)),
            stacks,
            moves,
            redactor,
        };
        prepared.complete_surroundings().await;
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
        let changes = || packaged.iter().filter_map(|release| release.change.as_ref());
        let exceeds = |one: &OwnedObjects, other: &OwnedObjects| {
            one.keys().any(|key| !other.contains_key(key))
        };
        let drops = changes().any(|change| exceeds(&change.before.objects, &change.after));
        let adds = changes().any(|change| exceeds(&change.after, &change.before.objects));
        if !drops && !adds && (!options.prune || departed.is_empty()) {
            return Ok(Vec::new());
        }
        // What a selected release drops may be meant for one that is not.
        let entries = &packager.stack.entries;
        let unselected = Vec::from_iter(
            entries.iter().filter(|entry| drops && entry.is_enabled && !entry.is_selected),
        );
        let others = match unselected.is_empty() {
            true => Vec::new(),
            false => {
                packager.package_all(&self.releases, &unselected, &options.flags, listen).await?
            }
        };
        let known = packaged
            .iter()
            .chain(&others)
            .filter_map(|release| Some((&release.package.id, release.change.as_ref()?)));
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
        let participant = async |(id, left_alone): (&ReleaseId, Option<&'static str>)| {
            let (Footprint { objects: held, is_plain }, wanted) = match known.get(id) {
                Some(change) => (change.before.clone(), change.after.clone()),
                None => {
                    let footprint = self.releases.footprint(&id.to_string()).await?;
                    let is_pruned = options.prune && departed.contains_key(id);
                    let wanted = if is_pruned { HashMap::new() } else { footprint.objects.clone() };
                    (footprint, wanted)
                }
            };
            Ok::<_, Error>(Participant { id: id.clone(), held, wanted, is_plain, left_alone })
        };
        let participants =
            all_or_refused(schedule::each(listed.chain(gone).map(participant)).await)?;
        handover::plan(&participants).map_err(Error::Refused)
    }
}

impl PreparedStack {
    /// Adds to each release's surroundings the objects that move, and the namespaces that exist
    /// now.
    pub(crate) async fn complete_surroundings(&mut self) {
        let is_cluster_wide = |member: &PreparedRelease| member.package.id.namespace().is_none();
        let mut stand_in = None;
        if self.members.iter().any(is_cluster_wide) {
            let namespaces = Query::new(Collection::of::<Namespace>(None)).metadata_only();
            let listed = namespaces.list(self.stacks.client()).await.ok();
            let names = listed.map(|(all, _)| {
                all.iter().map(|namespace| namespace.head().name.clone()).collect()
            });
            stand_in = names.map(|names| Arc::new(StandIn::new(names)));
        }
        for PreparedRelease { surroundings, .. } in &mut self.members {
            surroundings.relabelled = self.moves.iter().map(Move::relabelling).collect();
            let plain = self.moves.iter().filter(|handover| handover.is_plain);
            surroundings.without_secrets = plain.map(Move::key).collect();
            surroundings.stand_in.clone_from(&stand_in);
        }
    }

    /// The [`Releases`] to use for this member, with its surroundings.
    pub(crate) fn releases_for(&self, member: &PreparedRelease) -> Releases {
        self.stacks.releases.within(member.surroundings.clone())
    }

    pub(crate) fn flags(&self) -> Flags {
        Flags { plan_hash: None, ..self.options.flags.clone() }
    }

    pub(crate) fn wait(&self, member: &PreparedRelease) -> Wait {
        Wait::For(self.options.timeout.unwrap_or(member.timeout))
    }

    /// Turns an error into a refusal that names the release, with decrypted values masked.
    pub(crate) fn attribute_error(&self, member: &PreparedRelease, error: Error) -> Error {
        let named = |why: String| format!("{}: {}", member.package.id, self.redactor.text(&why));
        match error {
            Error::Refused(reasons) | Error::Stale(reasons) => {
                Error::Refused(reasons.into_iter().map(named).collect())
            }
            error => Error::Refused(vec![named(error.to_string())]),
        }
    }

    pub(crate) async fn plan_prunes(&mut self) -> Result<Vec<ReleasePlan>, Error> {
        let relabelled = self.moves.iter().map(Move::relabelling).collect();
        let surroundings = Surroundings { relabelled, ..Surroundings::default() };
        self.stacks.plan_removals(&mut self.prunes, &self.options, &surroundings).await
    }

    /// Builds the stack's plan from the preview of each member, and adds the prunes and the moves.
    pub(crate) async fn assemble(&mut self, previews: Vec<Preview>) -> Result<StackPlan, Error> {
        let applied = self.members.iter().zip(previews);
        let mut releases = Vec::from_iter(applied.map(|(member, preview)| ReleasePlan {
            name: member.package.id.to_string(),
            action: Action::Apply,
            preview,
        }));
        let hashes = releases.iter().map(|release| {
            Some(format!("{} {}\n", release.name, release.preview.plan_hash.as_ref()?))
        });
        let steps = hashes.collect::<Option<String>>();
        releases.extend(self.plan_prunes().await?);
        releases.extend(self.left.iter().map(deleting::leave_plan));
        for handover in &self.moves {
            let note = format!(
                "{} is handed over from {} to {}",
                handover.key(),
                handover.from,
                handover.to
            );
            releases
                .iter_mut()
                .filter(|plan| plan.name == handover.to)
                .for_each(|plan| plan.preview.warnings.push(note.clone()));
        }
        releases.iter_mut().for_each(|release| self.redactor.preview(&mut release.preview));
        let pruned = Vec::from_iter(self.prunes.iter().map(|removal| &*removal.name)).join(" ");
        let plan_hash = steps.map(|steps| hex::encode(&Sha256::digest(steps + &pruned)[..16]));
        Ok(StackPlan { name: self.name.clone(), plan_hash, releases })
    }

    /// What [`apply`](Self::apply) would do. A release is planned as if its needs had rolled out.
    pub async fn plan(&mut self) -> Result<StackPlan, Error> {
        let flags = self.flags();
        let plan = async |member: &PreparedRelease| {
            let releases = self.releases_for(member);
            let planning = Box::pin(releases.plan(&member.package, &flags));
            let planned =
                self.wait(member).begin().bound(self.stacks.client(), "planning", planning).await;
            planned.map_err(|error| self.attribute_error(member, error))
        };
        let previews = all_or_refused(schedule::each(self.members.iter().map(plan)).await)?;
        self.assemble(previews).await
    }

    /// Fails with all that `apply` would be refused for, before it has written anything.
    pub async fn check(&mut self) -> Result<(), Error> {
        // `Stacks::open_plan` has checked the hash and the prunes of a saved plan.
        let is_from_file = matches!(self.origin, Origin::File(_));
        if let Some(wanted) = self.options.flags.plan_hash.clone().filter(|_| is_from_file)
            && self.plan().await?.plan_hash != Some(wanted.clone())
        {
            return Err(Error::Refused(vec![format!(
                "the plan no longer has the hash {wanted}. Review `trimtab stack plan` again"
            )]));
        }
        let flags = self.flags();
        let check = async |member: &PreparedRelease| {
            let checked =
                self.releases_for(member).check(&member.package, &flags, self.wait(member)).await;
            checked.map_err(|error| self.attribute_error(member, error))
        };
        let mut checks = schedule::each(self.members.iter().map(check)).await;
        if is_from_file {
            let plans = self.plan_prunes().await?;
            checks.push(deleting::refuse_losses(&self.prunes, &plans, &self.options));
        }
        all_or_refused(checks).map(drop)
    }
}
