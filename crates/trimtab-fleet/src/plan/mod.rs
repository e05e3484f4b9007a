//! The decisions of the hub and the agent: state and time in, actions out, and no I/O.

pub(crate) mod adoption;
pub(crate) mod approval;
pub(crate) mod archive;
pub(crate) mod dependencies;
pub(crate) mod health;
pub(crate) mod images;
pub(crate) mod liveness;
pub(crate) mod manifest;
pub(crate) mod packed;
pub(crate) mod permissions;
pub(crate) mod placement;
pub(crate) mod references;
pub(crate) mod release;
#[cfg(test)]
mod release_tests;
pub(crate) mod revision;
pub(crate) mod rollout;
pub(crate) mod rollup;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod values;

use ring::digest::{SHA256, digest};
use serde_json::Value;

pub(crate) fn is_deleting(object: &impl kube::Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

/// The first 64 bits of the SHA-256 of `bytes`.
pub(crate) fn fingerprint(bytes: impl AsRef<[u8]>) -> u64 {
    digest(&SHA256, bytes.as_ref()).as_ref().iter().take(8).fold(0, |all, byte| all << 8 | u64::from(*byte))
}

/// Sixteen characters that change whenever `value` does, whatever the order of its keys.
pub(crate) fn hash(mut value: Value) -> String {
    value.sort_all_objects();
    format!("{:016x}", fingerprint(value.to_string()))
}

/// The first few of `items`, and how many more there are.
pub(crate) fn listed(items: &[String]) -> String {
    trimtab::util::some_of(items, 10, "; ")
}

/// The release in a version such as `v1.34.3-eks-1`.
pub(crate) fn kubernetes_release(version: &str) -> Option<semver::Version> {
    version.trim_start_matches('v').split(['-', '+']).next()?.parse().ok()
}
