//! Where requests may have gone past the quota webhooks unjudged.
//!
//! The API server picks a request's webhooks before it calls any. So when ours comes to cover a namespace or a
//! resource, a request that it missed can still be waiting for somebody else's webhook, and be stored afterwards. A gap
//! opens when we see the label or the rule, and drains from when the API server is known to have seen it too.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use crate::model::facts::{Namespace, Version};
use crate::model::objects::GroupResource;
use crate::model::{Model, Name, Node};

/// The quota label's value on a namespace that has never been without the label.
pub(crate) const FROM_CREATION: &str = "0";

/// How long all namespaces wait for a probe in one. Each then gets a gap of its own, so that a namespace whose policy
/// refuses probes holds up only its own quotas.
const SHARED_WAIT: Duration = Duration::from_secs(1);

/// Requests that were not judged, or whose reservations are not known, may be under way.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Gap {
    Opened(Instant),
    /// No more such requests have begun since.
    Draining(Instant),
}

impl Gap {
    pub fn has_drained(self, longest: Duration, now: Instant) -> bool {
        matches!(self, Self::Draining(since) if since + longest <= now)
    }

    fn is_unnoticed(self) -> bool {
        matches!(self, Self::Opened(_))
    }

    /// Takes the success of probes that were chosen at `asked`.
    fn notice(&mut self, asked: Instant, now: Instant) {
        if matches!(*self, Self::Opened(at) if at <= asked) {
            *self = Self::Draining(now);
        }
    }
}

/// Of one resource.
#[derive(Debug, Default)]
pub(crate) struct Gaps {
    pub everywhere: Option<Gap>,
    pub namespaces: HashMap<Name, Gap>,
}

impl Gaps {
    pub fn open_everywhere(&mut self, now: Instant) {
        self.everywhere = Some(Gap::Opened(now));
    }

    pub fn are_closed(&self) -> bool {
        self.everywhere.is_none() && self.namespaces.is_empty()
    }
}

impl Model {
    /// A ledger that has started again has lost whatever was reserved.
    pub fn note_epoch(&mut self, epoch: &str, now: Instant) {
        if self.coverage.epoch.as_deref() != Some(epoch) {
            self.coverage.epoch = Some(epoch.into());
            self.counts.values_mut().for_each(|counts| counts.gaps.open_everywhere(now));
        }
    }

    /// Call it before the change is applied.
    pub fn note_label(&mut self, name: &Name, new: Option<&str>, now: Instant) {
        let old = self.forest.namespace(name).and_then(|it| it.quota_label());
        if new.is_some_and(|new| new != FROM_CREATION && Some(new) != old) {
            for counts in self.counts.values_mut() {
                counts.gaps.namespaces.insert(name.clone(), Gap::Opened(now));
            }
        }
    }

    /// The namespace, if the quota webhooks are to be called for creates in it.
    fn judged(&self, name: &str) -> Option<&Namespace> {
        let node =
            self.forest.get(name).filter(|it| it.managed && it.is_under_webhook() && !it.is_terminating())?;
        node.namespace.as_deref()
    }

    fn all_judged(&self) -> impl Iterator<Item = &Namespace> {
        self.forest.nodes().filter_map(|node| self.judged(&node.name))
    }

    pub fn has_unnoticed_gaps(&self) -> bool {
        let gaps =
            self.counts.values().flat_map(|it| it.gaps.everywhere.iter().chain(it.gaps.namespaces.values()));
        gaps.copied().any(Gap::is_unnoticed)
    }

    /// Where a probe must arrive before every gap can drain.
    pub fn namespaces_to_probe(&self) -> BTreeSet<Name> {
        let gaps = || self.counts.values().map(|it| &it.gaps);
        let opened = gaps().flat_map(|it| &it.namespaces).filter(|(_, gap)| gap.is_unnoticed());
        let mut namespaces: Vec<_> = opened.filter_map(|(name, _)| self.judged(name)).collect();
        if gaps().filter_map(|it| it.everywhere).any(Gap::is_unnoticed) {
            namespaces.extend(self.labelled_last());
        }
        namespaces.into_iter().map(|it| it.metadata.name.clone()).collect()
    }

    /// The namespaces of which any may have been labelled last. A watch that shows that one shows the others.
    fn labelled_last(&self) -> Vec<&Namespace> {
        let mut all: Vec<_> = self.all_judged().collect();
        // A label was set after the version that is its value, and at the latest in the present one.
        let before = |it: &Namespace| {
            let value: Version = it.quota_label().and_then(|value| value.parse().ok()).unwrap_or(0);
            if value < it.metadata.version { value } else { 0 }
        };
        let latest = all.iter().map(|it| before(it)).max().unwrap_or(0);
        let any = all.first().copied();
        all.retain(|it| it.quota_label() != Some(FROM_CREATION) && it.metadata.version > latest);
        if all.is_empty() { any.into_iter().collect() } else { all }
    }

    /// Takes the outcome of probing what [`Self::namespaces_to_probe`] gave at `asked`, or later.
    pub fn note_probes(&mut self, missed: &BTreeSet<Name>, asked: Instant, now: Instant) {
        let is_overdue = |gaps: &Gaps| {
            !missed.is_empty()
                && matches!(gaps.everywhere, Some(Gap::Opened(at)) if at + SHARED_WAIT <= asked)
        };
        let mut all = Vec::new();
        if self.counts.values().any(|it| is_overdue(&it.gaps)) {
            all.extend(self.all_judged().map(|it| (it.metadata.name.clone(), Gap::Opened(now))));
        }
        for gaps in self.counts.values_mut().map(|it| &mut it.gaps) {
            let is_split = is_overdue(gaps);
            let arrived = gaps.namespaces.iter_mut().filter(|(name, _)| !missed.contains(*name));
            let everywhere = gaps.everywhere.as_mut().filter(|_| missed.is_empty() || is_split);
            arrived.map(|(_, gap)| gap).chain(everywhere).for_each(|gap| gap.notice(asked, now));
            if is_split {
                gaps.namespaces.extend(all.iter().cloned());
            }
        }
    }

    /// What keeps every write of `resource` in these namespaces from being either counted or reserved.
    pub fn gap_in(&self, resource: &GroupResource, namespaces: &[&Node]) -> Option<String> {
        let is_covered = self.coverage.registered.contains(resource) && self.coverage.epoch.is_some();
        let Some(counts) = self.counts.get(resource).filter(|it| is_covered && it.gaps.everywhere.is_none())
        else {
            return Some(format!("the {resource} under the hierarchical quota are not counted yet"));
        };
        let is_open = |node: &&&Node| {
            !(node.is_under_webhook() || node.is_terminating())
                || counts.gaps.namespaces.contains_key(&node.name)
        };
        let node = namespaces.iter().find(is_open)?;
        Some(format!("namespace {:?} is under the hierarchical quota, and is not counted yet", node.name))
    }
}
