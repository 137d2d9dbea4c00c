//! Putting the controller in a cluster, and taking trimtab out of one.

mod access;
mod manifests;

use std::time::Duration;

use anyhow::{Context, Result};
use kube::{
    Client,
    core::{ApiResource, GroupVersionKind, ObjectMeta, TypeMeta},
};
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_kit::api::{Collection, MetadataPatch, Query};
use trimtab_rollout::release::{Releases, Status, is_downgrade};

use crate::{VERSION, args::InstallArgs, show};

const MANAGER: &str = "trimtab-install";
const PATIENCE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(100);

pub(crate) fn objects(args: &InstallArgs) -> Vec<Value> {
    match &args.namespace {
        Some(namespace) => manifests::team_controller(args, namespace),
        None if args.no_controller => [manifests::definitions(args), access::objects()].concat(),
        None => {
            [manifests::definitions(args), access::objects(), manifests::controller(args)].concat()
        }
    }
}

/// An object's collection, its name, and both for people.
fn locate(object: &Value) -> Result<(Collection, &str, String)> {
    let kind = GroupVersionKind::try_from(TypeMeta::deserialize(object)?)?;
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let namespace = object["metadata"]["namespace"].as_str();
    Ok((
        Collection::new(&ApiResource::from_gvk(&kind), namespace),
        name,
        format!("{} {name}", kind.kind),
    ))
}

pub(crate) async fn install(client: &Client, objects: &[Value]) -> Result<()> {
    for object in objects {
        let (collection, name, title) = locate(object)?;
        if object["kind"] == "CustomResourceDefinition" {
            let live = collection
                .get(name)
                .send_opt(client)
                .await
                .and_then(|reply| reply.map(|found| found.json()).transpose());
            if live
                .with_context(|| format!("could not read {title}"))?
                .is_some_and(|it| is_downgrade(&it, object))
            {
                show::warning(&format!(
                    "{title} is newer than this trimtab, so it is left as it is"
                ));
                continue;
            }
        }
        let reply = collection.apply(name, MANAGER, object).metadata_only().send(client).await;
        for warning in reply.with_context(|| format!("could not apply {title}"))?.warnings() {
            show::warning(warning);
        }
    }
    Ok(())
}

pub(crate) async fn what_uninstall_removes(client: &Client) -> Result<String> {
    let releases = Releases::new(client.clone(), VERSION).list_in(None).await?;
    let history = match Vec::from_iter(releases.iter().map(Status::id)).join(", ") {
        names if names.is_empty() => "There is no release".to_owned(),
        names => format!("The history of every release goes too: {names}"),
    };
    Ok(format!(
        "This removes trimtab from the whole cluster: its controller, its CRDs and every runner pool.\n\
         {history}.\n\
         Workloads keep running. To remove one release, use `trimtab delete NAME`."
    ))
}

/// The controller goes first, so that nothing takes the removal of the CRDs for a teardown.
pub(crate) async fn uninstall(client: &Client) -> Result<()> {
    let crds = crate::crds().into_iter().map(|crd| json!(crd));
    // The revisions' CRD goes before the deployments', whose loss would delete every revision.
    let controller = manifests::controller(&InstallArgs::default());
    remove(client, crds.chain(access::objects()).chain(controller).collect()).await?;
    Ok(Releases::new(client.clone(), VERSION).remove_leftovers().await?)
}

pub(crate) async fn uninstall_team(client: &Client, namespace: &str) -> Result<()> {
    remove(client, manifests::team_controller(&InstallArgs::default(), namespace)).await
}

/// The last first, each once the one after it has gone.
async fn remove(client: &Client, objects: Vec<Value>) -> Result<()> {
    for object in objects.into_iter().rev() {
        let (collection, name, title) = locate(&object)?;
        let remove = async {
            let options = json!({"propagationPolicy": if object["kind"] == "Deployment" { "Foreground" } else { "Background" }});
            collection.delete(name, &options).send_opt(client).await?;
            while collection.get(name).metadata_only().send_opt(client).await?.is_some() {
                release_resources(client, &object["spec"]).await?;
                tokio::time::sleep(POLL).await;
            }
            anyhow::Ok(())
        };
        let removed = tokio::time::timeout(PATIENCE, remove).await;
        removed
            .with_context(|| {
                format!("{title} is still being deleted. See what holds it, and run this again")
            })?
            .with_context(|| format!("could not delete {title}"))?;
    }
    Ok(())
}

/// Takes trimtab's finalizers off the resources of a CRD, if `spec` is a CRD's.
async fn release_resources(client: &Client, spec: &Value) -> Result<()> {
    let fields =
        [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]].map(Value::as_str);
    let [Some(group), Some(version), Some(plural)] = fields else { return Ok(()) };
    let resource =
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), plural);
    let resources =
        match Query::new(Collection::new(&resource, None)).metadata_only().list(client).await {
            Err(error) if error.is_not_found() => return Ok(()),
            listed => listed?.0,
        };
    for object in resources {
        let metadata = ObjectMeta::deserialize(&object.decode::<Value>()?["metadata"])?;
        let ours = metadata.finalizers.iter().flatten().filter(|it| it.starts_with("trimtab.dev/"));
        let Some(patch) =
            ours.fold(MetadataPatch::new(&metadata), |patch, it| patch.finalizer(it, false)).json()
        else {
            continue;
        };
        match Collection::new(&resource, metadata.namespace.as_deref())
            .merge(&object.head().name, &patch)
            .send_opt(client)
            .await
        {
            Err(error) if error.is_conflict() => {}
            outcome => drop(outcome?),
        }
    }
    Ok(())
}
