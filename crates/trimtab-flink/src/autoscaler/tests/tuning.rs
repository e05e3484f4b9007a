//! The sizes that memory tuning chooses.

use serde_json::{Value, json};

use super::{super::tuning::tune, *};
use crate::config::memory::MIB;

/// A source, a keyed worker and a chained sink, at a parallelism of 4 with 2 slots and 4 GiB.
fn tuned(keys: &Value, worker: u32, [heap, metaspace, managed]: [u64; 3]) -> Option<Value> {
    let mut conf =
        Conf::flatten(&json!({"taskmanager": {"memory.process.size": "4g", "numberOfTaskSlots": 2}}));
    conf.overlay(&Conf::flatten(keys));
    let edge = |from: &str, to: &str, exchange| Edge { ends: [from, to].map(|id| (id.into(), 4)), exchange };
    let mut graph = Job::new(0, &[]).graph;
    graph.vertices.iter_mut().for_each(|it| it.parallelism = 4);
    graph.edges =
        vec![edge("source", "worker", Exchange::AllToAll), edge("worker", "sink", Exchange::Pointwise)];
    let changes =
        STAGES.map(|(id, ..)| (id.into(), if id == "worker" { worker } else { worker.min(4) })).into();
    let [heap, metaspace, managed] = [heap, metaspace, managed].map(|it| Bytes(it * MIB));
    let tuning = tune(
        &on(conf.parsed::<String>("version").map_or(Version(1, 20), |it| it.try_into().unwrap()), conf),
        &graph,
        &changes,
        Usage { heap, metaspace, managed },
    )?;
    Some(Conf::flatten(&tuning.overrides).under("taskmanager.memory.").to_json())
}

fn fixed_overhead() -> Value {
    json!({"taskmanager.memory.jvm-overhead.max": "400m"})
}

#[test]
fn each_part_gets_what_it_uses_and_the_network_what_the_new_parallelism_needs() {
    // Buffers: 2 × 100 + 8 and 2 × 4 + 8 for the keyed edge, 2 + 8 and 2 × 25 + 8 for the other. Two slots of 32 KiB.
    let expected = json!({
        "process.size": "1267m", "framework.heap.size": "0m", "jvm-metaspace.size": "120m",
        "network.min": "19m", "network.max": "19m", "managed.fraction": "0", "jvm-overhead.fraction": "0.316",
    });
    assert_eq!(tuned(&fixed_overhead(), 100, [500, 100, 0]), Some(expected));
}

#[test]
fn flink_2_keeps_the_network_memory_that_its_job_starts_with() {
    let network =
        |worker| tuned(&json!({"version": "v2_2"}), worker, [500, 100, 0]).unwrap()["network.max"].take();
    assert_eq!([2, 4000].map(network), ["344m", "628m"]);
}

#[test]
fn managed_memory_that_is_used_keeps_its_size_or_takes_the_rest() {
    let size = |keys: Value| {
        let keys = json!({"taskmanager.memory": {"jvm-overhead.max": "400m", "managed.size": "1000m"}, "job.autoscaler": keys});
        let tuned = tuned(&keys, 100, [500, 100, 1]).unwrap();
        json!([tuned["process.size"], tuned["managed.fraction"]])
    };
    assert_eq!(size(json!({})), json!(["2267m", "0.573"]));
    assert_eq!(size(json!({"memory.tuning.maximize-managed-memory": true})), json!(["4096m", "0.792"]));
}

#[test]
fn fewer_task_managers_get_more_heap_each() {
    let total = |compensates: bool| {
        let mut keys = fixed_overhead();
        keys["job.autoscaler.memory.tuning.scale-down-compensation.enabled"] = compensates.into();
        tuned(&keys, 2, [500, 100, 0]).unwrap()["process.size"].take()
    };
    assert_eq!([false, true].map(total), ["1251m", "1851m"]);
}

#[test]
fn a_job_that_does_not_fit_its_specs_memory_is_not_tuned() {
    assert_eq!(tuned(&json!({}), 100, [3500, 100, 0]), None);
    assert_eq!(tuned(&json!({}), 30_000, [500, 100, 0]), None);
    assert_eq!(tuned(&json!({"taskmanager.memory.process.size": "300m"}), 4, [1, 1, 0]), None);
    // Its overhead is cut to what is left.
    assert_eq!(tuned(&json!({}), 100, [3000, 100, 0]).unwrap()["process.size"], "4096m");
}

#[test]
fn the_memory_quota_is_checked_with_the_tuned_size() {
    let scalings = |is_tuned: &str| {
        let mut job = Job::new(0, &[("quota.memory", "8g"), ("memory.tuning.enabled", is_tuned)]);
        job.is_tunable = true;
        job.conf.set("taskmanager.memory.process.size", "4g");
        job.spoil = |sample, _| {
            let used = [(rates::HEAP_USED, 1e8), (rates::METASPACE_USED, 1e8), (rates::MANAGED_USED, 0.0)];
            sample.global_metrics.extend(used.map(|(name, bytes)| (name.into(), bytes)));
        };
        job.run(25, |_| 300.0);
        (job.scalings.len(), job.notes[0].clone())
    };
    let recommended = || "Configuration recommendation".to_owned();
    assert_eq!(["false", "true"].map(scalings), [(0, recommended()), (1, recommended())]);
}
