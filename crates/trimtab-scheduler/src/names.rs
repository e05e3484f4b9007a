//! The labels, annotations and other names that users' manifests rely on.

use trimtab::util::cut;
pub use trimtab_api::pod::{
    APP_ID, COSCHEDULING_GROUP, JOBSET_NAME, KAI_GROUP, LEGACY_APP_ID, LEGACY_QUEUE, LWS_NAME, OTHER_QUEUES,
    QUEUE, RAY_CLUSTER, SPARK_APPLICATION, VOLCANO_GROUP,
};

/// The values of `spec.schedulerName` that we always answer to.
pub const SCHEDULERS: [&str; 2] = ["trimtab", "yunikorn"];

/// All the values that we answer to.
#[derive(Clone, Debug, Default)]
pub struct SchedulerNames {
    pub others: Vec<String>,
}

impl SchedulerNames {
    pub fn all(&self) -> impl Iterator<Item = &str> {
        SCHEDULERS.into_iter().chain(self.others.iter().map(String::as_str))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.all().any(|it| it == name)
    }
}

pub const PREFIX: &str = "yunikorn.apache.org/";
pub const USER_INFO: &str = "yunikorn.apache.org/user.info";
pub const ALLOW_PREEMPTION: &str = "yunikorn.apache.org/allow-preemption";
/// Annotations on a namespace, which overrule the webhook's filters.
pub const ENABLE_NAMESPACE: &str = "yunikorn.apache.org/namespace.enableYuniKorn";
pub const GENERATE_APP_ID: &str = "yunikorn.apache.org/namespace.generateAppId";

/// More annotations on a namespace.
pub const PARENT_QUEUE: &str = "yunikorn.apache.org/parentqueue";
pub const NAMESPACE_QUOTA: &str = "yunikorn.apache.org/namespace.quota";
pub const NAMESPACE_GUARANTEED: &str = "yunikorn.apache.org/namespace.guaranteed";
pub const NAMESPACE_APPLICATIONS: &str = "yunikorn.apache.org/namespace.maxApps";
pub const NAMESPACE_CPU: &str = "yunikorn.apache.org/namespace.max.cpu";
pub const NAMESPACE_MEMORY: &str = "yunikorn.apache.org/namespace.max.memory";

/// Starts the annotations on a hierarchical quota that give the terms of its namespace's queue.
pub const QUEUE_TERMS: &str = "trimtab.dev/queue-";
pub const QUEUE_MAX: &str = "trimtab.dev/queue-max";
pub const QUEUE_GUARANTEED: &str = trimtab_api::hnc::queue_terms::GUARANTEED;
pub const QUEUE_WEIGHT: &str = "trimtab.dev/queue-weight";
pub const QUEUE_ORDER: &str = "trimtab.dev/queue-order";

/// Annotations on a gang's pods.
pub const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
pub const TASK_GROUP: &str = "yunikorn.apache.org/task-group-name";
pub const GANG_PARAMETERS: &str = "yunikorn.apache.org/schedulingPolicyParameters";
pub const PLACEHOLDER: &str = "internal.yunikorn.apache.org/placeholder";
/// A condition of a gang's first pod.
pub const GANG_CONDITION: &str = "trimtab.dev/Gang";
/// An annotation on a placeholder of a gang that was inferred.
pub const PLACEHOLDER_GANG: &str = "trimtab.dev/placeholder-of";

/// A label or annotation on a workload, its pods or its namespace, which has a gang inferred.
pub const GANG: &str = "trimtab.dev/gang";
/// Annotations that a binding adds.
pub const GANG_SIZE: &str = "trimtab.dev/gang-started-with";
pub const BACKFILL: &str = "trimtab.dev/backfill";

/// The finalizer of an allocated resource claim, and the annotation of one that is made for extended resources.
pub const CLAIM_FINALIZER: &str = "resource.kubernetes.io/delete-protection";
pub const EXTENDED_CLAIM: &str = "resource.kubernetes.io/extended-resource-claim";
/// With a device class's name after it, an extended resource that every class serves.
pub const CLASS_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

/// How a pod joins a gang in other schedulers' dialects, and says which role it has there.
pub const VOLCANO_TASK: &str = "volcano.sh/task-spec";
pub const KAI_SUBGROUP: &str = "kai.scheduler/subgroup-name";
pub const KUEUE_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
pub const KUEUE_COUNT: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const KUEUE_FAST_ADMISSION: &str = "kueue.x-k8s.io/pod-group-fast-admission";
pub const KUEUE_ROLE: &str = "kueue.x-k8s.io/role-hash";

