//! A set that forgets its oldest members.

use foldhash::HashSet;

/// It holds the last `N` members at least, and twice as many at most.
#[derive(Default)]
pub(crate) struct Recent<const N: usize> {
    young: HashSet<u64>,
    old: HashSet<u64>,
}

impl<const N: usize> Recent<N> {
    pub(crate) fn insert(&mut self, member: u64) {
        if self.young.len() >= N {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(member);
    }

    pub(crate) fn contains(&self, member: u64) -> bool {
        self.young.contains(&member) || self.old.contains(&member)
    }

    pub(crate) fn remove(&mut self, member: u64) -> bool {
        self.young.remove(&member) || self.old.remove(&member)
    }
}
