//! Seeded claims, against Kubernetes' own allocator in `tests/device-oracle`.

use std::{
    collections::BTreeSet,
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use trimtab::Quantity;

use super::{
    device_cases::case,
    device_features::{FEATURES, features},
    seeds,
    world::{OPEN, Thing, World, pod},
};

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn world_of(case: &Value, queues: &str) -> World {
    let things = ["nodes", "classes", "slices", "rules"].into_iter().flat_map(|kind| list(&case[kind]));
    World::new(queues, things.cloned().map(Thing))
}

/// `None` without Go.
fn ask_oracle(cases: &[Value]) -> Option<Vec<Value>> {
    let module = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/device-oracle");
    let mut oracle = Command::new("go")
        .args(["run", "-C", module, "."])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .ok()?;
    let mut input = oracle.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || cases.iter().try_for_each(|it| writeln!(input, "{it}")));
        oracle.wait_with_output().unwrap()
    });
    assert!(output.status.success(), "the oracle failed");
    Some(serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect())
}

/// Without what differs from run to run, and with each quantity by its value.
fn comparable(mut allocation: Value) -> Value {
    allocation.as_object_mut().unwrap().remove("allocationTimestamp");
    for result in
        allocation["devices"]["results"].as_array_mut().unwrap().iter_mut().filter_map(Value::as_object_mut)
    {
        result.entry("shareID").and_modify(|it| *it = json!("some"));
        result.retain(|_, it| *it != false);
        for amount in result
            .get_mut("consumedCapacity")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(|it| it.values_mut())
        {
            *amount = json!(amount.as_str().unwrap().parse::<Quantity>().unwrap().nanos().to_string());
        }
    }
    allocation
}

/// Returns how many allocations were compared in full.
fn compare(seed: u64, case: &Value, answers: &Value) -> usize {
    let (mut world, mut compared) = (world_of(case, OPEN), 0);
    // Among shared devices we take the one that packs best, and Kubernetes the first.
    let shared = list(&case["slices"])
        .iter()
        .flat_map(|it| list(&it["spec"]["devices"]))
        .filter(|it| it["allowMultipleAllocations"] == true);
    let has_choice = shared.count() > 1;
    for (at, (step, answer)) in list(&case["steps"]).iter().zip(list(answers)).enumerate() {
        let (name, claims) =
            (format!("pod-{at}"), list(&step["claims"]).iter().cloned().map(Thing).collect::<Vec<_>>());
        let entries: Value =
            claims.iter().map(|it| json!({ "name": it.name(), "resourceClaimName": it.name() })).collect();
        let term = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [step["node"]] }] });
        let user = pod(&name, 1)
            .spec("resourceClaims", entries)
            .requires("nodeAffinity", json!({ "nodeSelectorTerms": [term] }));
        world.add(claims.iter().cloned().chain([user]));
        let fits = claims.iter().all(|it| !world.claim(it.name()).results().is_empty());
        let why = || world.state().wait_reason(&world.pods[&name].key());
        assert_eq!(
            fits,
            answer["allocations"].is_array(),
            "seed {seed}, step {at}: {:?}\n{step}\n{answer}",
            why()
        );
        // Both go on from Kubernetes' choice.
        for (claim, theirs) in claims.iter().zip(list(&answer["allocations"])) {
            let ours = world.claim(claim.name()).clone();
            if !has_choice {
                assert_eq!(
                    comparable(ours.0["status"]["allocation"].clone()),
                    comparable(theirs.clone()),
                    "seed {seed}, step {at}"
                );
                compared += 1;
            }
            world.put(ours.with(&["status", "allocation"], theirs));
        }
        world.remove(&name);
    }
    compared
}

#[test]
fn whether_claims_fit_a_node_is_what_kubernetes_says() {
    let cases: Vec<_> = seeds(200).map(case).collect();
    let Some(answers) = ask_oracle(&cases) else { return trimtab_testkit::missing_part("Go") };
    assert_eq!(answers.len(), cases.len());
    let (mut covered, mut compared) = (BTreeSet::new(), 0);
    for (seed, (case, answers)) in seeds(200).zip(cases.iter().zip(&answers)) {
        compared += compare(seed, case, answers);
        covered.extend(features(case, answers));
    }
    println!("{compared} allocations were compared in full");
    let missed: Vec<_> = FEATURES.into_iter().filter(|it| !covered.contains(it)).collect();
    assert!(
        missed.is_empty() && compared >= cases.len() / 4,
        "too tame: {compared} compared, and none with {missed:?}"
    );
}
