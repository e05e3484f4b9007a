//! `trimtab run`: the checks before the start, and the manager that `up` shares.

use std::{cell::Cell, net::SocketAddr, path::PathBuf, pin::pin, sync::OnceLock, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use futures::future::{OptionFuture, join_all};
use k8s_openapi::api::core::v1::Namespace;
use trimtab::{Cluster, Election, Key, Manager, ManagerBuilder, webhook::WebhookServer};
use trimtab_console::{Console, Password, location::Location, registration::Process};

use crate::{
    check_webhooks::WebhookAddress,
    components::{self, Component, Components, PROGRAM, RunFlags, remedy_for},
    connection::Connection,
    flags::{self, Home, Logs},
    permissions::{self, Permission},
    problem::if_allowed,
};

/// After this long, a start that has no manager yet logs its step. The manager reports its own waits.
const SLOW_START: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Run {
    #[arg(long, env = "TRIMTAB_COMPONENTS", value_name = "LIST", help = components::help("run"))]
    components: String,
    #[command(flatten)]
    home: Home,
    /// Write only while holding each component's Lease; without it, run one replica only
    #[arg(long, env = "TRIMTAB_LEADER_ELECT", default_value = "true", action = clap::ArgAction::Set)]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    leader_elect: bool,
    /// How long to go on serving after SIGTERM, so that the pod leaves its Services' endpoints first [default: not at all]
    #[arg(long, env = "TRIMTAB_SHUTDOWN_DELAY", value_name = "TIME", value_parser = flags::duration)]
    shutdown_delay: Option<Duration>,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "TRIMTAB_PROBE_ADDRESS", default_value = ":8081")]
    #[arg(value_name = "ADDRESS", value_parser = flags::address)]
    probe_address: SocketAddr,
    /// Where to serve diagnostics and the scheduler's /ws/v1 routes
    #[arg(long, env = "TRIMTAB_CONSOLE_ADDRESS", default_value = "127.0.0.1:9080")]
    #[arg(value_name = "ADDRESS", value_parser = flags::address)]
    console_address: SocketAddr,
    /// A host name that the console answers to, besides localhost and IP addresses; repeatable
    #[arg(long, env = "TRIMTAB_CONSOLE_HOST", value_delimiter = ',', value_name = "NAME")]
    console_host: Vec<String>,
    /// Have the console ask for the password in this file [default: it answers anybody who can connect]
    #[arg(long, env = "TRIMTAB_CONSOLE_PASSWORD_FILE", value_name = "FILE")]
    console_password_file: Option<PathBuf>,
    /// Show tenants' names to callers on loopback; turn it off where others share that, as on a host network
    #[arg(long, env = "TRIMTAB_TRUST_LOOPBACK", default_value = "true", action = clap::ArgAction::Set)]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    trust_loopback: bool,
    #[command(flatten)]
    webhooks: WebhookAddress,
    /// Serve tls.crt and tls.key from this folder, instead of issuing a certificate
    #[arg(long, env = "TRIMTAB_WEBHOOK_CERT_DIR", value_name = "DIR")]
    webhook_cert_dir: Option<PathBuf>,
    /// Answer admission reviews only for a client certificate that a CA in this file has signed
    #[arg(long, env = "TRIMTAB_WEBHOOK_CLIENT_CA", value_name = "FILE")]
    webhook_client_ca: Option<PathBuf>,
    #[command(flatten)]
    flags: RunFlags,
    #[command(flatten)]
    logs: Logs,
    #[command(flatten)]
    connection: Connection,
}

impl Run {
    pub fn is_single_threaded(&self) -> bool {
        Components::new()
            .select(Some(&self.components))
            .is_ok_and(|it| matches!(it[..], [only] if only.descriptor().single_threaded))
    }

    pub async fn execute(self) -> Result<()> {
        let mut stop = pin!(trimtab::shutdown_signal().context("cannot listen for signals")?);
        let all = Components::new().with(&self.home.shared)?.with(&self.flags)?;
        let phase = Cell::new("the kubeconfig's credentials and the API server's first answers");
        let report = async {
            tokio::time::sleep(SLOW_START).await;
            let (_, cause) = (self.init_logs(), format!("waiting for {}", phase.get()));
            tracing::warn!(subject = "start-up", cause, seconds = SLOW_START.as_secs(), "still waiting");
            std::future::pending::<()>().await;
        };
        let manager = tokio::select! {
            () = &mut stop => return Ok(()),
            manager = self.start(&all, &phase) => manager?,
            () = report => return Ok(()),
        };
        let (ready, probes, webhooks) = (manager.ready(), manager.probe_address(), manager.webhook_address());
        manager.spawn("announce", async move {
            ready.await;
            let [probes, webhooks] = [probes, webhooks].map(|address| address.map(tracing::field::display));
            tracing::info!(probes, webhooks, "ready");
            Ok(())
        });
        let Err(error) = manager.run_until(stop).await else { return Ok(()) };
        let components = all.select(Some(&self.components))?;
        match error.missing_permission().and_then(|it| remedy_for(&components, it)) {
            // Without its source, so that the general remedy for a missing permission is not added.
            Some(remedy) => bail!("{error}; {remedy}"),
            None => Err(error.into()),
        }
    }

    /// Deferred, so that a start that fails prints only its error.
    fn init_logs(&self) -> Result<()> {
        static DONE: OnceLock<Result<(), trimtab::ConfigError>> = OnceLock::new();
        Ok(DONE
            .get_or_init(|| trimtab::init_logs(self.logs.log_format, self.logs.log_level.as_str()))
            .clone()?)
    }

