//! The limits, and a plain account that holds the cluster's history to them. Amounts are thousandths of a CPU.
//!
//! A quota is judged at each create and each upward resize below it, and must then be within its limit. Only a move
//! can take it over. A request that is sent after a move's reply is judged with all that the move brought, so the
//! usage of a quota that is over cannot rise.

use std::{collections::BTreeMap, fmt};

use tokio::time::Instant;

pub const NODES: [&str; 3] = ["node-0", "node-1", "node-2"];
pub const NODE_MILLIS: u64 = 3000;

/// A namespace with a quota. The name of each subnamespace below it starts with its own.
pub struct Tenant {
    pub name: &'static str,
    pub hard: u64,
    /// Its queue's path and maximum.
    pub queue: Option<(&'static str, u64)>,
}

pub const RED: Tenant = Tenant { name: "red", hard: 8000, queue: Some(("root.red", 4000)) };
pub const RED_A: Tenant = Tenant { name: "red-a", hard: 4000, queue: Some(("root.red.red-a", 2000)) };
/// Its pods all want the first node.
pub const BLUE: Tenant = Tenant { name: "blue", hard: 5000, queue: None };
pub const TENANTS: [Tenant; 3] = [RED, RED_A, BLUE];

/// A pod that has not finished.
pub struct Claim {
    pub namespace: String,
    pub node: Option<String>,
    pub millis: u64,
    /// When the request for this amount was sent.
    pub sent: Instant,
}

/// A change of a full namespace's parent.
#[derive(Clone, Copy)]
pub struct Move {
    /// Empty for none.
    pub parent: &'static str,
    /// When its reply came, if it has.
    pub answered: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Within,
    Full,
    /// Over, but not without a namespace whose move had no reply yet when the request was sent.
    RacedMove,
    Over(u64),
}

impl Verdict {
    fn of(level: u64, limit: u64) -> Self {
        match level.checked_sub(limit) {
            None => Self::Within,
            Some(0) => Self::Full,
            Some(excess) => Self::Over(excess),
        }
    }
}

struct Entry {
    claim: Claim,
    /// When its latest rise was seen, which is after it was stored.
    seen: Instant,
}

#[derive(Default)]
pub struct Books {
    /// By uid.
    pods: BTreeMap<String, Entry>,
    /// The uids of the pods whose rise has not been judged.
    risen: Vec<String>,
    /// The stored moves of each full namespace, oldest first.
    moves: BTreeMap<&'static str, Vec<Move>>,
    /// Of nodes and queues, when they were last judged.
    levels: BTreeMap<String, u64>,
}

impl Books {
    pub fn enter(&mut self, uid: String, claim: Option<Claim>, now: Instant) {
        let (old, Some(claim)) = (self.pods.remove(&uid), claim) else { return };
        let entry = if let Some(old) = old.filter(|old| claim.millis <= old.claim.millis) {
            Entry { claim: Claim { sent: old.claim.sent, ..claim }, seen: old.seen }
        } else {
            self.risen.push(uid.clone());
            Entry { claim, seen: now }
        };
        self.pods.insert(uid, entry);
    }

    /// Goes on from a listing. Whatever has risen in the gap before it is judged.
    pub fn reopen(&mut self, listing: BTreeMap<String, Claim>, now: Instant) {
        self.pods.retain(|uid, _| listing.contains_key(uid));
        for (uid, claim) in listing {
            self.enter(uid, Some(claim), now);
        }
    }

    pub fn place(&mut self, namespace: &'static str, moves: Vec<Move>) {
        self.moves.insert(namespace, moves);
    }

    fn sum(&self, counts: impl Fn(&Claim) -> bool) -> u64 {
        self.pods.values().filter(|it| counts(&it.claim)).map(|it| it.claim.millis).sum()
    }

    /// The move that brought a namespace below `top`, if it has been there ever since.
    fn arrival(&self, namespace: &str, top: &str) -> Option<&Move> {
        self.moves.get(namespace)?.iter().rev().take_while(|it| it.parent.starts_with(top)).last()
    }

    fn is_below(&self, claim: &Claim, top: &str) -> bool {
        claim.namespace.starts_with(top) || self.arrival(&claim.namespace, top).is_some()
    }

    pub fn has_bound_pods(&self, namespace: &str) -> bool {
        self.sum(|it| it.namespace == namespace && it.node.is_some()) > 0
    }

    pub fn quotas_over(&self) -> usize {
        TENANTS.iter().filter(|tenant| self.sum(|it| self.is_below(it, tenant.name)) > tenant.hard).count()
    }

    /// Judges each limit whose usage has risen since the last call.
    pub fn judge(&mut self) -> Vec<(String, Verdict)> {
        let mut limits = Vec::new();
        for node in NODES {
            limits.push((node.to_owned(), self.sum(|it| it.node.as_deref() == Some(node)), NODE_MILLIS));
        }
        for Tenant { name, queue, .. } in TENANTS {
            // Nothing says when the scheduler has learnt of a move, so only the namespaces that stay are summed.
            let bound = self.sum(|it| it.namespace.starts_with(name) && it.node.is_some());
            limits.extend(queue.map(|(path, max)| (format!("queue {path}"), bound, max)));
        }
        limits.retain(|(name, level, _)| self.levels.insert(name.clone(), *level).unwrap_or(0) < *level);
        let mut verdicts: Vec<_> =
            limits.into_iter().map(|(name, level, limit)| (name, Verdict::of(level, limit))).collect();
        for uid in std::mem::take(&mut self.risen) {
            let claim = &self.pods[&uid].claim;
            for tenant in TENANTS.iter().filter(|it| self.is_below(claim, it.name)) {
                verdicts.push((format!("quota {}", tenant.name), self.judge_rise(claim, tenant)));
            }
        }
        verdicts
    }

    fn judge_rise(&self, claim: &Claim, &Tenant { name, hard, .. }: &Tenant) -> Verdict {
        // Requests that overlap may be stored in another order than they were admitted in, so any of them may have
        // been the last to be admitted.
        let overlapping =
            self.pods.values().filter(|it| it.seen >= claim.sent && self.is_below(&it.claim, name));
        let sent = overlapping.map(|it| it.claim.sent).fold(claim.sent, Instant::min);
        let had_arrived = |it: &Claim| {
            let answered = self.arrival(&it.namespace, name).and_then(|it| it.answered);
            it.namespace.starts_with(name) || answered.is_some_and(|at| at <= sent)
        };
        match Verdict::of(self.sum(|it| self.is_below(it, name)), hard) {
            Verdict::Over(_) if !had_arrived(claim) || self.sum(had_arrived) <= hard => Verdict::RacedMove,
            verdict => verdict,
        }
    }
}

/// The evidence for a breach.
impl fmt::Display for Books {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (namespace, last) in self.moves.iter().filter_map(|(name, moves)| Some((name, moves.last()?))) {
            let ago = last.answered.map(|at| at.elapsed());
            writeln!(f, "  {namespace} is below {:?}, by a move answered {ago:.2?} ago", last.parent)?;
        }
        for (uid, Entry { claim: Claim { namespace, node, millis, sent }, .. }) in &self.pods {
            writeln!(f, "  {uid} in {namespace}: {millis}m on {node:?}, sent {:.2?} ago", sent.elapsed())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
