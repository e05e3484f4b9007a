//! A control plane with tenancy installed, replicas that can be killed, and a balancer in front of them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{MutexGuard, oneshot};
use tokio::task::JoinHandle;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use trimtab::webhook::WebhookServer;
use trimtab::{Cluster, Election, Manager};
use trimtab_tenancy::Tenancy;
use trimtab_tenancy::api::names::label;
use trimtab_tenancy::install::Install;
use trimtab_testkit::{AuditEntry, ControlPlane, ControlPlaneBuilder, FaultProxy, eventually};

use crate::user::{ANCHORS, CONFIG, User, namespace, validating};

pub const OUR_NAMESPACE: &str = "trimtab-system";
const ACCOUNT: &str = "system:serviceaccount:trimtab-system:tenancy";
const LOOPBACK: &str = "127.0.0.1:0";

/// Tenancy is one per cluster and most tests stop it, so they take turns. They mostly wait, so two run at once.
static LANES: [tokio::sync::Mutex<Lane>; 2] = [const { tokio::sync::Mutex::const_new(None) }; 2];

/// The plane that a lane's tests share, and tenancy's token for it.
type Lane = Option<(&'static ControlPlane, String)>;

async fn take_turn() -> MutexGuard<'static, Lane> {
    tokio::select! {
        biased;
        lane = LANES[0].lock() => lane,
        lane = LANES[1].lock() => lane,
    }
}

async fn new_plane(plane: ControlPlaneBuilder) -> Box<ControlPlane> {
    Box::new(plane.audit_log(true).start().await.unwrap())
}

pub enum Plane {
    Shared(&'static ControlPlane),
    Own(Box<ControlPlane>),
}

impl std::ops::Deref for Plane {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        match self {
            Self::Shared(plane) => plane,
            Self::Own(plane) => plane,
        }
    }
}

pub struct Site {
    pub plane: Plane,
    token: String,
    front: SocketAddr,
    backends: Arc<Mutex<Vec<SocketAddr>>>,
    turn: MutexGuard<'static, Lane>,
}

impl Site {
    async fn new(plane: Plane, turn: MutexGuard<'static, Lane>) -> Self {
        let listener = TcpListener::bind(LOOPBACK).await.unwrap();
        let site = Self {
            plane,
            token: String::new(),
            front: listener.local_addr().unwrap(),
            backends: Arc::default(),
            turn,
        };
        tokio::spawn(balance(listener, site.plane.client(), site.backends.clone()));
        site
    }

    /// A plane of the test's own, with nothing installed.
    pub async fn bare() -> Self {
        Self::bare_on(ControlPlane::builder()).await
    }

    pub async fn bare_on(plane: ControlPlaneBuilder) -> Self {
        let turn = take_turn().await;
        Self::new(Plane::Own(new_plane(plane).await), turn).await
    }

    /// A shared plane, with no replica running.
    pub async fn shared() -> Self {
        let turn = take_turn().await;
        if let Some((plane, token)) = turn.clone() {
            return Self { token, ..Self::new(Plane::Shared(plane), turn).await };
        }
        let plane = Box::leak(new_plane(ControlPlane::builder()).await);
        let mut site = Self::new(Plane::Shared(plane), turn).await;
        site.install().await;
        *site.turn = Some((plane, site.token.clone()));
        site
    }

    pub async fn running() -> (Self, Replica) {
        let site = Self::shared().await;
        let replica = site.start().await;
        (site, replica)
    }

    /// Installs with the narrowest rights, so that the tests show them to be enough.
    pub async fn install(&mut self) {
        let install = Install::new().propagate_only(["secrets", "widgets.example.com"]);
        let (admin, needs) = (self.admin(), install.needs(OUR_NAMESPACE));
        for crd in needs.crds.clone() {
            self.plane.install_crd(crd).await;
        }
        admin.create(&namespace(OUR_NAMESPACE), json!({})).await.unwrap();
        admin.create(&format!("serviceaccounts/{OUR_NAMESPACE}/tenancy"), json!({})).await.unwrap();
        for object in [needs.grants(OUR_NAMESPACE, "tenancy"), needs.objects].concat() {
            let text =
                |path| object.pointer(path).and_then(|it| it.as_str()).unwrap_or_default().to_lowercase();
            let path =
                format!("{}s/{}/{}", text("/kind"), text("/metadata/namespace"), text("/metadata/name"));
            admin.create(&path, object).await.unwrap();
        }
        self.token = self.plane.token(OUR_NAMESPACE, "tenancy", Duration::from_hours(2)).await.unwrap();
        let ourselves = self.as_ourselves();
        eventually("our rights to take effect", || ourselves.get("namespaces//")).await;
    }

