//! `trimtab up`: a local cluster and the components on it, from the first process started to the last stopped.

mod demo;
mod folder;
mod members;
mod ports;
mod racks;
mod stopping;

use std::{net::SocketAddr, path::PathBuf, pin::pin, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use tokio::net::TcpSocket;
use trimtab::{
    Cluster, Manager,
    webhook::{self, WebhookServer},
};
use trimtab_api::{SCHEDULER, TENANCY};
use trimtab_console::{Console, Registration};
use trimtab_fleet::{AgentRegistration, HubRegistration};
use trimtab_flink::FlinkRegistration;
use trimtab_scheduler::SchedulerRegistration;
use trimtab_tenancy::TenancyRegistration;
use trimtab_testkit::{Binaries, ControlPlane, Nodes};

use self::{
    members::Members,
    ports::{Held, Ports},
    stopping::Stopping,
};
use crate::{
    components::{Component, Components, InstallFlags, PROGRAM, RunFlags, names},
    connection::cluster_builder,
    flags::{self, Home, Logs},
    install,
    manifest::settle,
    problem::Verbatim,
    run,
    terminal::{self, progress::Steps},
};

/// The token never leaves this process, so it may outlast any run instead of being renewed.
const TOKEN_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);
/// Simulated nodes stop only with this process, so the more there are, the slower their heartbeats can be.
/// Together they renew at most 20 Leases a second.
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
    /// Where to serve the console; port 0 picks the last run's, or else a free one
    #[arg(long, env = "TRIMTAB_CONSOLE_ADDRESS", default_value = "127.0.0.1:0")]
    #[arg(value_name = "ADDRESS", value_parser = flags::address)]
    console_address: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics; port 0 picks the last run's, or else a free one
    #[arg(long, env = "TRIMTAB_PROBE_ADDRESS", default_value = "127.0.0.1:0")]
    #[arg(value_name = "ADDRESS", value_parser = flags::address)]
    probe_address: SocketAddr,
    #[command(flatten)]
    install: InstallFlags,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    logs: Logs,
}

impl Up {
    pub async fn execute(self) -> Result<()> {
        let mut all = Components::new().with(&self.home.shared)?.with(&self.install)?.with(&self.run)?;
        all.get_mut::<SchedulerRegistration>()?.prefer_tenant_queues();
        // No JobManager runs on a simulated node, and its name must not be looked up beyond this machine. A port that
        // is held but not listened on refuses every call.
        let nowhere = TcpSocket::new_v4()?;
        nowhere.bind(([127, 0, 0, 1], 0).into())?;
        all.get_mut::<FlinkRegistration>()?.default_rest_proxy(format!("http://{}", nowhere.local_addr()?));
        let steps = Steps::default();
        let outcome = self.supervise(all, &steps).await;
        steps.abandon();
        outcome
    }

