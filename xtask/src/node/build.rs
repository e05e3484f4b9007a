//! Builds, on the host, the programs of ours that run on the node.

use std::{env, ffi::OsString, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::{cargo, output, read, write};

/// Beside the programs, this names the test program that was built last.
const NOTE: &str = "real-node-tests";

pub struct Built {
    pub trimtab: PathBuf,
    pub tests: PathBuf,
}

pub fn build() -> Result<Built> {
    let mut cargo = cargo();
    // With the whole workspace selected, dependencies have the features of `cargo test`, and are built once.
    cargo.args(["build", "--workspace", "--locked", "--features", "trimtab-real-node/on-the-node"]);
    cargo.args(["--bin", "trimtab", "--test", "real-node", "--message-format", "json-render-diagnostics"]);
    let messages = output(&mut cargo)?;
    let executable = |target: &str| {
        let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let mut ours = messages.filter(|message| message["target"]["name"] == target);
        ours.find_map(|message| Some(PathBuf::from(message["executable"].as_str()?)))
            .with_context(|| format!("cargo built no program for {target}"))
    };
    let built = Built { trimtab: executable("trimtab")?, tests: executable("real-node")? };
    write(built.trimtab.with_file_name(NOTE), built.tests.as_os_str().as_encoded_bytes())?;
    Ok(built)
}

/// What the last build left, without running cargo.
pub fn last() -> Result<Built> {
    let xtask = env::current_exe()?;
    let tests = read(xtask.with_file_name(NOTE)).context("run `cargo xtask real-node --build-only` first")?;
    Ok(Built { trimtab: xtask.with_file_name("trimtab"), tests: tests.into() })
}

impl Built {
    /// The folder for the node's logs, which outlive it.
    pub fn logs(&self) -> PathBuf {
        self.trimtab.with_file_name("real-node-logs")
    }

    /// The tests share the one node, so they take turns.
    pub fn test_command(&self, filter: Option<String>, all: bool) -> Result<Vec<OsString>> {
        let listed = output(Command::new(&self.tests).arg("--list").args(&filter))?;
        ensure!(listed.contains(": test\n"), "no test's name contains {:?}", filter.unwrap_or_default());
        let command = [self.tests.clone().into(), "--test-threads=1".into()];
        let ignored = all.then(|| "--include-ignored".into());
        Ok(command.into_iter().chain(ignored).chain(filter.map(Into::into)).collect())
    }
}
