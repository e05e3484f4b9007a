//! What `up` adds to the control plane's folder: our log, and links to the commands.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::symlink,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use tracing_subscriber::{
    Layer,
    filter::{LevelFilter, Targets},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};
use trimtab::LogFormat;

use crate::flags::Logs;

/// The folder of links, for the user's `PATH`.
pub const COMMANDS: &str = "trimtab-bin";

pub fn choose(given: Option<&Path>) -> Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|state| state.is_absolute());
    let usual = || Some(state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("trimtab"));
    let dir = given.map(Path::to_owned).or_else(usual).context("there is no home folder; pass --dir")?;
    let dir = path::absolute(dir).context("cannot use this --dir")?;
    let is_plain = dir.to_str().is_some_and(|text| !text.contains(|c: char| c == ':' || c.is_control()));
    ensure!(
        is_plain,
        "{} cannot be named in PATH or KUBECONFIG; choose a --dir without a colon",
        dir.display()
    );
    Ok(dir)
}

/// Sends our log to a file beside the control plane's, and keeps that of the run before.
pub fn log_to(dir: &Path, logs: &Logs) -> Result<()> {
    let path = dir.join("logs/trimtab.log");
    let _ = fs::rename(&path, path.with_extension("previous.log"));
    let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(file);
    let lines = match logs.log_format {
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        _ => lines.with_target(false).boxed(),
    };
    // kube logs the whole body of a reply that it cannot decode, even a Secret.
    let filter =
        Targets::new().with_default(logs.log_level).with_target("kube_client::client", tracing::Level::ERROR);
    // It also logs each refusal while the test kit waits for a member's API server to start.
    let filter = filter.with_target("kube_client::client::builder", LevelFilter::OFF);
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .try_init()
        .map_err(|error| anyhow!("cannot log: {error}"))
}

/// Links `kubectl`, any helm, this binary, and this binary as the plug-in, which `cargo run` does not build.
pub fn link_commands(dir: &Path, kubectl: &Path, helm: Option<&Path>) -> Result<()> {
    let (bin, us) = (dir.join(COMMANDS), env::current_exe().context("cannot find this program's file")?);
    fs::create_dir_all(&bin).with_context(|| format!("cannot make {}", bin.display()))?;
    for (name, target) in [("kubectl", kubectl), ("trimtab", &us), ("kubectl-hns", &us)]
        .into_iter()
        .chain(helm.map(|it| ("helm", it)))
    {
        let link = bin.join(name);
        // With the folder on `PATH`, the target may be the link of an earlier run.
        if link != target {
            let _ = fs::remove_file(&link);
            symlink(target, &link).with_context(|| format!("cannot make the link {}", link.display()))?;
        }
    }
    Ok(())
}
