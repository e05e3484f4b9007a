//! Measures Trimtab beside its peers on a real API server. `docs/performance.md` has the method.

mod contestant;
mod population;
mod programs;
mod report;
mod scenario;
mod server;

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Parser, ValueEnum, builder::RangedU64ValueParser};

use crate::{programs::Programs, scenario::Tree, server::Server};

/// Measures Trimtab beside client-go, controller-runtime and kube-runtime. Needs Linux and Go.
///
/// It fails if a contestant misses an object or an event. A missed target is only reported.
#[derive(Parser)]
struct Options {
    /// What to measure.
    #[arg(value_enum, default_values = ["cache", "reads", "controller", "tenancy"])]
    scenarios: Vec<Scenario>,
    /// How many pods, and how many custom resources. The trees of namespaces are scaled by it too.
    #[arg(long, default_value_t = 10_000, value_parser = count(100, 100_000))]
    objects: usize,
    /// How many times each figure is measured.
    #[arg(long, default_value_t = 3, value_parser = count(1, 100))]
    rounds: usize,
    /// The most pods of one owner. With 1, no pod has a sibling to be compressed against.
    #[arg(long, default_value_t = 500, value_parser = count(1, 100_000))]
    max_replicas: usize,
    /// Keeps the loaded control plane in this folder, so that the next run need not load it.
    #[arg(long)]
    keep: Option<PathBuf>,
    /// Runs only the entrants whose name contains this, as for profiling one.
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Runs the contestants as they were last built.
    #[arg(long)]
    no_build: bool,
}

fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scenario {
    /// Memory and CPU to cache every pod and follow its changes.
    Cache,
    /// The time to read a pod from the cache.
    Reads,
    /// One controller over custom resources.
    Controller,
    /// Memory after every pod has been replaced ten times. This is slow.
    Churn,
    /// The tenancy component on a tree of 500 namespaces, with ten copies in each.
    Tenancy,
    /// The same on 5,000 namespaces, with two copies in each.
    LargeTenancy,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    ensure!(!cfg!(debug_assertions), "run the benchmark with --release");
    let programs = Programs::locate()?;
    if !options.no_build {
        programs.build()?;
    }
    let kept = |name: String| options.keep.as_ref().map(|keep| keep.join(name));
    let pods = || Server::start(kept(format!("pods-{}-{}", options.objects, options.max_replicas)));
    for scenario in &options.scenarios {
        // Each has a server to itself.
        let server = match scenario {
            Scenario::Cache | Scenario::Reads => pods().await?,
            Scenario::Controller => Server::start(kept(format!("widgets-{}", options.objects))).await?,
            Scenario::Churn => Server::start(None).await?,
            Scenario::Tenancy | Scenario::LargeTenancy => Server::start_for_tenancy().await?,
        };
        let bench = scenario::Bench { options: &options, programs: &programs, server: &server };
        let table = match scenario {
            Scenario::Cache => bench.cache().await.map(|table| table.to_string()),
            Scenario::Reads => bench.reads().await.map(|table| table.to_string()),
            Scenario::Controller => bench.controller().await.map(|table| table.to_string()),
            Scenario::Churn => bench.churn().await,
            Scenario::Tenancy => bench.tenancy(Tree { namespaces: options.objects / 20, roles: 5 }).await,
            Scenario::LargeTenancy => bench.tenancy(Tree { namespaces: options.objects / 2, roles: 1 }).await,
        };
        server.plane.stop().await;
        println!("{}", table?);
    }
    Ok(())
}
