//! Each component's demo, and the commands that show it.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use trimtab::Cluster;

use super::folder::COMMANDS;
use crate::{
    components::Component,
    flags::Home,
    manifest::{Manifest, settle},
    terminal::{
        progress::Steps,
        text::{Columns, shell_word},
    },
};

const TREE: &str = include_str!("../../../../examples/tenancy/demo.yaml");
const QUEUES: &str = include_str!("../../../../examples/scheduler/demo.yaml");
/// The pod of that demo for which its queue has no room.
const WAITING_POD: &str = "train-3";

const TREE_TOUR: [&str; 9] = [
    "The demo's namespaces, and how much of its quotas each uses:",
    "  kubectl hns tree acme",
    "  kubectl hns hrq --tree -n acme",
    "",
    "vision has room of its own, but its grandparent acme is full, so this pod is refused:",
    "  kubectl run one-more -n vision --image=busybox",
    "",
    "The pods that fill it. Delete one, and the same pod is admitted:",
    "  kubectl hns get pods -n acme",
];
const QUEUES_TOUR: [&str; 6] = [
    "The queue root.batch.training may use 2 CPUs, so the third of its pods waits, and says why:",
    "  kubectl get pods -n batch -L queue -o wide",
    "  kubectl get pod train-3 -n batch -o jsonpath='{.status.conditions[0].message}{\"\\n\"}'",
    "",
    "Delete train-1, or raise that queue's max in this ConfigMap, and it runs:",
    "  kubectl get configmap yunikorn-configs -n trimtab-system -o yaml",
];

/// Loads a component's demo unless this folder has had it, and gives its tour if its namespace is there.
pub async fn load_once(
    component: Component,
    cluster: &Cluster,
    home: &Home,
    dir: &Path,
    steps: &Steps,
) -> Result<Vec<String>> {
    // The marker says that a folder has had the demo, which is then the user's to change or delete.
    let (yaml, tour, marker) = match component {
        Component::Tenancy => (TREE, &TREE_TOUR[..], dir.join("trimtab-demo")),
        Component::Scheduler => (QUEUES, &QUEUES_TOUR[..], dir.join("trimtab-demo-scheduler")),
        Component::Flink | Component::FleetHub | Component::FleetAgent => return Ok(Vec::new()),
    };
    let at_home = |text: &str| text.replace("trimtab-system", home.config_namespace());
    let manifests =
        Manifest::parse_all(&yaml.replace("trimtab-system", &format!("{:?}", home.config_namespace())))?;
    let namespace = manifests.first().context("it is empty")?;
    let mut is_users = marker.exists();
    for queues in manifests.iter().filter(|manifest| manifest.kind() == "ConfigMap") {
        // Queues that the user configured, in a run without the demo, stay as they are.
        is_users |= queues.stored(cluster).await?.is_some();
    }
    if !is_users {
        steps.begin(&format!("loading the demo of {component}"));
        load(cluster, &manifests).await?;
        fs::write(&marker, "").with_context(|| format!("cannot write {}", marker.display()))?;
    }
    let is_there = namespace.stored(cluster).await?.is_some();
    Ok([""].iter().chain(tour).filter(|_| is_there).map(|line| at_home(line)).collect())
}

async fn load(cluster: &Cluster, manifests: &[Manifest]) -> Result<()> {
    for manifest in manifests {
        // Subnamespaces, their service accounts and their quotas appear a moment after their anchors.
        settle(&manifest.to_string(), async || Ok(manifest.apply(cluster).await?)).await?;
    }
    for manifest in manifests {
        settle(&manifest.to_string(), async || {
            let status = manifest.stored(cluster).await?.unwrap_or_default()["status"].take();
            let is_settled = match (manifest.kind(), manifest.key.namespace()) {
                ("SubnamespaceAnchor", _) => status["status"] == "Ok",
                ("Pod", _) if manifest.key.name() == WAITING_POD => status["conditions"][0].is_object(),
                ("Pod", _) => status["phase"] == "Running",
                ("HierarchicalResourceQuota", Some("acme")) => {
                    status["used"].is_object() && status["used"] == status["hard"]
                }
                _ => true,
            };
            ensure!(is_settled, "its status is {status}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// What `up` prints once it is ready. The indented lines can be pasted into a shell.
pub fn welcome(
    headline: String,
    places: &[(&str, String)],
    dir: &Path,
    components: &[Component],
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
        lines.extend(components.contains(&Component::Tenancy).then(|| "  kubectl hns tree -A".into()));
    }
    lines.extend(
        ["", "Ctrl-C stops the cluster, and the next `trimtab up` carries on from its state."]
            .map(String::from),
    );
    lines
}
