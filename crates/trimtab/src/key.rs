//! The names by which objects are cached and work is queued.

use std::{cmp::Ordering, fmt::Display, hash::Hash, sync::Arc};

use kube::core::ObjectMeta;

/// An object's namespace and name. Cheap to clone; ordered by namespace, then name.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug, derive_more::Display)]
#[debug("{:?}", self.text())]
#[display("{}", self.text())]
pub struct Key(
    /// `namespace/name` or `/name`, in one allocation, since every cached object has a key.
    Arc<str>,
);

impl Key {
    /// The key of a namespaced object. An empty namespace gives a cluster-scoped key.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, name].join("/").into())
    }

    /// The key of an object that is in no namespace.
    pub fn cluster_scoped(name: &str) -> Self {
        Self::new("", name)
    }

    /// The key of an object.
    pub fn of(object: &impl kube::Resource) -> Self {
        Self::from_metadata(object.meta())
    }

    /// The key of the object with this metadata.
    pub fn from_metadata(metadata: &ObjectMeta) -> Self {
        let (namespace, name) = (metadata.namespace.as_deref(), metadata.name.as_deref());
        Self::new(namespace.unwrap_or_default(), name.unwrap_or_default())
    }

    /// Metadata with only this namespace and name.
    pub fn to_metadata(&self) -> ObjectMeta {
        let (name, namespace) = (Some(self.name().to_owned()), self.namespace().map(str::to_owned));
        ObjectMeta { name, namespace, ..ObjectMeta::default() }
    }

    /// The namespace, or `None` for a cluster-scoped object.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.parts().0).filter(|namespace| !namespace.is_empty())
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.parts().1
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }

    fn text(&self) -> &str {
        self.0.strip_prefix('/').unwrap_or(&self.0)
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts().cmp(&other.parts())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl serde::Serialize for Key {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.text())
    }
}

/// A [`Key`] in one member of a [`Clusters`](crate::Clusters) map.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{cluster}:{key}")]
pub struct ClusterKey {
    cluster: Arc<str>,
    key: Key,
}

impl ClusterKey {
    /// The object `key` of the cluster with this name.
    pub fn new(cluster: &str, key: Key) -> Self {
        Self { cluster: cluster.into(), key }
    }

    /// The cluster's name.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The object's key within its cluster.
    pub fn key(&self) -> &Key {
        &self.key
    }
}

/// What a controller can queue. Implement it, with an empty body if you like, to use your own keys.
///
/// The queue is fair between clusters and namespaces, and a key waits only for the watches that cover it.
pub trait QueueKey: Clone + Eq + Hash + Display + Send + Sync + 'static {
    /// The namespace that this work belongs to, if any.
    fn namespace(&self) -> Option<&str> {
        None
    }

    /// The member of a cluster map that this work belongs to, if any.
    fn cluster(&self) -> Option<&str> {
        None
    }
}

impl QueueKey for Key {
    fn namespace(&self) -> Option<&str> {
        self.namespace()
    }
}

impl QueueKey for ClusterKey {
    fn namespace(&self) -> Option<&str> {
        self.key.namespace()
    }

    fn cluster(&self) -> Option<&str> {
        Some(&self.cluster)
    }
}

impl QueueKey for String {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_by_namespace_before_name() {
        let mut keys = [Key::new("a-b", "a"), Key::new("a", "z"), Key::cluster_scoped("z")];
        keys.sort();
        assert_eq!(keys.map(|key| key.to_string()), ["z", "a/z", "a-b/a"]);
    }

    #[test]
    fn a_slash_in_a_name_does_not_make_a_namespace() {
        let odd = Key::cluster_scoped("a/b");
        assert_eq!((odd.namespace(), odd.name()), (None, "a/b"));
        assert_ne!(odd, Key::new("a", "b"));
    }
}
