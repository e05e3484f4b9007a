//! Claims that wait for their first consumer, bound by the real controller manager.

use serde_json::{Value, json};
use trimtab_testkit::Nodes;

use crate::{
    harness::{Site, config_map},
    user::{name, node_of, object, text, with},
};

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const HOST: &str = "kubernetes.io/hostname";

/// Storage is named after the test's namespace, so that no other test's can match.
impl Site {
    pub async fn storage_class(&self, provisioner: &str, more: Value) {
        let class = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
        self.create(with(with(object("StorageClass", &self.namespace), class), more)).await;
    }

    pub fn volume(&self, name: &str, size: &str, node: &str) -> Value {
        let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]});
        let spec = json!({
            "storageClassName": self.namespace, "capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": "/unused"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        });
        with(object("PersistentVolume", &format!("{}-{name}", self.namespace)), json!({"spec": spec}))
    }

    fn claim_spec(&self) -> Value {
        let size = json!({"requests": {"storage": "2Gi"}});
        json!({"spec": {"storageClassName": self.namespace, "accessModes": ["ReadWriteOnce"], "resources": size}})
    }

    /// Makes a claim of 2 GiB, and gives it with a pod of the same name that is yet to be made.
    pub async fn claim(&self, name: &str) -> (Value, Value) {
        let claim =
            with(object("PersistentVolumeClaim", &format!("{}/{name}", self.namespace)), self.claim_spec());
        let volumes =
            json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}});
        (self.create(claim).await, with(self.pod(name, "1"), volumes))
    }

    async fn selected_node(&self, claim: &Value) -> String {
        let read = |claim: &Value| claim["metadata"]["annotations"][SELECTED_NODE].as_str().map(Into::into);
        self.until(claim, "to be given a node", read).await
    }

    /// Does what an external provisioner does, and names the node.
    async fn provision(&self, claim: &Value) -> String {
        let node = self.selected_node(claim).await;
        let owner =
            json!({"namespace": self.namespace, "name": name(claim), "uid": claim["metadata"]["uid"]});
        self.create(with(self.volume(name(claim), "2Gi", &node), json!({"spec": {"claimRef": owner}}))).await;
        node
    }

    async fn volume_of(&self, claim: &Value) -> String {
        let claim = self.get(claim).await;
        text(&claim["spec"]["volumeName"]).trim_start_matches(&self.namespace).into()
    }
}

#[tokio::test]
async fn claims_take_the_smallest_free_volume_on_a_node_that_suits_the_pod() {
    let site = Site::new().await;
    let _nodes = (site.nodes("disk", 2, "4").await, site.nodes("other", 1, "4").await);
    site.storage_class("kubernetes.io/no-provisioner", json!({})).await;
    let volumes = [
        ("tiny", "1Gi", "disk-0"),
        ("large", "9Gi", "disk-1"),
        ("snug", "3Gi", "disk-1"),
        ("away", "2Gi", "other-0"),
    ];
    for (name, size, node) in volumes {
        let volume = site.create(site.volume(name, size, node)).await;
        site.until(&volume, "to be free", |it| (it["status"]["phase"] == "Available").then_some(())).await;
    }
    let _replica = site.start().await;
    let on_disks = json!({"spec": {"nodeSelector": {Nodes::POOL: "disk"}}});
    for (name, volume) in [("first", "-snug"), ("second", "-large")] {
        let (claim, pod) = site.claim(name).await;
        assert_eq!(site.bound(&site.create(with(pod, on_disks.clone())).await).await, "disk-1");
        assert_eq!(site.volume_of(&claim).await, volume);
    }

    // The controller manager makes this pod's claim.
    let volume = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": site.claim_spec()}});
    let pod = site
        .create(with(with(site.pod("third", "1"), on_disks), json!({"spec": {"volumes": [volume]}})))
        .await;
    site.waits(&pod, "Unschedulable", &["volume"]).await;
    site.create(site.volume("late", "2Gi", "disk-0")).await;
    assert_eq!(site.bound(&pod).await, "disk-0");
}

