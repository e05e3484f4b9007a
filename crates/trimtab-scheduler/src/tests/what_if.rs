//! A what-if, against what then happens when the change is made.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    claims,
    reports::{TEAMS, churn, company},
    seeds,
    tenants::quota,
    world::{GPU, OPEN, Thing, World, node, pod, queues},
};
use crate::{
    names::{QUEUE_GUARANTEED, QUEUE_MAX},
    reports::{Outcome, Proposal, QueuesReport, Setting, WhatIfReport, try_out},
};

fn setting() -> Setting {
    Setting { maps: [None, None], config_namespace: "ours".into(), follows_tenants: true }
}

fn what_if(world: &World, proposal: &Proposal) -> WhatIfReport {
    try_out(world.core.clone(), proposal.check(setting(), &world.core).unwrap(), &|| false).unwrap()
}

fn of_file(text: &str) -> Proposal {
    Proposal { queue_files: vec![text.into()], ..Proposal::default() }
}

fn of_quota(quota: &Thing) -> Proposal {
    Proposal { quotas: vec![quota.0.clone()], ..Proposal::default() }
}

fn told(report: &WhatIfReport) -> Vec<String> {
    let line = |it: &crate::reports::Effect| {
        let queues: Vec<_> = it.from.iter().chain(&it.queue).cloned().collect();
        format!("{:?} {} {}", it.outcome, it.pods.join(","), queues.join(">"))
    };
    report.effects.iter().map(line).collect()
}

/// Lets time pass in a cluster where an evicted pod goes at once.
fn run(world: &mut World, seconds: u64) {
    let end = world.now + 1000 * seconds.cast_signed();
    loop {
        while !world.reap().is_empty() {}
        if world.now >= end {
            return;
        }
        world.now = world.core.next_deadline().map_or(end, |it| it.0.clamp(world.now + 1, end));
        world.settle();
    }
}

#[test]
fn making_the_change_does_what_the_what_if_said() {
    let mut seen = BTreeSet::new();
    for seed in seeds(40) {
        let (mut random, mut world) = (Rng::with_seed(seed), company());
        world.add([quota("lab").annotation(QUEUE_MAX, &format!("{GPU}={}", random.u8(..12)))]);
        for step in 0..25 {
            churn(&mut world, &mut random, step);
        }
        run(&mut world, 2000);
        let gpus = random.u8(..=16);
        let term = [QUEUE_GUARANTEED, QUEUE_MAX][random.usize(..2)];
        let quota = quota(TEAMS[random.usize(..2)].0).annotation(term, &format!("{GPU}={gpus}"));
        let file = queues(&format!("{{name: default, resources: {{guaranteed: {{{GPU}: {gpus}}}}}}}"));
        let is_file = random.usize(..3) == 0;
        let report = what_if(&world, &if is_file { of_file(&file) } else { of_quota(&quota) });

        let before = world.pods.clone();
        if is_file {
            world.configure(&file);
        } else {
            world.add([quota]);
        }
        run(&mut world, report.horizon_seconds);
        let outcome = |old: &Thing| match world.pods.get(old.name()) {
            None => Some(Outcome::Preempt),
            Some(new) if new.is_failed() && !old.is_failed() => Some(Outcome::Reject),
            Some(new) => (old.is_waiting() && !new.is_waiting()).then_some(Outcome::Start),
        };
        let workers = before.values().filter(|it| !it.is_placeholder());
        let happened: BTreeMap<_, _> = workers.filter_map(|it| Some((it.name(), outcome(it)?))).collect();
        let said = report.effects.iter().flat_map(|it| it.pods.iter().map(|pod| (&**pod, it.outcome)));
        assert_eq!(said.collect::<BTreeMap<_, _>>(), happened, "seed {seed}");
        let used = |it: &QueuesReport| it.queues[0].resources[GPU].clone();
        assert_eq!(used(&report.after), used(&QueuesReport::of(world.state())), "seed {seed}");
        seen.extend(happened.into_values());
    }
    assert!(seen.contains(&Outcome::Start) && seen.contains(&Outcome::Preempt), "{seen:?}");
}

#[test]
fn what_would_happen_anyway_is_left_out_and_what_would_no_longer_is_told() {
    let file = |guaranteed| {
        queues(&format!(
            "{{name: hog}}, {{name: default, resources: {{guaranteed: {{vcore: {guaranteed}}}}}}}"
        ))
    };
    let mut world = World::new(&file(2), [node("n", 2)]);
    world.add([pod("hog", 2000).queue("root.hog")]);
    world.add([pod("owed", 2000)]);
    assert_eq!(told(&what_if(&world, &of_file(&file(2)))), [""; 0]);
    assert_eq!(told(&what_if(&world, &of_file(&file(0)))), ["Wait owed root.default", "Spare hog root.hog"]);
    assert_eq!(world.did("bind"), ["hog"]);
}