    fn chosen<'a>(&self, all: &'a Components) -> Result<Vec<Component<'a>>> {
        let mut chosen = all.select(self.components.as_deref())?;
        chosen.retain(|it| self.components.is_some() || !it.descriptor().opt_in);
        let hub = all.get::<HubRegistration>()?;
        if self.members > 0 && !names(&chosen).contains(&hub.descriptor().name) {
            chosen.push(hub);
        }
        Ok(chosen)
    }

    /// Whatever ends this, a signal or a failure, drops every future that owns a process, which kills it.
    async fn supervise(&self, mut all: Components, steps: &Steps) -> Result<()> {
        let signal = || trimtab::shutdown_signal().context("cannot listen for signals");
        let mut stop = pin!(signal()?);
        let (chosen, members) = (names(&self.chosen(&all)?), Members::default());
        all.validate()?;
        let dir = folder::choose(self.dir.as_deref())?;
        let last = Ports::of_last_run(&dir);
        let probes = Held::new(self.probe_address, last.metrics);
        let console_address = Held::new(self.console_address, last.console).release();
        let console = run::bind_console(console_address, &[], None)?;
        let agent = all.get_mut::<AgentRegistration>()?;
        if agent.helm().is_none() && (self.members > 0 || chosen.contains(&agent.descriptor().name)) {
            tokio::select! {
                () = &mut stop => return Ok(()),
                helm = Binaries::helm(|step| steps.begin(&step.to_string())) => agent.set_helm(helm?),
            }
        }
        let progress = steps.clone();
        let start = ControlPlane::builder()
            .dir(dir)
            .controller_manager_arg(NODE_GRACE)
            .on_progress(move |step| progress.begin(&step.to_string()))
            .start();
        let plane = tokio::select! {
            () = &mut stop => return Ok(()),
            plane = start => plane.map_err(with_log_tail)?,
        };

        let stopping = Stopping::default();
        let stopped = async {
            stop.await;
            stopping.stop_manager(signal()?).await;
            Ok(())
        };
        let outcome = tokio::select! {
            // In this order, since the death of a process is the cause of whatever else then fails.
            biased;
            outcome = stopped => outcome,
            error = plane.failed() => Err(with_log_tail(error)),
            outcome = Box::pin(self.serve(&plane, &members, &all, (console, probes), steps, &stopping)) => outcome,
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

    /// Runs everything on the control plane. It returns on a failure, or once the manager has stopped.
    async fn serve(
        &self,
        plane: &ControlPlane,
        members: &Members,
        all: &Components,
        (console, probes): (Console, Held),
        steps: &Steps,
        stopping: &Stopping,
    ) -> Result<()> {
        let components = &self.chosen(all)?;
        folder::log_to(plane.dir(), &self.logs)?;
        folder::link_commands(
            plane.dir(),
            &plane.binaries().kubectl,
            all.get::<AgentRegistration>()?.helm().filter(|it| it.is_absolute()),
        )?;
        let (admin, namespace) = (cluster_builder(plane.config()).build()?, &self.home.namespace);

        let (count, progress) = (self.nodes.into(), steps.clone());
        steps.begin(&format!("registering {count} simulated nodes"));
        let heartbeat = SHORTEST_HEARTBEAT.max(HEARTBEAT_PER_NODE * self.nodes.into());
        let nodes = Nodes::builder(count).heartbeat(heartbeat).place_pods(true);
        let _nodes = nodes.on_progress(move |done| progress.count(done, count)).start(plane.config()).await?;
        let has_gpus = self.has_gpus(&admin, plane, all).await?;
        let racks = if has_gpus { racks::start(plane).await? } else { Vec::new() };
        let count = count + racks.iter().map(|rack| rack.names().len()).sum::<usize>();

        // An earlier run's webhooks would refuse requests for a component that is left out now.
        for absent in all.all().into_iter().map(Registration::descriptor) {
            if absent.webhooks.is_some() && !names(components).contains(&absent.name) {
                webhook::unregister(&admin, &absent.full_name(), None).await?;
            }
        }
        let names = names(components).join(", ");
        steps.begin(&format!("installing {names}"));
        install::apply(&admin, &install::manifests(components, namespace)?, |_| ()).await?;

        steps.begin(&format!("starting {names}"));
        let cluster = connect_as_service_account(plane, components, namespace).await?;
        // The folder's lock already rules out a second replica.
        let builder = Manager::builder(PROGRAM, &cluster)
            .namespace(namespace)
            .election(None)
            .probe_address(probes.release())
            .webhook_server(WebhookServer::new(([127, 0, 0, 1], 0).into()).url("https://127.0.0.1:0"));
        let console_address = console.address();
        let manager = run::assemble(builder, all, components, false, console).await?;
        let probes = manager.probe_address().unwrap_or(self.probe_address);
        Ports { console: console_address.port(), metrics: probes.port() }.store(plane.dir())?;
        let links = [
            ("console", format!("http://{console_address}/")),
            ("metrics", format!("http://{probes}/metrics")),
            ("logs", plane.dir().join("logs").display().to_string()),
        ];
        let ready = manager.ready();
        let announce = async {
            let late = || format!("{names} did not become ready; see {}/trimtab.log", links[2].1);
            tokio::time::timeout(Duration::from_mins(3), ready).await.with_context(late)?;
            let mut tours = self.prepare(&admin, plane, all, has_gpus, steps).await?;
            let agents = Box::pin(members.start(self, all.get()?, plane, &admin, steps)).await?;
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
            ended = manager.run_until(stopping.asked()) => Ok(ended?),
            outcome = announce => outcome,
        }
    }

    /// The GPU nodes come with their demo, and then stay. That demo needs the queues of the scheduler's, so a cluster
    /// whose queues are already the user's gets neither.
    async fn has_gpus(&self, admin: &Cluster, plane: &ControlPlane, all: &Components) -> Result<bool> {
        if demo::GPUS.was_loaded(plane.dir()) {
            return Ok(true);
        }
        let namespace = all.get::<SchedulerRegistration>()?.config_namespace(&self.home.namespace);
        let can_show = !self.no_demo && self.nodes > 0 && names(&self.chosen(all)?).contains(&SCHEDULER);
        Ok(can_show && !demo::QUEUES.is_users(admin, namespace, plane.dir()).await?)
    }

    /// Waits until the webhooks are in force, loads the demo, and gives the tour of each part that is there.
    async fn prepare(
        &self,
        admin: &Cluster,
        plane: &ControlPlane,
        all: &Components,
        has_gpus: bool,
        steps: &Steps,
    ) -> Result<Vec<String>> {
        let (components, namespace) = (self.chosen(all)?, &self.home.namespace);
        for component in &components {
            // The API server takes a moment to notice new webhooks. Until then it calls none, or an earlier run's.
            settle(&format!("the webhooks of {}", component.descriptor().name), async || {
                match component.probe_webhooks(admin, namespace).await {
                    Some(Ok(())) => bail!("the API server does not call them yet"),
                    Some(Err(error)) if error.code() != Some(403) => Err(error.into()),
                    _ => Ok(()),
                }
            })
            .await?;
        }
        let (names, queues) = (names(&components), all.get::<SchedulerRegistration>()?);
        let tenancy = names.contains(&TENANCY) && all.get::<TenancyRegistration>()?.enforces_quotas();
        let scheduler = names.contains(&SCHEDULER) && self.nodes > 0;
        let both = tenancy && scheduler && queues.has_tenant_queues();
        let mut tours = Vec::new();
        let demos = [
            (demo::TREE, tenancy),
            (demo::QUEUES, scheduler),
            (demo::TENANTS, both),
            (demo::GPUS, scheduler && has_gpus),
        ];
        for (demo, can_show) in demos {
            if can_show && !self.no_demo {
                let tour =
                    demo.load_once(admin, queues.config_namespace(namespace), plane.dir(), steps).await;
                tours.extend(tour.context("cannot load the demo (--no-demo skips it)")?);
            }
        }
        Ok(tours)
    }
}

/// Returns once the API server grants the service account the permissions of `components`.
async fn connect_as_service_account(
    plane: &ControlPlane,
    components: &[Component<'_>],
    namespace: &str,
) -> Result<Cluster> {
    let token = plane.token(namespace, PROGRAM, TOKEN_LIFETIME).await?;
    let cluster = cluster_builder(plane.config_for_token(&token)).build()?;
    let check = async || run::check_permissions(&cluster, components, namespace).await;
    settle("the new roles to take effect", check).await?;
    Ok(cluster)
}

/// Keeps the line breaks of a failed process's log.
fn with_log_tail(error: trimtab_testkit::Error) -> anyhow::Error {
    match error {
        trimtab_testkit::Error::Process { .. } => anyhow!(Verbatim(format!("error: {error}"))),
        other => other.into(),
    }
}
