//! Removes the webhooks that a component registered on an earlier run, and no longer serves.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use serde_json::Value;

use super::registration::is_served_by;
use crate::{Cluster, ResourceType, Result};

/// Removes the admission webhooks of the component with this full name, and tells whether there were any.
///
/// Other webhooks stay, and so do the configurations. With the name of a `configuration`, only those of that name are
/// read, and [`for_webhooks`](crate::rbac::for_webhooks) is permission enough. A replica that still serves the webhooks
/// restores them.
pub async fn unregister(cluster: &Cluster, component: &str, configuration: Option<&str>) -> Result<bool> {
    let mut found_any = false;
    for resource in [
        ResourceType::of::<MutatingWebhookConfiguration>(),
        ResourceType::of::<ValidatingWebhookConfiguration>(),
    ] {
        let mut selection = cluster.select_dynamic(resource.clone());
        if let Some(name) = configuration {
            selection = selection.field("metadata.name", name);
        }
        for stored in selection.view::<Value>().list().await? {
            let mut stored = stored.decode()?;
            let Some(webhooks) = stored.get_mut("webhooks").and_then(Value::as_array_mut) else { continue };
            if webhooks.extract_if(.., |it| is_served_by(it, component)).count() > 0 {
                cluster.writer_without_lease().of_type::<Value>(resource.clone()).replace(&stored).await?;
                tracing::info!(component, %resource, "removed webhooks that are no longer served");
                found_any = true;
            }
        }
    }
    Ok(found_any)
}
