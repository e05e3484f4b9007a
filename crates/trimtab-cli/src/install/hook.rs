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
/// belong to the program that it replaces.
pub async fn uninstall(cluster: &Cluster, namespace: &str, components: &[Component<'_>]) -> Result<()> {
    let writer = cluster.writer_without_lease();
    let marker = |it: Component| Key::new(namespace, &format!("{}-installed", it.descriptor().full_name()));
    let label = |it: Component| format!("runs.trimtab.dev/{}", it.descriptor().name);

    let mut found = Vec::new();
    for &component in components {
        let (name, needs_marker) = (component.descriptor().name, !component.descriptor().leaves_nothing);
        if needs_marker && cluster.select::<ConfigMap>().get(&marker(component)).await?.is_none() {
            terminal::note(&format!("the chart has left nothing of {name}"));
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
        let name = component.descriptor().name;
        terminal::note(&format!("waiting for the pods of {name} to stop"));
        // A standby holds no Lease, and would register the webhooks again.
        settle(&format!("the pods of {name} to stop"), async || {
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
        let done = component.uninstall(cluster, namespace).await;
        terminal::note(done.with_context(|| format!("cannot remove {}", component.descriptor().name))?);
        writer.of::<ConfigMap>().delete(&marker(component)).await?;
    }
    Ok(())
}
