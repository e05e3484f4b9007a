//! Tasks for those who work on Trimtab, run as `cargo xtask`.

mod api;
mod cache;
mod chart;
mod command;
mod latest;
#[cfg(target_os = "linux")]
mod node;
mod programs;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Starts a real Kubernetes node in namespaces of its own, runs the tests that need one, and removes it.
    RealNode(RealNode),
    /// Builds Kubernetes 1.37, JobSet and KubeRay from their Go modules, and runs the integration tests on them.
    Latest(latest::Options),
    /// Builds Kubernetes 1.37 and Volcano's scheduler for the benchmarks `gangs` and `claims`, and prints their folder.
    Peers,
    /// Writes the Helm chart's roles and CRDs, from what `trimtab install --dry-run` prints.
    Chart {
        /// Asks this program, instead of building one.
        #[arg(long, value_name = "PROGRAM")]
        trimtab: Option<PathBuf>,
    },
    /// Writes the listings of the crates' public items into `api/`.
    Api {
        /// Writes nothing, and fails if a listing is out of date.
        #[arg(long)]
        check: bool,
    },
    /// Installs the Java Flink Kubernetes Operator, and prints its folder, which holds `run`, `lib` and `crds`.
    JavaOperator,
    /// A step of `real-node` that runs as a process of its own.
    #[cfg(target_os = "linux")]
    #[command(hide = true, subcommand)]
    Step(node::Step),
}

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags of a command")]
struct RealNode {
    /// Runs only the tests whose names contain this.
    filter: Option<String>,
    /// Also runs the ignored tests, and provides Flink 1.20, the Java Flink operator and the GPU driver.
    #[arg(long)]
    all: bool,
    /// Runs only the tests of devices, and provides the GPU driver and nothing of Flink.
    #[arg(long, conflicts_with_all = ["all", "filter"])]
    devices: bool,
    /// Builds and installs what the run needs, and starts no node.
    #[arg(long, conflicts_with = "no_build")]
    build_only: bool,
    /// Uses the programs of the last build.
    #[arg(long)]
    no_build: bool,
    /// Runs this command on the node instead of the tests.
    #[arg(long, value_name = "COMMAND", num_args = 1.., allow_hyphen_values = true, conflicts_with = "filter")]
    exec: Vec<OsString>,
}

fn main() -> ExitCode {
    let outcome: anyhow::Result<ExitCode> = match Task::parse() {
        Task::Api { check } => api::list(check).map(|()| ExitCode::SUCCESS),
        Task::Chart { trimtab } => chart::generate(trimtab.as_deref()).map(|()| ExitCode::SUCCESS),
        Task::Latest(options) => latest::test(&options),
        Task::Peers => latest::peers(),
        #[cfg(target_os = "linux")]
        Task::RealNode(options) => node::run(options),
        #[cfg(target_os = "linux")]
        Task::JavaOperator => node::java_operator(),
        #[cfg(target_os = "linux")]
        Task::Step(step) => step.run(),
        #[cfg(not(target_os = "linux"))]
        Task::RealNode(_) | Task::JavaOperator => Err(anyhow::anyhow!("this needs Linux")),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
