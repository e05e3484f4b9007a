//! Seeded interleavings of replicas whose watches lag, an API server whose updates conflict, and moves.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::api::names::RESOURCE_QUOTA;
use crate::model::Change;
use crate::plan::tests::stored;

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
/// `team` has the limit, and moves between the roots `left` and `right`.
const COUNTED: [&str; 3] = ["team", "one", "two"];
const LIMIT: i64 = 20;

fn quota(namespace: &str, version: Version, pods: i64) -> Arc<Quota> {
    let metadata = json!({"uid": namespace, "resourceVersion": version.to_string()});
    stored(
        namespace,
        RESOURCE_QUOTA,
        json!({"metadata": metadata, "spec": {"hard": {"pods": LIMIT}}, "status": {"used": {"pods": pods}}}),
    )
}

fn link(namespace: &str, parent: &str) -> Change {
    Change::Hierarchy(
        namespace.into(),
        Some(stored(namespace, "hierarchy", json!({"spec": {"parent": parent}}))),
    )
}

fn forest() -> Forest {
    let mut forest = Forest::default();
    for (name, parent) in [("left", ""), ("right", ""), ("team", "left"), ("one", "team"), ("two", "team")] {
        forest.put(Change::Namespace(name.into(), Some(stored("", name, json!({})))));
        forest.put(link(name, parent));
    }
    forest.put(Change::Limit(
        "team".into(),
        "cap".into(),
        Some(stored("team", "cap", json!({"spec": {"hard": {"pods": LIMIT}}}))),
    ));
    for name in COUNTED {
        forest.put(Change::Quota(name.into(), RESOURCE_QUOTA.into(), Some(quota(name, 0, 0))));
    }
    forest
}

fn pods(quota: &Quota) -> i64 {
    quota.status.used["pods"].units()
}

fn ask(ledger: &Ledger, forest: &Forest, old: &Quota, more: i64, now: Timestamp) -> Decision {
    ledger.decide(forest, &Increase { old, used: &[("pods".into(), (pods(old) + more).into())].into() }, now)
}

/// The stored state, and the history that replicas replay at their own pace.
struct Cluster {
    truth: Forest,
    history: Vec<Change>,
    replicas: [(Forest, usize); 3],
    ledgers: BTreeMap<Name, Ledger>,
    /// Updates that were let through and are not stored yet.
    in_flight: Vec<(Arc<Quota>, i64)>,
}

impl Cluster {
    fn used(&self) -> i64 {
        COUNTED.iter().map(|name| pods(self.truth.quota(name, RESOURCE_QUOTA).unwrap())).sum()
    }

    fn store(&mut self, change: Change) {
        self.truth.put(change.clone());
        self.history.push(change);
    }

    fn set_usage(&mut self, namespace: &Name, pods: i64) {
        let new = quota(namespace, self.history.len() as u64 + 1, pods);
        self.store(Change::Quota(namespace.clone(), RESOURCE_QUOTA.into(), Some(new)));
    }

    fn request(&mut self, replica: usize, namespace: &str, more: i64) {
        let (forest, old) = (&self.replicas[replica].0, self.truth.quota(namespace, RESOURCE_QUOTA).unwrap());
        let ledger = self.ledgers.entry(forest.ancestry(namespace).last().unwrap().name.clone()).or_default();
        if let Decision::Reserve(new) = ask(ledger, forest, old, more, NOW) {
            *ledger = new;
            self.in_flight.push((old.clone(), more));
        }
    }

    fn land(&mut self, index: usize) {
        let (old, more) = self.in_flight.swap_remove(index);
        if self.truth.quota(&old.metadata.namespace, RESOURCE_QUOTA) == Some(&old) {
            self.set_usage(&old.metadata.namespace, pods(&old) + more);
        }
    }

    fn catch_up(&mut self, replica: usize, steps: usize) {
        let (forest, seen) = &mut self.replicas[replica];
        for change in self.history.iter().skip(*seen).take(steps) {
            forest.put(change.clone());
            *seen += 1;
        }
        forest.position.quotas = *seen as u64;
    }

