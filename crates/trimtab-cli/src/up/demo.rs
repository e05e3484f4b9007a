//! The demos, and the commands that show them.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use kube::{CustomResourceExt, Resource};
use trimtab::Cluster;
use trimtab_scheduler::api::OpportunisticResource;

use super::folder::COMMANDS;
use crate::{
    components::{Component, names},
    install,
    manifest::{Manifest, settle},
    terminal::{
        progress::Steps,
        text::{Columns, shell_word},
    },
};

/// The pod and the Jobs for which there is no room.
const WAITING: [&str; 3] = ["train-3", "sequel", "finetune"];

pub struct Demo {
    subject: &'static str,
    /// Its first object is its namespace.
    yaml: &'static str,
    /// A file that says that a folder has had the demo, which is then the user's to change or delete.
    marker: &'static str,
    tour: &'static [&'static str],
}

pub const TREE: Demo = Demo {
    subject: "tenancy",
    yaml: include_str!("../../demo/tree.yaml"),
    marker: "trimtab-demo",
    tour: &[
        "The demo's namespaces, and how much of its quotas each uses:",
        "  kubectl hns tree acme",
        "  kubectl hns hrq --tree -n acme",
        "",
        "vision has room of its own, but its grandparent acme is full, so this pod is refused:",
        "  kubectl run one-more -n vision --image=busybox",
        "",
        "The pods that fill it. Delete one, and the same pod is admitted:",
        "  kubectl hns get pods -n acme",
    ],
};
pub const QUEUES: Demo = Demo {
    subject: "the queue file",
    yaml: include_str!("../../demo/queues.yaml"),
    marker: "trimtab-demo-scheduler",
    tour: &[
        "The queue root.batch.training may use 2 CPUs, so the third of its pods waits, and says why:",
        "  kubectl get pods -n batch -L queue -o wide",
        "  trimtab why pod/train-3 -n batch",
        "",
        "Delete train-1, or raise that queue's max in this ConfigMap, and it runs:",
        "  kubectl get configmap yunikorn-configs -n trimtab-system -o yaml",
    ],
};
pub const TENANTS: Demo = Demo {
    subject: "tenants as queues",
    yaml: include_str!("../../demo/tenants.yaml"),
    marker: "trimtab-demo-tenants",
    tour: &[
        "Three teams share the 12 CPUs of studio. The gang film runs, sequel waits whole, and thumbnails borrows idle CPUs:",
        "  kubectl get pods -A -l 'applicationId in (site,film,reports,sequel,thumbnails)'",
        "  trimtab why -n render pod/$(kubectl get pods -n render -l applicationId=sequel -o jsonpath='{.items[0].metadata.name}')",
        "",
        "Give the studio more, and all that waits starts:",
        "  kubectl annotate hrq studio -n studio trimtab.dev/queue-max=cpu=20 --overwrite",
    ],
};
pub const GPUS: Demo = Demo {
    subject: "gangs on GPUs",
    yaml: include_str!("../../demo/gpus.yaml"),
    marker: "trimtab-demo-gpus",
    tour: &[
        "pretrain has three of the four GPU nodes for up to two hours. The gang finetune needs a whole rack, and is told when it should start:",
        "  kubectl get pods -n lab -o wide",
        r#"  kubectl get pods -n lab -l job-name=finetune -o 'custom-columns=WHY:.status.conditions[?(@.type=="PodScheduled")].message'"#,
        "",
        "End pretrain early, and finetune starts:",
        "  kubectl delete job pretrain -n lab",
    ],
};

impl Demo {
    /// Whether the folder has had it.
    pub fn was_loaded(&self, dir: &Path) -> bool {
        dir.join(self.marker).exists()
    }

    /// Whether it is too late to load it.
    pub async fn is_users(&self, cluster: &Cluster, config_namespace: &str, dir: &Path) -> Result<bool> {
        let mut is_users = self.was_loaded(dir);
        for queues in self.manifests(config_namespace)?.iter().filter(|it| it.kind() == "ConfigMap") {
            // Queues that the user configured, in a run without the demo, stay as they are.
            is_users |= queues.stored(cluster).await?.is_some();
        }
        Ok(is_users)
    }

    fn manifests(&self, config_namespace: &str) -> Result<Vec<Manifest>> {
        Manifest::parse_all(&self.yaml.replace("trimtab-system", &format!("{config_namespace:?}")))
    }

