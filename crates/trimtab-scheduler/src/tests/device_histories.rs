//! Seeded histories of pods with claims, with bursts, failing writes, lagging watches and kills. They are judged from the
//! objects alone.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use trimtab::Quantity;

use super::{
    device_cases::case,
    device_oracle::{list, world_of},
    seeds,
    world::{OPEN, Thing, World, pod},
};
use crate::{
    action::{Action, Write},
    names,
};

fn nanos(quantity: &Value) -> i128 {
    quantity.as_str().unwrap().parse::<Quantity>().unwrap().nanos()
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// No device is given twice, and no capacity or counter is overdrawn.
fn check_devices(world: &World) {
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    for result in world.claims().flat_map(Thing::results).filter(|it| it["adminAccess"] != true) {
        by_device
            .entry(["driver", "pool", "device"].map(|it| result[it].as_str().unwrap()))
            .or_default()
            .push(result);
    }
    let mut counters = BTreeMap::<_, i128>::new();
    for ([driver, pool, name], results) in by_device {
        let all = world
            .others
            .values()
            .map(|it| &it.0["spec"])
            .filter(|it| it["driver"] == driver && it["pool"]["name"] == pool);
        let newest = all.clone().filter_map(|it| it["pool"]["generation"].as_i64()).max().unwrap();
        let slices = all.filter(|it| it["pool"]["generation"] == newest);
        let device =
            slices.clone().flat_map(|it| list(&it["devices"])).find(|it| it["name"] == name).unwrap();
        assert!(
            results.len() == 1 || device["allowMultipleAllocations"] == true,
            "{pool}/{name} is given twice"
        );
        for (capacity, all) in entries(&device["capacity"]) {
            let taken = results.iter().filter_map(|it| it["consumedCapacity"].get(capacity)).map(nanos);
            assert!(taken.sum::<i128>() <= nanos(&all["value"]), "{capacity} of {pool}/{name} is overdrawn");
        }
        for consumed in list(&device["consumesCounters"]) {
            let set = slices
                .clone()
                .flat_map(|it| list(&it["sharedCounters"]))
                .find(|it| it["name"] == consumed["counterSet"])
                .unwrap();
            for (counter, amount) in entries(&consumed["counters"]) {
                let sum = counters.entry((driver, pool, set["name"].as_str(), counter)).or_default();
                *sum += nanos(&amount["value"]);
                assert!(
                    *sum <= nanos(&set["counters"][counter]["value"]),
                    "{counter} of pool {pool} is overdrawn"
                );
            }
        }
    }
}

/// A pod is bound only with its claim allocated and reserved for it, and its devices ready.
fn check_write(world: &World, action: &Action) {
    check_devices(world);
    if let Write::Bind { .. } = action.write {
        let pod = &world.pods[action.pod.key.name()];
        let claim = world.claim(pod.labelled("claim"));
        assert!(
            claim.reserved_for().iter().any(|it| it["uid"] == *action.pod.uid),
            "{} is bound without its claim",
            pod.name()
        );
        let must_wait = claim.results().iter().any(|it| it["bindingConditions"].is_array());
        assert!(
            !must_wait || claim.0["status"]["devices"].is_array(),
            "{} is bound before its devices are ready",
            pod.name()
        );
    }
}

/// Does the drivers' part.
fn make_ready(world: &mut World) {
    let unready = world.claims().filter(|it| !it.results().is_empty() && it.0["status"]["devices"].is_null());
    for claim in unready.cloned().collect::<Vec<_>>() {
        let report = |result: &Value| {
            let conditions =
                list(&result["bindingConditions"]).iter().map(|it| json!({ "type": it, "status": "True" }));
            Thing(result.clone()).with(&["conditions"], conditions.collect::<Value>()).0
        };
        let reports: Value = claim.results().iter().map(report).collect();
        world.put(claim.with(&["status", "devices"], reports));
    }
}

/// Some pods, which may be a gang and may share a claim.
fn submit(world: &mut World, random: &mut Rng, name: &str, claim: &Thing) {
    let (size, priority, is_gang, shares) =
        (random.usize(1..5), random.i32(0..3), random.bool(), random.u8(..3) == 0);
    if shares {
        world.put(claim.clone().named(name));
    }
    for at in 0..size {
        let member = format!("{name}-{at}");
        let mut pod = pod(&member, 100).spec("priority", priority);
        if is_gang {
            pod = pod.label(names::KUEUE_GROUP, name).annotation(names::KUEUE_COUNT, &size.to_string());
        }
        let mut things = if shares {
            vec![pod.naming(name).label("claim", name)]
        } else {
            pod.label("claim", &format!("{member}-claim")).with_claim(claim.clone()).into()
        };
        random.shuffle(&mut things);
        for it in things {
            world.put(it);
        }
    }
}

fn play(seed: u64, done: &mut BTreeMap<&'static str, usize>) {
    println!("seed {seed}");
    let (case, mut random) = (case(seed), Rng::with_seed(seed));
    let claims: Vec<_> =
        list(&case["steps"]).iter().flat_map(|it| list(&it["claims"])).cloned().map(Thing).collect();
    let mut world = world_of(&case, OPEN);
    world.watcher = check_write;
    for turn in 0..40 {
        for burst in 0..random.usize(..3) * usize::from(turn < 25) {
            let claim = &claims[random.usize(..claims.len())];
            submit(&mut world, &mut random, &format!("j{turn}-{burst}"), claim);
        }
        let ending =
            world.pods.values().filter(|it| random.u8(..if it.is_terminating() { 2 } else { 12 }) == 0);
        ending.cloned().collect::<Vec<_>>().iter().for_each(|it| world.withdraw(it));
        random.bool().then(|| world.collect_claims());
        random.bool().then(|| make_ready(&mut world));
        world.chaos = (turn < 30).then(|| random.fork());
        world.kill_after = (turn < 30 && random.u8(..5) == 0).then(|| random.usize(1..6));
        world.settle();
        world.pass(10);
        check_devices(&world);
    }
    // At rest, no waiting pod has devices.
    for _ in 0..8 {
        world.reap();
        world.collect_claims();
        make_ready(&mut world);
        world.pass(100);
    }
    for user in world.claims().flat_map(Thing::reserved_for) {
        assert!(
            !world.pods[user["name"].as_str().unwrap()].is_waiting(),
            "{user} waits, and keeps its claim"
        );
    }
    *done.entry("restart").or_default() += world.restarts;
    world.log.iter().for_each(|(verb, _)| *done.entry(verb).or_default() += 1);
    let things: Vec<_> =
        world.pods.values().chain(world.nodes.values()).chain(world.others.values()).cloned().collect();
    for it in &things {
        world.withdraw(it);
    }
    world.settle();
    world.pass(3 * 3600);
    let left = world.leftovers();
    assert!(left.is_empty(), "{left:?}");
}

#[test]
fn no_device_counter_or_capacity_is_ever_given_twice() {
    let mut done = BTreeMap::new();
    seeds(20).for_each(|seed| play(seed, &mut done));
    println!("{done:?}");
    assert!(
        ["bind", "evict", "deallocate", "restart"].iter().all(|it| done.get(it) >= Some(&3)),
        "too tame: {done:?}"
    );
}
