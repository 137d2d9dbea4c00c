//! A stack's plan in a file.

use std::{io::Read, time::Duration};

use serde::{Deserialize, Serialize};
use trimtab_input as input;
use trimtab_release::{Error, Flags, SavedContents, SavedPlan, seal, unseal};
use trimtab_rollout::api::LossId;

use crate::{
    Options, PreparedStack, StackPlan, Stacks, deleting,
    deleting::Removal,
    handover::Move,
    packaging::{ExpectedAdditions, Packaged, all_or_refused},
    prepared::{Origin, PreparedRelease},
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
    /// The releases, each after those that it needs.
    releases: Vec<SavedRelease>,
    moves: Vec<Move>,
    prunes: Vec<Removal>,
    left: Vec<String>,
    secrets: Redactor,
}

#[derive(Serialize, Deserialize)]
struct SavedRelease {
    needs: Vec<usize>,
    timeout: Duration,
    plan: SavedContents,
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

    /// The content of the plan's file.
    pub fn to_json(&self) -> String {
        seal(self)
    }

    /// Reads what [`to_json`](Self::to_json) has given. `source` names it in errors.
    pub fn read(source: &str, reader: impl Read) -> Result<Self, input::Error> {
        unseal(source, reader, "trimtab stack plan --out", |plan: Self| {
            let is_ordered = plan
                .releases
                .iter()
                .enumerate()
                .all(|(at, release)| release.needs.iter().all(|need| *need < at));
            (is_ordered && deleting::is_ordered(&plan.prunes)).then_some(plan)
        })
    }
}

impl PreparedStack {
    /// Like [`plan`](Self::plan), and returns what [`Stacks::open_plan`] takes.
    pub async fn save(&mut self) -> Result<(StackPlan, SavedStackPlan), Error> {
        let flags = self.flags();
        let save = async |member: &PreparedRelease| {
            let releases = self.releases_for(member);
            let saving = Box::pin(releases.save_plan(&member.package, &flags));
            let saved =
                self.wait(member).begin().bound(self.stacks.client(), "planning", saving).await;
            saved.map_err(|error| self.attribute_error(member, error))
        };
        let (previews, plans): (_, Vec<_>) =
            all_or_refused(schedule::each(self.members.iter().map(save)).await)?
                .into_iter()
                .unzip();
        let plan = self.assemble(previews).await?;
        let releases = plans.into_iter().zip(&self.members).zip(&self.needs);
        let releases = releases.map(|((plan, member), needs)| SavedRelease {
            needs: needs.clone(),
            timeout: member.timeout,
            plan: plan.contents,
        });
        let saved = SavedStackPlan {
            stack: self.name.clone(),
            environment: match &self.origin {
                Origin::File(packager) => packager.stack.environment.clone(),
                Origin::SavedPlan => None,
            },
            context: self.context.clone(),
            plan_hash: plan.plan_hash.clone(),
            allow_destroy: flags.allow_destroy,
            allow_losses: flags.allow_losses.clone(),
            no_hooks: flags.no_hooks,
            releases: releases.collect(),
            moves: self.moves.clone(),
            prunes: self.prunes.clone(),
            left: self.left.clone(),
            secrets: self.redactor.clone(),
        };
        Ok((plan, saved))
    }
}

impl Stacks {
    /// The stack of a saved plan, unless the plan of any of its releases is stale.
    pub async fn open_plan(
        &self,
        saved: SavedStackPlan,
        options: &Options,
    ) -> Result<PreparedStack, Error> {
        if let Some(wanted) = options
            .flags
            .plan_hash
            .as_ref()
            .filter(|wanted| saved.plan_hash.as_ref() != Some(wanted))
        {
            return Err(Error::Refused(vec![format!(
                "the saved plan does not have the hash {wanted}"
            )]));
        }
        let stacks = self.for_many().await?;
        let allow_destroy = saved.allow_destroy || options.flags.allow_destroy;
        let mut flags = Flags { allow_destroy, no_hooks: saved.no_hooks, ..options.flags.clone() };
        flags.allow_losses.extend(saved.allow_losses);
        let (mut members, mut needs, mut contents, mut additions_by_release) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::<ExpectedAdditions>::new());
        for SavedRelease { needs: own, timeout, plan } in saved.releases {
            let plan = SavedPlan::new(plan)
                .ok_or_else(|| Error::Refused(vec!["the plan is damaged".to_owned()]))?;
            flags = plan.flags(&flags);
            let mut additions = ExpectedAdditions::default();
            own.iter().for_each(|need| additions.add(&additions_by_release[*need]));
            let packaged =
                Packaged::new(&stacks.releases, plan.package, Redactor::default(), additions)
                    .await?;
            additions_by_release.push(packaged.additions);
            members.push(PreparedRelease {
                package: packaged.package,
                surroundings: packaged.surroundings,
                timeout,
            });
            needs.push(own);
            contents.push(plan.contents);
        }
        let mut prepared = PreparedStack {
            stacks,
            name: saved.stack,
            context: saved.context,
            options: Options { flags, ..options.clone() },
            members,
            needs,
            moves: saved.moves,
            prunes: saved.prunes,
            left: saved.left,
            redactor: saved.secrets,
            origin: Origin::SavedPlan,
        };
        prepared.complete_surroundings().await;
        let flags = prepared.flags();
        let verify = async |(member, contents): (&PreparedRelease, &SavedContents)| {
            let releases = prepared.releases_for(member);
            let opening = releases.check_saved_part(contents, &member.package, &flags);
            let opened = prepared
                .wait(member)
                .begin()
                .bound(self.client(), "checking the plan", opening)
                .await;
            opened.map_err(|error| prepared.attribute_error(member, error))
        };
        let mut reasons = match all_or_refused(
            schedule::each(prepared.members.iter().zip(&contents).map(verify)).await,
        ) {
            Err(Error::Refused(reasons)) => reasons,
            other => other.map(|_| Vec::new())?,
        };
        let planned = prepared.prunes.clone();
        let plans = prepared.plan_prunes().await?;
        reasons.extend(deleting::new_losses(&planned, &prepared.prunes));
        if !reasons.is_empty() {
            return Err(Error::Stale(reasons));
        }
        deleting::refuse_losses(&prepared.prunes, &plans, &prepared.options)?;
        Ok(prepared)
    }
}