    async fn start(&self, all: &Components, phase: &Cell<&'static str>) -> Result<Manager> {
        let (components, namespace) = (all.select(Some(&self.components))?, &self.home.namespace);
        all.validate()?;
        ensure!(
            self.trust_loopback || self.console_password_file.is_some(),
            "--trust-loopback=false needs --console-password-file, or the console would stay open"
        );
        let arguments: Vec<_> = components.iter().map(|it| it.install_arguments(namespace)).collect();
        let crds = arguments
            .iter()
            .zip(&components)
            .map(|(arguments, it)| (&**arguments, it.least_needs(namespace).crds));
        let crds: Vec<_> = crds.filter(|(_, crds)| !crds.is_empty()).collect();
        let mut cluster = self.connection.open(&crds, |cluster| cluster).await?;
        let found = if_allowed(cluster.select::<Namespace>().get(&Key::cluster_scoped(namespace)).await)?;
        if matches!(found, Some(None)) {
            bail!(
                "namespace {namespace:?} does not exist; give `trimtab install` and `run` the same --namespace"
            );
        }
        phase.set("the API server to review our identity and permissions");
        // The webhooks do not check requests from the user that we act as, so that must not be a person.
        if components.iter().any(|it| it.descriptor().webhooks.is_some()) {
            cluster = self.act_as_service_account(cluster).await?;
        }
        check_permissions(&cluster, &components, namespace).await?;
        let mut builder = Manager::builder(PROGRAM, &cluster)
            .namespace(namespace)
            .election(self.leader_elect.then(Election::default))
            .shutdown_delay(self.shutdown_delay.unwrap_or_default())
            .trust_loopback(self.trust_loopback)
            .probe_address(self.probe_address);
        if components.iter().any(|it| it.descriptor().webhooks == Some(true)) {
            builder = builder.webhook_server(self.webhook_server()?);
        }
        let password = OptionFuture::from(self.console_password_file.as_deref().map(Password::open)).await;
        let console = bind_console(self.console_address, &self.console_host, password.transpose()?)?;
        builder = builder.identity(&Location::here(&cluster, console.address()).identity());
        self.init_logs()?;
        phase.set("the components to be set up");
        assemble(builder, all, &components, self.leader_elect, console).await
    }

    /// `cluster`, or else a new connection that impersonates our service account.
    ///
    /// An identity that was chosen for us stays: the pod's, one given with `--as`, a service account of our namespace, and
    /// a user that may not impersonate ours, to whom the roles must then have been bound.
    async fn act_as_service_account(&self, cluster: Cluster) -> Result<Cluster> {
        let (mut config, namespace) = (cluster.config(), &self.home.namespace);
        let ours = format!("system:serviceaccount:{namespace}:");
        let impersonate =
            Permission::new("impersonate", "", "serviceaccounts", Some(PROGRAM), Some(namespace));
        if self.connection.is_in_cluster()?
            || config.auth_info.impersonate.is_some()
            || cluster.username().await?.starts_with(&ours)
            || !impersonate.is_granted(&cluster).await?
        {
            return Ok(cluster);
        }
        config.auth_info.impersonate = Some(ours + PROGRAM);
        self.connection.build(config, |builder| builder)
    }

    fn webhook_server(&self) -> Result<WebhookServer> {
        let server = self.webhook_client_ca.iter().fold(self.webhooks.server()?, WebhookServer::client_ca);
        Ok(self.webhook_cert_dir.iter().fold(server, WebhookServer::mounted_certificate))
    }
}

/// Fails unless `cluster` acts with the permissions that `install` grants.
pub async fn check_permissions(
    cluster: &Cluster,
    components: &[Component<'_>],
    namespace: &str,
) -> Result<()> {
    for component in components {
        let roles = component.least_needs(namespace).roles;
        let needed: Vec<_> = roles
            .iter()
            .flat_map(|role| Permission::granted_by(&role.rules, role.namespace.as_deref()))
            .collect();
        let arguments = component.install_arguments(namespace);
        let remedy = format!(
            "run `trimtab install --components {arguments}`, and act as its service account {namespace}/{PROGRAM}"
        );
        permissions::require(cluster, &needed, &remedy).await?;
    }
    Ok(())
}

pub fn bind_console(address: SocketAddr, hosts: &[String], password: Option<Password>) -> Result<Console> {
    let taken = |error| anyhow!("cannot listen on {address}: {error}; choose another --console-address");
    Console::bind(address, hosts, password).map_err(taken)
}

/// A manager with `components` and the console added. The console also names the rest of `all`.
pub async fn assemble(
    mut builder: ManagerBuilder,
    all: &Components,
    components: &[Component<'_>],
    leader_elect: bool,
    console: Console,
) -> Result<Manager> {
    let process = Process { components: components::names(components), leader_elect };
    for component in components {
        builder = component.configure(builder, &process).await?;
    }
    let (manager, mut shown) = (builder.build()?, Vec::new());
    for component in all.all() {
        let descriptor = component.descriptor();
        let runs_here = process.components.contains(&descriptor.name);
        let backend = if runs_here { component.start(&manager, &process).await? } else { None };
        let leadership =
            manager.leaderships().into_iter().find(|it| it.0 == descriptor.full_name()).map(|it| it.1);
        shown.push(trimtab_console::Component {
            name: descriptor.name,
            section: descriptor.console,
            leadership,
            backend,
        });
    }
    if !leader_elect {
        let here = Location::here(manager.cluster(), console.address());
        join_all(components.iter().map(|it| {
            here.record(manager.cluster(), Key::new(manager.namespace(), &it.descriptor().full_name()))
        }))
        .await;
    }
    tracing::info!(console = %console.address(), "serving diagnostics");
    console.add_to(&manager, shown);
    Ok(manager)
}
