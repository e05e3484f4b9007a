//! Which gang a pod is in, as far as the pod itself tells.

use std::sync::Arc;

use trimtab_api::pod::{SPARK_APP_ID, flink_cluster};

use super::{GangSource, Meta, PodView, Text, TopologyRequest, non_empty, wants_gang};
use crate::names;

#[derive(Clone, Debug, Default)]
pub struct Membership {
    /// Tells the gang from the others of its namespace. It is empty for task groups, whose application does.
    pub gang: Text,
    pub declared_by: DeclaredBy,
    pub role: Text,
    /// The name and uid of the pod's controller.
    pub controller: Option<(Text, Text)>,
    /// The Job that controls the pod.
    pub job: Option<Text>,
    pub topology: Option<Arc<TopologyRequest>>,
    /// Whether the pod asks for a gang to be inferred, if it says.
    pub wants_gang: Option<bool>,
    /// Whether it is of a Spark or Flink cluster, whose other pods are made once the first runs.
    pub has_driver: bool,
    /// Whether its controller can be scaled down with no change to the gang's declaration.
    pub is_scalable: bool,
    /// A demand that the scheduler cannot meet.
    pub unsupported: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DeclaredBy {
    #[default]
    Nothing,
    /// The object of this name, in the pod's namespace.
    Object(GangSource, Text),
    /// Kueue's annotation with the gang's size.
    Count(usize),
    TaskGroups,
}

/// How the pod names its gang: the gang, what declares it, and the pod's role.
type Named<'a> = (Text, DeclaredBy, Option<&'a str>);

fn pod_group(source: GangSource, name: &str) -> (Text, DeclaredBy) {
    (format!("{source}/{name}").into(), DeclaredBy::Object(source, name.into()))
}

fn declared<'a>(pod: &'a PodView, unsupported: &mut Option<Text>) -> Option<Named<'a>> {
    let Meta { labels, annotations, .. } = &pod.metadata;
    let groups = [
        (
            GangSource::Native,
            Some(&*pod.spec.scheduling_group.pod_group_name).filter(|it| !it.is_empty()),
            None,
        ),
        (GangSource::Coscheduling, labels.given(names::COSCHEDULING_GROUP), None),
        (GangSource::Volcano, annotations.given(names::VOLCANO_GROUP), Some(names::VOLCANO_TASK)),
        (GangSource::Kai, annotations.given(names::KAI_GROUP), Some(names::KAI_SUBGROUP)),
    ];
    if let Some((source, Some(name), role)) = groups.into_iter().find(|(_, name, _)| name.is_some()) {
        let (gang, by) = pod_group(source, name);
        return Some((gang, by, role.and_then(|key| annotations.given(key).or_else(|| labels.given(key)))));
    }
    if let Some(name) = labels.given(names::KUEUE_GROUP) {
        let count = annotations.given(names::KUEUE_COUNT).and_then(|it| it.trim().parse().ok());
        if count.is_none() {
            *unsupported =
                Some(format!("its annotation {} is not a whole number", names::KUEUE_COUNT).into());
        }
        // The pods of such a group are made one by one, each once the last runs.
        let count = count.filter(|_| annotations.given(names::KUEUE_FAST_ADMISSION) != Some("true"));
        let role = annotations.given(names::KUEUE_ROLE);
        return Some((format!("group/{name}").into(), DeclaredBy::Count(count.unwrap_or(1)), role));
    }
    let role = annotations.given(names::TASK_GROUP);
    let gang =
        annotations.get(names::PLACEHOLDER_GANG).filter(|_| annotations.get(names::PLACEHOLDER).is_some());
    (role.is_some() || annotations.given(names::TASK_GROUPS).is_some())
        .then(|| (gang.cloned().unwrap_or_default(), DeclaredBy::TaskGroups, role))
}

fn inferred(metadata: &Meta) -> Option<Named<'_>> {
    let label = |key| metadata.labels.given(key);
    let (source, name, part, role) = if let Some(group) = label(names::LWS_GROUP) {
        let role = if label(names::LWS_INDEX) == Some("0") { names::LEADER } else { names::WORKER };
        (GangSource::LeaderWorkerSet, label(names::LWS_NAME)?, Some(group), Some(role))
    } else if let Some(cluster) = label(names::RAY_CLUSTER) {
        // Not a RayJob's submitter, which is made once the cluster is ready.
        let role = match label(names::RAY_NODE_TYPE)? {
            "head" => Some(names::RAY_HEAD),
            "worker" => label(names::RAY_GROUP),
            _ => return None,
        };
        (GangSource::RayCluster, cluster, None, role)
    } else if let Some(name) = label(names::SPARK_APPLICATION) {
        (GangSource::SparkApplication, name, label(SPARK_APP_ID), label(names::SPARK_ROLE))
    } else if let Some(name) = label(names::JOBSET_NAME) {
        (GangSource::JobSet, name, label(names::JOBSET_ATTEMPT), label(names::JOBSET_JOB))
    } else {
        (GangSource::Job, &*metadata.controller().filter(|it| &*it.kind == "Job")?.name, None, None)
    };
    let gang = part.map_or_else(|| format!("{source}/{name}"), |part| format!("{source}/{name}/{part}"));
    Some((gang.into(), DeclaredBy::Object(source, name.into()), role))
}

impl Membership {
    /// `None` for a pod that says nothing about gangs, and has no owner from which one could be inferred.
    pub(super) fn read(pod: &PodView) -> Option<Box<Self>> {
        let (metadata @ Meta { labels, annotations, .. }, mut unsupported) = (&pod.metadata, None);
        let named = declared(pod, &mut unsupported).or_else(|| inferred(metadata));
        let (gang, declared_by, role) = named.unwrap_or_default();
        let role = role.unwrap_or_default();
        let topology =
            TopologyRequest::of_role(annotations, role).or_else(|| TopologyRequest::of_workload(annotations));
        if let Some(key) = names::SLICES.into_iter().find(|key| annotations.given(key).is_some()) {
            unsupported = Some(format!("its annotation {key} asks for slices").into());
        } else if pod.spec.workload_ref.is_some() {
            unsupported = Some(
                "its spec.workloadRef is of Kubernetes 1.35, and only spec.schedulingGroup is read".into(),
            );
        }
        let wants_gang = wants_gang(labels, annotations).or(topology.is_some().then_some(true));
        if declared_by == DeclaredBy::Nothing && wants_gang != Some(true) && unsupported.is_none() {
            return None;
        }
        let controller = metadata.controller();
        let kind = controller.map_or("", |it| &it.kind);
        Some(Box::new(Self {
            gang,
            declared_by,
            role: role.into(),
            controller: controller.map(|it| (it.name.clone(), it.uid.clone())),
            job: controller.filter(|_| kind == "Job").and_then(|it| non_empty(it.name.clone())),
            topology: topology.map(Arc::new),
            wants_gang,
            has_driver: labels.given(SPARK_APP_ID).is_some()
                || flink_cluster(|key| labels.get(key)).is_some(),
            is_scalable: matches!(kind, "ReplicaSet" | "StatefulSet" | "ReplicationController"),
            unsupported,
        }))
    }
}
