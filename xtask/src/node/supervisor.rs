//! The duties of process 1: starting the node's programs, noticing one that ends, and reaping orphans.

use std::{
    collections::HashMap,
    fs::File,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};
use tokio::time::Instant;

use crate::command::{read, words};

/// Seconds are enough on an idle machine; this allows for one that is building at the same time.
const START_LIMIT: Duration = Duration::from_mins(3);
const TAIL_LINES: usize = 15;

pub struct Supervisor {
    logs: PathBuf,
    programs: HashMap<Pid, String>,
}

impl Supervisor {
    pub fn new(logs: PathBuf) -> Self {
        Self { logs, programs: HashMap::new() }
    }

    /// Starts a program that should run for as long as the node does.
    pub fn start(&mut self, line: &str) -> Result<()> {
        let mut command = words(line);
        let name = command.get_program().display().to_string();
        let log = File::create(self.log(&name)).with_context(|| format!("cannot make the log of {name}"))?;
        // In a group of its own, it is spared a terminal's Ctrl-C.
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        let child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        self.programs.insert(Pid::from_child(&child), name);
        Ok(())
    }

    /// Repeats `check` until it shows that the program `name` is ready.
    pub fn wait_for<T>(&self, name: &str, mut check: impl FnMut() -> Result<T>) -> Result<()> {
        let deadline = Instant::now() + START_LIMIT;
        while let Err(reason) = check() {
            while self.reap(WaitOptions::NOHANG)?.is_some() {}
            if Instant::now() > deadline {
                bail!("{name} was not ready after {START_LIMIT:?} ({reason:#}); {}", self.tail(name));
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    /// Runs `command` to its end, and returns its exit code as a shell would.
    pub fn run(&self, command: &mut Command) -> Result<ExitCode> {
        let child =
            command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        loop {
            if let Some((id, status)) = self.reap(WaitOptions::empty())?
                && id == Pid::from_child(&child)
            {
                return Ok(code(status).into());
            }
        }
    }

    /// Reaps a process. It is an error if that is one of the node's programs.
    fn reap(&self, options: WaitOptions) -> Result<Option<(Pid, WaitStatus)>> {
        let ended = wait(options)?;
        if let Some((name, status)) = ended.and_then(|(id, status)| Some((self.programs.get(&id)?, status))) {
            bail!("{name} ended with code {}; {}", code(status), self.tail(name));
        }
        Ok(ended)
    }

    fn log(&self, name: &str) -> PathBuf {
        self.logs.join(format!("{name}.log"))
    }

    fn tail(&self, name: &str) -> String {
        let log = read(self.log(name)).unwrap_or_else(|error| format!("({error:#})"));
        let lines: Vec<_> = log.lines().collect();
        format!("its log ends with:\n{}", lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
    }
}

fn code(status: WaitStatus) -> u8 {
    let code = status.exit_status().or_else(|| Some(128 + status.terminating_signal()?));
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)
}
