//! Use over time, and the order that follows it.

use super::{
    gpus::{gpu_pod, world},
    world::{GPU, World, queues},
};
use crate::controller::usage;

const HOUR: i64 = 3600;

/// GPU hours: in all, and decayed.
fn hours(world: &mut World, queue: &str, user: &str) -> [String; 2] {
    let account = &world.core.past_use().accounts[queue][user];
    [&account.total, &account.decayed].map(|it| format!("{:.1}", it[GPU] / 3600.0))
}

#[test]
fn use_adds_up_halves_each_day_and_survives_a_restart_without_counting_twice() {
    let mut world = world(&queues("{name: default}"), &[1]);
    world.add([gpu_pod("short", 4).user("sue", &[]), gpu_pod("long", 1).user("bob", &[])]);
    world.pass(HOUR / 2);
    world.remove("short");
    world.pass(60);
    assert_eq!(hours(&mut world, "root.default", "sue"), ["2.0", "2.0"]);
    world.stored_use = usage::decode(&usage::encode(world.core.past_use()).unwrap()).unwrap();
    world.pass(12 * HOUR);
    world.restart();
    world.pass(12 * HOUR);
    assert_eq!(hours(&mut world, "root.default", "sue"), ["2.0", "1.0"]);
    assert_eq!(hours(&mut world, "root.default", "bob"), ["24.5", "17.6"]);
}

/// Add samples, and never edit one.
#[test]
fn stored_use_is_read_whole() {
    let text =
        r#"{"until":5000,"accounts":{"root.a":{"sue":{"total":{"cpu":7200.0},"decayed":{"cpu":3600.5}}}}}"#;
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packed, text.as_bytes()).unwrap();
    assert_eq!(serde_json::to_string(&usage::decode(&packed.finish().unwrap()).unwrap()).unwrap(), text);
}

#[test]
fn a_queue_that_chooses_so_serves_first_the_queue_or_user_that_has_used_least() {
    for (policy, [other_queue, other_user], first) in [
        ("fifo", ["a", "bob"], "again"),
        ("usage", ["a", "bob"], "fresh"),
        ("fifo", ["b", "sue"], "again"),
        ("usage", ["b", "sue"], "fresh"),
    ] {
        let file = queues(&format!(
            "{{name: p, properties: {{application.sort.policy: {policy}}}, queues: [{{name: a}}, {{name: b}}]}}"
        ));
        let mut world = world(&file, &[1]);
        let of = |name, queue: &str, user| gpu_pod(name, 8).queue(&format!("root.p.{queue}")).user(user, &[]);
        world.add([of("earlier", "a", "sue")]);
        world.pass(HOUR);
        world.add([of("again", "a", "sue"), of("fresh", other_queue, other_user)]);
        // The shell does this every minute.
        world.core.past_use();
        world.remove("earlier");
        assert_eq!(world.did("bind"), ["earlier", first], "{policy} {other_queue}");
    }
}

#[test]
fn the_accounts_stay_within_a_config_map_and_lose_no_use() {
    let mut world = world(&queues("{name: default}"), &[1]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut account = || {
        let seconds = ["cpu", "memory", "ephemeral-storage", GPU, "a.io/b", "a.io/c", "a.io/d", "a.io/e"];
        let seconds: serde_json::Map<_, _> =
            seconds.iter().map(|it| ((*it).into(), (1e12 * random.f64()).into())).collect();
        let name: String = std::iter::repeat_with(|| random.alphanumeric()).take(128).collect();
        let decayed: serde_json::Map<_, _> =
            seconds.keys().map(|it| (it.clone(), (1e12 * random.f64()).into())).collect();
        (name, serde_json::json!({ "total": seconds, "decayed": decayed }))
    };
    let users: serde_json::Map<_, _> = std::iter::repeat_with(&mut account).take(3000).collect();
    world.stored_use =
        serde_json::from_value(serde_json::json!({ "accounts": { "root.default": users } })).unwrap();
    let cpu = |it: &crate::model::queues::PastUse| {
        it.accounts.values().flat_map(|it| it.values()).map(|it| it.total["cpu"]).sum::<f64>()
    };
    let before = cpu(&world.stored_use);
    world.restart();
    let kept = world.core.past_use();
    assert!((cpu(kept) / before - 1.0).abs() < 1e-9 && usage::encode(kept).unwrap().len() < 900 << 10);
    assert_eq!(kept.accounts["root.default"].len(), 1999);
}
