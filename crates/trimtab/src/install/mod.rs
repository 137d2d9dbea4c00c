//! Putting the controller in a cluster, and taking trimtab out of one.

mod access;
mod manifests;
pub(crate) mod monitoring;
mod settings;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::{
    api::apps::v1::Deployment,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Client,
    core::{ApiResource, GroupVersionKind, ObjectMeta, TypeMeta},
};
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_kit::api::{Collection, MetadataPatch, Query};
use trimtab_release::{Releases, Status, is_downgrade};

pub(crate) use self::settings::Settings;
use crate::{
    VERSION,
    args::{ControllerName, InstallArgs},
    show,
};

const MANAGER: &str = "trimtab-install";
const PATIENCE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(100);

pub(crate) fn objects(
    args: &InstallArgs,
    settings: &Settings,
    is_monitored: bool,
) -> Result<Vec<Value>> {
    if let Some(namespace) = &args.namespace {
        return Ok(manifests::team_controller(settings, namespace));
    }
    ensure!(
        settings.runs(ControllerName::Rollouts) || !settings.runs(ControllerName::Syncs),
        "nothing was changed: the controller syncs needs the controller rollouts"
    );
    let mut objects = [manifests::definitions(settings), access::objects()].concat();
    if !args.no_controller {
        objects.extend(manifests::controller(settings));
    }
    if is_monitored {
        objects.extend(monitoring::objects(settings)?);
    }
    Ok(objects)
}

/// An object's collection, its name, and its kind and name as messages show them.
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

/// The settings of the controller that is installed, if one is.
async fn earlier(client: &Client, namespace: &str, is_monitored: bool) -> Result<Option<Settings>> {
    let deployment = Collection::of::<Deployment>(Some(namespace)).get(manifests::NAME);
    let Some(deployment) = deployment.send_opt(client).await? else { return Ok(None) };
    let mut metadata = ObjectMeta::default();
    if is_monitored {
        let monitor = monitoring::monitors().get(manifests::NAME).metadata_only();
        if let Some(reply) = monitor.send_opt(client).await? {
            metadata = ObjectMeta::deserialize(&reply.json::<Value>()?["metadata"])?;
        }
    }
    let mut labels = metadata.labels.unwrap_or_default();
    labels.retain(|key, value| manifests::labels()[key] != *value);
    Ok(Settings::of(deployment.json()?, labels))
}

async fn has_prometheus_operator(client: &Client) -> Result<bool> {
    for name in monitoring::CRDS {
        let crd = Collection::of::<CustomResourceDefinition>(None).get(name).metadata_only();
        if crd
            .send_opt(client)
            .await
            .with_context(|| format!("could not read the CRD {name}"))?
            .is_none()
        {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(crate) async fn install(client: &Client, args: &InstallArgs) -> Result<()> {
    let is_cluster_controller = args.namespace.is_none() && !args.no_controller;
    let is_monitored = is_cluster_controller && has_prometheus_operator(client).await?;
    ensure!(
        is_monitored || !args.monitoring && args.monitoring_label.is_none(),
        "nothing was changed: monitoring needs the Prometheus Operator's CRDs {}",
        monitoring::CRDS.join(" and ")
    );
    let earlier = match args.no_controller {
        true => None,
        false => earlier(client, args.controller_namespace(), is_monitored)
            .await
            .context("could not read the settings of the installed controller")?,
    };
    let settings = earlier.clone().filter(|_| !args.reset).unwrap_or_default().with(args);
    let objects = objects(args, &settings, is_monitored)?;
    check(client, &objects).await?;
    for change in earlier.iter().flat_map(|earlier| settings.changes_since(earlier)) {
        show::note(show::clean(format_args!("Changing {change}")));
    }
    apply(client, &objects).await
}

/// Dry-runs the objects that the flags go into. If the API server refused one halfway through the
/// install, the controller would be left with its old settings and its new rights.
async fn check(client: &Client, objects: &[Value]) -> Result<()> {
    for object in objects
        .iter()
        .filter(|object| object["kind"] == "Deployment" || object["kind"] == "ServiceMonitor")
    {
        let (collection, name, title) = locate(object)?;
        // On a first install the namespace does not exist yet, so "not found" is no failure.
        let rehearsal =
            collection.apply(name, MANAGER, object).param("dryRun", "All").metadata_only();
        rehearsal
            .send_opt(client)
            .await
            .with_context(|| format!("nothing was changed: {title} would be refused"))?;
    }
    Ok(())
}

async fn apply(client: &Client, objects: &[Value]) -> Result<()> {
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
                .is_some_and(|installed| is_downgrade(&installed, object))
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
    let releases = Releases::new(client.clone(), VERSION).list_in(None).await?.releases;
    let history = match Vec::from_iter(releases.iter().map(Status::id)).join(", ") {
        names if names.is_empty() => "There is no release".to_owned(),
        names => format!("The history of every release goes too: {names}"),
    };
    Ok(format!(
        "This removes trimtab from the whole cluster: its controller, its CRDs, and every sync and runner pool.\n\
         {history}.\n\
         Workloads keep running. To remove one release, use `trimtab delete NAME`."
    ))
}

/// Removes trimtab. The controller goes first, so that it cannot mistake the removal of the CRDs
/// for a teardown.
pub(crate) async fn uninstall(client: &Client) -> Result<()> {
    let crds = crate::crds().into_iter().map(|crd| json!(crd));
    // The revisions' CRD goes first. Deleting the deployments' CRD before it would have the garbage
    // collector delete every revision.
    let settings = Settings::default();
    let controller =
        manifests::controller(&settings).into_iter().chain(monitoring::objects(&settings)?);
    remove(client, crds.chain(access::objects()).chain(controller).collect()).await?;
    Ok(Releases::new(client.clone(), VERSION).remove_leftovers().await?)
}

pub(crate) async fn uninstall_team(client: &Client, namespace: &str) -> Result<()> {
    remove(client, manifests::team_controller(&Settings::default(), namespace)).await
}

/// Deletes the objects in reverse order, and waits for each to go before deleting the next.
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
        let ours = metadata
            .finalizers
            .iter()
            .flatten()
            .filter(|finalizer| finalizer.starts_with("trimtab.dev/"));
        let Some(patch) = ours
            .fold(MetadataPatch::new(&metadata), |patch, finalizer| {
                patch.finalizer(finalizer, false)
            })
            .json()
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
