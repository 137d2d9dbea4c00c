//! Runs trimtab beside Helm, kubectl, helmfile and Argo CD on real control planes, prints a table and draws a chart.
//!
//! `cargo bench --bench peers -- [FLAG]... [PART]...`. See `docs/benchmarks.md`.

mod chart;
mod cluster;
mod compare;
mod figures;
mod growth;
mod helm;
mod operator;
mod scale;
mod stack;
mod sync;
mod ui;
mod workload;

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use futures::{StreamExt, TryStreamExt, stream};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Peers,
    Charts,
    Stack,
    Sync,
    Drift,
    Large,
    Many,
    Growth,
    Strangers,
    Kit,
    Distant,
    Ui,
}

#[derive(Parser)]
struct Args {
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
    /// How often each measurement is made
    #[arg(long, default_value = "5")]
    runs: NonZeroUsize,
    /// The objects of the standard release, of which every other size is a multiple
    #[arg(long, default_value = "1000")]
    objects: NonZeroUsize,
    /// Where the chart goes. A relative path starts at crates/trimtab
    #[arg(long, value_name = "FILE", default_value = CHART)]
    chart: PathBuf,
    /// Another build of trimtab, which `peers` and `stack` run beside this one
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// A chart for `charts`, beside DIR.change.yaml and perhaps DIR.yaml [default: a synthetic one]
    #[arg(long, value_name = "DIR")]
    helm: Vec<PathBuf>,
    /// A folder with the programs argocd and redis-server, which `sync` runs beside trimtab
    #[arg(long, value_name = "DIR")]
    argocd: Option<PathBuf>,
    /// The objects of each release in `sync`
    #[arg(long, default_value = "20")]
    release_objects: NonZeroUsize,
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
        let args = Args::parse();
        let parts = if args.parts.is_empty() { Part::value_variants() } else { &args.parts };
        return measure(parts, 1, &args).await;
    }
    // Under `cargo test` every size is a small one, and the arguments are filters for tests.
    let filters: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let mut parts = Part::value_variants().to_vec();
    parts.retain(|part| {
        filters.is_empty() || filters.iter().any(|filter| Part::from_str(filter, true) == Ok(*part))
    });
    // Nobody reads these figures, so the parts may share the machine.
    measure(&parts, 3, &Args::parse_from(["peers", "--runs=1", "--objects=20"])).await
}

async fn measure(parts: &[Part], at_once: usize, args: &Args) -> Result<()> {
    let size = Size { runs: args.runs.get(), objects: args.objects.get() };
    let baseline = args.baseline.as_ref().map(std::fs::canonicalize).transpose()?;
    let measure = async |part: &Part| match part {
        Part::Peers => compare::peers(size, &args.chart, baseline.as_deref()).await,
        Part::Charts => helm::charts(size, &args.helm).await,
        Part::Stack => stack::stack(size, baseline.as_deref()).await,
        Part::Sync => sync::sync(size, args.release_objects.get(), args.argocd.as_deref()).await,
        Part::Distant => compare::distant(size).await,
        Part::Large => compare::large(size).await,
        Part::Drift => scale::drift(size).await,
        Part::Many => scale::many(size).await,
        Part::Growth => growth::growth(size).await,
        Part::Strangers => scale::strangers(size).await,
        Part::Ui => ui::ui(size).await,
        Part::Kit => scale::kit(size).await,
    };
    stream::iter(parts).map(Ok).try_for_each_concurrent(at_once, measure).await
}
