//! Sizes a TaskManager's memory from what the job uses, and from the network buffers of its next parallelism.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Exchange, Graph, Tuning};
use crate::config::{
    Conf,
    effective::Effective,
    memory::{MIB, Process, TaskManagerMemory},
    options,
    values::Bytes,
};

/// Each would contradict the tuned sizes.
const REMOVED: [&str; 3] = ["flink.size", "task.heap.size", "managed.size"];

/// The most that any TaskManager uses, averaged over the window.
#[derive(Clone, Copy)]
pub struct Usage {
    pub heap: Bytes,
    pub metaspace: Bytes,
    pub managed: Bytes,
}

/// Whether a tuning can work over the operator's own configuration, from which it cannot remove keys.
pub fn is_possible(defaults: &Conf) -> bool {
    REMOVED.iter().all(|key| defaults.text(&Process::TaskManager.memory_key(key)).is_none())
}

/// `conf` is the user's own configuration, whose memory is never exceeded. `None` if the job does not fit into that.
pub fn tune(
    conf: &Effective,
    graph: &Graph,
    changes: &BTreeMap<String, u32>,
    usage: Usage,
) -> Option<Tuning> {
    let memory = TaskManagerMemory::of(conf)?;
    let with_overhead = |used: Bytes| used.times(1.0 + conf.get(options::TUNING_OVERHEAD)).0;
    let in_whole_mib = |bytes: u64| bytes.div_ceil(MIB).max(1).saturating_mul(MIB);
    // A job that starts at its own parallelism needs the buffers that it is known to work with.
    let at_start = if conf.may_ignore_overrides() { memory.network } else { 0 };
    let network = in_whole_mib(network(conf, graph, changes).max(at_start));
    let metaspace = in_whole_mib(with_overhead(usage.metaspace));
    let fixed = [memory.off_heap, memory.overhead, network, metaspace];
    let mut left =
        fixed.into_iter().try_fold(memory.total, u64::checked_sub).filter(|it| *it > usage.heap.0)?;
    let mut take = |wanted: u64| {
        let taken = wanted.min(left);
        left -= taken;
        taken
    };
    // The average of a nearly idle heap is too little for a restore, so Flink keeps the heap that it asks for itself.
    let mut heap = take(in_whole_mib(with_overhead(usage.heap).max(memory.framework_heap)));
    let managed = take(match usage.managed {
        Bytes(0) => 0,
        _ if conf.get(options::MAXIMIZE_MANAGED) => u64::MAX,
        _ => memory.managed,
    });
    if usage.managed > Bytes(0) && managed == 0 {
        return None;
    }
    let [before, after] = [&BTreeMap::new(), changes].map(|it| f64::from(graph.task_managers(it, conf)));
    if conf.get(options::COMPENSATE) && before > after {
        heap += take(in_whole_mib(Bytes(heap).times(before / after - 1.0).0));
    }
    let total = memory.total - left;
    let fraction = |part: u64, whole: u64| Bytes((part * 1000).div_ceil(whole)).as_f64() / 1000.0;
    let size = |bytes: u64| {
        if bytes.is_multiple_of(MIB) { format!("{}m", bytes / MIB) } else { format!("{bytes}b") }
    };
    let overrides = [
        ("process.size", size(total)),
        ("framework.heap.size", size(0)),
        ("network.min", size(network)),
        ("network.max", size(network)),
        ("jvm-metaspace.size", size(metaspace)),
        ("managed.fraction", fraction(managed, heap + managed + network + memory.off_heap).to_string()),
        ("jvm-overhead.fraction", fraction(memory.overhead, total).to_string()),
    ];
    let key = |rest| Process::TaskManager.memory_key(rest);
    Some(Tuning {
        overrides: overrides.into_iter().map(|(rest, value)| (key(rest), value)).collect(),
        removals: REMOVED.map(key).into(),
    })
}

/// The bytes of network buffers if every slot holds a task of every vertex.
fn network(conf: &Conf, graph: &Graph, changes: &BTreeMap<String, u32>) -> u64 {
    let [per_channel, floating, slots] =
        [options::CHANNEL_BUFFERS, options::FLOATING_BUFFERS, options::SLOTS]
            .map(|it| u64::from(conf.get(it)));
    let buffers = graph.edges.iter().flat_map(|edge| {
        let [from, to] =
            edge.ends.each_ref().map(|(id, now)| u64::from(*changes.get(id).unwrap_or(now)).max(1));
        [(from, to), (to, from)].map(|(own, other)| {
            let channels = if edge.exchange == Exchange::Pointwise { other.div_ceil(own) } else { other };
            channels * per_channel + floating
        })
    });
    buffers
        .fold(0, u64::saturating_add)
        .saturating_mul(slots)
        .saturating_mul(conf.get(options::SEGMENT_SIZE).0)
}

impl Tuning {
    /// The text of the Event that recommends it.
    pub fn describe(&self, is_applied: bool) -> String {
        let keys = Conf::flatten(&self.overrides);
        let outcome = if is_applied { "is tuned to" } else { "could be tuned to" };
        format!(
            "the TaskManagers' memory {outcome} {}, without {}",
            keys.iter().map(|(key, value)| format!("{key}: {value}")).format(", "),
            self.removals.join(", ")
        )
    }
}
