//! The limits, and a plain account that holds the cluster's history to them. Amounts are thousandths of a CPU.
//!
//! Kubernetes' recount of a namespace can miss a pod that is admitted and not stored yet, and a quota can then be
//! passed through no fault of ours. So a quota is allowed exactly what such counts were seen to lack, and no more.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

pub const NODES: [&str; 3] = ["node-0", "node-1", "node-2"];
pub const NODE_MILLIS: u64 = 3000;

/// The longest that the API server waits for the verdict on a pod.
const ADMISSION: Duration = Duration::from_secs(10);
/// No replica decides with watches that are further behind.
const STALE: Duration = Duration::from_secs(90);

/// A namespace with a quota. The name of each namespace below it starts with its own.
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
}

pub enum Change {
    /// By uid.
    Pod(String, Option<Claim>),
    /// What the ResourceQuota of a namespace says is used, if it has one that counts.
    Count(String, Option<u64>),
}

#[derive(Default)]
struct Count {
    used: u64,
    /// Only a recount lowers it. Until then, a pod that it lacks got in unseen, which is our fault.
    was_recounted: bool,
    changes: Vec<Instant>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Within,
    Full,
    /// Over, by no more than Kubernetes had miscounted.
    Miscounted,
    Over(u64),
}

#[derive(Default)]
pub struct Books {
    pods: BTreeMap<String, Claim>,
    counts: BTreeMap<String, Count>,
    /// When each namespace's count last lacked each amount.
    lacks: BTreeMap<(String, u64), Instant>,
    /// A count that was put right before this cannot have misled the latest admission.
    horizon: Option<Instant>,
    levels: BTreeMap<String, u64>,
}

impl Books {
    pub fn enter(&mut self, change: Change, now: Instant) {
        match change {
            Change::Pod(uid, Some(claim)) => {
                // Whoever admitted it knew the count of its namespace, and so all counts that are older.
                let changes = self.counts.get(&claim.namespace).map_or(&[][..], |it| &it.changes);
                self.horizon = changes.iter().rfind(|at| now - **at >= ADMISSION).copied();
                self.pods.insert(uid, claim);
            }
            Change::Pod(uid, None) => drop(self.pods.remove(&uid)),
            Change::Count(namespace, None) => drop(self.counts.remove(&namespace)),
            Change::Count(namespace, Some(used)) => {
                let count = self.counts.entry(namespace).or_default();
                count.was_recounted |= used < count.used;
                count.used = used;
                count.changes.retain(|at| now - *at < STALE);
                count.changes.push(now);
            }
        }
    }

    /// Starts again from a listing. Any count may have been made anew in the gap before it.
    pub fn reopen(&mut self, listing: Vec<Change>, now: Instant) {
        self.pods.clear();
        self.counts.clear();
        for change in listing {
            self.enter(change, now);
        }
        for count in self.counts.values_mut() {
            (count.was_recounted, count.changes) = (true, Vec::new());
        }
    }

    fn sum(&self, counts: impl Fn(&Claim) -> bool) -> u64 {
        self.pods.values().filter(|it| counts(it)).map(|it| it.millis).sum()
    }

    /// By how much a subtree's quota may be passed now.
    pub fn allowance(&self, top: &str) -> u64 {
        let lacks =
            self.lacks.iter().filter(|(lack, seen)| lack.0.starts_with(top) && Some(**seen) >= self.horizon);
        // The keys are sorted, so each namespace's greatest comes last.
        lacks.map(|it| it.0.clone()).collect::<BTreeMap<_, _>>().values().sum()
    }

    /// Judges each limit whose usage has risen since the last call.
    pub fn judge(&mut self, now: Instant) -> Vec<(String, Verdict)> {
        for (namespace, count) in self.counts.iter().filter(|it| it.1.was_recounted) {
            let lack = self.sum(|it| it.namespace == *namespace).saturating_sub(count.used);
            self.lacks.extend((lack > 0).then(|| ((namespace.clone(), lack), now)));
        }
        self.lacks.retain(|_, seen| now - *seen < STALE);

        let mut limits = Vec::new();
        for node in NODES {
            limits.push((node.into(), self.sum(|it| it.node.as_deref() == Some(node)), NODE_MILLIS, 0));
        }
        for Tenant { name, hard, queue } in TENANTS {
            let admitted = self.sum(|it| it.namespace.starts_with(name));
            let bound = self.sum(|it| it.namespace.starts_with(name) && it.node.is_some());
            limits.push((format!("quota {name}"), admitted, hard, self.allowance(name)));
            limits.extend(queue.map(|(path, max)| (format!("queue {path}"), bound, max, 0)));
        }
        limits.retain(|(name, level, ..)| self.levels.insert(name.clone(), *level).unwrap_or(0) < *level);
        let verdict = |(name, level, most, allowance): (String, u64, u64, u64)| match level.checked_sub(most)
        {
            None => (name, Verdict::Within),
            Some(0) => (name, Verdict::Full),
            Some(excess) if excess <= allowance => (name, Verdict::Miscounted),
            Some(excess) => (name, Verdict::Over(excess)),
        };
        limits.into_iter().map(verdict).collect()
    }
}

#[test]
fn a_quota_is_allowed_only_what_a_recount_has_lately_missed() {
    let (mut books, start) = (Books::default(), Instant::now());
    let mut add = |seconds, namespace: &str, millis, counts: &[u64]| {
        let now = start + Duration::from_secs(seconds);
        for used in counts {
            books.enter(Change::Count(namespace.into(), Some(*used)), now);
        }
        let claim = Claim { namespace: namespace.into(), node: None, millis };
        books.enter(Change::Pod(format!("{namespace} {seconds}"), Some(claim)), now);
        books.judge(now).pop().unwrap().1
    };
    assert_eq!(add(0, "blue", 5000, &[5000]), Verdict::Full);
    assert_eq!(add(1, "blue-a", 100, &[100, 0]), Verdict::Miscounted);
    assert_eq!(add(2, "blue-a", 1, &[101]), Verdict::Over(101), "more than was missed");
    assert_eq!(add(3, "blue-b", 500, &[500, 0]), Verdict::Over(601));
    assert_eq!(add(5, "blue-d", 7, &[0]), Verdict::Over(608), "a count that never saw the pod");
    assert_eq!(add(6, "blue-e", 7, &[]), Verdict::Over(615), "no count at all");
    assert_eq!(add(20, "blue-a", 1, &[102]), Verdict::Over(616));
    assert_eq!(books.allowance("blue"), 500, "blue-a was put right before its count's last change");
}
