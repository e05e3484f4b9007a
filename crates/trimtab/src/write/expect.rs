//! From a write's reply to what the caches must wait for.

use std::cell::RefCell;

use serde::Deserialize;
use trimtab_wire::Object;

use crate::{
    Cluster, Key, ResourceType,
    cache::{MetadataView, Wait, version_number},
    client::request::ANY_JSON,
};

/// How many of one run's writes are remembered as its own.
const MAX_RECORDED: usize = 1024;

tokio::task_local! {
    static VERSIONS: RefCell<Vec<u128>>;
}

/// Runs `work`, and also returns the versions that it stored.
pub(crate) async fn recording_versions<T>(work: impl Future<Output = T>) -> (T, Vec<u128>) {
    VERSIONS.scope(RefCell::default(), async { (work.await, VERSIONS.with(RefCell::take)) }).await
}

pub(super) fn wait_for(cluster: &Cluster, resource: &ResourceType, key: &Key, wait: &Wait) {
    cluster.informers().of(resource.name()).iter().for_each(|cache| cache.expect(key, wait.clone()));
}

/// Makes the caches wait for the result of a create, update or patch.
pub(super) fn stored(cluster: &Cluster, resource: &ResourceType, reply: &[u8]) {
    let (caches, object) = (cluster.informers().of(resource.name()), Object::new(&ANY_JSON, reply));
    let Some(header) = (!caches.is_empty()).then(|| object.header().ok()).flatten() else { return };
    // A subresource may answer with a Status, which has no version.
    let Some(version) = version_number(&header.resource_version) else { return };
    let key = Key::new(&header.namespace, &header.name);
    let _ = VERSIONS.try_with(|versions| {
        let mut versions = versions.borrow_mut();
        if versions.len() < MAX_RECORDED {
            versions.push(version);
        }
    });
    for cache in &caches {
        let is_selected = cache.query.selects(object);
        cache.expect(&key, if is_selected { Wait::Version(version) } else { Wait::Evicted(version) });
    }
    if header.deleting && is_released(object, resource) {
        // The server deleted it instead of storing it, and the reply has its old version.
        wait_for(cluster, resource, &key, &Wait::Gone(header.uid.into_owned()));
    }
}

/// Whether a terminating object has no finalizer or grace period left.
fn is_released(object: Object<'_>, resource: &ResourceType) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Holds {
        finalizers: Vec<String>,
        deletion_grace_period_seconds: i64,
    }

    // A namespace has further finalizers in its spec.
    resource.name() != "namespaces"
        && object.decode().is_ok_and(|MetadataView::<Holds> { metadata }| {
            metadata.finalizers.is_empty() && metadata.deletion_grace_period_seconds == 0
        })
}

/// The uid in the reply to a delete, which is the object or a Status.
pub(super) fn deleted_uid(reply: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Identity {
        uid: Option<String>,
    }
    #[derive(Deserialize)]
    struct Reply {
        metadata: Option<Identity>,
        details: Option<Identity>,
    }

    let Reply { metadata, details } = serde_json::from_slice(reply).ok()?;
    metadata.into_iter().chain(details).find_map(|it| it.uid)
}
