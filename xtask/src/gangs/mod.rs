//! Runs the tests in `tests/gangs`, and provides the peers of the benchmark of gangs.

mod programs;

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use self::programs::{JOBSET, KUBERAY, KUBERNETES, VOLCANO};
use crate::command::{build_with_tests, output};

#[derive(clap::Args)]
pub struct Options {
    /// Runs only the tests whose names contain this.
    filter: Option<String>,
    /// Checks the tests themselves, with kube-scheduler in Trimtab's place. The filter defaults to `native`.
    #[arg(long)]
    kube_scheduler: bool,
    /// Builds what the tests need, and runs none.
    #[arg(long)]
    build_only: bool,
}

pub fn test(options: &Options) -> Result<ExitCode> {
    let folder = programs::install(&[KUBERNETES, JOBSET, KUBERAY])?;
    let [trimtab, tests] = build_with_tests("gangs", &[])?;
    if options.build_only {
        return Ok(ExitCode::SUCCESS);
    }
    let filter = options.filter.as_deref().or(options.kube_scheduler.then_some("native"));
    let listed = output(Command::new(&tests).arg("--list").args(filter))?;
    ensure!(listed.contains(": test\n"), "no test's name contains {:?}", filter.unwrap_or_default());

    let mut run = Command::new(&tests);
    run.arg("--include-ignored").args(filter).env("TRIMTAB_GANGS_DIR", folder);
    run.env(
        "TRIMTAB_GANGS_SCHEDULER",
        if options.kube_scheduler { "kube-scheduler".into() } else { trimtab },
    );
    let status = run.status().with_context(|| format!("cannot run {}", tests.display()))?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn peers() -> Result<ExitCode> {
    println!("{}", programs::install(&[KUBERNETES, VOLCANO])?.display());
    Ok(ExitCode::SUCCESS)
}
