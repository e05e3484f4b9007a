//! The `trimtab` binary as an entrant: installing and starting a component, and waiting for its work.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use http::Request;
use serde_json::Value;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};
use trimtab_testkit::write_kubeconfig;

use super::{Bench, free_address, http_get};
use crate::contestant::{Contestant, Entrant};

/// The user that `install` makes.
pub const ACCOUNT: &str = "system:serviceaccount:trimtab-system:trimtab";
/// The longest wait for one step of a scenario.
const PATIENCE: Duration = Duration::from_mins(10);

/// Where it listens. A restart keeps them, or it would have to rewrite its webhook configurations.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub probes: SocketAddr,
    pub console: SocketAddr,
    webhooks: SocketAddr,
}

impl Addresses {
    pub fn free() -> Result<Self> {
        Ok(Self { probes: free_address()?, console: free_address()?, webhooks: free_address()? })
    }
}

impl Bench<'_> {
    /// Returns the kubeconfig of [`ACCOUNT`].
    pub(super) async fn install(&self, component: &str) -> Result<PathBuf> {
        let plane = &self.server.plane;
        self.command(&["install", "--components", component], plane.config()).await?;
        let token = plane.token("trimtab-system", "trimtab", Duration::from_hours(24)).await?;
        let path = plane.dir().join("trimtab.kubeconfig");
        write_kubeconfig(&plane.config_for_token(&token), &path)?;
        Ok(path)
    }

    pub(super) async fn command(&self, arguments: &[&str], config: kube::Config) -> Result<String> {
        let path = self.server.plane.dir().join("command.kubeconfig");
        write_kubeconfig(&config, &path)?;
        let mut command = Command::new(self.programs.path("trimtab"));
        let output = command.args(arguments).env_clear().env("KUBECONFIG", path).output().await?;
        ensure!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Starts it, and waits until it is ready.
    pub(super) async fn run(
        &self,
        entrant: &Entrant,
        arguments: &[&str],
        Addresses { probes, console, webhooks }: Addresses,
        kubeconfig: &Path,
    ) -> Result<Contestant> {
        let addresses = format!(
            "--probe-address={probes} --console-address={console} \
             --webhook-address={webhooks} --webhook-url=https://{webhooks}"
        );
        let arguments: Vec<_> = addresses.split(' ').chain(arguments.iter().copied()).collect();
        let program = self.programs.path(entrant.program);
        let mut trimtab = Contestant::start(entrant, &program, &arguments, kubeconfig)?;
        let is_ready = async || {
            trimtab.check_alive()?;
            Ok(http_get(probes, "/readyz").await.is_ok_and(|page| page.starts_with("HTTP/1.0 200")))
        };
        wait("Trimtab to be ready", is_ready).await?;
        Ok(trimtab)
    }

    pub(super) async fn read(&self, path: &str) -> Result<Value> {
        Ok(self.server.client.request(Request::get(path).body(Vec::new())?).await?)
    }

    pub(super) async fn await_object(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
        wait(path, async || Ok(holds(&self.read(path).await?))).await
    }
}

pub async fn wait(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await.with_context(|| format!("wait for {what}"))? {
        ensure!(Instant::now() < deadline, "waited {PATIENCE:?} for {what}");
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
