//! The node itself, and what its kubelet accepts, with nothing of ours running.

use std::{fs, process::Command};

use kube::{
    ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use crate::rig::{Rig, from_xtask, idler, script};

#[tokio::test]
async fn a_pod_reaches_another_through_the_name_of_its_service() {
    let rig = Rig::new().await;
    let mut server = script("server", 10, "echo hello >/tmp/index.html; exec httpd -f -p 8080 -h /tmp");
    server["metadata"]["labels"] = json!({"app": "server"});
    rig.create_bound(server).await;
    rig.kubectl("expose pod server --port 80 --target-port 8080");
    let fetch =
        "until printf 'GET / HTTP/1.0\\r\\n\\r\\n' | nc -w 1 server 80 | grep hello; do sleep 0.2; done";
    rig.create_bound(script("client", 10, fetch)).await;

    rig.reaches("client", "Succeeded").await;
    assert_eq!(rig.kubectl("exec server -- cat /tmp/index.html"), "hello");
}

#[test]
fn the_node_has_no_way_out_and_cannot_write_the_kernels_settings() {
    from_xtask("TRIMTAB_NODE_KUBECONFIG");
    let routes = fs::read_to_string("/proc/net/route").unwrap();
    let routes: Vec<Vec<_>> = routes.lines().skip(1).map(|line| line.split('\t').take(3).collect()).collect();
    // To Services and to pods, both on the bridge and with no gateway.
    assert_eq!(routes, [["cni0", "0000600A", "00000000"], ["cni0", "0000F40A", "00000000"]]);

    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    for folder in ["/sys", "/proc/sys/kernel", "/proc/sys/vm", "/proc/sys/fs"] {
        let top = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>()).rfind(|it| it[1] == folder);
        assert!(top.as_ref().is_some_and(|mount| mount[3].starts_with("ro,")), "{folder}: {top:?}");
    }
}

#[test]
fn asking_for_an_unknown_image_lists_the_known() {
    let refusal = Command::new("node-image").arg("nginx").output().unwrap();
    let message = String::from_utf8_lossy(&refusal.stderr);
    assert!(!refusal.status.success() && message.contains("pause, busybox"), "{message}");
}

/// Lending rests on this.
#[tokio::test]
async fn a_full_node_takes_a_pod_whose_cpu_request_was_lowered_to_zero_but_not_to_one_millicore() {
    let rig = Rig::new().await;
    rig.create_bound(idler("service", rig.millicores())).await;
    rig.reaches("service", "Running").await;

    for (name, request) in [("zero", "0"), ("tiny", "1m")] {
        rig.create(script(name, 1000, "true")).await;
        let main = json!({"name": "main", "resources": {"requests": {"cpu": request}}});
        let lower = Patch::Strategic(json!({"spec": {"containers": [main]}}));
        rig.pods.patch_subresource("resize", name, &PatchParams::default(), &lower).await.unwrap();
        let binding = json!({"metadata": {"name": name}, "target": {"name": rig.node.name_any()}});
        let _: Value =
            rig.pods.create_subresource("binding", name, &PostParams::default(), &binding).await.unwrap();
    }
    rig.reaches("zero", "Succeeded").await;
    assert_eq!(rig.reaches("tiny", "Failed").await["status"]["reason"], "OutOfcpu");
}
