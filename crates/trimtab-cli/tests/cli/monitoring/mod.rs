//! The chart's monitoring, with a real Prometheus. The test does the Prometheus Operator's part.

mod prometheus;

use std::{fs, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;
use trimtab::Quantity;
use trimtab_testkit::{ControlPlane, Nodes, eventually};

use self::prometheus::Prometheus;
use crate::{
    chart::Helm,
    replicas::{Service, program},
    rig::{command, finish, http, trimtab},
};

const SHOP: &str = r#"queue="root.acme.shop""#;

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |it| it["kind"] == kind)
}

fn selects(selector: &Value, workload: &Value) -> bool {
    let labels = &workload["spec"]["template"]["metadata"]["labels"];
    selector["matchLabels"].as_object().unwrap().iter().all(|(key, value)| labels[key] == *value)
}

fn has_port(workload: &Value, name: &Value) -> bool {
    let ports = workload["spec"]["template"]["spec"]["containers"][0]["ports"].as_array();
    ports.into_iter().flatten().any(|it| it["name"] == *name)
}

/// The labels that the `PodMonitor` gives the pods of a Deployment.
fn target_labels(objects: &[Value], deployment: &Value) -> Value {
    let monitor = &of_kind(objects, "PodMonitor").next().unwrap()["spec"];
    let (endpoint, labels) =
        (&monitor["podMetricsEndpoints"][0], &deployment["spec"]["template"]["metadata"]["labels"]);
    assert!(selects(&monitor["selector"], deployment) && has_port(deployment, &endpoint["port"]));
    let mut target = json!({ "job": labels[monitor["jobLabel"].as_str().unwrap()], "namespace": "ours" });
    for rule in endpoint["relabelings"].as_array().unwrap() {
        let discovered =
            |key: &str| format!("__meta_kubernetes_pod_label_{}", key.replace(['.', '/', '-'], "_"));
        let source = labels
            .as_object()
            .unwrap()
            .iter()
            .find(|(key, _)| rule["sourceLabels"] == json!([discovered(key)]));
        target[rule["targetLabel"].as_str().unwrap()] = source.unwrap().1.clone();
    }
    target
}

fn rules(objects: &[Value]) -> Value {
    of_kind(objects, "PrometheusRule").next().unwrap()["spec"].clone()
}

