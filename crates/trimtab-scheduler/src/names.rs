//! The labels, annotations and other names that users' manifests rely on.

use trimtab::util::cut;
pub use trimtab_api::pod::{APP_ID, LEGACY_APP_ID, LEGACY_QUEUE, QUEUE};

/// The values of `spec.schedulerName` that we answer to.
pub const SCHEDULERS: [&str; 2] = ["trimtab", "yunikorn"];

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
pub const QUEUE_GUARANTEED: &str = "trimtab.dev/queue-guaranteed";
pub const QUEUE_WEIGHT: &str = "trimtab.dev/queue-weight";

/// Annotations on a gang's pods.
pub const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
pub const TASK_GROUP: &str = "yunikorn.apache.org/task-group-name";
pub const GANG_PARAMETERS: &str = "yunikorn.apache.org/schedulingPolicyParameters";
pub const PLACEHOLDER: &str = "internal.yunikorn.apache.org/placeholder";
/// A condition of a gang's first pod.
pub const GANG_CONDITION: &str = "trimtab.dev/Gang";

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

/// ConfigMaps in our own namespace: the last good configuration, and the resizes that standbys ask the leader about.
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
    // FNV-1a, since the standard hashers may change.
    let hash = text
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, it| (hash ^ u64::from(it)).wrapping_mul(0x100_0000_01b3));
    (0..10).map(|at| char::from(DIGITS[(hash >> (5 * at) & 31) as usize])).collect()
}
