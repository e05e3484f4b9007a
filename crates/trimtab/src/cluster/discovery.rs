//! Asking the server what it serves: its resources and their definitions.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList},
};
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta, PartialObjectMeta};

use super::Cluster;
use crate::{Error, ErrorKind, Key, ResourceType, Result};

impl Cluster {
    /// Finds a resource by group (empty for core) and plural, at its preferred version. Only that group is queried, so
    /// a broken aggregated API does not affect it.
    pub async fn discover(&self, group: &str, plural: &str) -> Result<Option<ResourceType>> {
        let operation = || format!("discover {plural} of group {group:?} in cluster {}", self.name());
        self.find(group, plural).await.map_err(|kind| Error::new(operation(), kind))
    }

    /// Every resource that the server serves, at each version, with its singular and short names. The core group comes
    /// first, and within a group the preferred version.
    pub async fn discover_all(&self) -> Result<Vec<(ResourceType, Vec<String>)>> {
        let (client, limit) = (self.client(), self.api().settings().request_timeout);
        let both = async {
            tokio::try_join!(client.list_core_api_versions_aggregated(), client.list_api_groups_aggregated())
        };
        let failed = |kind| Error::new(format!("discover the resources of cluster {}", self.name()), kind);
        let (core, named) = match tokio::time::timeout(limit, both).await {
            Ok(Ok(lists)) => lists,
            Ok(Err(kube::Error::Api(status))) => return Err(failed(ErrorKind::Api(status))),
            Ok(Err(error)) => return Err(failed(ErrorKind::Transport(error.into()))),
            Err(_) => return Err(failed(ErrorKind::Timeout(limit))),
        };
        let mut all = Vec::new();
        for group in core.items.into_iter().chain(named.items) {
            let name = group.metadata.and_then(|it| it.name).unwrap_or_default();
            for served in group.versions {
                let version = served.version.unwrap_or_default();
                all.extend(served.resources.into_iter().filter_map(|it| {
                    let kind = GroupVersionKind::gvk(&name, &version, &it.response_kind?.kind?);
                    let api = ApiResource::from_gvk_with_plural(&kind, &it.resource?);
                    let resource = ResourceType::new(api, it.scope.as_deref() == Some("Namespaced"));
                    Some((resource, it.singular_resource.into_iter().chain(it.short_names).collect()))
                }));
            }
        }
        Ok(all)
    }

    /// The metadata of the CRD that defines a resource, read from the server. `None` if no CRD does.
    pub async fn definition_of(&self, resource: &ResourceType) -> Result<Option<ObjectMeta>> {
        let definitions = self.select::<PartialObjectMeta<CustomResourceDefinition>>();
        Ok(definitions.get(&Key::cluster_scoped(resource.name())).await?.map(|it| it.metadata))
    }

    async fn find(&self, group: &str, plural: &str) -> Result<Option<ResourceType>, ErrorKind> {
        let versions = if group.is_empty() {
            vec!["v1".to_owned()]
        } else {
            let Some(found) = self.api().document::<APIGroup>(&["apis", group]).await? else {
                return Ok(None);
            };
            found.preferred_version.into_iter().chain(found.versions).map(|it| it.version).collect()
        };
        for version in versions {
            let path: &[&str] =
                if group.is_empty() { &["api", &version] } else { &["apis", group, &version] };
            let served = self.api().document::<APIResourceList>(path).await?.unwrap_or_default();
            if let Some(found) = served.resources.iter().find(|resource| resource.name == plural) {
                let kind = GroupVersionKind::gvk(group, &version, &found.kind);
                return Ok(Some(ResourceType::new(
                    ApiResource::from_gvk_with_plural(&kind, plural),
                    found.namespaced,
                )));
            }
        }
        Ok(None)
    }
}
