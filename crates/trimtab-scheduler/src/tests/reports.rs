//! The reports of queues and of usage, against figures that are computed from the pods alone.
#![expect(clippy::cast_precision_loss, reason = "the sums are small")]

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::{ToSpan, civil::date};
use serde_json::json;
use trimtab::Quantity;

use super::{
    gangs, gpus, seeds,
    tenants::{namespace, quota, within},
    world::{GPU, OPEN, Thing, World, pod, queues},
};
use crate::{
    controller::usage::{decode, encode},
    facts::{EndView, PodFacts},
    model::queues::{Ledger, PastUse},
    names::{QUEUE_GUARANTEED, QUEUE_MAX, SchedulerNames, USER_INFO},
    reports::{Grouping, QueuesReport, UsageQuery, UsageReport},
    time::Time,
};

const DAY: i64 = 86_400_000;
/// Each namespace with its queue, which the oracle takes from here and not from the core.
pub const TEAMS: [(&str, &str); 3] =
    [("shop", "root.acme.shop"), ("lab", "root.acme.lab"), ("work", "root.default")];

pub fn company() -> World {
    let mut world = gpus::world(&queues("{name: default}"), &[1, 1]);
    world.add(["acme", "acme/shop", "acme/lab"].into_iter().flat_map(namespace));
    world.add([quota("shop").annotation(QUEUE_GUARANTEED, &format!("{GPU}=8"))]);
    world
}

/// A pod, a gang or part of a gang with placeholders arrives, or a pod goes.
pub fn churn(world: &mut World, random: &mut Rng, step: usize) {
    let (name, team) = (format!("p{step}"), TEAMS[random.usize(..3)].0);
    let user = ["sue", "bob"][random.usize(..2)];
    let pods = match random.usize(..7) {
        0 => gpus::gang(&name, 2, random.i64(1..=8)).into_iter().map(|it| it.app(&name)).collect(),
        1 => gangs::gang(&name, 3, 30_000, "").split_off(random.usize(..3)),
        2 | 3 => {
            if let Some(name) = random.choice(world.pods.keys().cloned()) {
                world.remove(&name);
            }
            Vec::new()
        }
        4 => vec![pod(&name, random.i64(1..5000))],
        _ => vec![gpus::gpu_pod(&name, random.i64(1..=4))],
    };
    world.add(pods.into_iter().map(|it| within(team, it.user(user, &[]))));
}

fn queue_of(pod: &Thing) -> &'static str {
    TEAMS.iter().find(|it| it.0 == pod.text("/metadata/namespace")).unwrap().1
}

fn millis(quantity: &str) -> i64 {
    quantity.parse::<Quantity>().unwrap().millis()
}

#[test]
fn each_figure_of_the_queues_is_the_sum_of_the_pods() {
    let mut most_waiting = 0;
    for seed in seeds(12) {
        let (mut random, mut world) = (Rng::with_seed(seed), company());
        for step in 0..40 {
            churn(&mut world, &mut random, step);
            world.pass(random.i64(0..40));
            if random.bool() {
                world.reap();
            }
            let report = QueuesReport::of(world.state());
            for pod in world.pods.values() {
                assert!(report.queues.iter().any(|it| it.path == queue_of(pod)), "seed {seed}");
            }
            for queue in &report.queues {
                for resource in ["cpu", "memory", "pods", GPU] {
                    let inside = || world.pods.values().filter(|it| queue_of(it).starts_with(&queue.path));
                    let (waiting, used): (Vec<_>, Vec<_>) = inside().partition(|it| it.is_waiting());
                    let expected: [i64; 2] =
                        [used, waiting].map(|pods| pods.iter().map(|it| it.amount(resource)).sum());
                    let shown =
                        queue.resources.get(resource).map(|it| [millis(&it.used), millis(&it.waiting)]);
                    assert_eq!(shown.unwrap_or_default(), expected, "seed {seed}, {} {resource}", queue.path);
                    most_waiting = most_waiting.max(expected[1] * i64::from(resource == GPU));
                }
            }
        }
    }
    assert!(most_waiting > 0, "no history had GPUs waiting");
}

#[test]
fn an_idle_tenant_shows_its_terms_and_a_gang_counts_once() {
    let mut world = company();
    world.add([quota("acme").annotation(QUEUE_MAX, "cpu=4500m,memory=8Gi")]);
    let cpu = |world: &World, path: &str| {
        let report = QueuesReport::of(world.state());
        json!(report.queues.iter().find(|it| it.path == path).unwrap().resources["cpu"])
    };
    let paths: Vec<_> = QueuesReport::of(world.state()).queues.into_iter().map(|it| it.path).collect();
    assert_eq!(paths, ["root", "root.acme", "root.acme.shop", "root.default"]);
    world.add([within("lab", gangs::gang("first", 3, 1000, "").remove(0))]);
    world.pass(2);
    world.add([within("lab", gangs::gang("second", 3, 1000, "").remove(0))]);
    world.pass(2);
    let expected = json!({ "guaranteed": null, "max": "4500m", "used": "1", "held": "2", "waiting": "1" });
    assert_eq!(cpu(&world, "root.acme"), expected);
}

