//! Asking the server what it serves: its version, its resources and their definitions.

use std::{sync::atomic::Ordering, time::Duration};

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList},
};
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta, PartialObjectMeta};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::time::Instant;

use super::{
    Cluster,
    request::{Call, JSON},
};
use crate::{Error, ErrorKind, Key, ResourceType, Result, resource::join_path};

/// How long the server's version is trusted. An upgrade within it shows as an unknown field.
const VERSION_LIFETIME: Duration = Duration::from_mins(5);

impl Cluster {
    /// Finds a resource by its group (empty for the core group) and plural, at the most preferred
    /// version that serves it. Only that group is asked, so a broken aggregated API harms no other.
    pub async fn discover(&self, group: &str, plural: &str) -> Result<Option<ResourceType>> {
        let operation = || format!("discover {plural} of group {group:?} in cluster {}", self.name());
        self.find(group, plural).await.map_err(|kind| Error::new(operation(), kind))
    }

    /// Every resource that the server serves, at each version, with its singular and short names. The core group comes
    /// first, and within a group the preferred version.
    pub async fn discover_all(&self) -> Result<Vec<(ResourceType, Vec<String>)>> {
        let (client, limit) = (self.client(), self.settings().request_timeout);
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

    /// Whether the API server itself answers, and not a proxy that has lost its route to it.
    pub(crate) async fn is_reached(&self) -> bool {
        match self.document::<IgnoredAny>(&["version"]).await {
            Ok(found) => found.is_some(),
            Err(error) => error.status().is_some_and(|status| status.code == 403),
        }
    }

    async fn find(&self, group: &str, plural: &str) -> Result<Option<ResourceType>, ErrorKind> {
        let versions = if group.is_empty() {
            vec!["v1".to_owned()]
        } else {
            let Some(found) = self.document::<APIGroup>(&["apis", group]).await? else { return Ok(None) };
            found.preferred_version.into_iter().chain(found.versions).map(|it| it.version).collect()
        };
        for version in versions {
            let path: &[&str] =
                if group.is_empty() { &["api", &version] } else { &["apis", group, &version] };
            let served = self.document::<APIResourceList>(path).await?.unwrap_or_default();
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

    /// Whether the schema table covers this server's release, so that protobuf loses nothing.
    pub(crate) async fn speaks_protobuf(&self) -> Result<bool, ErrorKind> {
        #[derive(Deserialize)]
        struct Version {
            minor: String,
        }

        if !self.settings().protobuf {
            return Ok(false);
        }
        // Informers start together; holding the lock makes them share one request.
        let mut asked = self.0.minor_asked.lock().await;
        if asked.is_none_or(|time| time.elapsed() >= VERSION_LIFETIME) {
            let version = match self.document::<Version>(&["version"]).await {
                Err(error) if error.status().is_some_and(|status| status.code == 403) => None,
                other => other?,
            };
            // Providers add a suffix, as in "34+".
            let minor =
                version.and_then(|it| it.minor.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().ok());
            self.0.minor.store(minor.unwrap_or(u32::MAX), Ordering::Relaxed);
            *asked = Some(Instant::now());
        }
        Ok(self.minor() <= trimtab_wire::NEWEST_MINOR)
    }

    /// The server's minor version as last learned. Releases differ in which empty fields they spell out.
    pub(crate) fn minor(&self) -> u32 {
        self.0.minor.load(Ordering::Relaxed)
    }

    async fn document<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>, ErrorKind> {
        match self.send(&Call::get(join_path(path.iter().copied())?, JSON)).await {
            Ok((_, body)) => {
                serde_json::from_slice(&body).map(Some).map_err(|error| ErrorKind::Decode(error.into()))
            }
            Err(error) if error.status().is_some_and(|status| status.code == 404) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
