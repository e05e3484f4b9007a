//! One process under measurement: lines in and out, and what `/proc` says that it has used.

use std::{collections::HashMap, ffi::OsString, fs, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::{Instant, sleep, timeout},
};

/// The longest wait for a line, or for a process to fall idle.
const PATIENCE: Duration = Duration::from_mins(5);

/// A program, configured one way.
#[derive(Clone, Copy)]
pub struct Entrant {
    pub name: &'static str,
    pub program: &'static str,
    pub arguments: &'static [&'static str],
    pub environment: &'static [(&'static str, &'static str)],
}

/// It is killed when dropped, and one that reads its input also ends when the harness dies.
pub struct Contestant {
    pub name: &'static str,
    pub started: Instant,
    id: u32,
    child: Child,
    output: Option<Lines<BufReader<ChildStdout>>>,
    /// Nanoseconds by thread. A thread that has ended counts for what it had when last seen.
    threads: HashMap<OsString, u64>,
}

impl Contestant {
    pub fn start(entrant: &Entrant, program: &Path, arguments: &[&str], kubeconfig: &Path) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(entrant.arguments).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.env_clear().envs(entrant.environment.iter().copied()).env("KUBECONFIG", kubeconfig);
        Self::spawn(entrant.name, &mut command)
    }

    /// For a program whose environment and streams the caller has set.
    pub fn spawn(name: &'static str, command: &mut Command) -> Result<Self> {
        let (started, program) = (Instant::now(), command.as_std().get_program().display().to_string());
        let mut child = command.kill_on_drop(true).spawn().with_context(|| format!("start {program}"))?;
        let output = child.stdout.take().map(|output| BufReader::new(output).lines());
        let id = child.id().context("it has ended")?;
        Ok(Self { name, started, id, child, output, threads: HashMap::new() })
    }

    async fn next_line(&mut self) -> Result<Option<String>> {
        let line = timeout(PATIENCE, self.output.as_mut().context("it has no output")?.next_line()).await;
        Ok(line.with_context(|| format!("{} said nothing for {PATIENCE:?}", self.name))??)
    }

    pub async fn line(&mut self) -> Result<String> {
        self.next_line().await?.with_context(|| format!("{} ended early", self.name))
    }

    pub async fn expect(&mut self, wanted: &str) -> Result<()> {
        let line = self.line().await?;
        ensure!(line == wanted, "{} said {line:?}, not {wanted:?}", self.name);
        Ok(())
    }

    pub async fn tell(&mut self, line: &str) -> Result<()> {
        let input = self.child.stdin.as_mut().context("its input is closed")?;
        input
            .write_all(format!("{line}\n").as_bytes())
            .await
            .with_context(|| format!("write to {}", self.name))
    }

    /// Closes its input, and returns the rest of its output.
    pub async fn finish(mut self) -> Result<Vec<String>> {
        self.child.stdin.take();
        let mut lines = Vec::new();
        while let Some(line) = self.next_line().await? {
            lines.push(line);
        }
        let status = self.child.wait().await?;
        ensure!(status.success(), "{} failed: {status}", self.name);
        Ok(lines)
    }

    pub fn check_alive(&mut self) -> Result<()> {
        ensure!(self.child.try_wait()?.is_none(), "{} ended early", self.name);
        Ok(())
    }

    pub async fn kill(mut self) -> Result<()> {
        self.check_alive()?;
        Ok(self.child.kill().await?)
    }

    /// User and system time so far, from the scheduler's own count of nanoseconds.
    pub fn cpu(&mut self) -> Result<Duration> {
        for thread in fs::read_dir(format!("/proc/{}/task", self.id))? {
            let thread = thread?;
            if let Ok(counts) = fs::read_to_string(thread.path().join("schedstat")) {
                self.threads
                    .insert(thread.file_name(), counts.split(' ').next().unwrap_or_default().parse()?);
            }
        }
        let total = self.threads.values().sum();
        ensure!(total > 0, "this kernel does not fill /proc/PID/schedstat");
        Ok(Duration::from_nanos(total))
    }

    /// User and system time so far, in steps of 10 ms, with threads too short-lived for [`Self::cpu`] to see.
    pub fn coarse_cpu(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id))?;
        let (_, after_name) = stat.rsplit_once(") ").context("/proc/PID/stat has no name")?;
        let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<u64>);
        Ok(Duration::from_millis(10 * ticks.sum::<Result<u64, _>>()?))
    }

    /// Waits until it has worked off its backlog.
    pub async fn idle(&mut self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let before = self.cpu()?;
            sleep(Duration::from_millis(500)).await;
            if self.cpu()? < before + Duration::from_millis(1) {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "{} is still busy after {PATIENCE:?}", self.name);
        }
    }

    /// A line of `/proc/PID/status`, such as `VmHWM`, in MiB.
    pub fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id))?;
        let value =
            status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
        Ok(value.with_context(|| format!("{} has no {field}", self.name))?.trim().parse::<f64>()? / 1024.0)
    }
}
