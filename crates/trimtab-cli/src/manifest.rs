//! Objects of any kind that we apply or print: those of an installation, and of the demo.

use std::{fmt, time::Duration};

use anyhow::{Context, Result};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde::Serialize;
use tokio::time::Instant;
use trimtab::{Cluster, Key, ResourceType};
use trimtab_scheduler::api::OpportunisticResource;

/// How long the cluster may take to act on what we applied. It allows for a machine that is very busy.
const SETTLE_LIMIT: Duration = Duration::from_secs(90);

pub struct Manifest {
    pub resource: ResourceType,
    pub key: Key,
    pub object: DynamicObject,
}

impl Manifest {
    /// A foreign kind's plural must be the regular one, and a namespaced object must name its namespace.
    pub fn new(object: &impl Serialize) -> Result<Self> {
        let object: DynamicObject = serde_json::from_value(serde_json::to_value(object)?)?;
        let kind = GroupVersionKind::try_from(object.types.as_ref().context("an object has no kind")?)?;
        let key = Key::of(&object);
        let irregular =
            Some(ResourceType::of::<OpportunisticResource>()).filter(|it| it.api().kind == kind.kind);
        let regular = || ResourceType::new(ApiResource::from_gvk(&kind), key.namespace().is_some());
        Ok(Self { resource: irregular.unwrap_or_else(regular), key, object })
    }

    pub fn parse_all(yaml: &str) -> Result<Vec<Self>> {
        serde_saphyr::from_multiple::<serde_json::Value>(yaml)?.iter().map(Self::new).collect()
    }

    pub fn kind(&self) -> &str {
        &self.resource.api().kind
    }

    pub async fn apply(&self, cluster: &Cluster) -> trimtab::Result<()> {
        cluster.writer_without_lease().of_dynamic(self.resource.clone()).apply(&self.object).await.map(drop)
    }

    /// Whether it is stored with these very fields, its metadata aside.
    pub async fn is_in_place(&self, cluster: &Cluster) -> trimtab::Result<bool> {
        let mut fields = self.object.data.as_object().into_iter().flatten();
        Ok(self.stored(cluster).await?.is_some_and(|stored| fields.all(|(name, it)| stored[name] == *it)))
    }

    /// The object as it is stored, if it is.
    pub async fn stored(&self, cluster: &Cluster) -> trimtab::Result<Option<serde_json::Value>> {
        cluster.select_dynamic(self.resource.clone()).view().get(&self.key).await
    }
}

/// As kubectl names it.
impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let api = self.resource.api();
        let dot = if api.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}/{}", api.kind.to_lowercase(), api.group, self.key.name())
    }
}

/// Repeats `attempt` until it succeeds, or fails with its last error.
pub async fn settle(what: &str, attempt: impl AsyncFn() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + SETTLE_LIMIT;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(50)).await,
            outcome => return outcome.with_context(|| format!("waited {SETTLE_LIMIT:?} for {what}")),
        }
    }
}
