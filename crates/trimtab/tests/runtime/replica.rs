//! A manager as one replica of a program, seen from outside: its probes, its metrics and its end.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::PostParams};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use trimtab::{Cluster, Key, Manager, ManagerBuilder};
use trimtab_testkit::{ControlPlane, FaultProxy, eventually};

use crate::support::{DEADLINE, Running, config_map, quick};

pub const ANY_PORT: SocketAddr =
    SocketAddr::V4(std::net::SocketAddrV4::new(std::net::Ipv4Addr::LOCALHOST, 0));

/// A namespace of the shared plane. Its name is also that of the managers in it, and so of their Lease,
/// Secret and webhook configurations.
pub struct Site {
    pub plane: &'static ControlPlane,
    pub name: String,
}

impl Site {
    pub async fn new(prefix: &str) -> Self {
        let plane = ControlPlane::shared().await;
        Self { plane, name: plane.namespace(prefix).await }
    }

    pub fn cluster(&self) -> Cluster {
        quick(self.plane.config()).build().unwrap()
    }

    pub async fn proxied(&self) -> (FaultProxy, Cluster) {
        let proxy = FaultProxy::start(self.plane.config()).await.unwrap();
        let cluster = quick(proxy.config()).build().unwrap();
        (proxy, cluster)
    }

    /// A manager with probes and no election.
    pub fn manager(&self, cluster: &Cluster) -> ManagerBuilder {
        Manager::builder(&self.name, cluster).namespace(&self.name).election(None).probe_address(ANY_PORT)
    }

    pub fn api<K>(&self) -> Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
    {
        Api::namespaced(self.plane.client(), &self.name)
    }

    /// A ConfigMap here, with the label `test`.
    pub fn map(&self, name: &str) -> ConfigMap {
        config_map(&Key::new(&self.name, name), "")
    }

    pub async fn create(&self, name: &str) -> kube::Result<ConfigMap> {
        self.api().create(&PostParams::default(), &self.map(name)).await
    }
}

/// A running manager and its ports.
pub struct Replica {
    pub probes: SocketAddr,
    pub webhooks: Option<SocketAddr>,
    running: Running,
}

impl Replica {
    pub fn start(manager: Manager) -> Self {
        let (probes, webhooks) = (manager.probe_address().unwrap(), manager.webhook_address());
        Self { probes, webhooks, running: Running::start(manager) }
    }

    pub async fn ready(manager: Manager) -> Self {
        let replica = Self::start(manager);
        replica.answers("/readyz", 200).await;
        replica
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        get(self.probes, path).await
    }

    /// Waits for a probe to give this code, and returns its body.
    pub async fn answers(&self, path: &str, wanted: u16) -> String {
        eventually(&format!("{path} to answer {wanted}"), || async {
            let (code, body) = self.get(path).await;
            if code == wanted { Ok(body) } else { Err(body) }
        })
        .await
    }

    /// The sum of the samples whose line starts so.
    pub async fn metric(&self, start: &str) -> f64 {
        let (_, text) = self.get("/metrics").await;
        let lines: Vec<_> = text.lines().filter(|line| line.starts_with(start)).collect();
        assert!(!lines.is_empty(), "no {start} in {text}");
        lines.iter().map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }

    /// A metric that is a whole number.
    pub async fn count(&self, start: &str) -> i64 {
        self.metric(start).await.to_string().parse().unwrap()
    }

    pub fn begin_stop(&self) {
        self.running.stop.cancel();
    }

    pub async fn stop(self) -> trimtab::Result<()> {
        self.running.stop().await
    }

    pub async fn ended(self) -> trimtab::Result<()> {
        self.running.ended().await
    }

    /// Drops the manager where it stands.
    pub fn crash(self) {
        self.running.task.abort();
    }
}

/// Awaits `future`, for at most a minute.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.unwrap_or_else(|_| panic!("waited for {what}"))
}

pub async fn get(address: SocketAddr, path: &str) -> (u16, String) {
    exchange(TcpStream::connect(address).await.unwrap(), "GET", path, "").await
}

/// Makes one HTTP request on a connection, and returns the code and body of the reply.
pub async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    method: &str,
    path: &str,
    body: &str,
) -> (u16, String) {
    let head = format!("{method} {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n");
    stream.write_all(format!("{head}content-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    let mut reply = String::new();
    soon(path, stream.read_to_string(&mut reply)).await.unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.to_owned())
}
