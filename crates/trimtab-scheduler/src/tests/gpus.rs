//! GPU nodes and gangs of GPU pods, for the tests of gangs.

use serde_json::json;

use super::world::{GPU, NAMESPACE, Thing, World, node, object, pod};
use crate::names;

/// Nodes of 8 GPUs, named after their racks: `a0`, `a1`, `b0`.
pub fn racks(sizes: &[usize]) -> Vec<Thing> {
    let rack = |(rack, size): (char, &usize)| {
        (0..*size).map(move |at| {
            node(&format!("{rack}{at}"), 64).allocatable(GPU, "8").label("rack", &rack.to_string())
        })
    };
    ('a'..).zip(sizes).flat_map(rack).collect()
}

pub fn world(queues: &str, sizes: &[usize]) -> World {
    let mut world = World::new(queues, racks(sizes));
    world.watcher = World::assert_room;
    world
}

pub fn gpu_pod(name: &str, gpus: i64) -> Thing {
    pod(name, 1000).request(GPU, &gpus.to_string())
}

/// Pods `NAME-0` and on, with no application id and in no gang.
pub fn pods(name: &str, count: usize, gpus: i64) -> Vec<Thing> {
    (0..count).map(|at| gpu_pod(&format!("{name}-{at}"), gpus).nameless().label("job", name)).collect()
}

pub fn each(pods: Vec<Thing>, change: impl Fn(Thing) -> Thing) -> Vec<Thing> {
    pods.into_iter().map(change).collect()
}

/// A gang in Kueue's dialect, which needs no other object.
pub fn gang(name: &str, count: usize, gpus: i64) -> Vec<Thing> {
    each(pods(name, count, gpus), |it| {
        it.label(names::KUEUE_GROUP, name).annotation(names::KUEUE_COUNT, &count.to_string())
    })
}

/// A gang with one task group of this size, whose pods have no application id.
pub fn task_gang(name: &str, count: usize, gpus: i64) -> Vec<Thing> {
    let groups = json!([{ "name": "all", "minMember": count, "minResource": { "cpu": 1, "memory": "1Gi", GPU: gpus } }]);
    let pods = each(pods(name, count, gpus), |it| it.annotation(names::TASK_GROUP, "all"));
    each(pods, |it| it.annotation(names::TASK_GROUPS, &groups.to_string()).owned_by("Job", name))
}

pub fn owner(kind: &str, name: &str, spec: serde_json::Value) -> Thing {
    object(kind, NAMESPACE, name).with(&["metadata", "uid"], name).with(&["spec"], spec)
}

impl World {
    /// The nodes of a job's pods that are bound and staying, sorted.
    pub fn nodes_of(&self, job: &str) -> Vec<&str> {
        let pods = self.bound().filter(|it| it.labelled("job") == job && !it.is_terminating());
        let mut nodes: Vec<_> = pods.map(Thing::node).collect();
        nodes.sort_unstable();
        nodes
    }

    pub fn running(&self, job: &str) -> usize {
        self.nodes_of(job).len()
    }

    /// Removes all of a job's pods at once.
    pub fn remove_job(&mut self, job: &str) {
        for name in self
            .pods
            .values()
            .filter(|it| it.labelled("job") == job)
            .map(|it| it.name().to_owned())
            .collect::<Vec<_>>()
        {
            self.forget(&name);
        }
        self.settle();
    }
}
