//! The steps of a run that are processes of their own. Their environment tells them which run that is.

use std::{
    env,
    ffi::OsString,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use tokio::time::Instant;

use super::{
    cgroups, cluster,
    folders::{self, Folders},
    images, isolate,
    supervisor::Supervisor,
};
use crate::command::words;

#[derive(clap::Subcommand)]
pub enum Step {
    /// Joins the run's cgroups, and starts `init` in new namespaces.
    Enter { parent: i32, command: Vec<OsString> },
    /// Starts the cluster, and runs the command on it.
    Init { command: Vec<OsString> },
    /// Imports an image, and prints the reference that a pod gives for it.
    Image {
        name: String,
        /// Prints the path of a Flink image's jar of jobs instead.
        #[arg(long)]
        jar: bool,
    },
}

impl Step {
    pub fn run(self) -> Result<ExitCode> {
        let folders = Folders::of_this_run()?;
        match self {
            Self::Enter { parent, command } => enter(&folders, parent, &command),
            Self::Init { command } => init(&folders, &command),
            Self::Image { name, jar: true } => {
                println!("{}", images::jar(&folders, &name)?.display());
                Ok(ExitCode::SUCCESS)
            }
            Self::Image { name, jar: false } => {
                println!("{}", images::import(&folders, &name)?);
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

fn enter(folders: &Folders, parent: i32, command: &[OsString]) -> Result<ExitCode> {
    // This outlasts the exec, so the node ends even if the xtask is killed.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(getppid() == Pid::from_raw(parent.max(0)), "the xtask has already ended");
    cgroups::join(&folders.cgroup_list())?;
    let mut unshare = words(
        "unshare --net --mount --propagation private --cgroup --uts --ipc --pid --fork --kill-child --mount-proc",
    );
    let error = unshare.arg(env::current_exe()?).args(["step", "init", "--"]).args(command).exec();
    Err(error).context("cannot run unshare")
}

fn init(folders: &Folders, command: &[OsString]) -> Result<ExitCode> {
    // What follows would wreck the host's mounts.
    ensure!(std::process::id() == 1, "this runs only in the node's own namespaces");
    let (program, arguments) = command.split_first().context("there is no command")?;
    let logs = env::var_os(folders::LOGS_VARIABLE).context("there is no folder for logs")?;
    let (start, caller_folder) = (Instant::now(), env::current_dir()?);
    env::set_current_dir(folders.run())?;
    isolate::isolate(folders)?;
    let mut supervisor = Supervisor::new(logs.into());
    cluster::start(folders, &mut supervisor)?;
    eprintln!("real node: ready after {:.1?}", start.elapsed());
    supervisor.run(Command::new(program).args(arguments).current_dir(caller_folder))
}
