//! `install`, `run` and `uninstall`, and what `run` serves.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::Signal;
use serde_json::{Value, json};
use trimtab_testkit::{ControlPlane, eventually};

use crate::rig::{ADDRESSES, Process, Running, TRIMTAB, command, finish, http, http_with, trimtab};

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
async fn the_administrator_who_started_run_is_checked_like_anybody() {
    let running = Running::shared().await;
    running.tree("guarded", &[("guarded", "guarded-child")]).await;
    let delete = "delete namespace guarded-child --dry-run=server";
    finish(running.plane.kubectl().args(delete.split(' '))).await.failed(&["denied", "it is a subnamespace"]);
}

#[tokio::test]
async fn where_loopback_is_shared_the_console_needs_its_password_and_queues_a_token() {
    let plane = ControlPlane::builder().controller_manager(false).start().await.unwrap();
    let (admin, file) = (plane.kubeconfig(), plane.dir().join("password"));
    finish(&mut trimtab("install --components scheduler", admin)).await.ok();
    let run = format!("run --components scheduler --log-format json --trust-loopback=false {ADDRESSES}");
    finish(&mut trimtab(&run, admin)).await.failed_in_one_line(&["--console-password-file"]);

    std::fs::write(&file, "sesame\n").unwrap();
    let password = format!("--console-password-file {}", file.display());
    let process = Process::start(&mut trimtab(&format!("{run} {password}"), admin));
    let logged = async |field: &str| {
        let start = format!(r#""{field}":""#);
        eventually(field, || async {
            Some(process.err().split_once(&start)?.1.split_once('"')?.0.to_owned())
        })
        .await
    };
    let (console, probes) = (logged("console").await, logged("probes").await);
    for path in ["/", "/diagnostics/informers", "/api/console/overview", "/ws/v1/metrics"] {
        assert_eq!(http(&console, &format!("GET {path}"), &console).0, 401, "{path}");
    }
    let get = |path: &str, credentials: &str| {
        let headers =
            format!("Host: localhost\r\nAuthorization: Basic {}", BASE64_STANDARD.encode(credentials));
        http_with(&console, &format!("GET {path}"), &headers)
    };
    assert_eq!([get("/", "ann:other").0, get("/", "ann:").0, get("/", "ann:sesame").0], [401, 401, 200]);
    eventually("a leader", || async { get("/ws/v1/metrics", "ann:sesame").1.contains("root") }).await;
    let status = async |flags: &str| finish(&mut trimtab(&format!("status {flags}"), admin)).await;
    status("").await.failed(&["the console needs its password"]);
    assert!(status(&password).await.ok().contains("watches are current"));

    let scrape = http(&probes, "GET /metrics", "localhost").1;
    assert!(scrape.contains("yunikorn_scheduler_node") && !scrape.contains("root"), "{scrape}");
    // Any token will do that may get /metrics, and the installed roles are enough to check it.
    let grant = "create clusterrolebinding scraper --clusterrole system:monitoring --serviceaccount trimtab-system:trimtab";
    finish(plane.kubectl().args(grant.split(' '))).await.ok();
    let token = plane.token("trimtab-system", "trimtab", std::time::Duration::from_hours(1)).await.unwrap();
    let headers = format!("Host: localhost\r\nAuthorization: Bearer {token}");
    eventually("the queues", || async {
        http_with(&probes, "GET /metrics", &headers).1.contains(r#"queue="root""#)
    })
    .await;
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
    let ask = async || finish(&mut trimtab("status -n ours -o json", admin)).await;
    let status = async || serde_json::from_str::<serde_json::Value>(&ask().await.out).unwrap_or_default();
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
    ask().await.failed(&["tenancy has no leader; scheduler has no leader"]);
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