#[tokio::test]
async fn promtool_passes_the_rules_and_each_deployment_has_an_alert_for_its_last_replica() {
    let Some(programs) = prometheus::programs() else { return };
    let values =
        "--set monitoring.enabled=true,processPerComponent=true,monitoring.disabledAlerts={TrimtabHotLoop}";
    let (objects, dir) = (Helm::find().await.objects(values).await, TempDir::new().unwrap());
    let rules = rules(&objects).to_string();
    assert!(rules.contains("TrimtabNoLeader") && !rules.contains("TrimtabHotLoop"), "{rules}");
    fs::write(dir.path().join("rules.json"), rules).unwrap();

    // After two minutes Flink's pods are deleted, the scheduler's stop answering, and tenancy keeps one of two.
    let lives = [["1 1 stale"; 2], ["1 1 0 0 0"; 2], ["1 1 0 0 0", "1 1 1 1 1"]];
    let mut series = Vec::new();
    for (deployment, lives) in of_kind(&objects, "Deployment").zip(lives) {
        let Value::Object(labels) = target_labels(&objects, deployment) else { panic!() };
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        for (pod, values) in lives.iter().enumerate() {
            series.push(
                json!({ "series": format!(r#"up{{{},pod="{pod}"}}"#, labels.join(",")), "values": values }),
            );
        }
    }
    let firing = |time: &str, names: &[&str]| {
        let samples =
            names.iter().map(|it| json!({ "labels": format!(r#"{{deployment="{it}"}}"#), "value": 1 }));
        let query = r#"count by (deployment) (ALERTS{alertstate="firing"})"#;
        json!({ "expr": query, "eval_time": time, "exp_samples": samples.collect::<Vec<_>>() })
    };
    let expected = [firing("2m", &[]), firing("3m", &["trimtab-flink", "trimtab-scheduler"])];
    let test = json!({ "interval": "1m", "input_series": series, "promql_expr_test": expected });
    fs::write(
        dir.path().join("test.json"),
        json!({ "rule_files": ["rules.json"], "tests": [test] }).to_string(),
    )
    .unwrap();
    for line in ["check rules --lint-fatal rules.json", "test rules test.json"] {
        finish(command(programs.join("promtool"), line).current_dir(&dir)).await.ok();
    }
}

#[tokio::test]
async fn the_network_policy_admits_the_webhook_and_metrics_ports_of_every_pod_that_has_them() {
    let peers = json!([{ "namespaceSelector": { "matchLabels": { "team": "metrics" } } }]);
    let values = format!(
        "--set processPerComponent=true --set-json {}",
        json!({ "networkPolicy": { "enabled": true, "metricsFrom": peers } })
    );
    let objects = Helm::find().await.objects(&values).await;
    let mut policy = of_kind(&objects, "NetworkPolicy").next().unwrap().clone();
    let port = |name| json!([{ "port": name, "protocol": "TCP" }]);
    assert_eq!(
        policy["spec"]["ingress"],
        json!([{ "ports": port("webhooks") }, { "ports": port("metrics"), "from": peers }])
    );
    assert_eq!(policy["spec"]["policyTypes"], json!(["Ingress"]));
    let servers: Vec<_> = objects.iter().filter(|it| has_port(it, &json!("webhooks"))).collect();
    assert!(
        servers.iter().any(|it| it["kind"] == "Job")
            && servers.iter().all(|it| selects(&policy["spec"]["podSelector"], it))
    );
    let plane = ControlPlane::shared().await;
    policy["metadata"]["namespace"] = plane.namespace("policy").await.into();
    plane.apply(policy).await;
}

async fn kubectl(plane: &ControlPlane, line: &str) -> Result<String, String> {
    let ended = finish(plane.kubectl().args(line.split_whitespace())).await;
    if ended.code == Some(0) { Ok(ended.out) } else { Err(ended.err) }
}

/// Applies the chart's scraper account, and starts a Prometheus that is configured by the chart's objects.
async fn start_prometheus(
    programs: &Path,
    plane: &ControlPlane,
    objects: &[Value],
    targets: &[String],
) -> Prometheus {
    kubectl(plane, "create namespace ours").await.unwrap();
    for kind in ["ServiceAccount", "Secret", "ClusterRole", "ClusterRoleBinding"] {
        plane
            .apply(of_kind(objects, kind).find(|it| it["metadata"]["name"] == "trimtab-metrics").unwrap())
            .await;
    }
    let endpoint = &of_kind(objects, "PodMonitor").next().unwrap()["spec"]["podMetricsEndpoints"][0];
    let [name, key] =
        ["name", "key"].map(|it| endpoint["authorization"]["credentials"][it].as_str().unwrap());
    let read = format!("get secret {name} -n ours -o jsonpath={{.data.{key}}}");
    let token =
        eventually("the token", || async { kubectl(plane, &read).await.ok().filter(|it| !it.is_empty()) })
            .await;

    // Every alert fires as soon as its condition holds.
    let mut rules = rules(objects);
    for rule in rules["groups"][0]["rules"].as_array_mut().unwrap() {
        rule["for"] = "0s".into();
    }
    fs::write(plane.dir().join("rules.json"), rules.to_string()).unwrap();
    let labels = target_labels(objects, of_kind(objects, "Deployment").next().unwrap());
    let scrape = json!({
        "job_name": "podMonitor/ours/trimtab/0",
        "honor_labels": endpoint["honorLabels"],
        "authorization": { "credentials": String::from_utf8(BASE64_STANDARD.decode(token).unwrap()).unwrap() },
        "static_configs": [{ "targets": targets, "labels": labels }],
    });
    let global = json!({ "scrape_interval": "2s", "evaluation_interval": "1s" });
    let config = json!({ "global": global, "rule_files": ["rules.json"], "scrape_configs": [scrape] });
    Prometheus::start(programs, plane.dir(), &config).await
}

async fn create_pod(plane: &ControlPlane, name: &str, cpu: &str, class: Option<&str>) {
    let resources =
        json!({ "requests": { "cpu": cpu, "memory": "100Mi" }, "limits": { "nvidia.com/gpu": "1" } });
    let containers = json!([{ "name": "c", "image": "pause", "resources": resources }]);
    let spec = json!({ "schedulerName": "trimtab", "priorityClassName": class, "containers": containers });
    let line = format!("run {name} -n shop --image pause --overrides {}", json!({ "spec": spec }));
    eventually(name, || kubectl(plane, &line)).await;
}

/// What some pods add up to.
#[derive(Default)]
struct Sum {
    pods: f64,
    millis: f64,
}

/// The pods of `shop` that are bound and those that wait, once there are so many.
async fn sums(plane: &ControlPlane, counts: [usize; 2]) -> [Sum; 2] {
    let parts = eventually("the pods to be placed", || async {
        let list: Value = serde_json::from_str(&kubectl(plane, "get pods -n shop -o json").await?).unwrap();
        let pods = list["items"].as_array().unwrap().iter().map(|it| it["spec"].clone());
        let parts: [Vec<_>; 2] = pods.partition(|it| it["nodeName"].is_string()).into();
        if parts.each_ref().map(Vec::len) == counts { Ok(parts) } else { Err(format!("{parts:?}")) }
    })
    .await;
    let add = |sum: Sum, pod: &Value| {
        let cpu: Quantity =
            pod["containers"][0]["resources"]["requests"]["cpu"].as_str().unwrap().parse().unwrap();
        Sum { pods: sum.pods + 1.0, millis: sum.millis + f64::from(i32::try_from(cpu.millis()).unwrap()) }
    };
    parts.map(|pods| pods.iter().fold(Sum::default(), add))
}

async fn assert_dashboard_has_data(prometheus: &Prometheus, objects: &[Value]) {
    let map = of_kind(objects, "ConfigMap")
        .find(|it| it["metadata"]["labels"]["grafana_dashboard"] == "1")
        .unwrap();
    let dashboard: Value = serde_json::from_str(map["data"]["trimtab.json"].as_str().unwrap()).unwrap();
    let queue = &dashboard["templating"]["list"][1];
    let (series, label) = queue["query"].as_str().unwrap()["label_values(".len()..].split_once(", ").unwrap();
    let mut queries = vec![format!("count by ({label} ({series})")];
    for target in
        dashboard["panels"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap())
    {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "10m");
        queries.push(query.replace("$queue", queue["allValue"].as_str().unwrap()));
    }
    assert!(queries.len() > 20);
    for query in queries {
        eventually(&query, || async { !prometheus.query(&query).await.is_empty() }).await;
    }
}

#[tokio::test]
async fn prometheus_gets_the_figures_that_the_pods_add_up_to_and_alerts_when_all_replicas_are_dead() {
    let Some(programs) = prometheus::programs() else { return };
    let objects = Helm::find().await.objects("--set monitoring.enabled=true").await;
    let plane = &ControlPlane::builder().start().await.unwrap();
    let nodes = Nodes::builder(1).capacity("cpu", "3").capacity("nvidia.com/gpu", "8");
    let _nodes = nodes.start(plane.config()).await.unwrap();
    // Tenancy can review a scraper's token with the least of its permissions.
    let install = "install --components tenancy,scheduler --propagate-only=";
    finish(&mut trimtab(install, plane.kubeconfig())).await.ok();
    plane.apply(include_str!("cluster.yaml")).await;
    let password = plane.dir().join("password");
    fs::write(&password, "sesame").unwrap();
    let flags = format!(
        "--components tenancy,scheduler --tenant-queues --trust-loopback=false --console-password-file {}",
        password.display()
    );
    let (service, program) = (Service::start(Duration::from_hours(1)).await, program());
    let replicas = [
        service.add(plane, "first", &program, &flags).await,
        service.add(plane, "second", &program, &flags).await,
    ];
    let targets = replicas.each_ref().map(|it| it.address("probes").unwrap());
    let prometheus = start_prometheus(&programs, plane, &objects, &targets).await;

    // Each has one series, since the standby reports none.
    prometheus
        .shows(
            r#"yunikorn_queue_resource{queue="root.acme.idle",resource="vcore",state="guaranteed"}"#,
            1500.0,
        )
        .await;
    prometheus
        .shows(r#"trimtab_tenancy_namespace_halted{namespace="orphan",reason="ParentMissing"}"#, 1.0)
        .await;
    prometheus.shows("trimtab_tenancy_halted_namespaces", 1.0).await;
    let untrusted = targets.iter().map(|it| http(it, "GET /metrics", "localhost").1).collect::<String>();
    assert!(untrusted.contains("trimtab_tenancy_halted_namespaces 1"), "{untrusted}");
    assert!(["acme", "orphan"].iter().all(|it| !untrusted.contains(it)), "{untrusted}");

    for (name, cpu) in [("a", "1"), ("b", "1"), ("c", "750m"), ("too-large", "5500m")] {
        create_pod(plane, name, cpu, None).await;
    }
    let [before, _] = sums(plane, [3, 1]).await;
    prometheus.shows(&format!("trimtab_queue_wait_seconds_count{{{SHOP}}}"), before.pods).await;
    create_pod(plane, "urgent", "1", Some("urgent")).await;
    let [bound, waiting] = sums(plane, [3, 1]).await;
    let (created, quota) = (5.0, r#"namespace="acme",quota="company""#);
    let figures = [
        (format!("trimtab_queue_preempted_pods_total{{{SHOP}}}"), created - bound.pods - waiting.pods),
        (format!("trimtab_queue_wait_seconds_count{{{SHOP}}}"), created - waiting.pods),
        (format!("trimtab_queue_waiting_pods{{{SHOP}}}"), waiting.pods),
        (format!(r#"yunikorn_queue_resource{{{SHOP},resource="vcore",state="allocated"}}"#), bound.millis),
        (format!(r#"trimtab_quota_used{{{quota},resource="pods"}}"#), bound.pods + waiting.pods),
        (
            format!(r#"trimtab_quota_used{{{quota},resource="requests.cpu"}}"#),
            (bound.millis + waiting.millis) / 1000.0,
        ),
        (
            format!(r#"trimtab_quota_hard{{{quota},resource="requests.memory"}}"#),
            8.0 * 1024.0 * 1024.0 * 1024.0,
        ),
    ];
    for (query, expected) in figures {
        prometheus.shows(&query, expected).await;
    }
    assert_dashboard_has_data(&prometheus, &objects).await;

    let status = format!("status --console-password-file {}", password.display());
    finish(&mut trimtab(&status, plane.kubeconfig())).await.ok();
    prometheus.fires(&["TrimtabNamespacesHalted"]).await;
    for replica in &replicas {
        replica.kill();
    }
    prometheus.fires(&["TrimtabDown"]).await;
    finish(&mut trimtab(&status, plane.kubeconfig())).await.failed(&["cannot reach"]);
}
