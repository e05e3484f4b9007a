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
use futures::future::LocalBoxFuture;

use crate::{
    programs::{Programs, Target},
    report::Table,
    scenario::{Bench, Tree, flink, scheduling},
    server::Server,
};

/// Measures Trimtab beside client-go, controller-runtime, kube-runtime, kube-scheduler, Volcano and the Java Flink operator.
///
/// It needs Linux and Go. It fails if a contestant misses an object or an event. A missed target is only reported.
#[derive(Parser)]
struct Options {
    /// What to measure.
    #[arg(value_enum, default_values = ["cache", "reads", "controller", "tenancy", "scheduler", "scheduler-core", "lending"])]
    scenarios: Vec<Scenario>,
    /// How many pods, and how many custom resources. The other scenarios are scaled by it too.
    #[arg(long, default_value_t = 10_000, value_parser = count(100, 150_000))]
    objects: usize,
    /// How many times each figure is measured.
    #[arg(long, default_value_t = 3, value_parser = count(1, 100))]
    rounds: usize,
    /// The most pods of one owner. With 1, no pod has a sibling to be compressed against.
    #[arg(long, default_value_t = 500, value_parser = count(1, 100_000))]
    max_replicas: usize,
    /// Adds this many settings to each custom resource, of about 40 bytes each.
    #[arg(long, default_value_t = 0, value_parser = count(0, 10_000))]
    extra_settings: usize,
    /// Keeps the loaded control plane in this folder, so that the next run need not load it.
    #[arg(long)]
    keep: Option<PathBuf>,
    /// Runs only the entrants whose name contains this, as for profiling one.
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// The folder that `cargo xtask java-operator` prints, for the scenario `flink`.
    #[arg(long, value_name = "DIR")]
    java_operator: Option<PathBuf>,
    /// The Java operator's smallest heap. The default is the least, in steps of 8, on which it runs 500 applications.
    #[arg(long, default_value_t = 88, value_name = "MIB", value_parser = count(16, 65_536))]
    java_heap: usize,
    /// The folder that `cargo xtask peers` prints, for the scenarios `gangs` and `claims`.
    #[arg(long, value_name = "DIR")]
    peers: Option<PathBuf>,
    /// The folder with the files of Alibaba's GPU trace of 2023, for the scenario `packing`.
    #[arg(long, value_name = "DIR")]
    trace: Option<PathBuf>,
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
    /// Memory and CPU to cache 1,000 ConfigMaps of 100 KiB.
    ConfigMaps,
    /// One controller over custom resources.
    Controller,
    /// Change to reconcile, and a write followed by a read, at 1,000 events a second.
    Latency,
    /// An operator that keeps four children for each of 2,500 owners, and its restart.
    Operator,
    /// Memory after every pod has been replaced ten times. This is slow.
    Churn,
    /// The tenancy component on a tree of 500 namespaces, with ten copies in each.
    Tenancy,
    /// The same on 5,000 namespaces, with two copies in each.
    LargeTenancy,
    /// Tenancy's memory when a Secret of 900 KiB is copied to 200 namespaces.
    LargeSecret,
    /// Both of the next two.
    Quotas,
    /// Pod creates per second over 50 namespaces, under a subtree quota and under plain ResourceQuotas.
    QuotaRate,
    /// The memory of tenancy alone, with every pod under a subtree quota.
    QuotaMemory,
    /// Binding 5,000 pods on 1,000 nodes, beside kube-scheduler.
    Scheduler,
    /// One gang of 1,000, and 5,000 pods in gangs, on Kubernetes 1.37, beside kube-scheduler and Volcano.
    Gangs,
    /// Binding 5,000 pods with a device claim each, on Kubernetes 1.37, beside kube-scheduler.
    Claims,
    /// How much of a cluster's GPUs the core allocates to a trace of whole and shared GPUs.
    Packing,
    /// The scheduler's core alone, on 5,000 nodes.
    SchedulerCore,
    /// What an exit costs the core, with 10,000 pods waiting on 5,000 full nodes.
    Exits,
    /// A week of GPU jobs through the core for each round, against first-come order.
    GpuWeek,
    /// Short jobs replayed through the core, with lending off and on.
    Lending,
    /// The scheduler's memory over 24,000 applications of one pod.
    Turnover,
    /// Deploying and watching 500 Flink jobs, beside the Java operator.
    Flink,
    /// One hub following the heartbeats of 1,000 members and rolling a chart out to them, at its default periods. This is slow.
    Fleet,
    /// All four components in one process, with 5,000 nodes. This is slow.
    Platform,
    /// The time that each command, page, route and webhook takes, at 100 and at 50,000 pods.
    Interfaces,
}

