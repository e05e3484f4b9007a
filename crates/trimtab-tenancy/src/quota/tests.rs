//! Decisions by replicas whose watches lag.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::allowance::{Holder, TERM};
use super::decide::{Batch, Decision, Increase};
use super::ledger::{Ages, Effect, LIFE, Ledger, Write};
use super::round::{self, Job, Next};
use crate::api::names::{self, webhook};
use crate::model::counts::Counted;
use crate::model::coverage::{create_rule, update_rule};
use crate::model::facts::{Bounds, Meta, Version};
use crate::model::objects::GroupResource;
use crate::model::usage::Usage;
use crate::model::{Model, Name};
use crate::plan::tests::Simulation;

const NAMESPACES: [&str; 3] = ["org", "a", "b"];
const CPU: &str = "requests.cpu";
const LIMIT: i64 = 10;

fn pods() -> GroupResource {
    GroupResource::new("", "pods")
}

fn cpus(amount: i64) -> Usage {
    Usage { amounts: [(CPU.into(), amount.into())].into(), ..Usage::default() }
}

pub(super) fn register(model: &mut Model, name: &str, webhooks: &Value, now: Instant) {
    let configuration = serde_json::from_value(json!({"webhooks": webhooks})).unwrap();
    model.put_configuration(name.into(), Some(configuration), now);
}

/// Every probe arrives at once.
fn notice(model: &mut Model, now: Instant) {
    model.note_probes(&[].into(), now, now);
}

fn close_gaps(model: &mut Model, now: Instant) {
    let drain = model.coverage.drain(&pods());
    model.counts.get_mut(&pods()).unwrap().close_gaps(&[None], now, drain);
}

/// A replica for which `org`, above `a` and `b`, has a limit that is in force.
fn replica() -> Model {
    replica_with(LIMIT)
}

fn replica_with(limit: i64) -> Model {
    let mut simulation = Simulation::new(&[("org", ""), ("a", "org"), ("b", "org")]);
    simulation.limit("org", &json!({"hard": {"cpu": limit}}));
    simulation.settle(&mut Rng::with_seed(0));
    let (mut model, now) = (simulation.model, Instant::now());
    for name in NAMESPACES {
        model.forest.put(crate::model::Change::Quota(name.into(), names::RESOURCE_QUOTA.into(), None));
    }
    let ours = json!([
        {"name": webhook::QUOTA, "rules": [create_rule(&pods())]},
        {"name": webhook::QUOTA_UPDATES, "rules": [update_rule(&pods())]},
    ]);
    register(&mut model, names::VALIDATING_WEBHOOKS, &ours, now);
    model.note_epoch("", now);
    notice(&mut model, now);
    close_gaps(&mut model, now + LIFE);
    model
}

fn create(namespace: &str, name: &str, uid: &str, amount: i64) -> Increase {
    let write = Write {
        resource: pods(),
        namespace: namespace.into(),
        name: name.into(),
        uid: uid.into(),
        base: None,
    };
    Increase { write, old: Usage::default(), new: cpus(amount), unstated: BTreeMap::new(), dry_run: false }
}

pub(super) fn decide(model: &Model, ledger: &mut Ledger, increase: &Increase) -> Decision {
    let mut batch = Batch::new(model, ledger.clone());
    let decision = batch.decide(increase, false);
    *ledger = batch.ledger;
    decision
}

/// The decision on one small pod in `b`, once the gaps that have drained by `now` are closed.
fn decide_at(model: &mut Model, now: Instant) -> Decision {
    close_gaps(model, now);
    decide(model, &mut Ledger::default(), &create("b", "x", "1", 1))
}

/// The API server: its pods, every change of them, and the requests that have been admitted.
#[derive(Default)]
struct Server {
    pods: BTreeMap<(Name, Name), Counted>,
    history: Vec<(Name, Name, Option<Counted>)>,
    under_way: Vec<Increase>,
    ledger: Ledger,
}

