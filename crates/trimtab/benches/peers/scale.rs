//! The controller by itself: repairs, many releases, other people's objects, and the kit.

use std::{
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use anyhow::{Result, bail};
use futures::StreamExt;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};
use trimtab_input::Input;
use trimtab_kit::{
    BoxError, Context, Operator, Plan, Reconciler,
    api::{Collection, Event, Query},
    manager::{self, Controller, Watched},
};
use trimtab_rollout::api::ClusterObjectDeployment;
use trimtab_testenv::{Audit, ControlPlane, Verb};

use crate::{
    Size,
    cluster::{Cluster, Tool, apply_all, cpu, memory, until},
    figures::{Figures, Samples},
    workload::Workload,
};

fn config_maps() -> Collection {
    Collection::of::<ConfigMap>(Some("default"))
}

/// Edits each of these ConfigMaps in turn, and returns the ms from each edit's start to its repair.
async fn repairs(cluster: &Cluster, names: impl Iterator<Item = String>) -> Result<Samples> {
    let mut events = pin!(Query::new(config_maps()).watch(cluster.client.clone()));
    let mut times = Vec::new();
    events.next().await;
    for name in names {
        let started = Instant::now();
        let mut was_edited = false;
        config_maps()
            .merge(&name, &json!({"data": {"value": "edited"}}))
            .send(&cluster.client)
            .await?;
        loop {
            let Some(Event::Changed(object)) = events.next().await else {
                bail!("the watch broke")
            };
            let is_edited = object.decode::<Value>()?["data"]["value"] == "edited";
            if object.head().name == name
                && std::mem::replace(&mut was_edited, is_edited)
                && !is_edited
            {
                break;
            }
        }
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    Ok(Samples(times))
}

/// Waits for two renewals of the Lease, which is 4 to 8 seconds.
async fn rest(cluster: &Cluster) {
    let lease = Query::new(Collection::of::<Lease>(Some("trimtab-system")));
    lease.watch(cluster.client.clone()).take(3).count().await;
}

async fn count(
    audit: &mut Audit,
    counts: impl Fn(&trimtab_testenv::Request) -> bool,
) -> Result<f64> {
    Ok(audit.take().await?.iter().filter(|it| it.resource != "leases" && counts(it)).count() as f64)
}

pub(crate) async fn drift(size: Size) -> Result<()> {
    let mut figures = Figures::default();
    for _ in 0..size.runs {
        let cluster = Cluster::start().await?;
        let controller = cluster.controller(&cluster.user).await?;
        let workload = Workload::new(size.objects);
        cluster.time(Tool::Controller, &cluster.user, workload).await?;
        rest(&cluster).await;
        let mut audit = cluster.plane.audit(&cluster.user).await?;
        rest(&cluster).await;
        figures.add(
            "Idle: requests but the Lease and watches",
            count(&mut audit, |it| it.verb != Verb::Watch).await?,
        );
        figures.add("Idle: memory, MB", memory(&controller, "VmRSS")?);

        let bare = Workload { prefix: "bare", ..workload };
        let mut applies = Samples::default();
        apply_all(&cluster.client, bare.manifests().take(bare.config_maps())).await?;
        for object in
            (Workload { changed: bare.objects, ..bare }).manifests().take(bare.config_maps())
        {
            let started = Instant::now();
            apply_all(&cluster.client, [object].into_iter()).await?;
            applies.0.push(started.elapsed().as_secs_f64() * 1e3);
        }
        let times = repairs(&cluster, (0..workload.config_maps()).map(|n| format!("o{n}"))).await?;
        rest(&cluster).await;
        figures.add("A bare apply: p99, ms", applies.quantile(0.99));
        figures.add("From an edit to its repair: p99, ms", times.quantile(0.99));
        figures.add("Times a bare apply's p99", times.quantile(0.99) / applies.quantile(0.99));
        let writes = count(&mut audit, |it| it.is_write() && it.resource == "configmaps").await?;
        figures.add("Writes to the object, for each repair", writes / times.0.len() as f64);
    }
    figures.print(&format!("Drift, in {} objects", size.objects));

    let cluster = Cluster::start().await?;
    let mut figures = Figures::default();
    let controller = cluster.controller(&cluster.user).await?;
    let releases = [("small", size.objects.div_ceil(100) * 10), ("large", size.objects * 10)]
        .map(|(prefix, it)| Workload { prefix, ..Workload::new(it) });
    for release in releases {
        cluster.time(Tool::Controller, &cluster.user, release).await?;
    }
    for _ in 0..size.runs {
        // Repairs of one field that come close together would count as a fight.
        rest(&cluster).await;
        rest(&cluster).await;
        for release in releases {
            let before = cpu(&controller)?;
            let times = repairs(
                &cluster,
                (0..releases[0].config_maps()).map(|n| format!("{}{n}", release.prefix)),
            )
            .await?;
            figures.add(format!("In {} objects: median, ms", release.objects), times.median());
            figures.add(
                format!("In {} objects: the controller's CPU, ms", release.objects),
                (cpu(&controller)? - before) / times.0.len() as f64,
            );
        }
    }
    figures.print("Repairing one object");
    Ok(())
}

/// The median seconds of five upgrades of one object in ten.
async fn small_upgrade(cluster: &Cluster, prefix: &'static str) -> Result<f64> {
    let (small, mut times) = (Workload { prefix, ..Workload::new(10) }, Vec::new());
    for workload in [small, small.upgraded()].repeat(3) {
        times.push(cluster.time(Tool::Controller, &cluster.user, workload).await?);
    }
    Ok(Samples(times.split_off(1)).median())
}

/// The records of `size.objects` releases of ten objects.
pub(crate) fn small_releases(size: Size) -> Result<Vec<Value>> {
    let mut records = Vec::new();
    for n in 0..size.objects {
        let mut input = Input::new();
        let text = Workload::new(10).yaml()?.replace("name: o", &format!("name: r{n}-o"));
        input.add_reader("release", text.as_bytes())?;
        records.extend(input.package(&format!("r{n}"), "default")?.render());
    }
    Ok(records)
}

pub(crate) async fn many(size: Size) -> Result<()> {
    let records = small_releases(size)?;
    let mut figures = Figures::default();
    for _ in 0..size.runs {
        let cluster = Cluster::start().await?;
        let mut audit = cluster.plane.audit(&cluster.user).await?;
        let controller = cluster.controller(&cluster.user).await?;
        let alone = small_upgrade(&cluster, "first").await?;
        figures.add("A small upgrade on an empty cluster, s", alone);
        let watches =
            count(&mut audit, |it| it.verb == Verb::Watch && !it.uri.contains("first")).await?;
        let started = Instant::now();
        apply_all(&cluster.client, records.iter().cloned()).await?;
        let is_done =
            |it: &Value| it["status"]["conditions"].to_string().contains("nothing is pending");
        until(
            &cluster.client,
            Query::new(Collection::of::<ClusterObjectDeployment>(None)),
            size.objects + 1,
            is_done,
        )
        .await?;
        figures.add("Seconds to store them and roll them out", started.elapsed().as_secs_f64());
        rest(&cluster).await;
        figures.add("Watches", watches + count(&mut audit, |it| it.verb == Verb::Watch).await?);
        figures.add("Peak memory, MB", memory(&controller, "VmHWM")?);

        controller.terminate().await?;
        let started = Instant::now();
        let controller = cluster.controller(&cluster.user).await?;
        repairs(&cluster, ["r0-o0".to_owned()].into_iter()).await?;
        figures.add("Restart: seconds to the first repair", started.elapsed().as_secs_f64());
        rest(&cluster).await;
        figures.add(
            "Restart: writes but that repair and its event",
            count(&mut audit, |it| it.is_write()).await? - 2.0,
        );
        figures.add("Restart: peak memory, MB", memory(&controller, "VmHWM")?);

        let among = small_upgrade(&cluster, "small").await?;
        figures.add("A small upgrade among them, s", among);
        figures.add("Times that on an empty cluster", among / alone);
        let (small, user) = (Workload { prefix: "small", ..Workload::new(10) }, &cluster.user);
        let beside = async {
            until(&cluster.client, Query::new(config_maps()).fields("metadata.name=o0"), 1, |_| {
                true
            })
            .await?;
            cluster.time(Tool::Controller, user, small).await
        };
        let (large, small) = tokio::try_join!(
            cluster.time(Tool::Controller, user, Workload::new(size.objects * 3)),
            beside
        )?;
        figures.add(
            format!("A small upgrade beside an install of {} objects, s", size.objects * 3),
            small,
        );
        figures.add("That install, s", large);
    }
    figures.print(&format!("{} releases of 10 objects", size.objects));
    Ok(())
}

pub(crate) async fn strangers(size: Size) -> Result<()> {
    let cluster = Cluster::start().await?;
    let mut figures = Figures::default();
    let workload = Workload::new(size.objects);
    cluster.time(Tool::Alone, &cluster.user, workload).await?;
    for title in ["Peak memory without them, MB", "Peak memory with them, MB"] {
        for _ in 0..size.runs {
            let controller = cluster.controller(&cluster.user).await?;
            repairs(&cluster, ["o0".to_owned()].into_iter()).await?;
            figures.add(title, memory(&controller, "VmHWM")?);
            controller.terminate().await?;
        }
        let stranger = |n: usize| {
            let kind = ["ConfigMap", "Secret"][n % 2];
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": format!("theirs{n}")}, "data": {"key": "abcd".repeat(256)}})
        };
        apply_all(
            &cluster.client,
            (0..size.objects * 20).map(stranger).filter(|_| title.contains("without")),
        )
        .await?;
    }
    figures.print(&format!("{} Secrets and ConfigMaps of others", size.objects * 20));
    Ok(())
}

struct Counter(&'static AtomicUsize);

impl Reconciler for Counter {
    type Resource = Value;
    type Connection = ();

    async fn connect(&self, _: &Value, _: &Context) -> Result<(), BoxError> {
        Ok(())
    }

    async fn plan(&self, _: &Value, (): &(), _: &Context) -> Result<Plan, BoxError> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Plan::new())
    }
}

