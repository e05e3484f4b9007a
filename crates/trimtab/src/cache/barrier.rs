//! Writes not yet visible in an informer's cache. Reads wait for them; only the watch fills the cache.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Entry, Partition};
use crate::Key;

/// The most pending writes that are tracked singly. Only a watch that is down or far behind reaches it.
pub(super) const MAX_WAITS: usize = 50_000;

/// A resourceVersion as a number, ordered within one resource. `None` for the opaque ones of aggregated APIs.
pub(crate) fn version_number(version: &str) -> Option<u128> {
    version.parse().ok().filter(|_| version.starts_with(|c: char| matches!(c, '1'..='9')))
}

/// The state of one object that a read waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// This version or a later one.
    Version(u128),
    /// This version is outside the selectors, so an event comes only if the object is cached.
    Evicted(u128),
    /// The object with this uid is terminating or gone.
    Deleting(String),
    /// The object with this uid is gone.
    Gone(String),
    /// Any version but this one, which a conflict has shown to be stale.
    Superseded(String),
    /// The server's current state, which only a probe or a list can confirm.
    Confirmed,
}

impl Wait {
    fn is_over(&self, cached: Option<&Entry>, progress: Option<u128>) -> bool {
        let reached = |version: &u128| progress.is_some_and(|progress| progress >= *version);
        match self {
            Self::Version(version) => reached(version),
            Self::Evicted(version) => reached(version) || cached.is_none(),
            Self::Deleting(uid) => cached.is_none_or(|entry| entry.uid() != uid || entry.deleting),
            Self::Gone(uid) => cached.is_none_or(|entry| entry.uid() != uid),
            Self::Superseded(version) => cached.is_none_or(|entry| entry.version() != version),
            Self::Confirmed => false,
        }
    }
}

/// Pending writes by key, released in order: an object whose creation has not arrived must not count as deleted.
#[derive(Default)]
pub(super) struct Barriers {
    waits: HashMap<Key, Vec<(Instant, Wait)>>,
    count: usize,
    /// Partitions that overflowed, and when. Each acts as a [`Wait::Confirmed`] ahead of all its writes.
    collapsed: BTreeMap<Partition, Instant>,
}

impl Barriers {
    pub(super) fn is_empty(&self) -> bool {
        self.waits.is_empty() && self.collapsed.is_empty()
    }

    pub(super) fn add(&mut self, key: &Key, wait: Wait, now: Instant) {
        self.waits.entry(key.clone()).or_default().push((now, wait));
        self.count += 1;
    }

    /// If there is no room for another wait, the key that has waited longest.
    pub(super) fn overflowing(&self) -> Option<&Key> {
        if self.count < MAX_WAITS {
            return None;
        }
        self.waits.iter().min_by_key(|(_, waits)| waits.first().map(|(began, _)| *began)).map(|(key, _)| key)
    }

    /// Replaces the waits of `part` by one, which holds all its reads until it is confirmed after `now`.
    pub(super) fn collapse(&mut self, part: &Partition, now: Instant) {
        self.waits.retain(|key, _| !part.covers(key.namespace()));
        self.waits.shrink_to_fit();
        self.count = self.waits.values().map(Vec::len).sum();
        self.collapsed.insert(part.clone(), now);
    }

    fn is_collapsed(&self, namespace: Option<&str>) -> bool {
        self.collapsed.keys().any(|part| part.covers(namespace))
    }

    /// Drops the waits for `key` that are over, and tells whether there were any.
    pub(super) fn release(&mut self, key: &Key, cached: Option<&Entry>, progress: Option<u128>) -> bool {
        if self.is_collapsed(key.namespace()) {
            return false;
        }
        let Some(waits) = self.waits.get_mut(key) else { return false };
        let over = waits.iter().take_while(|(_, wait)| wait.is_over(cached, progress)).count();
        waits.drain(..over);
        self.count -= over;
        if waits.is_empty() {
            self.waits.remove(key);
        }
        over > 0
    }

    /// Drops the waits that began before `time` and are chosen, given their namespace.
    pub(super) fn forget(&mut self, chosen: impl Fn(Option<&str>, &Wait) -> bool, time: Instant) {
        self.waits.retain(|key, waits| {
            waits.retain(|(began, wait)| *began >= time || !chosen(key.namespace(), wait));
            !waits.is_empty()
        });
        self.count = self.waits.values().map(Vec::len).sum();
        self.collapsed.retain(|part, began| *began >= time || !chosen(part.namespace(), &Wait::Confirmed));
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.waits.keys().cloned().collect()
    }

    /// Whether a read of `key` that began at `asked` must wait. Later writes block it only on overflow.
    pub(super) fn holds_key(&self, key: &Key, asked: Instant) -> bool {
        self.is_collapsed(key.namespace()) || self.waits.get(key).is_some_and(|waits| began_by(waits, asked))
    }

    /// The same for a read of one namespace, or of all.
    pub(super) fn holds_namespace(&self, namespace: Option<&str>, asked: Instant) -> bool {
        self.collapsed.keys().any(|part| namespace.is_none() || part.covers(namespace))
            || self.waits.iter().any(|(key, waits)| {
                (namespace.is_none() || key.namespace() == namespace) && began_by(waits, asked)
            })
    }
}

fn began_by(waits: &[(Instant, Wait)], time: Instant) -> bool {
    waits.first().is_some_and(|(began, _)| *began <= time)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn versions_are_ordered_as_integers_or_not_at_all() {
        assert!(version_number("9") < version_number("10"));
        for odd in ["", "0", "07", "+7", "abc", "1.5", &"9".repeat(50)] {
            assert_eq!(version_number(odd), None, "{odd:?}");
        }
    }

    #[test]
    fn a_deletion_is_not_shown_by_an_object_that_has_yet_to_arrive() {
        let (key, now, mut barriers) = (Key::new("a", "b"), Instant::now(), Barriers::default());
        barriers.add(&key, Wait::Version(10), now);
        barriers.add(&key, Wait::Deleting("u".into()), now);
        assert!(!barriers.release(&key, None, Some(9)));
        barriers.release(&key, Some(&Entry::sample(&key, "u", 10)), Some(10));
        assert!(barriers.holds_key(&key, now));
        barriers.release(&key, Some(&Entry::sample(&key, "successor", 12)), Some(12));
        assert!(barriers.is_empty());
    }

    #[test]
    fn a_read_waits_only_for_earlier_writes_to_what_it_reads() {
        let (key, now, mut barriers) = (Key::new("a", "b"), Instant::now(), Barriers::default());
        let later = now + Duration::from_secs(1);
        barriers.add(&key, Wait::Version(10), later);
        assert!(!barriers.holds_namespace(None, now));
        assert!(barriers.holds_namespace(None, later) && barriers.holds_namespace(Some("a"), later));
        assert!(
            !barriers.holds_namespace(Some("other"), later)
                && !barriers.holds_key(&Key::new("a", "c"), later)
        );
    }
}
