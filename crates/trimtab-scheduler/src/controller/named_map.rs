//! One ConfigMap, watched by its name, which is all that the scheduler's role allows.

use k8s_openapi::api::core::v1::ConfigMap;
use trimtab::{Cluster, Informer, Key, Result};

#[derive(Clone)]
pub struct NamedMap {
    pub key: Key,
    pub informer: Informer<ConfigMap>,
}

impl NamedMap {
    pub fn watch(cluster: &Cluster, namespace: &str, name: &str) -> Result<Self> {
        let informer =
            cluster.select::<ConfigMap>().namespace(namespace).field("metadata.name", name).informer()?;
        Ok(Self { key: Key::new(namespace, name), informer })
    }

    /// As the cache has it now.
    pub fn peek(&self) -> Result<Option<ConfigMap>> {
        self.informer.peek(&self.key)?.map(|it| it.decode()).transpose()
    }

    /// The same, once the cache has synced and shows our own writes.
    pub async fn get(&self) -> Result<Option<ConfigMap>> {
        self.informer.get(&self.key).await
    }

    /// The map with no data. Applying creates it under a role that names it, which a plain create cannot.
    pub fn empty(&self) -> ConfigMap {
        ConfigMap { metadata: self.key.to_metadata(), ..ConfigMap::default() }
    }
}