impl Server {
    fn store(&mut self, key: (Name, Name), new: Option<(Name, Usage)>) {
        let version = self.history.len() as Version + 1;
        let new = new.map(|(uid, usage)| Counted { uid, version, usage: Arc::new(usage), ends: None });
        self.history.push((key.0.clone(), key.1.clone(), new.clone()));
        self.pods.remove(&key);
        self.pods.extend(new.map(|new| (key, new)));
    }

    fn land(&mut self, Increase { write, new, .. }: Increase) {
        let key = (write.namespace, write.name);
        if self.pods.get(&key).map(|it| it.version) == write.base {
            self.store(key, Some((write.uid, new)));
        }
    }

    fn land_all(&mut self) {
        for increase in std::mem::take(&mut self.under_way) {
            self.land(increase);
        }
    }

    fn used(&self) -> i64 {
        self.pods.values().map(|it| it.usage.under(&Bounds::default(), CPU).units()).sum()
    }

    fn send(&self, model: &mut Model, events: usize) {
        let counts = model.counts.get_mut(&pods()).unwrap();
        let from = usize::try_from(counts.progress.reached).unwrap();
        for (namespace, name, new) in self.history.iter().skip(from).take(events) {
            counts.put(namespace, name, new.clone());
            counts.progress.reached += 1;
        }
    }

    /// As a sweep does, with the entries whose requests have ended.
    fn expire(&mut self) {
        for entry in self.ledger.entries.clone() {
            if !self.under_way.iter().any(|it| it.write == entry.write) {
                let live = self.pods.get(&(entry.write.namespace.clone(), entry.write.name.clone()));
                let live =
                    live.map(|it| Meta { uid: it.uid.clone(), version: it.version, ..Meta::default() });
                self.ledger.note_live(&entry, live.as_ref(), true);
            }
        }
    }
}

#[test]
fn replicas_that_lag_by_any_amount_never_pass_a_limit_and_then_fill_it_exactly() {
    let mut times_full = 0;
    for seed in 0..150 {
        let (mut rng, mut server) = (Rng::with_seed(seed), Server::default());
        let mut replicas = [replica(), replica()];
        for step in 0..400 {
            let model = &mut replicas[usize::from(rng.bool())];
            let (namespace, name) = (rng.choice(NAMESPACES).unwrap(), rng.u8(..3).to_string());
            let key = (Name::from(namespace), Name::from(&*name));
            match (rng.u8(..12), server.pods.get(&key).cloned()) {
                (0..4, stored) => {
                    let mut increase = create(namespace, &name, &step.to_string(), rng.i64(1..5));
                    if let Some(stored) = stored.filter(|_| rng.u8(..4) > 0) {
                        (increase.write.uid, increase.write.base) = (stored.uid, Some(stored.version));
                        increase.old = (*stored.usage).clone();
                    }
                    if !increase.new.may_exceed(&increase.old)
                        || decide(model, &mut server.ledger, &increase) == Decision::Admit
                    {
                        server.under_way.push(increase);
                    }
                }
                (4..7, _) if !server.under_way.is_empty() => {
                    let increase = server.under_way.swap_remove(rng.usize(..server.under_way.len()));
                    if rng.u8(..5) > 0 {
                        server.land(increase);
                    }
                }
                (7, Some(stored)) => server.store(key, rng.bool().then(|| (stored.uid, cpus(0)))),
                (8, _) => server.expire(),
                (9, _) => server.ledger.retire(model),
                _ => server.send(model, rng.usize(..4)),
            }
            assert!(server.used() <= LIMIT, "seed {seed}, step {step}: {} are used", server.used());
            times_full += usize::from(server.used() == LIMIT);
        }
        server.under_way.clear();
        server.expire();
        server.send(&mut replicas[0], usize::MAX);
        let fits = |it: &i64| {
            decide(&replicas[0], &mut server.ledger, &create("a", &format!("last-{it}"), "new", 1))
                == Decision::Admit
        };
        let admitted: i64 = (0..=LIMIT).filter(fits).map(|_| 1).sum();
        assert_eq!(server.used() + admitted, LIMIT, "seed {seed}");
    }
    assert!(times_full > 500, "the limit was reached only {times_full} times");
}