    fn move_team(&mut self) {
        let change = Move { namespace: "team".into(), from: Some("left".into()), at: NOW };
        let left = self.ledgers.entry("left".into()).or_default().announce(&change, None);
        let right = self.ledgers.entry("right".into()).or_default().announce(&change, Some(&left));
        self.ledgers.extend([("left".into(), left), ("right".into(), right)]);
        self.store(link("team", "right"));
    }
}

#[test]
fn no_interleaving_passes_the_limit_and_it_can_always_be_filled() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let replicas = [(); 3].map(|()| (forest(), 0));
        let mut cluster = Cluster {
            truth: forest(),
            history: vec![],
            replicas,
            ledgers: BTreeMap::new(),
            in_flight: vec![],
        };
        let move_at = rng.usize(..200);
        for step in 0..200 {
            let (replica, namespace) = (rng.usize(..3), COUNTED[rng.usize(..3)]);
            match rng.u8(..20) {
                _ if step == move_at => cluster.move_team(),
                0 => cluster.set_usage(&namespace.into(), 0),
                1..=5 if !cluster.in_flight.is_empty() => cluster.land(rng.usize(..cluster.in_flight.len())),
                6..=10 => cluster.catch_up(replica, rng.usize(1..4)),
                _ => cluster.request(replica, namespace, rng.i64(1..8)),
            }
            assert!(cluster.used() <= LIMIT, "seed {seed}, step {step}: {} pods", cluster.used());
        }
        for _ in 0..=LIMIT {
            while !cluster.in_flight.is_empty() {
                cluster.land(0);
            }
            cluster.catch_up(0, usize::MAX);
            cluster.request(0, "one", 1);
        }
        assert_eq!((cluster.used(), cluster.in_flight.len()), (LIMIT, 0), "seed {seed}");
    }
}

#[test]
fn a_reservation_that_never_lands_holds_its_share_until_it_expires() {
    let forest = forest();
    let Decision::Reserve(ledger) = ask(&Ledger::default(), &forest, &quota("one", 0, 0), 18, NOW) else {
        panic!("refused")
    };
    let refusal = concat!(
        r#"exceeded hierarchical quota in namespace "team": "cap", "#,
        "requested: pods=3, used: pods=18, limited: pods=20"
    );
    assert_eq!(ask(&ledger, &forest, &quota("two", 0, 0), 3, NOW), Decision::Exceeded(refusal.into()));
    assert!(matches!(
        ask(&ledger, &forest, &quota("two", 0, 0), 3, NOW + RESERVATION_LIFE),
        Decision::Reserve(_)
    ));
}

#[test]
fn a_tree_waits_for_the_usage_of_a_namespace_that_has_just_joined() {
    let mut forest = forest();
    forest.put(Change::Namespace("new".into(), Some(stored("", "new", json!({})))));
    let ledger = Ledger::default().announce(&Move { namespace: "new".into(), from: None, at: NOW }, None);
    assert_eq!(ask(&ledger, &forest, &quota("one", 0, 0), 1, NOW), Decision::Behind);
    forest.put(link("new", "two"));
    assert_eq!(ask(&ledger, &forest, &quota("one", 0, 0), 1, NOW), Decision::Uncounted("new".into()));
    assert!(matches!(
        ask(&ledger, &forest, &quota("one", 0, 0), 1, NOW + MOVE_COUNTING),
        Decision::Reserve(_)
    ));
}

#[test]
fn a_replica_that_does_not_know_the_limit_does_not_answer() {
    let mut forest = forest();
    forest.put(Change::Limit("team".into(), "cap".into(), None));
    assert_eq!(ask(&Ledger::default(), &forest, &quota("one", 0, 0), 1, NOW), Decision::Behind);
}

#[test]
fn a_quota_that_outlives_the_crds_binds_only_its_own_namespace() {
    let mut forest = forest();
    forest.deleting_crd = true;
    forest.put(Change::Hierarchy("one".into(), None));
    assert_eq!(ask(&Ledger::default(), &forest, &quota("one", 0, 0), 1, NOW), Decision::Pass);
}
