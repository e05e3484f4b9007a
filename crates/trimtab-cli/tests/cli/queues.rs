//! `trimtab queues` and `trimtab usage`, on the demo of `trimtab up`.

use std::{fs, os::unix::fs::symlink};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use trimtab_testkit::{Binaries, eventually};

use crate::rig::{Process, TRIMTAB, command, finish, trimtab};

const MORE_FOR_THE_STUDIO: &str = "\
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata: {name: studio, namespace: studio, annotations: {trimtab.dev/queue-max: cpu=20}}
spec: {hard: {requests.cpu: '40'}}
";

fn figures<'a>(report: &'a Value, path: &str, resource: &str) -> &'a Value {
    let queue = report["queues"].as_array().unwrap().iter().find(|it| it["path"] == path);
    queue.map_or(&Value::Null, |it| &it["resources"][resource])
}

#[tokio::test]
async fn the_demo_is_reported_and_a_quota_does_what_its_what_if_said() {
    let (dir, found) = (TempDir::new().unwrap(), Binaries::locate(drop).await.unwrap());
    for program in [found.etcd, found.apiserver, found.controller_manager, found.kubectl] {
        symlink(&program, dir.path().join(program.file_name().unwrap())).unwrap();
    }
    let start = || {
        let mut up = command(TRIMTAB, "up --components tenancy,scheduler");
        Process::start(up.env("KUBEBUILDER_ASSETS", dir.path()).arg("--dir").arg(dir.path().join("up")))
    };
    let up = start();
    for step in ["starting tenancy", "the demo of tenants", "the demo of gangs", "Ctrl-C stops"] {
        up.printed(step).await;
    }
    let kubeconfig = dir.path().join("up/kubeconfig");
    let run = async |line: &str| finish(trimtab(line, &kubeconfig).current_dir(dir.path())).await;
    let kubectl = async |line: &str| {
        let mut kubectl = command(dir.path().join("kubectl"), line);
        finish(kubectl.env("KUBECONFIG", &kubeconfig).env("HOME", dir.path()).current_dir(dir.path()))
            .await
            .ok()
    };
    let studio_waits_for = async |pods: usize| {
        eventually("the studio's pods to wait", || async {
            let report = run("queues -o json").await.json();
            let pending = kubectl("get pods -A --no-headers -l applicationId!=train,applicationId --field-selector spec.nodeName=").await;
            let listed = pending.lines().filter(|it| !it.starts_with("lab ")).count();
            let is_settled = listed == pods && figures(&report, "root.studio", "pods")["waiting"] == json!(pods.to_string());
            if is_settled { Ok(report) } else { Err(format!("{pending}{report}")) }
        })
        .await
    };

    let before = studio_waits_for(4).await;
    let cpu = json!({ "guaranteed": null, "max": "12", "used": "12", "held": "0", "waiting": "6" });
    assert_eq!(*figures(&before, "root.studio", "cpu"), cpu);
    eventually("the lab's GPUs", || async {
        let report = run("queues -o json").await.json();
        let gpus = figures(&report, "root.lab", "nvidia.com/gpu");
        gpus["used"] == "24" && gpus["waiting"] == "16"
    })
    .await;

    fs::write(dir.path().join("typo.yaml"), MORE_FOR_THE_STUDIO.replace("cpu=20", "cpus=20")).unwrap();
    run("queues --what-if typo.yaml").await.failed_in_one_line(&["typo.yaml:3: error", "names nothing"]);
    fs::write(dir.path().join("more.yaml"), MORE_FOR_THE_STUDIO.replace('\n', "\r\n")).unwrap();
    let what_if = run("queues --what-if more.yaml -o json").await.json();
    assert_eq!(what_if["totals"], json!({ "start": 4 }));
    assert_eq!(*figures(&studio_waits_for(4).await, "root.studio", "cpu"), cpu);
    kubectl("apply --server-side --force-conflicts -f more.yaml").await;
    let after = studio_waits_for(0).await;
    assert_eq!(figures(&after, "root.studio", "cpu"), figures(&what_if["after"], "root.studio", "cpu"));

    let usage = run("usage --by team --from 2020-01-01 -o csv").await.ok();
    let lab: Vec<f64> = (usage.lines().find_map(|it| it.strip_prefix("lab,")).unwrap().split(','))
        .map(|it| it.parse().unwrap())
        .collect();
    assert!(usage.starts_with("team,cpu-hours,nvidia.com/gpu-hours\n"), "{usage}");
    assert!(lab[0] > 0.0 && (lab[0] - lab[1]).abs() < 1e-5, "its pods have as many CPUs as GPUs: {usage}");
    run("usage --from 2020-02-02 --to 2020-02-01").await.failed_in_one_line(&["after its end"]);

    for line in ["queues", "queues --what-if more.yaml", "usage"] {
        run(&format!("{line} --as tenant")).await.failed_in_one_line(&["permission denied"]);
    }

    // No new leader could count these pods, so their use outlasts the restart only if it is stored at the stop.
    kubectl("delete namespace lab --wait=false").await;
    eventually("the lab's pods to go", || async { kubectl("get pods -n lab -o name").await.is_empty() })
        .await;
    let of_lab = async || {
        let usage = run("usage --by team --from 2020-01-01 -o csv").await;
        usage
            .out
            .lines()
            .find_map(|it| it.strip_prefix("lab,")?.split(',').next()?.parse::<f64>().ok())
            .ok_or(usage.err)
    };
    let before = of_lab().await.unwrap();
    up.signal(Signal::TERM).await.ok();
    let up = start();
    up.printed("Ctrl-C stops").await;
    assert!(eventually("the new leader's report", of_lab).await >= before);
}
