//! `trimtab up`: a local cluster and the components on it, from the first process started to the last stopped.

mod demo;
mod folder;
mod members;

use std::{net::SocketAddr, path::PathBuf, pin::pin, time::Duration};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use tokio::net::TcpSocket;
use trimtab::{Cluster, Manager, webhook::WebhookServer};
use trimtab_testkit::{Binaries, ControlPlane, Nodes};

use self::members::Members;
use crate::{
    components::{Component, InstallChoices, PROGRAM, RunOptions},
    connection::cluster_builder,
    flags::{self, Home, Logs},
    install,
    manifest::settle,
    problem::Verbatim,
    run::{self, console::Console},
    terminal::{self, progress::Steps},
};

/// The token never leaves this process, so it may outlast any run instead of being renewed.
const TOKEN_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);
/// Simulated nodes die only with us, so the more there are the slower each may beat. Together they renew at
/// most 20 Leases a second.
const HEARTBEAT_PER_NODE: Duration = Duration::from_millis(50);
const SHORTEST_HEARTBEAT: Duration = Duration::from_secs(10);
const NODE_GRACE: &str = "--node-monitor-grace-period=30m";

#[derive(Args)]
pub struct Up {
    /// The folder that keeps the cluster's state, kubeconfig and logs [default: ~/.local/state/trimtab]
    #[arg(long, env = "TRIMTAB_DIR")]
    dir: Option<PathBuf>,
    /// The components to run, with commas between them [default: all but the fleet's]
    #[arg(long, env = "TRIMTAB_COMPONENTS", value_name = "LIST")]
    components: Option<String>,
    /// How many nodes to simulate, at most 5000
    #[arg(long, env = "TRIMTAB_NODES", default_value_t = 3, value_parser = clap::value_parser!(u16).range(..=5000))]
    nodes: u16,
    /// How many more clusters to start, as members of a fleet whose hub this is; at most 8
    #[arg(long, env = "TRIMTAB_MEMBERS", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=8))]
    members: u8,
    /// Load no demo
    #[arg(long, env = "TRIMTAB_NO_DEMO")]
    no_demo: bool,
    #[command(flatten)]
    home: Home,
    /// Where to serve the console; port 0 picks a free one
    #[arg(long, env = "TRIMTAB_CONSOLE_ADDRESS", default_value = "127.0.0.1:0")]
    #[arg(value_name = "ADDRESS", value_parser = flags::address)]
    console_address: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics; port 0 picks a free one
    #[arg(long, env = "TRIMTAB_PROBE_ADDRESS", default_value = "127.0.0.1:0")]
    #[arg(value_name = "ADDRESS", value_parser = flags::address)]
    probe_address: SocketAddr,
    #[command(flatten)]
    choices: InstallChoices,
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    logs: Logs,
}

impl Up {
    pub async fn execute(mut self) -> Result<()> {
        self.options.tenant_queues.get_or_insert(true);
        // No JobManager runs on a simulated node, and its name must not be looked up beyond this machine. A port that
        // is held but not listened on refuses every call.
        let nowhere = TcpSocket::new_v4()?;
        nowhere.bind(([127, 0, 0, 1], 0).into())?;
        self.options.flink.flink_rest_proxy.get_or_insert(format!("http://{}", nowhere.local_addr()?));
        let steps = Steps::default();
        let outcome = self.supervise(&steps).await;
        steps.abandon();
        outcome
    }

    fn components(&self) -> Result<Vec<Component>> {
        let mut chosen = Component::parse_list(self.components.as_deref())?;
        chosen.retain(|it| self.components.is_some() || !it.is_of_fleet());
        if self.members > 0 && !chosen.contains(&Component::FleetHub) {
            chosen.push(Component::FleetHub);
        }
        Ok(chosen)
    }

    /// Whatever ends this, a signal or a failure, drops every future that owns a process, which kills it.
    async fn supervise(&mut self, steps: &Steps) -> Result<()> {
        let signal = || trimtab::shutdown_signal().context("cannot listen for signals");
        let mut stop = pin!(signal()?);
        let (components, members) = (self.components()?, Members::default());
        self.options.check()?;
        let console = Console::bind(self.console_address, &[]).await?;
        if self.options.fleet.helm.is_none()
            && (self.members > 0 || components.contains(&Component::FleetAgent))
        {
            tokio::select! {
                () = &mut stop => return Ok(()),
                helm = Binaries::helm(|step| steps.begin(&step.to_string())) => self.options.fleet.helm = Some(helm?),
            }
        }
        let progress = steps.clone();
        let start = ControlPlane::builder()
            .dir(folder::choose(self.dir.as_deref())?)
            .controller_manager_arg(NODE_GRACE)
            .on_progress(move |step| progress.begin(&step.to_string()))
            .start();
        let plane = tokio::select! {
            () = &mut stop => return Ok(()),
            plane = start => plane.map_err(with_log_tail)?,
        };

        let outcome = tokio::select! {
            // In this order, since the death of a process is the cause of whatever else then fails.
            biased;
            () = &mut stop => Ok(()),
            error = plane.failed() => Err(with_log_tail(error)),
            outcome = Box::pin(self.serve(&plane, &members, &components, console, steps)) => outcome,
        };
        steps.interrupt();
        let again = signal()?;
        steps.begin("stopping the control plane");
        tokio::select! {
            _ = futures::future::join(members.stop(), plane.stop()) => steps.finish(),
            () = again => {}
        }
        outcome
    }

