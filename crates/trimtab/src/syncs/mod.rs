//! The commands of `trimtab sync`. They read and change the resource, and its controller does the work.

mod create;
mod follow;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use trimtab_kit::{
    api::{Collection, Query},
    controls::{PAUSED, Pause, RECONCILE},
};
use trimtab_rollout::api::SyncId;
use trimtab_stack::Plans;
use trimtab_sync::{
    api::{StackSync, SyncState},
    waiting,
};

use crate::{
    args::{PlanOutput, sync::SyncCommand},
    cluster::{self, Connector},
    show,
};

/// One sync in one cluster.
pub(crate) struct Handle {
    pub(crate) client: Client,
    pub(crate) id: SyncId,
}

impl Handle {
    pub(crate) fn collection(&self) -> Collection {
        Collection::new(&self.id.resource(), self.id.namespace.as_deref())
    }

    fn absence(&self) -> String {
        format!("there is no sync {}. `trimtab sync list` shows them", self.id)
    }

    async fn get(&self) -> Result<StackSync> {
        let reply = self.collection().get(&self.id.name).send_opt(&self.client).await;
        Ok(reply
            .with_context(|| format!("could not read the sync {}", self.id))?
            .with_context(|| self.absence())?
            .json()?)
    }

    async fn merge(&self, patch: &Value) -> Result<StackSync> {
        let reply = self.collection().merge(&self.id.name, patch).send_opt(&self.client).await;
        Ok(reply
            .with_context(|| format!("could not change the sync {}", self.id))?
            .with_context(|| self.absence())?
            .json()?)
    }

    /// Asks for a fetch, and sets or removes these other annotations.
    pub(crate) async fn request(&self, mut annotations: Value) -> Result<StackSync> {
        annotations[RECONCILE] = Timestamp::now().to_string().into();
        self.merge(&json!({"metadata": {"annotations": annotations}})).await
    }

    async fn show_plan(&self, output: PlanOutput) -> Result<ExitCode> {
        let (report, id) = (self.get().await?.report(), &self.id);
        let Some(held) = report.waiting.filter(|_| report.state == Some(SyncState::Waiting)) else {
            let why = report.message.unwrap_or_else(|| "no controller has looked at it".to_owned());
            ensure!(
                matches!(report.state, Some(SyncState::Synced | SyncState::Differs)),
                "no plan of {id} waits: {why}"
            );
            return show::stack_plan::nothing(output, &format!("No plan of {id} waits: {why}"));
        };
        let plan = waiting::read(&self.client, id)
            .await?
            .filter(|plan| plan.plan_hash.as_ref() == Some(&held.plan_hash));
        let plan = plan.with_context(|| {
            format!("the plan of {id} is not stored. To have it made again: trimtab sync now {id}")
        })?;
        let code = show::stack_plan::plans(output, &Plans::new(vec![plan]))?;
        if held.reason.yields_to_approval() {
            show::note(format_args!("To go ahead: trimtab sync approve {id} {}", held.plan_hash));
        }
        Ok(code)
    }

    async fn approve(&self, hash: &str) -> Result<StackSync> {
        let (sync, id) = (self.get().await?, &self.id);
        match sync.report().waiting {
            Some(held) if !held.reason.yields_to_approval() => {
                bail!("an approval does not help: {}", sync.report().message.unwrap_or_default())
            }
            Some(held) if held.plan_hash == hash => {
                self.merge(&json!({"spec": {"approvedPlan": hash}})).await
            }
            _ if sync.spec.approved_plan.as_deref() == Some(hash) => Ok(sync),
            Some(_) => bail!(
                "{hash} is not the plan that waits. Review it again with `trimtab sync plan {id}`"
            ),
            None => bail!("no plan of {id} waits for approval, so {hash} is stale"),
        }
    }

    async fn pause(&self, length: Option<Duration>) -> Result<ExitCode> {
        let end = length.map(|length| Timestamp::now().checked_add(length)).transpose()?;
        let pause = end.map_or(Pause::Indefinite, Pause::Until);
        self.merge(&json!({"metadata": {"annotations": {PAUSED: pause.to_string()}}})).await?;
        let until = end.map(|end| format!(" until {end:.0}")).unwrap_or_default();
        show::line(&format!(
            "The sync {} is paused{until}. Its releases are still repaired.",
            self.id
        ))
    }

    async fn delete(&self) -> Result<ExitCode> {
        let reply =
            self.collection().delete(&self.id.name, &json!({})).send_opt(&self.client).await;
        reply
            .with_context(|| format!("could not delete the sync {}", self.id))?
            .with_context(|| self.absence())?;
        show::line(&format!("The sync {} is deleted. Its releases keep running.", self.id))
    }
}

/// The syncs of one namespace, or all that the user may read.
async fn list(client: &Client, namespace: Option<&str>) -> Result<Vec<StackSync>> {
    let of = async |kind_of: Option<&str>, namespace| match Query::new(Collection::new(
        &SyncId::resource_in(kind_of),
        namespace,
    ))
    .list(client)
    .await
    {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed?.0.iter().map(|sync| sync.decode()).collect(),
    };
    let home = Some(namespace.unwrap_or(client.default_namespace()));
    let everywhere = async || Ok([of(None, None).await?, of(home, None).await?].concat());
    let listed = match namespace {
        Some(_) => of(home, home).await,
        None => match everywhere().await {
            Err::<_, trimtab_kit::api::Error>(error) if error.is_forbidden() => {
                show::note(format_args!(
                    "You may not list all syncs, so these are of {}",
                    client.default_namespace()
                ));
                of(home, home).await
            }
            listed => listed,
        },
    };
    listed.context("could not list the syncs")
}

pub(crate) async fn run(command: SyncCommand, connector: &Connector) -> Result<ExitCode> {
    let connect = async || cluster::client(&connector.args, connector.effect).await;
    let open = async |id| anyhow::Ok(Handle { id, client: connect().await? });
    match command {
        SyncCommand::Create(args) if args.dry_run => {
            show::documents(args.follow.output, &[create::manifest(&args)?])
        }
        SyncCommand::Create(args) => {
            let manifest = create::manifest(&args)?;
            create::create(&open(args.sync.id()?).await?, &manifest, args.follow).await
        }
        SyncCommand::List { namespace, output } => {
            let all = list(&connect().await?, namespace.as_deref()).await?;
            show::result(output, &Vec::from_iter(all.iter().map(show::sync::Summary::of)), || {
                show::sync::list(&all)
            })
        }
        SyncCommand::Status { sync, output } => {
            let handle = open(sync.id()?).await?;
            let sync = handle.get().await?;
            create::absent_controller(&handle).await.inspect(|why| show::warning(why));
            show::result(output, &show::sync::Summary::of(&sync), || show::sync::status(&sync))
        }
        SyncCommand::Now { sync, follow } => {
            let handle = open(sync.id()?).await?;
            follow::follow(&handle, &handle.request(json!({})).await?, follow).await
        }
        SyncCommand::Plan { sync, output } => open(sync.id()?).await?.show_plan(output).await,
        SyncCommand::Approve { sync, hash, follow } => {
            let handle = open(sync.id()?).await?;
            follow::follow(&handle, &handle.approve(&hash).await?, follow).await
        }
        SyncCommand::Pause { sync, length } => open(sync.id()?).await?.pause(length).await,
        SyncCommand::Resume { sync, follow } => {
            let handle = open(sync.id()?).await?;
            follow::follow(&handle, &handle.request(json!({PAUSED: null})).await?, follow).await
        }
        SyncCommand::Delete { sync } => open(sync.id()?).await?.delete().await,
    }
}
