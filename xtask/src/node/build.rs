//! Builds, on the host, the programs of ours that run on the node.

use std::{env, ffi::OsString, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use crate::command::{build_with_tests, output, read, write};

/// Beside the programs, this names the test program that was built last.
const NOTE: &str = "real-node-tests";

pub struct Built {
    pub trimtab: PathBuf,
    pub tests: PathBuf,
}

pub fn build() -> Result<Built> {
    let (trimtab, mut tests) =
        build_with_tests(&["real-node"], &["--features", "trimtab-real-node/on-the-node"])?;
    let built = Built { trimtab, tests: tests.remove(0).program };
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
    pub fn test_command(&self, filter: Option<String>, with_ignored: bool) -> Result<Vec<OsString>> {
        let listed = output(Command::new(&self.tests).arg("--list").args(&filter))?;
        ensure!(listed.contains(": test\n"), "no test's name contains {:?}", filter.unwrap_or_default());
        let command = [self.tests.clone().into(), "--test-threads=1".into()];
        let ignored = with_ignored.then(|| "--include-ignored".into());
        Ok(command.into_iter().chain(ignored).chain(filter.map(Into::into)).collect())
    }
}
