//! One limit over the requests of pods and the claims of a device class.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::allowance::Allowance;
use super::decide::{Decision, Increase};
use super::ledger::{Ledger, Write};
use super::tests::{decide, register};
use crate::api::names::{self, webhook};
use crate::model::counts::{Counted, Counts};
use crate::model::coverage::{create_rule, update_rule};
use crate::model::objects::{GroupResource, Watch};
use crate::model::usage::{GENERATED, Usage};
use crate::model::{Change, Model};
use crate::plan::{quota, tests::Simulation};

const GPUS: &str = "requests.example.com/gpu";

/// A replica for which `org`, above `a` and `b`, may use 4 under `name`. The class `gpu` serves `example.com/gpu`.
fn replica(name: &str) -> Model {
    let mut simulation = Simulation::new(&[("org", ""), ("a", "org"), ("b", "org")]);
    simulation.model.forest.classes.watch = Watch::Loaded;
    simulation.limit("org", &json!({"hard": {name: 4}}));
    simulation.settle(&mut Rng::with_seed(0));
    let (mut model, now) = (simulation.model, Instant::now());
    for name in ["org", "a", "b"] {
        model.forest.put(Change::Quota(name.into(), names::RESOURCE_QUOTA.into(), None));
    }
    let both = [GroupResource::pods(), GroupResource::device_claims()];
    let ours = json!([
        {"name": webhook::QUOTA, "rules": both.each_ref().map(create_rule)},
        {"name": webhook::QUOTA_UPDATES, "rules": both.each_ref().map(update_rule)},
    ]);
    register(&mut model, names::VALIDATING_WEBHOOKS, &ours, now);
    model.note_epoch("", now);
    for resource in both {
        let mut counts = Counts::default();
        counts.watch = Watch::Loaded;
        model.counts.insert(resource, counts);
    }
    model.forest.classes.put("gpu".into(), Some("example.com/gpu".into()));
    model
}

/// The uid is the name, unless that is given as `name/uid`.
fn create(resource: GroupResource, namespace: &str, name: &str, object: &Value) -> Increase {
    let (name, uid) = name.split_once('/').unwrap_or((name, name));
    let new = Usage::of(&resource, object).unwrap().0;
    let write =
        Write { resource, namespace: namespace.into(), name: name.into(), uid: uid.into(), base: None };
    Increase { write, old: Usage::default(), new, unstated: BTreeMap::new(), dry_run: false }
}

fn pod(namespace: &str, name: &str, gpus: i64) -> Increase {
    let spec = json!({"containers": [{"resources": {"limits": {"example.com/gpu": gpus}}}]});
    create(GroupResource::pods(), namespace, name, &json!({"spec": spec}))
}

fn devices(class: &str, count: i64) -> Value {
    json!({"spec": {"devices": {"requests": [{"exactly": {"deviceClassName": class, "count": count}}]}}})
}

fn claim(name: &str, object: &Value) -> Increase {
    create(GroupResource::device_claims(), "a", name, object)
}

fn generated(pod: &str, count: i64) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": pod, "controller": true});
    let mut claim = devices("gpu", count);
    claim["metadata"] = json!({"annotations": {GENERATED: "true"}, "ownerReferences": [owner]});
    claim
}

fn show(model: &mut Model, Increase { write, new, .. }: Increase) {
    let counted = Counted { uid: write.uid, version: 0, usage: new.into(), ends: None };
    model.counts.get_mut(&write.resource).unwrap().put(&write.namespace, &write.name, Some(counted));
}

fn used(model: &Model) -> i64 {
    let limit = &model.forest.get("org").unwrap().limits["cap"];
    quota::status(model, limit).unwrap_or_else(|| limit.status.clone()).used.values().next().unwrap().units()
}

/// Whether each is admitted, when the watches show none of them.
fn admitted<const N: usize>(model: &Model, increases: [Increase; N]) -> [bool; N] {
    let mut ledger = Ledger::default();
    increases.map(|increase| match decide(model, &mut ledger, &increase) {
        Decision::Admit => true,
        Decision::Exceeded(_) => false,
        other => panic!("{other:?}"),
    })
}

fn waits(model: &Model, ledger: &Ledger, increase: &Increase) -> bool {
    matches!(decide(model, &mut ledger.clone(), increase), Decision::Wait(_))
}