    /// Loads it unless this folder has had it, and gives its tour if its namespace is there.
    pub async fn load_once(
        &self,
        cluster: &Cluster,
        config_namespace: &str,
        dir: &Path,
        steps: &Steps,
    ) -> Result<Vec<String>> {
        let at_home = |text: &str| text.replace("trimtab-system", config_namespace);
        let manifests = self.manifests(config_namespace)?;
        let (namespace, marker) = (manifests.first().context("it is empty")?, dir.join(self.marker));
        if !self.is_users(cluster, config_namespace, dir).await? {
            steps.begin(&format!("loading the demo of {}", self.subject));
            if manifests.iter().any(|it| it.kind() == OpportunisticResource::kind(&())) {
                install::apply(cluster, &[Manifest::new(&OpportunisticResource::crd())?], |_| ()).await?;
            }
            load(cluster, &manifests).await?;
            fs::write(&marker, "").with_context(|| format!("cannot write {}", marker.display()))?;
        }
        let is_there = namespace.stored(cluster).await?.is_some();
        Ok([""].iter().chain(self.tour).filter(|_| is_there).map(|line| at_home(line)).collect())
    }
}

async fn load(cluster: &Cluster, manifests: &[Manifest]) -> Result<()> {
    let is_workload = |it: &Manifest| matches!(it.kind(), "Pod" | "Job");
    for manifest in manifests {
        // Subnamespaces, their service accounts and their quotas appear a moment after their anchors.
        settle(&manifest.to_string(), async || Ok(manifest.apply(cluster).await?)).await?;
        // Each workload is scheduled before the next is created, so the same ones wait every time.
        if is_workload(manifest) {
            await_effect(cluster, manifest).await?;
        } else if manifest.kind() == "HierarchicalResourceQuota" {
            await_limit(cluster, manifest).await?;
        }
    }
    for manifest in manifests.iter().filter(|it| !is_workload(it)) {
        await_effect(cluster, manifest).await?;
    }
    Ok(())
}

/// A new limit is in force once its status shows it.
async fn await_limit(cluster: &Cluster, quota: &Manifest) -> Result<()> {
    settle(&quota.to_string(), async || {
        let object = quota.stored(cluster).await?.unwrap_or_default();
        ensure!(object["status"]["hard"].is_object(), "it is not in force");
        Ok(())
    })
    .await
}

async fn await_effect(cluster: &Cluster, manifest: &Manifest) -> Result<()> {
    settle(&manifest.to_string(), async || {
        let object = manifest.stored(cluster).await?.unwrap_or_default();
        let (status, waits) = (&object["status"], WAITING.contains(&manifest.key.name()));
        let is_settled = match (manifest.kind(), manifest.key.namespace()) {
            ("SubnamespaceAnchor", _) => status["status"] == "Ok",
            ("Pod", _) if waits => status["conditions"][0].is_object(),
            ("Pod", _) => status["phase"] == "Running",
            ("Job", _) => {
                status["active"] == object["spec"]["parallelism"]
                    && (waits || status["ready"].as_i64() > Some(0))
            }
            ("HierarchicalResourceQuota", Some("acme")) => {
                status["used"].is_object() && status["used"] == status["hard"]
            }
            _ => true,
        };
        ensure!(is_settled, "its status is {status}");
        Ok(())
    })
    .await
}

/// What `up` prints once it is ready. The indented lines can be pasted into a shell.
pub fn welcome(
    headline: String,
    places: &[(&str, String)],
    dir: &Path,
    components: &[Component<'_>],
    tours: &[String],
) -> Vec<String> {
    let word = |name| shell_word(&dir.join(name).to_string_lossy());
    let mut lines = vec![headline];
    lines.extend(
        Columns::with_gap(2).lines(places.iter().map(|(name, place)| [format!("{name}:"), place.clone()])),
    );
    lines.extend(["", "In another terminal:", ""].map(String::from));
    lines.push(format!("  export KUBECONFIG={}", word("kubeconfig")));
    lines.push(format!("  export PATH={}:\"$PATH\"", word(COMMANDS)));
    lines.extend_from_slice(tours);
    if tours.is_empty() {
        lines.extend(["", "  kubectl get nodes"].map(String::from));
        lines.extend(
            names(components).contains(&trimtab_api::TENANCY).then(|| "  kubectl hns tree -A".into()),
        );
    }
    lines.extend(
        ["", "Ctrl-C stops the cluster, and the next `trimtab up` resumes from its state."].map(String::from),
    );
    lines
}

#[cfg(test)]
mod stored_tests;