    pub fn admin(&self) -> User {
        User(self.plane.client())
    }

    pub fn user(&self, name: &str) -> User {
        User(self.plane.config_for(name, &[]).try_into().unwrap())
    }

    /// A user who is given a cluster role in a namespace, and so in all below it.
    pub async fn tenant(&self, namespace: &str, name: &str, role: &str) -> User {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        let binding = json!({"roleRef": role, "subjects": [{"kind": "User", "name": name}]});
        self.admin().create(&format!("rolebindings/{namespace}/{name}"), binding).await.unwrap();
        let (user, anchors) = (self.user(name), format!("{ANCHORS}/{namespace}/"));
        eventually("the binding to take effect", || user.get(&anchors)).await;
        user
    }

    /// Runs kubectl, on a file of these objects if there are any. It must succeed. Gives its output and its warnings.
    pub async fn kubectl(&self, arguments: &str, objects: &[Value]) -> (String, String) {
        let mut command = self.plane.kubectl();
        command.args(arguments.split_whitespace());
        if !objects.is_empty() {
            let file = self.plane.dir().join("manifest.json");
            std::fs::write(&file, objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n"))
                .unwrap();
            command.arg("-f").arg(file);
        }
        let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(output.status.success(), "kubectl {arguments}: {stderr}");
        (stdout, stderr)
    }

    /// Our own account, whose writes skip the checks: the way to store what admission would refuse.
    pub fn as_ourselves(&self) -> User {
        User(self.plane.config_for_token(&self.token).try_into().unwrap())
    }

    /// Our account's entries in the audit log, from its entry number `start` on. Dry runs are left out.
    pub fn writes_since(&self, start: usize) -> Vec<AuditEntry> {
        self.plane
            .audit()
            .into_iter()
            .skip(start)
            .filter(|it| it.user == ACCOUNT && !it.uri.contains("dryRun=All"))
            .collect()
    }

    /// Suspends the plane's controller manager until the result is dropped.
    pub fn pause_controller_manager(&self) -> Paused {
        let id = self.plane.process_id("kube-controller-manager").unwrap();
        let process = Pid::from_raw(id.cast_signed()).unwrap();
        kill_process(process, Signal::STOP).unwrap();
        Paused(process)
    }

    pub async fn start(&self) -> Replica {
        self.start_with(|tenancy| tenancy).await
    }

    pub async fn start_with(&self, options: fn(Tenancy) -> Tenancy) -> Replica {
        self.launch(self.config(), None, options).await
    }

    pub async fn start_elected(&self) -> Replica {
        self.launch(self.config(), Some(Election::default()), |tenancy| tenancy).await
    }

    pub async fn start_behind_proxy(&self) -> (Replica, FaultProxy) {
        let proxy = FaultProxy::start(self.config()).await.unwrap();
        (self.launch(proxy.config(), None, |tenancy| tenancy).await, proxy)
    }

    fn config(&self) -> kube::Config {
        self.plane.config_for_token(&self.token)
    }

    async fn launch(
        &self,
        config: kube::Config,
        election: Option<Election>,
        options: fn(Tenancy) -> Tenancy,
    ) -> Replica {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let log =
            tracing_subscriber::fmt().with_env_filter(tracing_subscriber::EnvFilter::from_default_env());
        let _ = log.with_test_writer().try_init();
        let agent = format!("replica-{}-", STARTED.fetch_add(1, Ordering::Relaxed));
        let tenancy = Tenancy::new()
            .included_namespace_regex("[^u].*")
            .managed_namespace_label("tier")
            .managed_namespace_annotation("owner")
            .unpropagated_label("local");
        let cluster = Cluster::builder(config).field_manager(&agent);
        let webhooks = WebhookServer::new(LOOPBACK.parse().unwrap()).url(&format!("https://{}", self.front));
        let ((stop, stopped), (tell, told)) = (oneshot::channel::<()>(), oneshot::channel());
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let run = runtime.spawn(async move {
            let cluster = cluster.build().unwrap();
            let manager = Manager::builder("trimtab", &cluster).namespace(OUR_NAMESPACE).election(election);
            let manager = manager.webhook_server(webhooks).build().unwrap();
            options(tenancy).add_to(&manager).await.unwrap();
            tell.send((manager.webhook_address().unwrap(), manager.ready(), cluster.clone())).ok().unwrap();
            manager.run_until(async { drop(stopped.await) }).await.unwrap();
        });
        let (address, ready, cluster) = told.await.unwrap();
        // At once, as a Service would not: a replica must hold its own against requests while it loads.
        self.backends.lock().push(address);
        let replica = Replica {
            cluster,
            runtime: Some(runtime),
            run,
            stop: Some(stop),
            agent,
            address,
            backends: self.backends.clone(),
        };
        tokio::time::timeout(Duration::from_mins(1), ready).await.expect("the replica is not ready");
        self.wait_for_webhooks().await;
        let admin = self.admin();
        eventually("the leader to make `config`", || admin.get(CONFIG)).await;
        replica
    }

    async fn wait_for_webhooks(&self) {
        let (admin, probe) = (self.admin(), format!("{ANCHORS}/default/kube-system?dryRun=All"));
        eventually("the API server to call the webhooks", || async {
            let hooks = admin.get(&validating()).await.ok()?;
            let complete = hooks["webhooks"]
                .as_array()?
                .iter()
                .any(|hook| hook["name"] == "objects.hnc.x-k8s.io" && hook["rules"].is_array());
            let made = admin.create("namespaces//probe?dryRun=All", json!({})).await.ok()?;
            let refused = admin.create(&probe, json!({})).await.err()?;
            (complete && made["metadata"]["labels"][label::INCLUDED] == "true" && refused.code == 403)
                .then_some(())
        })
        .await;
    }
}

pub struct Paused(Pid);

impl Drop for Paused {
    fn drop(&mut self) {
        kill_process(self.0, Signal::CONT).unwrap();
    }
}

/// A manager on a runtime of its own. Dropping it is a kill: every task ends where it stands.
pub struct Replica {
    pub cluster: Cluster,
    runtime: Option<Runtime>,
    run: JoinHandle<()>,
    stop: Option<oneshot::Sender<()>>,
    agent: String,
    address: SocketAddr,
    backends: Arc<Mutex<Vec<SocketAddr>>>,
}

impl Replica {
    pub fn made(&self, write: &AuditEntry) -> bool {
        write.user_agent.starts_with(&self.agent)
    }