#[test]
fn reserved_pods_and_claims_of_every_serving_class_share_one_limit() {
    let mut model = replica(GPUS);
    model.forest.classes.put("newer".into(), Some("example.com/gpu".into()));
    let increases = [
        pod("b", "p", 2),
        claim("c", &devices("gpu", 3)),
        claim("d", &devices("gpu", 1)),
        pod("b", "q", 2),
        claim("e", &devices("newer", 1)),
        claim("f", &devices("newer", 1)),
        claim("g", &devices("other", 9)),
    ];
    assert_eq!(admitted(&model, increases), [true, false, true, false, true, false, true]);
}

#[test]
fn the_implicit_name_of_a_class_counts_its_claims() {
    let model = replica("requests.deviceclass.resource.kubernetes.io/gpu");
    let increases = [claim("c", &devices("gpu", 4)), claim("d", &devices("gpu", 1)), pod("b", "p", 1)];
    assert_eq!(admitted(&model, increases), [true, false, true]);
}

#[test]
fn a_pod_and_its_generated_claims_count_as_the_larger_of_the_two() {
    let mut model = replica(GPUS);
    let increases = [
        pod("a", "p", 4),
        claim("larger", &generated("p", 5)),
        claim("stray", &generated("absent", 1)),
        claim("c", &generated("p", 4)),
        claim("second", &generated("p", 1)),
    ];
    assert_eq!(admitted(&model, increases), [true, false, false, true, false]);
    show(&mut model, pod("a", "p", 3));
    show(&mut model, claim("c", &generated("p", 3)));
    assert_eq!(used(&model), 3);
    show(&mut model, pod("a", "p", 0));
    assert_eq!(used(&model), 3);
}

#[test]
fn a_generated_claim_counts_in_full_while_another_pod_uses_it() {
    let mut model = replica(GPUS);
    show(&mut model, pod("a", "p", 2));
    for (user, expected) in [("p", 2), ("q", 4)] {
        let mut object = generated("p", 2);
        object["status"] = json!({"reservedFor": [{"uid": user}]});
        show(&mut model, claim("c", &object));
        assert_eq!(used(&model), expected);
    }
}

#[test]
fn an_object_that_takes_the_name_of_a_pod_or_its_claim_is_not_covered_by_the_other() {
    let mut model = replica(GPUS);
    show(&mut model, pod("a", "p", 4));
    show(&mut model, claim("c", &generated("p", 4)));
    assert_eq!(admitted(&model, [pod("a", "p/new", 4), claim("c/new", &devices("gpu", 4))]), [false, false]);
}

#[test]
fn an_allowance_for_claims_holds_room_against_pods() {
    let allowance = Allowance {
        serial: 1,
        holder: 1,
        resource: GroupResource::device_claims(),
        namespaces: vec!["org".into()],
        usage: claim("c", &devices("gpu", 2)).new,
    };
    let ledger = Ledger { allowances: vec![allowance], ..Ledger::default() };
    assert_eq!([2, 3].map(|gpus| waits(&replica(GPUS), &ledger, &pod("b", "p", gpus))), [false, true]);
}

#[test]
fn only_requests_for_devices_wait_for_classes_and_claims_to_be_known() {
    let waiting = |model: &Model, ledger: &Ledger| {
        [pod("b", "p", 0), pod("b", "p", 1), claim("c", &devices("gpu", 1))]
            .map(|it| waits(model, ledger, &it))
    };
    let (mut ahead, mut ledger) = (replica(GPUS), Ledger::default());
    ahead.forest.classes.progress.reach(7);
    ahead.forest.classes.progress.note(Some(7));
    ledger.require_trees(&ahead);
    assert_eq!(waiting(&ahead, &ledger), [false; 3]);
    assert_eq!(waiting(&replica(GPUS), &ledger), [false, true, true]);

    let mut unlisted = replica(GPUS);
    unlisted.forest.classes.watch = Watch::Failing("forbidden".into());
    assert_eq!(waiting(&unlisted, &Ledger::default()), [false, true, true]);

    let claims = ahead.counts.get_mut(&GroupResource::device_claims()).unwrap();
    claims.gaps.open_everywhere(Instant::now());
    assert_eq!(waiting(&ahead, &ledger), [false, true, true]);
}

#[test]
fn claims_count_only_while_their_class_serves_the_resource() {
    let mut model = replica(GPUS);
    show(&mut model, claim("c", &devices("gpu", 3)));
    assert_eq!((used(&model), model.forest.counted_resources().len()), (3, 2));
    assert!(model.forest.classes.put("gpu".into(), None));
    assert_eq!((used(&model), model.forest.counted_resources()), (0, [GroupResource::pods()].into()));
}
