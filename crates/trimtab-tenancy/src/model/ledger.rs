//! The ledger of one tree, which makes its limits exact across replicas and restarts.
//!
//! Before the API server admits an object it raises `status.used` of the namespace's ResourceQuota, and that
//! update comes to us. The sum that we must bound is what the ResourceQuotas store, plus updates that some
//! replica has let through and that our watch has not shown yet. The ledger holds those, and is changed by
//! compare-and-swap, so decisions about one tree form a single sequence. Two invariants make it enough:
//!
//! 1. A reservation is an absolute usage tied to the quota's version before the update. Once the quota has
//!    any later version, the update has either landed or can never land, and the watch tells which.
//! 2. Whoever drops a reservation for that reason raises `seen`, and nobody decides with a model behind `seen`.

use std::collections::BTreeMap;
use std::fmt::Write;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use trimtab::Quantity;

use super::facts::{Amounts, Limit, Move, Quota, Version};
use super::{Forest, Name, Node, Position, Wanted};

/// The API server abandons an update after 34 s, and a watch that is 90 s behind is stale and not used. So an
/// update that no usable model shows by this age never landed. The rest allows for clocks that differ.
const RESERVATION_LIFE: SignedDuration = SignedDuration::from_secs(150);
/// A move that is not stored by then was refused by someone else.
const MOVE_LANDING: SignedDuration = SignedDuration::from_secs(5);
/// The longest that a tree waits for the usage of namespaces moved into it to be counted.
const MOVE_COUNTING: SignedDuration = SignedDuration::from_secs(30);
/// Far above the age at which a watch is stale, so every usable model has passed an older ledger's `seen`.
/// Without this, a ledger restored from another cluster's backup could ask for versions that never come.
const LEDGER_LIFE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ledger {
    written: Timestamp,
    seen: Position,
    /// By the uid of the ResourceQuota.
    reservations: BTreeMap<Name, Reservation>,
    /// The latest move of each namespace into, out of or within this tree.
    moves: BTreeMap<Name, Move>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reservation {
    namespace: Name,
    name: Name,
    base: Version,
    used: Amounts,
    at: Timestamp,
}

/// An update of a ResourceQuota's status.
pub(crate) struct Increase<'a> {
    pub old: &'a Quota,
    pub used: &'a Amounts,
}

impl Increase<'_> {
    /// By how much each resource rises.
    pub fn requested(&self) -> Amounts {
        let before = |resource| self.old.status.used.get(resource).copied().unwrap_or_default();
        let changes = self.used.iter().map(|(resource, &used)| (resource.clone(), used - before(resource)));
        changes.filter(|&(_, change)| change > Quantity::ZERO).collect()
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    /// There is nothing to reserve.
    Pass,
    /// It fits, provided that this replaces the ledger that was read.
    Reserve(Ledger),
    /// It does not fit. This is the whole message.
    Exceeded(String),
    /// The model must catch up first.
    Behind,
    /// This namespace has just been moved in, and its usage is not known yet.
    Uncounted(Name),
}

impl Ledger {
    pub fn decide(&self, forest: &Forest, increase: &Increase, now: Timestamp) -> Decision {
        let meta = &increase.old.metadata;
        match forest.quota(&meta.namespace, &meta.name).map(|known| known.metadata.version) {
            // The API server will find a conflict, and try again.
            Some(version) if version > meta.version => return Decision::Pass,
            Some(version) if version == meta.version => {}
            _ => return Decision::Behind,
        }
        let Some(mut ledger) = self.current(forest, now) else { return Decision::Behind };

        let ancestry = forest.ancestry(&meta.namespace);
        let limits: Vec<_> =
            Wanted::limits(&ancestry).filter(|limit| *limit.quota_name() == *meta.name).collect();
        let mut requested = increase.requested();
        let is_limited =
            |resource: &String| limits.iter().any(|limit| limit.spec.hard.contains_key(resource));
        // The leader wrote this quota for a limit, or a place in a tree, that this replica may not know yet.
        // Without the CRD the quota is only left over, and no wait would explain it.
        if !forest.deleting_crd
            && requested
                .keys()
                .any(|resource| increase.old.spec.hard.contains_key(resource) && !is_limited(resource))
        {
            return Decision::Behind;
        }
        requested.retain(|resource, _| is_limited(resource));
        if requested.is_empty() {
            return Decision::Pass;
        }
        if let Some(refusal) =
            limits.iter().find_map(|limit| ledger.refusal(forest, limit, increase, &requested))
        {
            return refusal;
        }
        ledger.reserve(increase, &ancestry, now);
        Decision::Reserve(ledger)
    }

