//! From the real Java operator to ours, and back.

use std::{fs, process::Command};

use flink_rig::with;
use serde_json::{Value, json};

use super::site::{APP, Site, assert_follows};
use crate::rig::{Process, from_xtask, output};

pub fn java(site: &Site) -> Process {
    let folder = site.folder();
    let keys = [
        &format!("kubernetes.operator.watched.namespaces: {}", site.namespace),
        "kubernetes.operator.reconcile.interval: 3 s",
        "kubernetes.operator.observer.progress-check.interval: 2 s",
        "kubernetes.operator.observer.rest-ready.delay: 1 s",
        "kubernetes.operator.health.probe.enabled: false",
        "env.java.opts.all: --add-opens=java.base/java.lang=ALL-UNNAMED --add-opens=java.base/java.util=ALL-UNNAMED",
    ];
    fs::write(folder.join("flink-conf.yaml"), keys.join("\n")).unwrap();
    let log = fs::File::create(from_xtask("TRIMTAB_NODE_LOGS").join("java-operator.log")).unwrap();
    let mut run = Command::new(from_xtask("TRIMTAB_JAVA_OPERATOR").join("run"));
    run.arg("-XX:TieredStopAtLevel=1")
        .env("FLINK_CONF_DIR", folder)
        .stdout(log.try_clone().unwrap())
        .stderr(log);
    Process(run.spawn().unwrap())
}

pub fn use_java_crds() {
    let mut kubectl = Command::new("kubectl");
    kubectl.arg("--kubeconfig").arg(from_xtask("TRIMTAB_NODE_KUBECONFIG")).args([
        "apply",
        "--server-side",
        "--force-conflicts",
        "--field-manager=test",
        "-f",
    ]);
    output(kubectl.arg(from_xtask("TRIMTAB_JAVA_OPERATOR").join("crds")));
}

/// That release knows no version after 1.18, and no `resources`.
pub fn for_java(spec: Value) -> Value {
    let small = json!({"resources": null, "resource": {"cpu": 0.1, "memory": "448m"}});
    let keys = json!({"kubernetes.jobmanager.cpu.limit-factor": "20", "kubernetes.taskmanager.cpu.limit-factor": "20"});
    let log = "rootLogger.level = INFO\nrootLogger.appenderRef.out.ref = out\nappender.out.name = out\nappender.out.type = Console";
    let older = json!({
        "flinkVersion": "v1_18", "jobManager": small, "taskManager": small, "flinkConfiguration": keys,
        "logConfiguration": {"log4j-console.properties": log},
    });
    with(spec, older)
}

/// That release has no `observedGeneration`.
pub async fn until_java_runs(site: &Site, path: &str, nonce: i64) {
    let runs = |it: &Value| {
        let stable = it["status"]["reconciliationStatus"]["lastStableSpec"].as_str().unwrap_or_default();
        it["status"]["jobStatus"]["state"] == "RUNNING"
            && stable.contains(&format!("\"restartNonce\":{nonce}"))
    };
    site.until(path, "to be run by the Java operator", runs).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn a_deployment_of_the_java_operator_is_taken_over_untouched_and_can_be_given_back() {
    let site = Site::new().await;
    use_java_crds();
    let theirs = java(&site);
    let more = json!({"restartNonce": 1, "ingress": {"template": "{{name}}.example.com"}});
    site.create(APP, json!({"spec": for_java(with(site.counter("1.20"), more))})).await;
    until_java_runs(&site, APP, 1).await;
    site.change(APP, json!({"restartNonce": 2})).await;
    until_java_runs(&site, APP, 2).await;
    drop(theirs);

    let cluster = trimtab::Cluster::builder(site.setup.config.clone()).build().unwrap();
    let manager = trimtab::Manager::builder("trimtab", &cluster).election(None).build().unwrap();
    let refusal = site.setup.flink.clone().add_to(&manager).await.unwrap_err().to_string();
    assert!(refusal.contains("would drop a job's restore path"), "{refusal}");
    flink_rig::install(&site).await;

    let children = async || (site.footprint("app").await, site.get("Ingress/app").await);
    let (before, recorded) = (children().await, site.get(APP).await["status"]["reconciliationStatus"].take());
    let ours = site.setup.start().await;
    let mut runs = site.runs_on("STABLE", &[Vec::new()]).await;
    ours.until_passes(3).await;
    assert_eq!(
        (children().await, site.get(APP).await["status"]["reconciliationStatus"].take()),
        (before, recorded)
    );

    site.goes_on_exactly(&mut runs, "STABLE", json!({"restartNonce": 3})).await;
    drop(ours);
    let theirs = java(&site);
    site.change(APP, json!({"restartNonce": 4})).await;
    until_java_runs(&site, APP, 4).await;
    let earlier = runs.len();
    runs = site.counted_on(&runs).await;
    assert_follows(&runs, earlier, true);

    drop(theirs);
    let ours = site.setup.start().await;
    site.change(APP, json!({"job": {"state": "suspended"}})).await;
    site.until_state(APP, "SUSPENDED").await;
    drop(ours);
    let _theirs = java(&site);
    site.change(APP, json!({"job": {"state": "running"}})).await;
    assert_follows(&site.counted_on(&runs).await, earlier + 1, true);
}
