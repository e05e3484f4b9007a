//! Disks that a pod or a volume names through one of Kubernetes' in-tree plug-ins.

use serde::Deserialize;

use super::{Text, Unread};
use crate::work;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Plugin {
    Aws,
    Azure,
    Cinder,
    Gce,
    Iscsi,
    Portworx,
    Rbd,
    Vsphere,
}

/// Each plug-in whose disks a CSI driver now attaches, with its name as a provisioner and that driver's.
const MIGRATED: [(Plugin, &str, &str); 6] = [
    (Plugin::Aws, "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    (Plugin::Azure, "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    (Plugin::Cinder, "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    (Plugin::Gce, "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    (Plugin::Portworx, "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    (Plugin::Vsphere, "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

/// The CSI driver that attaches the volumes of a storage class with this provisioner.
pub fn driver_of(provisioner: &str) -> &str {
    MIGRATED.iter().find(|(_, name, _)| *name == provisioner).map_or(provisioner, |(.., driver)| driver)
}

/// Of one disk, a writable mount sorts first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Disk {
    plugin: Plugin,
    pub id: Text,
    read_only: bool,
}

impl Disk {
    /// The CSI driver against whose limit it counts.
    pub fn driver(&self) -> Option<&'static str> {
        MIGRATED.iter().find(|(plugin, ..)| *plugin == self.plugin).map(|(.., driver)| *driver)
    }

    /// Whether it cannot be mounted on a node beside `others`, which are sorted.
    pub fn conflicts_with(&self, others: &[Self]) -> bool {
        work::search(others.len());
        let first = others.get(others.partition_point(|it| (it.plugin, &it.id) < (self.plugin, &self.id)));
        first.filter(|it| (it.plugin, &it.id) == (self.plugin, &self.id)).is_some_and(|other| {
            match self.plugin {
                Plugin::Aws => true,
                Plugin::Gce | Plugin::Iscsi | Plugin::Rbd => !(self.read_only && other.read_only),
                Plugin::Azure | Plugin::Cinder | Plugin::Portworx | Plugin::Vsphere => false,
            }
        })
    }
}

/// An entry of a pod's `volumes`. A persistent volume's spec has the same fields for its disk.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSource {
    pub name: Text,
    pub persistent_volume_claim: Option<ClaimName>,
    pub ephemeral: Option<Unread>,
    aws_elastic_block_store: Option<Box<Source>>,
    azure_disk: Option<Box<Source>>,
    cinder: Option<Box<Source>>,
    gce_persistent_disk: Option<Box<Source>>,
    iscsi: Option<Box<Source>>,
    portworx_volume: Option<Box<Source>>,
    rbd: Option<Box<Source>>,
    vsphere_volume: Option<Box<Source>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimName {
    pub claim_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    /// Each plug-in has exactly one of these fields, which identifies its disk.
    #[serde(rename = "volumeID", alias = "diskURI", alias = "pdName", alias = "volumePath")]
    #[serde(alias = "iqn", alias = "image")]
    id: Text,
    pool: Text,
    read_only: bool,
}

impl VolumeSource {
    pub fn disk(&self) -> Option<Disk> {
        let sources = [
            (Plugin::Aws, &self.aws_elastic_block_store),
            (Plugin::Azure, &self.azure_disk),
            (Plugin::Cinder, &self.cinder),
            (Plugin::Gce, &self.gce_persistent_disk),
            (Plugin::Iscsi, &self.iscsi),
            (Plugin::Portworx, &self.portworx_volume),
            (Plugin::Rbd, &self.rbd),
            (Plugin::Vsphere, &self.vsphere_volume),
        ];
        let (plugin, source) =
            sources.into_iter().find_map(|(plugin, source)| Some((plugin, source.as_ref()?)))?;
        // Images of one name in two Ceph clusters are treated as one, which only keeps their pods apart.
        let id = if plugin == Plugin::Rbd {
            format!("{}/{}", source.pool, source.id).into()
        } else {
            source.id.clone()
        };
        Some(Disk { plugin, id, read_only: source.read_only })
    }
}
