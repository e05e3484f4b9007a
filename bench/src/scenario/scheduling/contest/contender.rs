//! The three schedulers: what each needs in the cluster, how it is told of a group, and how it is started.

use std::{fs, path::Path, process::Stdio};

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use super::groups::{Group, LEVEL, Policy};
use crate::{
    contestant::Contestant,
    programs::Programs,
    scenario::scheduling::{KUBE_SCHEDULER, TRIMTAB, objects, raise_rate_limit, trimtab_addresses},
    server::{GANG_GATES, Server},
};

const VOLCANO_API: &str = "scheduling.volcano.sh/v1beta1";
/// In a folder of its own, since Volcano watches that folder for changes.
const VOLCANO_CONFIG: &str = "volcano/scheduler.json";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Trimtab,
    KubeScheduler,
    Volcano,
}

impl Contender {
    pub const ALL: [Self; 3] = [Self::Trimtab, Self::KubeScheduler, Self::Volcano];

    pub fn name(self) -> &'static str {
        match self {
            Self::Trimtab => TRIMTAB.name,
            Self::KubeScheduler => KUBE_SCHEDULER.name,
            Self::Volcano => "Volcano",
        }
    }

    pub fn scheduler_name(self) -> &'static str {
        match self {
            Self::Trimtab => "trimtab",
            Self::KubeScheduler => "default-scheduler",
            Self::Volcano => "volcano",
        }
    }

    pub async fn prepare(self, server: &Server, peers: &Path, policy: Policy) -> Result<()> {
        match self {
            Self::Trimtab => raise_rate_limit(server).await,
            Self::KubeScheduler => Ok(()),
            Self::Volcano => prepare_volcano(server, peers, policy).await,
        }
    }

    /// The group's PodGroup. Volcano needs one for plain pods too, which its controller would otherwise make.
    pub fn pod_group(self, group: &Group) -> Option<Value> {
        let (api, spec) = match (self, group.policy) {
            (Self::Volcano, policy) => {
                let members = if policy == Policy::Singly { 1 } else { group.size };
                let mut spec = json!({"queue": "default", "minMember": members});
                if policy == Policy::GangInOneDomain {
                    spec["networkTopology"] = json!({"mode": "hard", "highestTierAllowed": 1});
                }
                (VOLCANO_API, spec)
            }
            (_, Policy::Singly) => return None,
            (_, policy) => {
                let mut spec = json!({"schedulingPolicy": {"gang": {"minCount": group.size}}});
                if policy == Policy::GangInOneDomain {
                    spec["schedulingConstraints"] = json!({"topology": [{"key": LEVEL}]});
                }
                ("scheduling.k8s.io/v1beta1", spec)
            }
        };
        let metadata = json!({"namespace": group.namespace(), "name": group.name()});
        Some(json!({"apiVersion": api, "kind": "PodGroup", "metadata": metadata, "spec": spec}))
    }

    pub fn pod(self, group: &Group, member: usize) -> Value {
        let mut pod = group.pod(member);
        pod["spec"]["schedulerName"] = self.scheduler_name().into();
        if self == Self::Volcano {
            pod["metadata"]["annotations"] = json!({"scheduling.k8s.io/group-name": group.name()});
        } else if group.policy != Policy::Singly {
            pod["spec"]["schedulingGroup"] = json!({"podGroupName": group.name()});
        }
        pod
    }

    pub fn start(self, server: &Server, programs: &Programs, peers: &Path) -> Result<Contestant> {
        let mut command = Command::new(match self {
            Self::Trimtab => programs.path(TRIMTAB.program),
            Self::KubeScheduler => peers.join("bin/kube-scheduler"),
            Self::Volcano => peers.join("bin/volcano"),
        });
        command.env_clear().stdin(Stdio::null()).stdout(Stdio::null());
        match self {
            Self::Trimtab => command.args(TRIMTAB.arguments).args(trimtab_addresses()?),
            Self::KubeScheduler => command.args(KUBE_SCHEDULER.arguments).arg(GANG_GATES),
            Self::Volcano => command
                .args(["--leader-elect=false", "--kube-api-qps=5000", "--kube-api-burst=5000"])
                .arg("--scheduler-conf")
                .arg(server.plane.dir().join(VOLCANO_CONFIG))
                .env("DEBUG_SOCKET_DIR", server.plane.dir()),
        };
        Contestant::spawn(self.name(), command.arg("--kubeconfig").arg(&server.kubeconfig))
    }
}

/// Does what Volcano's installer and its controllers would. Its plug-ins are only those that the scenario needs.
async fn prepare_volcano(server: &Server, peers: &Path, policy: Policy) -> Result<()> {
    let crds = peers.join("modules/volcano/config/crd/volcano/bases");
    for file in fs::read_dir(&crds).with_context(|| format!("list {}", crds.display()))? {
        server.plane.install_crd(serde_saphyr::from_str(&fs::read_to_string(file?.path())?)?).await;
    }

    let queues = format!("/apis/{VOLCANO_API}/queues");
    for name in ["root", "default"] {
        let queue = json!({"apiVersion": VOLCANO_API, "kind": "Queue", "metadata": {"name": name}, "spec": {"weight": 1}});
        server.write(Method::POST, &queues, &queue).await?;
        server
            .write(Method::PATCH, &format!("{queues}/{name}/status"), &json!({"status": {"state": "Open"}}))
            .await?;
    }

    let mut plugins = vec!["gang", "predicates", "proportion", "nodeorder"];
    if policy == Policy::GangInOneDomain {
        plugins.push("network-topology-aware");
        for zone in (0..objects::ZONES).map(objects::zone) {
            let members =
                json!([{"type": "Node", "selector": {"labelMatch": {"matchLabels": {LEVEL: zone}}}}]);
            let domain = json!({
                "apiVersion": "topology.volcano.sh/v1alpha1", "kind": "HyperNode",
                "metadata": {"name": zone}, "spec": {"tier": 1, "members": members},
            });
            server.write(Method::POST, "/apis/topology.volcano.sh/v1alpha1/hypernodes", &domain).await?;
        }
    }
    let plugins: Vec<_> = plugins.into_iter().map(|name| json!({"name": name})).collect();
    let config = json!({"actions": "enqueue, allocate", "tiers": [{"plugins": plugins}]});
    fs::create_dir(server.plane.dir().join("volcano"))?;
    Ok(fs::write(server.plane.dir().join(VOLCANO_CONFIG), config.to_string())?)
}
