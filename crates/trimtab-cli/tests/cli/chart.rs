//! The Helm chart, rendered by the real helm, and installed on a control plane where no pod runs.
//!
//! The real node's tests run its pods.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;
use trimtab_testkit::{ControlPlane, eventually};

use crate::rig::{Ended, Process, TRIMTAB, command, finish, trimtab};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/trimtab");
const CHECK: &str = "trimtab-webhook-check-9443";
const FLEET: &str = "fleetHub.enabled=true,fleetAgent.enabled=true";
const CHOICES: &str = "tenancy.tenantsEditQuotas=true,tenancy.propagateOnly={secrets,widgets.example.com},\
    scheduler.applicationCrd=true,scheduler.publishIdleCpus=true,scheduler.configNamespace=queues,flink.namespaces={a,b}";
const CHOICE_FLAGS: &str = "--tenants-edit-quotas --propagate-only secrets,widgets.example.com --application-crd \
    --publish-idle-cpus --scheduler-config-namespace queues --flink-namespaces a,b";

pub struct Helm {
    program: PathBuf,
    home: TempDir,
}

impl Helm {
    pub async fn find() -> Self {
        Self { program: trimtab_testkit::Binaries::helm(drop).await.unwrap(), home: TempDir::new().unwrap() }
    }

    fn command(&self, line: &str) -> Command {
        let mut helm = command(&self.program, line);
        helm.args(["--namespace", "ours"]).env("HOME", self.home.path());
        helm
    }

    async fn template(&self, flags: &str) -> Ended {
        finish(self.command("template trimtab").arg(CHART).args(flags.split_whitespace())).await
    }

    pub async fn objects(&self, flags: &str) -> Vec<Value> {
        serde_saphyr::from_multiple(&self.template(flags).await.ok()).unwrap()
    }
}

/// The objects that grant permissions or define kinds, by kind and name, with their rules in order.
fn definitions(objects: Vec<Value>) -> BTreeMap<String, Value> {
    let of_pods =
        ["ServiceAccount", "ConfigMap", "Service", "Deployment", "PodDisruptionBudget", "ResourceQuota"];
    let mut found = BTreeMap::new();
    for mut object in objects {
        let (kind, metadata) = (object["kind"].as_str().unwrap().to_owned(), &object["metadata"]);
        if of_pods.contains(&&*kind)
            || metadata["name"] == "ours"
            || metadata["annotations"]["helm.sh/hook"].is_string()
        {
            continue;
        }
        let key = format!("{kind} {} in {}", metadata["name"], metadata["namespace"]);
        let metadata = object["metadata"].as_object_mut().unwrap();
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.remove("helm.sh/resource-policy");
        }
        metadata.retain(|_, value| *value != json!({}));
        if let Some(rules) = object.get_mut("rules").and_then(Value::as_array_mut) {
            rules.sort_by_key(|rule| {
                ["apiGroups", "resources", "resourceNames", "verbs"].map(|it| rule[it].to_string())
            });
        }
        assert_eq!(found.insert(key, object), None, "it is there twice");
    }
    found
}

async fn printed(components: &str, flags: &str) -> Vec<Value> {
    let line = format!("install --dry-run -o json -n ours --components {components} {flags}");
    serde_json::from_value(finish(&mut command(TRIMTAB, &line)).await.json()["items"].take()).unwrap()
}

#[track_caller]
fn assert_same(chart: Vec<Value>, code: Vec<Value>, values: &str) {
    let (chart, code) = (definitions(chart), definitions(code));
    for key in chart.keys().chain(code.keys()) {
        assert_eq!(chart.get(key), code.get(key), "{key} differs with {values:?}; run `cargo xtask chart`");
    }
}

#[tokio::test]
async fn the_charts_roles_and_crds_are_those_that_install_prints() {
    let helm = Helm::find().await;
    let (usual, all) = ("tenancy,scheduler,flink", "tenancy,scheduler,flink,fleet-hub,fleet-agent");
    let cases = [
        ("replicas=2", usual, ""),
        (&format!("{FLEET},{CHOICES}"), all, CHOICE_FLAGS),
        (
            "tenancy.enabled=false,flink.enabled=false,scheduler.publishIdleCpus=true",
            "scheduler",
            "--publish-idle-cpus",
        ),
        ("scheduler.configNamespace=ours,scheduler.tenantQueues=true,flink.gangs=true", usual, ""),
    ];
    for (values, components, flags) in cases {
        assert_same(helm.objects(&format!("--set {values}")).await, printed(components, flags).await, values);
    }
    let values = "--set-json tenancy.propagateOnly=[]";
    assert_same(helm.objects(values).await, printed(usual, "--propagate-only=").await, values);

    // With a process each, a component's roles are bound to its own account alone.
    let mut code = Vec::new();
    for component in all.split(',') {
        code.extend(printed(component, CHOICE_FLAGS).await.into_iter().map(|mut object| {
            if let Some(name) = object.pointer_mut("/subjects/0/name").filter(|it| **it == "trimtab") {
                *name = format!("trimtab-{component}").into();
            }
            object
        }));
    }
    let values = format!("--set {FLEET},{CHOICES},processPerComponent=true");
    assert_same(helm.objects(&values).await, code, &values);
}

