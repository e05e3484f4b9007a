//! What `uninstall` does as a hook of the Helm chart, whose markers and labels it reads.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::{ResourceExt, api::Patch};
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::{Cluster, Key};

use crate::{components::Component, manifest::settle, terminal};

/// Stops and uninstalls those of `components` that the chart has run. The webhooks and finalizers of any other may
/// belong to the program that it stands in for.
pub async fn uninstall(cluster: &Cluster, namespace: &str, components: &[Component]) -> Result<()> {
    let writer = cluster.writer_without_lease();
    let marker = |it: Component| Key::new(namespace, &format!("{}-installed", it.full_name()));
    let label = |it: Component| format!("runs.trimtab.dev/{it}");

    let mut found = Vec::new();
    for &component in components {
        // The agent is only stopped, so it needs no marker.
        let needs_marker = component != Component::FleetAgent;
        if needs_marker && cluster.select::<ConfigMap>().get(&marker(component)).await?.is_none() {
            terminal::note(&format!("the chart has left nothing of {component}"));
            continue;
        }
        found.push(component);
        let scale = writer.of::<Deployment>().subresource("scale").view::<IgnoredAny>();
        for it in cluster.select::<Deployment>().namespace(namespace).labels(&label(component)).list().await?
        {
            scale.patch(it.key(), &Patch::Merge(json!({ "spec": { "replicas": 0 } }))).await?;
        }
    }
    for &component in &found {
        terminal::note(&format!("waiting for the pods of {component} to stop"));
        // A standby holds no Lease, and would register the webhooks again.
        settle(&format!("the pods of {component} to stop"), async || {
            let pods = cluster.select::<Pod>().namespace(namespace).labels(&label(component));
            let pods = pods.field_not("status.phase", "Failed").field_not("status.phase", "Succeeded");
            match pods.list().await?.decode()?.first() {
                Some(pod) => {
                    bail!("{} is still there; if its node is lost, delete it by force", pod.name_any())
                }
                None => Ok(()),
            }
        })
        .await?;
    }
    // Only once all have stopped: an agent would put back the finalizers that its hub has lost.
    for component in found {
        super::remove(cluster, namespace, component)
            .await
            .with_context(|| format!("cannot remove {component}"))?;
        writer.of::<ConfigMap>().delete(&marker(component)).await?;
    }
    Ok(())
}
