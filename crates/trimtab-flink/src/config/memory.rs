//! The two kinds of Flink process, and what each asks of a node.

use super::{Conf, values::Bytes};
use crate::api::{Role, Spec};

pub const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    JobManager,
    TaskManager,
}

impl Process {
    pub const BOTH: [Self; 2] = [Self::JobManager, Self::TaskManager];

    /// As in configuration keys and labels.
    pub fn name(self) -> &'static str {
        ["jobmanager", "taskmanager"][self as usize]
    }

    pub fn field(self) -> &'static str {
        ["spec.jobManager", "spec.taskManager"][self as usize]
    }

    pub fn role(self, spec: &Spec) -> Option<&Role> {
        [&spec.job_manager, &spec.task_manager][self as usize].as_ref()
    }

    /// Its key under `kubernetes.`.
    pub fn key(self, rest: &str) -> String {
        format!("kubernetes.{}.{rest}", self.name())
    }

    pub fn memory_key(self, rest: &str) -> String {
        format!("{}.memory.{rest}", self.name())
    }

    pub fn cpu(self, conf: &Conf) -> f64 {
        // Flink gives a TaskManager a core for each slot.
        let usual = if self == Self::TaskManager { conf.get(super::options::SLOTS).into() } else { 1.0 };
        conf.parsed(&self.key("cpu.amount")).unwrap_or(usual)
    }

    /// Its limit of `cpu` or `memory`, as a multiple of its request.
    pub fn limit_factor(self, conf: &Conf, resource: &str) -> f64 {
        conf.parsed(&self.key(&format!("{resource}.limit-factor"))).unwrap_or(1.0)
    }

    /// The memory of the whole process, by Flink's model if only parts are given.
    pub fn memory(self, conf: &Conf) -> Option<Bytes> {
        let size = |rest: &str| conf.parsed::<Bytes>(&self.memory_key(rest)).map(|it| it.0);
        let or_mib = |rest: &str, usual: u64| size(rest).unwrap_or(usual * MIB);
        // A part that is a fraction of a whole, which is the part and `rest` together.
        let share = |part: &str, rest: u64, least: u64, most: u64| {
            let fraction =
                conf.parsed::<f64>(&self.memory_key(&format!("{part}.fraction"))).unwrap_or(0.1).min(0.99);
            let (least, most) = (or_mib(&format!("{part}.min"), least), or_mib(&format!("{part}.max"), most));
            Bytes(rest).times(fraction / (1.0 - fraction)).0.min(most).max(least)
        };
        let from_parts = || {
            if self == Self::JobManager {
                return Some(size("heap.size")? + or_mib("off-heap.size", 128));
            }
            let framework = or_mib("framework.heap.size", 128) + or_mib("framework.off-heap.size", 128);
            let rest =
                framework + size("task.heap.size")? + or_mib("task.off-heap.size", 0) + size("managed.size")?;
            Some(rest + share("network", rest, 64, 1 << 30))
        };
        let derived = || {
            let rest = size("flink.size").or_else(from_parts)? + or_mib("jvm-metaspace.size", 256);
            Some(rest + share("jvm-overhead", rest, 192, 1024))
        };
        size("process.size").or_else(derived).map(Bytes)
    }
}

/// The parts of a TaskManager's memory that tuning starts from, in bytes.
pub struct TaskManagerMemory {
    pub total: u64,
    pub overhead: u64,
    /// The framework's and the tasks'.
    pub off_heap: u64,
    pub framework_heap: u64,
    pub managed: u64,
    pub network: u64,
}

impl TaskManagerMemory {
    /// `None` if the total is not known, or is too small for its parts.
    pub fn of(conf: &Conf) -> Option<Self> {
        let key = |rest: &str| Process::TaskManager.memory_key(rest);
        let size = |rest: &str| conf.parsed::<Bytes>(&key(rest)).map(|it| it.0);
        let or_mib = |rest: &str, usual: u64| size(rest).unwrap_or(usual * MIB);
        let share = |part: &str, whole: u64, usual: f64| {
            Bytes(whole).times(conf.parsed(&key(&format!("{part}.fraction"))).unwrap_or(usual)).0
        };
        let total = Process::TaskManager.memory(conf)?.0;
        let beside_metaspace = total.checked_sub(or_mib("jvm-metaspace.size", 256))?;
        let overhead = match size("flink.size") {
            Some(flink) => beside_metaspace.checked_sub(flink)?,
            None => share("jvm-overhead", total, 0.1)
                .min(or_mib("jvm-overhead.max", 1024))
                .max(or_mib("jvm-overhead.min", 192)),
        };
        let flink = beside_metaspace.checked_sub(overhead)?;
        Some(Self {
            total,
            overhead,
            off_heap: or_mib("framework.off-heap.size", 128) + or_mib("task.off-heap.size", 0),
            framework_heap: or_mib("framework.heap.size", 128),
            managed: size("managed.size").unwrap_or_else(|| share("managed", flink, 0.4)),
            network: share("network", flink, 0.1)
                .min(size("network.max").unwrap_or(u64::MAX))
                .max(or_mib("network.min", 64)),
        })
    }
}
