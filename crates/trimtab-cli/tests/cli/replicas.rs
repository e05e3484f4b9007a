//! The processes of `trimtab run`, each behind a fault proxy, and what a Service would do for their webhooks.

use std::{
    env,
    fs::{self, OpenOptions},
    io::Write,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    time::timeout,
};
use trimtab_testkit::{ControlPlane, FaultProxy, eventually_within};

use crate::rig::{Process, TRIMTAB, command, http, kubeconfig};

/// For anything that must come about. It allows for the longest backoffs, on a busy machine.
pub const PATIENCE: Duration = Duration::from_mins(6);

/// The `trimtab` under test.
pub fn program() -> PathBuf {
    env::var_os("TRIMTAB_SOAK_PROGRAM").unwrap_or(TRIMTAB.into()).into()
}

struct Running {
    process: Process,
    /// Its addresses, once it is ready.
    ready: Option<Value>,
}

pub struct Replica {
    pub name: &'static str,
    pub proxy: FaultProxy,
    line: String,
    log: PathBuf,
    running: Mutex<Option<Running>>,
}

impl Replica {
    /// It will act as the service account that `install` made in `namespace`.
    pub async fn new(plane: &ControlPlane, name: &'static str, namespace: &str, flags: &str) -> Self {
        let token = plane.token(namespace, "trimtab", Duration::from_hours(24 * 7)).await.unwrap();
        let proxy = FaultProxy::start(plane.config_for_token(&token)).await.unwrap();
        let line = format!(
            "run {flags} --namespace {namespace} --log-format json --probe-address 127.0.0.1:0 \
             --console-address 127.0.0.1:0 --webhook-address 127.0.0.1:0 --kubeconfig {}",
            kubeconfig(plane, &proxy.config()).display()
        );
        Self { name, proxy, line, log: plane.dir().join(format!("logs/{name}.log")), running: None.into() }
    }

    /// Returns once it is ready.
    pub async fn start(&self, program: &Path) {
        let process = Process::start(&mut command(program, &self.line));
        *self.running.lock() = Some(Running { process, ready: None });
        let ready = eventually_within(PATIENCE, &format!("the {} to be ready", self.name), || async {
            let log = self.running.lock().as_ref().unwrap().process.err();
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find(|line| line["message"] == "ready").ok_or(log.clone())
        })
        .await;
        self.running.lock().as_mut().unwrap().ready = Some(ready);
    }

    /// With SIGKILL. Its log joins those of the plane.
    pub fn kill(&self) {
        if let Some(Running { process, .. }) = self.running.lock().take() {
            let mut log = OpenOptions::new().create(true).append(true).open(&self.log).unwrap();
            log.write_all(process.err().as_bytes()).unwrap();
        }
    }

    /// As when its pod is deleted: it gets no new connections, then SIGTERM, and must exit with success.
    pub async fn terminate(&self) {
        let Running { process, .. } = self.running.lock().take().unwrap();
        process.signal(Signal::TERM).await.ok();
    }

    pub fn signal(&self, signal: Signal) {
        let id = self.running.lock().as_ref().unwrap().process.id();
        kill_process(Pid::from_raw(id.try_into().unwrap()).unwrap(), signal).unwrap();
    }

    pub fn address(&self, of: &str) -> Option<String> {
        Some(self.running.lock().as_ref()?.ready.as_ref()?[of].as_str()?.into())
    }

    /// The whole part of each of a metric's values, without those below zero.
    pub fn metric(&self, name: &str) -> Vec<usize> {
        let (_, text) = http(&self.address("probes").unwrap(), "GET /metrics", "localhost");
        let series = text.lines().filter(|line| line.starts_with(name));
        series.filter_map(|line| line.rsplit(' ').next()?.split('.').next()?.parse().ok()).collect()
    }

    /// How many Leases it holds.
    pub fn leads(&self) -> usize {
        self.metric("leader_election_master_status").iter().sum()
    }

    /// Resident memory that is not from files, in KiB. The pages of its code come and go as the kernel likes.
    pub fn memory(&self) -> usize {
        let id = self.running.lock().as_ref().unwrap().process.id();
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let line = line.unwrap_or_else(|| panic!("the {} has ended", self.name));
        line.trim_end_matches("kB").trim().parse().unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Gives each new connection to the next replica that is ready.
pub struct Service {
    url: String,
    replicas: Arc<Mutex<Vec<Weak<Replica>>>>,
}

impl Service {
    /// The API server sends all reviews over one connection. Ending it after `turn` lets every replica have some.
    pub async fn start(turn: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let service =
            Self { url: format!("https://{}", listener.local_addr().unwrap()), replicas: Arc::default() };
        let replicas = service.replicas.clone();
        tokio::spawn(async move {
            for serial in 0_usize.. {
                let Ok((mut caller, _)) = listener.accept().await else { continue };
                let ready: Vec<_> =
                    replicas.lock().iter().filter_map(|it| it.upgrade()?.address("webhooks")).collect();
                let Some(address) = serial.checked_rem(ready.len()).map(|at| ready[at].clone()) else {
                    continue;
                };
                // A review is cut off with its connection, and that of a move takes seconds.
                let life = if serial % 3 == 2 { turn * 4 } else { turn };
                tokio::spawn(timeout(life, async move {
                    let mut replica = TcpStream::connect(address).await.ok()?;
                    caller.set_nodelay(true).and(replica.set_nodelay(true)).ok()?;
                    copy_bidirectional(&mut caller, &mut replica).await.ok()
                }));
            }
        });
        service
    }

    /// Starts a replica behind the Service, and waits until it is ready.
    pub async fn add(
        &self,
        plane: &ControlPlane,
        name: &'static str,
        program: &Path,
        flags: &str,
    ) -> Arc<Replica> {
        let flags = format!("{flags} --webhook-url {}", self.url);
        let replica = Arc::new(Replica::new(plane, name, "trimtab-system", &flags).await);
        self.replicas.lock().push(Arc::downgrade(&replica));
        replica.start(program).await;
        replica
    }
}