    /// The ledger without what is settled or expired, or `None` if the model is behind it.
    fn current(&self, forest: &Forest, now: Timestamp) -> Option<Self> {
        let mut ledger = self.unexpired(now);
        let is_landing = |it: &Move| it.remaining(MOVE_LANDING, now).is_some() && !forest.has_landed(it);
        if !forest.position.covers(ledger.seen) || ledger.moves.values().any(is_landing) {
            return None;
        }
        ledger.reservations.retain(|uid, reservation| {
            let Some(quota) = forest.quota(&reservation.namespace, &reservation.name) else { return false };
            ledger.seen.quotas = ledger.seen.quotas.max(quota.metadata.version);
            quota.metadata.uid == *uid && quota.metadata.version == reservation.base
        });
        Some(ledger)
    }

    fn unexpired(&self, now: Timestamp) -> Self {
        let mut ledger =
            if now.duration_since(self.written) < LEDGER_LIFE { self.clone() } else { Self::default() };
        ledger.written = now;
        ledger.moves.retain(|_, it| it.remaining(MOVE_COUNTING, now).is_some());
        ledger.reservations.retain(|_, it| now.duration_since(it.at) < RESERVATION_LIFE);
        ledger
    }

    fn refusal(
        &self,
        forest: &Forest,
        limit: &Limit,
        increase: &Increase,
        requested: &Amounts,
    ) -> Option<Decision> {
        let own = &increase.old.metadata;
        let subtree = forest.subtree(&limit.metadata.namespace);
        let mut over = String::new();
        for (resource, &hard) in &limit.spec.hard {
            let Some(&more) = requested.get(resource) else { continue };
            let mut used = Quantity::ZERO;
            for node in &subtree {
                let quota = node.quotas.get(&own.name);
                match quota.and_then(|quota| self.usage(quota, resource, &own.uid)) {
                    Some(usage) => used += usage,
                    None if node.name != own.namespace && self.has_just_moved(forest, node) => {
                        return Some(Decision::Uncounted(node.name.clone()));
                    }
                    None => {}
                }
            }
            if used + more > hard {
                let _ = write!(
                    over,
                    ", requested: {resource}={more}, used: {resource}={used}, limited: {resource}={hard}"
                );
            }
        }
        let (namespace, name) = (&limit.metadata.namespace, &limit.metadata.name);
        (!over.is_empty()).then(|| {
            Decision::Exceeded(format!(
                "exceeded hierarchical quota in namespace {namespace:?}: {name:?}{over}"
            ))
        })
    }

    /// An earlier reservation on the asking quota is left out: of two updates of one version, one lands.
    fn usage(&self, quota: &Quota, resource: &str, asking: &Name) -> Option<Quantity> {
        let reserved = self.reservations.get(&quota.metadata.uid).filter(|_| quota.metadata.uid != *asking);
        quota.status.used.get(resource).max(reserved.and_then(|it| it.used.get(resource))).copied()
    }

    fn has_just_moved(&self, forest: &Forest, node: &Node) -> bool {
        // One that is pending for no move has been so since it was made, and holds nothing that counts.
        let is_new = node.namespace.as_ref().is_some_and(|it| it.is_pending() && it.held_for().is_none());
        !(self.moves.is_empty() || is_new || node.is_terminating())
            && forest.ancestry(&node.name).iter().any(|above| self.moves.contains_key(&above.name))
    }

    fn reserve(&mut self, increase: &Increase, ancestry: &[&Node], now: Timestamp) {
        let meta = &increase.old.metadata;
        // Whoever decides next must know this quota, and the links that put it in this tree.
        for node in ancestry {
            self.seen = self.seen.join(Position {
                namespaces: node.namespace.as_ref().map_or(0, |it| it.metadata.version),
                hierarchies: node.hierarchy.as_ref().map_or(0, |it| it.metadata.version),
                quotas: meta.version,
            });
        }
        let (namespace, name, used) = (meta.namespace.clone(), meta.name.clone(), increase.used.clone());
        self.hold(&meta.uid, Reservation { namespace, name, base: meta.version, used, at: now });
    }

    fn hold(&mut self, uid: &Name, mut new: Reservation) {
        match self.reservations.get(uid) {
            Some(old) if old.base > new.base => return,
            Some(old) if old.base == new.base => {
                for (resource, &used) in &old.used {
                    let most = new.used.entry(resource.clone()).or_insert(used);
                    *most = used.max(*most);
                }
                new.at = new.at.max(old.at);
            }
            _ => {}
        }
        self.reservations.insert(uid.clone(), new);
    }

    /// Notes a move, so that nobody decides about this tree until their model shows it. The ledger of the
    /// tree that it leaves, already so noted, hands over what is in flight.
    pub fn announce(&self, change: &Move, left: Option<&Self>) -> Self {
        let mut ledger = self.unexpired(change.at);
        if let Some(left) = left {
            ledger.seen = ledger.seen.join(left.seen);
            for (uid, reservation) in &left.reservations {
                ledger.hold(uid, reservation.clone());
            }
        }
        ledger.moves.insert(change.namespace.clone(), change.clone());
        ledger
    }
}

impl Forest {
    pub fn has_landed(&self, change: &Move) -> bool {
        self.parent(&change.namespace) != change.from.as_ref()
    }
}

#[cfg(test)]
mod tests;