fn usage(world: &mut World, query: &UsageQuery) -> Result<UsageReport, String> {
    let now = Time(world.now);
    world.core.advance(now);
    query.answer(&world.core.past_use().ledger, now)
}

fn store_and_restart(world: &mut World) {
    world.stored_use = decode(&encode(world.core.past_use()).unwrap()).unwrap();
    world.restart();
}

#[test]
fn each_figure_of_usage_is_the_pods_requests_times_their_time_on_a_node() {
    for seed in seeds(12) {
        let (mut random, mut world) = (Rng::with_seed(seed), company());
        // By day, team, queue, user and resource.
        let mut expected = BTreeMap::<(i64, [String; 4]), f64>::new();
        for step in 0..40 {
            churn(&mut world, &mut random, step);
            let end = world.now + random.i64(1..3 * 3_600_000);
            while world.now < end {
                let next = world.core.next_deadline().map_or(end, |it| it.0.clamp(world.now + 1, end));
                let (day, next) = (world.now / DAY, next.min((world.now / DAY + 1) * DAY));
                for pod in world.bound() {
                    let user: serde_json::Value = serde_json::from_str(pod.annotated(USER_INFO)).unwrap();
                    for resource in ["cpu", GPU] {
                        let names = [
                            pod.text("/metadata/namespace"),
                            queue_of(pod),
                            user["user"].as_str().unwrap(),
                            resource,
                        ];
                        *expected.entry((day, names.map(String::from))).or_default() +=
                            (pod.amount(resource) * (next - world.now)) as f64 / 3.6e9;
                    }
                }
                world.now = next;
                world.settle();
            }
            world.reap();
            match random.usize(..6) {
                0 => store_and_restart(&mut world),
                1 => drop(world.core.past_use()),
                _ => {}
            }
            world.settle();
        }
        assert!(world.now > DAY);
        let mut shown = BTreeMap::new();
        for day in 0..=world.now / DAY {
            let on = Some(date(1970, 1, 1) + day.days());
            let by = vec![Grouping::Team, Grouping::Queue, Grouping::User];
            for row in
                usage(&mut world, &UsageQuery { from: on, to: on, by, ..UsageQuery::default() }).unwrap().rows
            {
                for (resource, hours) in row.hours {
                    let names = [row.team.clone(), row.queue.clone(), row.user.clone(), Some(resource)];
                    shown.insert((day, names.map(Option::unwrap)), hours);
                }
            }
        }
        for key in expected.keys().chain(shown.keys()) {
            let [expected, shown] = [&expected, &shown].map(|it| it.get(key).copied().unwrap_or(0.0));
            // The world's clock moves a millisecond with each new object, which the sums above leave out.
            assert!((expected - shown).abs() < 0.005, "seed {seed}, {key:?}: {shown}, not {expected}");
        }
    }
}

/// Jumps, since a world that is at rest needs no step in between.
fn pass_days(world: &mut World, days: i64) {
    world.now = (world.now / DAY + days) * DAY;
    world.settle();
}

#[test]
fn a_new_leader_counts_the_days_without_one_and_a_move_splits_the_use() {
    let mut world = company();
    world.add([within("shop", gpus::gpu_pod("long", 2))]);
    pass_days(&mut world, 1);
    world.stored_use = world.core.past_use().clone();
    world.now = 3 * DAY;
    world.restart();
    world.add([namespace("other"), namespace("other/shop")].concat());
    pass_days(&mut world, 1);
    let query = UsageQuery { by: vec![Grouping::Queue], depth: Some(1), ..UsageQuery::default() };
    let rows = |world: &mut World, query: &UsageQuery| -> Vec<_> {
        let rows = usage(world, query).unwrap().rows.into_iter();
        rows.map(|it| format!("{} {:.2}", it.queue.unwrap(), it.hours[GPU])).collect()
    };
    assert_eq!(rows(&mut world, &query), ["root.acme 144.00", "root.other 48.00"]);
    let (queue, from) = (Some("root.Acme".into()), Some(date(1970, 1, 3)));
    assert_eq!(rows(&mut world, &UsageQuery { from, queue, ..query }), ["root.acme 48.00"]);
}

#[test]
fn a_backup_that_is_restored_under_a_running_leader_is_added_once() {
    let mut world = company();
    world.add([within("shop", gpus::gpu_pod("old", 2))]);
    pass_days(&mut world, 1);
    let backup = world.core.past_use().clone();
    // A new cluster, which has run a pod for a day before the backup comes.
    world.pods.clear();
    world.now = 2 * DAY;
    world.restart();
    world.add([within("shop", gpus::gpu_pod("new", 1))]);
    pass_days(&mut world, 1);
    let own = world.core.past_use().clone();
    assert_eq!(
        [own.clone(), backup.clone(), backup, own].map(|it| world.core.add_restored_use(it)),
        [false, true, false, false]
    );
    let mut hours = |from| {
        let report = usage(&mut world, &UsageQuery { from, ..UsageQuery::default() }).unwrap();
        report.rows.iter().map(|it| it.hours[GPU]).sum::<f64>().round()
    };
    assert_eq!(
        [hours(Some(date(1970, 1, 1))), hours(Some(date(1970, 1, 2)))].map(|it| it.to_string()),
        ["72", "24"]
    );
    let accounts = world.core.past_use().accounts.values().flat_map(|it| it.values());
    assert_eq!(format!("{:.0}", accounts.map(|it| it.total[GPU]).sum::<f64>() / 3600.0), "72");
}

