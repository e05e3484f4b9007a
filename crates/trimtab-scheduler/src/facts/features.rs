//! The features of a kubelet on which placing a pod depends.

use serde::Deserialize;

use super::{PodSpec, Text, Unread};

const NAMES: [&str; 3] =
    ["RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport", "VolumeBindMountOptions"];

/// It is read from a node's `status.declaredFeatures`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Vec<Text>")]
pub struct Features([bool; NAMES.len()]);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RestartRule {
    action: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Mount {
    bind_mount_options: Vec<Unread>,
}

impl From<Vec<Text>> for Features {
    fn from(declared: Vec<Text>) -> Self {
        Self(NAMES.map(|name| declared.iter().any(|it| **it == *name)))
    }
}

impl Features {
    pub(super) fn used_by(spec: &PodSpec) -> Self {
        let containers = || spec.all_containers().map(|(it, _)| it);
        Self([
            containers()
                .flat_map(|it| &it.restart_policy_rules)
                .any(|it| &*it.action == "RestartAllContainers"),
            spec.host_network && spec.host_users == Some(false),
            containers().flat_map(|it| &it.volume_mounts).any(|it| !it.bind_mount_options.is_empty()),
        ])
    }

    /// The first of them that is not among `declared`.
    pub fn first_beyond(self, declared: Self) -> Option<&'static str> {
        (0..NAMES.len()).find(|at| self.0[*at] && !declared.0[*at]).map(|at| NAMES[at])
    }
}
