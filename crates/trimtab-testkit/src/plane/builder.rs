//! The options of a control plane, and the command lines that follow from them.

use std::path::PathBuf;

use super::ControlPlane;
use crate::{Binaries, Error, Progress};

/// etcd listens on sockets in a private folder: no other user can reach it, and there is no port to race
/// for. It insists on the form `host:port`, and takes that as a file name in its working folder.
pub(super) const ETCD_SOCKETS: [&str; 2] = ["client.sock:0", "peer.sock:0"];

/// Options for a [`ControlPlane`].
#[must_use]
pub struct ControlPlaneBuilder {
    pub(super) dir: Option<PathBuf>,
    pub(super) binaries: Option<Binaries>,
    pub(super) controller_manager: bool,
    pub(super) audit_log: bool,
    pub(super) on_progress: Box<dyn Fn(Progress) + Send + Sync>,
    streaming_lists: bool,
    apiserver_args: Vec<String>,
    controller_manager_args: Vec<String>,
}

impl ControlPlane {
    /// Options for a plane of your own.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder {
            dir: None,
            binaries: None,
            controller_manager: true,
            audit_log: false,
            on_progress: Box::new(drop),
            streaming_lists: true,
            apiserver_args: Vec::new(),
            controller_manager_args: Vec::new(),
        }
    }
}

impl ControlPlaneBuilder {
    /// Keeps state, certificates and logs in `dir`; a later start from it carries on, on the same port if
    /// that is free. The default is a temporary folder, where etcd does not wait for the disk.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// Runs these binaries. The default is those that [`Binaries::locate`] finds or installs.
    pub fn binaries(mut self, binaries: Binaries) -> Self {
        self.binaries = Some(binaries);
        self
    }

    /// Whether to run kube-controller-manager; on by default. Without it nothing collects garbage, empties
    /// a deleted namespace, fills a quota's status or aggregates roles, and pods get no service account.
    pub fn controller_manager(mut self, run: bool) -> Self {
        self.controller_manager = run;
        self
    }

    /// Whether to log writes for [`ControlPlane::audit`]; off by default. It costs a line on disk for each.
    pub fn audit_log(mut self, log: bool) -> Self {
        self.audit_log = log;
        self
    }

    /// With `false`, the server refuses streaming lists even if its etcd could serve them. On by default.
    pub fn streaming_lists(mut self, allow: bool) -> Self {
        self.streaming_lists = allow;
        self
    }

    /// Adds an argument for kube-apiserver, after the kit's own. Paths in it must be absolute.
    pub fn apiserver_arg(mut self, arg: impl Into<String>) -> Self {
        self.apiserver_args.push(arg.into());
        self
    }

    /// Adds an argument for kube-controller-manager, after the kit's own. Paths in it must be absolute.
    pub fn controller_manager_arg(mut self, arg: impl Into<String>) -> Self {
        self.controller_manager_args.push(arg.into());
        self
    }

    /// Calls `report` before each step that may take long.
    pub fn on_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.on_progress = Box::new(report);
        self
    }

    /// Starts the programs and waits until they serve. Dropping the future stops them.
    pub async fn start(self) -> Result<ControlPlane, Error> {
        Box::pin(ControlPlane::start(self)).await
    }

    /// Whether we can wait for what the built-in controllers make.
    pub(super) fn runs_every_controller(&self) -> bool {
        self.controller_manager
            && !self.controller_manager_args.iter().any(|arg| arg.starts_with("--controllers"))
    }

    /// Paths here and below are relative to the folder `etcd`, where all three programs run.
    pub(super) fn etcd_args(&self) -> Vec<String> {
        let [client, peer] = ETCD_SOCKETS;
        let mut args = vec![
            format!("--listen-client-urls=unix://{client}"),
            format!("--advertise-client-urls=unix://{client}"),
            format!("--listen-peer-urls=unix://{peer}"),
            format!("--initial-advertise-peer-urls=unix://{peer}"),
            format!("--initial-cluster=default=unix://{peer}"),
            "--data-dir=data".into(),
            "--enable-grpc-gateway=false".into(),
            // A lone member still waits out an election before it serves.
            "--heartbeat-interval=20".into(),
            "--election-timeout=200".into(),
        ];
        args.extend(self.dir.is_none().then(|| "--unsafe-no-fsync".into()));
        args
    }

    pub(super) fn apiserver_args(&self, port: u16) -> Vec<String> {
        let mut args = vec![
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.1.0.0/16",
            "--authorization-mode=RBAC",
            "--enable-bootstrap-token-auth",
            "--allow-privileged=true",
            "--client-ca-file=../pki/ca.crt",
            "--tls-cert-file=../pki/apiserver.crt",
            "--tls-private-key-file=../pki/apiserver.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=../pki/service-accounts.crt",
            "--service-account-signing-key-file=../pki/service-accounts.key",
            "--shutdown-watch-termination-grace-period=1s",
        ];
        if !self.controller_manager {
            args.push("--disable-admission-plugins=ServiceAccount");
        }
        if !self.streaming_lists {
            args.push("--feature-gates=WatchList=false");
        }
        if self.audit_log {
            args.extend([
                "--audit-policy-file=audit-policy.yaml",
                "--audit-log-path=../logs/audit.log",
                "--audit-log-maxsize=1024",
            ]);
        }
        let located = [format!("--secure-port={port}"), format!("--etcd-servers=unix://{}", ETCD_SOCKETS[0])];
        args.into_iter().map(String::from).chain(located).chain(self.apiserver_args.clone()).collect()
    }

    pub(super) fn controller_manager_args(&self) -> Vec<String> {
        let args = [
            "--kubeconfig=../pki/controller-manager.kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--root-ca-file=../pki/ca.crt",
            "--service-account-private-key-file=../pki/service-accounts.key",
            "--cluster-signing-cert-file=../pki/ca.crt",
            "--cluster-signing-key-file=../pki/ca.key",
            // The default is under /usr, and is made at start.
            "--flex-volume-plugin-dir=volume-plugins",
            // At the default of 20 a second, tests that share a plane wait for each other's namespaces.
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ];
        args.into_iter().map(String::from).chain(self.controller_manager_args.clone()).collect()
    }
}
