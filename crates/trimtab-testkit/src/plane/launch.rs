//! Starting, watching and stopping the three programs, in order.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    path::Path,
    process::Command,
    time::Duration,
};

use futures::AsyncBufReadExt;
use k8s_openapi::api::{core::v1::ServiceAccount, rbac::v1::ClusterRole};
use kube::{Api, Client, Config};
use parking_lot::Mutex;
use tracing::{instrument::WithSubscriber, subscriber::NoSubscriber};

use super::{
    ControlPlane, ControlPlaneBuilder, audit,
    builder::ETCD_SOCKETS,
    folder::{self, Claim},
};
use crate::{
    Attempt, Binaries, Error, Progress,
    binaries::{APISERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER},
    error::must,
    kubeconfig::{self, write_private},
    process::Process,
    wait::poll,
    write_kubeconfig,
};

/// Seconds are enough on an idle machine; this allows for one that is building at the same time.
const START_LIMIT: Duration = Duration::from_mins(3);
const PORT_ATTEMPTS: usize = 5;

/// The programs in starting order. They are declared before the claim so that they die before it is freed.
pub(super) struct Running {
    pub(super) processes: Vec<Process>,
    claim: Claim,
}

impl ControlPlane {
    pub(super) async fn start(options: ControlPlaneBuilder) -> Result<Self, Error> {
        let (dir, claim) = match &options.dir {
            Some(dir) => folder::persistent(dir).await?,
            None => folder::temporary()?,
        };
        let binaries = match &options.binaries {
            Some(binaries) => binaries.clone(),
            None => Binaries::locate(&options.on_progress).await?,
        };
        let authority = folder::prepare(&dir)?;
        let mut plane = Self {
            admin: authority.client("admin", &["system:masters"])?,
            authority,
            kubeconfig: dir.join("kubeconfig"),
            dir,
            binaries,
            options,
            port: 0,
            streaming_lists: false,
            running: Mutex::new(Some(Running { processes: Vec::new(), claim })),
        };
        folder::begin_first_start(&plane.dir)?;
        plane.start_etcd().await?;
        plane.start_apiserver_on_a_free_port().await?;
        folder::end_first_start(&plane.dir)?;
        write_kubeconfig(&plane.config(), &plane.kubeconfig)?;
        if plane.options.controller_manager {
            plane.start_controller_manager().await?;
        }
        plane.streaming_lists = serves_streaming_lists(&connect(plane.config())?).await?;
        Ok(plane)
    }

    async fn start_etcd(&self) -> Result<(), Error> {
        let sockets = ETCD_SOCKETS.map(|socket| self.dir.join("etcd").join(socket));
        for stale in &sockets {
            let _ = fs::remove_file(stale);
        }
        self.spawn(ETCD, &self.binaries.etcd, self.options.etcd_args())?;
        self.ready(ETCD, || async { sockets[0].exists().then_some(()).ok_or("it has no socket") }).await
    }

    /// Kills etcd, starts it again on the same data, and waits until the API server reaches it. Not for the
    /// shared plane.
    ///
    /// # Panics
    /// If it does not come back.
    pub async fn restart_etcd(&self) {
        self.take(ETCD);
        must(self.start_etcd().await);
        must(self.apiserver_serves().await);
    }

