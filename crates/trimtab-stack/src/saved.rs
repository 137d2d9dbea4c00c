//! A stack's plan in a file.

use std::{collections::BTreeMap, io::Read, time::Duration};

use serde::{Deserialize, Serialize};
use trimtab_input as input;
use trimtab_release::{Error, Flags, Releases, SavedContents, SavedPlan, seal, unseal};
use trimtab_rollout::{api::LossId, identity::ReleaseId};

use crate::{
    Options, PreparedStack, StackName, StackPlan, Stacks, deleting,
    environments::combined_hash,
    format2,
    packaging::{ExpectedAdditions, Packaged, all_or_refused},
    planner::{Outline, Part},
    prepared::{Losses, Origin, loss_ids},
    redact::Redactor,
    schedule,
};

/// The plan of a stack, with all of its rendered manifests. **It holds the values of Secrets.**
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedStackPlan {
    stack: String,
    environment: Option<String>,
    context: Option<String>,
    plan_hash: Option<String>,
    allow_destroy: bool,
    #[serde(default)]
    allow_losses: Vec<LossId>,
    no_hooks: bool,
    /// The releases to apply, each after those that it needs.
    releases: Vec<SavedRelease>,
    outline: Option<Outline>,
    /// What a plan has in place of an outline.
    #[serde(flatten, skip_serializing)]
    others: format2::Others,
    secrets: Redactor,
}

#[derive(Serialize, Deserialize)]
struct SavedRelease {
    needs: Vec<usize>,
    timeout: Duration,
    plan: SavedContents,
}

pub(crate) fn damaged() -> Error {
    Error::Refused(vec!["the plan is damaged".to_owned()])
}

impl SavedStackPlan {
    /// The environment that the plan was made for.
    pub fn environment(&self) -> Option<&str> {
        self.environment.as_deref()
    }

    /// The only kubeconfig context in which the plan may be applied.
    pub fn context(&self) -> Option<&str> {
        self.context.as_deref()
    }

    fn is_ordered(&self) -> bool {
        let mut releases = self.releases.iter().enumerate();
        releases.all(|(at, release)| release.needs.iter().all(|need| *need < at))
    }
}

/// The saved plans of some environments, in their order. The file of a single one holds just its plan.
#[derive(Serialize, Deserialize)]
pub struct SavedPlans {
    pub environments: Vec<SavedStackPlan>,
}

impl SavedPlans {
    /// The content of the file.
    pub fn to_json(&self) -> String {
        match &self.environments[..] {
            [only] => seal(only),
            _ => seal(self),
        }
    }

    /// Reads what [`to_json`](Self::to_json) has given. `source` names it in errors.
    pub fn read(source: &str, reader: impl Read) -> Result<Self, input::Error> {
        unseal(source, reader, "trimtab stack plan --out", |content: serde_json::Value| {
            let plans = match content.get("environments") {
                Some(_) => serde_json::from_value(content).ok()?,
                None => Self { environments: vec![serde_json::from_value(content).ok()?] },
            };
            let all = &plans.environments;
            (!all.is_empty() && all.iter().all(SavedStackPlan::is_ordered)).then_some(plans)
        })
    }

    /// Fails unless the plans, taken together, have this hash.
    pub fn check_hash(&self, wanted: &str) -> Result<(), Error> {
        let parts = Vec::from_iter(
            self.environments.iter().map(|plan| (plan.environment(), plan.plan_hash.as_ref())),
        );
        match combined_hash(&parts).is_some_and(|hash| hash == wanted) {
            true => Ok(()),
            false => {
                Err(Error::Refused(vec![format!("the saved plan does not have the hash {wanted}")]))
            }
        }
    }
}

impl PreparedStack {
    /// Like [`plan`](Self::plan), and returns what [`Stacks::open_plan`] takes.
    pub async fn save(&mut self) -> Result<(StackPlan, SavedStackPlan), Error> {
        self.refuse_by_hand()?;
        let pass = self.for_one_pass();
        let saving = Vec::from_iter(self.applied().into_iter().map(|(part, member)| {
            let (releases, flags) = (member.among(&pass), self.flags(part));
            self.attributed(part, "planning", async move {
                releases.save_plan(&member.package, &flags).await
            })
        }));
        let (previews, plans): (_, Vec<_>) =
            all_or_refused(schedule::each(saving).await)?.into_iter().unzip();
        let plan = self.assemble(&pass, previews).await?;

        let (applied, flags) = (self.applied(), &self.options.flags);
        let places = BTreeMap::from_iter(applied.iter().map(|(part, _)| &part.release).zip(0..));
        let releases = plans.into_iter().zip(&applied).map(|(plan, (part, _))| {
            let needs = part.application().into_iter().flat_map(|application| &application.needs);
            let needs = needs.filter_map(|need| places.get(need).copied()).collect();
            SavedRelease { needs, timeout: self.timeout(&part.name), plan: plan.contents }
        });
        let saved = SavedStackPlan {
            stack: self.name.name.clone(),
            environment: self.name.environment.clone(),
            context: self.context.clone(),
            plan_hash: plan.plan_hash.clone(),
            allow_destroy: flags.allow_destroy,
            allow_losses: flags.allow_losses.clone(),
            no_hooks: flags.no_hooks,
            releases: releases.collect(),
            outline: Some(self.outline.clone()),
            others: format2::Others::default(),
            secrets: self.redactor.clone(),
        };
        Ok((plan, saved))
    }

