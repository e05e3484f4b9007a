//! The size limits of the objects that the scheduler reads.
//!
//! Reading an object takes time in proportion to its size, which the API server bounds. These bound the parts that
//! are visited again for each node, pod or gang member.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("more than {most} {unit}")]
pub struct SizeLimit {
    pub most: usize,
    unit: &'static str,
}

const fn limit(most: usize, unit: &'static str) -> SizeLimit {
    SizeLimit { most, unit }
}

pub const POD_RESOURCES: SizeLimit = limit(32, "resource names");
/// Each has counts of its own, for every domain.
pub const POD_TERMS: SizeLimit = limit(64, "pod affinity terms and topology spreads");
pub const POD_REQUIREMENTS: SizeLimit = limit(512, "selector requirements and tolerations");
pub const POD_VALUES: SizeLimit = limit(20_000, "selector values");
pub const POD_CLAIMS: SizeLimit = limit(128, "volume claims, resource claims and inline disks");
pub const POD_DEVICES: SizeLimit = limit(256, "devices in its resource claims");
pub const POD_DEVICE_SELECTORS: SizeLimit = limit(64, "device selectors in its resource claims");
/// The API server's own.
pub const CLAIM_DEVICES: SizeLimit = limit(32, "devices");
pub const POD_PORTS: SizeLimit = limit(1024, "host ports");
pub const IDENTITY_GROUPS: SizeLimit = limit(1024, "groups in its identity");
pub const IDENTITY_BYTES: SizeLimit = limit(64 << 10, "bytes in its identity");

pub const GANG_MEMBERS: SizeLimit = limit(10_000, "members");
pub const GANG_GROUPS: SizeLimit = limit(100, "task groups");
/// An annotation has no more, but an `Application` resource may.
pub const GANG_KIBIBYTES: SizeLimit = limit(256, "KiB of task groups");
pub const GANG_GROUP_NAME: SizeLimit = limit(253, "bytes in a task group's name");
pub const GANG_TERMS: SizeLimit = limit(256, POD_TERMS.unit);
/// Each placeholder is a copy of its task group.
pub const GANG_MEBIBYTES: SizeLimit = limit(64, "MiB of placeholders");
pub const TOPOLOGY_LEVELS: SizeLimit = limit(16, "levels");

/// Of a node, a queue, a namespace's annotation or a quota.
pub const RESOURCES: SizeLimit = limit(256, POD_RESOURCES.unit);
pub const NODE_TAINTS: SizeLimit = limit(64, "taints");
/// Of any object but a pod.
pub const REQUIREMENTS: SizeLimit = limit(256, "selector requirements");

impl SizeLimit {
    pub fn allows(self, count: usize) -> bool {
        count <= self.most
    }

    pub fn check(self, count: usize) -> Result<(), Self> {
        if self.allows(count) { Ok(()) } else { Err(self) }
    }
}
