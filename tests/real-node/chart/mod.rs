//! The Helm chart, from install to uninstall, with a tenant's real Flink job running throughout.

mod release;
mod unreachable;

use std::{fs, process::Stdio, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use flink_rig::{User, with};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use trimtab_testkit::{eventually, eventually_within};

use self::release::{COMPONENTS, HOME, Release, attempt, command};
use crate::{
    flink::manifests::{counter, prepare},
    rig::{Rig, from_xtask, idler, image, output},
};

const PATIENCE: Duration = Duration::from_mins(3);
const TENANT: &str = "tess";
const SHOP: &str = "shop";
const FIRST: &str = "FlinkDeployment/first";
const SECOND: &str = "FlinkDeployment/second";

#[tokio::test]
#[ignore = "takes over two minutes"]
async fn a_tenants_job_outlasts_an_upgrade_a_killed_leader_and_the_uninstall() {
    let rig = Rig::new().await;
    let release = Release::install(&rig);
    let shared = release.pods_run_as(&["trimtab".into()]).await;
    let tenant = make_tenant(&rig).await;
    let job = Job::start(&tenant).await;
    a_second_job_waits(&tenant).await;
    why_tells_the_cause(&rig, &release).await;
    status_shows_every_leader();
    Release::assert_nothing_was_forbidden(&shared);

    Release::upgrade("processPerComponent=true");
    let separate = release.pods_run_as(&COMPONENTS.map(|it| format!("trimtab-{it}"))).await;
    for component in COMPONENTS {
        let account = &release.leader(component, &shared).await["spec"]["serviceAccountName"];
        assert_eq!(*account, format!("trimtab-{component}"));
    }
    job.is_undisturbed().await;
    the_fleet_installs_a_chart(&rig).await;
    why_tells_the_cause(&rig, &release).await;
    status_shows_every_leader();
    Release::assert_nothing_was_forbidden(&separate);

    kill_the_leaders(&release).await;
    job.is_undisturbed().await;
    // It takes all three successors to turn a larger quota into a running job.
    rig.kubectl("annotate hrq company --overwrite trimtab.dev/queue-max=cpu=400m");
    tenant.until_state(SECOND, "STABLE").await;
    job.is_undisturbed().await;

    Release::uninstall();
    job.is_undisturbed().await;
    the_cluster_is_usable(&rig, &tenant).await;
}

/// The administrator gives the test's namespace to a tenant, who makes a subnamespace. Returns the tenant, in that.
async fn make_tenant(rig: &Rig) -> User {
    let metadata = json!({"name": "company", "annotations": {"trimtab.dev/queue-max": "cpu=300m"}});
    apply(
        rig,
        &json!({
            "apiVersion": "hnc.x-k8s.io/v1alpha2", "kind": "HierarchicalResourceQuota",
            "metadata": metadata, "spec": {"hard": {"requests.cpu": "600m"}},
        }),
    )
    .await;
    rig.kubectl(&format!("create rolebinding tenant --clusterrole admin --user {TENANT}"));
    let create = format!("hns create {SHOP} --namespace {} --as {TENANT}", rig.namespace);
    eventually("the subnamespace", || async { attempt("trimtab", &create) }).await;

    let kubeconfig = Kubeconfig::read_from(from_xtask("TRIMTAB_NODE_KUBECONFIG")).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    config.auth_info.impersonate = Some(TENANT.into());
    let tenant =
        User { client: Client::try_from(config).unwrap(), namespace: SHOP.into(), patience: PATIENCE };
    eventually("the parent's quota to refuse a large pod", || async {
        let refusal = tenant.try_create("Pod/large", idler("large", 700)).await.unwrap_err();
        if refusal.contains("exceeded") && refusal.contains("quota") { Ok(()) } else { Err(refusal) }
    })
    .await;
    prepare(rig, SHOP);
    tenant
}

/// The API server takes a moment to find a Service's new pods.
async fn apply(rig: &Rig, object: &Value) {
    let file = std::env::temp_dir().join("object.json");
    fs::write(&file, object.to_string()).unwrap();
    let line = format!("apply --server-side --namespace {} --filename {}", rig.namespace, file.display());
    eventually(&line, || async { attempt("kubectl", &line) }).await;
}

/// The first job, and what it was when it had started.
struct Job<'a> {
    tenant: &'a User,
    footprint: Vec<String>,
    task_manager: String,
}