/// The labels and annotations without [`PREFIX`] that choose a pod's queue or gang.
pub const STEERING: [&str; 8] = [
    LEGACY_QUEUE,
    OTHER_QUEUES[0],
    OTHER_QUEUES[1],
    PLACEHOLDER_GANG,
    COSCHEDULING_GROUP,
    VOLCANO_GROUP,
    KAI_GROUP,
    KUEUE_GROUP,
];

/// The required level, the preferred level, and the Topology object.
pub const KAI_TOPOLOGY: [&str; 3] = [
    "kai.scheduler/topology-required-placement",
    "kai.scheduler/topology-preferred-placement",
    "kai.scheduler/topology",
];
/// The required level, the preferred level, and the name under which several roles share a domain.
pub const KUEUE_TOPOLOGY: [&str; 3] = [
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-preferred-topology",
    "kueue.x-k8s.io/podset-group-name",
];
/// These ask for a domain for each slice of a role.
pub const SLICES: [&str; 3] = [
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology-constraints",
    "kai.scheduler/segment-topology-required-placement",
];

/// The labels that operators put on their pods.
pub const JOBSET_JOB: &str = "jobset.sigs.k8s.io/replicatedjob-name";
pub const JOBSET_ATTEMPT: &str = "jobset.sigs.k8s.io/restart-attempt";
pub const LWS_GROUP: &str = "leaderworkerset.sigs.k8s.io/group-key";
pub const LWS_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
pub const RAY_GROUP: &str = "ray.io/group";
pub const RAY_NODE_TYPE: &str = "ray.io/node-type";
pub const SPARK_ROLE: &str = "spark-role";
/// The roles in a `LeaderWorkerSet`'s gang, and that of a Ray cluster's head. No worker group can have its name.
pub const LEADER: &str = "leader";
pub const WORKER: &str = "worker";
pub const RAY_HEAD: &str = "(head)";

/// Annotations on a pod that may borrow CPUs, and on one that has.
pub const RUNTIME: &str = "predictions.scheduler.titus.netflix.com/runtime";
pub const BORROWED_CPUS: &str = "opportunistic.scheduler.titus.netflix.com/cpu";
pub const BORROWED_FROM: &str = "opportunistic.scheduler.titus.netflix.com/id";
/// A condition of a pod that borrows. It alone counts, since a tenant can write annotations.
pub const LOAN_CONDITION: &str = "trimtab.dev/Borrowing";

/// The annotation on a volume claim that has it provisioned for a node.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// The name of both of our webhook configurations.
pub const WEBHOOKS: &str = "trimtab-scheduler";

/// ConfigMaps in our own namespace: the last good configuration, use over time, and the resizes that standbys ask the
/// leader about.
pub const USAGE: &str = "trimtab-scheduler-usage";
pub const LAST_GOOD: &str = "trimtab-scheduler-last-good";
pub const RESIZES: &str = "trimtab-scheduler-resizes";

/// The longest application id that we make up. It must fit in a label.
const MAX_APP_ID: usize = 63;
/// In an application id, this ending stands for the pod's uid, which it does not have at admission.
pub const UNIQUE_ENDING: &str = "-uniqueautogen";

/// The id of the application of a pod that names none. A unique one ends in [`UNIQUE_ENDING`].
pub fn generated_app_id(namespace: &str, unique: bool) -> String {
    let mut id = if unique {
        format!("{}{UNIQUE_ENDING}", cut(namespace, 26))
    } else {
        format!("yunikorn-{namespace}-autogen")
    };
    id.truncate(id.floor_char_boundary(MAX_APP_ID));
    // A label's value may not end in a dash.
    id.truncate(id.trim_end_matches('-').len());
    id
}

/// Ten letters and digits that stand for `text`. They are the same in every run and release.
pub fn short_hash(text: &str) -> String {
    const DIGITS: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let hash = hash(text);
    (0..10).map(|at| char::from(DIGITS[(hash >> (5 * at) & 31) as usize])).collect()
}

/// FNV-1a, since the standard hashers may change.
pub fn hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, it| (hash ^ u64::from(it)).wrapping_mul(0x100_0000_01b3))
}