#[test]
fn moves_and_rejections_are_told_for_now_and_for_the_next_submission() {
    let mut world = World::new(&queues("{name: a}, {name: b}"), [node("n", 8)]);
    world.add([pod("in-a", 1000).queue("root.a"), pod("in-b", 1000).queue("root.b")]);
    world.add([pod("stray", 1000).queue("root.c").owned_by("ReplicaSet", "web")]);
    world.pass(2);
    let report = what_if(&world, &of_file(&queues("{name: b}, {name: c}")));
    assert_eq!(told(&report), ["RejectIfResubmitted in-a root.a", "Start stray root.c"]);
    let report = what_if(&world, &of_file(&queues("{name: b}, {name: default}")));
    assert_eq!(told(&report), ["Start stray root.default", "MoveIfResubmitted in-a root.a>root.default"]);
    let report = what_if(&world, &of_quota(&quota("work")));
    assert_eq!(
        told(&report),
        ["Start stray root.work", "Move in-a root.a>root.work", "Move in-b root.b>root.work"]
    );

    // Its rejection is a second away.
    world.add([pod("doomed", 1000).queue("root.d")]);
    assert_eq!(
        told(&what_if(&world, &of_file(&queues("{name: a}, {name: b}, {name: d}")))),
        ["Start doomed root.d"]
    );
}

#[test]
fn a_lower_maximum_preempts_after_its_delay_and_a_victims_devices_are_used_again() {
    let file = |a: &str| {
        let children = format!(
            "{{name: a, properties: {{quota.preemption.delay: 2h}}, resources: {{max: {{{a}}}}}}}, {{name: default}}"
        );
        queues(&children).replacen("queues:", "preemption: {quotapreemptionenabled: true}, queues:", 1)
    };
    let mut world = claims::cluster(&file("vcore: 8"), 1, 2, &json!({}));
    let [claim, holder] = claims::claimant("holder", json!({ "count": 2 }));
    world.add([claim, holder.queue("root.a")]);
    world.add(["x", "y", "z"].into_iter().flat_map(|it| claims::claimant(it, json!({}))));
    let report = what_if(&world, &of_file(&file("vcore: 0")));
    let expected = ["Preempt holder root.a", "Start x root.default", "Start y root.default"];
    assert_eq!((told(&report), report.horizon_seconds), (expected.map(String::from).to_vec(), 7260));
}

#[test]
fn a_config_map_is_laid_over_the_other_and_what_would_not_apply_is_refused() {
    let world = company();
    let map = |name: &str, data: Value| json!({ "metadata": { "name": name }, "data": data });
    let of_map = |map| Proposal { config_maps: vec![map], ..Proposal::default() };
    let stored = serde_json::from_value(map("yunikorn-defaults", json!({ "queues.yaml": OPEN }))).unwrap();
    let proposal = of_map(map("yunikorn-configs", json!({ "service.clusterId": "east" })));
    let change = proposal.check(Setting { maps: [Some(stored), None], ..setting() }, &world.core).unwrap();
    assert_eq!(change.config.unwrap().queue_text, OPEN);

    let elsewhere = json!({ "metadata": { "name": "yunikorn-configs", "namespace": "theirs" } });
    for (proposal, cause) in [
        (of_map(elsewhere), "the scheduler reads that of ours"),
        (of_map(map("yunikorn-configs", json!(7))), "cannot be read"),
        (of_file("partitions: 3"), "line 1"),
        (Proposal { queue_files: vec![OPEN.into(); 2], ..Proposal::default() }, "more than one"),
        (of_quota(&quota("lab").named("Our Share")), "its name must be"),
        (of_quota(&quota("nowhere")), "its namespace does not exist"),
        (of_quota(&quota("lab").annotation(QUEUE_MAX, "cpus=1")), "names nothing"),
    ] {
        let refusal = proposal.check(setting(), &world.core).err().unwrap_or_default();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
    let untenanted =
        of_quota(&quota("lab")).check(Setting { follows_tenants: false, ..setting() }, &world.core);
    assert!(untenanted.err().unwrap().contains("--tenant-queues"));
    assert!(
        try_out(world.core.clone(), of_file(OPEN).check(setting(), &world.core).unwrap(), &|| true).is_none()
    );
}

#[test]
fn a_guarantee_that_admission_would_refuse_gets_a_warning() {
    let guarantee = |team, gpus: u8| quota(team).annotation(QUEUE_GUARANTEED, &format!("{GPU}={gpus}"));
    let mut world = company();
    world.add([guarantee("acme", 8), guarantee("shop", 4), guarantee("lab", 0)]);
    assert_eq!(what_if(&world, &of_quota(&guarantee("lab", 4))).warnings, [""; 0]);
    let warnings = what_if(&world, &of_quota(&guarantee("lab", 5))).warnings;
    assert!(warnings.concat().contains(&format!("above them: {GPU} of lab, {GPU} of shop.")), "{warnings:?}");
}
