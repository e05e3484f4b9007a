//! Configures and starts the node's programs. Paths are relative to the run's folder, where they all run.
//!
//! There is no kube-scheduler, so that a test of ours cannot pass by its work.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use anyhow::{Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use super::{
    folders::Folders,
    images,
    isolate::{ADDRESS, API_SERVICE, POD_RANGE, SERVICE_RANGE},
    supervisor::Supervisor,
};
use crate::command::{link, make_folder, output, read, words, write};

const FILES: [(&str, &str); 4] = [
    ("containerd.toml", include_str!("config/containerd.toml")),
    ("cni/pods.conflist", include_str!("config/pods.conflist")),
    ("kubelet.yaml", include_str!("config/kubelet.yaml")),
    ("Corefile", include_str!("config/Corefile")),
];

/// Fills the first folder of the node's `PATH`.
pub fn link_programs(folders: &Folders, xtask: &Path, trimtab: &Path) -> Result<()> {
    let bin = folders.bin();
    make_folder(&bin)?;
    // Debian leaves these names to a script that unpacking does not run.
    for family in ["iptables", "ip6tables"] {
        for action in ["", "-save", "-restore"] {
            link(bin.join(format!("{family}{action}")), folders.debian().join("usr/sbin/xtables-nft-multi"))?;
        }
    }
    link(bin.join("trimtab"), trimtab)?;
    link(bin.join("xtask"), xtask)?;
    write(bin.join("node-image"), "#!/bin/sh\nexec xtask step image \"$@\"\n")?;
    Ok(fs::set_permissions(bin.join("node-image"), fs::Permissions::from_mode(0o755))?)
}

pub fn start(folders: &Folders, supervisor: &mut Supervisor) -> Result<()> {
    write_configuration(folders)?;
    write_credentials(folders)?;
    supervisor
        .start("etcd --data-dir etcd --unsafe-no-fsync --heartbeat-interval 20 --election-timeout 200")?;
    supervisor.start("containerd --config containerd.toml")?;
    supervisor.start(&format!(
        "kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address {ADDRESS} \
         --service-cluster-ip-range {SERVICE_RANGE} --tls-cert-file api.crt --tls-private-key-file api.key \
         --token-auth-file tokens.csv --authorization-mode RBAC \
         --kubelet-preferred-address-types InternalIP \
         --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
         --service-account-issuer https://kubernetes.default.svc"
    ))?;
    supervisor.wait_for("containerd", || output(&mut words("ctr version")))?;
    for name in images::AT_START {
        images::import(folders, name)?;
    }
    supervisor.wait_for("kube-apiserver", || kubectl("get --raw /readyz"))?;

    // As in most clusters, each controller has an account of its own, which the scheduler's webhooks trust.
    // The default folder for volume plug-ins is under /usr, and is made at start.
    supervisor.start(
        "kube-controller-manager --kubeconfig kubeconfig --secure-port 0 --leader-elect=false \
         --root-ca-file ca.crt --service-account-private-key-file accounts.key \
         --use-service-account-credentials \
         --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins --kube-api-qps 500 --kube-api-burst 1000",
    )?;
    supervisor
        .start(&format!("kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip {ADDRESS}"))?;
    supervisor.start("coredns -conf Corefile")?;
    supervisor.wait_for("kubelet", || kubectl("wait nodes --all --for condition=Ready --timeout 0"))?;
    // The size of the conntrack table is the whole kernel's, and a lower OOM score needs CAP_SYS_RESOURCE.
    supervisor.start(&format!(
        "kube-proxy --kubeconfig kubeconfig --proxy-mode iptables --cluster-cidr {POD_RANGE} \
         --conntrack-max-per-core 0 --oom-score-adj 0"
    ))?;
    supervisor.wait_for("kube-controller-manager", || {
        let taints = kubectl("get nodes --output jsonpath={..taints}")?;
        ensure!(taints.is_empty(), "the node has the taints {taints}");
        kubectl("get serviceaccount/default configmap/kube-root-ca.crt")
    })?;
    supervisor
        .wait_for("kube-proxy", || kubectl(&format!("--server https://{API_SERVICE} get --raw /readyz")))?;
    let lookup = ["nslookup", "-type=a", "kubernetes.default.svc.cluster.local"];
    supervisor.wait_for("coredns", || output(Command::new(folders.busybox()).args(lookup)))
}

fn kubectl(arguments: &str) -> Result<String> {
    output(&mut words(&format!("kubectl --request-timeout 1s {arguments}")))
}

fn write_configuration(folders: &Folders) -> Result<()> {
    let values = [
        ("@ADDRESS@", ADDRESS),
        ("@POD_RANGE@", POD_RANGE),
        ("@SERVICE_RANGE@", SERVICE_RANGE),
        ("@PAUSE@", &images::reference("pause")),
        ("@CNI_PLUGINS@", &json!(folders.debian().join("usr/lib/cni").to_string_lossy()).to_string()),
        ("@CNI_CONFIG@", &json!(folders.run().join("cni").to_string_lossy()).to_string()),
    ];
    make_folder("cni")?;
    for (path, template) in FILES {
        write(
            path,
            values.iter().fold(template.to_owned(), |text, (name, value)| text.replace(name, value)),
        )?;
    }
    Ok(())
}

/// A CA, the API server's certificate, and the administrator's token, which the node's programs share.
fn write_credentials(folders: &Folders) -> Result<()> {
    let named = |name: &str, hosts: &[&str]| -> Result<_> {
        let mut params = CertificateParams::new(hosts.iter().copied().map(String::from).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, name);
        Ok(params)
    };
    let mut authority = named("trimtab-real-node", &[])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    write("ca.crt", authority.pem())?;

    let hosts = ["127.0.0.1", ADDRESS, API_SERVICE, "kubernetes.default", "kubernetes.default.svc"];
    let key = KeyPair::generate()?;
    write("api.crt", named("kube-apiserver", &hosts)?.signed_by(&key, &authority)?.pem())?;
    write("api.key", key.serialize_pem())?;
    // Not a certificate, since Java's Kubernetes client cannot read an elliptic-curve key by itself.
    let token = read("/proc/sys/kernel/random/uuid")?.trim().to_owned();
    write("tokens.csv", format!("{token},admin,admin,system:masters\n"))?;
    let accounts = KeyPair::generate()?;
    // The API server reads the public half from the same file.
    write("accounts.key", accounts.serialize_pem() + &accounts.public_key_pem())?;

    let file = |name| folders.run().join(name).to_string_lossy().into_owned();
    let cluster = json!({"server": "https://127.0.0.1:6443", "certificate-authority": file("ca.crt")});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "node", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "node", "context": {"cluster": "node", "user": "admin"}}],
        "current-context": "node",
    });
    write(folders.kubeconfig(), format!("{kubeconfig:#}\n"))
}
