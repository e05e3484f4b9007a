//! What a name in a quota's `hard` stands for: the resource whose objects count, and which of their amounts.

use trimtab::names::is_label_key;

use crate::model::objects::GroupResource;

/// The amount that every object has one of.
pub(crate) const COUNT: &str = "count";
pub(crate) const PODS: &str = "pods";
pub(crate) const CLAIMS: &str = "persistentvolumeclaims";
pub(crate) const SERVICES: &str = "services";
pub(crate) const DEVICE_GROUP: &str = "resource.k8s.io";
pub(crate) const DEVICE_CLAIMS: &str = "resourceclaims";
/// After a class's name, these start the names of its amounts.
pub(crate) const STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";
pub(crate) const DEVICE_CLASS: &str = ".deviceclass.resource.k8s.io/devices";

impl GroupResource {
    pub fn pods() -> Self {
        Self::new("", PODS)
    }

    pub fn device_claims() -> Self {
        Self::new(DEVICE_GROUP, DEVICE_CLAIMS)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Measure {
    pub resource: GroupResource,
    /// The key in a [`Usage`](super::usage::Usage). Names that mean the same, as `cpu` and `requests.cpu`, share one.
    pub key: String,
}

impl Measure {
    /// `None` for a name that Kubernetes accepts and never counts.
    pub fn of(name: &str) -> Option<Self> {
        let of = |group: &str, resource: &str, key: &str| {
            Some(Self { resource: GroupResource::new(group, resource), key: key.into() })
        };
        if let Some(counted) = name.strip_prefix("count/") {
            let GroupResource { group, resource } = GroupResource::from(counted.to_owned());
            let is_ignored = matches!(
                (group.as_str(), resource.as_str()),
                ("" | "events.k8s.io", "events") | ("", "bindings") | ("authorization.k8s.io", _)
            );
            return of(&group, &resource, COUNT).filter(|_| is_label_key(name) && !is_ignored);
        }
        match name {
            "configmaps" | "replicationcontrollers" | "resourcequotas" | "secrets" | SERVICES | CLAIMS => {
                of("", name, COUNT)
            }
            "services.nodeports" | "services.loadbalancers" => of("", SERVICES, name),
            "requests.storage" => of("", CLAIMS, name),
            PODS | "limits.cpu" | "limits.memory" | "limits.ephemeral-storage" => of("", PODS, name),
            "cpu" | "memory" | "ephemeral-storage" => of("", PODS, &format!("requests.{name}")),
            _ if name.contains(STORAGE_CLASS) => of("", CLAIMS, name),
            _ if name.ends_with(DEVICE_CLASS) => of(DEVICE_GROUP, DEVICE_CLAIMS, name),
            _ if name.starts_with("hugepages-") => of("", PODS, &format!("requests.{name}")),
            _ if name.starts_with("requests.") => of("", PODS, name),
            _ => None,
        }
    }
}
