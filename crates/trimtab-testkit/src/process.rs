//! Child processes that cannot outlive their owner.
//!
//! Destructors do not run for a static, or on SIGKILL, but the kernel always closes a dead process's pipes.
//! So the children join the process group of a small shell that waits on a pipe from us, and kills its whole
//! group when that closes. A group of their own also keeps a terminal's Ctrl-C from reaching them.

use std::{
    ffi::OsStr,
    fs::{File, OpenOptions},
    io::{self, Read, Seek, SeekFrom},
    os::{
        fd::OwnedFd,
        unix::{fs::OpenOptionsExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{Error, wait::poll};

/// How much of a log an error quotes.
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 15;

/// A shell that acts when its standard input closes. Dropping this closes it, and waits for the act.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(crate) fn spawn(script: &str, argument: &OsStr, input: Stdio) -> Result<Self, Error> {
        Command::new("/bin/sh")
            .args(["-c", &format!("trap '' HUP INT TERM; read -r _; {script}"), "trimtab-watchdog"])
            .arg(argument)
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
            .map_err(Error::io("run", "/bin/sh"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// A process group that is killed when this is dropped, or when this process ends in any way.
pub(crate) struct Group {
    leader: Watchdog,
    tether: OwnedFd,
}

impl Group {
    /// Every member inherits `tether`, so a lock or pipe stays open until the last of them is gone.
    pub(crate) fn new(tether: OwnedFd) -> Result<Self, Error> {
        Ok(Self { leader: Watchdog::spawn("kill -s KILL 0", OsStr::new(""), Stdio::piped())?, tether })
    }

    /// Starts `command` in the group, with its output appended to `log`.
    pub(crate) fn spawn(
        &self,
        name: &'static str,
        command: &mut Command,
        log: &Path,
    ) -> Result<Process, Error> {
        let open = OpenOptions::new().create(true).append(true).mode(0o600).open(log);
        let output = open.map_err(Error::io("write", log))?;
        let program = PathBuf::from(command.get_program());
        let mut spawn = || {
            let log_start = output.metadata()?.len();
            let child = command
                .stdin(self.tether.try_clone()?)
                .stdout(output.try_clone()?)
                .stderr(output.try_clone()?)
                .process_group(self.leader.0.id().cast_signed())
                .spawn()?;
            Ok(Process { name, child, log: log.into(), log_start })
        };
        spawn().map_err(Error::io("run", program))
    }
}

/// A running program, killed on drop.
pub(crate) struct Process {
    pub(crate) name: &'static str,
    child: Child,
    log: PathBuf,
    /// Where this run's output begins, so that an error never quotes an earlier run.
    log_start: u64,
}

impl Process {
    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// An error that quotes the end of this run's log.
    pub(crate) fn failure(&self, problem: String) -> Error {
        let tail = self.tail().unwrap_or_else(|error| format!("(unreadable: {error})"));
        Error::Process { program: self.name, problem, log: self.log.clone(), tail }
    }

    /// Asks the program to end, and kills it if it has not within `grace`.
    pub(crate) async fn terminate(mut self, grace: Duration) {
        // Until a child is reaped its id cannot be reused, so the signal cannot reach a stranger.
        if self.exit_status().is_none() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            let _ = poll(grace, || std::future::ready(self.exit_status())).await;
        }
    }

    fn tail(&self) -> io::Result<String> {
        let mut file = File::open(&self.log)?;
        let start = file.metadata()?.len().saturating_sub(TAIL_BYTES).max(self.log_start);
        file.seek(SeekFrom::Start(start))?;
        let mut bytes = Vec::new();
        file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.trim_end().lines().collect();
        Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Takes the exclusive lock on `path`, or gives `None` if another holder keeps it for all of `timeout`.
pub(crate) async fn lock(path: &Path, timeout: Duration) -> Result<Option<File>, Error> {
    let open = OpenOptions::new().create(true).append(true).read(true).mode(0o600).open(path);
    let file = open.map_err(Error::io("open", path))?;
    let attempt = || {
        std::future::ready(match file.try_lock() {
            Ok(()) => Some(Ok(())),
            Err(std::fs::TryLockError::WouldBlock) => None,
            Err(std::fs::TryLockError::Error(error)) => Some(Err(error)),
        })
    };
    match poll(timeout, attempt).await {
        Ok(locked) => locked.map(|()| Some(file)).map_err(Error::io("lock", path)),
        Err(_) => Ok(None),
    }
}
