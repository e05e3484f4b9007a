//! Running programs and changing files, with errors that name the program or the file.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Runs `command` to its end and returns its standard output. A failure quotes its standard error.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let ended = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    let arguments: Vec<_> = command.get_args().map(|argument| argument.to_string_lossy()).collect();
    ensure!(
        ended.status.success(),
        "`{program} {}` failed ({}): {}",
        arguments.join(" "),
        ended.status,
        String::from_utf8_lossy(&ended.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&ended.stdout).into())
}

/// A command from a line of words, none of which has a space in it.
pub fn words(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

/// The cargo that runs us, in the workspace, with its progress shown.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` sets these for us. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|ours| name.to_string_lossy().starts_with(ours)) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit());
    cargo
}

/// A program that cargo has built.
pub struct Artifact {
    pub program: PathBuf,
    /// The folder of its package, where `cargo test` would run it.
    pub package: PathBuf,
}

/// Builds the `trimtab` binary and the test programs `tests`, and returns the binary's path and those programs.
pub fn build_with_tests(tests: &[&str], arguments: &[&str]) -> Result<(PathBuf, Vec<Artifact>)> {
    let mut cargo = cargo();
    // With the whole workspace selected, dependencies have the features of `cargo test`, and are built once.
    cargo.args(["build", "--workspace", "--locked"]).args(arguments);
    cargo.args(["--bin", "trimtab", "--message-format", "json-render-diagnostics"]);
    let messages = output(cargo.args(tests.iter().flat_map(|test| ["--test", test])))?;
    let artifact = |target: &str| {
        let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let mut ours = messages.filter(|message| message["target"]["name"] == target);
        ours.find_map(|message| {
            let package = Path::new(message["manifest_path"].as_str()?).parent()?.into();
            Some(Artifact { program: message["executable"].as_str()?.into(), package })
        })
        .with_context(|| format!("cargo built no program for {target}"))
    };
    Ok((artifact("trimtab")?.program, tests.iter().copied().map(artifact).collect::<Result<_>>()?))
}

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.as_ref().display()))
}

pub fn write(path: impl AsRef<Path>, text: impl AsRef<[u8]>) -> Result<()> {
    fs::write(&path, text).with_context(|| format!("cannot write {}", path.as_ref().display()))
}

pub fn make_folder(path: impl AsRef<Path>) -> Result<()> {
    fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.as_ref().display()))
}

pub fn link(path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    std::os::unix::fs::symlink(target, &path)
        .with_context(|| format!("cannot make the link {}", path.as_ref().display()))
}

/// Removes a folder and all in it, if it exists.
pub fn remove_folder(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