pub(crate) async fn kit(size: Size) -> Result<()> {
    static PLANS: AtomicUsize = AtomicUsize::new(0);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec = json!({"group": "example.org", "scope": "Namespaced", "names": {"kind": "Item", "plural": "items"}, "versions": [version]});
    let plane = ControlPlane::with_crds(&[serde_json::from_value(
        json!({"metadata": {"name": "items.example.org"}, "spec": spec}),
    )?])
    .await?;
    let client = plane.admin("kit")?.client().await?;
    let total = size.objects * 5;
    let item = |n| json!({"apiVersion": "example.org/v1", "kind": "Item", "metadata": {"name": format!("i{n}")}, "spec": {}});
    apply_all(&client, (0..total).map(item)).await?;

    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.org", "v1", "Item"));
    let operator =
        Operator::dynamic("items", Watched::Namespaced(resource.clone()), Counter(&PLANS));
    let mut figures = Figures::default();
    let measure = async {
        until(&client, Query::new(Collection::new(&resource, None)), total, |it| {
            it["status"]["pendingCount"] == 0
        })
        .await?;
        figures.add("Plans at the start", PLANS.swap(0, Ordering::Relaxed) as f64);
        tokio::time::sleep(std::time::Duration::from_millis(size.objects as u64 * 20)).await;
        figures.add(
            format!("Plans in the next {} ms", size.objects * 20),
            PLANS.load(Ordering::Relaxed) as f64,
        );
        anyhow::Ok(())
    };
    tokio::select! {
        () = operator.run(manager::Context::new(client.clone(), "1")) => {}
        measured = measure => measured?,
    }
    figures.print(&format!("The kit, with {total} resources"));
    Ok(())
}
