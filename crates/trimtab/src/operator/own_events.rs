//! The versions that a run has written and taken into account, so that their events need no further run.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{Event, Key, ResourceType, cache::version_number, recent::Recent};

#[derive(Default)]
pub(super) struct OwnEvents {
    /// A version that is forgotten, or whose event comes first, only costs that run.
    versions: Mutex<Recent<1024>>,
    /// By owner, the new children that the cache may not show yet. Their events will cause no run, so an earlier run must
    /// wait for them.
    unseen: Mutex<HashMap<Key, Vec<(ResourceType, Key)>>>,
}

fn number(version: &str) -> Option<u64> {
    version_number(version)?.try_into().ok()
}

impl OwnEvents {
    pub(super) fn expect(&self, version: &str) {
        number(version).inspect(|it| self.versions.lock().insert(*it));
    }

    pub(super) fn expect_child(&self, owner: &Key, resource: &ResourceType, key: &Key, version: &str) {
        self.unseen.lock().entry(owner.clone()).or_default().push((resource.clone(), key.clone()));
        self.expect(version);
    }

    pub(super) fn unseen(&self, owner: &Key) -> Vec<(ResourceType, Key)> {
        self.unseen.lock().get(owner).cloned().unwrap_or_default()
    }

    /// The cache shows all the owner's new children, or the owner is gone.
    pub(super) fn forget(&self, owner: &Key) {
        self.unseen.lock().remove(owner);
    }

    pub(super) fn is_news(&self, event: &Event<()>) -> bool {
        let is_write = matches!(event, Event::Added(_) | Event::Updated { .. });
        let version = number(event.object().resource_version());
        !(is_write && version.is_some_and(|it| self.versions.lock().remove(it)))
    }

    /// The cache shows this child.
    pub(super) fn saw(&self, owner: &Key, resource: &ResourceType, key: &Key) {
        let mut unseen = self.unseen.lock();
        let Some(children) = unseen.get_mut(owner) else { return };
        children.retain(|it| (&it.0, &it.1) != (resource, key));
        if children.is_empty() {
            unseen.remove(owner);
        }
    }
}
