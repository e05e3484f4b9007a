//! Runs the integration tests on Kubernetes 1.37, and provides the benchmarks' peers of that release.

use std::{
    env,
    path::{self, Path},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};

use crate::{
    command::{Artifact, build_with_tests, link, make_folder, output, remove_folder},
    programs::{self, JOBSET, KUBERAY, KUBERNETES, VOLCANO},
};

/// The test program in `tests/latest`, whose tests run nowhere else.
const OWN: &str = "latest";
const SUITES: [&str; 4] = [OWN, "runtime", "tenancy", "scheduler"];
/// The tests of [`OWN`] that need nothing of Trimtab's.
const PORTABLE: [&str; 2] = ["native::", "devices::"];
/// The test kit looks for its programs in this variable's folder first.
const ASSETS: &str = "KUBEBUILDER_ASSETS";

#[derive(clap::Args)]
pub struct Options {
    /// Runs only the tests whose names contain this.
    filter: Option<String>,
    /// Runs only this test program. It can be repeated.
    #[arg(long, value_parser = SUITES)]
    suite: Vec<String>,
    /// Checks the tests themselves, with kube-scheduler in Trimtab's place: by default `native::` and `devices::`.
    #[arg(long, conflicts_with = "suite")]
    kube_scheduler: bool,
    /// Builds what the tests need, and runs none.
    #[arg(long)]
    build_only: bool,
}

impl Options {
    fn suites(&self) -> Vec<&'static str> {
        let is_chosen = |suite: &&str| self.suite.is_empty() || self.suite.iter().any(|it| it == suite);
        if self.kube_scheduler { vec![OWN] } else { SUITES.into_iter().filter(is_chosen).collect() }
    }

    fn filters(&self) -> Vec<&str> {
        match &self.filter {
            None if self.kube_scheduler => PORTABLE.into(),
            filter => filter.as_deref().into_iter().collect(),
        }
    }
}

pub fn test(options: &Options) -> Result<ExitCode> {
    let (suites, filters) = (options.suites(), options.filters());
    let folder = programs::install(&[KUBERNETES, JOBSET, KUBERAY])?;
    let (trimtab, built) = build_with_tests(&suites, &[])?;
    if options.build_only {
        return Ok(ExitCode::SUCCESS);
    }
    let assets = trimtab.with_file_name("latest-assets");
    link_assets(&assets, &folder.join("bin"))?;
    let scheduler = if options.kube_scheduler { "kube-scheduler".into() } else { trimtab };

    let (mut has_run, mut failed) = (false, Vec::new());
    for (suite, Artifact { program, package }) in suites.into_iter().zip(built) {
        if !output(Command::new(&program).arg("--list").args(&filters))?.contains(": test\n") {
            continue;
        }
        eprintln!("== {suite}, on Kubernetes 1.37");
        let mut run = Command::new(&program);
        run.args(&filters).current_dir(package).env(ASSETS, &assets);
        // What the other programs ignore are not tests, but their child processes.
        if suite == OWN {
            run.arg("--include-ignored");
            run.env("TRIMTAB_LATEST_DIR", &folder).env("TRIMTAB_LATEST_SCHEDULER", &scheduler);
        }
        let status = run.status().with_context(|| format!("cannot run {}", program.display()))?;
        has_run = true;
        failed.extend((!status.success()).then_some(suite));
    }
    ensure!(has_run, "no test's name contains {:?}", filters.join(" or "));
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(ExitCode::SUCCESS)
}

/// Fills `assets` with the Kubernetes programs in `bin`, and with the others that the caller's own assets have.
fn link_assets(assets: &Path, bin: &Path) -> Result<()> {
    remove_folder(assets)?;
    make_folder(assets)?;
    KUBERNETES.aliases.iter().try_for_each(|name| link(assets.join(name), bin.join(name)))?;
    let Some(theirs) = env::var_os(ASSETS).and_then(|it| path::absolute(it).ok()) else { return Ok(()) };
    ensure!(theirs.is_dir(), "{ASSETS} is {}, not a folder", theirs.display());
    let mut others = ["etcd", "kubectl", "helm"].into_iter().filter(|name| theirs.join(name).exists());
    others.try_for_each(|name| link(assets.join(name), theirs.join(name)))
}

pub fn peers() -> Result<ExitCode> {
    println!("{}", programs::install(&[KUBERNETES, VOLCANO])?.display());
    Ok(ExitCode::SUCCESS)
}
