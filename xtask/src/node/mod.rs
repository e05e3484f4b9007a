//! The real node: a control plane, a kubelet and containerd, in namespaces that have no link to the outside.
//!
//! A run is three processes, each of which dies with the one before:
//!
//! 1. This file prepares the run on the host, waits, and removes what is left.
//! 2. [`Step::Enter`] moves into cgroups made for the run, and becomes `unshare`.
//! 3. [`Step::Init`] is process 1 of the new namespaces. It starts the cluster and the command. When it ends,
//!    the kernel ends every other process there, and the mounts and the network go with them.

mod build;
mod cgroups;
mod cluster;
mod flink;
mod folders;
mod host;
mod image;
mod images;
mod isolate;
mod parts;
mod step;
mod supervisor;

use std::{
    env,
    ffi::OsString,
    fs::{DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use rustix::{fs::Mode, process};
use tokio::signal::unix::{SignalKind, signal};

pub use self::step::Step;
use self::{build::Built, cgroups::Hierarchy, flink::Flink, folders::Folders};
use crate::{
    RealNode, cache,
    command::{make_folder, remove_folder},
    programs::GPU_DRIVER,
};

/// What a run provides beyond the node.
struct Extras {
    flinks: &'static [Flink],
    java_operator: bool,
    gpu_driver: Option<PathBuf>,
}

/// Runs `exec` on a new node, or else the tests that `filter` selects.
pub fn run(RealNode { filter, exec, all, devices, build_only, no_build }: RealNode) -> Result<ExitCode> {
    ensure!(process::geteuid().is_root(), "the real node needs root, to make namespaces and cgroups");
    // Images are packed from files that we make, and must serve users other than root.
    process::umask(Mode::from_raw_mode(0o022));
    let hierarchies = cgroups::hierarchies()?;
    let folders = Folders::in_cache()?;
    let built = if no_build { build::last()? } else { build::build()? };
    for path in [folders.root(), &built.tests, &env::current_dir()?] {
        isolate::check_visible(path)?;
    }
    let filter = filter.or_else(|| devices.then(|| "devices::".into()));
    let command = if exec.is_empty() { built.test_command(filter, all || devices)? } else { exec };

    let _lock = lock(&folders)?;
    sweep(&folders).context("cannot remove what an earlier run left")?;
    parts::install(&folders, all)?;
    let extras = Extras {
        flinks: if devices { &[] } else { flinks(all) },
        java_operator: all,
        gpu_driver: (all || devices).then(|| GPU_DRIVER.install()).transpose()?,
    };
    extras.flinks.iter().try_for_each(|flink| flink.install(&folders))?;
    if extras.java_operator {
        flink::operator::install(&folders)?;
    }
    if build_only {
        return Ok(ExitCode::SUCCESS);
    }
    let before = host::Settings::read();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(start_and_wait(&folders, &hierarchies, &built, &command, &extras));
    let left = sweep(&folders).and_then(|()| before.check_unchanged(&host::Settings::read()));
    if let (Err(error), Err(_)) = (&outcome, &left) {
        eprintln!("error: {error:#}");
    }
    left.and(outcome)
}

/// Installs the Java Flink operator, and prints its folder.
pub fn java_operator() -> Result<ExitCode> {
    let folders = Folders::in_cache()?;
    let _lock = lock(&folders)?;
    flink::operator::install(&folders)?;
    println!("{}", folders.java_operator().display());
    Ok(ExitCode::SUCCESS)
}

/// The Flink images of a run.
fn flinks(all: bool) -> &'static [Flink] {
    if all { &flink::ALL } else { &[flink::NEWER] }
}

/// One run at a time, so that whatever is found in the run's folder was left by one that is over.
fn lock(folders: &Folders) -> Result<File> {
    cache::lock(folders.root())
}

/// The cgroups go first: once they are empty, nothing can write to the folder that lists them.
fn sweep(folders: &Folders) -> Result<()> {
    cgroups::remove(&folders.cgroup_list())?;
    remove_folder(&folders.run())
}

async fn start_and_wait(
    folders: &Folders,
    hierarchies: &[Hierarchy],
    built: &Built,
    command: &[OsString],
    extras: &Extras,
) -> Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let (run, logs) = (folders.run(), built.logs());
    DirBuilder::new().mode(0o700).create(&run).with_context(|| format!("cannot make {}", run.display()))?;
    remove_folder(&logs)?;
    make_folder(&logs)?;
    let xtask = env::current_exe()?;
    cluster::link_programs(folders, &xtask, &built.trimtab)?;
    images::build_all(folders, extras.flinks)?;
    cgroups::make(hierarchies, &folders.cgroup_list())?;

    let mut enter = tokio::process::Command::new(xtask);
    enter.args(["step", "enter", &std::process::id().to_string(), "--"]).args(command);
    let mut child = enter.env_clear().envs(environment(folders, &logs, extras)?).spawn()?;
    let signal = tokio::select! {
        biased;
        _ = interrupt.recv() => SignalKind::interrupt(),
        _ = terminate.recv() => SignalKind::terminate(),
        _ = hangup.recv() => SignalKind::hangup(),
        status = child.wait() => {
            let code = status?.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1);
            if code != 0 {
                eprintln!("real node: its logs are in {}", logs.display());
            }
            return Ok(code.into());
        }
    };
    child.kill().await?;
    Ok(u8::try_from(128 + signal.as_raw_value())?.into())
}

/// The whole environment of the node, so that no kubeconfig, proxy or `ETCD_*` of the caller's leads astray.
fn environment(folders: &Folders, logs: &Path, extras: &Extras) -> Result<Vec<(&'static str, OsString)>> {
    let (run, debian) = (folders.run(), folders.debian());
    let ours = [
        folders.bin(),
        folders.conda().join("bin"),
        folders.helm().join("bin"),
        debian.join("usr/bin"),
        debian.join("usr/sbin"),
        folders.object_store().join("bin"),
    ];
    let system = ["/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(Into::into);
    let libraries = debian.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH));
    let mut variables = vec![
        (folders::VARIABLE, folders.root().into()),
        (folders::LOGS_VARIABLE, logs.into()),
        ("TRIMTAB_NODE_KUBECONFIG", folders.kubeconfig().into()),
        ("TRIMTAB_NODE_DATA", isolate::POD_DATA.into()),
        ("KUBECONFIG", folders.kubeconfig().into()),
        ("PATH", env::join_paths(ours.into_iter().chain(system))?),
        ("XTABLES_LIBDIR", libraries.join("xtables").into()),
        ("LD_LIBRARY_PATH", libraries.into()),
        ("TMPDIR", run.join("tmp").into()),
        ("HOME", run.into()),
    ];
    variables.extend(extras.gpu_driver.as_ref().map(|path| ("TRIMTAB_GPU_DRIVER", path.into())));
    variables.extend(extras.java_operator.then(|| ("TRIMTAB_JAVA_OPERATOR", folders.java_operator().into())));
    let kept = ["CI", "NO_COLOR", "RUST_BACKTRACE", "TERM"];
    variables.extend(kept.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
    Ok(variables)
}