    /// A port that we found free can be taken before the server binds it; then we try another.
    async fn start_apiserver_on_a_free_port(&mut self) -> Result<(), Error> {
        if self.options.audit_log {
            write_private(&self.dir.join("etcd/audit-policy.yaml"), audit::POLICY)?;
        }
        let port_file = self.dir.join("port");
        let mut last_port = folder::read_optional(&port_file)?.and_then(|port| port.trim().parse().ok());
        let mut attempts = 1;
        loop {
            self.port = free_port(last_port.take())?;
            match self.start_apiserver().await {
                Ok(()) => return write_private(&port_file, &format!("{}\n", self.port)),
                Err(Error::Process { tail, .. })
                    if attempts < PORT_ATTEMPTS && tail.contains("address already in use") =>
                {
                    attempts += 1;
                    self.take(APISERVER);
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) async fn start_apiserver(&self) -> Result<(), Error> {
        self.spawn(APISERVER, &self.binaries.apiserver, self.options.apiserver_args(self.port))?;
        self.apiserver_serves().await
    }

    async fn apiserver_serves(&self) -> Result<(), Error> {
        let client = connect(self.config())?;
        // The system namespaces are made by a controller that `/readyz` does not wait for.
        self.ready(APISERVER, || async {
            client.request_text(get("/readyz")).await?;
            client.request_text(get("/api/v1/namespaces/default")).await
        })
        .await
    }

    async fn start_controller_manager(&self) -> Result<(), Error> {
        let identity = self.authority.client("system:kube-controller-manager", &["system:masters"])?;
        let config = kubeconfig::with_identity(self.anonymous(), &identity);
        write_kubeconfig(&config, self.dir.join("pki/controller-manager.kubeconfig"))?;
        let args = self.options.controller_manager_args();
        self.spawn(CONTROLLER_MANAGER, &self.binaries.controller_manager, args)?;
        if !self.options.runs_every_controller() {
            return Ok(());
        }
        let client = connect(self.config())?;
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "default");
        let cluster_roles = Api::<ClusterRole>::all(client);
        self.ready(CONTROLLER_MANAGER, || async {
            accounts.get("default").await.into_result()?;
            // `admin` gathers `edit`, which gathers `view`, which alone grants reading namespaces.
            let rules = cluster_roles.get("admin").await.into_result()?.rules.unwrap_or_default();
            let gathered =
                rules.iter().flat_map(|rule| rule.resources.iter().flatten()).any(|r| r == "namespaces");
            gathered.then_some(()).ok_or_else(|| String::from("the built-in roles are not aggregated"))
        })
        .await
    }

    /// Starts the real kube-scheduler, with `args` after the kit's own, and does not wait for it. It ends with
    /// the plane. It fails if [`Binaries::scheduler`] finds none.
    pub fn start_scheduler(&self, args: &[&str]) -> Result<(), Error> {
        let program =
            self.binaries.scheduler().ok_or_else(|| Error::Binaries(format!("{SCHEDULER} is missing")))?;
        let own = ["--kubeconfig=../kubeconfig", "--secure-port=0", "--leader-elect=false"];
        self.spawn(SCHEDULER, &program, own.iter().chain(args).map(|&arg| arg.into()).collect())
    }

    fn spawn(&self, name: &'static str, program: &Path, args: Vec<String>) -> Result<(), Error> {
        (self.options.on_progress)(Progress::Starting(name));
        let mut command = Command::new(program);
        // Our environment stays ours: `ETCD_*`, `KUBECONFIG` or `HTTPS_PROXY` would lead them elsewhere.
        command.args(args).env_clear().current_dir(self.dir.join("etcd"));
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        let mut running = self.running.lock();
        let running = running.as_mut().ok_or_else(|| self.stopped())?;
        let log = self.dir.join("logs").join(name).with_extension("log");
        running.processes.push(running.claim.group.spawn(name, &mut command, &log)?);
        Ok(())
    }

    /// Waits for `check`, unless any of the programs exits first.
    async fn ready<A: Attempt, F: Future<Output = A>>(
        &self,
        name: &'static str,
        check: impl FnMut() -> F,
    ) -> Result<(), Error> {
        let reason = tokio::select! {
            error = self.failed() => return Err(error),
            // kube logs each refused connection as an error, and those are expected here.
            outcome = poll(START_LIMIT, check).with_subscriber(NoSubscriber::new()) => match outcome {
                Ok(_) => return Ok(()),
                Err(reason) => reason,
            },
        };
        let problem = format!("was not ready after {START_LIMIT:?} ({reason})");
        Err(self.take(name).map_or_else(|| self.stopped(), |process| process.failure(problem)))
    }

    fn stopped(&self) -> Error {
        Error::Folder { path: self.dir.clone(), reason: "its control plane was stopped".into() }
    }

    /// Takes a program out of supervision. Dropping it kills it.
    pub(super) fn take(&self, name: &str) -> Option<Process> {
        let mut running = self.running.lock();
        let processes = &mut running.as_mut()?.processes;
        let at = processes.iter().position(|process| process.name == name)?;
        Some(processes.remove(at))
    }

    /// Resolves when a program exits without being asked to, with an error that quotes its log.
    pub async fn failed(&self) -> Error {
        loop {
            let failure = self.running.lock().iter_mut().flat_map(|running| &mut running.processes).find_map(
                |process| process.exit_status().map(|status| process.failure(format!("ended ({status})"))),
            );
            match failure {
                Some(error) => return error,
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// Stops the programs, clients before their servers, and frees or removes the folder.
    ///
    /// Dropping the plane does the same at once, by killing them.
    pub async fn stop(&self) {
        // Only etcd has anything to save, and only in a folder that is kept.
        for (name, seconds) in [(SCHEDULER, 1), (CONTROLLER_MANAGER, 1), (APISERVER, 2), (ETCD, 10)] {
            if let Some(process) = self.take(name).filter(|_| self.options.dir.is_some()) {
                process.terminate(Duration::from_secs(seconds)).await;
            }
        }
        self.running.lock().take();
    }
}

pub(super) fn connect(config: Config) -> Result<Client, Error> {
    Client::try_from(config).map_err(Error::api("build a client"))
}

pub(super) fn get(path: &str) -> http::Request<Vec<u8>> {
    http::Request::get(path).body(Vec::new()).unwrap_or_default()
}

/// Picks from below the range that outgoing connections use, so that none takes the port during a restart.
fn free_port(preferred: Option<u16>) -> Result<u16, Error> {
    let mut candidates = preferred.into_iter().chain((0..100).map(|_| fastrand::u16(20_000..32_000)));
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = candidates.find_map(|port| bind(port).ok()).map_or_else(|| bind(0), Ok);
    let address = listener.and_then(|listener| listener.local_addr());
    Ok(address.map_err(Error::io("listen on", "127.0.0.1"))?.port())
}

/// Asks for one, since the answer depends on the server's version, its feature gates and its etcd.
async fn serves_streaming_lists(client: &Client) -> Result<bool, Error> {
    let request = get("/api/v1/namespaces?watch=1&sendInitialEvents=true&allowWatchBookmarks=true\
                       &resourceVersionMatch=NotOlderThan&timeoutSeconds=30");
    let mut first = String::new();
    match client.request_stream(request).await {
        Ok(events) => {
            std::pin::pin!(events).read_line(&mut first).await.map_err(Error::io("watch", "namespaces"))?;
            Ok(first.starts_with(r#"{"type":"ADDED""#))
        }
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => Ok(false),
        Err(error) => Err(Error::api("ask for a streaming list")(error)),
    }
}
