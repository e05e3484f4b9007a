//! Running the real `helm` within limits of time, memory and size.
//!
//! There is no shell. Names follow `--` or `=`, values go through standard input, and credentials through files in a
//! private folder, which is also helm's home. An archive is never unpacked: helm reads it into memory.

use std::{
    env,
    ffi::OsString,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use itertools::Itertools;
use tempfile::TempDir;
use tokio::{
    fs,
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

/// A rendered release, with its chart, as JSON.
const MAX_OUTPUT: u64 = 64 << 20;
const MAX_ERROR_TEXT: u64 = 4096;

/// One helm's folder, which goes when this is dropped.
pub(super) struct Folder {
    dir: TempDir,
    program: PathBuf,
}

impl Folder {
    pub(super) fn new(program: &Path) -> Result<Self, String> {
        let places = match program.components().count() {
            1 => env::var_os("PATH").unwrap_or_default(),
            _ => OsString::from("."),
        };
        let found = env::split_paths(&places).map(|dir| dir.join(program)).find(|path| path.is_file());
        // A link is not followed, since a launcher such as snap's goes by the name that it is called with.
        let program = found.and_then(|path| std::path::absolute(path).ok()).ok_or_else(|| {
            format!(
                "the agent cannot find the program {}; install helm, or name it with --helm",
                program.display()
            )
        })?;
        let dir = tempfile::Builder::new()
            .prefix("trimtab-chart-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir();
        Ok(Self { dir: dir.map_err(|error| format!("cannot make a folder for helm: {error}"))?, program })
    }

    pub(super) fn path(&self) -> &Path {
        self.dir.path()
    }

    pub(super) async fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<(), String> {
        fs::write(self.path().join(name), content)
            .await
            .map_err(|error| format!("cannot write {name} for helm: {error}"))
    }

    /// helm with an empty environment, but for those of our variables that `inherits` picks.
    pub(super) fn command(&self, inherits: impl Fn(&str) -> bool) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(self.path()).env_clear().env("HOME", self.path()).env("PATH", "/nonexistent");
        command.envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(&inherits)));
        for variable in ["TMPDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"] {
            command.env(variable, self.path());
        }
        // One thread leaves a core for the heartbeat. Its own group keeps a terminal's Ctrl-C from failing a chart.
        command.env("GOMAXPROCS", "1").process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        command
    }
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) time: Duration,
    /// It ends a template that loops even after the agent has been killed.
    pub(super) cpu: Duration,
}

/// Gives standard output, if that is piped.
pub(super) async fn run(command: &mut Command, input: &str, limits: Limits) -> Result<Vec<u8>, String> {
    let mut child = command.spawn().map_err(|error| format!("cannot run helm: {error}"))?;
    // helm reads its values before any template, so these are in force by then.
    confine(&child, limits.cpu).map_err(|error| format!("cannot limit helm: {error}"))?;
    let (Some(mut stdin), stdout, Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err("helm has no pipes".into());
    };
    // If helm stops reading, it says why.
    let feed = async move { stdin.write_all(input.as_bytes()).await.or(Ok(())) };
    let output = async {
        match stdout {
            Some(stdout) => at_most(MAX_OUTPUT, stdout, "its output").await,
            None => Ok(Vec::new()),
        }
    };
    let all = async { tokio::try_join!(feed, output, error_text(stderr), child.wait()) };
    let ended = timeout(limits.time, all)
        .await
        .map_err(|_| format!("helm did not finish within {:?}", limits.time))?;
    let ((), output, error_text, status) = ended.map_err(|error| error.to_string())?;
    if status.success() { Ok(output) } else { Err(format!("helm failed ({status}): {error_text}")) }
}

/// Extracts helm's or Go's error from its log, without the usage advice or stack trace after it.
async fn error_text(stderr: impl AsyncRead + Unpin) -> std::io::Result<String> {
    let (mut stderr, mut text) = (BufReader::new(stderr), Vec::new());
    while (&mut stderr).take(MAX_ERROR_TEXT).read_until(b'\n', &mut text).await? > 0 {
        if ["Error:", "fatal error:", "panic:"].iter().any(|start| text.starts_with(start.as_bytes())) {
            (&mut stderr).take(MAX_ERROR_TEXT - text.len() as u64).read_to_end(&mut text).await?;
            tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await?;
            break;
        }
        text.clear();
    }
    let text = String::from_utf8_lossy(&text);
    Ok(text.split("\n\n").take(1).flat_map(str::split_whitespace).join(" "))
}

pub(super) async fn at_most(
    limit: u64,
    source: impl AsyncRead + Unpin,
    what: &str,
) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes).await? as u64 > limit {
        return Err(std::io::Error::other(format!("{what} is larger than {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

#[cfg(target_os = "linux")]
fn confine(child: &Child, cpu: Duration) -> std::io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    const MAX_MEMORY: u64 = 1 << 30;
    /// A repository's index is the largest.
    const MAX_FILE: u64 = 128 << 20;

    let Some(helm) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) else { return Ok(()) };
    for (resource, limit) in [
        (Resource::Data, MAX_MEMORY),
        (Resource::Fsize, MAX_FILE),
        (Resource::Cpu, cpu.as_secs() + 2),
        (Resource::Core, 0),
    ] {
        let limit = Some(limit.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        prlimit(Some(helm), resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn confine(_: &Child, _: Duration) -> std::io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_to_a_launcher_is_run_under_its_own_name() {
        let dir = TempDir::new().unwrap();
        let [launcher, link] = ["launcher", "helm"].map(|name| dir.path().join(name));
        std::fs::write(&launcher, "").unwrap();
        std::os::unix::fs::symlink(&launcher, &link).unwrap();
        let command = Folder::new(&link).unwrap().command(|_| false);
        assert_eq!(command.as_std().get_program(), link.as_os_str());
    }

    #[tokio::test]
    async fn the_error_is_found_after_a_long_log() {
        let log = format!("level=DEBUG {}\nError: it is\n  wrong\n\nUse --debug\n", "x".repeat(100_000));
        assert_eq!(error_text(log.as_bytes()).await.unwrap(), "Error: it is wrong");
    }
}
