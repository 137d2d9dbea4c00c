//! Tools side by side. Each gets a fresh control plane, and their order turns with each run.

use std::{path::Path, time::Duration};

use anyhow::Result;
use trimtab_testenv::{Fate, Proxy};

use crate::{
    Size, chart,
    cluster::{Cluster, Tool, memory},
    figures::{Figures, header},
    workload::Workload,
};

const STEPS: [&str; 3] = ["Install", "Upgrade 1%", "Apply unchanged"];

/// Runs the first `steps` steps with each tool, and prints their table.
async fn contest(
    title: &str,
    runs: usize,
    tools: &[Tool<'_>],
    steps: usize,
    workload: Workload,
    delay: Duration,
) -> Result<Figures> {
    let mut figures = Figures::default();
    for run in 0..runs {
        for &tool in tools.iter().cycle().skip(run).take(tools.len()) {
            let cluster = Cluster::start().await?;
            let proxy = Proxy::start(&cluster.user, move |_, _| Fate::Delay(delay)).await?;
            let user = if delay.is_zero() { &cluster.user } else { proxy.user() };
            let controller = match tool {
                Tool::Controller => Some(cluster.controller(user).await?),
                Tool::BaselineController(program) => {
                    Some(cluster.controller_from(program, user).await?)
                }
                _ => None,
            };
            let mut audit = cluster.plane.audit(user).await?;
            // The floor has no idea of an upgrade.
            let steps = if tool == Tool::Floor { 1 } else { steps };
            for (step, workload) in
                STEPS[..steps].iter().zip([workload, workload.upgraded(), workload.upgraded()])
            {
                let name = format!("{step} {}", tool.name());
                let seconds = cluster.time(tool, user, workload).await?;
                let mut requests = audit.take().await?;
                requests.retain(|it| it.resource != "leases" || !it.is_write());
                figures.add(format!("{name} requests"), requests.len() as f64);
                figures.add(
                    format!("{name} writes"),
                    requests.iter().filter(|it| it.is_write()).count() as f64,
                );
                figures.add(name, seconds);
            }
            if let (Some(controller), Tool::Controller) = (&controller, tool) {
                figures.add("peak", memory(controller, "VmHWM")?);
            }
        }
    }
    let peers: Vec<_> = tools.iter().filter(|tool| !tool.is_trimtab()).collect();
    let ratios = peers.iter().map(|it| {
        if **it == Tool::Floor {
            "Times the floor".to_owned()
        } else {
            format!("Times as fast as {}", it.name())
        }
    });
    header(
        &[title, "Tool", "Seconds", "Requests", "Writes", &Vec::from_iter(ratios).join(" | ")]
            .join(" | ")
            .split(" | ")
            .collect::<Vec<_>>(),
    );
    for (step, tool) in
        STEPS[..steps].iter().flat_map(|step| tools.iter().map(move |tool| (step, tool)))
    {
        let [seconds, requests, writes] = ["", " requests", " writes"]
            .map(|it| figures.get(&format!("{step} {}{it}", tool.name())));
        let ratio = |peer: &&Tool| match seconds.median()
            / figures.get(&format!("{step} {}", peer.name())).median()
        {
            ratio if ratio.is_nan() || peers.contains(&tool) => String::new(),
            ratio if **peer == Tool::Floor => format!("{ratio:.2}"),
            ratio => format!("{:.1}", ratio.recip()),
        };
        if !seconds.0.is_empty() {
            let ratios = Vec::from_iter(peers.iter().map(ratio)).join(" | ");
            println!(
                "| {step} | {} | {seconds:.2} | {:.0} | {:.0} | {ratios} |",
                tool.name(),
                requests.median(),
                writes.median()
            );
        }
    }
    println!("\nThe controller's peak memory: {:.0} MB.", figures.get("peak"));
    Ok(figures)
}

pub(crate) async fn peers(size: Size, path: &Path, baseline: Option<&Path>) -> Result<()> {
    let mut tools = vec![Tool::Floor, Tool::Kubectl, Tool::Helm, Tool::Controller, Tool::Alone];
    if let Some(program) = baseline {
        tools.extend([Tool::BaselineController(program), Tool::BaselineAlone(program)]);
    }
    let title = format!("{} objects", size.objects);
    let figures =
        contest(&title, size.runs, &tools, 3, Workload::new(size.objects), Duration::ZERO).await?;
    let bars = |step| {
        tools[1..5]
            .iter()
            .map(|tool| (tool.name(), figures.get(&format!("{step} {}", tool.name())).median()))
            .collect()
    };
    let title = format!("{title}: the median of {} runs. Shorter is better", size.runs);
    std::fs::write(path, chart::draw(&title, &STEPS.map(|step| (step, bars(step)))))?;
    eprintln!("The chart is in {}", path.display());
    Ok(())
}

pub(crate) async fn large(size: Size) -> Result<()> {
    let workload = Workload { is_random: true, ..Workload::new(size.objects * 10) };
    let title = format!("{} objects that do not compress", workload.objects);
    contest(&title, size.runs, &[Tool::Floor, Tool::Controller], 3, workload, Duration::ZERO)
        .await
        .map(drop)
}

pub(crate) async fn distant(size: Size) -> Result<()> {
    let tools = [Tool::Floor, Tool::Kubectl, Tool::Controller, Tool::Alone];
    let title = format!("{} objects, 20 ms away", size.objects);
    contest(&title, size.runs, &tools, 1, Workload::new(size.objects), Duration::from_millis(20))
        .await
        .map(drop)
}
