//! What the agent asks of helm: to pull a chart, and to install, upgrade and uninstall a release.

mod process;

use std::{path::PathBuf, process::Stdio, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::{fs, process::Command};
use trimtab::Cluster;

use self::process::{Folder, Limits, at_most, run};
use crate::{
    api::{ChartRepository, names::EXTENSION},
    kubeconfig::{Credentials, pem_bundle},
    plan::release::{Location, Record},
};

/// The field manager of a release's objects.
pub(super) const MANAGER: &str = "helm";
const MAX_ARCHIVE: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub(super) struct Helm {
    pub(super) program: PathBuf,
    pub(super) chart_timeout: Duration,
    pub(super) install_timeout: Duration,
}

impl Default for Helm {
    fn default() -> Self {
        Self {
            program: "helm".into(),
            chart_timeout: Duration::from_secs(30),
            install_timeout: Duration::from_mins(10),
        }
    }
}

pub(super) struct Chart {
    pub(super) archive: Vec<u8>,
    pub(super) values: Value,
    /// For helm to record with the revision, if it succeeds.
    pub(super) description: String,
}

/// The proxy and CA variables that a pull inherits.
fn is_for_the_network(variable: &str) -> bool {
    ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(variable))
}

impl Helm {
    fn for_a_chart(&self) -> Limits {
        Limits { time: self.chart_timeout, cpu: self.chart_timeout }
    }

    /// helm's own timeout comes first, so that it records the failure itself.
    fn for_a_release(&self) -> Limits {
        Limits { time: self.longest_run(), cpu: 4 * self.chart_timeout }
    }

    pub(super) fn longest_run(&self) -> Duration {
        self.install_timeout + 2 * self.chart_timeout
    }

    /// `logins` are the `auths` of a `.dockerconfigjson`.
    pub(super) async fn pull_from_registry(
        &self,
        url: &str,
        logins: &Value,
        authorities: Option<Vec<u8>>,
    ) -> Result<Vec<u8>, String> {
        let folder = Folder::new(&self.program)?;
        let mut command = folder.command(is_for_the_network);
        command.args(["pull", "--registry-config=logins.json"]);
        folder.write("logins.json", json!({ "auths": logins }).to_string()).await?;
        trust(&folder, &mut command, authorities).await?;
        run(command.args(["--", url]), "", self.for_a_chart()).await?;
        pulled(&folder).await
    }

    pub(super) async fn pull_from_repository(
        &self,
        source: &ChartRepository,
        login: Option<(String, String)>,
        authorities: Option<Vec<u8>>,
    ) -> Result<Vec<u8>, String> {
        let folder = Folder::new(&self.program)?;
        let command = || folder.command(is_for_the_network);
        let mut add = command();
        add.args(["repo", "add"]);
        let (user, password) = login.unzip();
        add.args(user.into_iter().flat_map(|user| [format!("--username={user}"), "--password-stdin".into()]));
        trust(&folder, &mut add, authorities).await?;
        run(add.args(["--", "source", &source.url]), &password.unwrap_or_default(), self.for_a_chart())
            .await?;
        let (version, chart) = (format!("--version={}", source.version), format!("source/{}", source.chart));
        run(command().args(["pull", &version, "--", &chart]), "", self.for_a_chart()).await?;
        pulled(&folder).await
    }

    /// helm with `verb`, acting on the member as the agent does.
    async fn against(
        &self,
        member: &Cluster,
        release: &Location,
        verb: &str,
    ) -> Result<(Folder, Command), String> {
        let (folder, config) = (Folder::new(&self.program)?, member.config());
        folder.write("kubeconfig", kubeconfig(&config)).await?;
        // A credential plug-in may need anything, but helm's own settings must not redirect it.
        let has_plug_in = config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some();
        let mut command = folder.command(|variable| has_plug_in && !variable.starts_with("HELM_"));
        command.args([verb, "--kubeconfig=kubeconfig", &format!("--namespace={}", release.namespace)]);
        command.arg(format!("--timeout={}ms", self.install_timeout.as_millis()));
        // helm then logs before each write, so if the agent is killed it dies of the broken pipe, and cannot race.
        command.arg("--debug");
        Ok((folder, command))
    }

