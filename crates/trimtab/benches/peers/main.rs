//! Runs trimtab beside Helm and kubectl on real control planes, prints a table and draws a chart.
//!
//! `cargo bench --bench peers -- [--runs N] [--chart FILE] [PART]...`. See `docs/benchmarks.md`.

mod chart;
mod cluster;
mod compare;
mod figures;
mod scale;
mod workload;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Peers,
    Drift,
    Large,
    Many,
    Strangers,
    Kit,
    Distant,
}

#[derive(Parser)]
#[command(ignore_errors = true)]
struct Args {
    /// Cargo passes this. Without it, as under `cargo test`, every size is a small one
    #[arg(long)]
    bench: bool,
    #[arg(long, default_value_t = 5)]
    runs: usize,
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/benchmark.svg"))]
    chart: PathBuf,
    parts: Vec<String>,
}

/// How much of everything there is.
#[derive(Clone, Copy)]
struct Size {
    runs: usize,
    /// The objects of the standard release. The other sizes are multiples of it.
    objects: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let size = if args.bench {
        Size { runs: args.runs.max(1), objects: 1000 }
    } else {
        Size { runs: 1, objects: 20 }
    };
    let is_chosen = |part: &&Part| {
        args.parts.is_empty() || args.parts.iter().any(|it| Part::from_str(it, true) == Ok(**part))
    };
    for part in Part::value_variants().iter().filter(is_chosen) {
        match part {
            Part::Peers => compare::peers(size, &args.chart).await?,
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