#[tokio::test]
async fn run_takes_the_arguments_and_files_that_the_chart_gives_it() {
    let helm = Helm::find().await;
    let files = json!({
        "tenancy": {"extraArgs": ["--hrq-fail-open"]},
        "scheduler": {"tenantQueues": true, "takeover": true, "names": ["volcano", "kai-scheduler"]},
        "flink": {"gangs": true},
        "fleetHub": {"config": {
            "apiVersion": "controllermanager.config.gardener.cloud/v1alpha1", "kind": "ControllerManagerConfiguration",
        }},
        "fleetAgent": {"config": {"apiVersion": "gardenlet.config.gardener.cloud/v1alpha1", "kind": "GardenletConfiguration"}},
    });
    for (each, processes) in [(false, 1), (true, 5)] {
        let objects = helm
            .objects(&format!("--set {FLEET},{CHOICES},processPerComponent={each} --set-json {files}"))
            .await;
        let deployments: Vec<_> = objects.iter().filter(|it| it["kind"] == "Deployment").collect();
        assert_eq!(deployments.len(), processes);
        let mut given = Vec::new();
        for deployment in deployments {
            let (pod, mounted) = (&deployment["spec"]["template"]["spec"], TempDir::new().unwrap());
            let volume = &pod["volumes"][1]["configMap"];
            for item in volume["items"].as_array().into_iter().flatten() {
                let map = objects
                    .iter()
                    .find(|it| it["kind"] == "ConfigMap" && it["metadata"]["name"] == volume["name"]);
                let path = mounted.path().join(item["path"].as_str().unwrap());
                fs::create_dir(path.parent().unwrap()).unwrap();
                fs::write(path, map.unwrap()["data"][item["key"].as_str().unwrap()].as_str().unwrap())
                    .unwrap();
            }
            let arguments: Vec<String> =
                serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap();
            let here =
                arguments.iter().map(|it| it.replace("/etc/trimtab", mounted.path().to_str().unwrap()));
            // It looks for a cluster only after it has checked them.
            finish(command(TRIMTAB, "").args(here)).await.failed_in_one_line(&["no kubeconfig was found"]);
            given.extend(arguments);
        }
        let flags = "--hrq-fail-open --tenant-queues --scheduler-takeover --publish-idle-cpus --flink-gangs \
                     --flink-conf-dir --hub-config --agent-config --excluded-namespace=queues \
                     --scheduler-names=volcano,kai-scheduler";
        for flag in flags.split(' ') {
            assert_eq!(given.iter().filter(|it| it.starts_with(flag)).count(), 1, "{flag} in {given:?}");
        }
    }
}

#[tokio::test]
async fn the_chart_passes_lint_has_our_version_and_names_a_bad_value() {
    let helm = Helm::find().await;
    finish(helm.command("lint --strict").arg(CHART)).await.ok();
    let chart: Value =
        serde_saphyr::from_str(&fs::read_to_string(format!("{CHART}/Chart.yaml")).unwrap()).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    let cases = [
        ("tenancy.enable=false", "enable"),
        ("replicas=0", "replicas"),
        ("networkPolicy.enabled=true,hostNetwork=true", "cannot be set with hostNetwork"),
        ("flink.namespaces={Upper}", "namespaces"),
        ("flink.gangs=true,scheduler.enabled=false", "flink.gangs needs scheduler.enabled"),
    ];
    for (values, words) in cases {
        helm.template(&format!("--set {values}")).await.failed(&[words]);
    }
}

/// Helm drops a key that a values file leaves empty, as when its entries are commented out.
#[tokio::test]
async fn the_chart_takes_null_for_an_empty_list_or_map() {
    let helm = Helm::find().await;
    let flags = "--set fleetHub.enabled=true,tenancy.excludedNamespaces=null,flink.config=null \
                 --set serviceAccountAnnotations=null,podAnnotations=null,podLabels=null";
    assert!(helm.template(flags).await.ok().contains("--excluded-namespace=garden"));
}