#[test]
fn a_pod_that_finished_without_a_leader_counts_until_its_end() {
    let mut world = company();
    world.add([within("lab", gpus::gpu_pod("job", 2))]);
    pass_days(&mut world, 1);
    world.stored_use = world.core.past_use().clone();
    let stopped = json!([{ "state": { "terminated": { "finishedAt": "1970-01-02T06:00:00Z" } } }]);
    let job = world.pods["job"].clone().with(&["status", "containerStatuses"], stopped);
    let ended = |pod: &Thing| serde_json::from_value::<EndView>(pod.0.clone()).unwrap().status.ended();
    assert_eq!(ended(&job), None);
    let job = job.with(&["status", "phase"], "Succeeded");
    world.pods.insert("job".into(), job.clone());
    world.now = 3 * DAY;
    world.restart();
    let facts =
        PodFacts::as_it_ran(serde_json::from_value(job.0.clone()).unwrap(), &SchedulerNames::default());
    world.core.count_finished(&facts.unwrap(), ended(&job).unwrap());
    let report =
        usage(&mut world, &UsageQuery { by: vec![Grouping::Queue], ..UsageQuery::default() }).unwrap();
    let rows: Vec<_> =
        report.rows.into_iter().map(|it| format!("{} {:.2}", it.queue.unwrap(), it.hours[GPU])).collect();
    assert_eq!(rows, ["root.acme.lab 60.00"]);
    assert_eq!(world.state().queues.find("root.acme.lab"), None);
}

#[test]
fn old_days_become_months_which_cannot_be_split_and_then_expire() {
    let mut world = gpus::world(OPEN, &[1]);
    world.add([pod("long", 1000)]);
    let february = |last| UsageQuery {
        from: Some(date(1970, 2, 1)),
        to: Some(date(1970, 2, last)),
        ..UsageQuery::default()
    };
    pass_days(&mut world, 119);
    assert_eq!(json!(usage(&mut world, &february(10)).unwrap().total), json!({ "cpu": 240.0 }));
    pass_days(&mut world, 1);
    assert!(
        usage(&mut world, &february(10))
            .unwrap_err()
            .contains("1970-02-01 to 1970-02-28 is kept only as one sum")
    );
    pass_days(&mut world, 668);
    assert_eq!(json!(usage(&mut world, &february(28)).unwrap().total), json!({ "cpu": 672.0 }));
    pass_days(&mut world, 2);
    assert!(usage(&mut world, &february(28)).unwrap_err().contains("no use is known before 1970-03-01"));
    assert_eq!(world.core.past_use().ledger.months.keys().next(), Some(&date(1970, 3, 1)));
}

#[test]
fn a_ledger_that_is_too_large_to_store_loses_users_and_no_teams_use() {
    let mut random = Rng::with_seed(1);
    let mut row = |at: usize| {
        let user: String = std::iter::repeat_with(|| random.alphanumeric()).take(400).collect();
        json!([{ "namespace": format!("team-{}", at % 2), "queue": "root.a", "user": user }, { "cpu": 3600.0 }])
    };
    let days = json!({ "1970-01-01": (0..4000).map(&mut row).collect::<Vec<_>>() });
    let past_use: PastUse =
        serde_json::from_value(json!({ "ledger": { "since": 0, "days": days } })).unwrap();
    let packed = encode(&past_use).unwrap();
    let by_team = |ledger: &Ledger| {
        UsageQuery { by: vec![Grouping::Team], ..UsageQuery::default() }.answer(ledger, Time(0))
    };
    let stored = decode(&packed).unwrap().ledger;
    assert!(packed.len() <= 1_000_000 && (2000..4000).contains(&stored.len()), "{}", stored.len());
    assert_eq!(by_team(&stored), by_team(&past_use.ledger));
}

/// Add samples, and never edit one.
#[test]
fn a_stored_ledger_is_read_whole() {
    let row =
        r#"[[{"namespace":"lab","queue":"root.lab","user":"sue"},{"cpu":7200.5,"nvidia.com/gpu":60.0}]]"#;
    let ledger = format!(r#"{{"since":1000,"days":{{"2026-03-02":{row}}},"months":{{"2025-12-01":{row}}}}}"#);
    let text = format!(r#"{{"until":5000,"accounts":{{}},"ledger":{ledger}}}"#);
    assert_eq!(serde_json::to_string(&serde_json::from_str::<PastUse>(&text).unwrap()).unwrap(), text);
}
