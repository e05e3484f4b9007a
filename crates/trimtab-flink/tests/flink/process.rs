//! The process: its configuration file, its probes, its Lease and its plug-ins.

use std::sync::Arc;

use flink_rig::{HOME, Server, User};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use trimtab_flink::{Flink, Listener, News, Validator};
use trimtab_testkit::eventually;

use crate::site::{APP, Site, application, session, version};

#[tokio::test]
async fn namespaces_come_and_go_with_the_file_and_no_job_is_touched() {
    let site = Site::new().await;
    let other = User { namespace: site.plane.namespace("flink").await, ..site.clone() };
    let watch = |names: &str| {
        site.setup.configure(json!({"dynamic.namespaces.enabled": true, "watched.namespaces": names}));
    };
    watch(&site.namespace);
    let operator = site.setup.start().await;
    site.deploy(application("savepoint")).await;
    let before = site.footprint("app").await;

    other.create(APP, json!({"spec": session()})).await;
    watch(&format!("{},{}", site.namespace, other.namespace));
    other.until("Deployment/app", "to be made", Value::is_object).await;
    watch(&other.namespace);
    let is_counted = async |user: &User| {
        operator.probe("/metrics").await.1.contains(&format!("resourcens=\"{}\"", user.namespace))
    };
    eventually("the namespace to be let go", || async { !is_counted(&site).await }).await;
    site.change(APP, version("2")).await;

    // A bad edit changes nothing, so the other namespace is still served, and the change above is not.
    std::fs::write(site.setup.folder().join("config.yaml"), "kubernetes.operator.reconcile.interval: soon")
        .unwrap();
    other.change(APP, json!({"restartNonce": 1})).await;
    other
        .until("Deployment/app", "to be replaced", |it| {
            it["metadata"]["annotations"]["flinkdeployment.flink.apache.org/generation"] == "2"
        })
        .await;
    assert_eq!(
        (site.footprint("app").await, site.get(APP).await["status"]["observedGeneration"].take()),
        (before, json!(1))
    );
    watch(&site.namespace);
    site.until_state(APP, "STABLE").await;
}

/// Holds every pass that asks it, until it is opened.
struct Gate(watch::Receiver<bool>);

impl Validator for Gate {
    fn validate<'a>(&'a self, _: &'a Value) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async {
            self.0.clone().wait_for(|open| *open).await.map(drop).map_err(|error| error.to_string())
        })
    }
}

#[tokio::test]
async fn a_blocked_reconciler_fails_the_health_probe_through_its_canary() {
    let (mut site, (open, gate)) = (Site::new().await, watch::channel(false));
    // Below the ports that the system and control planes pick from, so that none takes it before the operator does.
    let first = 11_000 + u16::try_from(std::process::id() % 3000).unwrap();
    let port =
        (first..15_000).find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    site.setup.configure(json!({"reconcile.parallelism": 1, "health.canary.resource.timeout": "1 s", "health.probe.port": port}));
    site.setup.flink = site.setup.flink.clone().validator(Gate(gate));
    let operator = site.setup.start().await;
    let says = async |code: u16, text: &str| {
        let asked = async || {
            let reply =
                flink_rig::client(None).get(format!("http://127.0.0.1:{port}/any")).send().await.unwrap();
            reply.status() == code && reply.text().await.unwrap() == text
        };
        eventually(text, asked).await;
    };
    let canary = json!({"metadata": {"labels": {"flink.apache.org/canary": "true"}}});
    site.create("FlinkDeployment/canary", canary.clone()).await;
    site.until("FlinkDeployment/canary", "to be raised", |it| it["spec"]["restartNonce"].as_i64() >= Some(2))
        .await;
    says(200, "OK").await;

    site.create(APP, json!({"spec": session()})).await;
    says(500, "ERROR").await;
    eventually("the canary's name", || async {
        operator.probe("/healthz").await.1.contains("canary of flinkdeployments")
    })
    .await;

    // No pass is owed to a canary that has gone.
    site.delete("FlinkDeployment/canary").await;
    says(200, "OK").await;
    site.create("FlinkDeployment/canary", canary).await;
    says(500, "ERROR").await;
    open.send_replace(true);
    says(200, "OK").await;
    assert_eq!(site.get("Deployment/canary").await, Value::Null);
}

/// Takes the first piece of news, and never another.
struct Deaf;

impl Listener for Deaf {
    fn notify<'a>(&'a self, _: &'a News) -> BoxFuture<'a, ()> {
        Box::pin(std::future::pending())
    }
}