/// A replica that decides by its own copy of the ledger, and swaps as the shell does.
struct Process {
    model: Model,
    holder: Holder,
    known: Ledger,
}

impl Process {
    /// The decisions, and whether they were made without a request to the server.
    fn run(&mut self, jobs: &[Job], server: &mut Server, now: Instant) -> (Vec<Decision>, bool) {
        let mut is_current = false;
        loop {
            let mut ledger = self.known.clone();
            self.holder.give_back(&self.model, &mut ledger);
            match round::decide(&self.model, ledger, &mut self.holder, jobs, is_current, now) {
                (decisions, Next::Nothing) => return (decisions, !is_current),
                (decisions, Next::Swap { ledger, admitted, grant }) if self.known == server.ledger => {
                    (self.known, server.ledger) = (ledger.clone(), ledger);
                    self.holder.swapped(grant, now);
                    self.holder.admitted(&self.model, &admitted, now);
                    return (decisions, false);
                }
                _ => (self.known, is_current) = (server.ledger.clone(), true),
            }
        }
    }
}

#[test]
fn allowances_spare_writes_and_pass_no_limit_though_their_holders_die() {
    const LARGE: i64 = 150;
    let (mut spared, mut times_full) = (0, 0);
    for seed in 0..60 {
        let (mut rng, mut server, mut now) = (Rng::with_seed(seed), Server::default(), Instant::now());
        let start =
            |id| Process { model: replica_with(LARGE), holder: Holder::new(id), known: Ledger::default() };
        let mut processes = [start(0), start(1)];
        for step in 2..400 {
            now += Duration::from_millis(10);
            let process = &mut processes[usize::from(rng.u8(..5) == 0)];
            match rng.u8(..40) {
                choice @ 0..20 => {
                    // Now and then a pod asks for all that seems to be free, or a little less.
                    let amount = if choice == 0 { (LARGE - server.used() - rng.i64(0..4)).max(1) } else { 1 };
                    let name = step.to_string();
                    let increase = create(rng.choice(NAMESPACES).unwrap(), &name, &name, amount);
                    let job = Job::Decide { increase: Arc::new(increase.clone()), patient: false };
                    let (decisions, is_local) = process.run(&[job], &mut server, now);
                    if decisions == [Decision::Admit] {
                        server.under_way.push(increase);
                        spared += usize::from(is_local);
                    }
                }
                20..26 => server.land_all(),
                26..30 => {
                    let large = server.pods.iter().find(|it| *it.1.usage != cpus(1) && rng.bool());
                    let key = large.or(server.pods.iter().next()).map(|it| it.0.clone());
                    if let Some(key) = key {
                        server.store(key, None);
                    }
                }
                30 => drop(process.run(&[], &mut server, now)),
                31 if rng.u8(..4) == 0 => process.holder = Holder::new(step),
                32 if rng.u8(..4) == 0 => {
                    now += TERM;
                    server.land_all();
                    let newest = server.pods.values().map(|it| it.version).max().unwrap_or(0);
                    for allowance in server.ledger.allowances.clone() {
                        server.ledger.expire_allowance(&allowance, newest);
                    }
                    server.expire();
                }
                _ => server.send(&mut process.model, rng.usize(..30)),
            }
            assert!(server.used() <= LARGE, "seed {seed}, step {step}: {} are used", server.used());
            times_full += usize::from(server.used() == LARGE);
        }
    }
    assert!(spared > 1000 && times_full > 100, "{spared} writes were spared; it was full {times_full} times");
}