impl<'a> Job<'a> {
    async fn start(tenant: &'a User) -> Self {
        let bad = with(counter(SHOP, "2.2"), json!({"job": {"parallelism": -1}}));
        let refusal = tenant.try_create(FIRST, json!({"spec": bad})).await.unwrap_err();
        assert!(refusal.contains("validate.flink.trimtab.dev\" denied"), "{refusal}");

        tenant.create(FIRST, json!({"spec": counter(SHOP, "2.2")})).await;
        tenant.until_state(FIRST, "STABLE").await;
        let pods = tenant.list("Pod", "app=first").await;
        assert_eq!(pods.len(), 2);
        for pod in &pods {
            assert_eq!(pod["spec"]["schedulerName"], "trimtab");
            assert!(pod["metadata"]["annotations"]["yunikorn.apache.org/task-group-name"].is_string());
        }
        let named = |component: &str| {
            pods.iter().find(|it| it["metadata"]["labels"]["component"] == component).unwrap()
        };
        let conditions = named("jobmanager")["status"]["conditions"].as_array().unwrap();
        assert!(
            conditions.iter().any(|it| it["type"] == "trimtab.dev/Gang" && it["reason"] == "Gathered"),
            "{conditions:?}"
        );
        let configuration = tenant.get("ConfigMap/flink-config-first").await["data"].to_string();
        assert!(configuration.contains("the chart"), "{configuration}");

        let task_manager = named("taskmanager")["metadata"]["name"].as_str().unwrap().into();
        Self { tenant, footprint: tenant.footprint("first").await, task_manager }
    }

    fn counts(&self) -> Vec<usize> {
        let log = attempt("kubectl", &format!("logs --namespace {SHOP} {}", self.task_manager)).unwrap();
        log.lines().filter_map(|line| line.strip_prefix("count=")?.parse().ok()).collect()
    }

    /// It counts on, has never gone back to a checkpoint, and none of its objects was touched.
    async fn is_undisturbed(&self) {
        let before = self.counts().len();
        eventually("the job to count on", || async { self.counts().len() > before }).await;
        let counts = self.counts();
        assert!(counts.windows(2).all(|pair| pair[0] + 1 == pair[1]), "{counts:?}");
        assert_eq!(self.tenant.footprint("first").await, self.footprint);
    }
}

/// Its JobManager alone would fit under the queue's maximum. As a gang it does not.
async fn a_second_job_waits(tenant: &User) {
    tenant.create(SECOND, json!({"spec": counter(SHOP, "2.2")})).await;
    eventually("the second JobManager to be told to wait", || async {
        let pods = tenant.list("Pod", "app=second").await;
        pods.iter().any(|it| it["status"]["conditions"].to_string().contains("no room"))
    })
    .await;
}

async fn why_tells_the_cause(rig: &Rig, release: &Release) {
    let why = format!("why flinkdeployment/second --namespace {SHOP} --trimtab-namespace {HOME}");
    let queue = format!("root.{}", rig.namespace);
    let ask = async |flags: &str| {
        eventually(&format!("`{why} {flags}` to name the queue"), || async {
            let answer: Value =
                serde_json::from_str(&attempt("trimtab", &format!("{why} -o json {flags}"))?).unwrap();
            if answer["holds"][0]["limits"][0]["queue"] == queue {
                Ok(answer)
            } else {
                Err(format!("{answer:#}"))
            }
        })
        .await
    };
    let (tenants, administrators) = (ask(&format!("--as {TENANT}")).await, ask("").await);
    let words = attempt("trimtab", &format!("{why} --as {TENANT}")).unwrap();
    assert_eq!(words.lines().next(), tenants["summary"].as_str());
    for answer in [&tenants, &administrators] {
        let (limit, summary) = (&answer["holds"][0]["limits"][0], answer["summary"].as_str().unwrap());
        let cause =
            format!("its gang needs 200m cpu, and queue {queue} has 200m of its maximum of 300m in use");
        assert!(answer["held"] == true && summary.contains(&cause), "{answer:#}");
        assert!(limit["declared"].as_str().is_some_and(|it| it.contains("company")), "{answer:#}");
        assert!(
            limit["users"][0]["workloads"][0]["name"].as_str().is_some_and(|it| it.ends_with("first")),
            "{answer:#}"
        );
    }
    assert!(tenants["controller"].is_null(), "{tenants:#}");
    let (history, leader) = (&administrators["controller"], release.leader("flink", &[]).await);
    assert!(history["unreachable"].is_null() && history["runs"][0].is_object(), "{history:#}");
    assert_eq!(history["leader"]["at"]["host"], leader["metadata"]["name"]);
}

