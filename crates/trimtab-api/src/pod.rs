//! The labels and annotations that say which workload a pod belongs to.

/// The label or annotation that names a pod's application.
pub const APP_ID: &str = "yunikorn.apache.org/app-id";
/// An older label for the same.
pub const LEGACY_APP_ID: &str = "applicationId";
/// Spark's label for the same.
pub const SPARK_APP_ID: &str = "spark-app-selector";
/// The label or annotation by which a pod asks for a queue.
pub const QUEUE: &str = "yunikorn.apache.org/queue";
/// An older label for the same.
pub const LEGACY_QUEUE: &str = "queue";
/// The labels of Kueue and KAI for the same.
pub const OTHER_QUEUES: [&str; 2] = ["kueue.x-k8s.io/queue-name", "kai.scheduler/queue"];
/// The label that names a PodGroup of scheduler-plugins.
pub const COSCHEDULING_GROUP: &str = "scheduling.x-k8s.io/pod-group";
/// The annotation that names a PodGroup of Volcano.
pub const VOLCANO_GROUP: &str = "scheduling.k8s.io/group-name";
/// The annotation that names a PodGroup of KAI.
pub const KAI_GROUP: &str = "pod-group-name";
/// The label that names a pod's JobSet.
pub const JOBSET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";
/// The label that names a pod's `LeaderWorkerSet`.
pub const LWS_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
/// The label that names a pod's RayCluster.
pub const RAY_CLUSTER: &str = "ray.io/cluster";
/// The label that names a pod's `SparkApplication`.
pub const SPARK_APPLICATION: &str = "sparkoperator.k8s.io/app-name";

/// The application that a pod names, given lookups of its labels and annotations. An empty value is ignored.
pub fn application<'a, T: AsRef<str>>(
    label: impl Fn(&str) -> Option<&'a T>,
    annotation: impl Fn(&str) -> Option<&'a T>,
) -> Option<&'a T> {
    let places = [label(APP_ID), annotation(APP_ID), label(LEGACY_APP_ID), label(SPARK_APP_ID)];
    places.into_iter().flatten().find(|id| !id.as_ref().is_empty())
}

/// The queue that a pod asks for, found in the same way. A placement rule may still put the pod elsewhere.
pub fn requested_queue<'a, T: AsRef<str>>(
    label: impl Fn(&str) -> Option<&'a T>,
    annotation: impl Fn(&str) -> Option<&'a T>,
) -> Option<&'a T> {
    [label(QUEUE), annotation(QUEUE), label(LEGACY_QUEUE)]
        .into_iter()
        .chain(OTHER_QUEUES.into_iter().map(&label))
        .flatten()
        .find(|it| !it.as_ref().is_empty())
}

/// The Flink cluster of a pod with these labels.
pub fn flink_cluster<'a, T: AsRef<str> + 'a>(label: impl Fn(&str) -> Option<&'a T>) -> Option<String> {
    let is_flink = label("type")?.as_ref().starts_with("flink-");
    label("app").filter(|_| is_flink).map(|it| it.as_ref().to_owned())
}
