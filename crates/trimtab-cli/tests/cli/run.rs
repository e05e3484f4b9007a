//! `install`, `run` and `uninstall`, and what `run` serves.

use rustix::process::Signal;
use serde_json::{Value, json};
use trimtab_testkit::{ControlPlane, eventually};

use crate::rig::{ADDRESSES, Process, Running, TRIMTAB, command, finish, http, trimtab};

#[tokio::test]
async fn run_serves_probes_and_read_only_diagnostics_to_its_own_host_names() {
    let running = Running::shared().await;
    assert_eq!(http(&running.probes, "GET /readyz", "localhost").0, 200);
    assert!(
        http(&running.probes, "GET /metrics", "localhost").1.contains("trimtab_informer_staleness_seconds")
    );

    let console = &running.console;
    let read = |path: &str| {
        let (status, body) = http(console, &format!("GET /diagnostics/{path}"), console);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str::<Vec<Value>>(&body).unwrap()
    };
    assert!(read("informers").iter().any(|it| it["resource"] == "namespaces" && it["synced"] == true));
    running.tree("diagnosed", &[("diagnosed", "diagnosed-child")]).await;
    assert!(read("controllers").iter().any(|it| it["runs"].as_u64() > Some(0)));
    let has_run = || async {
        read("runs?key=diagnosed%2Fdiagnosed-child").iter().any(|it| it["runs"][0]["causes"][0].is_string())
    };
    eventually("a run of the anchor", has_run).await;
    let why = finish(&mut trimtab("why subns/diagnosed-child -n diagnosed", &running.admin)).await.ok();
    assert!(why.contains(&format!("the process at {console}")) && why.contains("(tenancy-anchors)"), "{why}");

    assert_eq!(http(console, "GET /diagnostics/informers", "rebound.example").0, 403);
    assert_eq!(http(console, "POST /diagnostics/informers", console).0, 405);
    assert_eq!(http(console, "GET /diagnostics/runs", console).0, 400);
    assert_eq!(http(console, "GET /other", console).0, 404);
}

#[tokio::test]
async fn a_cluster_goes_from_bare_through_installed_and_running_to_uninstalled() {
    let plane = ControlPlane::builder().controller_manager(false).start().await.unwrap();
    let admin = plane.kubeconfig();
    let kubectl = async |line: &str| finish(plane.kubectl().args(line.split_whitespace())).await.ok();
    let ours = "--components tenancy,scheduler -n ours --scheduler-config-namespace yunikorn";
    let run = format!("run {ours} --as system:serviceaccount:ours:trimtab {ADDRESSES}");
    for line in [&run, "hns tree -A"] {
        finish(&mut trimtab(line, admin))
            .await
            .failed_in_one_line(&["is not installed", "trimtab install --components tenancy"]);
    }

    // The dry run needs no cluster, and prints exactly what the real one applies.
    let choices = &format!("install {ours} --propagate-only secrets");
    let (yaml, file) = (
        finish(&mut command(TRIMTAB, &format!("{choices} --dry-run"))).await.ok(),
        plane.dir().join("all.yaml"),
    );
    std::fs::write(&file, &yaml).unwrap();
    let applied = finish(&mut trimtab(choices, admin)).await.ok();
    assert_eq!(applied.replace(" applied", ""), kubectl(&format!("get -o name -f {}", file.display())).await);
    let versions = format!(
        "get -o custom-columns=NAME:metadata.name,VERSION:metadata.resourceVersion -f {}",
        file.display()
    );
    let before = kubectl(&versions).await;
    kubectl(&format!("apply --server-side --field-manager trimtab -f {}", file.display())).await;
    finish(&mut trimtab(choices, admin)).await.ok();
    assert_eq!(kubectl(&versions).await, before);

    let run = format!("{run} --publish-idle-cpus");
    finish(&mut trimtab(&run, admin)).await.failed_in_one_line(&[
        "opportunistic-resources",
        "install --components scheduler --publish-idle-cpus",
    ]);
    finish(&mut trimtab(&format!("{choices} --publish-idle-cpus"), admin)).await.ok();

    let process = Process::start(&mut trimtab(&run, admin));
    process.printed(" ready ").await;
    // This cluster has no metrics server.
    process.printed("no CPUs are offered").await;
    let configure =
        "create configmap yunikorn-configs -n yunikorn --dry-run=server --from-literal kubernetes.qps=0";
    let is_refused =
        || async { finish(plane.kubectl().args(configure.split(' '))).await.err.contains("at least 1") };
    eventually("the scheduler's webhook", is_refused).await;
    finish(&mut trimtab("hns create child -n default", admin)).await.ok();
    kubectl("wait subns/child --for=jsonpath={.status.status}=Ok --timeout=50s").await;
    let status = async || finish(&mut trimtab("status -n ours -o json", admin)).await.json();
    eventually("both leaders", || async {
        let status = status().await;
        let (leads, watches) = (&status["processes"][0]["leads"], &status["processes"][0]["watches"]);
        let is_told = *leads == json!(["tenancy", "scheduler"]) && watches[0]["synced"] == true;
        if is_told && status["leaders"][0]["standing"] == "Elected" { Ok(()) } else { Err(status) }
    })
    .await;
    let finalizers = "get subns child -o jsonpath={.metadata.finalizers}";
    assert_ne!(kubectl(finalizers).await, "");
    finish(&mut trimtab("uninstall -n ours", admin))
        .await
        .failed_in_one_line(&["still running", "stop it first"]);

    process.signal(Signal::TERM).await.ok();
    assert_eq!(status().await["leaders"][0]["standing"], "Released");
    let why = finish(&mut trimtab("why subns/child --trimtab-namespace ours", admin)).await.ok();
    assert!(why.contains("led by nobody: the last leader has stopped"), "{why}");
    let absent = finish(&mut trimtab("why flinkdep/a", admin)).await;
    absent.failed_in_one_line(&["has no flinkdeployments", "trimtab install --components flink"]);
    let refused = finish(&mut trimtab("hns create other -n default", admin)).await;
    refused.failed(&["Could not create subnamespace anchor.\nReason: ", "`trimtab run` is running"]);
    finish(&mut trimtab("uninstall -n ours", admin)).await.ok();
    assert_eq!(
        kubectl("get validatingwebhookconfigurations,mutatingwebhookconfigurations -o name").await,
        ""
    );
    assert_eq!(kubectl(finalizers).await, "");
    assert_eq!(kubectl("get namespace child -o jsonpath={.status.phase}").await, "Active");
}
