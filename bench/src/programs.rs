//! Builds the contestants, into the folder that the harness itself runs from.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};

pub struct Programs(PathBuf);

impl Programs {
    pub fn locate() -> anyhow::Result<Self> {
        Ok(Self(env::current_exe()?.parent().context("the harness is in no folder")?.to_owned()))
    }

    pub fn path(&self, program: &str) -> PathBuf {
        self.0.join(program)
    }

    pub fn build(&self) -> anyhow::Result<()> {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR"));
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
        cargo.args([
            "--example=pod_cache",
            "--bin=bench-controller",
            "--bin=bench-kube-runtime",
            "--bin=bench-reads",
            "--bin=trimtab",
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
        run(&mut cargo)?;

        let mut go = Command::new("go");
        go.current_dir(sources.join("go")).env("CGO_ENABLED", "0");
        run(go.args(["build", "-o"]).arg(self.path("go/")).arg("./..."))
    }
}

fn run(command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().display().to_string();
    eprintln!("building with {program}");
    let status = command.status().with_context(|| format!("run {program}; is it installed?"))?;
    ensure!(status.success(), "{program} failed: {status}");
    Ok(())
}
