//! The kinds that we know only by their objects: other projects', and those that the user's `k8s-openapi` may be too old for.

use kube::core::{ApiResource, GroupVersionKind};
use trimtab::ResourceType;

pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    name: &'static str,
    pub plural: &'static str,
}

const fn kind(group: &'static str, version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { group, version, name, plural }
}

const fn pod_group(group: &'static str, version: &'static str) -> Kind {
    kind(group, version, "PodGroup", "podgroups")
}

/// Those of Kubernetes 1.37 and 1.36. No release serves both.
pub static NATIVE: [Kind; 2] =
    [pod_group("scheduling.k8s.io", "v1beta1"), pod_group("scheduling.k8s.io", "v1alpha2")];
pub static COSCHEDULING: Kind = pod_group("scheduling.x-k8s.io", "v1alpha1");
pub static VOLCANO: Kind = pod_group("scheduling.volcano.sh", "v1beta1");
pub static KAI: Kind = pod_group("scheduling.run.ai", "v2alpha2");
pub static JOB_SET: Kind = kind("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets");
pub static LEADER_WORKER_SET: Kind =
    kind("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", "leaderworkersets");
pub static RAY_CLUSTER: Kind = kind("ray.io", "v1", "RayCluster", "rayclusters");
pub static SPARK_APPLICATION: Kind =
    kind("sparkoperator.k8s.io", "v1beta2", "SparkApplication", "sparkapplications");
pub static TOPOLOGIES: [Kind; 2] = [
    kind("kueue.x-k8s.io", "v1beta2", "Topology", "topologies"),
    kind("kai.scheduler", "v1alpha1", "Topology", "topologies"),
];

const DEVICES: &str = "resource.k8s.io";
pub static CLAIM: Kind = kind(DEVICES, "v1", "ResourceClaim", "resourceclaims");
pub static SLICE: Kind = kind(DEVICES, "v1", "ResourceSlice", "resourceslices");
pub static DEVICE_CLASS: Kind = kind(DEVICES, "v1", "DeviceClass", "deviceclasses");
/// Those of Kubernetes 1.37, 1.36 and before.
pub static TAINT_RULES: [Kind; 3] = [taint_rule("v1"), taint_rule("v1beta2"), taint_rule("v1alpha3")];

const fn taint_rule(version: &'static str) -> Kind {
    kind(DEVICES, version, "DeviceTaintRule", "devicetaintrules")
}

/// One version of each.
pub static ALL: [&Kind; 14] = [
    &CLAIM,
    &SLICE,
    &DEVICE_CLASS,
    &TAINT_RULES[0],
    &NATIVE[0],
    &COSCHEDULING,
    &VOLCANO,
    &KAI,
    &JOB_SET,
    &LEADER_WORKER_SET,
    &RAY_CLUSTER,
    &SPARK_APPLICATION,
    &TOPOLOGIES[0],
    &TOPOLOGIES[1],
];

impl Kind {
    pub fn resource(&self) -> ResourceType {
        let kind = GroupVersionKind::gvk(self.group, self.version, self.name);
        let is_namespaced =
            !matches!(self.name, "Topology" | "ResourceSlice" | "DeviceClass" | "DeviceTaintRule");
        ResourceType::new(ApiResource::from_gvk_with_plural(&kind, self.plural), is_namespaced)
    }
}