    /// Conflicts are forced, since the agent would otherwise have repaired them as drift.
    pub(super) async fn deploy(
        &self,
        member: &Cluster,
        (release, registration): (&Location, &str),
        chart: &Chart,
        is_upgrade: bool,
    ) -> Result<(), String> {
        let (verb, flag) = if is_upgrade { ("upgrade", "--reset-values") } else { ("install", "--replace") };
        let (folder, mut command) = self.against(member, release, verb).await?;
        command.args([flag, "--server-side=true", "--force-conflicts"]);
        command.arg(format!("--labels={EXTENSION}={registration}"));
        command.arg(format!("--description={}", chart.description));
        add_chart(&folder, &mut command, &release.name, chart).await?;
        run(&mut command, &chart.values.to_string(), self.for_a_release()).await.map(drop)
    }

    /// The record that an install over existing objects would make. It writes nothing.
    pub(super) async fn dry_run(
        &self,
        member: &Cluster,
        release: &Location,
        chart: &Chart,
    ) -> Result<Record, String> {
        let (folder, mut command) = self.against(member, release, "install").await?;
        command.args(["--dry-run=server", "--take-ownership", "--output=json"]).stdout(Stdio::piped());
        add_chart(&folder, &mut command, &release.name, chart).await?;
        let output = run(&mut command, &chart.values.to_string(), self.for_a_chart()).await?;
        serde_json::from_slice(&output).map_err(|_| "helm's output is not a release".into())
    }

    /// The history stays, as the list of what to wait for.
    pub(super) async fn uninstall(&self, member: &Cluster, release: &Location) -> Result<(), String> {
        let (_folder, mut command) = self.against(member, release, "uninstall").await?;
        run(command.args(["--keep-history", "--", &release.name]), "", self.for_a_release()).await.map(drop)
    }
}

/// No flag can follow this.
async fn add_chart(folder: &Folder, command: &mut Command, name: &str, chart: &Chart) -> Result<(), String> {
    command.args(["--values=-", "--", name, "./chart.tgz"]);
    folder.write("chart.tgz", &chart.archive).await
}

async fn trust(folder: &Folder, command: &mut Command, authorities: Option<Vec<u8>>) -> Result<(), String> {
    let Some(authorities) = authorities else { return Ok(()) };
    command.arg("--ca-file=authorities.crt");
    folder.write("authorities.crt", authorities).await
}

async fn pulled(folder: &Folder) -> Result<Vec<u8>, String> {
    let archive = async {
        let mut files = fs::read_dir(folder.path()).await?;
        while let Some(file) = files.next_entry().await? {
            if file.path().extension().is_some_and(|it| it == "tgz") {
                return at_most(MAX_ARCHIVE, fs::File::open(file.path()).await?, "the chart").await;
            }
        }
        Err(std::io::Error::other("helm left no archive"))
    };
    archive.await.map_err(|error| error.to_string())
}

fn kubeconfig(config: &kube::Config) -> String {
    let authorities = config.root_cert.as_deref().map(|all| BASE64_STANDARD.encode(pem_bundle(all)));
    let file = config.root_cert_file.as_ref().and_then(|it| std::path::absolute(it).ok());
    let is_checked = !config.accept_invalid_certs;
    let cluster = json!({
        "server": config.cluster_url.to_string().trim_end_matches('/'),
        "certificate-authority-data": authorities.filter(|_| is_checked && file.is_none()),
        "certificate-authority": file.filter(|_| is_checked),
        "insecure-skip-tls-verify": !is_checked,
        "tls-server-name": config.tls_server_name,
        "proxy-url": config.proxy_url.as_ref().map(ToString::to_string),
    });
    // helm runs in another folder.
    let mut user = config.auth_info.clone();
    for path in
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file].into_iter().flatten()
    {
        *path = std::path::absolute(&*path).map_or_else(|_| path.clone(), |it| it.display().to_string());
    }
    Credentials::new(cluster, json!(user)).text()
}