    /// Stops it gracefully, which releases its Lease.
    pub async fn stop(mut self) {
        self.stop = None;
        (&mut self.run).await.unwrap();
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.backends.lock().retain(|address| *address != self.address);
        let runtime = self.runtime.take();
        std::thread::spawn(|| drop(runtime)).join().unwrap();
    }
}

/// Spreads connections over the replicas, as a Service does. It ends TLS itself in order to offer only
/// HTTP/1.1: towards loopback the API server would otherwise send every review down one connection.
async fn balance(listener: TcpListener, admin: kube::Client, backends: Arc<Mutex<Vec<SocketAddr>>>) {
    let secrets = kube::Api::<Secret>::namespaced(admin, OUR_NAMESPACE);
    let mut tls = None;
    for turn in 0.. {
        let (front, _) = listener.accept().await.unwrap();
        let backends = backends.lock().clone();
        let Some(&backend) = backends.get(turn % backends.len().max(1)) else { continue };
        if tls.is_none() {
            tls = Some(both_ends(&secrets.get("trimtab-tenancy-webhook").await.unwrap()));
        }
        let (acceptor, connector) = tls.clone().unwrap();
        tokio::spawn(async move {
            let back = TcpStream::connect(backend).await?;
            front.set_nodelay(true).and(back.set_nodelay(true))?;
            let mut back = connector.connect(ServerName::from(backend.ip()), back).await?;
            tokio::io::copy_bidirectional(&mut acceptor.accept(front).await?, &mut back).await
        });
    }
}

fn both_ends(secret: &Secret) -> (TlsAcceptor, TlsConnector) {
    let field = |name: &str| &secret.data.as_ref().unwrap()[name].0[..];
    let certificates = |name| CertificateDer::pem_slice_iter(field(name)).map(Result::unwrap);
    #[allow(deprecated, reason = "loopback needs no post-quantum key exchange")]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    let key = PrivateKeyDer::from_pem_slice(field("tls.key")).unwrap();
    let server = rustls::ServerConfig::builder_with_provider(ring())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(certificates("tls.crt").collect(), key);
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates("ca.crt"));
    let client = rustls::ClientConfig::builder_with_provider(ring())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    (Arc::new(server.unwrap()).into(), Arc::new(client).into())
}
