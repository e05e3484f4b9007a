//! Which resource a request is about, and the path that serves it.

use std::{any::TypeId, collections::BTreeMap, sync::Arc};

use kube::core::{ApiResource, NamespaceResourceScope};
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};

use crate::ErrorKind;

/// A Rust type that stands for one resource: any `k8s-openapi` or `#[derive(CustomResource)]` type.
pub trait Kind:
    kube::Resource<DynamicType = (), Scope: 'static>
    + Clone
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: kube::Resource<DynamicType = (), Scope: 'static>
        + Clone
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// One version of one resource, such as `apps/v1` `deployments`. Cheap to clone.
///
/// It displays as `kubectl` names it: `pods`, `deployments.apps`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{}", self.name())]
pub struct ResourceType(Arc<Parts>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Parts {
    api: ApiResource,
    name: String,
    namespaced: bool,
}

impl ResourceType {
    /// The resource that `K` stands for.
    pub fn of<K: Kind>() -> Self {
        // Every write asks, and making one takes a dozen allocations.
        static KNOWN: RwLock<BTreeMap<TypeId, ResourceType>> = RwLock::new(BTreeMap::new());
        if let Some(known) = KNOWN.read().get(&TypeId::of::<K>()) {
            return known.clone();
        }
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let new = Self::new(ApiResource::erase::<K>(&()), namespaced);
        KNOWN.write().entry(TypeId::of::<K>()).or_insert(new).clone()
    }

    /// A resource known only at run time. [`Cluster::discover`](crate::Cluster::discover) finds one by name.
    pub fn new(api: ApiResource, namespaced: bool) -> Self {
        let name =
            if api.group.is_empty() { api.plural.clone() } else { format!("{}.{}", api.plural, api.group) };
        Self(Arc::new(Parts { api, name, namespaced }))
    }

    /// Its group, version, kind and plural.
    pub fn api(&self) -> &ApiResource {
        &self.0.api
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.0.namespaced
    }

    /// The plural and group, which all versions of a resource share.
    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.name() == "secrets"
    }

    /// The path of the collection, within `namespace` if there is one, followed by `rest`.
    pub(crate) fn path(&self, namespace: Option<&str>, rest: &[&str]) -> Result<String, ErrorKind> {
        let api = self.api();
        let root: &[&str] = if api.group.is_empty() { &["api"] } else { &["apis", &api.group] };
        let scope = namespace.filter(|_| self.is_namespaced()).map(|namespace| ["namespaces", namespace]);
        let segments = root.iter().copied().chain([&*api.version]).chain(scope.into_iter().flatten());
        join_path(segments.chain([&*api.plural]).chain(rest.iter().copied()))
    }
}

/// Joins names into a path in which none can be read as anything but one segment.
pub(crate) fn join_path<'a>(segments: impl IntoIterator<Item = &'a str>) -> Result<String, ErrorKind> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
    let mut path = String::with_capacity(96);
    for segment in segments {
        if matches!(segment, "" | "." | "..") || segment.contains(['/', '%']) {
            return Err(ErrorKind::Invalid(format!("{segment:?} is not a valid name")));
        }
        path.push('/');
        path.extend(utf8_percent_encode(segment, ESCAPED));
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps::v1::Deployment, rbac::v1::ClusterRole};

    use super::*;

    #[test]
    fn names_stay_within_their_segment() {
        let roles = ResourceType::of::<ClusterRole>();
        assert_eq!(
            roles.path(Some("ignored"), &["a b?c=d#é"]).unwrap(),
            "/apis/rbac.authorization.k8s.io/v1/clusterroles/a%20b%3Fc%3Dd%23%C3%A9"
        );
        let deployments = ResourceType::of::<Deployment>();
        assert_eq!(deployments.path(Some("a"), &[]).unwrap(), "/apis/apps/v1/namespaces/a/deployments");
        for name in ["", "..", "a/status", "%2e"] {
            assert!(deployments.path(Some("a"), &[name]).is_err(), "{name:?}");
        }
    }
}
