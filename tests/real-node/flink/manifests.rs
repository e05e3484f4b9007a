//! The specs of small Flink clusters, and what they need in their namespace.

use std::{fs, os::unix::fs::PermissionsExt};

use flink_rig::with;
use serde_json::{Value, json};

use crate::rig::{Rig, from_xtask, image};

/// Gives a namespace's JobManagers their rights, and a folder for their state.
pub fn prepare(rig: &Rig, namespace: &str) {
    rig.kubectl(&format!("create rolebinding flink --namespace {namespace} --clusterrole edit --serviceaccount {namespace}:default"));
    let folder = from_xtask("TRIMTAB_NODE_DATA").join(namespace);
    fs::create_dir(&folder)
        .and_then(|()| fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)))
        .unwrap();
}

/// A session cluster of `version`, as small as Flink will go.
pub fn session(namespace: &str, version: &str) -> Value {
    let size = json!({"resources": {"requests": {"cpu": "100m", "memory": "448Mi"}, "limits": {"cpu": 2}}});
    let data = json!({"name": "data", "hostPath": {"path": from_xtask("TRIMTAB_NODE_DATA").join(namespace)}});
    let container =
        json!({"name": "flink-main-container", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    json!({
        "image": image(&format!("flink-{version}")),
        "flinkVersion": format!("v{}", version.replace('.', "_")),
        "serviceAccount": "default",
        "jobManager": size,
        "taskManager": size,
        "podTemplate": {"spec": {"containers": [container], "volumes": [data]}},
        "flinkConfiguration": {
            "execution.checkpointing.interval": "1s",
            "state.checkpoints.dir": "file:///data/checkpoints",
            "state.savepoints.dir": "file:///data/savepoints",
            "metrics.fetcher.update-interval": "1000",
            "jobmanager.memory.jvm-metaspace.size": "128m",
            "jobmanager.memory.jvm-overhead.min": "96m",
            "jobmanager.memory.off-heap.size": "64m",
            "taskmanager.memory.jvm-metaspace.size": "128m",
            "taskmanager.memory.jvm-overhead.min": "96m",
            "taskmanager.memory.framework.heap.size": "64m",
            "taskmanager.memory.framework.off-heap.size": "32m",
            "taskmanager.memory.managed.size": "0",
            "taskmanager.memory.network.min": "16m",
        },
    })
}

/// The job that checks its own state, with HA.
pub fn counter(namespace: &str, version: &str) -> Value {
    let ha = json!({
        "high-availability.type": "kubernetes",
        "high-availability.storageDir": "file:///data/ha",
        "high-availability.kubernetes.leader-election.lease-duration": "8 s",
        "high-availability.kubernetes.leader-election.renew-deadline": "7 s",
        "high-availability.kubernetes.leader-election.retry-period": "1 s",
    });
    let job = json!({"jarURI": "local:///opt/flink/examples/jobs.jar", "entryClass": "Counter", "parallelism": 1, "upgradeMode": "savepoint"});
    with(session(namespace, version), json!({"job": job, "flinkConfiguration": ha}))
}