impl Scenario {
    fn targets(self) -> &'static [Target] {
        use Target::{Go, Rust};
        const POD_CACHE: Target = Rust("--example=pod_cache");
        match self {
            Self::Cache => &[POD_CACHE, Rust("--bin=bench-kube-runtime"), Go("./pods")],
            Self::Reads => &[Rust("--bin=bench-reads"), Go("./pods")],
            Self::Controller => &[Rust("--bin=bench-controller"), Go("./controller")],
            Self::Latency => &[Rust("--bin=bench-latency"), Go("./latency")],
            Self::Operator => &[Rust("--bin=bench-operator"), Go("./operator")],
            Self::ConfigMaps => &[Rust("--bin=bench-config-maps"), Go("./pods")],
            Self::Churn => &[POD_CACHE],
            Self::Tenancy
            | Self::LargeTenancy
            | Self::LargeSecret
            | Self::Turnover
            | Self::Interfaces
            | Self::Quotas
            | Self::QuotaRate
            | Self::QuotaMemory
            | Self::Scheduler
            | Self::Gangs
            | Self::Claims
            | Self::Flink
            | Self::Fleet
            | Self::Platform => &[Rust("--bin=trimtab")],
            Self::SchedulerCore | Self::Exits | Self::GpuWeek | Self::Lending | Self::Packing => &[],
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    ensure!(!cfg!(debug_assertions), "run the benchmark with --release");
    let programs = Programs::locate()?;
    if !options.no_build {
        programs.build(options.scenarios.iter().flat_map(|scenario| scenario.targets()).copied())?;
    }
    let kept = |name: String| options.keep.as_ref().map(|keep| keep.join(name));
    let pods = || Server::start(kept(format!("pods-{}-{}", options.objects, options.max_replicas)));
    // Each has a server to itself.
    let on = async |server: Server, measure: Measure| {
        let text = measure(&Bench { options: &options, programs: &programs, server: &server }).await;
        server.plane.stop().await;
        text
    };
    let quota_rate =
        async || on(Server::start_for_platform(None).await?, |bench| Box::pin(bench.quota_rate())).await;
    let quota_memory = async || {
        let folder = kept(format!("quotas-{}-{}", options.objects, options.max_replicas));
        on(Server::start_for_platform(folder).await?, |bench| Box::pin(bench.quota_memory())).await
    };
    for scenario in &options.scenarios {
        let text = match scenario {
            Scenario::Cache => on(pods().await?, |bench| Box::pin(shown(bench.cache()))).await,
            Scenario::Reads => on(pods().await?, |bench| Box::pin(shown(bench.reads()))).await,
            Scenario::Controller => {
                let server =
                    Server::start(kept(format!("widgets-{}-{}", options.objects, options.extra_settings)))
                        .await?;
                on(server, |bench| Box::pin(shown(bench.controller()))).await
            }
            Scenario::ConfigMaps => {
                on(Server::start(None).await?, |bench| Box::pin(shown(bench.config_maps()))).await
            }
            Scenario::Platform => {
                let folder = kept(format!("platform-{}-{}", options.objects, options.max_replicas));
                on(Server::start_for_platform(folder).await?, |bench| Box::pin(bench.platform())).await
            }
            Scenario::Churn => on(Server::start(None).await?, |bench| Box::pin(bench.churn())).await,
            Scenario::Tenancy => {
                let small: Measure = |bench| {
                    Box::pin(bench.tenancy(Tree { namespaces: bench.options.objects / 20, roles: 5 }))
                };
                on(Server::start_for_tenancy().await?, small).await
            }
            Scenario::LargeTenancy => {
                let large: Measure =
                    |bench| Box::pin(bench.tenancy(Tree { namespaces: bench.options.objects / 2, roles: 1 }));
                on(Server::start_for_tenancy().await?, large).await
            }
            Scenario::Quotas => {
                println!("{}", quota_rate().await?);
                quota_memory().await
            }
            Scenario::QuotaRate => quota_rate().await,
            Scenario::QuotaMemory => quota_memory().await,
            Scenario::Latency => {
                on(Server::start(None).await?, |bench| Box::pin(shown(bench.latency()))).await
            }
            Scenario::LargeSecret => {
                on(Server::start(None).await?, |bench| Box::pin(bench.large_secret())).await
            }
            Scenario::Turnover => {
                on(Server::start_for_platform(None).await?, |bench| Box::pin(bench.turnover())).await
            }
            Scenario::Interfaces => scenario::interfaces(&options, &programs).await,
            Scenario::Operator => scenario::operator(&options, &programs).await,
            Scenario::Scheduler => scheduling::scheduling(&options, &programs).await,
            Scenario::Gangs => scheduling::gangs(&options, &programs).await,
            Scenario::Claims => scheduling::claims(&options, &programs).await,
            Scenario::Packing => scheduling::packing(&options),
            Scenario::Exits => scheduling::exits(&options),
            Scenario::GpuWeek => scheduling::week(&options),
            Scenario::SchedulerCore => scheduling::core(&options),
            Scenario::Lending => scheduling::lending(),
            Scenario::Flink => flink::flink(&options, &programs).await,
            Scenario::Fleet => on(Server::start(None).await?, |bench| Box::pin(bench.fleet())).await,
        };
        println!("{}", text?);
    }
    Ok(())
}

type Measure = for<'a> fn(&'a Bench<'a>) -> LocalBoxFuture<'a, anyhow::Result<String>>;

async fn shown(table: impl Future<Output = anyhow::Result<Table>>) -> anyhow::Result<String> {
    Ok(table.await?.to_string())
}