    /// Checks one release of a saved plan. Returns the ids of what its rollout would lose.
    async fn verify(
        &self,
        pass: &Releases,
        part: &Part,
        contents: Option<&SavedContents>,
    ) -> Result<Vec<String>, Error> {
        let mut losses = Vec::new();
        self.check_predecessors(part).await?;
        if let Some((member, contents)) = self.members.get(&part.release).zip(contents) {
            let taken = self.outline.moves.iter().filter(|moved| moved.to == part.release);
            let taken = Vec::from_iter(taken.flat_map(|moved| moved.objects.clone()));
            let (releases, flags) = (member.among(pass), self.flags(part));
            losses = loss_ids(
                &releases.check_saved_part(contents, &member.package, &flags, &taken).await?,
            );
        }
        match part.precondition().difference(&self.stacks.releases.records(&part.release).await?) {
            Some(why) if part.is_acted_on() => Err(Error::Stale(vec![why])),
            _ => Ok(losses),
        }
    }

    /// Fails if any release is no longer as it was planned on.
    async fn refuse_stale(
        &mut self,
        contents: &BTreeMap<ReleaseId, SavedContents>,
    ) -> Result<(), Error> {
        let (parts, pass) = (self.outline.parts.iter(), self.for_one_pass());
        let checks = parts.map(|part| {
            self.attributed(
                part,
                "checking the plan",
                self.verify(&pass, part, contents.get(&part.release)),
            )
        });
        let (losses, mut reasons) =
            match all_or_refused(schedule::each(Vec::from_iter(checks)).await) {
                Err(Error::Refused(reasons)) => (Vec::new(), reasons),
                checked => (checked?, Vec::new()),
            };
        // These are among the losses that the release's own saved plan has.
        self.outline.parts.iter_mut().zip(losses).for_each(|(part, own)| part.losses.extend(own));

        let previews = self.plan_deletions(&pass).await?;
        for part in &self.outline.parts {
            let now = previews.get(&part.release).map(loss_ids).unwrap_or_default();
            if !now.iter().all(|loss| part.losses.contains(loss)) {
                reasons
                    .push(format!("{}: deleting it would lose more than was planned", part.name));
            }
        }
        if !reasons.is_empty() {
            return Err(Error::Stale(reasons));
        }
        deleting::refuse_losses(&self.outline, &previews, &self.options)
    }
}

impl Stacks {
    /// The stack of a saved plan, unless the plan of any of its releases is stale. For `--plan-hash`, see
    /// [`SavedPlans::check_hash`].
    pub async fn open_plan(
        &self,
        saved: SavedStackPlan,
        options: &Options,
    ) -> Result<PreparedStack, Error> {
        let allow_destroy = saved.allow_destroy || options.flags.allow_destroy;
        let mut flags = Flags {
            allow_destroy,
            no_hooks: saved.no_hooks,
            plan_hash: None,
            ..options.flags.clone()
        };
        flags.allow_losses.extend(saved.allow_losses);
        let has_outline = saved.outline.is_some();
        let mut prepared = PreparedStack {
            listed: None,
            stacks: self.for_many().await?,
            name: StackName { name: saved.stack, environment: saved.environment },
            context: saved.context,
            options: Options { flags, ..options.clone() },
            outline: saved.outline.unwrap_or_default(),
            members: BTreeMap::new(),
            timeouts: BTreeMap::new(),
            deferred: BTreeMap::new(),
            losses: Losses::Fixed,
            redactor: saved.secrets,
            origin: Origin::Fixed,
            replanning: crate::prepared::Replanning::Allowed,
        };

        let names = BTreeMap::from_iter(
            prepared.outline.parts.iter().map(|part| (part.release.clone(), part.name.clone())),
        );
        let (mut applied, mut contents, mut all_additions) =
            (Vec::new(), BTreeMap::new(), Vec::new());
        for SavedRelease { needs, timeout, plan } in saved.releases {
            let plan = SavedPlan::new(plan).ok_or_else(damaged)?;
            prepared.options.flags = plan.flags(&prepared.options.flags);
            let (id, releases) = (plan.package.id.clone(), &prepared.stacks.releases);
            let mut additions = ExpectedAdditions::default();
            needs.iter().for_each(|need| additions.add(&all_additions[*need]));
            let records = releases.records(&id).await?;
            let packaged =
                Packaged::new(releases, (plan.package, Redactor::default()), &records, additions)
                    .await?;
            all_additions.push(packaged.additions.clone());
            prepared.add(packaged);
            prepared.timeouts.insert(names.get(&id).unwrap_or(&id).clone(), timeout);
            contents.insert(id.clone(), plan.contents);
            applied.push((id, needs));
        }
        if !has_outline {
            Box::pin(saved.others.outline(&mut prepared, &applied)).await?;
        }
        prepared.complete_surroundings().await;
        Box::pin(prepared.refuse_stale(&contents)).await.map(|()| prepared)
    }
}
