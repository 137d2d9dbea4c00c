//! Making a sync, and finding out whether a controller would serve it.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::apps::v1::Deployment;
use serde_json::{Value, json};
use trimtab_kit::{api::Collection, lease::Lease};
use trimtab_rollout::api::{Account, Mode, SyncAdoption, SyncId, SyncTerms};
use trimtab_sync::api::{FromSecret, GitSource, SecretName, StackSync, SyncSpec};

use super::{Handle, follow};
use crate::{
    args::{
        ControllerName,
        sync::{CreateArgs, FollowArgs, SyncMode},
    },
    install, show,
};

fn account(text: &str, sync: &SyncId) -> Result<Account> {
    let full = match &sync.namespace {
        Some(namespace) if !text.contains('/') => format!("{namespace}/{text}"),
        _ => text.to_owned(),
    };
    full.parse().map_err(|why| anyhow!("--service-account: {why}"))
}

pub(super) fn manifest(args: &CreateArgs) -> Result<Value> {
    let (id, name) =
        (args.sync.id()?, |name: &Option<String>| name.clone().map(|name| SecretName { name }));
    let git = GitSource {
        url: args.url.clone(),
        branch: args.branch.clone(),
        tag: args.tag.clone(),
        semver: args.semver.clone(),
        commit: args.commit.clone(),
        plain_http: args.plain_http,
        secret_ref: name(&args.secret),
        verify: name(&args.verify_secret).map(|secret_ref| FromSecret { secret_ref }),
    };
    trimtab_sync::check_url(&git)
        .map_err(|why| anyhow!("--url: {}", why.replace("set plainHttp", "pass --plain-http")))?;
    let terms = SyncTerms {
        environment: args.environment.clone(),
        vars: args.variables.iter().cloned().collect(),
        prune: args.prune,
        adopt: (!args.adopt.is_empty()).then(|| SyncAdoption {
            releases: args.adopt.clone(),
            allow_changes: args.allow_changes,
        }),
        mode: match args.mode {
            SyncMode::Enforce => Mode::Enforce,
            SyncMode::Observe => Mode::Observe,
            SyncMode::Approve => Mode::Approve,
        },
        service_account: args
            .service_account
            .as_ref()
            .map(|text| account(text, &id))
            .transpose()?,
    };
    let spec = SyncSpec {
        file: args.file.clone(),
        interval: args.interval.clone(),
        decryption: name(&args.decryption_secret).map(|secret_ref| FromSecret { secret_ref }),
        terms,
        ..SyncSpec::of(git)
    };
    let resource = id.resource();
    let mut manifest = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": id.name}, "spec": spec});
    if let Some(namespace) = id.namespace {
        manifest["metadata"]["namespace"] = namespace.into();
    }
    Ok(manifest)
}

/// The command that gives the sync a controller.
fn to_install(sync: &SyncId) -> String {
    let flag = match &sync.namespace {
        Some(namespace) => format!("-n {namespace}"),
        None => "--controllers rollouts,runners,syncs".to_owned(),
    };
    format!("trimtab install {flag} --image IMAGE, with the image whose tag ends in -sync")
}

/// Says so if no controller serves the sync, and none is about to. A user who may not find that out gets nothing.
pub(super) async fn absent_controller(Handle { client, id }: &Handle) -> Option<String> {
    let lease = Lease::new(client.clone(), id.home(), trimtab_rollout::names::SYNC_LEASE);
    if lease.holder_level().await.ok()?.is_some() {
        return None;
    }
    let reply =
        Collection::of::<Deployment>(Some(id.home())).get("trimtab").send_opt(client).await.ok()?;
    let settings =
        reply.and_then(|reply| install::Settings::of(reply.json().ok()?, Default::default()));
    (!settings.is_some_and(|settings| settings.runs(ControllerName::Syncs)))
        .then(|| format!("no controller serves the sync {id}. Run: {}", to_install(id)))
}

pub(super) async fn create(
    handle: &Handle,
    manifest: &Value,
    mut follow: FollowArgs,
) -> Result<ExitCode> {
    let id = &handle.id;
    let created: StackSync = match handle.collection().create(manifest).send(&handle.client).await {
        Err(error) if error.is_conflict() => {
            bail!(
                "there is a sync {id} already. To change it, edit the resource, or apply what --dry-run prints"
            )
        }
        Err(error) if error.is_not_found() && !error.to_string().contains("namespaces") => {
            bail!(
                "the cluster has no {}, so nothing was changed. Run: {}",
                id.resource().kind,
                to_install(id)
            )
        }
        reply => reply.with_context(|| format!("could not create the sync {id}"))?.json()?,
    };
    if id.namespace.is_some() && created.spec.terms.service_account.is_none() {
        show::warning(
            "no controller repairs a namespaced release that names no service account. Give the sync or its file one",
        );
    }
    if let Some(why) = absent_controller(handle).await {
        show::warning(&why);
        follow.no_wait = true;
    }
    follow::follow(handle, &created, follow).await
}
