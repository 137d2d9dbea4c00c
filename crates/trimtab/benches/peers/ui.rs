//! How soon a page of `trimtab ui` can be used, in a real Chromium, beside the command that prints the same.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;
use trimtab_kit::api::{Collection, Query};
use trimtab_rollout::api::ClusterObjectDeployment;
use trimtab_testenv::Process;

use crate::{
    Size,
    cluster::{Cluster, TRIMTAB, Tool, apply_all, memory, until},
    figures::Figures,
    scale::small_releases,
    workload::Workload,
};

#[path = "../../tests/support/webdriver.rs"]
mod webdriver;

/// `size.objects` releases of ten objects, and the release `large` of as many as all of those.
async fn fill(cluster: &Cluster, size: Size) -> Result<()> {
    let controller = cluster.controller(&cluster.user).await?;
    apply_all(&cluster.client, small_releases(size)?.into_iter()).await?;
    let is_done =
        |it: &Value| it["status"]["conditions"].to_string().contains("nothing is pending");
    let deployments = Query::new(Collection::of::<ClusterObjectDeployment>(None));
    until(&cluster.client, deployments, size.objects, is_done).await?;
    let large = Workload { prefix: "large", ..Workload::new(size.objects * 10) };
    for workload in [large, large.upgraded()] {
        cluster.time(Tool::Controller, &cluster.user, workload).await?;
    }
    Ok(controller.terminate().await?)
}

pub(crate) async fn ui(size: Size) -> Result<()> {
    let cluster = Cluster::start().await?;
    fill(&cluster, size).await?;
    let command = |args: &str| {
        let mut command = std::process::Command::new(&*TRIMTAB);
        command.args(args.split(' ')).env("KUBECONFIG", cluster.user.kubeconfig());
        command
    };
    let (_driver, browser) = webdriver::start(cluster.plane.folder()).await?;
    let mut figures = Figures::default();
    let measure = async {
        let started = Instant::now();
        let server =
            Process::spawn(&command("ui --no-open"), &cluster.plane.folder().join("ui.log"))?;
        server.printed("/?token=").await?;
        let output = server.output();
        let address = output.lines().find(|it| it.starts_with("http")).context("no address")?;
        let (origin, _) = address.split_once("/?").context("no token")?;
        // Until the page is live, and has what `selector` finds.
        let load = async |url: &str, selector: &str| {
            let started = Instant::now();
            browser.goto(url).await?;
            let is_live = "document.documentElement.dataset.link == 'live'";
            webdriver::until(
                &browser,
                &format!("{is_live} && document.querySelector('{selector}')"),
            )
            .await?;
            anyhow::Ok(started.elapsed().as_secs_f64())
        };
        load(address, "tbody a").await?;
        figures.add("From the start to the first list, s", started.elapsed().as_secs_f64());
        load(&format!("{origin}/releases/large"), "#objects tbody").await?;
        for page in 1..=(size.objects + 1).div_ceil(100) {
            load(&format!("{origin}/?page={page}"), "tbody:not(:has(.state .detail))").await?;
        }
        figures.add("From the start to a warm cache, s", started.elapsed().as_secs_f64());
        for _ in 0..size.runs {
            for (name, path, selector, peer) in [
                ("All releases", "/", "tbody a", "list"),
                ("A search", "/?q=large", "#release-large", "list"),
                ("The large release", "/releases/large", "#objects tbody", "status large"),
                ("Its history", "/releases/large?view=history", "#revision-2", "history large"),
                ("Its diff", "/releases/large?view=diff", "#review", "diff large 1 2"),
            ] {
                let page = load(&format!("{origin}{path}"), selector).await?;
                let printed = Tool::Alone.time(command(peer).into()).await?;
                figures.add(format!("{name}, s"), page);
                figures.add(format!("{name}, times `{peer}`"), page / printed);
            }
        }
        figures.add("Peak memory, MB", memory(&server, "VmHWM")?);
        anyhow::Ok(())
    };
    let outcome = measure.await;
    browser.close().await?;
    outcome?;
    let (releases, objects) = (size.objects, size.objects * 10);
    figures.print(&format!(
        "The web view of {releases} releases and one of {objects} objects, with no controller"
    ));
    Ok(())
}