/// It reaches each component's leader through a port-forward.
fn status_shows_every_leader() {
    let status = attempt("trimtab", &format!("status -o json --namespace {HOME}")).unwrap();
    let status: Value = serde_json::from_str(&status).unwrap();
    let processes = status["processes"].as_array().unwrap();
    for component in COMPONENTS {
        let is_reached = |it: &Value| {
            it["leads"].as_array().unwrap().contains(&json!(component)) && it["controllers"][0].is_object()
        };
        assert!(processes.iter().any(is_reached), "{component} in {status:#}");
    }
}

/// The cluster joins itself, and its agent renders a chart with the image's helm, in a read-only container.
async fn the_fleet_installs_a_chart(rig: &Rig) {
    let mut invite =
        command("trimtab", "fleet invite itself --service-account --hub-url https://kubernetes.default.svc");
    let mut invite = invite.stdout(Stdio::piped()).spawn().unwrap();
    output(
        command("trimtab", &format!("fleet join --namespace {HOME}")).stdin(invite.stdout.take().unwrap()),
    );
    assert!(invite.wait().unwrap().success());

    let mut tar = command("tar", "--create --gzip --directory");
    let chart =
        tar.args([concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/fleet"), "hello"]).output().unwrap();
    let values = json!({"imageVector": {"images": [{"name": "hello", "ref": image("busybox")}]}});
    apply(rig, &json!({
        "apiVersion": "core.gardener.cloud/v1", "kind": "ControllerDeployment", "metadata": {"name": "hello"},
        "helm": {"rawChart": BASE64_STANDARD.encode(chart.stdout), "values": values},
    }))
    .await;
    apply(rig, &json!({
        "apiVersion": "core.gardener.cloud/v1beta1", "kind": "ControllerRegistration", "metadata": {"name": "hello"},
        "spec": {"deployment": {"policy": "Always", "deploymentRefs": [{"name": "hello"}]}},
    }))
    .await;
    eventually("the extension to run", || async {
        let conditions = rig.kubectl("get controllerinstallations --output jsonpath={..conditions}");
        if conditions.contains("ControllerHealthy") { Ok(()) } else { Err(conditions) }
    })
    .await;
    rig.kubectl("delete controllerregistration hello --wait=false");
}

/// With SIGKILL, so that no Lease is released. The kubelet starts the container again, so either pod may lead next.
async fn kill_the_leaders(release: &Release) {
    let term = async |component: &str| {
        release.home.get(&format!("Lease/trimtab-{component}")).await["spec"]["leaseTransitions"]
            .as_u64()
            .unwrap()
    };
    let mut terms = Vec::new();
    for component in ["tenancy", "scheduler", "flink"] {
        terms.push((component, term(component).await));
        let pod = release.leader(component, &[]).await;
        let container = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
        let container = container.trim_start_matches("containerd://");
        attempt("ctr", &format!("--namespace k8s.io tasks kill --signal SIGKILL {container}")).unwrap();
    }
    for (component, before) in terms {
        eventually(&format!("a new leader of {component}"), || async { term(component).await > before })
            .await;
    }
}

async fn the_cluster_is_usable(rig: &Rig, tenant: &User) {
    assert_eq!(
        rig.kubectl("get validatingwebhookconfigurations,mutatingwebhookconfigurations --output name"),
        ""
    );
    let kinds = "pods,deployments,jobs,services,serviceaccounts,configmaps,roles,rolebindings,clusterroles,clusterrolebindings";
    let left =
        format!("get {kinds} --all-namespaces --selector app.kubernetes.io/instance=trimtab --output name");
    eventually("the hook and its rights to go", || async {
        let left = rig.kubectl(&left);
        if left.is_empty() { Ok(()) } else { Err(left) }
    })
    .await;
    // The users' objects are still there.
    assert_eq!(rig.kubectl("get hrq,subnamespaceanchors,seeds --output name").lines().count(), 3);
    assert_eq!(rig.kubectl("get flinkdeployments --all-namespaces --output name").lines().count(), 2);

    // The quota that is left still counts pods, and no webhook or finalizer stands in the way.
    tenant.create("Pod/after", idler("after", 10)).await;
    tenant.until("Pod/after", "to run", |it| it["status"]["phase"] == "Running").await;
    rig.kubectl("create namespace afterwards");
    rig.kubectl("delete seeds,controllerregistrations,controllerdeployments,controllerinstallations --all --timeout 30s");
    rig.kubectl(&format!("delete namespace afterwards {SHOP} {} --wait=false", rig.namespace));
    eventually_within(PATIENCE, "the namespaces to go", || async {
        let left =
            rig.kubectl(&format!("get namespace afterwards {SHOP} {} --ignore-not-found", rig.namespace));
        if left.is_empty() { Ok(()) } else { Err(left) }
    })
    .await;
}