#[tokio::test]
async fn endpoints_validate_and_listen_for_the_resources_that_the_selector_and_the_lease_give_us() {
    let (mut site, heard) = (Site::new().await, Arc::<Mutex<Vec<Value>>>::default());
    let log = heard.clone();
    let server = Server::start(move |request| {
        let body: Value = serde_json::from_slice(request.body()).unwrap();
        let refuses = body["spec"]["image"] == "flink:latest";
        let padding = " ".repeat(if body["spec"]["image"] == "flink:wordy" { 3 << 20 } else { 0 });
        log.lock().extend((request.uri().path() == "/news").then_some(body));
        let reply = http::Response::builder().status(if refuses { 422 } else { 200 });
        std::future::ready(reply.body(if refuses { "pin the image".into() } else { padding.into() }).unwrap())
    })
    .await;
    site.setup.configure(json!({
        "plugins": {"validators.pins.url": server.url(), "listeners.log.url": format!("{}/news", server.url())},
        "label.selector": "shard=a",
        "leader-election": {"enabled": true, "lease-name": site.namespace},
    }));
    site.setup.flink = site.setup.flink.clone().listener(Deaf);
    let _operator = site.setup.start().await;
    site.create("FlinkDeployment/theirs", json!({"spec": session()})).await;
    site.create(APP, json!({"metadata": {"labels": {"shard": "a"}}, "spec": application("stateless")})).await;
    site.until_state(APP, "STABLE").await;
    site.change(APP, json!({"job": {"savepointTriggerNonce": 1}})).await;
    eventually("its own snapshot to be taken", || async {
        site.list("FlinkStateSnapshot", "shard=a,snapshot.state=COMPLETED").await.len() == 1
    })
    .await;
    site.change(APP, json!({"image": "flink:latest"})).await;
    site.until_error(APP, "pin the image").await;
    site.change(APP, json!({"image": "flink:wordy"})).await;
    site.until_error(APP, "the reply is larger than 2 MiB").await;

    let has = |check: &dyn Fn(&Value) -> bool| heard.lock().iter().any(check);
    eventually("the news", || async {
        has(&|it| it["type"] == "Event" && it["reason"] == "ValidationError")
    })
    .await;
    assert!(has(&|it| it["old"]["lifecycleState"] == "DEPLOYED"
        && it["new"]["lifecycleState"] == "STABLE"
        && it["object"]["name"] == "app"));
    assert_eq!(
        (site.flink.runs("app").len(), site.get("FlinkDeployment/theirs").await["status"].take()),
        (1, Value::Null)
    );
    let lease =
        User { namespace: HOME.into(), ..site.clone() }.get(&format!("Lease/{}", site.namespace)).await;
    assert!(lease["spec"]["holderIdentity"].is_string());
}

#[tokio::test]
async fn a_file_that_cannot_work_is_refused_with_its_name_and_key() {
    let cases = [
        (
            "config.yaml",
            "kubernetes.operator:\n  reconcile.interval: soon",
            "kubernetes.operator.reconcile.interval must be a time",
        ),
        ("config.yaml", "a: 1\nb: [", "line 2 is not valid YAML"),
        (
            "flink-conf.yaml",
            "kubernetes.operator.plugins.listeners.a.class: A",
            "a Java class cannot be loaded",
        ),
        ("flink-conf.yaml", "# nested\nkubernetes:\n  operator: x", "line 2 is not `key: value`"),
        (
            "flink-conf.yaml",
            "kubernetes.operator.watched.namespaces: A_B",
            "\"A_B\" is not a namespace's name",
        ),
        ("other.yaml", "", "holds neither config.yaml nor flink-conf.yaml"),
    ];
    for (name, text, cause) in cases {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
        let error = Flink::new().folders(&[folder.path()]).await.err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains(folder.path().to_str().unwrap()), "{error}");
    }
}

#[tokio::test]
async fn of_two_files_the_one_with_the_users_keys_is_read_or_the_start_is_refused() {
    // As the Java operator's chart writes them: its defaults, and then what its values add to that file.
    let unsupported = async |lines: &str, yaml: &str| {
        let folder = tempfile::tempdir().unwrap();
        for (name, own) in [("flink-conf.yaml", lines), ("config.yaml", yaml)] {
            let text = format!(
                "# defaults\nparallelism.default: 1\n{own}\nkubernetes.operator.health.probe.port: 1"
            );
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let checker = trimtab_flink::check::Checker::with_folders(&[folder.path()]).await;
        checker.map(|it| it.unsupported_keys().concat()).map_err(|error| error.to_string())
    };
    let (lines, yaml) = ("parallelism.default: 2\nkubernetes.operator.a: 1", "kubernetes.operator:\n  b: 1");
    assert_eq!(unsupported("", "").await.unwrap(), "");
    assert_eq!(unsupported(lines, "").await.unwrap(), "kubernetes.operator.a");
    assert_eq!(unsupported("# none", yaml).await.unwrap(), "kubernetes.operator.b");
    let refusal = unsupported(lines, yaml).await.unwrap_err();
    assert!(refusal.contains("both flink-conf.yaml and config.yaml"), "{refusal}");
}
