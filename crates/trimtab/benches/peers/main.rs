//! Runs trimtab beside Helm and kubectl on real control planes, prints a table and draws a chart.
//!
//! `cargo bench --bench peers -- [--runs N] [--chart FILE] [--baseline FILE] [--helm DIR]... [PART]...`.
//! See `docs/benchmarks.md`.

mod chart;
mod cluster;
mod compare;
mod figures;
mod helm;
mod scale;
mod workload;

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Peers,
    Charts,
    Drift,
    Large,
    Many,
    Strangers,
    Kit,
    Distant,
}

#[derive(Parser)]
struct Args {
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
    /// How often each measurement is made
    #[arg(long, default_value = "5")]
    runs: NonZeroUsize,
    /// Where the chart goes. A relative path starts at crates/trimtab
    #[arg(long, value_name = "FILE", default_value = CHART)]
    chart: PathBuf,
    /// Another build of trimtab, which `peers` runs beside this one
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// A chart for `charts`, beside DIR.change.yaml and perhaps DIR.yaml [default: a synthetic one]
    #[arg(long, value_name = "DIR")]
    helm: Vec<PathBuf>,
    /// The parts to run [default: all]
    parts: Vec<Part>,
}

const CHART: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/benchmark.svg");

/// How much of everything there is.
#[derive(Clone, Copy)]
struct Size {
    runs: usize,
    /// The objects of the standard release. The other sizes are multiples of it.
    objects: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    if std::env::args().any(|it| it == "--bench") {
        let Args { runs, chart, baseline, helm, parts, .. } = Args::parse();
        let baseline = baseline.map(std::fs::canonicalize).transpose()?;
        let parts = if parts.is_empty() { Part::value_variants() } else { &parts };
        return measure(
            parts,
            Size { runs: runs.get(), objects: 1000 },
            &chart,
            baseline.as_deref(),
            &helm,
        )
        .await;
    }
    // Under `cargo test` every size is a small one, and the arguments are filters for tests.
    let filters: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let mut parts = Part::value_variants().to_vec();
    parts.retain(|part| {
        filters.is_empty() || filters.iter().any(|filter| Part::from_str(filter, true) == Ok(*part))
    });
    measure(&parts, Size { runs: 1, objects: 20 }, CHART.as_ref(), None, &[]).await
}

async fn measure(
    parts: &[Part],
    size: Size,
    chart: &Path,
    baseline: Option<&Path>,
    charts: &[PathBuf],
) -> Result<()> {
    for part in parts {
        match part {
            Part::Peers => compare::peers(size, chart, baseline).await?,
            Part::Charts => helm::charts(size, charts).await?,
            Part::Distant => compare::distant(size).await?,
            Part::Large => compare::large(size).await?,
            Part::Drift => scale::drift(size).await?,
            Part::Many => scale::many(size).await?,
            Part::Strangers => scale::strangers(size).await?,
            Part::Kit => scale::kit(size).await?,
        }
    }
    Ok(())
}