#[tokio::test]
async fn on_the_hosts_network_processes_share_no_port_trust_no_loopback_and_can_be_replaced() {
    let helm = Helm::find().await;
    let flags = format!("--set {FLEET},hostNetwork=true,processPerComponent=true,ports.webhooks=10260");
    let (mut ports, objects) = (Vec::new(), helm.objects(&flags).await);
    for deployment in objects.iter().filter(|it| it["kind"] == "Deployment") {
        let pod = &deployment["spec"]["template"]["spec"];
        assert_eq!(pod["priorityClassName"], "system-cluster-critical");
        if pod["hostNetwork"] != true {
            continue;
        }
        assert_eq!(deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"], 1);
        let container = &pod["containers"][0];
        let arguments: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
        assert!(arguments.contains(&"--trust-loopback=false".into()), "{arguments:?}");
        assert!(
            arguments.contains(&format!("--webhook-address=:{}", container["ports"][1]["containerPort"]))
        );
        finish(command(TRIMTAB, "").args(arguments)).await.failed_in_one_line(&["no kubeconfig was found"]);
        ports.extend(
            container["ports"].as_array().unwrap().iter().map(|it| it["containerPort"].as_u64().unwrap()),
        );
    }
    ports.sort_unstable();
    assert_eq!(ports, [8081, 8082, 8083, 9080, 9081, 9082, 10260, 10261, 10262]);
}

/// A control plane without controllers, on which the test does what a hook's pod would.
struct Site {
    helm: Helm,
    plane: ControlPlane,
}

impl Site {
    async fn kubectl(&self, line: &str) -> String {
        finish(self.plane.kubectl().args(["--namespace", "ours"]).args(line.split_whitespace())).await.ok()
    }

    async fn create(&self, object: Value) {
        let file = self.helm.home.path().join("object.json");
        fs::write(&file, object.to_string()).unwrap();
        self.kubectl(&format!("create --filename {}", file.display())).await;
    }

    fn start(&self, line: &str) -> Process {
        let mut helm = self.helm.command(line);
        helm.arg("trimtab").args((line != "uninstall").then_some(CHART));
        Process::start(helm.arg("--kubeconfig").arg(self.plane.kubeconfig()))
    }

    /// Waits for a Job that has not ended, and starts its command, under its service account.
    async fn start_hook(&self, name: &str) -> Process {
        Process::start(&mut trimtab(&self.hook_line(name).await, self.plane.kubeconfig()))
    }

    /// Runs the check's command with a URL, since no Service routes here.
    async fn check_webhooks(&self, url: &str) -> Ended {
        let (line, config) = (self.hook_line(CHECK).await, self.plane.kubeconfig());
        let line = line.replace("=:9443", "=127.0.0.1:0");
        let timeout = if url.ends_with(":0") { "50s" } else { "5s" };
        finish(&mut trimtab(&format!("{line} --webhook-url {url} --timeout {timeout}"), config)).await
    }

    async fn hook_line(&self, name: &str) -> String {
        let job = eventually(name, || async {
            let job = self.kubectl(&format!("get job {name} --ignore-not-found --output json")).await;
            serde_json::from_str::<Value>(&job).ok().filter(|it| it["status"]["conditions"].is_null())
        })
        .await;
        let pod = &job["spec"]["template"]["spec"];
        let arguments: Vec<String> = serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap();
        let account = format!("system:serviceaccount:ours:{}", pod["serviceAccountName"].as_str().unwrap());
        format!("{} --as {account}", arguments.join(" "))
    }

    async fn end_job(&self, name: &str, has_succeeded: bool) {
        let now = jiff::Timestamp::now().to_string();
        let types =
            if has_succeeded { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] };
        let conditions = types.map(|it| json!({"type": it, "status": "True"}));
        let status = json!({"startTime": now, "completionTime": has_succeeded.then_some(&now), "conditions": conditions});
        self.kubectl(&format!(
            "patch job {name} --subresource status --type merge --patch {}",
            json!({"status": status})
        ))
        .await;
    }

    async fn hook_rights(&self) -> Vec<String> {
        let all = self
            .kubectl("get serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings --output name")
            .await;
        all.lines()
            .filter(|it| ["-uninstall", "-switch-off", "-webhook-check"].iter().any(|end| it.ends_with(end)))
            .map(Into::into)
            .collect()
    }
}