    /// Runs everything on the control plane. It returns only on a failure.
    async fn serve(
        &self,
        plane: &ControlPlane,
        members: &Members,
        components: &[Component],
        console: Console,
        steps: &Steps,
    ) -> Result<()> {
        folder::log_to(plane.dir(), &self.logs)?;
        folder::link_commands(
            plane.dir(),
            &plane.binaries().kubectl,
            self.options.fleet.helm.as_deref().filter(|it| it.is_absolute()),
        )?;
        let (admin, namespace) = (cluster_builder(plane.config()).build()?, &self.home.namespace);

        let (count, progress) = (self.nodes.into(), steps.clone());
        steps.begin(&format!("registering {count} simulated nodes"));
        let heartbeat = SHORTEST_HEARTBEAT.max(HEARTBEAT_PER_NODE * self.nodes.into());
        let nodes = Nodes::builder(count).heartbeat(heartbeat).place_pods(true);
        let _nodes = nodes.on_progress(move |done| progress.count(done, count)).start(plane.config()).await?;

        let names = components.iter().map(|it| it.name()).collect::<Vec<_>>().join(", ");
        steps.begin(&format!("installing {names}"));
        install::apply(&admin, &install::manifests(components, &self.home, &self.choices)?, |_| ()).await?;

        steps.begin(&format!("starting {names}"));
        let token = plane.token(namespace, PROGRAM, TOKEN_LIFETIME).await?;
        let cluster = cluster_builder(plane.config_for_token(&token)).build()?;
        settle("the new roles to hold", async || run::check_rights(&cluster, components, &self.home).await)
            .await?;
        // The folder's lock already rules out a second replica.
        let builder = Manager::builder(PROGRAM, &cluster)
            .namespace(namespace)
            .election(None)
            .probe_address(self.probe_address)
            .webhook_server(WebhookServer::new(([127, 0, 0, 1], 0).into()).url("https://127.0.0.1:0"));
        let console_address = console.address();
        let manager = run::assemble(builder, components, &self.home, &self.options, false, console).await?;
        let links = [
            ("console", format!("http://{console_address}/")),
            ("metrics", format!("http://{}/metrics", manager.probe_address().unwrap_or(self.probe_address))),
            ("logs", plane.dir().join("logs").display().to_string()),
        ];
        let ready = manager.ready();
        let announce = async {
            let late = || format!("{names} did not become ready; see {}/trimtab.log", links[2].1);
            tokio::time::timeout(Duration::from_mins(3), ready).await.with_context(late)?;
            let mut tours = self.prepare(&admin, plane, components, steps).await?;
            let agents = Box::pin(members.start(self, plane, &admin, steps)).await?;
            tours.extend(members.tour());
            steps.finish();
            let headline = format!(
                "ready: {names} on a local cluster with {count} simulated nodes, which run no containers"
            );
            // Whoever waited for this line may close the pipe, and still wants the cluster.
            let _ = terminal::print(demo::welcome(headline, &links, plane.dir(), components, &tours));
            agents.await
        };
        tokio::select! {
            biased;
            ended = manager.run_until(std::future::pending()) => Ok(ended?),
            outcome = announce => outcome,
        }
    }

    /// Waits until the webhooks are in force, loads the demo, and gives the tour of each part that is there.
    async fn prepare(
        &self,
        admin: &Cluster,
        plane: &ControlPlane,
        components: &[Component],
        steps: &Steps,
    ) -> Result<Vec<String>> {
        for component in components {
            settle(&format!("the webhooks of {component}"), async || {
                component.is_consulted(admin, &self.home).await
            })
            .await?;
        }
        let tenancy = components.contains(&Component::Tenancy) && self.options.enable_hrq;
        let scheduler = components.contains(&Component::Scheduler) && self.nodes > 0;
        let both = tenancy && scheduler && self.options.tenant_queues == Some(true);
        let mut tours = Vec::new();
        for (demo, can_show) in [(demo::TREE, tenancy), (demo::QUEUES, scheduler), (demo::TENANTS, both)] {
            if can_show && !self.no_demo {
                let tour = demo.load_once(admin, &self.home, plane.dir(), steps).await;
                tours.extend(tour.context("cannot load the demo (--no-demo skips it)")?);
            }
        }
        Ok(tours)
    }
}

/// Keeps the lines of a program's log apart.
fn with_log_tail(error: trimtab_testkit::Error) -> anyhow::Error {
    match error {
        trimtab_testkit::Error::Process { .. } => anyhow!(Verbatim(format!("error: {error}"))),
        other => other.into(),
    }
}
