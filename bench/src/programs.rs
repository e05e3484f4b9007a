//! Builds the contestants, into the folder that the harness itself runs from.

use std::{
    collections::BTreeSet,
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};

pub struct Programs(PathBuf);

/// Something to build. Each Rust program takes minutes to link, so a scenario names only those that it runs.
#[derive(Clone, Copy)]
pub enum Target {
    /// The argument that makes cargo build it.
    Rust(&'static str),
    /// A package under `go/`.
    Go(&'static str),
}

impl Programs {
    pub fn locate() -> anyhow::Result<Self> {
        Ok(Self(env::current_exe()?.parent().context("the harness is in no folder")?.to_owned()))
    }

    pub fn path(&self, program: &str) -> PathBuf {
        self.0.join(program)
    }

    pub fn build(&self, targets: impl IntoIterator<Item = Target>) -> anyhow::Result<()> {
        let (mut rust, mut packages) = (BTreeSet::new(), BTreeSet::new());
        for target in targets {
            match target {
                Target::Rust(argument) => rust.insert(argument),
                Target::Go(package) => packages.insert(package),
            };
        }
        let sources = Path::new(env!("CARGO_MANIFEST_DIR"));
        // The packages decide the features, so they stay the same whatever the targets.
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(sources).args([
            "build",
            "--release",
            "-p",
            "trimtab-bench",
            "-p",
            "trimtab",
            "-p",
            "trimtab-cli",
            "--all-features",
        ]);
        // `cargo run` sets these, and build scripts that watch them would run again.
        for (name, _) in env::vars_os() {
            if name
                .to_str()
                .is_some_and(|it| it.starts_with("CARGO_PKG_") || it.starts_with("CARGO_MANIFEST_"))
            {
                cargo.env_remove(name);
            }
        }
        if !rust.is_empty() {
            run(cargo.args(rust))?;
        }
        if !packages.is_empty() {
            let mut go = Command::new("go");
            go.current_dir(sources.join("go")).env("CGO_ENABLED", "0");
            run(go.args(["build", "-o"]).arg(self.path("go/")).args(packages))?;
        }
        Ok(())
    }
}

fn run(command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().display().to_string();
    eprintln!("building with {program}");
    let status = command.status().with_context(|| format!("run {program}; is it installed?"))?;
    ensure!(status.success(), "{program} failed: {status}");
    Ok(())
}
