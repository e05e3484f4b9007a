//! What the objects of one resource use in each namespace, as its watch shows them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;
use trimtab::Quantity;

use super::coverage::Drain;
use super::gaps::{Gap, Gaps};
use super::usage::{Scopes, Usage};
use crate::model::facts::{Amounts, Bounds, Version};
use crate::model::objects::Watch;
use crate::model::{Name, Progress};

/// How many deleted objects are remembered. A reservation for one that is forgotten stays until it expires.
const MAX_GONE: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Counted {
    pub uid: Name,
    pub version: Version,
    pub usage: Arc<Usage>,
    /// When all but its count stops counting.
    pub ends: Option<Timestamp>,
}

#[derive(Default)]
struct InNamespace {
    objects: HashMap<Name, Counted>,
    totals: BTreeMap<Scopes, Amounts>,
}

impl InNamespace {
    fn add(&mut self, usage: &Usage, signed: fn(Quantity) -> Quantity) {
        let total = self.totals.entry(usage.scopes.clone()).or_default();
        for (key, &amount) in &usage.amounts {
            let sum = total.remove(key).unwrap_or_default() + signed(amount);
            total.extend((!sum.is_zero()).then(|| (key.clone(), sum)));
        }
        if total.is_empty() {
            self.totals.remove(&usage.scopes);
        }
    }
}

#[derive(Default)]
pub(crate) struct Counts {
    pub watch: Watch,
    pub progress: Progress,
    pub gaps: Gaps,
    by_namespace: HashMap<Name, InNamespace>,
    /// Objects that are alike share one.
    usages: HashSet<Arc<Usage>>,
    /// By time, namespace and name.
    ending: BTreeSet<(Timestamp, Name, Name)>,
    /// The uids of the objects deleted last, oldest first.
    gone: VecDeque<Name>,
    gone_set: HashSet<Name>,
}

impl Counts {
    /// A count that starts `now`, and so has a gap in every namespace.
    pub fn since(now: Instant) -> Self {
        Self { gaps: Gaps { everywhere: Some(Gap::Opened(now)), ..Gaps::default() }, ..Self::default() }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Counted> {
        self.by_namespace.get(namespace)?.objects.get(name)
    }

    pub fn objects_in(&self, namespace: &str) -> impl Iterator<Item = (&Name, &Counted)> + use<'_> {
        self.by_namespace.get(namespace).into_iter().flat_map(|it| &it.objects)
    }

    pub fn is_gone(&self, uid: &str) -> bool {
        self.gone_set.contains(uid)
    }

    /// The namespaces in which unjudged requests have ended by `now`, if there are any. `None` among them stands for all.
    pub fn drained(&self, now: Instant, drain: Drain) -> Option<Vec<Option<Name>>> {
        // With no object, there is nothing for an update to change.
        let has_ended =
            |gap: Gap, has_objects| gap.has_drained(if has_objects { drain.any } else { drain.create }, now);
        if let Some(gap) = self.gaps.everywhere {
            return has_ended(gap, !self.by_namespace.is_empty()).then(|| vec![None]);
        }
        let ended = self.gaps.namespaces.iter();
        let ended = ended.filter(|(name, gap)| has_ended(**gap, self.by_namespace.contains_key(*name)));
        Some(ended.map(|(name, _)| Some(name.clone())).collect()).filter(|it: &Vec<_>| !it.is_empty())
    }

    /// Closes the gaps that had drained by `at`, among the namespaces whose objects were listed then and are now shown.
    pub fn close_gaps(&mut self, listed: &[Option<Name>], at: Instant, drain: Drain) {
        let listed: HashSet<_> = listed.iter().collect();
        if listed.contains(&None) && self.drained(at, drain) == Some(vec![None]) {
            self.gaps.everywhere = None;
        }
        for name in self.drained(at, drain).into_iter().flatten() {
            if let Some(name) = name.as_ref().filter(|_| listed.contains(&None) || listed.contains(&name)) {
                self.gaps.namespaces.remove(name);
            }
        }
    }

    /// What a quota with these bounds counts in one namespace.
    pub fn used(&self, namespace: &str, bounds: &Bounds, key: &str) -> Quantity {
        let totals = self.by_namespace.get(namespace).into_iter().flat_map(|it| &it.totals);
        let of_key = totals.filter_map(|(scopes, amounts)| Some((scopes, *amounts.get(key)?)));
        of_key.filter(|(scopes, _)| scopes.are_selected_by(bounds)).map(|(_, amount)| amount).sum()
    }

    /// Records an object, or its deletion. Tells whether the namespace's usage changed.
    pub fn put(&mut self, namespace: &Name, name: &Name, mut new: Option<Counted>) -> bool {
        let within = self.by_namespace.entry(namespace.clone()).or_default();
        let old = within.objects.remove(name);
        let changed = old.as_ref().map(|it| &it.usage) != new.as_ref().map(|it| &it.usage);
        let gone =
            old.as_ref().map(|it| it.uid.clone()).filter(|uid| new.as_ref().is_none_or(|it| it.uid != *uid));
        if let Some(Counted { usage, ends, .. }) = old {
            within.add(&usage, |amount| -amount);
            if let Some(at) = ends {
                self.ending.remove(&(at, namespace.clone(), name.clone()));
            }
            // This one, and the set's own.
            if Arc::strong_count(&usage) == 2 {
                self.usages.remove(&usage);
            }
        }
        if let Some(new) = &mut new {
            new.usage = self.usages.get(&new.usage).unwrap_or(&new.usage).clone();
            self.usages.insert(new.usage.clone());
            within.add(&new.usage, |amount| amount);
            self.ending.extend(new.ends.map(|at| (at, namespace.clone(), name.clone())));
        }
        within.objects.extend(new.map(|new| (name.clone(), new)));
        if within.objects.is_empty() {
            self.by_namespace.remove(namespace);
        }
        if let Some(uid) = gone.filter(|uid| self.gone_set.insert(uid.clone())) {
            self.gone.push_back(uid);
            if let Some(oldest) = (self.gone.len() > MAX_GONE).then(|| self.gone.pop_front()).flatten() {
                self.gone_set.remove(&oldest);
            }
        }
        changed
    }

    /// Stops counting what has ended by `now`, and returns the namespaces in which it was.
    pub fn end_due(&mut self, now: Timestamp) -> Vec<Name> {
        let mut changed = Vec::new();
        while let Some((_, namespace, name)) = self.ending.first().filter(|it| it.0 <= now).cloned() {
            let ended = self.get(&namespace, &name).map(|it| Counted {
                usage: Arc::new(it.usage.ended()),
                ends: None,
                ..it.clone()
            });
            self.ending.pop_first();
            self.put(&namespace, &name, ended);
            changed.push(namespace);
        }
        changed
    }
}