#[tokio::test]
async fn a_pod_is_bound_once_its_volume_is_provisioned_and_meanwhile_holds_its_room_and_nobody_up() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 2, "2").await;
    let allowed = json!([{"matchLabelExpressions": [{"key": HOST, "values": ["node-1"]}]}]);
    site.storage_class("example.com/test", json!({"allowedTopologies": allowed})).await;
    let _replica = site.start().await;
    let (slow_claim, slow) = site.claim("slow").await;
    let slow = site.create(slow).await;
    assert_eq!(site.selected_node(&slow_claim).await, "node-1");

    let (claim, pod) = site.claim("quick").await;
    let quick = site.create(with(pod, json!({"metadata": {"labels": {"applicationId": "slow"}}}))).await;
    assert_eq!(site.provision(&claim).await, site.bound(&quick).await);
    assert_eq!(site.bound(&site.create(site.pod("plain", "2")).await).await, "node-0");
    site.waits(&site.create(site.pod("late", "1")).await, "Unschedulable", &[]).await;
    assert_eq!(node_of(&site.get(&slow).await), None);
    assert_eq!(site.provision(&slow_claim).await, site.bound(&slow).await);
}

#[tokio::test]
async fn a_provisioner_that_gives_up_has_the_pod_placed_again() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 2, "2").await;
    site.storage_class("example.com/test", json!({})).await;
    let _replica = site.start().await;
    let (claim, pod) = site.claim("data").await;
    let pod = site.create(pod).await;
    let first = site.selected_node(&claim).await;
    site.patch(&object("Node", &first), json!({"spec": {"unschedulable": true}})).await.unwrap();
    // Pods follow the cordon, so the scheduler has seen it.
    let barrier = with(site.pod("barrier", "3"), json!({"spec": {"nodeSelector": {HOST: first}}}));
    site.waits(&site.create(barrier).await, "Unschedulable", &[]).await;
    site.patch(&claim, json!({"metadata": {"annotations": {SELECTED_NODE: null}}})).await.unwrap();
    let second = site.provision(&claim).await;
    assert_ne!(second, first);
    assert_eq!(site.bound(&pod).await, second);
}

#[tokio::test]
async fn a_volume_that_takes_too_long_frees_the_room_and_the_pod_is_tried_again() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "1").await;
    site.storage_class("example.com/test", json!({})).await;
    site.create(config_map(json!({"service.volumeBindTimeout": "1s"}))).await;
    let _replica = site.start().await;
    let (claim, pod) = site.claim("data").await;
    let pod = site.create(pod).await;
    site.selected_node(&claim).await;
    let other = site.create(site.pod("other", "1")).await;
    site.bound(&other).await;
    site.provision(&claim).await;
    site.waits(&pod, "Unschedulable", &[]).await;
    site.delete(&other, 0).await;
    site.bound(&pod).await;
}

fn mounting(pod: Value, volume: Value) -> Value {
    with(pod, json!({"spec": {"volumes": [with(volume, json!({"name": "data"}))]}}))
}

#[tokio::test]
async fn in_tree_disks_count_against_their_driver_s_limit_and_are_shared_only_read_only() {
    let site = Site::new().await;
    let _nodes = site.nodes("in-tree", 1, "16").await;
    let driver = json!({"name": "pd.csi.storage.gke.io", "nodeID": "id", "allocatable": {"count": 2}});
    let limits =
        site.create(with(object("CSINode", "in-tree-0"), json!({"spec": {"drivers": [driver]}}))).await;
    site.storage_class("kubernetes.io/no-provisioner", json!({})).await;
    let in_tree = json!({"spec": {"local": null, "gcePersistentDisk": {"pdName": "claimed"}}});
    site.create(with(site.volume("old", "2Gi", "in-tree-0"), in_tree)).await;
    let _replica = site.start().await;
    let inline = |name: &str, disk: &str, read_only: bool| {
        site.create(mounting(
            site.pod(name, "1"),
            json!({"gcePersistentDisk": {"pdName": disk, "readOnly": read_only}}),
        ))
    };

    site.bound(&site.create(site.claim("claimed").await.1).await).await;
    let readers = [inline("reader-1", "shared", true).await, inline("reader-2", "shared", true).await];
    for reader in &readers {
        site.bound(reader).await;
    }
    site.waits(
        &inline("writer", "shared", false).await,
        "Unschedulable",
        &["its disk mounted by another pod"],
    )
    .await;
    let third = inline("third", "third", false).await;
    site.waits(&third, "Unschedulable", &["at the volume limit of pd.csi.storage.gke.io"]).await;
    site.delete(&limits, 0).await;
    site.bound(&third).await;
}
