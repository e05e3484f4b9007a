//! Tasks for those who work on Trimtab, run as `cargo xtask`.

mod command;
#[cfg(target_os = "linux")]
mod node;

use std::{ffi::OsString, process::ExitCode};

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Starts a real Kubernetes node in namespaces of its own, runs the tests that need one, and removes it.
    RealNode(RealNode),
    /// A step of `real-node` that runs as a process of its own.
    #[cfg(target_os = "linux")]
    #[command(hide = true, subcommand)]
    Step(node::Step),
}

#[derive(clap::Args)]
struct RealNode {
    /// Runs only the tests whose names contain this.
    filter: Option<String>,
    /// Runs this command on the node instead of the tests.
    #[arg(long, value_name = "COMMAND", num_args = 1.., allow_hyphen_values = true, conflicts_with = "filter")]
    exec: Vec<OsString>,
}

fn main() -> ExitCode {
    let outcome: anyhow::Result<ExitCode> = match Task::parse() {
        #[cfg(target_os = "linux")]
        Task::RealNode(RealNode { filter, exec }) => node::run(filter, exec),
        #[cfg(target_os = "linux")]
        Task::Step(step) => step.run(),
        #[cfg(not(target_os = "linux"))]
        Task::RealNode(_) => Err(anyhow::anyhow!("the real node needs Linux")),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