#[tokio::test]
async fn the_hooks_clear_away_what_the_chart_ran_and_nothing_else() {
    let helm = Helm::find().await;
    let site = Site { helm, plane: ControlPlane::builder().controller_manager(false).start().await.unwrap() };
    let install = || trimtab("install -n ours --components flink", site.plane.kubeconfig());
    finish(&mut install()).await.ok();
    site.kubectl("label namespace ours pod-security.kubernetes.io/warn=restricted").await;
    let installed = site.start("install --take-ownership --set tenancy.enabled=false");
    site.check_webhooks("https://127.0.0.1:0").await.ok();
    site.end_job(CHECK, true).await;
    let installed = installed.ended().await;
    assert!(!installed.err.contains("PodSecurity"), "{installed:#?}");
    assert!(installed.ok().contains("deployment/trimtab runs scheduler, flink."));
    finish(&mut install()).await.failed_in_one_line(&["the Helm release trimtab", "helm upgrade"]);

    // What the processes would leave, and a configuration of HNC's, whose name tenancy shares.
    for name in ["trimtab-scheduler", "trimtab-flink", "hnc-validating-webhook-configuration"] {
        let kind = "ValidatingWebhookConfiguration";
        site.create(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}})).await;
    }
    let metadata = json!({"name": "job", "finalizers": ["flinkdeployments.flink.apache.org/finalizer"]});
    site.create(
        json!({"apiVersion": "flink.apache.org/v1beta1", "kind": "FlinkDeployment", "metadata": metadata}),
    )
    .await;
    let metadata = json!({"name": "standby", "labels": {"runs.trimtab.dev/flink": "true"}});
    let spec = json!({"containers": [{"name": "main", "image": "none"}], "serviceAccountName": "trimtab"});
    site.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;
    let webhooks = async || {
        site.kubectl("get validatingwebhookconfigurations --output jsonpath={..metadata.name}").await
    };

    // An upgrade also puts a CRD right.
    let crd = "crd flinkdeployments.flink.apache.org";
    site.kubectl(&format!(
        r#"patch {crd} --type json --patch [{{"op":"remove","path":"/spec/names/shortNames"}}]"#
    ))
    .await;
    let upgrade = site.start(&format!("upgrade --set {FLEET},tenancy.enabled=false,scheduler.enabled=false"));
    site.start_hook("trimtab-switch-off").await.ended().await.ok();
    site.end_job("trimtab-switch-off", true).await;
    upgrade.ended().await.ok();
    assert_eq!(webhooks().await, "hnc-validating-webhook-configuration trimtab-flink");
    assert_eq!(
        site.kubectl(&format!("get {crd} --output jsonpath={{.spec.names.shortNames[0]}}")).await,
        "flinkdep"
    );
    // The Secret has a limit of 1 MiB, and this is in base 64.
    let record =
        site.kubectl("get secret sh.helm.release.v1.trimtab.v2 --output jsonpath={.data.release}").await;
    assert!((1000..512 << 10).contains(&record.len()), "{}", record.len());

    let uninstall = site.start("uninstall");
    eventually("the hook", || async { !site.kubectl("get jobs --output name").await.is_empty() }).await;
    assert_eq!(site.hook_rights().await.len(), 5);
    site.end_job("trimtab-uninstall", false).await;
    uninstall.ended().await.failed(&["trimtab-uninstall"]);
    assert_eq!(site.hook_rights().await, [""; 0]);

    let uninstall = site.start("uninstall");
    let hook = site.start_hook("trimtab-uninstall").await;
    site.kubectl("wait deployment/trimtab --for jsonpath={.spec.replicas}=0").await;
    hook.printed("waiting for the pods of flink").await;
    assert!(webhooks().await.contains("trimtab-flink"));
    site.kubectl("delete pod standby").await;
    hook.ended().await.ok();
    site.end_job("trimtab-uninstall", true).await;
    uninstall.ended().await.ok();
    assert_eq!(webhooks().await, "hnc-validating-webhook-configuration");
    assert_eq!(site.hook_rights().await, [""; 0]);
    let kept =
        "get flinkdeployment/job namespace/garden validatingadmissionpolicybinding/trimtab-fleet-members";
    assert_eq!(
        site.kubectl(&format!("{kept} --output jsonpath={{..finalizers[*]}}{{..deletionTimestamp}}")).await,
        "kubernetes"
    );
}

#[tokio::test]
async fn an_install_fails_and_changes_nothing_if_the_api_server_cannot_reach_the_webhook_port() {
    let helm = Helm::find().await;
    let site = Site { helm, plane: ControlPlane::builder().controller_manager(false).start().await.unwrap() };
    let install = site.start("install --create-namespace --wait");
    // A port that is held but not listened on refuses every call.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let checked = site.check_webhooks(&format!("https://{}", closed.local_addr().unwrap())).await;
    checked.failed_in_one_line(&["the API server cannot reach webhooks", "connection refused"]);
    site.end_job(CHECK, false).await;
    install.ended().await.failed(&[CHECK]);
    let kinds = "crds,deployments,services,validatingwebhookconfigurations,mutatingwebhookconfigurations";
    assert_eq!(site.kubectl(&format!("get {kinds} --output name")).await, "");
    assert_eq!(site.hook_rights().await, [""; 0]);
}
