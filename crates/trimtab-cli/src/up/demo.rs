//! The demo tree, and the commands that show it.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use trimtab::Cluster;

use super::folder::COMMANDS;
use crate::{
    manifest::{Manifest, settle},
    terminal::{
        progress::Steps,
        text::{Columns, shell_word},
    },
};

const MANIFESTS: &str = include_str!("../../../../examples/tenancy/demo.yaml");
/// The file that says that a folder has had the demo, which is then the user's to change or delete.
const LOADED: &str = "trimtab-demo";

const TOUR: [&str; 9] = [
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
const BARE: [&str; 2] = ["  kubectl get nodes", "  kubectl hns tree -A"];

/// Loads the demo unless this folder has had it, and tells whether its root is there.
pub async fn load_once(cluster: &Cluster, dir: &Path, steps: &Steps) -> Result<bool> {
    let (manifests, marker) = (Manifest::parse_all(MANIFESTS)?, dir.join(LOADED));
    if marker.exists() {
        return Ok(manifests.first().context("it is empty")?.stored(cluster).await?.is_some());
    }
    steps.begin("loading the demo");
    for manifest in &manifests {
        // Subnamespaces, their service accounts and their quotas appear a moment after their anchors.
        settle(&manifest.to_string(), async || Ok(manifest.apply(cluster).await?)).await?;
    }
    for manifest in &manifests {
        settle(&manifest.to_string(), async || {
            let status = manifest.stored(cluster).await?.unwrap_or_default()["status"].take();
            let is_settled = match (manifest.kind(), manifest.key.namespace()) {
                ("SubnamespaceAnchor", _) => status["status"] == "Ok",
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
    fs::write(&marker, "").with_context(|| format!("cannot write {}", marker.display()))?;
    Ok(true)
}

/// What `up` prints once it is ready. The indented lines can be pasted into a shell.
pub fn welcome(headline: String, places: &[(&str, String)], dir: &Path, has_demo: bool) -> Vec<String> {
    let word = |name| shell_word(&dir.join(name).to_string_lossy());
    let mut lines = vec![headline];
    lines.extend(
        Columns::with_gap(2).lines(places.iter().map(|(name, place)| [format!("{name}:"), place.clone()])),
    );
    lines.extend(["", "In another terminal:", ""].map(String::from));
    lines.push(format!("  export KUBECONFIG={}", word("kubeconfig")));
    lines.push(format!("  export PATH={}:\"$PATH\"", word(COMMANDS)));
    lines.push(String::new());
    lines.extend(if has_demo { &TOUR[..] } else { &BARE }.iter().map(|&line| line.to_owned()));
    lines.extend(
        ["", "Ctrl-C stops the cluster, and the next `trimtab up` carries on from its state."]
            .map(String::from),
    );
    lines
}