#[test]
fn a_retry_takes_no_more_room_and_a_dry_run_none() {
    let (model, mut ledger) = (replica(), Ledger::default());
    let rehearsal = Increase { dry_run: true, ..create("b", "other", "0", LIMIT) };
    for increase in [rehearsal.clone(), create("a", "x", "1", 6), create("a", "x", "2", 7)] {
        assert_eq!(decide(&model, &mut ledger, &increase), Decision::Admit);
    }
    let message = r#"exceeded hierarchical quota in namespace "org": "cap", requested: cpu=10, used: cpu=7, limited: cpu=10"#;
    let decision = decide(&model, &mut ledger, &rehearsal);
    assert!(matches!(&decision, Decision::Exceeded(it) if it.to_string() == message), "{decision:?}");
}

#[test]
fn a_newly_labelled_namespace_holds_its_tree_for_as_long_as_the_slowest_other_webhook_may_take() {
    let (mut model, start) = (replica(), Instant::now());
    let hook = |resource: &str, seconds: u8| {
        let rule = json!({"apiGroups": ["*"], "operations": ["*"], "resources": [resource]});
        json!({"name": "policy.example.com", "rules": [rule], "timeoutSeconds": seconds})
    };
    register(
        &mut model,
        "policy",
        &json!([hook("*", 9), hook("secrets", 30), hook("pods/status", 30)]),
        start,
    );
    model.note_label(&"a".into(), Some("77"), start);
    notice(&mut model, start);
    let outcomes = [10, 11].map(|seconds| decide_at(&mut model, start + Duration::from_secs(seconds)));
    assert!(
        matches!(&outcomes, [Decision::Wait(why), Decision::Admit] if why.contains(r#""a""#)),
        "{outcomes:?}"
    );
}

#[test]
fn a_gap_drains_only_from_when_a_probe_that_was_sent_after_it_has_arrived() {
    let openers: [fn(&mut Model, Instant); 2] = [
        |model, now| model.note_label(&"a".into(), Some("77"), now),
        |model, now| model.note_epoch("new", now),
    ];
    for open in openers {
        let (mut model, start) = (replica(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let admits_at = |model: &mut Model, seconds| decide_at(model, at(seconds)) == Decision::Admit;
        open(&mut model, at(1));
        model.note_probes(&[].into(), at(0), at(1));
        assert!(!admits_at(&mut model, 10));
        let probed = model.namespaces_to_probe();
        model.note_probes(&probed, at(10), at(10));
        assert!(!admits_at(&mut model, 20));
        notice(&mut model, at(20));
        assert_eq!([21, 22].map(|seconds| admits_at(&mut model, seconds)), [false, true]);
    }
}

#[test]
fn a_replica_that_starts_probes_only_the_namespaces_that_may_have_been_labelled_last() {
    // The label's value, and the namespace's version.
    let probed = |labels: [(&str, u64); 3]| {
        let mut model = replica();
        for (name, (value, version)) in NAMESPACES.into_iter().zip(labels) {
            let mut namespace = (**model.forest.namespace(name).unwrap()).clone();
            namespace.metadata.labels.insert(names::label::QUOTA_ENFORCED.into(), value.into());
            namespace.metadata.version = version;
            model.forest.put(crate::model::Change::Namespace(name.into(), Some(namespace.into())));
        }
        model.note_epoch("new", Instant::now());
        model.namespaces_to_probe().into_iter().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(probed([("10", 11), ("20", 21), ("0", 30)]), "a");
    assert_eq!(probed([("10", 40), ("20", 21), ("5", 6)]), "a org");
    assert_eq!(probed([("10", 11), ("999", 21), ("yes", 12)]), "a b org");
    assert!(NAMESPACES.contains(&&*probed([("0", 11), ("0", 21), ("0", 30)])));
}

#[test]
fn a_webhook_on_resizes_holds_only_a_namespace_that_has_a_pod() {
    let outcomes = [None, Some("a"), Some("b")].map(|with_pod| {
        let (mut model, start) = (replica(), Instant::now());
        let rule = json!({"apiGroups": [""], "operations": ["UPDATE"], "resources": ["pods/resize"]});
        let hooks = json!([{"name": "resizes.example.com", "rules": [rule], "timeoutSeconds": 10}]);
        register(&mut model, "scheduler", &hooks, start);
        if let Some(namespace) = with_pod {
            let pod = Counted { uid: "0".into(), version: 1, usage: Arc::new(cpus(1)), ends: None };
            model.counts.get_mut(&pods()).unwrap().put(&namespace.into(), &"old".into(), Some(pod));
        }
        model.note_label(&"a".into(), Some("77"), start);
        notice(&mut model, start);
        [1, 2, 12]
            .map(|seconds| decide_at(&mut model, start + Duration::from_secs(seconds)) == Decision::Admit)
    });
    assert_eq!(outcomes, [[false, true, true], [false, false, true], [false, true, true]]);
}

#[test]
fn a_move_that_is_stored_and_not_seen_stops_decisions() {
    let (model, mut ledger) = (replica(), Ledger::default());
    let write = Write {
        resource: GroupResource::new(names::GROUP, "hierarchyconfigurations"),
        ..create("guest", names::HIERARCHY, "1", 0).write
    };
    ledger.add(write, Effect::Changes(vec!["guest".into(), "org".into()]), &mut ledger.room());
    let [announced] = &ledger.changes(|name| name == "org")[..] else { panic!("{ledger:?}") };
    ledger.note_live(announced, None, false);
    assert_eq!(decide(&model, &mut ledger, &create("a", "x", "2", 1)), Decision::Admit);
    ledger.note_live(announced, Some(&Meta { uid: "1".into(), version: 5, ..Meta::default() }), false);
    assert!(matches!(decide(&model, &mut ledger, &create("a", "y", "3", 1)), Decision::Wait(_)));
}

#[test]
fn namespaces_whose_requests_keep_failing_leave_room_in_the_ledger_for_others() {
    let (mut ledger, mut room) = (Ledger::default(), Ledger::default().room());
    let mut add = |namespace: &str, name: usize| {
        let Increase { write, new, .. } = create(namespace, &format!("{name:0200}"), &"u".repeat(36), 1);
        ledger.add(write, Effect::Uses(new), &mut room)
    };
    let held: Vec<_> =
        (0..20).map(|it| (0..10_000).take_while(|&name| add(&format!("noisy-{it}"), name)).count()).collect();
    assert!(held[0] > 200 && add("quiet", 0), "{held:?}");
    assert!(json!(ledger).to_string().len() < 512 << 10);
}

#[test]
fn an_entry_expires_by_the_time_since_it_was_first_seen() {
    let (mut ages, start) = (Ages::default(), Instant::now());
    let mut expired = |epoch: &str, serial, seconds| {
        let ledger = Ledger { epoch: epoch.into(), serial, ..Ledger::default() };
        ages.expired(&ledger, start + Duration::from_secs(seconds))
    };
    let steps = [("x", 3, 0), ("x", 5, 39), ("x", 5, 40), ("x", 9, 79), ("y", 9, 200), ("y", 9, 240)];
    assert_eq!(steps.map(|(epoch, serial, seconds)| expired(epoch, serial, seconds)), [0, 0, 3, 5, 0, 9]);
}

#[test]
fn a_pod_that_outstays_its_grace_period_counts_only_as_an_object() {
    let pod = json!({
        "metadata": {"deletionTimestamp": "1970-01-01T00:01:00Z", "deletionGracePeriodSeconds": 30},
        "spec": {"containers": [{"resources": {"requests": {"cpu": "2"}}}]},
    });
    let ((usage, ends), mut model) = (Usage::of(&pods(), &pod).unwrap(), replica());
    let counts = model.counts.get_mut(&pods()).unwrap();
    counts.put(
        &"a".into(),
        &"x".into(),
        Some(Counted { uid: "1".into(), version: 1, usage: usage.into(), ends }),
    );
    let used = [89, 90].map(|second| {
        counts.end_due(Timestamp::from_second(second).unwrap());
        [CPU, "pods", "count"].map(|key| counts.used("a", &Bounds::default(), key).units())
    });
    assert_eq!(used, [[2, 1, 1], [0, 0, 1]]);
}
